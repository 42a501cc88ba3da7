"""The multifrontal Cholesky factorisation of a sparse matrix, and the entries of its inverse that come cheaply.

Columns are eliminated in groups, each in a dense *front* with the rows that they touch. Fronts form a tree, and
those at one depth of it are independent. SciPy's SuperLU gives no part of the inverse, which gradients and
variances need.
"""

from collections.abc import Callable, Iterator
from functools import cache, cached_property

import numpy as np
from scipy import sparse

from mercer.engine import front_algebra, fronts
from mercer.engine.front_algebra import Fronts, Routines
from mercer.engine.memory import require_memory
from mercer.engine.progress import tick
from mercer.engine.threads import own_threads, spans, thread_map
from mercer.inputs import Array
from mercer.linalg import blas

_COLUMNS_AT_ONCE, _VALUES_AT_ONCE, _FLOPS_AT_ONCE = 128, 2**20, 1e7


class Elimination:
    """The plan for all symmetric matrices whose entries lie in one pattern."""

    def __init__(self, pattern: sparse.csr_array, order: Array) -> None:
        """`order` lists the rows so that eliminating them in turn makes little fill."""
        size, permuted = len(order), pattern[order][:, order]
        parents, below, tops = np.empty((3, size), np.int64)
        fronts.eliminate(permuted.indptr.astype(np.int64), permuted.indices.astype(np.int64), parents, below, tops)
        fronts.group(parents, below, np.ones(size, np.int64), np.zeros(size, np.int64), tops)
        lasts, owners, widths = np.unique(tops, return_inverse=True, return_counts=True)
        heights, parents = below[lasts], np.where(parents[lasts] < 0, -1, owners[parents[lasts]])
        firsts, offsets = _starts(widths), _starts(widths * (widths + heights))
        remedy = "Use a coarser mesh, or a smoothness that makes nu + dimensions/2 a small whole number."
        require_memory(32 * offsets[-1], f"Factorising a sparse matrix of {size:,} rows", remedy)
        regrouped = np.argsort(owners, kind="stable")
        self.order, self._owners, self.highest = order[regrouped], owners[regrouped], int(heights.max())
        self.ranks = np.argsort(self.order)
        children = np.argsort(parents, kind="stable")
        child_starts = np.searchsorted(parents[children], np.arange(len(parents) + 1))
        corners, rows, places = (np.empty(count, np.int64) for count in (len(parents), heights.sum(), heights.sum()))
        self.tree = Fronts(firsts, offsets, corners, _starts(heights), rows, places, parents, child_starts, children)
        self._connect(pattern[self.order])
        self._levels, self._corner_room = self._schedule(widths, heights)

    def _children(self, front: int) -> Array:
        return self.tree.children[self.tree.child_starts[front] : self.tree.child_starts[front + 1]]

    def _connect(self, pattern: sparse.csr_array) -> None:
        """Fill in the rows below each front: those that its columns touch, and those below its children."""
        tree, touched = self.tree, self.ranks[pattern.indices]
        below, places = (np.split(rows, tree.starts[1:-1]) for rows in (tree.below, tree.places))
        for front, own in enumerate(np.split(touched, pattern.indptr[tree.firsts[1:-1]])):
            children = self._children(front)
            rows = np.unique(np.concatenate([own, *(below[child] for child in children)]))
            rows = rows[rows >= tree.firsts[front]]
            below[front][:] = rows[rows >= tree.firsts[front + 1]]
            for child in children:
                places[child][:] = rows.searchsorted(below[child])

    def _schedule(self, widths: Array, heights: Array) -> tuple[list[list[Array]], int]:
        """The fronts at each depth, in tasks with the dearest first, and the most room that a level's corners take."""
        levels, room, level = [], 0, np.flatnonzero(self.tree.parents < 0)
        flops = widths * (widths + heights) ** 2
        while len(level):
            level = level[np.argsort(-flops[level], kind="stable")]
            corners, tasks = _starts(heights[level] ** 2), _starts(flops[level])[:-1] // _FLOPS_AT_ONCE
            self.tree.corners[level], room = corners[:-1], max(room, corners[-1])
            levels.append(np.split(level, np.flatnonzero(np.diff(tasks)) + 1))
            level = np.concatenate([self._children(front) for front in level.tolist()])
        return levels, room

    def find(self, rows: Array, columns: Array) -> Array:
        """Where entries of the matrix are among the values of all panels, or −1."""
        out, tree = np.empty(len(rows), np.int64), self.tree
        arrays = self._owners, tree.firsts, tree.starts, tree.below, tree.offsets

        def some(span: slice) -> None:
            fronts.find(self.ranks[rows[span]], self.ranks[columns[span]], *arrays, out[span])

        thread_map(some, spans(len(out), _VALUES_AT_ONCE // 16))
        return out

    def sweep(self, work: Callable[[Array, Array, Array], None], upwards: bool) -> None:
        """Level by level, `work` on some fronts, with their level's corners and those of the level before."""
        corners, before = np.empty((2, self._corner_room))
        with own_threads():
            for tasks in self._levels[::-1] if upwards else self._levels:
                corners, before = before, corners
                tick()
                thread_map(lambda some, own=corners, other=before: work(some, own, other), tasks)  # type: ignore[misc]


def _starts(sizes: Array) -> Array:
    return np.append(0, np.cumsum(sizes))


@cache
def _routines() -> Routines:
    return Routines(*map(blas.address, Routines._fields))


class SparseCholesky:
    """A = L Lᵀ, in the order of an `Elimination`."""

    def __init__(self, plan: Elimination, matrix: sparse.csr_array) -> None:
        entries, pivots = sparse.tril(matrix), np.empty(len(plan.order))
        self._plan, self._values = plan, np.empty(plan.tree.offsets[-1])
        thread_map(lambda span: self._values[span].fill(0.0), spans(len(self._values), _VALUES_AT_ONCE))
        self._values[plan.find(entries.row, entries.col)] = entries.data

        def factorise(some: Array, corners: Array, deeper: Array) -> None:
            front_algebra.factorise(_routines(), plan.tree, some, self._values, corners, deeper, pivots)

        plan.sweep(factorise, upwards=True)
        if not (pivots > 0).all():
            raise np.linalg.LinAlgError("The matrix is not positive definite.")
        self.log_determinant = 2 * float(np.log(pivots).sum())

    def solve(self, columns: Array) -> Array:
        """A⁻¹ times a matrix."""
        return self._substituted(columns, self._plan.order, front_algebra.forward, front_algebra.backward)

    def colour(self, columns: Array) -> Array:
        """L⁻ᵀ times a matrix, which turns white noise into draws of covariance A⁻¹."""
        return self._substituted(columns, slice(None), front_algebra.backward)

    def _substituted(self, columns: Array, order: Array | slice, *passes: Callable[..., None]) -> Array:
        def some(span: slice) -> Array:
            x = np.array(columns[order, span], float, order="C")
            for substitute in passes:
                substitute(_routines(), self._plan.tree, self._values, x, np.empty((self._plan.highest, x.shape[1])))
            return x[self._plan.ranks]

        with own_threads():
            return np.hstack([columns[:, :0], *thread_map(some, spans(columns.shape[1], _COLUMNS_AT_ONCE))])

    @cached_property
    def _inverse(self) -> Array:
        return self._invert()

    def _invert(self) -> Array:
        """A⁻¹ wherever the factor has an entry; then a NaN."""
        values = np.empty(len(self._values) + 1)
        values[-1] = np.nan

        def invert(some: Array, corners: Array, higher: Array) -> None:
            front_algebra.invert(_routines(), self._plan.tree, some, self._values, values, corners, higher)

        self._plan.sweep(invert, upwards=False)
        return values

    def inverse_on(self, pattern: sparse.csr_array) -> sparse.csr_array:
        """A⁻¹ where a matrix has entries, which is all that the trace of their product needs."""
        values = self._invert()[self._plan.find(*pattern.tocoo().coords)]
        return sparse.csr_array((values, pattern.indices, pattern.indptr), pattern.shape)

    def covers(self, rows: sparse.csr_array) -> Array:
        """For each row b, whether bᵀb lies within the factor's pattern."""
        out = np.ones(rows.shape[0], bool)
        for chosen, places, _ in self._terms(rows):
            out[chosen] = (places >= 0).all(axis=1)
        return out

    def inverse_forms(self, rows: sparse.csr_array) -> Array:
        """b A⁻¹ bᵀ for each row b, or NaN unless the factor `covers` it."""
        out = np.zeros(rows.shape[0])
        for chosen, places, weights in self._terms(rows):
            out[chosen] = np.einsum("ij,ij->i", weights, self._inverse[places])
        return out

    def _terms(self, rows: sparse.csr_array) -> Iterator[tuple[Array, Array, Array]]:
        """Some rows with equally many entries; and for each pair of those, its place in the panels and its weight."""
        lengths = np.diff(rows.indptr)
        for length in np.unique(lengths[lengths > 0]):
            chosen, (left, right) = np.flatnonzero(lengths == length), np.triu_indices(length)
            for span in spans(len(chosen), _VALUES_AT_ONCE // len(left) + 1):
                entries = rows.indptr[chosen[span], None] + np.arange(length)
                columns, values = rows.indices[entries], rows.data[entries]
                places = self._plan.find(columns[:, left].ravel(), columns[:, right].ravel()).reshape(-1, len(left))
                yield chosen[span], places, values[:, left] * values[:, right] * np.where(left < right, 2.0, 1.0)
