"""The matrix of a stationary kernel at regularly spaced times, from its values at the few distinct lags."""

from collections.abc import Callable
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array

from mercer.engine.gram import Gram
from mercer.engine.threads import spans, thread_sum
from mercer.inputs import Array

_LEAST_SAVING = 8
_ROWS_PER_TASK = 128


class Lags:
    """The distinct differences between some times, and which one each pair has."""

    def __init__(self, values: Array, index: Array) -> None:
        self.values, self.index = values, index

    @classmethod
    def of(cls, times: Array) -> Self | None:
        """`None` unless they are few. Lags that differ only by the rounding of the times are one lag."""
        count, quantum = len(times), min(4 * np.spacing(np.abs(times).max()), 1e-11 * np.ptp(times))
        if not quantum or len(np.unique(np.rint(np.diff(np.sort(times)) / quantum))) > count / _LEAST_SAVING:
            return None
        lower = np.tri(count, dtype=bool)
        distinct, places = np.unique(np.rint(np.abs(times[:, None] - times)[lower] / quantum), return_inverse=True)
        if len(distinct) > len(places) / _LEAST_SAVING:
            return None
        index = np.zeros((count, count), np.int32)
        index[lower] = places
        return cls(distinct * quantum, np.maximum(index, index.T))


class LagGram:
    """What a dense factor needs of a symmetric `Gram`, given the one row of the kernel at the lags."""

    def __init__(self, lags: Lags, row: Gram) -> None:
        self._index, self._row = lags.index, row

    def dense(self, lower: bool = False) -> Array:
        return self._row.dense()[0].take(self._index, mode="wrap")

    @cached_property
    def _derivatives(self) -> Array:
        return self._row.derivative_products(np.ones(1))

    def pullback(self, weights: Callable[[slice, slice], Array]) -> Array:
        def by_lag(rows: slice) -> Array:
            columns = slice(0, rows.stop)
            strip = weights(rows, columns)
            strip[:, rows] /= 2
            return 2 * np.bincount(self._index[rows, columns].ravel(), strip.ravel(), self._row.shape[1])

        return self._derivatives @ thread_sum(by_lag, spans(len(self._index), _ROWS_PER_TASK)[::-1])

    def derivative_products(self, vector: Array) -> Array:
        count = len(vector)
        entries = np.tile(vector, count), self._index.ravel(), np.arange(count + 1, dtype=np.int32) * count
        return (csr_array(entries, (count, self._row.shape[1])) @ self._derivatives.T).T
