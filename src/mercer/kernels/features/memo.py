"""Remember a costly function's result for each row, however the rows are later sorted, sampled or split."""

import threading
from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from mercer.inputs import Array

_BATCHES = 4


class RowMemo:
    """Keeps the few batches of rows that were useful most recently. A copy or a pickle starts empty."""

    def __init__(self) -> None:
        self._batches: list[_Batch] = []
        self._lock = threading.RLock()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def __call__(self, function: Callable[[Array], Array], rows: Array) -> Array:
        """`function(rows)`, which is asked only about distinct rows that are new."""
        keys, missing, found = _hashes(rows), np.arange(len(rows)), []
        with self._lock:
            waiting = list(self._batches)
            while len(missing):
                batch = waiting.pop() if waiting else _Batch(function, rows[missing], keys[missing])
                places = batch.keys.get_indexer(keys[missing])
                hit = (places >= 0) & (batch.rows[places] == rows[missing]).all(axis=1)
                if hit.any():
                    found.append((missing[hit], batch.values[places[hit]]))
                    self._batches = [*(one for one in self._batches if one is not batch), batch][-_BATCHES:]
                    missing = missing[~hit]
            if len(found) == 1:
                return found[0][1]
            out = np.empty((len(rows), self._batches[-1].values.shape[1] if self._batches else 1))
        for at, values in found:
            out[at] = values
        return out


class _Batch:
    def __init__(self, function: Callable[[Array], Array], rows: Array, keys: Array) -> None:
        import pandas as pd

        first = np.sort(np.unique(keys, return_index=True)[1])
        self.keys, self.rows, self.values = pd.Index(keys[first]), rows[first], function(rows[first])


def _hashes(rows: Array) -> Array:
    bits = np.ascontiguousarray(rows).view(np.uint64)
    return (bits ^ bits >> np.uint64(31)) @ _odd_numbers(rows.shape[1])


@cache
def _odd_numbers(count: int) -> Array:
    return np.random.default_rng(0).integers(2**63, size=count, dtype=np.uint64) * np.uint64(2) + np.uint64(1)
