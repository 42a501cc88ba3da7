"""How much wider the intervals of a kernel must be, if it was chosen on the very rows that it is fitted to."""

import numpy as np

from mercer.inputs import Array
from mercer.solvers.posterior import Posterior

_LEVEL, _NORMAL_QUANTILE = 0.95, 1.96
_LEAST_SITES, _MOST_SITES = 50, 2500  # beyond which the parameters flatter little, and leaving out is slow
_PLAIN_PARAMETERS = 3  # a variance, a length scale and the noise


def understatement(posterior: Posterior, sizes: Array, parameters: int) -> Array:
    """For each target, a factor of at least 1 for its covariance, which is `sizes` times the posterior's.

    The likelihood takes the kernel to be right. Leave-one-out errors show how far it is not, and Akaike's final
    prediction error how much those errors flatter parameters that were fitted to them.
    """
    sites = posterior.sites
    if not _LEAST_SITES <= len(sites) <= _MOST_SITES:
        return np.ones(len(sizes))
    errors, variances = posterior.leave_one_out()
    scores = np.abs(errors) / np.sqrt(np.outer(variances + sites.noise(posterior.noise), np.where(sizes > 0, sizes, 1)))
    # The quantile has a relative sampling error of about 1/√n, which is no reason to widen.
    excess = np.nanquantile(scores, _LEVEL, axis=0) / _NORMAL_QUANTILE - len(sites) ** -0.5
    flattery = min(max(parameters - _PLAIN_PARAMETERS, 0) / len(sites), 0.5)
    return np.maximum(excess, 1.0) ** 2 * (1 + flattery) / (1 - flattery)
