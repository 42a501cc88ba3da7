"""Rows that come in partitions, such as a Dask frame: a sample to learn from, and the rest where it is."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mercer.engine.backend import replaceable
from mercer.engine.parts import Parts, spread
from mercer.engine.progress import progress
from mercer.inputs import Array, as_seed

SAMPLE_ROWS = 64_000
MOST_LEVELS = 1000
_BATCH_ROWS = 2_000_000


@dataclass(frozen=True)
class Partitions:
    """Each part is a tuple of the arguments of a fit, for some of the rows."""

    parts: Parts[tuple[Any, ...]]
    rows: int

    def map(self, work: Callable[..., Any]) -> Parts[Any]:
        return self.parts.map(partial(_located, work))


@replaceable("partitions")
def _partitions(X: Any, others: Sequence[Any], names: Sequence[str]) -> Parts[tuple[Any, ...]] | None:
    if isinstance(X, os.PathLike) or (isinstance(X, str) and os.path.isdir(X)):
        raise ValueError('X is a path. To fit a folder of Parquet files, pass backend="dask"; read others with pandas.')
    return None


@replaceable("collected")
def _collected(results: Parts[Any], lengths: Sequence[float], example: Any) -> Any:
    """The arrays in the parts, or their tuples of arrays, end to end."""
    items = results.items
    return _joined(items) if isinstance(example, tuple) else np.concatenate(items)


def by_partition(work: Callable[..., Any], X: Any, others: Sequence[Any], names: Sequence[str], here: bool) -> Any:
    """`work(X, *others)`, which goes row by row, if X is in partitions. Of a frame, it needs only these `names`.

    Work that sends tasks of its own must be done `here`.
    """
    if (parts := _partitions(X, others, names)) is None:
        return None
    if not here:
        first_rows = (parts.ask(_first_rows, {at: 1})[0] for at in range(len(parts)))
        example = work(*next((row for row in first_rows if len(row[0])), None) or parts.items[0])
        lengths = X.chunks[0] if hasattr(X, "chunks") else [np.nan] * len(parts)
        return _collected(parts.map(partial(_unless_empty, work, example)), lengths, example)
    lengths = np.array(parts.each(_checked_length))
    starts = np.unique((np.cumsum(lengths) - lengths) // _BATCH_ROWS, return_index=True)[1]
    results = [
        work(*_joined(parts.only(batch.tolist()).items)) for batch in np.split(np.arange(len(parts)), starts[1:])
    ]
    return _collected(spread(results), np.add.reduceat(lengths, starts).tolist(), results[0])


def _first_rows(arguments: tuple[Any, ...], count: int) -> tuple[Any, ...]:
    return _taken(arguments, slice(count))


def _unless_empty(work: Callable[..., Any], example: Any, arguments: tuple[Any, ...]) -> Any:
    """An empty column does not show whether it holds text."""
    if len(arguments[0]):
        return _located(work, arguments)
    return _first_rows(example, 0) if isinstance(example, tuple) else example[:0]


def sampled(random_state: Any, X: Any, *others: Any) -> tuple[tuple[Any, ...], Partitions | None]:
    """The arguments for rows that can be held here, and all the partitions if those are only some."""
    if (parts := _partitions(X, others, ())) is None:
        return (X, *others), None
    with progress("Reading"):
        parts = parts.kept_if_room()
        lengths = np.array(parts.each(_checked_length))
        if not lengths.any():
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required to fit.")
        parts, lengths = parts.only(np.flatnonzero(lengths).tolist()), lengths[lengths > 0]
        rng, size = np.random.default_rng(as_seed(random_state)), min(SAMPLE_ROWS, lengths.sum())
        rows = np.sort(rng.choice(lengths.sum(), size, replace=False))
        starts = np.cumsum(lengths) - lengths
        by_part = np.split(rows, rows.searchsorted(starts[1:]))
        chosen = {at: by_part[at] - start for at, start in enumerate(starts)}
        drawn, marks = map(_joined, zip(*parts.ask(_drawn_and_landmarks, chosen), strict=True))
    if size == lengths.sum():
        return drawn, None
    return _joined([drawn, _taken(marks, _landmarks(marks[0]))]), Partitions(parts, int(lengths.sum()))


def _checked_length(arguments: tuple[Any, ...]) -> int:
    X, *others = arguments
    if unequal := [len(one) for one in others if np.ndim(one) and len(one) != len(X)]:
        raise ValueError(
            f"A partition of X has {len(X):,} rows, but what goes with it, such as y, has {unequal[0]:,}. "
            "Keep them in one frame, and pass the column's name."
        )
    return len(X)


def _drawn_and_landmarks(arguments: tuple[Any, ...], rows: Array) -> tuple[Any, Any]:
    return _taken(arguments, rows), _taken(arguments, np.setdiff1d(_landmarks(arguments[0]), rows))


def _landmarks(X: Any) -> Array:
    """Rows that a sample should not miss: one of each level of a column, and the ends of its range."""
    found = [np.empty(0, np.intp)]
    for _, column in pd.DataFrame(X, copy=False).items():
        if column.dtype.kind in "fiMm" and column.notna().any():
            found.append(np.array([column.argmin(), column.argmax()]))
        if column.dtype.kind not in "fMm" and len(column[: 20 * MOST_LEVELS].unique()) <= MOST_LEVELS:
            found.append(np.flatnonzero(~column.duplicated())[: MOST_LEVELS + 1])
    return np.unique(np.concatenate(found))


def _taken(arguments: tuple[Any, ...], rows: Array | slice) -> tuple[Any, ...]:
    return tuple(getattr(one, "iloc", one)[rows] if np.ndim(one) else one for one in arguments)


def _joined(pieces: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    def join(values: tuple[Any, ...]) -> Any:
        if hasattr(values[0], "iloc"):
            return pd.concat(values, ignore_index=True)
        return np.concatenate(values) if np.ndim(values[0]) else values[0]

    return tuple(map(join, zip(*pieces, strict=True)))


def _located(work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return work(*arguments)
    except ValueError as error:
        error.add_note("This is in one partition of the data, within which any rows are counted.")
        raise
