"""The restricted marginal likelihood of Gaussian data, as an objective."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mercer.inference.coordinates import Coordinates
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.solvers.base import Factor, Plan
from mercer.solvers.trend_fit import TrendFit


@dataclass(frozen=True)
class Scatter:
    """How rows at one site differ among themselves, which tells of the noise alone. Sites may be pooled."""

    freedom: Array
    squares: Array
    """Sums of squares, with a column for each target."""
    known: Array

    @classmethod
    def none(cls, targets: int = 1) -> Self:
        return cls(np.empty(0), np.empty((0, targets)), np.empty(0))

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
    scalable: bool
    cautious: bool
    """Whether to add `Coordinates.caution`."""

    def __call__(self, theta: Array) -> "Evaluation | None":
        try:
            with np.errstate(all="ignore"):
                evaluation = self.evaluate(theta)
        except np.linalg.LinAlgError:
            return None
        return evaluation if np.isfinite(evaluation.value) else None

    def evaluate(self, theta: Array) -> "Evaluation":
        return Evaluation(self, theta, self.plan(*self.coordinates.at(theta)))


class Evaluation:
    """Where the overall size of the covariance is learned, this moves to its best value, which costs nothing."""

    def __init__(self, evidence: Evidence, theta: Array, factor: Factor) -> None:
        self.evidence, self.size, self._targets = evidence, factor.size, factor.sites.target_count
        self._factor: Factor | None = factor
        self._fit, self._scatter = TrendFit.of(factor), evidence.scatter.scaled(factor.size / evidence.site_count)
        self.theta, self._scale, self.noise = theta, 1.0, factor.noise
        self.value = self._value(theta, 1.0)
        if evidence.scalable:
            scale = max(self._scatter.best_scales(self.noise, self._fit.squares, self._fit.freedom).mean(), 1e-12)
            moved = theta + np.log(scale) * evidence.coordinates.amplitude
            # The jitter does not scale with the rest, so it must be idle before and after.
            least = min(scale, 1.0) * self.noise * factor.sites.share.min()
            allowed = least >= factor.sites.jitter and (evidence.coordinates.clip(moved) == moved).all()
            if allowed and (value := self._value(moved, scale)) < self.value:
                self.theta, self._scale, self.noise, self.value = moved, scale, scale * self.noise, value

    @cached_property
    def kernel(self) -> Kernel:
        return self.evidence.coordinates.at(self.theta)[0]

    def _value(self, theta: Array, scale: float) -> float:
        fit = self._fit
        between = self._targets * (fit.log_determinant + fit.freedom * np.log(scale)) + fit.squares.sum() / scale
        return float(between / 2 + self._scatter.terms(scale * self.noise)[0] + self._penalty(theta))

    def _penalty(self, theta: Array) -> float:
        coordinates = self.evidence.coordinates
        return coordinates.prior(theta) + (coordinates.caution(theta)[0] if self.evidence.cautious else 0.0)

    def _likelihood_derivatives(self) -> tuple[Array, Array]:
        """In a factor's coordinates. This lets go of the factor, so that only one is alive at a time."""
        factor, self._factor = self._factor, None
        assert factor is not None
        mixing = self._fit.mixing.copy()
        mixing[:, : self._targets] /= np.sqrt(self._scale)
        gradient, information = factor.gradient(mixing) / 2, self._targets * factor.information(mixing)
        _, slope, curvature = self._scatter.terms(self.noise)
        gradient[-1] += slope
        information[-1, -1] += curvature
        return gradient, information

    def derivatives(self) -> tuple[Array, Array]:
        """The gradient and the information."""
        coordinates, (gradient, information) = self.evidence.coordinates, self._likelihood_derivatives()
        jacobian = coordinates.jacobian(self.theta)
        slopes, stiffness = coordinates.prior_derivatives(self.theta)
        gradient, information = jacobian @ gradient + slopes, jacobian @ information @ jacobian.T + np.diag(stiffness)
        _, pull, bend = coordinates.caution(self.theta) if self.evidence.cautious else (0.0, 0.0, 0.0)
        return gradient + pull, information + bend
