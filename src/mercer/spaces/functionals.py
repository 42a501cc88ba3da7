"""Linear functionals: values, derivatives, integrals and averages, and their combinations.

One object may hold many, such as the values at each row of X. `shape` arranges them.
"""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from math import prod
from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse

from mercer.domains import Domain, as_domain
from mercer.domains.base import Quadrature, as_columns, column_order, describe_columns, on_line
from mercer.inputs import Array, Column, Schema, as_count, as_points, warn
from mercer.kernels import Kernel
from mercer.objects import is_sequence
from mercer.spaces.atoms import Atoms
from mercer.spaces.derivatives import require_smooth
from mercer.spaces.functions import Function, as_function

_MOST_NODES = 32_000


class Functional(ABC):
    """A linear map from functions to numbers. Call it on a function; add, subtract and scale it."""

    __array_ufunc__ = None  # so that a NumPy number times a functional reaches __rmul__

    def __call__(self, f: Any) -> Any:
        return self.of(f if isinstance(f, Function) else as_function(f, self.anchor()[0], repr(self)))

    @abstractmethod
    def of(self, f: Function) -> Any: ...

    @abstractmethod
    def anchor(self) -> tuple[Schema, Array]:
        """Its own columns, and some points where it looks."""

    @abstractmethod
    def atoms(self, kernel: Kernel, schema: Schema, least: int = 256) -> Atoms:
        """For a bound kernel. A region starts from `least` nodes, and gets more until its squared norm settles."""

    def regions(self, space: str) -> list[tuple[float, Domain]]:
        """The functional as a combination of integrals, which are all that Lᵖ can represent."""
        raise ValueError(
            f"{self!r} is unbounded in {space}: a narrow spike has any value and slope with a norm as small as one "
            "likes. Use an Average over a small region, or an RKHS."
        )

    def __add__(self, other: "Functional") -> "Functional":
        return Combination([1.0, 1.0], [self, other]) if isinstance(other, Functional) else NotImplemented

    def __sub__(self, other: "Functional") -> "Functional":
        return Combination([1.0, -1.0], [self, other]) if isinstance(other, Functional) else NotImplemented

    def __mul__(self, scale: Any) -> "Functional":
        return Combination([float(scale)], [self]) if isinstance(scale, Real) else NotImplemented

    def __truediv__(self, scale: float) -> "Functional":
        return self * (1 / scale)

    def __neg__(self) -> "Functional":
        return self * -1.0

    __rmul__ = __mul__


class Evaluation(Functional):
    """f ↦ f(x), at each row of X."""

    def __init__(self, X: Any) -> None:
        self.X = X

    def __repr__(self) -> str:
        return f"{type(self).__name__} at a point"

    def of(self, f: Function) -> Any:
        return f(self.X)

    def anchor(self) -> tuple[Schema, Array]:
        return as_points(on_line(self.X), objects=True)[::-1]

    def _points(self, schema: Schema) -> Array:
        self._read = as_columns(self.X, schema)[0]  # kept, since it holds any objects that the atoms refer to
        return self._read

    def atoms(self, kernel: Kernel, schema: Schema, least: int = 256) -> Atoms:
        points = self._points(schema)
        return Atoms.of(points, shape=(len(points),) if is_sequence(self.X) or np.ndim(self.X) else ())


class Derivative(Evaluation):
    """f ↦ ∂f/∂column at each row of X. The column is a position or a name, and may be left out on a line."""

    def __init__(self, X: Any, column: Column | None = None) -> None:
        self.X, self.column = X, column

    def of(self, f: Function) -> Any:
        slopes = f.slope_at(as_columns(self.X, f.schema)[0], self._columns(f.schema)[0])
        return slopes if np.ndim(self.X) else slopes[0]

    def atoms(self, kernel: Kernel, schema: Schema, least: int = 256) -> Atoms:
        points, columns = self._points(schema), self._columns(schema)
        for column in columns:
            require_smooth(kernel, schema, column)
        directions = np.tile(np.eye(schema.width)[columns], (len(points), 1))
        return Atoms.of(np.repeat(points, len(columns), axis=0), directions, shape=self._shape(len(points), schema))

    def _columns(self, schema: Schema) -> list[int]:
        if len(columns := schema.positions(self.column)) != 1:
            raise ValueError(f"Derivative needs one column of {describe_columns(schema)}. Gradient takes them all.")
        return columns

    def _shape(self, rows: int, schema: Schema) -> tuple[int, ...]:
        return np.shape(self.X)[:1]


class Gradient(Derivative):
    """f ↦ ∇f at each row of X, as (points, columns)."""

    def __init__(self, X: Any) -> None:
        self.X = X

    def of(self, f: Function) -> Any:
        return f.gradient(self.X)

    def _columns(self, schema: Schema) -> list[int]:
        return list(range(schema.width))

    def _shape(self, rows: int, schema: Schema) -> tuple[int, ...]:
        return rows, schema.width


class Integral(Functional):
    """f ↦ ∫ f, over a domain or each of a list of them.

    A kernel sees a region through a quadrature rule, which is refined to suit it unless `nodes` gives its size.
    """

    def __init__(self, where: Any, *, nodes: int | None = None) -> None:
        several = isinstance(where, list)
        self.domains = [as_domain(one) for one in (where if several else [where])]
        if not self.domains:
            raise ValueError(f"{type(self).__name__} needs at least one domain.")
        self.nodes = None if nodes is None else as_count(nodes, "nodes")
        self.shape = (len(self.domains),) * several

    def __repr__(self) -> str:
        return f"{type(self).__name__} over {f'{len(self.domains)} regions' if self.shape else self.domains[0]}"

    def scale(self, domain: Domain) -> float:
        return 1.0

    def of(self, f: Function) -> Any:
        values = np.array([self.scale(domain) * f.integral(domain) for domain in self.domains])
        return values if self.shape else values[0]

    def anchor(self) -> tuple[Schema, Array]:
        return self.domains[0].schema, self.domains[0].quadrature(16).points

    def regions(self, space: str) -> list[tuple[float, Domain]]:
        if len(self.domains) > 1:
            raise ValueError(f"{space} represents one functional at a time, not {self!r}.")
        return [(self.scale(domain), domain) for domain in self.domains]

    def atoms(self, kernel: Kernel, schema: Schema, least: int = 256) -> Atoms:
        rules = [self._rule(domain, kernel, schema, least) for domain in self.domains]
        points, weights = map(np.concatenate, zip(*rules, strict=True))
        starts = np.cumsum([0, *(len(rule.weights) for rule in rules)])
        return Atoms.of(points, None, sparse.csr_array((weights, np.arange(len(points)), starts)), self.shape)

    def _rule(self, domain: Domain, kernel: Kernel, schema: Schema, least: int) -> Quadrature:
        if (order := column_order(domain.schema, schema)) is None:
            raise ValueError(
                f"Cannot mix {domain!r}, whose columns are {describe_columns(domain.schema)}, with functions of "
                f"{describe_columns(schema)}."
            )

        def rule(nodes: int) -> Quadrature:
            points, weights = domain.quadrature(nodes)
            return Quadrature(points[:, order], self.scale(domain) * weights)

        def squared_norm(one: Quadrature) -> float:
            return float(one.weights @ (kernel.gram(one.points) @ one.weights))

        if self.nodes:
            return rule(self.nodes)
        nodes = max(least, 2 ** min(domain.schema.width, 6))
        coarse, before = rule(nodes), 0.0
        while nodes < _MOST_NODES:
            nodes *= 8 if domain.schema.width == 3 else 4
            if len((fine := rule(nodes)).points) == len(coarse.points):  # a fixed set of points
                return fine
            before, now = before or squared_norm(coarse), squared_norm(fine)
            if abs(now - before) <= abs(now) * (1e-3 if 64 < nodes < 4096 else 1e-2):
                return fine
            coarse, before = fine, now
        warn(f"{domain!r} is large against the length scale, so variances over it may be too wide. Split it up.")
        return coarse


class Average(Integral):
    """f ↦ the mean of f, over a domain or each of a list of them."""

    def scale(self, domain: Domain) -> float:
        return 1 / domain.measure


class Combination(Functional):
    """Σ scaleᵢ partᵢ. The parts have one shape, or are single functionals that count for every entry."""

    def __init__(self, scales: Sequence[float], parts: Sequence[Functional]) -> None:
        self.terms = list(zip(scales, parts, strict=True))

    def __repr__(self) -> str:
        return " + ".join(f"{scale:g} * ({part!r})" for scale, part in self.terms)

    def of(self, f: Function) -> Any:
        return sum(scale * part.of(f) for scale, part in self.terms)

    def anchor(self) -> tuple[Schema, Array]:
        return self.terms[0][1].anchor()

    def regions(self, space: str) -> list[tuple[float, Domain]]:
        return [(scale * inner, domain) for scale, part in self.terms for inner, domain in part.regions(space)]

    def atoms(self, kernel: Kernel, schema: Schema, least: int = 256) -> Atoms:
        parts = [part.atoms(kernel, schema, least) for _, part in self.terms]
        shapes = [part.shape for part in parts]
        if len({shape for shape in shapes if prod(shape) != 1}) > 1:
            raise ValueError(f"Functionals of shapes {' and '.join(map(str, shapes))} cannot be added.")
        shape = np.broadcast_shapes(*shapes)
        rows = np.arange(prod(shape))
        blocks = [scale * part.matrix[rows % len(part)] for (scale, _), part in zip(self.terms, parts, strict=True)]
        return Atoms.joined(parts, sparse.hstack(blocks), shape)
