"""Kernels that are inner products of features: of the columns, of a map, or of a network's units."""
