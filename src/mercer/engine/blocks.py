"""Stacks of small symmetric blocks, one per point and its neighbours, with the block index across vector lanes.

Values have shape (groups, pairs, LANES), with a block's lower triangle row by row along the middle axis.
"""

from functools import cache
from typing import Any, Self

import numpy as np

from mercer.engine.backend import replaceable
from mercer.engine.compiler import compiled, inlined
from mercer.engine.formulas import formula_values, formula_values_and_slopes
from mercer.engine.neighbor_rows import subtract_inner_products
from mercer.engine.pairs import Pairs
from mercer.engine.simd import LANES, aligned, load, padded, sqrt, store, zeros
from mercer.engine.threads import spans
from mercer.inputs import Array

_PAIRS_PER_TASK = 1 << 17


class Blocks(Pairs):
    """All pairs within each row of `members`, an int32 array that lists neighbours and then their own point.

    A block with too few neighbours repeats its own point in the empty places. The last block fills spare lanes.
    """

    values = staticmethod(formula_values)
    values_and_slopes = staticmethod(formula_values_and_slopes)

    def __init__(self, points: Any, members: Array) -> None:
        self.points, self.members = points, members
        self.size = members.shape[1]
        self.groups = padded(len(members)) // LANES

    def part(self, at: int) -> Self:
        return type(self)(self.points[at], self.members)

    def sides(self, coordinate: int) -> tuple[Array, Array]:
        gathered = self.to_lanes(self.points[self.members, coordinate].astype(float, copy=False))
        rows, columns = _triangle(self.size)
        return gathered.take(rows, axis=1), gathered.take(columns, axis=1)

    def members_by_side(self) -> tuple[tuple[Any, Array], tuple[Any, Array]]:
        members, (rows, columns) = self.to_lanes(self.members.astype(float)).astype(np.intp), _triangle(self.size)
        return (self.points, members.take(rows, axis=1)), (self.points, members.take(columns, axis=1))

    @property
    def shape(self) -> tuple[int, ...]:
        return self.groups, self.size * (self.size + 1) // 2, LANES

    @property
    def width(self) -> int:
        return self.points.shape[1]

    def squared_distances(self, first: int | None = None) -> Array:
        out = aligned(self.shape)
        _squared_distances(self.points, self.members, aligned((self.size, first or self.width, LANES)), out)
        return out

    def inner_products(self) -> Array:
        """By a matrix product for each block, as points may have thousands of features."""
        if self.width < 4:
            return super().inner_products()
        (rows, columns), pieces = _triangle(self.size), []
        for some in spans(len(self.members), 2**17 // (self.size * self.width) + 1):
            points = self.points[self.members[some]].astype(float, copy=False)
            pieces.append((points @ points.mT)[:, rows, columns])
        return self.to_lanes(np.ascontiguousarray(np.concatenate(pieces)))

    def total(self, weights: Array, factors: Array) -> Array:
        out = np.empty((1, self.groups * LANES))
        _total(weights, factors, out)
        return out

    def moments(self, weights: Array, factors: Array, entries: Array) -> Array:
        out = np.empty((len(entries), self.groups * LANES))
        _moments(self.points, self.members, aligned((self.size, self.width, LANES)), weights, factors, entries, out)
        return out

    def point_totals(self, left: Array, right: Array) -> Array:
        rows, columns = (np.equal.outer(np.arange(self.size), side).astype(float) for side in _triangle(self.size))
        by_member = self.from_lanes(rows @ left + columns @ right)
        out = np.zeros((self.width, self.groups * LANES))
        out[:, : len(self.members)] = (by_member[:, None] @ self.points[self.members])[:, 0].T
        return out

    def to_lanes(self, vectors: Array) -> Array:
        """One row per block, rearranged to (groups, entries, LANES)."""
        out = aligned((self.groups, vectors.shape[1], LANES))
        _to_lanes(vectors, out)
        return out

    def from_lanes(self, vectors: Array) -> Array:
        return vectors.transpose(0, 2, 1).reshape(-1, vectors.shape[1])[: len(self.members)]

    def outer(self, left: Array, right: Array) -> Array:
        """The weights w on pairs with Σ w A = leftᵀ A right in each block. Both vectors are in lanes."""
        out = aligned(self.shape)
        _outer(left, right, out)
        return out


class BlockCholesky:
    """The regression of each block's own point on its neighbours, given covariances and each point's noise.

    `contrasts` (in lanes) holds minus the coefficients and then 1, and `variances` the variance left.
    """

    def __init__(self, blocks: Blocks, values: Array, noise: Array, overwrite: bool = True) -> None:
        self._factors = values if overwrite else aligned(values.shape)
        self.contrasts = aligned((blocks.groups, blocks.size, LANES))
        _factorise(values, noise, blocks.members, self._factors, self.contrasts)
        self.variances = self._factors[:, -1].reshape(-1)[: len(blocks.members)]
        if not np.isfinite(self.variances).all():
            raise np.linalg.LinAlgError("The covariance of some neighbours is not positive definite.")

    def solve(self, vectors: Array) -> Array:
        """Overwrite vectors in lanes with the neighbours' inverse covariance times them, and a 0 for the own point."""
        _solve(self._factors, vectors)
        return vectors


class Stacks:
    """All the blocks of K − Φ Φᵀ + diag(noise), where there may be no features Φ, to be taken so many `at_once`."""

    def __init__(self, points: Any, members: Array, noise: Array, features: Array | None) -> None:
        self._points, self._members, self._noise, self._features = points, members, noise, features
        size = members.shape[1]
        self.at_once = min(max(_PAIRS_PER_TASK // (8 * size * (size + 1)), 1), 128) * 16

    def blocks(self, rows: slice) -> Blocks:
        return Blocks(self._points, self._members[rows])

    def subtract_features(self, blocks: Blocks, values: Array) -> None:
        subtract_inner_products(blocks.members, self._features, values)

    def factorise(self, blocks: Blocks, values: Array, overwrite: bool) -> BlockCholesky:
        """`values` are those of K − Φ Φᵀ."""
        return BlockCholesky(blocks, values, self._noise, overwrite)


@replaceable("stacks")
def stacks_for(kernel: Any, points: Any, members: Array, noise: Array, features: Array | None) -> Stacks:
    """Those on which this kernel is quickest."""
    return Stacks(points, members, noise, features)


@cache
def _triangle(size: int) -> tuple[Array, Array]:
    return np.tril_indices(size)


@inlined
def _row(i: int) -> int:
    return (i * (i + 1)) >> 1


@inlined
def _gather(points: Array, members: Array, group: int, out: Array) -> None:
    """The coordinates of a group's members, as (members, coordinates, LANES)."""
    for i in range(len(out)):
        for c in range(out.shape[1]):
            for lane in range(LANES):
                block = np.uint64(min(group * LANES + lane, len(members) - 1))
                out[i, c, lane] = points[np.uint32(members[block, i]), c]


@compiled
def _to_lanes(vectors: Array, out: Array) -> None:
    for g in range(len(out)):
        for lane in range(LANES):
            block = min(g * LANES + lane, len(vectors) - 1)
            for i in range(out.shape[1]):
                out[g, i, lane] = vectors[block, i]


@compiled
def _squared_distances(points: Array, members: Array, x: Array, out: Array) -> None:
    last = len(x) - 1
    for g in range(len(out)):
        _gather(points, members, g, x)
        # Two rows by two columns share their loads. Past the end, the last one is done again.
        for i0 in range(0, len(x), 2):
            i1 = min(i0 + 1, last)
            for j0 in range(0, i0 + 1, 2):
                j1 = min(j0 + 1, last)
                s00 = s01 = s10 = s11 = zeros(out)
                for c in range(x.shape[1]):
                    a0, a1 = load(x, (i0, c, 0)), load(x, (i1, c, 0))
                    b0, b1 = load(x, (j0, c, 0)), load(x, (j1, c, 0))
                    s00, s01 = s00 + (a0 - b0) * (a0 - b0), s01 + (a0 - b1) * (a0 - b1)
                    s10, s11 = s10 + (a1 - b0) * (a1 - b0), s11 + (a1 - b1) * (a1 - b1)
                store(out, (g, _row(i0) + j0, 0), s00)
                store(out, (g, _row(i1) + j0, 0), s10)
                store(out, (g, _row(i1) + j1, 0), s11)
                if j0 < i0:
                    store(out, (g, _row(i0) + j1, 0), s01)


@compiled
def _total(weights: Array, factors: Array, out: Array) -> None:
    for g in range(len(weights)):
        total = zeros(out)
        for p in range(weights.shape[1]):
            total += load(weights, (g, p, 0)) * load(factors, (g, p, 0))
        store(out, (0, g * LANES), total)


@compiled
def _moments(
    points: Array, members: Array, x: Array, weights: Array, factors: Array, entries: Array, out: Array
) -> None:
    last = len(entries) - 1
    for g in range(len(weights)):
        _gather(points, members, g, x)
        for e0 in range(0, len(entries), 3):
            e1, e2 = min(e0 + 1, last), min(e0 + 2, last)
            a0, a1, a2 = np.uint64(entries[e0, 0]), np.uint64(entries[e1, 0]), np.uint64(entries[e2, 0])
            b0, b1, b2 = np.uint64(entries[e0, 1]), np.uint64(entries[e1, 1]), np.uint64(entries[e2, 1])
            mixed = a0 != b0 or a1 != b1 or a2 != b2
            s0 = s1 = s2 = zeros(out)
            for i in range(len(x)):
                row = _row(i)
                for j in range(i):
                    d0, d1, d2 = _difference(x, a0, i, j), _difference(x, a1, i, j), _difference(x, a2, i, j)
                    w = load(weights, (g, row + j, 0)) * load(factors, (g, row + j, 0))
                    w0, w1, w2 = w * d0, w * d1, w * d2
                    if mixed:
                        d0, d1, d2 = _difference(x, b0, i, j), _difference(x, b1, i, j), _difference(x, b2, i, j)
                    s0, s1, s2 = s0 + w0 * d0, s1 + w1 * d1, s2 + w2 * d2
            store(out, (e0, g * LANES), s0)
            store(out, (e1, g * LANES), s1)
            store(out, (e2, g * LANES), s2)


@inlined
def _difference(x: Array, c: int, i: int, j: int) -> Any:
    return load(x, (i, c, 0)) - load(x, (j, c, 0))


@compiled
def _outer(left: Array, right: Array, out: Array) -> None:
    for g in range(len(out)):
        for i in range(left.shape[1]):
            li, ri, row = load(left, (g, i, 0)), load(right, (g, i, 0)), _row(i)
            for j in range(i):
                store(out, (g, row + j, 0), li * load(right, (g, j, 0)) + ri * load(left, (g, j, 0)))
            store(out, (g, row + i, 0), li * ri)


@inlined
def _gather_noise(noise: Array, members: Array, group: int, out: Array) -> None:
    own = members.shape[1] - 1
    for lane in range(LANES):
        block = np.uint64(min(group * LANES + lane, len(members) - 1))
        for i in range(own + 1):
            # Infinite noise takes an empty place out of the regression.
            empty = i < own and members[block, i] == members[block, own]
            out[group, i, lane] = np.inf if empty else noise[np.uint32(members[block, i])]


@compiled
def _factorise(values: Array, noise: Array, members: Array, a: Array, contrasts: Array) -> None:
    """Cholesky factors `a`, with reciprocals on the diagonal, and the last pivot left as a variance."""
    own = contrasts.shape[1] - 1
    for g in range(len(a)):
        _gather_noise(noise, members, g, contrasts)
        for j in range(own + 1):
            rj = _row(j)
            scale = zeros(a)
            # Four rows at a time share each load of row j. Past the end, the last row is done again.
            for i in range(j, own + 1, 4):
                r0, r1, r2, r3 = _row(i), _row(min(i + 1, own)), _row(min(i + 2, own)), _row(min(i + 3, own))
                s0, s1 = load(values, (g, r0 + j, 0)), load(values, (g, r1 + j, 0))
                s2, s3 = load(values, (g, r2 + j, 0)), load(values, (g, r3 + j, 0))
                if i == j:
                    s0 += load(contrasts, (g, j, 0))
                for k in range(j):
                    x = load(a, (g, rj + k, 0))
                    s0, s1 = s0 - x * load(a, (g, r0 + k, 0)), s1 - x * load(a, (g, r1 + k, 0))
                    s2, s3 = s2 - x * load(a, (g, r2 + k, 0)), s3 - x * load(a, (g, r3 + k, 0))
                if j == own:
                    store(a, (g, rj + j, 0), s0)
                    break
                if i == j:
                    scale = 1.0 / sqrt(s0)
                store(a, (g, r0 + j, 0), scale if i == j else s0 * scale)
                store(a, (g, r1 + j, 0), s1 * scale)
                store(a, (g, r2 + j, 0), s2 * scale)
                store(a, (g, r3 + j, 0), s3 * scale)
        for j in range(own):
            store(contrasts, (g, j, 0), -load(a, (g, _row(own) + j, 0)))
        _back_substitute(a, g, contrasts)
        store(contrasts, (g, own, 0), zeros(a) + 1.0)


@inlined
def _back_substitute(a: Array, g: int, v: Array) -> None:
    for i in range(v.shape[1] - 2, -1, -1):
        row = _row(i)
        x = load(v, (g, i, 0)) * load(a, (g, row + i, 0))
        store(v, (g, i, 0), x)
        for k in range(i):
            store(v, (g, k, 0), load(v, (g, k, 0)) - x * load(a, (g, row + k, 0)))


@compiled
def _solve(a: Array, v: Array) -> None:
    own = v.shape[1] - 1
    for g in range(len(a)):
        for i in range(own):
            x, row = load(v, (g, i, 0)), _row(i)
            for k in range(i):
                x -= load(a, (g, row + k, 0)) * load(v, (g, k, 0))
            store(v, (g, i, 0), x * load(a, (g, row + i, 0)))
        _back_substitute(a, g, v)
        store(v, (g, own, 0), zeros(a))
