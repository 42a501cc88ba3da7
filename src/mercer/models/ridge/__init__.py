"""Kernel ridge regression."""

from mercer.models.ridge.regressor import KernelRidge

__all__ = ["KernelRidge"]
