"""The kernels of infinitely wide neural networks with independent normal weights."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from mercer.engine.formulas import Formula
from mercer.engine.pairs import Pairs
from mercer.engine.simd import maximum, minimum, sqrt
from mercer.inputs import Array, as_count
from mercer.kernels.calculus import Jet, dot_product_rule
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.radial import Scaled


def _series(function: Callable[[Array], Array]) -> tuple[tuple[float, ...], ...]:
    """The polynomial in u = 2 cos θ − 1 that equals a smooth function of θ from 0 to π/2.

    It comes as cubics, for Horner's rule in u⁴ with the highest power first. A processor works on several at once.
    """
    fitted = np.polynomial.Chebyshev.interpolate(lambda u: function(np.arccos((u + 1) / 2)), 19)
    powers = np.append(np.polynomial.chebyshev.cheb2poly(fitted.coef), np.zeros(20))[:20]  # trailing zeros get trimmed
    return tuple(map(tuple, powers[::-1].reshape(-1, 4).tolist()))


_ANGLE = _series(lambda angle: angle / (np.pi * np.sqrt(2) * np.sin(angle / 2)))
_ANGLE_OVER_SINE = _series(lambda angle: 2 / np.pi * angle / np.sin(angle))


def relu_layer(t: Any) -> tuple[Any, Any]:
    """J(t) and J′(t), from the angle θ = arccos |t|, which is π √(1 − |t|) times a polynomial."""
    size = minimum(maximum(t, -t), 1.0)
    u, series = 2.0 * size - 1.0, 0.0 * size
    for a, b, c, d in _ANGLE:
        series = series * (u * u * (u * u)) + ((a * u + b) * (u * u) + (c * u + d))
    root = sqrt(1.0 - size)
    value = maximum(minimum(t, 1.0), 0.0) + root * (sqrt(1.0 + size) * (1 / np.pi) - series * size)
    return value, 0.5 + (0.5 - root * series) * t / (maximum(t, -t) + 1e-30)


def erf_layer(t: Any) -> tuple[Any, Any]:
    """(2/π) asin t and its derivative. The angle is its sine t times a polynomial in its cosine."""
    sine = maximum(minimum(t, 1.0), -1.0)
    cosine = sqrt((1.0 - sine) * (1.0 + sine))
    u, series = 2.0 * cosine - 1.0, 0.0 * cosine
    for a, b, c, d in _ANGLE_OVER_SINE:
        series = series * (u * u * (u * u)) + ((a * u + b) * (u * u) + (c * u + d))
    return sine * series, (2 / np.pi) / maximum(cosine, 3e-8)


class _Network(Scaled):
    """The first layer's inputs have covariance c = bias + z·z′, where z = (x − center) / lengthscale.

    Each layer maps c to F(c u u′), and the last result is multiplied by one more u u′. Each u is a function of the
    point's own a = bias + z·z. Points are embedded in four parts: (√bias, z); the u's, followed by each
    d log u / da; the squares of the first part; and the first part times the first u.
    """

    center: Any = None
    bias: Value = None
    depth: int = 1

    settings = ("center", "depth")
    locations = ("center",)
    extremes: ClassVar = {"bias": 0}
    _layer: ClassVar[Formula]
    """F and F′."""

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count(self.depth, f"The depth of {self.title}")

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
    def _bend(self, t: Array) -> Array:
        """F″."""

    def _through_layer(self, t: Array, pairs: Pairs) -> tuple[Array, Array]:
        return pairs.values_and_slopes(type(self)._layer, t.copy(), 1.0)

    def _inputs(self, X: Array) -> Array:
        scaled = (self.select(X) - (0 if self.center is None else self.center)) / self.lengthscale
        return np.column_stack([np.full(len(X), np.sqrt(self.bias)), scaled])

    def embed(self, X: Array) -> Any:
        inputs = self._inputs(X)
        multipliers, rates = self._multipliers(np.maximum(np.sum(inputs**2, axis=1), 1e-30))
        return inputs, np.column_stack([*multipliers, *rates]), inputs**2, multipliers[0][:, None] * inputs

    def values(self, pairs: Pairs) -> Array:
        values = np.ascontiguousarray(pairs.part(3).inner_products())
        for layer in range(1, self.depth + 1):
            values = pairs.values(type(self)._layer, values, self.variance if layer == self.depth else 1.0)
            for side in pairs.part(1).sides(layer):
                if (side != 1).any():
                    values *= side
        return values

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        inputs, own, squares = map(pairs.part, range(3))
        values, layers = inputs.inner_products(), []
        for layer in range(self.depth + 1):
            both = np.multiply(*own.sides(layer))
            t = values * both
            hidden = layer < self.depth
            values, slope = self._through_layer(t, pairs) if hidden else (self.variance * t, self.variance)
            layers.append((both, t, slope, own.sides(self.depth + 1 + layer)))

        def derivative(name: str, weights: Array) -> Array:
            """Back through the layers to c, a and a′, and so to the logarithm of each coordinate's square."""
            left: Any = 0.0
            right: Any = 0.0
            for both, t, slope, rates in reversed(layers):
                weights = weights * slope
                by_logarithm = weights * t
                left, right = left + by_logarithm * rates[0], right + by_logarithm * rates[1]
                weights *= both
            # xy = (x² + y² − (x − y)²) / 2, for which there are fast sums.
            half, entries = weights / 2, np.repeat(np.arange(inputs.width), 2).reshape(-1, 2)
            rows = squares.point_totals(left + half, right + half) - inputs.moments(half, np.ones(half.shape), entries)
            return rows[:1] if name == "bias" else -2 * rows[1:]

        return values, derivative

    def tangents(self, X: Array, directions: Array) -> Any:
        moves = np.pad(self.select(directions) / self.lengthscale, ((0, 0), (1, 0)))
        return moves, 2 * np.sum(moves * self._inputs(X), axis=1, keepdims=True)

    def slope_along(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        jet = Jet.of(lambda left, right: dot_product_rule(pairs.part(0), tangents.part(0), left, right))
        own, speeds = pairs.part(1), tangents.part(1).sides(0)  # of each point's a
        for layer in range(self.depth + 1):
            both, rates = np.multiply(*own.sides(layer)), own.sides(self.depth + 1 + layer)
            first, second = rates[0] * speeds[0], rates[1] * speeds[1]
            jet = jet * Jet(both, both * first, both * second, both * first * second)
            if layer < self.depth:
                jet = jet.through(*self._through_layer(jet.value, pairs), self._bend(jet.value))
        return self.variance * jet.entry(left, right)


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

    derivative_order = 1
    _layer = relu_layer

    def _multipliers(self, own: Array) -> tuple[list[Array], list[Array]]:
        between = self.depth - 1
        return [own**-0.5, *[own**0] * between, own**0.5], [-0.5 / own, *[0 * own] * between, 0.5 / own]

    def _bend(self, t: Array) -> Array:
        return 1 / (np.pi * np.sqrt(np.maximum(1 - t**2, 1e-15)))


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

    derivative_order = np.inf
    _layer = erf_layer

    def _multipliers(self, own: Array) -> tuple[list[Array], list[Array]]:
        multipliers, rates, speed = [], [], np.ones(len(own))
        for _ in range(self.depth):
            multipliers.append((own + 0.5) ** -0.5)
            rates.append(-speed / (1 + 2 * own))
            speed = speed * 4 / (np.pi * (1 + 2 * own) * np.sqrt(1 + 4 * own))
            own = erf_layer(own / (own + 0.5))[0]
        return [*multipliers, own**0], [*rates, 0 * own]

    def _bend(self, t: Array) -> Array:
        rest = np.maximum(1 - t**2, 1e-15)
        return 2 / np.pi * t / (rest * np.sqrt(rest))
