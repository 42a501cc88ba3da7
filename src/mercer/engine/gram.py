"""Kernel matrices, products and pullbacks, a tile at a time."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, Protocol, TypeAlias

import numpy as np

from mercer.engine.backend import replaceable
from mercer.engine.memory import require_memory
from mercer.engine.pairs import Diagonal, Pairs, count, take
from mercer.engine.radial_sums import fused_formula, radial_product
from mercer.engine.simd import aligned
from mercer.engine.threads import spans, thread_map, thread_sum
from mercer.engine.tiles import CompiledTile, Tile
from mercer.inputs import Array

Pullback: TypeAlias = Callable[[Array], list[Array]]
"""Given a weight per pair, Σ w ∂k/∂θ by lane: for each learned parameter, an array of (coordinates, lanes)."""

_TILE_PAIRS = 1 << 16
_TILE_SIDE = 1 << 8
# Below both of these, NumPy is done before compiled loops have been loaded, let alone compiled.
_FEW_POINTS, _FEW_PAIRS = 300, 2_000_000
_PAIRS_TO_FUSE = 50_000_000


class PairFunction(Protocol):
    """What the engine needs of a kernel."""

    @property
    def portable(self) -> bool: ...

    def values(self, pairs: Pairs) -> Array: ...

    def linearize(self, pairs: Pairs) -> tuple[Array, Pullback]: ...


class Gram:
    """The matrix of a kernel between two sets of embedded points, or one set and itself. It is not stored."""

    def __init__(
        self, kernel: PairFunction, left: Any, right: Any = None, whole: int = 0, compiled: bool = False
    ) -> None:
        """If `left` is only some of a job's points, `whole` is their full number. A job that runs `compiled` loops
        in any case has them here too, however small the matrix."""
        self.kernel, self.symmetric = kernel, right is None
        self.left, self.right = left, left if right is None else right
        self.shape = rows, columns = count(self.left), count(self.right)
        few = min(max(rows, whole), columns) <= _FEW_POINTS and max(rows, whole) * columns <= _FEW_PAIRS
        self._tile, self._pairs = Tile if few and not compiled else CompiledTile, max(rows, whole) * columns
        height = _TILE_SIDE if self.symmetric else _TILE_PAIRS // max(min(columns, _TILE_SIDE), 1)
        self.rows = spans(rows, height)
        self.columns = spans(columns, _TILE_PAIRS // max(min(rows, _TILE_SIDE), 1))

    def tile(self, rows: slice, columns: slice) -> Pairs:
        return self._tile(take(self.left, rows), take(self.right, columns))

    def diagonal(self) -> Array:
        return self.kernel.values(Diagonal(self.left))[0]

    def dense(self, lower: bool = False, dtype: type = np.float64) -> Array:
        """The matrix. With `lower`, tiles above the diagonal of a symmetric one are left unset."""
        size = np.dtype(dtype).itemsize * self.shape[0] * self.shape[1]
        what = f"A {self.shape[0]:,} by {self.shape[1]:,} kernel matrix"
        require_memory(size, what, "Use kernel.matvec, which never stores it.")
        out = aligned(self.shape, dtype)

        def fill(rows: slice) -> None:
            for columns in self._needed(rows):
                out[rows, columns] = values = self.kernel.values(self.tile(rows, columns))
                if self.symmetric and rows != columns and not lower:
                    out[columns, rows] = values.T

        thread_map(fill, self.rows[::-1])
        return out

    @replaceable("product")
    def __matmul__(self, vectors: Array) -> Array:
        if self._pairs >= _PAIRS_TO_FUSE and (fused := fused_formula(self.kernel, self.right)):
            return radial_product(fused.formula, self.left, self.right, fused.variance * vectors)

        def product(rows: slice) -> Array:
            total = np.zeros((rows.stop - rows.start, *vectors.shape[1:]))
            for columns in self.columns:
                total += self.kernel.values(self.tile(rows, columns)) @ vectors[columns]
            return total

        return np.concatenate([np.empty((0, *vectors.shape[1:])), *thread_map(product, self.rows)])

    @replaceable("pullback")
    def pullback(self, weights: Callable[[slice, slice], Array]) -> Array:
        """Σ w ∂k/∂θ over all pairs, given the weights of any tile. A symmetric matrix needs symmetric weights."""

        def strip(rows: slice) -> Array:
            return sum(
                (2 if self.symmetric and rows != columns else 1)
                * self._by_lane(rows, columns, weights(rows, columns)).sum(axis=1)
                for columns in self._needed(rows)
            )  # type: ignore[return-value]

        return thread_sum(strip, self.rows[::-1])

    @replaceable("derivative_products")
    def derivative_products(self, vector: Array) -> Array:
        """`vector @ ∂K/∂θ`, with a row for each coordinate of θ."""

        def strip(columns: slice) -> Array:
            width = columns.stop - columns.start
            return sum(self._by_lane(rows, columns, np.repeat(vector[rows, None], width, axis=1)) for rows in self.rows)  # type: ignore[return-value]

        return np.hstack(thread_map(strip, self.columns))

    def _by_lane(self, rows: slice, columns: slice, weights: Array) -> Array:
        if len(self.rows) == len(self.columns) == 1:
            return pulled(self._only_pullback, weights)
        return pulled(self.kernel.linearize(self.tile(rows, columns))[1], weights)

    @cached_property
    def _only_pullback(self) -> Pullback:
        """Of a matrix that is one tile. The gradient and the information share it."""
        return self.kernel.linearize(self.tile(self.rows[0], self.columns[0]))[1]

    def _needed(self, rows: slice) -> list[slice]:
        return self.columns[: rows.start // _TILE_SIDE + 1] if self.symmetric else self.columns


def pulled(pullback: Pullback, weights: Array) -> Array:
    """A pullback as one array of (coordinates, lanes)."""
    lanes = weights.size // weights.shape[-2]
    return np.concatenate([np.empty((0, lanes)), *pullback(weights.astype(weights.dtype, "C", copy=False))])
