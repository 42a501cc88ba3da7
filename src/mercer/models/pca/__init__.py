"""Kernel principal components."""

from mercer.models.pca.model import KernelPCA

__all__ = ["KernelPCA"]
