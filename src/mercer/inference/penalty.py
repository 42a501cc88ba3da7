"""The penalty of a ridge: the one that predicts best, or the one that gives a norm."""

from collections.abc import Callable
from functools import cache

import numpy as np

from mercer.engine.progress import tick
from mercer.inputs import Array
from mercer.solvers.ridge_path import Spectrum
from mercer.solvers.ridge_solves import Validation

_STRIDE, _MOST_STRIDES = 3.0, 14
_NORM_TOLERANCE, _MOST_SOLVES, _LONGEST_LOG_STEP = 1e-4, 30, 5.0


def whole_path(spectrum: Spectrum) -> Array:
    """Rising penalties, three to a decade, from as good as none to as good as infinite."""
    return np.geomspace(spectrum.least, spectrum.most, int(3 * np.log10(spectrum.most / spectrum.least)) + 2)


def best_on_path(spectrum: Spectrum) -> Array:
    """For each target, the penalty with the least exact leave-one-out error."""
    tick("choosing the penalty")
    alphas = whole_path(spectrum)
    errors = spectrum.leave_one_out(alphas)
    best = np.full(errors.shape[1], 1e-6 * spectrum.most)
    if (tells := np.ptp(errors, axis=0) > 1e-9 * errors.max(axis=0)).any():  # two rows, or a flat target, cannot
        places = np.argmin(errors[:, tells], axis=0)
        ends = alphas[max(places.min() - 1, 0)], alphas[min(places.max() + 1, len(alphas) - 1)]
        alphas = np.geomspace(*ends, 13 + 6 * np.ptp(places))
        best[tells] = [_lowest(alphas, one) for one in spectrum.leave_one_out(alphas).T[tells]]
    return best


def best_near(start: float, validation: Validation, importance: Array) -> float:
    """Walk from the likelihood's penalty for as long as leave-one-out errors fall by more than chance.

    Where the kernel suits the data the likelihood is the sharper judge, and where it does not, validation is.
    """
    tick("choosing the penalty")

    @cache
    def squares(step: int) -> Array:
        try:
            return validation.squares(start * _STRIDE**step) @ importance
        except np.linalg.LinAlgError:
            return np.full(len(validation.sites), np.nan)

    def clearly_better(step: int, than: int) -> bool:
        gains = squares(than) - squares(step)
        return bool(gains.sum() > max(2 * gains.std() * np.sqrt(len(gains)), 1e-4 * squares(than).sum()))

    for direction in (1, -1):
        at = 0
        while abs(at) < _MOST_STRIDES and squares(at + direction).sum() < (1 - 1e-4) * squares(at).sum():
            at += direction
        if at and clearly_better(at, 0):
            steps = [at - 1, at, at + 1]
            return _lowest(start * _STRIDE ** np.array(steps), np.array([squares(step).sum() for step in steps]))
    return start


def _lowest(alphas: Array, errors: Array) -> float:
    """The vertex of the parabola through the least error and its neighbours, for penalties in equal ratios."""
    at = int(np.nanargmin(errors))
    if not 0 < at < len(alphas) - 1 or not (bend := errors[at - 1] - 2 * errors[at] + errors[at + 1]) > 0:
        return float(alphas[at])
    return float(alphas[at] * (alphas[1] / alphas[0]) ** ((errors[at - 1] - errors[at + 1]) / (2 * bend)))


def bounded_on_path(spectrum: Spectrum, bound: float) -> Array:
    """For each target, the least penalty whose fit has at most this norm."""
    # The norm is below |Kᵀy| / α, which gives a penalty that is surely enough.
    enough = np.sqrt(spectrum.values @ spectrum.loadings**2) / bound + spectrum.least
    low, high = np.full(len(enough), np.log(1e-10 * spectrum.least)), np.log(enough)
    for _ in range(60):
        middle = (low + high) / 2
        within = spectrum.norms(np.exp(middle)) <= bound
        low, high = np.where(within, low, middle), np.where(within, middle, high)
    return np.where(spectrum.norms(np.zeros(len(enough))) <= bound, 0.0, np.exp(high))


def bounded_by_solves(norm_at: Callable[[float], float], bound: float, start: float, least: float) -> float:
    """The same by secants in the logarithms, from few solves. Penalties up to `least` count as none."""
    aim = np.log(bound) - _NORM_TOLERANCE / 2
    low, high, slope = -np.inf, np.inf, -0.3
    at, last = np.log(max(start, least)), None
    for _ in range(_MOST_SOLVES):
        tick("finding the penalty for the norm")
        alpha = float(np.exp(at)) if at > np.log(least) else 0.0
        excess = np.log(norm_at(alpha) + 1e-300) - aim
        if abs(excess) <= _NORM_TOLERANCE / 2 or (excess < 0 and not alpha):
            return alpha
        low, high = (at, high) if excess > 0 else (low, at)
        if high - low < _NORM_TOLERANCE:
            break
        if last:
            slope = np.clip((excess - last[1]) / (at - last[0]), -1.0, -1e-9)
        last, at = (at, excess), at + np.clip(-excess / slope, -_LONGEST_LOG_STEP, _LONGEST_LOG_STEP)
        at = max(at if low < at < high else (low + high) / 2, np.log(least))
    return float(np.exp(high if high < np.inf else at))
