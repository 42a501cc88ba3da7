"""Rectangular batches: every point on the left paired with every point on the right."""

from typing import Any, Self

import numpy as np
from scipy.spatial.distance import cdist

from mercer.engine.compiler import compiled, inlined
from mercer.engine.formulas import formula_values, formula_values_and_slopes
from mercer.engine.pairs import Pairs
from mercer.engine.simd import LANES, aligned, load, load_clipped, padded, store, zeros
from mercer.inputs import Array


class Tile(Pairs):
    """A tile in plain NumPy, so that small problems need no compilation."""

    def __init__(self, left: Any, right: Any) -> None:
        self.left, self.right = left, right

    def part(self, at: int) -> Self:
        return type(self)(self.left[at], self.right[at])

    def sides(self, coordinate: int) -> tuple[Array, Array]:
        return self.left[:, None, coordinate], self.right[None, :, coordinate]

    def members_by_side(self) -> tuple[tuple[Any, Array], tuple[Any, Array]]:
        return (self.left, np.arange(len(self.left))[:, None]), (self.right, np.arange(len(self.right))[None])

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self.left), len(self.right)

    @property
    def width(self) -> int:
        return self.left.shape[1]

    def squared_distances(self, first: int | None = None) -> Array:
        return cdist(self.left[:, :first], self.right[:, :first], "sqeuclidean").astype(self.left.dtype, copy=False)

    def inner_products(self) -> Array:
        return self.left @ self.right.T

    def point_totals(self, left: Array, right: Array) -> Array:
        return self.left.T @ left + self.right.T * right.sum(axis=0)


class CompiledTile(Tile):
    values = staticmethod(formula_values)
    values_and_slopes = staticmethod(formula_values_and_slopes)

    def squared_distances(self, first: int | None = None) -> Array:
        out = aligned(self.shape, self.left.dtype)
        _squared_distances(self.left, self.right, self._scratch(first or self.width), out)
        return out

    def moments(self, weights: Array, factors: Array, entries: Array) -> Array:
        out = aligned((len(entries), padded(len(self.right))))
        _moments(self.left, self.right, self._scratch(self.width), weights, factors, entries, out)
        return out[:, : len(self.right)]

    def _scratch(self, coordinates: int) -> Array:
        return aligned((coordinates, padded(len(self.right))), self.left.dtype)


@inlined
def _transpose(points: Array, columns: Array) -> None:
    for j in range(columns.shape[1]):
        for c in range(columns.shape[0]):
            columns[c, j] = points[min(j, len(points) - 1), c]


@compiled
def _squared_distances(left: Array, right: Array, columns: Array, out: Array) -> None:
    _transpose(right, columns)
    last = len(left) - 1
    # Four rows at a time share each load. Past the end, the last row is simply done again.
    for i0 in range(0, len(left), 4):
        i1, i2, i3 = min(i0 + 1, last), min(i0 + 2, last), min(i0 + 3, last)
        for j in range(0, len(right), LANES):
            s0 = s1 = s2 = s3 = zeros(out)
            for c in range(len(columns)):
                x = load(columns, (c, j))
                d0, d1, d2, d3 = x - left[i0, c], x - left[i1, c], x - left[i2, c], x - left[i3, c]
                s0, s1, s2, s3 = s0 + d0 * d0, s1 + d1 * d1, s2 + d2 * d2, s3 + d3 * d3
            store(out, (i0, j), s0)
            store(out, (i1, j), s1)
            store(out, (i2, j), s2)
            store(out, (i3, j), s3)


@compiled
def _moments(
    left: Array, right: Array, columns: Array, weights: Array, factors: Array, entries: Array, out: Array
) -> None:
    _transpose(right, columns)
    out.fill(0.0)
    for i0 in range(0, len(left), 2):
        i1 = min(i0 + 1, len(left) - 1)
        for j in range(0, len(right), LANES):
            w0 = load_clipped(weights, (i0, j)) * load_clipped(factors, (i0, j))
            w1 = load_clipped(weights, (i1, j)) * load_clipped(factors, (i1, j)) * (i1 - i0)
            for e in range(len(entries)):
                a, b = entries[e, 0], entries[e, 1]
                xa, xb = load(columns, (a, j)), load(columns, (b, j))
                total = load(out, (e, j)) + w0 * (xa - left[i0, a]) * (xb - left[i0, b])
                store(out, (e, j), total + w1 * (xa - left[i1, a]) * (xb - left[i1, b]))
