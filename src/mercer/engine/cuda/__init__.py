"""The CUDA back end: numba-cuda for loops over pairs, and CuPy for dense algebra."""
