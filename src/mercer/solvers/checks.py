"""Compare an approximate factor's predictions with richer ones at some probes, and mend what that shows."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mercer.engine.progress import tick
from mercer.engine.tree import Tree
from mercer.inputs import Array
from mercer.linalg.krylov import conjugate_gradients
from mercer.solvers.base import Factor, Prediction
from mercer.solvers.neighborhoods import principal_coordinates
from mercer.solvers.trend_fit import TrendFit

TOLERANCE = 0.1
"""The error that the automatic choice aims for: of means in predictive sds, and of sds relative to themselves."""

_PROBES, _EXACT_PROBES = 96, 24
_REFERENCE = 4  # times the neighbours
_SD_ERROR = 0.04


@dataclass(frozen=True)
class Check:
    """How to predict, and the root mean square errors that are left then."""

    richness: int = 1
    """See `Factor.richer`."""
    exponent: float = 1.0
    """Neighbours leave too much of the prior variance. That share, to this power, is about the exact one."""
    mean_error: float = 0.0
    sd_error: float = 0.0

    def corrected(self, variance: Array, prior: Array) -> Array:
        variance = np.clip(variance, 0.0, prior)
        if self.exponent == 1:
            return variance
        return prior * np.divide(variance, prior, out=np.zeros(len(prior)), where=prior > 0) ** self.exponent


def check(
    factor: Factor, fit: TrendFit, seed: int, means: bool, sds: bool, multiply: Callable[[Array], Array] | None
) -> Check:
    """Tighten the means, the sds or both. `multiply`, the product with C, makes the reference for sds exact."""
    tick("checking the approximation")
    X = _probes(factor, seed)
    kernel, noise = factor.kernel, float(np.median(factor.sites.noise(factor.noise)))
    prior = kernel.gram(X).diagonal()
    reference = factor.richer(_REFERENCE).predict(X, kernel)
    # Variances far below the noise matter little, and are mostly rounding where there is no noise.
    floor = 1e-4 * noise + 1e-9 * prior + 1e-300
    scales = np.sqrt(fit.squares / max(fit.freedom, 1)) + 1e-300

    def errors(prediction: Prediction) -> tuple[float, float]:
        shift = (prediction.columns - reference.columns) @ fit.residuals / scales
        mean_error = np.sqrt(np.mean(shift**2 / (np.abs(reference.variance) + noise)[:, None], axis=0)).max()
        return float(mean_error) * means, _sd_error(prediction.variance, reference.variance, floor) * sds

    richness, prediction = 1, factor.predict(X, kernel)
    mean_error, sd_error = errors(prediction)
    if mean_error > TOLERANCE or (sd_error > _SD_ERROR and multiply is None):
        richness, prediction = 2, factor.richer(2).predict(X, kernel)
        mean_error, sd_error = errors(prediction)
    if sd_error <= _SD_ERROR / 2:
        return Check(richness, 1.0, mean_error, sd_error)
    rows = slice(_EXACT_PROBES if multiply else None)
    variance, prior, floor = np.abs(prediction.variance[rows]), prior[rows], floor[rows]
    exact = _exact_variances(factor, multiply, X[rows], prior, variance) if multiply else np.abs(reference.variance)
    ours, theirs = (np.log((one + floor) / (prior + floor)) for one in (variance, exact))
    exponent = float(np.clip(ours @ theirs / (ours @ ours or 1.0), 1.0, 3.0))
    sd_error = _sd_error(Check(exponent=exponent).corrected(variance, prior), exact, floor)
    return Check(richness, exponent, mean_error, sd_error)


def _probes(factor: Factor, seed: int) -> Array:
    """Points like new data: sites, each moved by the difference between its two nearest neighbours."""
    X, rng = factor.sites.X, np.random.default_rng(seed)
    points = principal_coordinates(X, factor.kernel)(X)
    chosen = rng.choice(len(X), min(_PROBES, len(X)), replace=False)
    near = Tree(points).nearest(points[chosen], min(3, len(X)))
    return X[chosen] + 0.8 * (X[near[:, -1]] - X[near[:, max(near.shape[1] - 2, 0)]])


def _sd_error(variance: Array, reference: Array, floor: Array) -> float:
    return float(np.sqrt(np.mean((np.sqrt((np.abs(variance) + floor) / (np.abs(reference) + floor)) - 1) ** 2)))


def _exact_variances(factor: Factor, multiply: Callable[[Array], Array], X: Array, prior: Array, bound: Array) -> Array:
    cross = factor.kernel.gram(factor.sites.X, X).dense()
    result = conjugate_gradients(multiply, factor.solve, cross, lambda _, energy: energy <= 0.005 * bound, 40)
    return np.clip(prior - np.einsum("ij,ij->j", cross + result.residual, result.solution), 0.0, bound)
