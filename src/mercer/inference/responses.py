"""Responses gathered by site, as the Laplace approximation sees them."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mercer.engine.threads import spans
from mercer.inference.likelihoods import Dispersed, Likelihood, normal_nodes
from mercer.inputs import Array

_LEAST_WEIGHT = 1e-8
_VALUES_AT_ONCE = 1 << 15


@dataclass(frozen=True)
class Responses:
    """Row i counts `counts[i]` times, and depends on the latent value at site `places[i]`."""

    likelihood: Likelihood
    y: Array
    exposure: Array
    counts: Array
    places: Array
    unit: float
    """The size of a large change in the latent value."""
    blur: Array | None = None
    """By site: `derivatives` are averaged over a normal error of this sd in the latent value."""

    def subset(self, sites: Array) -> Self:
        """Those at some sites, which are in rising order."""
        rows = np.flatnonzero(np.isin(self.places, sites))
        kept = {name: getattr(self, name)[rows] for name in ("y", "exposure", "counts")}
        blur = None if self.blur is None else self.blur[sites]
        return replace(self, **kept, blur=blur, places=np.searchsorted(sites, self.places[rows]))

    def with_dispersion(self, dispersion: float) -> Self:
        if not isinstance(self.likelihood, Dispersed):
            return self
        return replace(self, likelihood=replace(self.likelihood, dispersion=dispersion))

    def blurred(self, variances: Array, latent: Array) -> tuple[Self, Array]:
        """These responses under such a blur, and latent values at which they pull about as before."""
        blurred = replace(self, blur=np.sqrt(variances))
        return blurred, latent + self._shift - blurred._shift

    @property
    def _shift(self) -> Array | float:
        return 0.0 if self.blur is None else self.likelihood.tilt * self.blur**2 / 2

    def start(self) -> Array:
        """Latent values that follow the responses, at the level that suits them all."""
        latent = self._by_site(self.likelihood.start(self.y, self.exposure)) / self._by_site(1.0)
        for _ in range(0 if self.likelihood.additive else 10):
            slope, curvature = self.derivatives(latent)
            latent = latent + np.clip(slope.sum() / curvature.sum(), -1.0, 1.0)
        return latent

    def log_densities(self, latent: Array) -> Array:
        return self._by_site(self.likelihood.log_density(self.y, latent[self.places], self.exposure))

    def derivatives(self, latent: Array) -> tuple[Array, Array]:
        """The slope of each site's log density, and a positive curvature."""
        at, both = latent[self.places], np.zeros((2, len(self.y)))
        if self.blur is None or self.likelihood.tilt:
            both += self.likelihood.derivatives(self.y, (latent + self._shift)[self.places], self.exposure)
        else:
            blur, widest = self.blur[self.places], max(float(self.blur.max()), 1e-9)
            nodes, weights = normal_nodes(np.clip(2 / widest, 0.05, 1.0), 4 + min(widest, 3))
            for rows in spans(len(at), _VALUES_AT_ONCE // len(nodes)):
                around = at[rows] + nodes[:, None] * blur[rows]
                both[:, rows] = weights @ np.array(
                    self.likelihood.derivatives(self.y[rows], around, self.exposure[rows])
                )
        return self._by_site(both[0]), np.maximum(self._by_site(both[1]), _LEAST_WEIGHT / self.unit**2)

    def weights(self, latent: Array) -> Array:
        """The precision that each site adds. Heavy tails bend the wrong way at outliers, so theirs is Fisher's."""
        if self.likelihood.additive:
            return self._by_site(self.likelihood.fisher(latent[self.places], self.exposure))
        return self.derivatives(latent)[1]

    def readings(self, latent: Array) -> tuple[Array, Array]:
        """Gaussian readings that pull on these latent values as the responses do, and their weights."""
        weights = self.weights(latent)
        return latent + self.derivatives(latent)[0] / weights, weights

    def _by_site(self, values: Array | float) -> Array:
        return np.bincount(self.places, self.counts * values)
