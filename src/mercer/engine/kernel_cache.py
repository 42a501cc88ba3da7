"""The kernel matrix of a shrinking set of points, computed as needed and kept once keeping it pays."""

from typing import Any, Self

import numpy as np

from mercer.engine.evaluator import Evaluator
from mercer.engine.pairs import as_precision, count, take
from mercer.engine.simd import aligned
from mercer.engine.threads import spans, thread_map, thread_sum
from mercer.inputs import Array

_GATHERED = 1 << 18  # entries at a time, which stay in the processor's cache
_SINGLE_REACH = 500  # of coordinates that single precision still resolves


class KernelCache:
    """Blocks of, and products with, the kernel matrix of some embedded points.

    Entries are computed as they are asked for. Once that has cost as much as the whole matrix would, a costly
    kernel's matrix is stored, if it fits in `budget` bytes: so the work is at most twice that of the better choice.
    """

    def __init__(self, evaluator: Evaluator, points: Any, dtype: type, budget: float) -> None:
        self.evaluator, self.points, self.dtype, self.budget = evaluator, points, dtype, budget
        self.size = count(points)
        self.stored: Array | None = None
        self._entries_computed = 0

    def block(self, rows: Array) -> Array:
        """K[rows, rows]. If that is all the rows, they must be in order, and the caller must leave it alone."""
        if len(rows) == self.size:
            if self.stored is None:
                self.stored = self.evaluator.matrix(self.points, self.dtype)
            return self.stored
        if (stored := self._stored_if_due(len(rows) ** 2 // 2)) is None:
            return self.evaluator.matrix(take(self.points, rows), self.dtype)
        out = aligned((len(rows), len(rows)), self.dtype)
        thread_map(lambda span: stored.take(rows[span], 0).take(rows, 1, out[span], "clip"), self._chunks(rows))
        return out

    def precise_matrix(self) -> Array:
        """The whole matrix in double precision, which the caller must leave alone."""
        if self.dtype is np.float64:
            return self.block(np.arange(self.size))
        return self.evaluator.matrix(as_precision(self.points, np.float64), np.float64)

    def product(self, columns: Array, weights: Array, rows: Array | slice = slice(None)) -> Array:
        """K[rows, columns] @ weights."""
        weights, left = weights.astype(self.dtype), take(self.points, rows)
        if not len(columns):
            return np.zeros(count(left))
        if (stored := self._stored_if_due(count(left) * len(columns))) is None:
            return self.evaluator.product(left, take(self.points, columns), weights)
        total = thread_sum(lambda span: weights[span] @ stored.take(columns[span], 0), self._chunks(columns))
        return total[rows].astype(float)

    def subset(self, rows: Array) -> Self:
        """The cache of some of the points, with what is left of the budget."""
        left = self.budget - (0 if self.stored is None else self.stored.nbytes)
        part = type(self)(self.evaluator, take(self.points, rows), self.dtype, left)
        if self.stored is not None and part._fits():
            part.stored = self.block(rows)
        return part

    def in_single_precision(self) -> Self:
        """A cache that runs twice as fast, or this one if the points do not allow it."""
        if not _moderate(self.points):
            return self
        return type(self)(self.evaluator, as_precision(self.points, np.float32), np.float32, self.budget)

    def _fits(self) -> bool:
        return self.size**2 * np.dtype(self.dtype).itemsize <= self.budget

    def _stored_if_due(self, entries: int) -> Array | None:
        due = 2 * self._entries_computed > self.size**2
        if self.stored is None and due and self._fits() and not self.evaluator.cheap(self.points):
            self.stored = self.evaluator.matrix(self.points, self.dtype)
        self._entries_computed += entries
        return self.stored

    def _chunks(self, rows: Array) -> list[slice]:
        return spans(len(rows), _GATHERED // self.size + 1)


def _moderate(points: Any) -> bool:
    if isinstance(points, tuple):
        return all(map(_moderate, points))
    numbers = isinstance(points, np.ndarray) and points.dtype.kind == "f"
    return numbers and bool(max(points.max(initial=0.0), -points.min(initial=0.0)) < _SINGLE_REACH)
