"""Kernels on what is not a row of numbers: categories, text, samples, images, and items of a given matrix."""
