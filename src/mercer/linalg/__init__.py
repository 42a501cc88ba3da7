"""Factorisations and Krylov methods that know nothing of kernels."""
