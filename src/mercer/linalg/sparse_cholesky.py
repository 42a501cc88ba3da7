"""The multifrontal Cholesky factorisation of a sparse matrix, and the entries of its inverse that come cheaply.

Columns are eliminated in groups, each in a dense *front* with the rows that they touch. Fronts form a tree, and
those at one depth of it are independent. SciPy's SuperLU gives no part of the inverse, which gradients and
variances need.
"""

from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from mercer.engine import fronts
from mercer.engine.memory import require_memory
from mercer.engine.progress import tick
from mercer.engine.threads import own_threads, spans, thread_map
from mercer.inputs import Array
from mercer.linalg import blas

_COLUMNS_AT_ONCE, _LEAST_FOR_THREADS = 128, 100


class Elimination:
    """The plan for all symmetric matrices whose entries lie in one pattern.

    In elimination order, front f owns the columns from `firsts[f]` to `firsts[f + 1]`. Its *panel* holds those
    columns of the factor, at the rows `members[f]`, which start with its own.
    """

    def __init__(self, pattern: sparse.csr_array, order: Array) -> None:
        """`order` lists the rows so that eliminating them in turn makes little fill."""
        size, permuted = len(order), pattern[order][:, order]
        parents, below, tops = np.empty((3, size), np.int64)
        fronts.eliminate(permuted.indptr.astype(np.int64), permuted.indices.astype(np.int64), parents, below, tops)
        fronts.group(parents, below, np.ones(size, np.int64), np.zeros(size, np.int64), tops)
        lasts, owners, widths = np.unique(tops, return_inverse=True, return_counts=True)
        self.offsets = np.append(0, np.cumsum(widths * (widths + below[lasts])))
        remedy = "Use a coarser mesh, or a smoothness that makes nu + dimensions/2 a small whole number."
        require_memory(32 * self.offsets[-1], f"Factorising a sparse matrix of {size:,} rows", remedy)
        regrouped = np.argsort(owners, kind="stable")
        self.order, self.fronts, self.firsts = order[regrouped], owners[regrouped], np.append(0, np.cumsum(widths))
        self.ranks, self.parents = np.argsort(self.order), np.where(parents[lasts] < 0, -1, owners[parents[lasts]])
        self._connect(pattern[self.order])

    def _connect(self, pattern: sparse.csr_array) -> None:
        count, touched, starts = len(self.parents), self.ranks[pattern.indices], pattern.indptr[self.firsts]
        self.children: list[list[int]] = [[] for _ in range(count)]
        self.members: list[Array] = []
        self.places: dict[int, Array] = {}
        """Where the rows below each front's own are in its parent."""
        for front, parent in enumerate(self.parents):
            inherited = [self.below(child) for child in self.children[front]]
            rows = np.unique(np.concatenate([touched[starts[front] : starts[front + 1]], *inherited]))
            self.members.append(rows := rows[rows >= self.firsts[front]])
            self.places.update(zip(self.children[front], map(rows.searchsorted, inherited), strict=True))
            if parent >= 0:
                self.children[parent].append(front)
        self._members = np.append(0, np.cumsum([len(rows) for rows in self.members])), np.concatenate(self.members)
        self.levels = [np.flatnonzero(self.parents < 0).tolist()]
        """Fronts by depth."""
        while deeper := [child for front in self.levels[-1] for child in self.children[front]]:
            self.levels.append(deeper)

    def own(self, front: int) -> slice:
        return slice(self.firsts[front], self.firsts[front + 1])

    def below(self, front: int) -> Array:
        return self.members[front][self.firsts[front + 1] - self.firsts[front] :]

    def panels(self, values: Array) -> list[Array]:
        pieces = np.split(values, self.offsets[1:-1])
        return [piece.reshape(len(rows), -1) for piece, rows in zip(pieces, self.members, strict=True)]

    def find(self, rows: Array, columns: Array) -> Array:
        """Where entries of the matrix are among the values of all panels, or −1."""
        out = np.empty(len(rows), np.int64)
        fronts.find(self.ranks[rows], self.ranks[columns], self.fronts, self.firsts, *self._members, self.offsets, out)
        return out

    def each(self, work: Any, level: list[int]) -> None:
        """Do fronts of one depth: the large ones on all threads, and not the small, which would fight for the GIL."""
        tick()
        thread_map(work, [front for front in level if len(self.members[front]) >= _LEAST_FOR_THREADS])
        for front in level:
            if len(self.members[front]) < _LEAST_FOR_THREADS:
                work(front)


class SparseCholesky:
    """A = L Lᵀ, in the order of an `Elimination`. The triangle atop each panel is kept inverted."""

    def __init__(self, plan: Elimination, matrix: sparse.csr_array) -> None:
        entries, values = sparse.tril(matrix), np.full(plan.offsets[-1], 0.0)
        values[plan.find(entries.row, entries.col)] = entries.data
        self._plan, self._panels = plan, plan.panels(values)
        updates: dict[int, Array] = {}
        pivots = np.empty(len(plan.order))

        def factorise(front: int) -> None:
            panel = self._panels[front]
            top, rest = panel[: panel.shape[1]], panel[panel.shape[1] :]
            updates[front] = update = np.zeros((len(rest), len(rest)))
            for child in plan.children[front]:
                fronts.extend_add(updates.pop(child), plan.places[child], panel, update)
            if not blas.factorise(top):
                raise np.linalg.LinAlgError("The matrix is not positive definite.")
            pivots[plan.own(front)] = top.diagonal()
            if len(rest):
                blas.divide_rows(rest, top)
                blas.subtract_square(update, rest)
            blas.invert_triangle(top)

        with own_threads():
            for level in plan.levels[::-1]:
                plan.each(factorise, level)
        self.log_determinant = 2 * float(np.log(pivots).sum())

    def solve(self, columns: Array) -> Array:
        """A⁻¹ times a matrix."""
        return self._by_columns(lambda some: self._backward(self._forward(some[self._plan.order])), columns)

    def colour(self, columns: Array) -> Array:
        """L⁻ᵀ times a matrix, which turns white noise into draws of covariance A⁻¹."""
        return self._by_columns(lambda some: self._backward(some.copy()), columns)

    def _by_columns(self, work: Any, columns: Array) -> Array:
        with own_threads():
            pieces = thread_map(lambda span: work(columns[:, span]), spans(columns.shape[1], _COLUMNS_AT_ONCE))
        return np.hstack([columns[:, :0], *pieces])

    @cached_property
    def _steps(self) -> list[tuple[slice, Array, Array, Array]]:
        halves = (np.split(panel, [panel.shape[1]]) for panel in self._panels)
        return [(self._plan.own(at), self._plan.below(at), top, rest) for at, (top, rest) in enumerate(halves)]

    def _forward(self, x: Array) -> Array:
        for own, below, top, rest in self._steps:
            x[own] = solved = top @ x[own]
            x[below] -= rest @ solved
        return x

    def _backward(self, x: Array) -> Array:
        for own, below, top, rest in self._steps[::-1]:
            x[own] = top.T @ (x[own] - rest.T @ x[below])
        return x[self._plan.ranks]

    @cached_property
    def _inverse(self) -> Array:
        return self._invert()

    def _invert(self) -> Array:
        """A⁻¹ wherever the factor has an entry, by Takahashi's recursion from the root down; then a NaN."""
        plan, values = self._plan, np.full(self._plan.offsets[-1] + 1, np.nan)
        panels = plan.panels(values[:-1])
        above: dict[int, Array] = {}
        current: dict[int, Array] = {}

        def invert(front: int) -> None:
            _, below, top, rest = self._steps[front]
            width, panel, known = len(top), panels[front], np.empty((len(below), len(below)))
            if len(below):
                fronts.restrict(above[plan.parents[front]], plan.places[front], known)
            multipliers = -rest @ top
            np.matmul(known, multipliers, out=panel[width:])
            square = top.T @ top + multipliers.T @ panel[width:]
            panel[:width] = (square + square.T) / 2
            if plan.children[front]:
                current[front] = whole = np.empty((len(panel), len(panel)))
                whole[:, :width], whole[:width, width:], whole[width:, width:] = panel, panel[width:].T, known

        with own_threads():
            for level in plan.levels:
                above, current = current, {}
                plan.each(invert, level)
        return values

    def inverse_on(self, pattern: sparse.csr_array) -> sparse.csr_array:
        """A⁻¹ where a matrix has entries, which is all that the trace of their product needs."""
        values = self._invert()[self._plan.find(*pattern.tocoo().coords)]
        return sparse.csr_array((values, pattern.indices, pattern.indptr), pattern.shape)

    def inverse_forms(self, rows: sparse.csr_array) -> Array:
        """b A⁻¹ bᵀ for each row b. It may be NaN if bᵀb lies outside the plan's pattern."""
        lengths, out = np.diff(rows.indptr), np.zeros(rows.shape[0])
        for length in np.unique(lengths[lengths > 0]):
            chosen, (left, right) = np.flatnonzero(lengths == length), np.triu_indices(length)
            for span in spans(len(chosen), 2**20 // len(left) + 1):
                entries = rows.indptr[chosen[span], None] + np.arange(length)
                columns, values = rows.indices[entries], rows.data[entries]
                places = self._plan.find(columns[:, left].ravel(), columns[:, right].ravel())
                inverse = self._inverse[places].reshape(-1, len(left))
                out[chosen[span]] = (values[:, left] * values[:, right] * inverse) @ np.where(left < right, 2.0, 1.0)
        return out
