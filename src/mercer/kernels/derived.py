"""Kernels made from another: by mapping its points, or by scaling it to a constant diagonal."""

import copy
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np

from mercer.engine import gram
from mercer.engine.pairs import Diagonal, Pairs
from mercer.inputs import Array, Column, Schema, as_points, one_each
from mercer.kernels.algebra import Wrapper
from mercer.kernels.base import Kernel, Term
from mercer.kernels.calculus import Jet
from mercer.kernels.features.dot_product import Constant
from mercer.kernels.features.maps import Feature
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.spectra import Lines, Spectrum, convolved


class Pullback(Wrapper):
    """k(x, y) = base(φ(x), φ(y)): any kernel, seen through any map.

    `phi` is as in `Feature`, and gets the `columns`. Those of `base` are positions in its result.
    """

    def __init__(self, base: Kernel, phi: Any, *, columns: Column | Sequence[Column] | None = None) -> None:
        super().__init__(base)
        to_objects = any("numbers" not in leaf.takes for leaf in base.leaves())
        self.features = (_ObjectMap if to_objects else Feature)(phi, columns=columns)

    def arguments(self) -> dict[str, Any]:
        return {"base": self.base, "phi": self.features.phi, "columns": self.features.columns}

    def map_readers(self, change: Callable[[Leaf], Any]) -> Self:
        changed = copy.copy(self)
        changed.features = change(self.features)
        return changed

    def afresh(self) -> Self:
        return super().afresh().map_readers(lambda features: features.afresh())

    def bound_to(self, schema: Schema, X: Array) -> Self:
        features = self.features.bound_to(schema, X)
        mapped = features.embed(X)
        bound = self.with_parts([self.base.bind(features.result_schema(mapped), mapped)])
        bound.features = features
        return bound

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        base, free = self.base.guess(replace(clues, X=self.features.embed(clues.X)), amplitude)
        return self.with_parts([base]), free

    def doubts(self, X: Array) -> list[str]:
        return self.base.doubts(self.features.embed(X))

    def check_rows(self, X: Array, schema: Schema) -> None:
        """The base never sees these columns."""

    def embed(self, X: Array) -> Any:
        return self.base.embed(self.features.embed(X))

    def locate(self, X: Array) -> Array:
        return self.base.locate(self.features.embed(X))

    def values(self, pairs: Pairs) -> Array:
        return self.base.values(pairs)

    def linearize(self, pairs: Pairs) -> tuple[Array, gram.Pullback]:
        return self.base.linearize(pairs)

    def tangents(self, X: Array, directions: Array) -> Any:
        return self.base.tangents(self.features.embed(X), self.features.tangents(X, directions))

    def input_derivative(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        return self.base.input_derivative(pairs, tangents, left, right)

    def smoothness(self, column: int) -> float:
        inner = [self.base.smoothness(at) for at in self.base.used_columns() if column in self.used_columns()]
        return min([self.features.smoothness(column), *inner])

    def used_columns(self) -> list[int]:
        return sorted(set(self.features.used_columns()))

    def discrete_columns(self) -> list[int]:
        return self.features.discrete_columns()

    @property
    def stationary(self) -> bool:
        return False

    @property
    def takes_any_row(self) -> bool:
        return False

    def terms(self) -> list[Term] | None:
        terms = self.base.terms()
        if terms is None or any(term.radials for term in terms):
            return None
        return [Term(partial(self._after_map, term.features)) for term in terms if term.features]

    def _after_map(self, features: Callable[[Array], Array], X: Array) -> Array:
        return features(self.features.embed(X))


class _ObjectMap(Feature):
    """A map whose results are objects. They stay available for as long as the memo keeps their codes."""

    derivative_order = 0

    def _computed(self, selected: Array) -> Array:
        codes, schema = as_points(one_each(self.phi(self._as_given(selected))), objects=True)
        vars(self._memo).setdefault("schema", schema)
        return codes

    def result_schema(self, mapped: Array) -> Schema:
        return vars(self._memo)["schema"].holding(mapped)


class Normalized(Wrapper):
    """k(x, y) = variance · base(x, y) / √(base(x, x) base(y, y)), or 0 where the base vanishes."""

    def __init__(self, base: Kernel, *, variance: Value = None) -> None:
        super().__init__(base, Constant(variance=variance))
        self.parts = self.parts[::-1]  # so that the variance leads the pullback

    @property
    def size(self) -> Any:
        return self.parts[0]

    @property
    def base(self) -> Kernel:
        return self.parts[1]

    def arguments(self) -> dict[str, Any]:
        return {"base": self.base, "variance": self.size.variance}

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        (size, own), (base, free) = self.size.guess(clues, amplitude), self.base.guess(clues, None)
        return self.with_parts([size, base]), own + [replace(one, amplitude=0.0) for one in free]

    def embed(self, X: Array) -> tuple[Any, Array]:
        """The base's points; and each one's 1/√base(x, x), followed by the derivatives of its log in the parameters."""
        points = self.base.embed(X)
        diagonal, pullback = self.base.linearize(Diagonal(points))
        scales = _inverse_root(diagonal[0])
        rates = gram.pulled(pullback, np.ones((1, len(X)))) if len(X) else np.empty((0, 0))
        return points, np.column_stack([scales, *(-0.5 * scales**2 * rates)])

    def _scales(self, X: Array) -> Array:
        return _inverse_root(self.base.gram(X).diagonal())

    def values(self, pairs: Pairs) -> Array:
        return self.size.variance * self.base.values(pairs.part(0)) * np.multiply(*pairs.part(1).sides(0))

    def linearize(self, pairs: Pairs) -> tuple[Array, gram.Pullback]:
        (plain, inner), own = self.base.linearize(pairs.part(0)), pairs.part(1)
        scales = self.size.variance * np.multiply(*own.sides(0))
        values = plain * scales

        def pullback(weights: Array) -> list[Array]:
            rows, weighted = gram.pulled(inner, weights * scales), weights * values
            for at in range(len(rows)):
                rows[at] += pairs.total(weighted, np.add(*own.sides(1 + at)))[0]
            return [pairs.total(weights, values)] * len(self.size.learned) + [rows]

        return values, pullback

    def tangents(self, X: Array, directions: Array) -> tuple[Any, Array]:
        moves = self.base.tangents(X, directions)
        half_rate = self.base.input_derivative(Diagonal(self.base.embed(X)), Diagonal(moves), True, False)[0]
        return moves, (-half_rate * self._scales(X) ** 3)[:, None]

    def input_derivative(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        (s, t), (ds, dt) = pairs.part(1).sides(0), tangents.part(1).sides(0)
        plain = Jet.of(partial(self.base.input_derivative, pairs.part(0), tangents.part(0)))
        return self.size.variance * (plain * Jet(s, left=ds) * Jet(t, right=dt)).entry(left, right)

    def locate(self, X: Array) -> Array:
        return self.base.locate(X)

    def terms(self) -> list[Term] | None:
        def scaled(term: Term, X: Array) -> Array:
            return np.sqrt(self.size.variance) * self._scales(X)[:, None] * (term.features(X) if term.features else 1)

        terms = self.base.terms()
        return terms and [Term(partial(scaled, term), term.radials) for term in terms]

    def spectrum(self) -> Spectrum | None:
        plain = self.base.spectrum()
        return plain and convolved([Lines.constant(self.size.variance / plain.variance), plain])


def _inverse_root(diagonal: Array) -> Array:
    return np.divide(1, np.sqrt(np.abs(diagonal)), out=np.zeros(len(diagonal)), where=diagonal > 0)
