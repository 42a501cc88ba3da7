"""Generalised least squares for the trend, from a factor's Gram matrix."""

from typing import Self

import numpy as np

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
        information = gram[targets:, targets:]
        width = len(information)
        # A sample of the sites may miss a rare covariate altogether.
        lower = np.linalg.cholesky(information + 1e-15 * np.trace(information) * np.eye(width))
        self.root = np.linalg.inv(lower).T
        explained = self.root.T @ gram[targets:, :targets]
        self.coefficients = self.root @ explained
        self.squares = np.maximum(gram.diagonal()[:targets] - np.sum(explained**2, axis=0), 0.0)
        """(y − Fβ)ᵀ C⁻¹ (y − Fβ), for each target."""
        self.log_determinant = log_determinant + 2 * float(np.log(lower.diagonal()).sum())
        """log det C + log det A."""
        self.freedom = size - width
        self.residuals = np.vstack([np.eye(targets), -self.coefficients])
        """The sites' columns times this are y − Fβ."""
        self.mixing = np.hstack([self.residuals, np.vstack([np.zeros((targets, width)), np.sqrt(targets) * self.root])])
        """With this, a factor's gradient is that of minus twice the restricted log likelihood."""
