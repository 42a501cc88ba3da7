"""The distribution of a new response whose latent value is normal."""

import numpy as np
from scipy.special import ndtri

from mercer.engine.progress import tick
from mercer.engine.threads import spans
from mercer.inference.likelihoods import Likelihood, normal_nodes
from mercer.inputs import Array

_NODES, _WEIGHTS = normal_nodes(0.125, 5.0)
_ROWS_AT_ONCE, _HALVINGS = 2048, 24
_CLIMBS, _STEP = 40, 0.1


def quantile(likelihood: Likelihood, mean: Array, sd: Array, exposure: Array, share: float) -> Array:
    """The least y with at least this share of the distribution at or below it."""
    pieces = spans(len(mean), _ROWS_AT_ONCE)
    return np.concatenate([mean[:0], *(_bisect(likelihood, mean[at], sd[at], exposure[at], share) for at in pieces)])


def _bisect(likelihood: Likelihood, mean: Array, sd: Array, exposure: Array, share: float) -> Array:
    # To pass one of these bounds, the latent value or the response given it must pass its own quantile.
    ends = [likelihood.distribution(mean + sd * ndtri(end), exposure) for end in (share / 2, (1 + share) / 2)]
    whole = hasattr(ends[0].dist, "pmf")
    low, high = ends[0].ppf(share / 2) - whole, ends[1].ppf((1 + share) / 2)
    for _ in range(64 if whole else _HALVINGS):
        tick()
        if not len(rows := np.flatnonzero(high - low > whole)):
            break
        middle = (low[rows] + high[rows]) // 2 if whole else (low[rows] + high[rows]) / 2
        given = likelihood.distribution(mean[rows] + _NODES[:, None] * sd[rows], exposure[rows])
        enough = _WEIGHTS @ given.cdf(middle) >= share
        low[rows], high[rows] = np.where(enough, low[rows], middle), np.where(enough, middle, high[rows])
    return high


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
