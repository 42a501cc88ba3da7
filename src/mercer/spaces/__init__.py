"""Hilbert spaces, and the functions, functionals, bases and operators on them."""
