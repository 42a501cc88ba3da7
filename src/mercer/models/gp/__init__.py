"""Gaussian process regression."""

from mercer.models.gp.regressor import GPRegressor

__all__ = ["GPRegressor"]
