"""Kernels for geostatistics: walks and splines, the globe, time, several outputs, and scales that vary."""
