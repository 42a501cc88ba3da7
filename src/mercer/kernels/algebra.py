"""Sums, products and powers of kernels."""

import copy
import itertools
from abc import abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cache, partial, reduce
from inspect import signature
from numbers import Integral
from typing import Any, Self

import numpy as np

from mercer.engine.gram import Pullback
from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Schema
from mercer.kernels.base import Kernel, Term
from mercer.kernels.calculus import power_rule, whole_power
from mercer.kernels.features.dot_product import Constant, feature_product
from mercer.kernels.given import Learn, show
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Clues, Free
from mercer.kernels.radial import Radial
from mercer.kernels.spectra import Mixture, Spectrum, convolved


class Composite(Kernel):
    """A kernel that is made of others."""

    parts: tuple[Kernel, ...]

    @abstractmethod
    def with_parts(self, parts: list[Any]) -> Self: ...

    @abstractmethod
    def arguments(self) -> dict[str, Any]:
        """Those that would make it again."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        own = self.arguments()
        inner = {name: one.get_params() for name, one in own.items() if deep and isinstance(one, Kernel)}
        return own | {f"{name}__{key}": value for name in inner for key, value in inner[name].items()}

    def leaves(self) -> Iterator[Leaf]:
        for part in self.parts:
            yield from part.leaves()

    def map_leaves(self, change: Callable[[Leaf], Leaf]) -> Self:
        return self.with_parts([part.map_leaves(change) for part in self.parts])

    def map_readers(self, change: Callable[[Leaf], Any]) -> Self:
        return self.with_parts([part.map_readers(change) for part in self.parts])

    def afresh(self) -> Self:
        return self.with_parts([part.afresh() for part in self.parts])

    def bound_to(self, schema: Schema, X: Array) -> Self:
        return self.with_parts([part.bound_to(schema, X) for part in self.parts])

    def smoothness(self, column: int) -> float:
        return min(part.smoothness(column) for part in self.parts)

    @property
    def stationary(self) -> bool:
        return all(part.stationary for part in self.parts)

    @property
    def takes_any_row(self) -> bool:
        return all(part.takes_any_row for part in self.parts)

    def doubts(self, X: Array) -> list[str]:
        return [doubt for part in self.parts for doubt in part.doubts(X)]

    def check_rows(self, X: Array, schema: Schema) -> None:
        for part in self.parts:
            part.check_rows(X, schema)

    def used_columns(self) -> list[int]:
        return sorted({position for part in self.parts for position in part.used_columns()})

    def discrete_columns(self) -> list[int]:
        return sorted({position for part in self.parts for position in part.discrete_columns()})


class Wrapper(Composite):
    """A kernel that is made from one other, its `base`, and some arguments of its own."""

    def __init__(self, base: Kernel, *others: Kernel) -> None:
        if not isinstance(base, Kernel):
            raise TypeError(f"{type(self).__name__} takes a kernel first, such as RBF(), not {base!r:.60}.")
        self.parts = base, *others

    @property
    def base(self) -> Kernel:
        return self.parts[0]

    def with_parts(self, parts: list[Any]) -> Self:
        changed = copy.copy(self)
        changed.parts = tuple(parts)
        return changed

    def expression(self, digits: int | None = None) -> str:
        declared, shown = signature(type(self)).parameters, [self.base.expression(digits)]
        for name, value in self.arguments().items():
            if name != "base" and show(value) != show(declared[name].default):
                keyword = f"{name}=" if declared[name].kind.name == "KEYWORD_ONLY" else ""
                shown.append(keyword + self._shown(name, digits))
        return f"{type(self).__name__}({', '.join(shown)})"

    def _shown(self, name: str, digits: int | None) -> str:
        return show(self.arguments()[name], digits)


class _Combination(Composite):
    """Kernels joined by one operation. Searches reach the parts as `k1`, `k2` and so on."""

    operation: np.ufunc

    def __init__(self, *parts: Kernel) -> None:
        if not parts or not all(isinstance(part, Kernel) for part in parts):
            raise TypeError(f"The parts of a {type(self).__name__} must be kernels, not {parts}.")
        self.parts = tuple(
            inner for part in parts for inner in (part.parts if isinstance(part, type(self)) else [part])
        )

    def arguments(self) -> dict[str, Any]:
        return {f"k{at}": part for at, part in enumerate(self.parts, 1)}

    @classmethod
    def from_params(cls, params: dict[str, Any]) -> Self:
        return cls(*params.values())

    def with_parts(self, parts: list[Any]) -> Self:
        return type(self)(*parts)

    @property
    def portable(self) -> bool:
        return all(part.portable for part in self.parts)

    def embed(self, X: Array) -> tuple[Any, ...]:
        return tuple(part.embed(X) for part in self.parts)

    def tangents(self, X: Array, directions: Array) -> tuple[Any, ...]:
        return tuple(part.tangents(X, directions) for part in self.parts)

    def _part_derivative(self, at: int, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        return self.parts[at].input_derivative(pairs.part(at), tangents.part(at), left, right)

    def values(self, pairs: Pairs) -> Array:
        values = (part.values(pairs.part(at)) for at, part in enumerate(self.parts))
        return reduce(lambda total, value: self.operation(total, value, out=total), values)

    def _spectra(self) -> list[Spectrum]:
        spectra = [spectrum for part in self.parts if (spectrum := part.spectrum())]
        return spectra if len(spectra) == len(self.parts) else []

    def _linearized(self, pairs: Pairs) -> tuple[Any, ...]:
        return tuple(zip(*(part.linearize(pairs.part(at)) for at, part in enumerate(self.parts)), strict=True))

    def _joined(self, guesses: list[tuple[Kernel, list[Free]]]) -> tuple[Self, list[Free]]:
        return self.with_parts([kernel for kernel, _ in guesses]), [one for _, free in guesses for one in free]


class Sum(_Combination):
    """k₁ + k₂ + …: independent processes, added."""

    operation = np.add
    _typical: Array | None = None
    """Where variances vary, some rows to weigh the parts at, so that a point's place does not depend on its company."""

    def bound_to(self, schema: Schema, X: Array) -> Self:
        bound = super().bound_to(schema, X)
        bound._typical = None if bound.stationary or not len(X) else X[:: len(X) // 256 + 1].copy()
        return bound

    def with_parts(self, parts: list[Any]) -> Self:
        changed = super().with_parts(parts)
        changed._typical = self._typical
        return changed

    def expression(self, digits: int | None = None) -> str:
        return " + ".join(part.expression(digits) for part in self.parts)

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        """Radial parts on the same columns start apart: from the data's spread down to its spacing, ever smaller."""
        kinds, guesses = [_radial_columns(part) for part in self.parts], []
        for at, (part, kind) in enumerate(zip(self.parts, kinds, strict=True)):
            fineness = None
            if kind and kinds.count(kind) > 1:
                finest = min(5 * len(clues.X) ** (-1 / len(kind)), 0.2)
                fineness = finest ** (kinds[:at].count(kind) / (kinds.count(kind) - 1))
            # With no overall variance to learn, the first part sets the scale for the others.
            share = amplitude / len(self.parts) if amplitude else 1.0 if at else None
            guesses.append(part.guess(replace(clues, fineness=fineness), share and share * (fineness or 1.0)))
        return self._joined(guesses)

    def linearize(self, pairs: Pairs) -> tuple[Array, Pullback]:
        values, pullbacks = self._linearized(pairs)
        return reduce(np.add, values), lambda weights: [row for pullback in pullbacks for row in pullback(weights)]

    def input_derivative(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        each = (self._part_derivative(at, pairs, tangents, left, right) for at in range(len(self.parts)))
        return reduce(np.add, each)

    @property
    def has_variogram(self) -> bool:
        return all(part.has_variogram for part in self.parts)

    def mean_variance(self, X: Array) -> float:
        return sum(part.mean_variance(X) for part in self.parts)

    def unresolved_variance(self) -> float:
        return sum(part.unresolved_variance() for part in self.parts)

    def locate(self, X: Array) -> Array:
        variances = np.array([part.mean_variance(X if self._typical is None else self._typical) for part in self.parts])
        shares = np.sqrt(variances / (variances.sum() or 1.0))
        return np.hstack([share * part.locate(X) for share, part in zip(shares, self.parts, strict=True)])

    def terms(self) -> list[Term] | None:
        each = [part.terms() for part in self.parts]
        return None if None in each else [term for terms in each for term in terms or []]

    def spectrum(self) -> Spectrum | None:
        return Mixture(spectra) if (spectra := self._spectra()) else None


class Product(_Combination):
    """k₁ k₂ …: points are alike when they are alike under every factor.

    One factor learns the overall variance: the first that leaves its own out, unless a number in front fixes it.
    """

    operation = np.multiply

    def expression(self, digits: int | None = None) -> str:
        return " * ".join(_operand(part, digits, Sum) for part in self.parts)

    @property
    def has_variogram(self) -> bool:
        varying = [part for part in self.parts if not isinstance(part, Constant)]
        return varying[0].has_variogram if len(varying) == 1 else self.stationary

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        guesses = [part.guess(clues, None) for part in self.parts]
        asked = [[leaf.asked["variance"] for leaf in part.leaves()] for part in self.parts]
        told = [at for at, variances in enumerate(asked) if all(isinstance(one, Learn) for one in variances)]
        scaled = any(isinstance(part, Constant) and part.asked["variance"] for part in self.parts)
        left_out = [at for at, variances in enumerate(asked) if None in variances and not scaled]
        if amplitude and (told or left_out):
            carrier = (told or left_out)[0]
            others = [kernel.mean_variance(clues.X) for at, (kernel, _) in enumerate(guesses) if at != carrier]
            guesses = [(kernel, [replace(one, amplitude=0.0) for one in free]) for kernel, free in guesses]
            rest = float(np.prod(others)) or 1.0
            guesses[carrier] = self.parts[carrier].guess(replace(clues, largest=clues.largest / rest), amplitude / rest)
        return self._joined(guesses)

    def linearize(self, pairs: Pairs) -> tuple[Array, Pullback]:
        values, pullbacks = self._linearized(pairs)

        def pullback(weights: Array) -> list[Array]:
            others = (reduce(np.multiply, values[:at] + values[at + 1 :], weights) for at in range(len(values)))
            return [row for inner, weighted in zip(pullbacks, others, strict=True) for row in inner(weighted)]

        return reduce(np.multiply, values), pullback

    def input_derivative(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        """The product rule: each derivative falls on every factor in turn."""
        places = range(len(self.parts))
        factor = cache(lambda at, left, right: self._part_derivative(at, pairs, tangents, left, right))
        ways = itertools.product(places if left else [-1], places if right else [-1])
        return reduce(np.add, (reduce(np.multiply, (factor(at, at == a, at == b) for at in places)) for a, b in ways))

    def locate(self, X: Array) -> Array:
        return np.hstack([part.locate(X) for part in self.parts])

    def terms(self) -> list[Term] | None:
        each = [part.terms() for part in self.parts]
        if None in each:
            return None
        terms = []
        for factors in itertools.product(*(terms or [] for terms in each)):
            maps = [factor.features for factor in factors if factor.features]
            radials = tuple(radial for factor in factors for radial in factor.radials)
            terms.append(Term(partial(feature_product, maps) if maps else None, radials))
        return terms

    def spectrum(self) -> Spectrum | None:
        return convolved(spectra) if (spectra := self._spectra()) else None


class Power(Wrapper):
    """kⁿ, for a positive integer n."""

    def __init__(self, base: Kernel, exponent: int) -> None:
        if not isinstance(exponent, Integral) or exponent < 1:
            raise ValueError(
                f"A kernel's exponent must be a positive integer, not {exponent!r}: other powers need not be kernels."
            )
        super().__init__(base)
        self.exponent: int = int(exponent)

    def arguments(self) -> dict[str, Any]:
        return {"base": self.base, "exponent": self.exponent}

    def expression(self, digits: int | None = None) -> str:
        return f"{_operand(self.base, digits, _Combination | Power)} ** {self.exponent}"

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        clues = replace(clues, largest=clues.largest ** (1 / self.exponent))
        base, free = self.base.guess(clues, amplitude and amplitude ** (1 / self.exponent))
        return self.with_parts([base]), [replace(one, amplitude=one.amplitude / self.exponent) for one in free]

    @property
    def portable(self) -> bool:
        return self.base.portable

    def embed(self, X: Array) -> Any:
        return self.base.embed(X)

    def values(self, pairs: Pairs) -> Array:
        return whole_power(self.base.values(pairs), self.exponent)

    def linearize(self, pairs: Pairs) -> tuple[Array, Pullback]:
        values, pullback = self.base.linearize(pairs)
        lower = whole_power(values, self.exponent - 1)
        return lower * values, lambda weights: pullback(self.exponent * lower * weights)

    def tangents(self, X: Array, directions: Array) -> Any:
        return self.base.tangents(X, directions)

    def input_derivative(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        return power_rule(partial(self.base.input_derivative, pairs, tangents), self.exponent, left, right)

    def locate(self, X: Array) -> Array:
        return np.sqrt(self.exponent) * self.base.locate(X)

    def terms(self) -> list[Term] | None:
        return Product(*[self.base] * self.exponent).terms() if self.exponent <= 4 else None

    def spectrum(self) -> Spectrum | None:
        return Product(*[self.base] * self.exponent).spectrum()


def _radial_columns(kernel: Kernel) -> list[int]:
    """The columns of a kernel that is radial, up to a scale, and none for any other."""
    radial = kernel.stationary and all(isinstance(leaf, Radial | Constant) for leaf in kernel.leaves())
    return kernel.used_columns() if radial else []


def _operand(kernel: Kernel, digits: int | None, looser: Any) -> str:
    return f"({kernel.expression(digits)})" if isinstance(kernel, looser) else kernel.expression(digits)
