"""The kernel for categories."""

from collections.abc import Callable
from typing import ClassVar

import numpy as np

from mercer.engine.comparisons import totals, unequal, weighted_sums
from mercer.engine.pairs import Pairs
from mercer.inputs import KINDS, Array
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.radial import gaussian

_PRIME = 2**53 - 111  # the largest whose remainders are exact as floats
_COORDINATES = 4  # of a category, in the search for neighbours


class Categorical(Leaf):
    """k(x, y) = variance · exp(−Σ 1/ℓ²), summed over the columns in which x and y differ: RBF on one-hot columns.

    Two categories of a column have the correlation exp(−1/ℓ²). One that was never seen differs from all the others,
    and so gets what they have in common.

    Parameters
    ----------
    lengthscale : ℓ, as one number or one per column. If it is left out, each column learns its own.
    columns : by default those that hold text, or all of them if none does. Numbers can be categories too.
    """

    lengthscale: Value = None

    takes = KINDS
    prefers = ("text",)
    discrete = True
    dimensions: ClassVar = {"lengthscale": 1}

    def embed(self, X: Array) -> Array:
        """Integers, which no change of precision makes equal."""
        return (self.select(X) + 0.0).view(np.int64) % _PRIME

    def locate(self, X: Array) -> Array:
        """Each category at a random place, with a mean r² of 2/ℓ² to the others."""
        mixed = self.embed(X).astype(np.uint64)
        for _ in range(2):
            mixed = (mixed ^ mixed >> np.uint64(29)) * np.uint64(0x9E3779B97F4A7C15)
        places = mixed.view(np.uint16) / 2**16 * np.sqrt(12 / _COORDINATES)
        return places * np.repeat(np.sqrt(self._rates), _COORDINATES)

    @property
    def _rates(self) -> Array:
        return np.ones(len(self.positions)) / self.lengthscale**2

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        values = pairs.values(gaussian, weighted_sums(unequal, pairs, 2 * self._rates), self.variance)

        def derivative(name: str, weights: Array) -> Array:
            return 2 * self._rates[:, None] * totals(unequal, pairs, weights * values)

        return values, derivative

    def first_guess(self, name: str, clues: Clues) -> Free:
        width, given = clues.X.shape[1], self.given_start(name)
        if (width == 1 and given is None) or (given is not None and not np.ndim(given)):
            return Free(np.sqrt(width), 0.2, 1e3)
        return Free(np.full(width, np.sqrt(width)), np.full(width, 0.2), np.full(width, 1e3), "each")
