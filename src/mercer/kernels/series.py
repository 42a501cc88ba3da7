"""The kernel of a finite Mercer series."""

import zlib
from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Schema
from mercer.kernels.base import Term
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import show


class Series(Leaf):
    """k(x, y) = variance · Σⱼ eigenvalueⱼ φⱼ(x) φⱼ(y). It is the `kernel` of a Karhunen–Loève expansion.

    `functions` holds the φⱼ, as that expansion's `eigenfunctions` does.
    """

    eigenvalues: Any = ()
    functions: Any = None

    settings: ClassVar[tuple[str, ...]] = ("columns", "eigenvalues", "functions")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.functions is None or np.shape(self.eigenvalues) != (len(self.functions),):
            raise ValueError("Series needs one eigenvalue for each function. GaussianField.from_eigenpairs makes one.")

    def expression(self, digits: int | None = None) -> str:
        # Kernels are equal when their expressions are, and so the expression tells the terms apart.
        mark = zlib.crc32(np.asarray(self.eigenvalues, float).tobytes(), self.functions.mark)
        given = {name: getattr(self, name) for name in ("variance", "columns")}
        rest = "".join(f", {name}={show(value, digits)}" for name, value in given.items() if value is not None)
        return f"Series(<{len(self.functions)} terms{'' if digits else f' #{mark:08x}'}>{rest})"

    def bound(self, schema: Schema, origin: Array) -> Self:
        own = self.functions.schema
        by_name = self.columns is None and own.names and schema.names
        bound = Leaf.bound(self.having(columns=own.names) if by_name else self, schema, origin)
        if len(bound.positions) != own.width:
            raise ValueError(
                f"{self} is a kernel on {own.width} columns, not {len(bound.positions)}. Choose them with columns=."
            )
        return bound.having(columns=self.columns)  # type: ignore[return-value]

    def embed(self, X: Array) -> Array:
        return np.ascontiguousarray(self.functions.at(self.select(X)) * np.sqrt(self.eigenvalues))

    def typical_value(self, selected: Array) -> float:
        return self.variance * float(
            np.mean(self.functions.at(selected[:: len(selected) // 256 + 1]) ** 2 @ self.eigenvalues)
        )

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        return self.variance * pairs.inner_products(), None  # type: ignore[return-value]

    def locate(self, X: Array) -> Array:
        return self.embed(X)[:, :16] / np.sqrt(np.sum(self.eigenvalues))

    def terms(self) -> list[Term]:
        return [Term(lambda X: np.sqrt(self.variance) * self.embed(X))]
