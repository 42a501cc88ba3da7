"""The restricted marginal likelihood of Gaussian data, as an objective."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mercer.inference.coordinates import Coordinates
from mercer.inputs import Array
from mercer.solvers.base import Factor, Plan
from mercer.solvers.trend_fit import TrendFit


@dataclass(frozen=True)
class Scatter:
    """How rows at one site differ among themselves, which tells of the noise alone. Sites may be pooled."""

    freedom: Array
    squares: Array
    """Sums of squares, with a column for each target."""
    known: Array

    def scaled(self, share: float) -> Self:
        return replace(self, freedom=share * self.freedom, squares=share * self.squares)

    def terms(self, noise: float) -> tuple[float, float, float]:
        """Minus the log likelihood, and its slope and expected curvature in log σ²."""
        if not len(self.freedom):
            return 0.0, 0.0, 0.0
        variance, freedom = noise + self.known, self.freedom * self.squares.shape[1]
        ratios, share = self.squares.sum(axis=1) / variance, noise / variance
        return (freedom @ np.log(variance) + ratios.sum()) / 2, share @ (freedom - ratios) / 2, freedom @ share**2 / 2

    def best_scales(self, noise: float, squares: Array, freedom: float) -> Array:
        """The likeliest multiple of the whole covariance, for each target, given the same sums between sites."""
        within = (self.squares / (noise + self.known)[:, None]).sum(axis=0)
        return (squares + within) / max(freedom + self.freedom.sum(), 1e-9)


@dataclass(frozen=True)
class Evidence:
    """Minus the log likelihood, less constants, and minus the log prior."""

    coordinates: Coordinates
    plan: Plan
    scatter: Scatter
    site_count: int
    cautious: bool
    """Whether to add `Coordinates.caution`."""

    def __call__(self, theta: Array) -> "Evaluation | None":
        try:
            with np.errstate(all="ignore"):
                evaluation = Evaluation(self, theta, self.plan(*self.coordinates.at(theta)))
        except np.linalg.LinAlgError:
            return None
        return evaluation if np.isfinite(evaluation.value) else None


class Evaluation:
    def __init__(self, evidence: Evidence, theta: Array, factor: Factor) -> None:
        self.evidence, self.theta, self.kernel, self.noise = evidence, theta, factor.kernel, factor.noise
        self.size, self._targets, self._fit = factor.size, factor.sites.target_count, TrendFit.of(factor)
        self._factor: Factor | None = factor
        self._scatter = evidence.scatter.scaled(factor.size / evidence.site_count)
        self.misfit = self._misfit(1.0)
        self.value = self.misfit + self._penalty(theta)

    def _misfit(self, scale: float) -> float:
        fit = self._fit
        between = self._targets * (fit.log_determinant + fit.freedom * np.log(scale)) + fit.squares.sum() / scale
        return float(between / 2 + self._scatter.terms(scale * self.noise)[0])

    def _penalty(self, theta: Array) -> float:
        coordinates = self.evidence.coordinates
        return coordinates.prior(theta) + (coordinates.caution(theta)[0] if self.evidence.cautious else 0.0)

    def rescaled(self) -> tuple[float, Array]:
        """The value and θ at the best multiple of this covariance, for coordinates that scale everything."""
        coordinates = self.evidence.coordinates
        scale = max(self._scatter.best_scales(self.noise, self._fit.squares, self._fit.freedom).mean(), 1e-12)
        theta = self.theta + np.log(scale) * coordinates.amplitude
        if (coordinates.clip(theta) != theta).any():
            return self.value, self.theta
        return min((self.value, self.theta), (self._misfit(scale) + self._penalty(theta), theta), key=lambda x: x[0])

    def derivatives(self) -> tuple[Array, Array]:
        """The gradient and the information. This lets go of the factor, so that only one is alive at a time."""
        coordinates, factor, self._factor = self.evidence.coordinates, self._factor, None
        assert factor is not None
        gradient = factor.gradient(self._fit.mixing) / 2
        information = self._targets * factor.information(self._fit.mixing)
        _, slope, curvature = self._scatter.terms(self.noise)
        gradient[-1] += slope
        information[-1, -1] += curvature
        jacobian = coordinates.jacobian(self.theta)
        slopes, stiffness = coordinates.prior_derivatives(self.theta)
        if self.evidence.cautious:
            _, more_slopes, more_stiffness = coordinates.caution(self.theta)
            slopes, stiffness = slopes + more_slopes, stiffness + more_stiffness
        return jacobian @ gradient + slopes, jacobian @ information @ jacobian.T + np.diag(stiffness)
