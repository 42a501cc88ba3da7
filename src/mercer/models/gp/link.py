"""From a fit's latent values to its responses. Arrays have one column, for the one target."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mercer.inference.likelihoods import Dispersed, Likelihood
from mercer.inference.predictive import log_density, quantiles
from mercer.inputs import Array, as_row_values


@dataclass(frozen=True)
class Link:
    likelihood: Likelihood
    exposure: Array
    """Of the training rows."""
    log_evidence: float
    corrected: bool

    def moments(self, mean: Array, variance: Array, exposure: Array) -> tuple[Array, Array]:
        """The responses' means and sds."""
        with np.errstate(over="ignore"):
            mean, variance = self.likelihood.moments(mean, variance, exposure[:, None])
        return mean, np.sqrt(variance)

    def quantiles(self, mean: Array, variance: Array, exposure: Array, shares: Array) -> Array:
        """With a first axis for the shares."""
        return quantiles(self.likelihood, mean[:, 0], np.sqrt(variance[:, 0]), exposure, shares).T[..., None]

    def log_density(self, y: Array, mean: Array, variance: Array, exposure: Array) -> Array:
        return log_density(self.likelihood, y[:, 0], mean[:, 0], np.sqrt(variance[:, 0]), exposure)[:, None]

    def draw(self, latent: Array, exposure: Array, rng: np.random.Generator) -> Array:
        return self.likelihood.distribution(latent, exposure[:, None]).rvs(latent.shape, random_state=rng)

    def describe(self) -> list[str]:
        shown = self.likelihood
        if isinstance(shown, Dispersed):
            shown = replace(shown, dispersion=float(f"{shown.phi:.4g}"))
        moved = self.corrected and not shown.additive
        return [repr(shown), "by Laplace's approximation" + ", moved from the mode to the mean" * moved]


def as_exposure(exposure: Any, rows: int) -> Array:
    values = np.array(as_row_values(1.0 if exposure is None else exposure, rows, "exposure"))
    if not values.all():
        raise ValueError(f"exposure must be positive, but it is 0 at row {np.argmin(values)}. Leave that row out.")
    return values


def require_suited(likelihood: Any, exposure: Any, **for_gaussian_data: Any) -> None:
    """Some arguments need a likelihood, and others rule one out."""
    if likelihood is None:
        if exposure is not None:
            raise ValueError("exposure goes with a likelihood, such as GPRegressor(likelihood=likelihoods.Poisson()).")
    elif not isinstance(likelihood, Likelihood):
        raise TypeError(f"likelihood must be one from mercer.likelihoods, such as Poisson(), not {likelihood!r}.")
    elif given := [name for name, value in for_gaussian_data.items() if value is not None]:
        raise ValueError(f"{given[0]} is for Gaussian data. Leave it out: the likelihood says how y scatters.")
