"""Kernels with finitely many features: constant, linear and polynomial."""

import itertools
import math
from collections import Counter
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from mercer.engine.pairs import Pairs
from mercer.inputs import KINDS, Array, as_count
from mercer.kernels.base import Term
from mercer.kernels.calculus import dot_product_rule, power_rule, whole_power
from mercer.kernels.given import check_positive
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.spectra import Lines, Spectrum

MOST_FEATURES = 2000


class Constant(Leaf):
    """k(x, y) = variance: an unknown level, or a scale for another kernel."""

    stationary = True
    portable = True
    takes = KINDS

    def used_columns(self) -> list[int]:
        return []

    def embed(self, X: Array) -> Array:
        return np.empty((len(X), 0))

    def derivatives(self, pairs: Pairs) -> tuple[Array, Any]:
        return pairs.full(self.variance), None

    def locate(self, X: Array) -> Array:
        return self.embed(X)

    def terms(self) -> list[Term]:
        return [Term(lambda X: np.full((len(X), 1), np.sqrt(self.variance)))]

    def spectrum(self) -> Spectrum:
        return Lines.constant(self.variance)


class _DotProduct(Leaf):
    portable = True
    derivative_order = np.inf

    def locate(self, X: Array) -> Array:
        selected = self.select(X)
        return (selected - self.origin) / (np.sqrt(np.sum(self.origin**2)) or 1.0) * 1e-3


class Linear(_DotProduct):
    """k(x, y) = variance · x·y: a plane through the origin. Add `Constant()` for an intercept.

    `center` and `scale`, each a number or one per column, put (x − center) / scale for x. They are never learned.
    """

    center: Any = None
    scale: Any = None

    settings = locations = ("center", "scale")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.scale is not None:
            check_positive(self.scale, "The scale of Linear", most_dimensions=1)

    def _scaled(self, offsets: Array) -> Array:
        return offsets if self.scale is None else offsets / self.scale

    def _placed(self, selected: Array) -> Array:
        return self._scaled(selected if self.center is None else selected - self.center)

    def embed(self, X: Array) -> Array:
        return self._placed(self.select(X))

    def tangents(self, X: Array, directions: Array) -> Array:
        return self._scaled(self.select(directions))

    def typical_value(self, selected: Array) -> float:
        return self.variance * _mean_square(self._placed(selected))

    def derivatives(self, pairs: Pairs) -> tuple[Array, Any]:
        return self.variance * pairs.inner_products(), None

    def slope_along(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        return self.variance * dot_product_rule(pairs, tangents, left, right)

    def terms(self) -> list[Term]:
        return [Term(lambda X: np.sqrt(self.variance) * self.embed(X))]


class Polynomial(_DotProduct):
    """k(x, y) = variance · (offset + x·y)^degree. The offset may be 0."""

    offset: Value = None
    degree: int = 2

    settings = ("degree",)
    extremes: ClassVar = {"offset": 0}

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count(self.degree, "The degree of Polynomial")

    def first_guess(self, name: str, clues: Clues) -> Free:
        start = _mean_square(clues.X) or 1.0
        return Free(start, start * 1e-6, start * 1e6)

    def typical_value(self, selected: Array) -> float:
        return self.variance * (self.offset + _mean_square(selected)) ** self.degree

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        base = self.offset + pairs.inner_products()
        lower = self.variance * whole_power(base, self.degree - 1)
        return lower * base, lambda _, weights: self.degree * self.offset * pairs.total(weights, lower)

    def slope_along(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        def base(left: bool, right: bool) -> Array:
            return dot_product_rule(pairs, tangents, left, right) + (0.0 if left or right else self.offset)

        return self.variance * power_rule(base, self.degree, left, right)

    def terms(self) -> list[Term] | None:
        few = math.comb(len(self.positions) + self.degree, self.degree) <= MOST_FEATURES
        return [Term(self._monomials)] if few else None

    def weight_prior(self, coordinates: list[tuple[str, str]]) -> Any:
        """The monomials stay as they are, and the offset sets their variances."""
        from mercer.kernels.weights import Independent

        if not self.terms():
            return None
        chosen = itertools.combinations_with_replacement(range(len(self.positions) + 1), self.degree)
        powers = np.array([one.count(0) for one in chosen]) * bool(self.offset)
        slopes = [powers if name == "offset" else np.ones(len(powers)) for name, _ in coordinates]
        monomials = self.having(variance=1.0, offset=float(bool(self.offset)))._monomials
        return Independent(monomials, self.variance * self.offset**powers, np.reshape(slopes, (-1, len(powers))))

    def _monomials(self, X: Array) -> Array:
        extended = np.column_stack([np.full(len(X), np.sqrt(self.offset)), self.select(X)])
        monomials = []
        for chosen in itertools.combinations_with_replacement(range(extended.shape[1]), self.degree):
            ways = math.factorial(self.degree) / math.prod(map(math.factorial, Counter(chosen).values()))
            monomials.append(np.sqrt(self.variance * ways) * extended[:, chosen].prod(axis=1))
        return np.column_stack(monomials)


def feature_product(maps: list[Callable[[Array], Array]], X: Array) -> Array:
    """The features of a product of kernels, from each one's own."""
    product = maps[0](X)
    for features in (other(X) for other in maps[1:]):
        product = (product[:, :, None] * features[:, None]).reshape(len(X), product.shape[1] * features.shape[1])
    return product


def _mean_square(selected: Array) -> float:
    return float(np.mean(np.sum(selected**2, axis=1)))
