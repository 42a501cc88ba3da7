"""Partial derivatives of functions that are known only by their values."""

import numpy as np

from mercer.domains.base import Rule
from mercer.inputs import Array

_GROWTH, _MOST_STEPS, _SETTLED, _VAGUE = 13.0, 20, 1e-9, 1e-2


def step_along(points: Array, column: int) -> float:
    """A step for differences of a trend, small against the extent of its data."""
    return 1e-3 * float(np.ptp(points[:, column]) or abs(points[0, column]) or 1.0)


def differences(rule: Rule, X: Array, column: int, step: float) -> Array:
    """Exact for polynomials up to the fourth degree."""
    return (4 * _central(rule, X, column, step)[0] - _central(rule, X, column, 2 * step)[0]) / 3


def settled_differences(rule: Rule, X: Array, column: int) -> Array:
    """For a function of unknown scale: the step grows from near rounding until two results in a row agree.

    Where none do, the slope is the one of least relative error, or if that is vague, as at a peak, of least error.
    """
    sizes = np.abs(X[:, column])
    steps = np.maximum(1e-12 * sizes, 1e-18)
    slopes, roundings = _central(rule, X, column, steps)
    candidates, errors = [slopes], [np.full(slopes.shape, np.inf)]
    settled, known = np.zeros(slopes.shape, bool), errors[0]
    for _ in range(_MOST_STEPS):
        steps = np.where(settled.all(axis=tuple(range(1, settled.ndim))), steps, steps * _GROWTH)
        try:
            with np.errstate(all="ignore"):
                wider, wider_roundings = _central(rule, X, column, steps)
        except ValueError:  # the steps have left the function's domain
            break
        settled |= ~np.isfinite(wider)
        candidates.append(slopes)
        errors.append(np.where(settled, np.inf, np.abs(wider - slopes) + roundings))
        # Stop too where the error climbs again: far beyond a kink or a peak, wide steps agree on a false slope.
        settled |= (errors[-1] < _SETTLED * np.abs(slopes)) | (errors[-1] > 1e3 * known)
        known = np.minimum(known, np.where(steps > 1e-7 * np.maximum(sizes, 1e-3), errors[-1].T, np.inf).T)
        slopes, roundings = wider, wider_roundings
        if settled.all():
            break
    with np.errstate(all="ignore"):
        relative = np.nan_to_num(np.divide(errors, np.abs(candidates)), nan=np.inf)
    best = np.where(relative.min(axis=0) < _VAGUE, relative.argmin(axis=0), np.argmin(errors, axis=0))
    return np.take_along_axis(np.array(candidates), best[None], axis=0)[0]


def _central(rule: Rule, X: Array, column: int, steps: Array | float) -> tuple[Array, Array]:
    """The central difference, and the error that rounding the two values leaves in it."""
    above, below = X.copy(), X.copy()
    above[:, column] += steps
    below[:, column] -= steps
    high, low, gaps = rule(above).T, rule(below).T, (above - below)[:, column]
    return ((high - low) / gaps).T, (np.finfo(float).eps * (np.abs(high) + np.abs(low)) / gaps).T
