"""Repeated exact products with a symmetric kernel matrix: half the tiles, kept as far as a memory budget goes."""

from typing import Any

import numpy as np

from mercer.engine.backend import replaceable
from mercer.engine.compiler import compiled
from mercer.engine.gram import PairFunction
from mercer.engine.memory import cache_budget
from mercer.engine.pairs import as_precision, count, take
from mercer.engine.simd import LANES, lane_sum, load_clipped, store, zeros
from mercer.engine.threads import spans, thread_sum
from mercer.engine.tiles import CompiledTile
from mercer.inputs import Array

_HEIGHT, _WIDTH = 256, 256
_LEAST_KEPT = 0.25  # a smaller share of the tiles would not repay their memory


def kept_share(size: int, dtype: Any) -> float:
    """The share of the tiles of a matrix with so many rows that the memory budget holds."""
    return min(2 * cache_budget() / np.dtype(dtype).itemsize / max(size, 1) ** 2, 1.0)


class SymmetricProduct:
    name = "direct sums"

    def __init__(
        self,
        kernel: PairFunction,
        points: Any,
        dtype: Any = np.float64,
        keep: bool = True,
        share: slice = slice(None),
        features: Array | None = None,
    ) -> None:
        """With a `share` of the strips of rows, it gives only their terms of the product.

        With `features` Φ, only K − Φ Φᵀ is rounded to `dtype`, and so a large smooth part of K costs no digits.
        """
        self.kernel, self.dtype, self.keep, self.features = kernel, dtype, keep, features
        self.points = as_precision(points, dtype) if features is None else points
        self._strips = spans(count(points), _HEIGHT)[::-1][share]
        fitting = kept_share(count(points), dtype) if keep else 0.0
        self._kept_rows = count(points) * np.sqrt(fitting) if fitting >= _LEAST_KEPT else 0
        self._kept: dict[int, Array] = {}

    @replaceable("symmetric_product")
    def __matmul__(self, vectors: Array) -> Array:
        # Scaling keeps any units within single precision's range.
        sizes = np.abs(vectors).max(axis=0) + 1e-300
        scaled = np.ascontiguousarray(vectors / sizes, self.dtype)
        out = sizes * thread_sum(lambda rows: self._strip_product(rows, scaled), self._strips)
        if self.features is not None:
            coefficients = np.einsum("if,iv->fv", self.features, vectors)  # BLAS would wake its own threads
            for rows in self._strips:
                out[rows] += self.features[rows] @ coefficients
        return out

    def _strip_product(self, rows: slice, vectors: Array) -> Array:
        """What the tiles of these rows, up to the diagonal, and their mirror images add to the product."""
        out, pieces = np.zeros(vectors.shape, self.dtype), (*spans(rows.start, _WIDTH), rows)
        if rows.stop > self._kept_rows:
            for columns in pieces:
                _add_both_ways(self._tile(rows, columns).astype(self.dtype, copy=False), rows, columns, vectors, out)
            return out.astype(float, copy=False)
        if rows.start not in self._kept:
            strip = np.empty((rows.stop - rows.start, rows.stop), self.dtype)
            for columns in pieces:
                strip[:, columns] = self._tile(rows, columns)
            self._kept[rows.start] = strip
        _add_both_ways(self._kept[rows.start], rows, slice(0, rows.stop), vectors, out)
        return out.astype(float, copy=False)

    def _tile(self, rows: slice, columns: slice) -> Array:
        tile = self.kernel.values(CompiledTile(take(self.points, rows), take(self.points, columns)))
        if self.features is not None:
            tile -= self.features[rows] @ self.features[columns].T
        if columns == rows:
            tile *= 0.5  # it is its own mirror image
        return tile


def _add_both_ways(tile: Array, rows: slice, columns: slice, vectors: Array, out: Array) -> None:
    if vectors.shape[1] == 1:
        _one_pass(tile, vectors[rows, 0], vectors[columns, 0], out[rows, 0], out[columns, 0])
    else:
        out[rows] += tile @ vectors[columns]
        out[columns] += tile.T @ vectors[rows]


@compiled
def _one_pass(tile: Array, by_row: Array, by_column: Array, row_sums: Array, column_sums: Array) -> None:
    """Both products from one reading of the tile, four rows at a time."""
    last = len(tile) - 1
    for i0 in range(0, len(tile), 4):
        i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
        # Past the end, the last row is read again with no weight.
        s0 = s1 = s2 = s3 = zeros(tile)
        v0, v1 = s0 + by_row[i0], s0 + by_row[i1] * (i1 - i0)
        v2, v3 = s0 + by_row[i2] * (i2 - i1), s0 + by_row[i3] * (i3 - i2)
        for j in range(0, tile.shape[1], LANES):
            t0, t1 = load_clipped(tile, (i0, j)), load_clipped(tile, (i1, j))
            t2, t3 = load_clipped(tile, (i2, j)), load_clipped(tile, (i3, j))
            u = load_clipped(by_column, (j,))
            s0, s1, s2, s3 = s0 + t0 * u, s1 + t1 * u, s2 + t2 * u, s3 + t3 * u
            store(column_sums, (j,), load_clipped(column_sums, (j,)) + (t0 * v0 + t1 * v1 + t2 * v2 + t3 * v3))
        row_sums[i0] += lane_sum(s0)
        row_sums[i1] += lane_sum(s1) * (i1 - i0)
        row_sums[i2] += lane_sum(s2) * (i2 - i1)
        row_sums[i3] += lane_sum(s3) * (i3 - i2)
