"""Scores for Gaussian predictions, averaged over the rows. Lower is better, except for coverage.

The definitions are those of Gneiting and Raftery (2007), "Strictly proper scoring rules, prediction, and
estimation". `mean` and `sd` have the shape of `y`, or are single numbers.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import erf, ndtri

from mercer.inputs import Array, require_finite


def mae(y: ArrayLike, mean: ArrayLike) -> float:
    """|y − mean|."""
    return float(np.mean(_errors(y, mean)))


def rmse(y: ArrayLike, mean: ArrayLike) -> float:
    """The root of the average (y − mean)²."""
    return float(np.sqrt(np.mean(_errors(y, mean) ** 2)))


def crps(y: ArrayLike, mean: ArrayLike, sd: ArrayLike) -> float:
    """The continuous ranked probability score, sd (z (2Φ(z) − 1) + 2φ(z) − 1/√π) with z = (y − mean) / sd."""
    errors, spread = _errors(y, mean), _spread(y, sd)
    # A certain prediction scores its absolute error, which is the limit of infinite z.
    z = np.divide(errors, spread, out=np.full(errors.shape, np.inf), where=spread > 0)
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    return float(np.mean(errors * erf(z / np.sqrt(2)) + spread * (2 * density - 1 / np.sqrt(np.pi))))


def interval_score(y: ArrayLike, mean: ArrayLike, sd: ArrayLike, level: float = 0.95) -> float:
    """The width of the central interval, plus 2 / (1 − level) times the distance by which it misses y."""
    half_width = _half_width(y, sd, level)
    miss = np.maximum(_errors(y, mean) - half_width, 0)
    return float(np.mean(2 * half_width + 2 / (1 - level) * miss))


def coverage(y: ArrayLike, mean: ArrayLike, sd: ArrayLike, level: float = 0.95) -> float:
    """The share of y inside its central interval, which should be close to `level`."""
    return float(np.mean(_errors(y, mean) <= _half_width(y, sd, level)))


def log_score(y: ArrayLike, mean: ArrayLike, sd: ArrayLike) -> float:
    """Minus the log density, ½ z² + log(sd √(2π)) with z = (y − mean) / sd."""
    errors, spread = _errors(y, mean), _spread(y, sd)
    if not spread.all():
        raise ValueError("The log score needs every sd to be positive. Include the noise in the prediction.")
    return float(np.mean((errors / spread) ** 2 / 2 + np.log(spread * np.sqrt(2 * np.pi))))


def require_level(level: float) -> None:
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, but it is {level}.")


def scores(y: ArrayLike, mean: ArrayLike, sd: ArrayLike) -> dict[str, float]:
    """The scores of Heaton et al. (2019), each by the name of its function, with 95 % intervals."""
    return {
        "mae": mae(y, mean),
        "rmse": rmse(y, mean),
        "crps": crps(y, mean, sd),
        "interval_score": interval_score(y, mean, sd),
        "coverage": coverage(y, mean, sd),
    }


def _errors(y: ArrayLike, mean: ArrayLike) -> Array:
    if not np.size(y):
        raise ValueError("y is empty, so there is nothing to score.")
    return np.abs(_shaped_like(y, y, "y") - _shaped_like(y, mean, "mean"))


def _spread(y: ArrayLike, sd: ArrayLike) -> Array:
    spread = _shaped_like(y, sd, "sd")
    if (spread < 0).any():
        raise ValueError(f"sd cannot be negative, but its least value is {spread.min():g}.")
    return spread


def _half_width(y: ArrayLike, sd: ArrayLike, level: float) -> Array:
    require_level(level)
    return ndtri((1 + level) / 2) * _spread(y, sd)


def _shaped_like(y: ArrayLike, values: ArrayLike, name: str) -> Array:
    # Broadcasting a column against a flat array would silently score every pair of rows.
    if np.shape(values) not in ((), np.shape(y)):
        raise ValueError(f"{name} must have the shape of y, {np.shape(y)}, but it has {np.shape(values)}.")
    array = np.atleast_1d(np.asarray(values, dtype=float))
    require_finite(array, name)
    return array
