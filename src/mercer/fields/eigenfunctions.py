"""Lists of functions that are evaluated together. They are plain records, so that model files can hold them."""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass, fields
from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import NdBSpline

from mercer.domains.base import Rule
from mercer.fields.panels import Panels
from mercer.inputs import Array, Schema
from mercer.kernels import Kernel
from mercer.solvers.refinement import Sums
from mercer.spaces.functions import Function


@dataclass(repr=False, eq=False)
class Eigenfunctions(Function):
    """`functions(X)` has a column for each function, and `functions[j]` is one of them."""

    rule: Rule
    schema: Schema
    chosen: Array
    """The columns of the rule that count."""
    mark: int
    """A checksum of their values, which tells one list from another."""

    @classmethod
    def of(cls, rule: Rule, schema: Schema, at_nodes: Array) -> "Eigenfunctions":
        return cls(
            rule, schema, np.arange(at_nodes.shape[1]), zlib.crc32(at_nodes[:: len(at_nodes) // 64 + 1].tobytes())
        )

    def __repr__(self) -> str:
        return f"{len(self)} eigenfunctions, each {super().__repr__()}"

    def at(self, X: Array) -> Array:
        return self.rule(X)[:, self.chosen]

    def __len__(self) -> int:
        return len(self.chosen)

    def __getitem__(self, which: Any) -> Function:
        if np.ndim(chosen := self.chosen[which]):
            return Eigenfunctions(self.rule, self.schema, chosen, self.mark)
        return Function(lambda X: self.rule(X)[:, chosen], self.schema)

    def __iter__(self) -> Iterator[Function]:
        return (self[at] for at in range(len(self)))


@dataclass(repr=False, eq=False)
class MercerFeatures:
    """x ↦ (√λⱼ φⱼ(x)), whose inner products are the truncated Mercer series."""

    eigenvalues: Array
    functions: Eigenfunctions

    def __repr__(self) -> str:
        # Kernels are equal when their expressions are, and so this tells one series from another.
        return f"<{len(self.functions)} eigenpairs #{zlib.crc32(self.eigenvalues.tobytes(), self.functions.mark):08x}>"

    def __call__(self, X: Any) -> Array:
        return self.functions(X) * np.sqrt(self.eigenvalues)


@dataclass(eq=False)
class Extension:
    """Nyström's formula φ(x) = ∫ k(x, y) φ(y) dy / λ, which takes eigenfunctions from the nodes to any point."""

    kernel: Kernel
    schema: Schema
    nodes: Array
    weights: Array
    """Of the kernel at the nodes."""
    sizes: Array
    """Each function's typical value."""
    panels: Panels | None

    def __getstate__(self) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    @cached_property
    def _bound(self) -> Kernel:
        return self.kernel.bind(self.schema, self.nodes)

    @cached_property
    def _sums(self) -> Rule:
        return Sums(self._bound, self.nodes, 1e-3 * self.sizes, 0).expansion(self.weights)

    def __call__(self, X: Array) -> Array:
        if self.panels is None:
            return self._sums(X)
        return self._bound.gram(X, self.nodes) @ self.weights + self.panels.corrections(self._bound, X) @ self.weights


@dataclass(eq=False)
class Splines:
    """Tensor-product splines, with a last axis of coefficients for the functions."""

    knots: list[Array]
    degrees: list[int]
    coefficients: Array

    def __call__(self, X: Array) -> Array:
        lower, upper = np.array([knots[[0, -1]] for knots in self.knots]).T
        if (outside := (np.abs(X - (lower + upper) / 2) > (0.5 + 1e-3) * (upper - lower)).any(axis=1)).any():
            raise ValueError(
                f"The point {X[outside][0].tolist()} is outside the domain of the curves, which runs from "
                f"{lower.tolist()} to {upper.tolist()}. They say nothing of it."
            )
        return NdBSpline(tuple(self.knots), self.coefficients, tuple(self.degrees))(X)
