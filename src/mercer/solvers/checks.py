"""Compare an approximate factor's predictions with richer ones at some probes, and mend what that shows."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Self, TypeAlias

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
_RICHNESSES = (1, 2)
_SD_ERROR = 0.02
_LEVEL_SITES, _LEVEL_ACCURACY = 1024, 3e-3
# Random signs give the level of the variances to about √(2 / (effective parameters · vectors)).
_LEAST_FREEDOM, _AMPLE_FREEDOM, _MOST_VECTORS = 150, 10_000, 8
_MOST_GAIN = 8
_NEGLIGIBLE = 3e-4  # of the target's sd: errors of the mean are measured against no smaller a predictive sd

QuadraticForm: TypeAlias = Callable[[Array, float], float | None]
"""Σ vᵀ C⁻¹ v over columns, for the exact covariance, to a relative accuracy, unless that is out of reach."""


@dataclass(frozen=True)
class Check:
    """How to predict, and the root mean square errors that are left then."""

    richness: int = 1
    """See `Factor.richer`."""
    extrapolation: float = 0.0
    """Neighbours leave too much variance, the more so the more the farther ones still help. The excess in its
    logarithm is about this times `_gain`, times the share of the prior variance that they explain."""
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
            X = beside(factor.sites.X, kernel, slice(None))
            gain = _gain(factor, X, kernel, factor.predict(X, kernel).variance)
        return _extrapolated(variance, kernel.gram(factor.sites.X).diagonal(), self.extrapolation * gain)


def check(
    factor: Factor,
    fit: TrendFit,
    seed: int,
    means: bool,
    sds: bool,
    at: Array | None = None,
    form: QuadraticForm | None = None,
) -> Check:
    """Measure, and tighten, the factor's means, its sds or both. By default that is done `at` its own probes.

    Where the mean is exact, the same solves give a `form`.
    """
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

    near = factor.richer(_NEAR_REFERENCE).predict(X, kernel)
    mean_error, sd_error = errors(factor.predict(X, kernel), near)
    if mean_error <= TOLERANCE / 2 and sd_error <= _SD_ERROR:
        return Check(1, 0.0, mean_error, sd_error)
    if sd_error > TOLERANCE / 2 and form and (level := _Level.measured(factor, form, seed)):
        return _levelled(factor, level, X, near.variance, floor)
    reference = factor.richer(_FAR_REFERENCE).predict(X, kernel)
    for richness in _RICHNESSES:
        richer = factor.richer(richness)
        prediction = richer.predict(X, kernel)
        variance, wanted = np.abs(prediction.variance), np.abs(reference.variance)
        excess = np.log((variance + floor) / (wanted + floor))
        gain = _gain(richer, X, kernel, variance) if sds else np.zeros(len(X))
        symptom = gain * _explained(variance, prior)
        extrapolation = max(float(excess @ symptom / (symptom @ symptom or 1.0)), 0.0)
        corrected = Prediction(prediction.columns, _extrapolated(variance, prior, extrapolation * gain))
        if max(left := errors(corrected, reference)) <= TOLERANCE:
            break
    return Check(richness, extrapolation, *left)


@dataclass(frozen=True)
class _Level:
    """What the exact variances at some sites, each given all the others, come to on average.

    With many columns or heavy noise, no affordable number of neighbours shows that. But 1 / (C⁻¹)ᵢᵢ is a site's
    variance plus its noise, and for a vector s of random signs sᵀ C⁻¹ s is about Σ sᵢ² (C⁻¹)ᵢᵢ (Hutchinson, 1989).
    """

    rows: Array
    squares: Array
    total: float

    @classmethod
    def measured(cls, factor: Factor, form: QuadraticForm, seed: int) -> Self | None:
        count, rng = len(factor.sites), np.random.default_rng(seed)
        rows = rng.choice(count, min(_LEVEL_SITES, count), replace=False)
        variance, noise = np.maximum(factor.left_out(rows), 0.0), factor.sites.noise(factor.noise)[rows]
        share = float(np.mean(variance / (variance + noise)))
        if count * share < _LEAST_FREEDOM:
            return None
        vectors = np.zeros((count, min(int(_AMPLE_FREEDOM / (count * share)) + 1, _MOST_VECTORS)))
        columns = np.arange(len(rows)) % vectors.shape[1]
        vectors[rows, columns] = rng.choice([-1, 1], len(rows)) * np.sqrt(variance + noise)
        total = form(vectors, _LEVEL_ACCURACY * share)
        return None if total is None else cls(rows, variance + noise, total)

    def extrapolation(self, factor: Factor) -> float:
        """The one that brings this factor's variances to the level."""
        variance, noise = factor.left_out(self.rows), factor.sites.noise(factor.noise)[self.rows]
        prior = factor.kernel.gram(factor.sites.X[self.rows]).diagonal()
        gain = _gain_over(factor.richer(1 / 4).left_out(self.rows), variance)
        trials = np.append(0.0, np.geomspace(1e-3, 10, 50))
        totals = [np.sum(self.squares / (_extrapolated(variance, prior, one * gain) + noise)) for one in trials]
        return float(np.interp(self.total, totals, trials))


def _levelled(factor: Factor, level: _Level, X: Array, reference: Array, floor: Array) -> Check:
    """The error that is left is in how variances differ from place to place. The `reference` shares about half of
    its square, and shows the other half."""
    for richness in _RICHNESSES:
        richer = factor.richer(richness)
        found = Check(richness, level.extrapolation(richer))
        variance = found.corrected(richer.predict(X, factor.kernel).variance, richer, X, factor.kernel)
        shift = np.exp(np.mean(np.log((variance + floor) / (np.abs(reference) + floor))))
        if (error := 2**0.5 * _sd_error(variance, shift * reference, floor)) <= TOLERANCE:
            break
    return replace(found, sd_error=error)


def probes(factor: Factor, seed: int) -> Array:
    X = factor.sites.X
    return beside(X, factor.kernel, np.random.default_rng(seed).choice(len(X), min(_PROBES, len(X)), replace=False))


def beside(X: Array, kernel: Kernel, rows: Array | slice) -> Array:
    """Points like new data: some sites, each moved by the difference between its two nearest neighbours."""
    points = principal_coordinates(X, kernel)(X)
    near = Tree(points).nearest(points[rows], min(3, len(X)))
    moves = 0.8 * (X[near[:, -1]] - X[near[:, max(near.shape[1] - 2, 0)]])
    moves[:, kernel.discrete_columns()] = 0.0
    moved = np.clip(X[rows] + moves, X.min(axis=0), X.max(axis=0))
    try:
        kernel.embed(moved)
    except ValueError:  # they have left its domain, such as a surface
        return X[rows]
    return moved


def _gain(factor: Factor, X: Array, part: Kernel, variance: Array) -> Array:
    return _gain_over(factor.richer(1 / 4).predict(X, part).variance, variance)


def _gain_over(poorer: Array, variance: Array) -> Array:
    """The root of how much the last three quarters of the neighbours lower the log variance, since at one point
    much of that is chance."""
    ratios = np.divide(poorer, variance, out=np.ones(len(variance)), where=variance > 0)
    return np.sqrt(np.log(np.clip(ratios, 1.0, _MOST_GAIN)))


def _extrapolated(variance: Array, prior: Array, strength: Array | float) -> Array:
    return np.clip(variance, 0.0, prior) * np.exp(-strength * _explained(variance, prior))


def _explained(variance: Array, prior: Array) -> Array:
    return np.clip(1 - np.divide(variance, prior, out=np.ones(len(prior)), where=prior > 0), 0.0, 1.0)


def _sd_error(variance: Array, reference: Array, floor: Array) -> float:
    return float(np.sqrt(np.mean((np.sqrt((np.abs(variance) + floor) / (np.abs(reference) + floor)) - 1) ** 2)))
