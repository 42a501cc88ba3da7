"""Compare an approximate factor's predictions with richer ones at some probes, and mend what that shows."""

from dataclasses import dataclass

import numpy as np

from mercer.engine.progress import tick
from mercer.engine.tree import Tree
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.solvers.base import Factor, Prediction
from mercer.solvers.neighborhoods import principal_coordinates
from mercer.solvers.trend_fit import TrendFit

TOLERANCE = 0.1
"""The error that the automatic choice aims for: of means in predictive sds, and of sds relative to themselves."""

_PROBES = 48
_NEAR_REFERENCE, _FAR_REFERENCE = 4, 16  # times the neighbours
_SD_ERROR = 0.02
_MOST_GAIN = 8
_NEGLIGIBLE = 3e-4  # of the target's sd: errors of the mean are measured against no smaller a predictive sd


@dataclass(frozen=True)
class Check:
    """How to predict, and the root mean square errors that are left then."""

    richness: int = 1
    """See `Factor.richer`."""
    extrapolation: float = 0.0
    """Neighbours leave too much of the prior variance, the more so the more the farther ones still help. That
    share, to the power 1 + extrapolation · `_gain`, is about the exact one."""
    mean_error: float = 0.0
    sd_error: float = 0.0

    def corrected(self, variance: Array, factor: Factor, X: Array, part: Kernel) -> Array:
        """From the variance that `factor` gives at X."""
        prior = part.gram(X).diagonal()
        gain = _gain(factor, X, part, variance) if self.extrapolation else 0.0
        return _extrapolated(variance, prior, self.extrapolation * gain)

    def corrected_at_sites(self, variance: Array, factor: Factor) -> Array:
        """From each site's variance given the others."""
        kernel, gain = factor.kernel, np.zeros(len(variance))
        if self.extrapolation:
            X = _beside(factor, slice(None))
            gain = _gain(factor, X, kernel, factor.predict(X, kernel).variance)
        return _extrapolated(variance, kernel.gram(factor.sites.X).diagonal(), self.extrapolation * gain)


def check(factor: Factor, fit: TrendFit, seed: int, means: bool, sds: bool, at: Array | None = None) -> Check:
    """Measure, and tighten, the factor's means, its sds or both. By default that is done `at` its own probes."""
    tick("checking the approximation")
    X, kernel = probes(factor, seed) if at is None else at, factor.kernel
    noise, prior = float(np.median(factor.sites.noise(factor.noise))), kernel.gram(X).diagonal()
    # Variances far below the noise matter little, and are mostly rounding where there is no noise.
    floor = 1e-4 * noise + 1e-9 * prior + 1e-300
    scales = np.sqrt(fit.squares / max(fit.freedom, 1)) + 1e-300
    least = (_NEGLIGIBLE * factor.sites.targets.std(axis=0) / scales) ** 2

    def errors(prediction: Prediction, reference: Prediction) -> tuple[float, float]:
        shift = (prediction.columns - reference.columns) @ fit.residuals / scales
        variances = np.maximum((np.abs(reference.variance) + noise)[:, None], least)
        mean_error = np.sqrt(np.mean(shift**2 / variances, axis=0)).max()
        return float(mean_error) * means, _sd_error(prediction.variance, reference.variance, floor) * sds

    prediction = factor.predict(X, kernel)
    mean_error, sd_error = errors(prediction, factor.richer(_NEAR_REFERENCE).predict(X, kernel))
    if mean_error <= TOLERANCE / 2 and sd_error <= _SD_ERROR:
        return Check(1, 0.0, mean_error, sd_error)
    reference = factor.richer(_FAR_REFERENCE).predict(X, kernel)
    richness = 2 if errors(prediction, reference)[0] > TOLERANCE else 1
    factor = factor.richer(richness)
    prediction = factor.predict(X, kernel)
    variance, wanted = np.abs(prediction.variance), np.abs(reference.variance)
    ours, theirs = (np.log((one + floor) / (prior + floor)) for one in (variance, wanted))
    gain = _gain(factor, X, kernel, variance) if sds else np.zeros(len(X))
    extrapolation = max(float((theirs - ours) @ (gain * ours) / (np.sum((gain * ours) ** 2) or 1.0)), 0.0)
    corrected = Prediction(prediction.columns, _extrapolated(variance, prior, extrapolation * gain))
    return Check(richness, extrapolation, *errors(corrected, reference))


def probes(factor: Factor, seed: int) -> Array:
    count = len(factor.sites)
    return _beside(factor, np.random.default_rng(seed).choice(count, min(_PROBES, count), replace=False))


def _beside(factor: Factor, rows: Array | slice) -> Array:
    """Points like new data: some sites, each moved by the difference between its two nearest neighbours."""
    X = factor.sites.X
    points = principal_coordinates(X, factor.kernel)(X)
    near = Tree(points).nearest(points[rows], min(3, len(X)))
    moves = 0.8 * (X[near[:, -1]] - X[near[:, max(near.shape[1] - 2, 0)]])
    moves[:, factor.kernel.discrete_columns()] = 0.0
    return X[rows] + moves


def _gain(factor: Factor, X: Array, part: Kernel, variance: Array) -> Array:
    """How much the last three quarters of the neighbours lower the log variance."""
    poorer = factor.richer(1 / 4).predict(X, part).variance
    return np.log(np.clip(np.divide(poorer, variance, out=np.ones(len(X)), where=variance > 0), 1.0, _MOST_GAIN))


def _extrapolated(variance: Array, prior: Array, power: Array | float) -> Array:
    variance = np.clip(variance, 0.0, prior)
    return variance * np.divide(variance, prior, out=np.ones(len(prior)), where=prior > 0) ** np.minimum(power, 2.0)


def _sd_error(variance: Array, reference: Array, floor: Array) -> float:
    return float(np.sqrt(np.mean((np.sqrt((np.abs(variance) + floor) / (np.abs(reference) + floor)) - 1) ** 2)))
