"""A linear model at given rows, seen as a probability distribution."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mercer.inference.likelihoods import Gaussian, Likelihood
from mercer.inputs import Array, as_draw_count
from mercer.models.linear.design import as_intervals, as_response
from mercer.models.linear.estimates import tail
from mercer.models.linear.intervals import log_normal_mass


@dataclass(frozen=True)
class Responses:
    """Independent responses, one for each row, with the model's parameters taken as known."""

    likelihood: Likelihood
    latent: Array
    exposure: Array

    @property
    def mean(self) -> Array:
        return self.likelihood.mean(self.latent, self.exposure)

    @property
    def sd(self) -> Array:
        return self._marginals().std()

    def interval(self, level: float = 0.95) -> tuple[Array, Array]:
        """The central interval of each response."""
        return self._marginals().ppf(tail(level)), self._marginals().isf(tail(level))

    def log_likelihood(self, y: Any) -> float:
        """log p(y), for all rows together."""
        response = as_response(y, len(self.latent))
        self.likelihood.start(response, self.exposure)
        return float(self.likelihood.log_density(response, self.latent, self.exposure).sum())

    def probability(self, lower: Any = -np.inf, upper: Any = np.inf) -> Array:
        """P(lower ≤ y ≤ upper) for each row."""
        return np.exp(self._log_masses(lower, upper))

    def log_joint_probability(self, lower: Any = -np.inf, upper: Any = np.inf) -> float:
        """The log of the probability that every response lies in its interval."""
        return float(self._log_masses(lower, upper).sum())

    def sample(self, n: int | None = None, random_state: Any = None) -> Array:
        """One simulated response for each row, or an (n, rows) array of them."""
        shape = self.latent.shape if n is None else (as_draw_count(n), len(self.latent))
        return self._marginals().rvs(shape, random_state=np.random.default_rng(random_state))

    def _marginals(self) -> Any:
        return self.likelihood.distribution(self.latent, self.exposure)

    def _log_masses(self, lower: Any, upper: Any) -> Array:
        low, high = as_intervals(lower, upper, len(self.latent))
        if isinstance(self.likelihood, Gaussian):
            sd = self.sd
            return log_normal_mass((low - self.latent) / sd, (high - self.latent) / sd, (high - low) / sd)
        marginals = self._marginals()
        below = np.ceil(low) - 1 if hasattr(marginals.dist, "pmf") else low
        from_left, from_right = marginals.cdf(high) - marginals.cdf(below), marginals.sf(below) - marginals.sf(high)
        with np.errstate(divide="ignore"):
            return np.log(np.where(low > self.mean, from_right, from_left))
