"""The distribution of a new response whose latent value is normal."""

from collections.abc import Callable

import numpy as np
from scipy.optimize.elementwise import find_root
from scipy.special import ndtri

from mercer.engine.progress import tick
from mercer.engine.threads import spans
from mercer.inference.likelihoods import Likelihood, normal_nodes
from mercer.inputs import Array

_NODES, _WEIGHTS = normal_nodes(0.125, 5.0)
_QUANTILES_AT_ONCE = 16_384
_CLIMBS, _STEP = 40, 0.1


def quantiles(likelihood: Likelihood, mean: Array, sd: Array, exposure: Array, shares: Array) -> Array:
    """For each row and share, the least y with at least that share of the distribution at or below it."""
    levels, places = np.unique(shares, return_inverse=True)
    pieces = spans(len(mean), _QUANTILES_AT_ONCE // max(len(levels), 1) + 1)
    found = [_in_rising_order(likelihood, mean[at], sd[at], exposure[at], levels) for at in pieces if len(levels)]
    return np.hstack(found).T[:, places] if found else np.empty((len(mean), len(shares)))


def _in_rising_order(likelihood: Likelihood, mean: Array, sd: Array, exposure: Array, levels: Array) -> Array:
    """Each level is sought between its neighbours' quantiles, which for counts are mostly equal."""
    found = np.empty((len(levels) + 2, len(mean)))
    # To pass one of these bounds, the latent value or the response given it must pass its own quantile.
    for end, share in ((0, levels[0] / 2), (-1, (1 + levels[-1]) / 2)):
        found[end] = (given := likelihood.distribution(mean + sd * ndtri(share), exposure)).ppf(share)

    def excess(y: Array, rows: Array, shares: Array) -> Array:
        tick()
        return (
            _WEIGHTS @ likelihood.distribution(mean[rows] + _NODES[:, None] * sd[rows], exposure[rows]).cdf(y) - shares
        )

    search = _least_count if hasattr(given.dist, "pmf") else _root
    for step in 2 ** np.arange(len(levels).bit_length())[::-1]:
        middle = np.arange(step, len(levels) + 1, 2 * step)
        low, high = found[middle - step], found[np.minimum(middle + step, len(levels) + 1)]
        rows, shares = np.tile(np.arange(len(mean)), len(middle)), np.repeat(levels[middle - 1], len(mean))
        found[middle] = search(excess, low.ravel(), high.ravel(), rows, shares).reshape(low.shape)
    return found[1:-1]


def _least_count(excess: Callable[..., Array], low: Array, high: Array, rows: Array, shares: Array) -> Array:
    for _ in range(64):
        if not len(left := np.flatnonzero(low < high)):
            break
        middle = (low[left] + high[left]) // 2
        enough = excess(middle, rows[left], shares[left]) >= 0
        low[left], high[left] = np.where(enough, low[left], middle + 1), np.where(enough, middle, high[left])
    return high


def _root(excess: Callable[..., Array], low: Array, high: Array, rows: Array, shares: Array) -> Array:
    def relative(y: Array, rows: Array, shares: Array) -> Array:
        return excess(y, rows.astype(int), shares) / np.minimum(shares, 1 - shares)

    found = find_root(relative, (low, high), args=(rows, shares), tolerances={"fatol": 1e-6}).x
    # Levels closer than the tolerance leave no bracket.
    return np.where(np.isnan(found), high, found)


def log_density(likelihood: Likelihood, y: Array, mean: Array, sd: Array, exposure: Array) -> Array:
    """log ∫ p(y | f) N(f) df, with nodes on the peak of the integrand, which a large count makes narrow."""
    likelihood.start(y, exposure)
    sd, peak = np.maximum(sd, 1e-9 * np.abs(mean) + 1e-100), mean
    reach = np.inf if likelihood.additive else 1.0
    for _ in range(_CLIMBS):
        slope, curvature = likelihood.derivatives(y, peak, exposure)
        peak = peak + np.clip((slope * sd**2 + mean - peak) / (curvature * sd**2 + 1), -reach, reach)
    width, total = sd / np.sqrt(curvature * sd**2 + 1), np.full(len(y), -np.inf)
    # Spreading the nodes outwards lets them reach a heavy tail too.
    for node in np.arange(-5.0, 5.01, _STEP):
        latent = peak + width * np.sinh(node)
        with np.errstate(all="ignore"):
            term = likelihood.log_density(y, latent, exposure) - ((latent - mean) / sd) ** 2 / 2
        total = np.logaddexp(total, np.nan_to_num(term, nan=-np.inf) + np.log(_STEP * np.cosh(node)))
    return total + np.log(width / sd / np.sqrt(2 * np.pi))
