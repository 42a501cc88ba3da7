"""Paciorek's kernel, whose length scale and variance vary with the input."""

from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Self

import numpy as np

from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Column, Schema
from mercer.kernels.base import Kernel, read_points
from mercer.kernels.calculus import Jet
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.spatial.globe import globe_columns
from mercer.kernels.spatial.stretched import Modifier, Stretched
from mercer.kernels.spatial.variation import Variation


class Nonstationary(Stretched):
    """k(x, y) = a(x) a(y) · (s(x) s(y) / m)^(d/2) · base(r / √m), with m = (s(x)² + s(y)²) / 2, in d dimensions.

    Near x it is `base` with s(x) times the length scale and a(x) times the sd (Paciorek and Schervish, 2006). Both
    factors are smooth, and are learned at some knots under a prior that keeps them near 1 where the data says little.

    Parameters
    ----------
    base : a Matérn, RBF or rational quadratic kernel, or `Globe` of one.
    stretch, amplitude : s and a at each knot. `stretch=1` lets only the variance vary, and `amplitude=1` the reverse.
    over : the columns that they vary with: by default those of `base`. One column of text gives a value by category.
    knots : how many, or their rows in the columns `over`. By default √rows / 2, up to 48, spread like the data.
    """

    def __init__(
        self,
        base: Kernel,
        *,
        stretch: Value = None,
        amplitude: Value = None,
        over: Column | Sequence[Column] | None = None,
        knots: Any = None,
    ) -> None:
        super().__init__(base, LocalScales(stretch=stretch, amplitude=amplitude, columns=over, knots=knots))

    def arguments(self) -> dict[str, Any]:
        own = self.modifier
        return {
            "base": self.base,
            "stretch": own.stretch,
            "amplitude": own.amplitude,
            "over": own.columns,
            "knots": own.knots,
        }

    def _shown(self, name: str, digits: int | None) -> str:
        return self.modifier.shown("columns" if name == "over" else name, digits)

    def bound_to(self, schema: Schema, X: Array) -> Self:
        scales = self.modifier.on_globe(globe_columns(self.base, schema), schema)
        if scales.columns is None and isinstance(self.base, Leaf):
            scales = scales.having(columns=self.base.columns)
        return self._bound(self.base, scales, schema, X)

    def local(self, X: Any) -> tuple[Array, Array]:
        """The length scale and the sd near each point. Several length scales, or a matrix, come with more axes."""
        points, schema = read_points(X, self)
        bound = self.bind(schema, points)
        scales, radial, weights = bound.modifier, bound._radial, bound.modifier.weights(points)
        stretch, amplitude = (np.exp(scales.logs(name, weights)) for name in ("stretch", "amplitude"))
        return np.multiply.outer(stretch, radial.lengthscale), amplitude * np.sqrt(radial.variance)

    def embed(self, X: Array) -> tuple[Any, Any]:
        """The base's points; then s²/2 and a s^(d/2), and the knots' weights while anything is learned."""
        scales, weights = self.modifier, self.modifier.weights(X)
        stretch, amplitude = scales.logs("stretch", weights), scales.logs("amplitude", weights)
        local = np.column_stack([np.exp(2 * stretch) / 2, np.exp(amplitude + self._half_dimension * stretch)])
        return self.base.embed(X), (local, weights if scales.learned else weights[:, :0])

    def _factors(self, pairs: Pairs) -> tuple[Array, Array, Callable[[Array, Array], list[Array]]]:
        halves, half_dimension = pairs.part(0).sides(0), self._half_dimension
        shrink = 1 / np.add(*halves)
        height = np.multiply(*pairs.part(0).sides(1))
        height *= shrink * np.sqrt(shrink) if half_dimension == 1.5 else shrink**half_dimension

        def pullback(on_height: Array, on_shrink: Array) -> list[Array]:
            def on_stretch() -> list[Array]:
                direct = half_dimension * on_height
                through_mean = 2 * shrink * (direct + on_shrink)
                return [direct - half * through_mean for half in halves]

            sides = (on_stretch() if name == "stretch" else [on_height] * 2 for name in self.modifier.learned)
            return [pairs.part(1).point_totals(*weights) for weights in sides]

        return height, shrink, pullback

    def tangents(self, X: Array, directions: Array) -> tuple[Any, Array]:
        rates = self.modifier.tangents(X, directions)
        stretch, amplitude = (self.modifier.logs(name, rates) for name in ("stretch", "amplitude"))
        logs = np.column_stack([2 * stretch, amplitude + self._half_dimension * stretch])
        return self.base.tangents(X, directions), self.embed(X)[1][0] * logs

    def _moving_factors(self, pairs: Pairs, tangents: Pairs) -> tuple[Jet, Jet]:
        mean = Jet(np.add(*pairs.part(0).sides(0)), *tangents.sides(0))
        (a, b), (da, db) = pairs.part(0).sides(1), tangents.sides(1)

        def power(p: float) -> Jet:
            return mean.through(mean.value**p, p * mean.value ** (p - 1), p * (p - 1) * mean.value ** (p - 2))

        return Jet(a, left=da) * Jet(b, right=db) * power(-self._half_dimension), power(-1.0)


class LocalScales(Variation, Modifier):
    """The parameters that `Nonstationary` adds."""

    amplitude: Value = None
    stretch: Value = None

    dimensions: ClassVar = {"stretch": 1, "amplitude": 1}
    title = "Nonstationary"

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        scales, free = super().guess(clues, amplitude)
        return scales, [self.shrunk(one, name) for name, one in zip(scales.learned, free, strict=True)]
