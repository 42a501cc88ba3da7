"""Compare an approximate factor's predictions with richer ones at some probes, and mend what that shows."""

from dataclasses import dataclass, replace

import numpy as np

from mercer.engine.progress import tick
from mercer.engine.tree import Tree
from mercer.inputs import Array
from mercer.solvers.base import Factor, Prediction
from mercer.solvers.neighborhoods import principal_coordinates
from mercer.solvers.trend_fit import TrendFit

TOLERANCE = 0.1
"""The error that the automatic choice aims for: of means in predictive sds, and of sds relative to themselves."""

_PROBES = 48
_NEAR_REFERENCE, _FAR_REFERENCE = 4, 16  # times the neighbours
_SD_ERROR = 0.02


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


def check(factor: Factor, fit: TrendFit, seed: int, means: bool, sds: bool) -> Check:
    """Measure, and tighten, the factor's means, its sds or both."""
    tick("checking the approximation")
    X, kernel = _probes(factor, seed), factor.kernel
    noise, prior = float(np.median(factor.sites.noise(factor.noise))), kernel.gram(X).diagonal()
    # Variances far below the noise matter little, and are mostly rounding where there is no noise.
    floor = 1e-4 * noise + 1e-9 * prior + 1e-300
    scales = np.sqrt(fit.squares / max(fit.freedom, 1)) + 1e-300

    def errors(prediction: Prediction, reference: Prediction) -> tuple[float, float]:
        shift = (prediction.columns - reference.columns) @ fit.residuals / scales
        mean_error = np.sqrt(np.mean(shift**2 / (np.abs(reference.variance) + noise)[:, None], axis=0)).max()
        return float(mean_error) * means, _sd_error(prediction.variance, reference.variance, floor) * sds

    prediction = factor.predict(X, kernel)
    mean_error, sd_error = errors(prediction, factor.richer(_NEAR_REFERENCE).predict(X, kernel))
    if mean_error <= TOLERANCE / 2 and sd_error <= _SD_ERROR:
        return Check(1, 1.0, mean_error, sd_error)
    reference = factor.richer(_FAR_REFERENCE).predict(X, kernel)
    richness = 2 if errors(prediction, reference)[0] > TOLERANCE else 1
    prediction = factor.richer(richness).predict(X, kernel)
    variance, wanted = np.abs(prediction.variance), np.abs(reference.variance)
    ours, theirs = (np.log((one + floor) / (prior + floor)) for one in (variance, wanted))
    found = Check(richness, float(np.clip(ours @ theirs / (ours @ ours or 1.0), 1.0, 3.0)) if sds else 1.0)
    mean_error, sd_error = errors(Prediction(prediction.columns, found.corrected(variance, prior)), reference)
    return replace(found, mean_error=mean_error, sd_error=sd_error)


def _probes(factor: Factor, seed: int) -> Array:
    """Points like new data: sites, each moved by the difference between its two nearest neighbours."""
    X, rng = factor.sites.X, np.random.default_rng(seed)
    points = principal_coordinates(X, factor.kernel)(X)
    chosen = rng.choice(len(X), min(_PROBES, len(X)), replace=False)
    near = Tree(points).nearest(points[chosen], min(3, len(X)))
    return X[chosen] + 0.8 * (X[near[:, -1]] - X[near[:, max(near.shape[1] - 2, 0)]])


def _sd_error(variance: Array, reference: Array, floor: Array) -> float:
    return float(np.sqrt(np.mean((np.sqrt((np.abs(variance) + floor) / (np.abs(reference) + floor)) - 1) ** 2)))
