"""The exponential of city-block distance."""

from collections.abc import Callable
from typing import Any

import numpy as np

from mercer.engine.comparisons import absolute, weighted_sums
from mercer.engine.pairs import Pairs
from mercer.engine.simd import exp
from mercer.inputs import Array
from mercer.kernels.base import Term
from mercer.kernels.radial import Scaled
from mercer.kernels.spectra import Spectrum, convolved
from mercer.kernels.stationary.matern import Matern


def decay(distance: Any) -> tuple[Any, Any]:
    value = exp(-distance)
    return value, -value


def city_block(pairs: Pairs) -> Array:
    return weighted_sums(absolute, pairs, np.ones(pairs.width))


class Laplacian(Scaled):
    """k(x, y) = variance · exp(−Σ |d| / lengthscale), summed over the columns' differences d.

    This is city-block distance, as in scikit-learn's `laplacian_kernel`. `Matern(nu=0.5)` uses Euclidean distance.
    """

    stationary = True

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        values = pairs.values(decay, city_block(pairs), self.variance)

        def derivative(name: str, weights: Array) -> Array:
            if self.learned[name] == "common":
                return pairs.total(weights * values, city_block(pairs))
            weighted = weights * values
            return np.vstack([pairs.total(weighted, np.abs(pairs.differences(c))) for c in range(pairs.width)])

        return values, derivative

    def _factors(self) -> list[Matern]:
        """It is the product of an exponential kernel on each column."""
        scales = np.broadcast_to(self.lengthscale, len(self.positions))
        return [
            Matern(nu=0.5, lengthscale=float(scales[c]), variance=1.0 if c else self.variance, columns=at).having(
                positions=[at], origin=self.origin[[c]], asked={}
            )
            for c, at in enumerate(self.positions)
        ]

    def terms(self) -> list[Term]:
        return [Term(radials=tuple(self._factors()))]

    def spectrum(self) -> Spectrum:
        return convolved([factor.spectrum() for factor in self._factors()])

    def _spreads_at_first(self, width: int) -> float:
        return width
