"""Kernels from a domain's Laplacian: by its eigenpairs, or by finite elements."""
