"""The kernels of infinitely wide neural networks with independent normal weights."""

from abc import abstractmethod
from collections.abc import Callable
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np

from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Schema
from mercer.kernels.calculus import Jet, dot_product_rule
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.radial import Scaled


class _Network(Scaled):
    """The first layer's inputs have covariance c = bias + z·z′, where z = (x − center) / lengthscale.

    Each layer maps c to F(c u u′), and the last result is multiplied by one more u u′. Each u is a function of the
    point's own a = bias + z·z. Points are embedded as (√bias, z), and as the u's followed by each d log u / da.
    """

    center: Any = None
    bias: Value = None
    depth: int = 1

    settings: ClassVar[tuple[str, ...]] = (*Scaled.settings, "center", "depth")

    def __post_init__(self) -> None:
        super().__post_init__()
        name, center = type(self).__name__, np.asarray(0 if self.center is None else self.center)
        if not isinstance(self.depth, Integral) or self.depth < 1:
            raise ValueError(f"The depth of {name} must be a positive integer, not {self.depth!r}.")
        if center.dtype.kind not in "iuf" or center.ndim > 1 or not np.isfinite(center).all():
            raise ValueError(f"The center of {name} must be a number or one per column, not {self.center!r}.")

    def check(self, name: str, value: Any) -> None:
        if name != "bias" or np.ndim(value) or value != 0:
            super().check(name, value)

    def bound(self, schema: Schema, origin: Array) -> Self:
        self = super().bound(schema, origin)
        self.require_one_per_column("center", self.center)
        return self

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        if self.center is None:
            return self.having(center=self.select(clues.X).mean(axis=0)).guess(clues, amplitude)
        return super().guess(clues, amplitude)

    def first_guess(self, name: str, clues: Clues) -> Free:
        return Free(1.0, 1e-4, 1e6) if name == "bias" else super().first_guess(name, clues)

    @abstractmethod
    def _multipliers(self, own: Array) -> tuple[list[Array], list[Array]]:
        """Each u, and its d log u / da."""

    @abstractmethod
    def _layer(self, t: Array) -> Array:
        """F."""

    @abstractmethod
    def _layer_slopes(self, t: Array) -> tuple[Array, Array]:
        """F′ and F″."""

    def _inputs(self, X: Array) -> Array:
        scaled = (self.select(X) - (0 if self.center is None else self.center)) / self.lengthscale
        return np.column_stack([np.full(len(X), np.sqrt(self.bias)), scaled])

    def embed(self, X: Array) -> Any:
        inputs = self._inputs(X)
        multipliers, rates = self._multipliers(np.maximum(np.sum(inputs**2, axis=1), 1e-30))
        return inputs, np.column_stack([*multipliers, *rates])

    def values(self, pairs: Pairs) -> Array:
        values = pairs.part(0).inner_products()
        for layer in range(self.depth + 1):
            for side in pairs.part(1).sides(layer):
                values *= side
            values = self._layer(values) if layer < self.depth else self.variance * values
        return values

    def _through(self, jet: Jet, own: Pairs, speeds: tuple[Any, Any]) -> tuple[Jet, Array]:
        """Carry c through the layers, while each point's a moves at its speed. Also gives ∂k/∂c."""
        gain: Any = self.variance
        for layer in range(self.depth + 1):
            both, (left, right) = np.multiply(*own.sides(layer)), own.sides(self.depth + 1 + layer)
            left, right = left * speeds[0], right * speeds[1]
            jet, gain = jet * Jet(both, both * left, both * right, both * left * right), gain * both
            if layer < self.depth:
                slope, bend = self._layer_slopes(jet.value)
                jet, gain = jet.through(self._layer(jet.value), slope, bend), gain * slope
        return jet * Jet(self.variance), gain

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        inputs = pairs.part(0)
        jet, gain = self._through(Jet(inputs.inner_products()), pairs.part(1), (1.0, 1.0))

        def by_square(weights: Array, c: int) -> Array:
            """As the square of one coordinate is multiplied by e."""
            x, y = inputs.sides(c)
            return pairs.total(weights, x * (gain * y + jet.left * x) + jet.right * y**2)

        def derivative(name: str, weights: Array) -> Array:
            if name == "bias":
                return by_square(weights, 0)
            rows = -2 * np.vstack([by_square(weights, c) for c in range(1, inputs.width)])
            return rows if self.learned[name] == "each" else rows.sum(axis=0, keepdims=True)

        return jet.value, derivative

    def tangents(self, X: Array, directions: Array) -> Any:
        moves = np.pad(self.select(directions) / self.lengthscale, ((0, 0), (1, 0)))
        return moves, 2 * np.sum(moves * self._inputs(X), axis=1, keepdims=True)

    def moved(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        first = Jet.of(lambda left, right: dot_product_rule(pairs.part(0), tangents.part(0), left, right))
        return self._through(first, pairs.part(1), tangents.part(1).sides(0))[0].entry(left, right)


class ArcCosine(_Network):
    """A network of ReLU units: k(x, y) = variance · √(a a′) J(cos θ), with J = (sin θ + (π − θ) cos θ) / π.

    Here cos θ = (bias + z·z′) / √(a a′), a = bias + z·z and z = (x − center) / lengthscale. Each further layer
    applies J again (Cho and Saul, 2009, order 1). They have a bias of 0.

    Parameters
    ----------
    depth : the number of hidden layers.
    bias : the variance of the first layer's biases. Learning it adds nothing to learning the other two.
    center : in a fit, the mean of the data by default; otherwise 0.
    """

    bias: Value = 1.0

    @property
    def derivative_order(self) -> float:
        return 1

    def _multipliers(self, own: Array) -> tuple[list[Array], list[Array]]:
        between = self.depth - 1
        return [own**-0.5, *[own**0] * between, own**0.5], [-0.5 / own, *[0 * own] * between, 0.5 / own]

    def _layer(self, t: Array) -> Array:
        t = np.clip(t, -1, 1)
        return (np.sqrt((1 - t) * (1 + t)) + np.arccos(-t) * t) / np.pi

    def _layer_slopes(self, t: Array) -> tuple[Array, Array]:
        t = np.clip(t, -1, 1)
        return np.arccos(-t) / np.pi, 1 / (np.pi * np.sqrt(np.maximum(1 - t**2, 1e-15)))


class ArcSine(_Network):
    """A network of erf units: k(x, y) = variance · (2/π) asin(2c / √((1 + 2a)(1 + 2a′))) (Williams, 1998).

    Here c = bias + z·z′, a = bias + z·z and z = (x − center) / lengthscale. Each further layer takes the last one's
    covariances for c, a and a′.

    Parameters
    ----------
    depth : the number of hidden layers.
    bias : the variance of the first layer's biases.
    center : in a fit, the mean of the data by default; otherwise 0.
    """

    @property
    def derivative_order(self) -> float:
        return np.inf

    def _multipliers(self, own: Array) -> tuple[list[Array], list[Array]]:
        multipliers, rates, speed = [], [], np.ones(len(own))
        for _ in range(self.depth):
            multipliers.append((own + 0.5) ** -0.5)
            rates.append(-speed / (1 + 2 * own))
            own, speed = self._layer(own / (own + 0.5)), speed * 4 / (np.pi * (1 + 2 * own) * np.sqrt(1 + 4 * own))
        return [*multipliers, own**0], [*rates, 0 * own]

    def _layer(self, t: Array) -> Array:
        return 2 / np.pi * np.arcsin(np.clip(t, -1, 1))

    def _layer_slopes(self, t: Array) -> tuple[Array, Array]:
        rest = np.maximum(1 - t**2, 1e-15)
        slope = 2 / (np.pi * np.sqrt(rest))
        return slope, slope * t / rest
