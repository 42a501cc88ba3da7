"""What Gneiting's and Paciorek's kernels share: a radial kernel with a length scale and a height for each pair."""

from abc import abstractmethod
from collections.abc import Callable
from functools import partial
from typing import Any, Self

import numpy as np

from mercer.engine.gram import Pullback
from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Schema
from mercer.kernels.algebra import Wrapper
from mercer.kernels.base import Kernel
from mercer.kernels.calculus import Jet, bend_from_slope, radial_rule
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Clues, Free
from mercer.kernels.spatial.globe import Globe
from mercer.kernels.stationary.matern import Matern
from mercer.kernels.stationary.rbf import RBF, RationalQuadratic

_SIDES = (True, False), (False, True), (True, True)


class Modifier(Leaf):
    """Holds the parameters that a kernel adds to its base's. It has no values and no variance of its own."""

    def parameters(self) -> list[str]:
        return [name for name in super().parameters() if name != "variance"]

    def locate(self, X: Array) -> Array:
        return np.empty((len(X), 0))


class Stretched(Wrapper):
    """k = height · base(shrink · r²), where a `modifier` gives each pair its height and its shrink.

    Only mixtures of Gaussians are sure to stay positive definite under that.
    """

    def __init__(self, base: Kernel, modifier: Modifier) -> None:
        if not isinstance(base.base if isinstance(base, Globe) else base, Matern | RBF | RationalQuadratic):
            raise TypeError(
                f"{type(self).__name__} takes one Matern, RBF or RationalQuadratic kernel, or Globe() of one, not "
                f"{base!r:.60}. Write sums and products outside it."
            )
        super().__init__(base, modifier)

    @property
    def modifier(self) -> Any:
        return self.parts[1]

    @property
    def _radial(self) -> Any:
        return next(self.base.leaves())

    @property
    def _half_dimension(self) -> float:
        return len(self._radial.positions) / 2

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        (base, free), (modifier, more) = self.base.guess(clues, amplitude), self.modifier.guess(clues, None)
        return self.with_parts([base, modifier]), free + more

    def _bound(self, base: Kernel, modifier: Modifier, schema: Schema, X: Array) -> Self:
        bound = self.with_parts([base.bound_to(schema, X), modifier.bound_to(schema, X)])
        # A product asks every leaf whether its variance was left out.
        bound.modifier.asked["variance"] = bound._radial.asked["variance"]
        return bound

    @abstractmethod
    def _factors(self, pairs: Pairs) -> tuple[Array, Array, Callable[[Array, Array], list[Array]]]:
        """The height, the shrink, and the modifier's pullback, given weights on the logs of those two."""

    def embed(self, X: Array) -> tuple[Any, Any]:
        return self.base.embed(X), self.modifier.embed(X)

    def locate(self, X: Array) -> Array:
        return np.hstack([self.base.locate(X), self.modifier.locate(X)])

    def values(self, pairs: Pairs) -> Array:
        height, shrink, _ = self._factors(pairs.part(1))
        values = self._radial.values(_Shrunk(pairs.part(0), shrink))
        values *= height
        return values

    def linearize(self, pairs: Pairs) -> tuple[Array, Pullback]:
        (height, shrink, own), radial = self._factors(pairs.part(1)), self._radial
        shrunk = _Shrunk(pairs.part(0), shrink)
        (plain, inner), r2 = radial.linearize(shrunk), shrunk.squared_distances()
        values, rates = height * plain, height * self._slopes(pairs, r2) * r2
        return values, lambda weights: inner(weights * height) + own(weights * values, weights * rates)

    def _slopes(self, pairs: Pairs, r2: Array) -> Array:
        return self._radial.variance * self._radial.slope_at(pairs, r2.copy())

    @abstractmethod
    def _moving_factors(self, pairs: Pairs, tangents: Pairs) -> tuple[Jet, Jet]:
        """The height and the shrink, with their derivatives along the modifier's tangents."""

    def tangents(self, X: Array, directions: Array) -> tuple[Any, Any]:
        return self.base.tangents(X, directions), self.modifier.tangents(X, directions)

    def input_derivative(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        (height, shrink), space = self._moving_factors(pairs.part(1), tangents.part(1)), pairs.part(0)
        ones, zeros = np.ones(space.shape), np.zeros(space.shape)
        moves = (radial_rule(space, tangents.part(0), *sides, ones, zeros) for sides in _SIDES)
        r2 = shrink * Jet(space.squared_distances(), *moves)
        slopes = partial(self._slopes, space)
        plain = r2.through(self._radial.at(r2.value.copy(), space), slopes(r2.value), bend_from_slope(slopes, r2.value))
        return (height * plain).entry(left, right)


class _Shrunk:
    """Pairs as a radial kernel sees them, each with its r² multiplied by a factor."""

    def __init__(self, pairs: Pairs, shrink: Array) -> None:
        self._pairs, self._shrink = pairs, shrink

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pairs, name)

    def squared_distances(self) -> Array:
        r2 = self._pairs.squared_distances()
        r2 *= self._shrink
        return r2

    def moments(self, weights: Array, factors: Array, entries: Array) -> Array:
        return self._pairs.moments(weights * self._shrink, factors, entries)
