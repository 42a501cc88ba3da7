"""Rows that come in partitions, such as a Dask frame: a sample to learn from, and the rest where it is."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mercer.engine.backend import replaceable
from mercer.engine.parts import Parts, spread
from mercer.engine.progress import progress
from mercer.inputs import Array, as_row_values, as_seed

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
    if hasattr(X, "__dask_graph__") and hasattr(X, "columns"):
        raise ValueError('X is a Dask frame. Pass backend="dask", or bring its rows here with X.compute().')
    return None


@replaceable("collected")
def _collected(results: Parts[Any], lengths: Sequence[float], example: Any) -> Any:
    """The arrays in the parts, or their tuples of arrays, end to end."""
    items = results.items
    return _joined(items) if isinstance(example, tuple) else np.concatenate(items)


def by_partition(work: Callable[..., Any], X: Any, others: Sequence[Any], names: Sequence[str], here: bool) -> Any:
    """`work(X, *others)`, which goes row by row, if X is in partitions. Of a frame, it needs only these `names`.

    Work that sends tasks of its own must be done `here`. Either way, the result is divided as X is.
    """
    if (parts := _partitions(X, others, names)) is None:
        return None
    if here:
        results, lengths = [], []
        for arguments, sizes in _batches(parts):
            result = work(*arguments)
            results += [
                _rows_of(result, slice(end - size, end)) for size, end in zip(sizes, sizes.cumsum(), strict=True)
            ]
            lengths += sizes.tolist()
        return _collected(spread(results), lengths, results[0])
    first_rows = (parts.ask(_taken, {at: slice(1)})[0] for at in range(len(parts)))
    example = work(*next((row for row in first_rows if len(row[0])), None) or parts.only([0]).items[0])
    lengths = X.chunks[0] if hasattr(X, "chunks") else [np.nan] * len(parts)
    # Dask gives a fused chain of tasks the name of its last, which must not be one that the example has used.
    return _collected(parts.map(_checked).map(partial(_unless_empty, work, example)), lengths, example)


def summaries(work: Callable[..., Any], X: Any, others: Sequence[Any], here: bool) -> list[Any] | None:
    """Like `by_partition`, for small results. Each is of some of the rows."""
    if (parts := _partitions(X, others, ())) is None:
        return None
    if here:
        return [work(*arguments) for arguments, _ in _batches(parts)]
    return [one for one in parts.each(partial(_unless_empty, work, None)) if one is not None]


def _batches(parts: Parts[tuple[Any, ...]]) -> Iterator[tuple[tuple[Any, ...], Array]]:
    """The arguments for as many partitions at a time as can be brought here, and their lengths."""
    lengths = np.array(parts.each(_checked_length))
    starts = np.unique(np.maximum(np.cumsum(lengths) - 1, 0) // _BATCH_ROWS, return_index=True)[1]
    for batch in np.split(np.arange(len(parts)), starts[1:]):
        yield _joined(parts.only(batch.tolist()).items), lengths[batch]


def _rows_of(result: Any, rows: slice) -> Any:
    return _taken(result, rows) if isinstance(result, tuple) else result[rows]


def _unless_empty(work: Callable[..., Any], example: Any, arguments: tuple[Any, ...]) -> Any:
    """An empty column does not show whether it holds text."""
    if len(arguments[0]):
        return _located(work, arguments)
    return None if example is None else _rows_of(example, slice(0))


def sampled(random_state: Any, X: Any, *others: Any) -> tuple[tuple[Any, ...], Partitions | None]:
    """The arguments for rows that can be held here, and all the partitions if those are only some.

    Any others start with y and the weights. Of too many rows to hold, those of weight 0 are left out.
    """
    if (parts := _partitions(X, others, ())) is None:
        return (X, *others), None
    with progress("Reading"):
        parts = parts.kept_if_room()
        counts, marks = parts.reduce(_survey, _joined_surveys)
        lengths, weighted = counts.T
        if not lengths.any():
            raise ValueError("X has 0 sample(s) while a minimum of 1 is required to fit.")
        if lengths.sum() > max(SAMPLE_ROWS, weighted.sum()) and weighted.any():
            parts, lengths = parts.map(_weighted), weighted
        parts, lengths = parts.only(np.flatnonzero(lengths).tolist()), lengths[lengths > 0]
        rng, size = np.random.default_rng(as_seed(random_state)), min(SAMPLE_ROWS, lengths.sum())
        rows, starts = np.sort(rng.choice(lengths.sum(), size, replace=False)), np.cumsum(lengths) - lengths
        by_part = np.split(rows, rows.searchsorted(starts[1:]))
        drawn = _joined(parts.ask(_taken, {at: by_part[at] - start for at, start in enumerate(starts)}))
    if size == lengths.sum():
        return drawn, None
    both = _joined([drawn, marks])  # of which the marks count only for what the draw has missed
    return _taken(both, np.union1d(np.arange(size), _landmarks(both[0]))), Partitions(parts, int(lengths.sum()))


def _checked_length(arguments: tuple[Any, ...]) -> int:
    return len(_checked(arguments)[0])


def _checked(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    X, *others = arguments
    if unequal := [len(one) for one in others if np.ndim(one) and len(one) != len(X)]:
        raise ValueError(
            f"A partition of X has {len(X):,} rows, but what goes with it, such as y, has {unequal[0]:,}. "
            "Keep them in one frame, and pass the column's name."
        )
    return arguments


def _weighted(arguments: tuple[Any, ...]) -> tuple[Any, ...]:
    """The rows that have any weight."""
    if len(arguments) < 3 or not np.ndim(arguments[2]) or not len(arguments[0]):
        return arguments
    weights = _located(as_row_values, (arguments[2], len(arguments[0]), "sample_weight"))
    return arguments if weights.all() else _taken(arguments, np.flatnonzero(weights))


def _survey(arguments: tuple[Any, ...]) -> tuple[Array, tuple[Any, ...]]:
    """For each partition, how many rows it has, and how many with any weight; and the landmarks among those."""
    weighted = _weighted(_checked(arguments))
    return np.array([[len(arguments[0]), len(weighted[0])]]), _taken(weighted, _landmarks(weighted[0]))


def _joined_surveys(*surveys: tuple[Array, tuple[Any, ...]]) -> tuple[Array, tuple[Any, ...]]:
    marks = _joined([marks for _, marks in surveys])
    return np.vstack([counts for counts, _ in surveys]), _taken(marks, _landmarks(marks[0]))


def _landmarks(X: Any) -> Array:
    """Rows that a sample should not miss: the first of each level of a column, and the ends of its range."""
    found = [np.empty(0, np.intp)]
    for _, column in pd.DataFrame(X, copy=False).items():
        if (ordered := column.dtype.kind in "iufMm") and column.notna().any():
            found.append(np.array([column.argmin(), column.argmax()]))
        if not ordered or len(column.iloc[: 2 * MOST_LEVELS].unique()) <= MOST_LEVELS:
            firsts = np.flatnonzero(~(column.map(str) if column.dtype == object else column).duplicated())
            # Many numbers are no levels. Too many texts are kept to be seen, and refused.
            found.append(firsts[: 0 if ordered and len(firsts) > MOST_LEVELS else MOST_LEVELS + 1])
    return np.unique(np.concatenate(found))


def _taken(arguments: tuple[Any, ...], rows: Array | slice) -> tuple[Any, ...]:
    return tuple(getattr(one, "iloc", one)[rows] if np.ndim(one) else one for one in arguments)


def _joined(pieces: Sequence[tuple[Any, ...]]) -> tuple[Any, ...]:
    """Empty pieces are passed over, as their columns may be of any type."""

    def join(values: tuple[Any, ...]) -> Any:
        if hasattr(values[0], "iloc"):
            return pd.concat(values, ignore_index=True)
        return np.concatenate(values) if np.ndim(values[0]) else values[0]

    return tuple(map(join, zip(*[one for one in pieces if len(one[0])] or pieces[:1], strict=True)))


def _located(work: Callable[..., Any], arguments: tuple[Any, ...]) -> Any:
    try:
        return work(*arguments)
    except ValueError as error:
        error.add_note("This is in one partition of the data, within which any rows are counted.")
        raise
