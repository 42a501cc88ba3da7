"""Compiled loops, tiles, neighbour search and threads."""
