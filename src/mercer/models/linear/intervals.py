"""Gaussian responses that are known only to lie in intervals: rounded, binned or censored."""

import numpy as np
from scipy.special import log_ndtr

from mercer.inference.likelihoods import Gaussian
from mercer.inputs import Array
from mercer.models.linear.fits import Fit, Rows, moved, warn_unbounded, weighted_products
from mercer.models.linear.newton import Evaluation, inverse_root, maximize

# Below this many standard deviations, a difference of Φ cancels, and the density times the width is better.
_NARROW = 1e-3


def log_normal_mass(lower: Array, upper: Array, width: Array) -> Array:
    """log(Φ(upper) − Φ(lower)), accurate in the far tails and for the narrowest intervals."""
    with np.errstate(all="ignore"):
        mirrored = lower > 0
        high, low = log_ndtr(np.where(mirrored, -lower, upper)), log_ndtr(np.where(mirrored, -upper, lower))
        middle = lower + width / 2
        narrow = _log_density(middle) + np.log(width) + np.log1p((middle**2 - 1) * width**2 / 24)
        return np.where(width < _NARROW, narrow, high + np.log(-np.expm1(low - high)))


def fit_intervals(rows: Rows, lower: Array, upper: Array) -> Fit:
    """Maximise Σ log P(lower ≤ y ≤ upper), with the density where the two are equal.

    In γ = β / σ and τ = 1 / σ this is concave (Olsen 1978), so Newton's method finds the one peak.
    """
    # The start is each interval's nearest point to the centre. A midpoint could be far off, as in [3, 1e9].
    given = np.append(lower, upper)
    guess = np.clip(np.median(given[np.isfinite(given)]), lower, upper)
    first = rows.least_squares(guess, rows.counts * rows.exposure)
    count, precision = rows.count, np.sqrt(rows.exposure)
    spread = np.sqrt(first.residual_sum / count) or 1.0
    basis, offset = rows.times(first.basis.transform) * precision[:, None], rows.times(first.coefficients)
    ends = (np.array([lower, upper]) - offset) * precision / spread
    widths, exact = (upper - lower) * precision / spread, lower == upper
    # An end's standard score is its lever times (γ, τ). An infinite end has no density, so any lever will do.
    levers = [np.column_stack([-basis, np.where(np.isfinite(end), end, 0.0)]) for end in ends]
    middle_lever = (levers[0] + levers[1]) / 2

    def evaluate(point: Array) -> Evaluation:
        low, high = point[-1] * ends - basis @ point[:-1]
        density = _log_density(low) + np.log(point[-1] * precision / spread)
        log_mass = np.where(exact, density, log_normal_mass(low, high, point[-1] * widths))
        return float(rows.counts @ log_mass) if point[-1] > 0 else -np.inf, lambda: derivatives(point, log_mass)

    def derivatives(point: Array, log_mass: Array) -> tuple[Array, Array]:
        narrow = point[-1] * widths < _NARROW
        as_points, as_ranges = rows.counts * narrow, rows.counts * ~narrow
        gradient = -(as_points * (middle_lever @ point)) @ middle_lever
        information = weighted_products(middle_lever, as_points)
        gradient[-1] += as_points.sum() / point[-1]
        information[-1, -1] += as_points.sum() / point[-1] ** 2
        scores = np.zeros_like(middle_lever)
        for sign, end, lever in zip((-1, 1), ends, levers, strict=True):
            score = lever @ point
            pull = sign * np.exp(np.where(np.isfinite(end) & ~narrow, _log_density(score) - log_mass, -np.inf))
            scores += pull[:, None] * lever
            information += weighted_products(lever, as_ranges * pull * score)
        return gradient + as_ranges @ scores, information + weighted_products(scores, as_ranges)

    peak, (log_likelihood, at_peak) = maximize(evaluate, np.append(np.zeros(first.basis.rank), 1.0))
    information = at_peak()[1]
    joint_root, sigma = inverse_root(information), spread / peak[-1]
    log_sigma_error = float(np.hypot.reduce(joint_root[-1]) / peak[-1])
    certain = not exact.any() and log_likelihood > -1e-6
    if certain or log_sigma_error > 1e2:
        raise ValueError(
            "The intervals do not determine σ: one plane passes through them all, or they share a single cut "
            "point. Supply narrower intervals, or fit which side each is on with likelihoods.Bernoulli."
        )
    if np.linalg.eigvalsh(information[:-1, :-1]).min() < 1e-9:
        warn_unbounded("pick out a group whose responses are all censored on one side")
    # The delta method, from (γ, τ) to β.
    root = sigma * (joint_root[:-1] - np.outer(peak[:-1] / peak[-1], joint_root[-1]))
    solution = moved(first, sigma * peak[:-1], np.linalg.qr(root.T)[1].T)
    likelihood = Gaussian(dispersion=float(sigma**2))
    return Fit(
        "Maximum likelihood for responses in intervals",
        solution,
        likelihood,
        count,
        log_likelihood,
        log_sigma_error=log_sigma_error,
    )


def _log_density(score: Array) -> Array:
    return -(score**2 + np.log(2 * np.pi)) / 2
