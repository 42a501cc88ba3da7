"""Generalised least squares for the trend, from a factor's Gram matrix."""

from functools import cached_property
from typing import Self

import numpy as np
from scipy.linalg import lapack

from mercer.inputs import Array
from mercer.solvers.base import Factor


class TrendFit:
    """β = A⁻¹ Fᵀ C⁻¹ y, with the covariance A⁻¹ = (Fᵀ C⁻¹ F)⁻¹ = root @ root.T."""

    @classmethod
    def of(cls, factor: Factor) -> Self:
        return cls(factor.gram, factor.log_determinant, factor.size, factor.sites.target_count)

    def __init__(self, gram: Array, log_determinant: float, size: float, targets: int) -> None:
        if not np.isfinite(gram).all():
            raise np.linalg.LinAlgError("The covariance is not positive definite.")
        information = gram[targets:, targets:].copy()
        width = len(information)
        # A sample of the sites may miss a rare covariate altogether.
        information.flat[:: width + 1] += 1e-15 * information.trace()
        self.root = _inverse_root(information)
        explained = self.root.T @ gram[targets:, :targets]
        self.coefficients = self.root @ explained
        self.squares = np.maximum(gram.diagonal()[:targets] - (explained**2).sum(axis=0), 0.0)
        """(y − Fβ)ᵀ C⁻¹ (y − Fβ), for each target."""
        self.log_determinant = log_determinant - 2 * float(np.log(self.root.diagonal()).sum())
        """log det C + log det A."""
        self.freedom = size - width

    @cached_property
    def residuals(self) -> Array:
        """The sites' columns times this are y − Fβ."""
        return np.concatenate([np.eye(len(self.squares)), -self.coefficients])

    @cached_property
    def mixing(self) -> Array:
        """With this, a factor's gradient is that of minus twice the restricted log likelihood."""
        targets = len(self.squares)
        mixing = np.zeros((len(self.residuals),) * 2)
        mixing[:, :targets], mixing[targets:, targets:] = self.residuals, np.sqrt(targets) * self.root
        return mixing


def _inverse_root(information: Array) -> Array:
    """Straight from LAPACK, since NumPy's checks take ten times as long as a matrix of the usual size does."""
    if not information.size:
        return information
    upper, failure = lapack.dpotrf(information.T)
    if failure:
        raise np.linalg.LinAlgError("The trend's information is not positive definite.")
    return lapack.dtrtri(upper)[0]
