"""Kernels of the difference between two points: radial ones, and those made of waves."""
