"""Dask arrays, Dask frames and folders of Parquet files as partitions, and results by partition as a Dask array."""

import os
from collections.abc import Sequence
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any

import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed, is_dask_collection
from distributed import Client

from mercer.engine.cluster.parts import Box, ClusterParts

_FILE_BLOCK = "32MB"
_GLIMPSED_PARTS, _GLIMPSED_ROWS = 16, 2000


def is_partitioned(X: Any) -> bool:
    return isinstance(X, os.PathLike | str) or is_dask_collection(X)


def partitions(client: Client, X: Any, others: Sequence[Any], names: Sequence[str]) -> ClusterParts[Any]:
    """For each partition of X, a tuple of its rows and those of the others, such as y.

    Of those, a name or a list of names is taken out of a frame, and a number or `None` is the same for all.
    With `names`, a frame keeps only these columns.
    """
    X = _opened(X) if isinstance(X, os.PathLike | str) else X
    if isinstance(X, dd.DataFrame):
        taken = [name for one in others for name in _names(one)]
        if missing := [name for name in taken if name not in X.columns]:
            raise ValueError(f"X has no column {missing[0]!r}. It has {', '.join(map(repr, X.columns))}.")
        others = [X[one] if _names(one) else one for one in others]
        wanted = [name for name in X.columns if name not in taken and (not names or name in names)]
        X = X[wanted] if names or taken else X
    elif isinstance(X, da.Array):
        X = _whole_rows(X)
    elif not isinstance(X, dd.Series):
        raise TypeError(f"X must be a Dask array or frame, or a folder of Parquet files, not {type(X).__name__}.")
    given = {at: one for at, one in enumerate(others) if is_dask_collection(one) or np.ndim(one)}
    constants = Box([None if at in given else one for at, one in enumerate(others)])
    if not isinstance(X, da.Array) and all(_is_beside(one, X) for one in given.values()):
        # As one expression, a source that they share is read once, and a shuffle orders them alike.
        joint = dd.map_partitions(
            _tupled, X, *given.values(), meta=pd.DataFrame(), align_dataframes=False, enforce_metadata=False
        )
        rows = joint.to_delayed()
    else:
        own = _tasks(X)
        lengths = cache(lambda: _lengths(client, X, own))
        rows = [
            delayed(_tupled)(*row)
            for row in zip(own, *(_split(one, X, lengths) for one in given.values()), strict=True)
        ]
    return ClusterParts(client, (delayed(_completed)(row, Box(list(given)), constants) for row in rows))


def glimpsed(client: Client, folder: Path) -> tuple[dd.DataFrame, pd.DataFrame]:
    """A folder as a frame, and a few rows from all through it."""
    frame = _opened(folder)
    some = frame.partitions[:: frame.npartitions // _GLIMPSED_PARTS + 1]
    return frame, client.compute(some.map_partitions(_thinned, meta=frame), sync=True)


def _thinned(rows: pd.DataFrame) -> pd.DataFrame:
    return rows.sample(min(len(rows), _GLIMPSED_ROWS), random_state=0)


def joined(results: ClusterParts[Any], lengths: Sequence[float], example: Any) -> Any:
    """The arrays that the partitions hold as one Dask array, or their tuples of arrays as a tuple."""
    if isinstance(example, tuple):
        return tuple(results.as_array(lengths, like, at) for at, like in enumerate(example))
    return results.as_array(lengths, example)


def _opened(path: Any) -> dd.DataFrame:
    if "://" not in str(path) and not Path(path).exists():
        raise FileNotFoundError(f"There is no folder of Parquet files at {str(path)!r}.")
    return dd.read_parquet(path, blocksize=_FILE_BLOCK)


def _names(value: Any) -> list[str]:
    listed = value if isinstance(value, list) else [value]
    return listed if all(isinstance(name, str) for name in listed) else []


def _is_beside(other: Any, X: Any) -> bool:
    return isinstance(other, dd.DataFrame | dd.Series) and other.npartitions == X.npartitions


def _whole_rows(array: da.Array) -> da.Array:
    return array.rechunk(dict.fromkeys(range(1, array.ndim), -1)) if array.ndim > 1 else array


def _tasks(collection: Any) -> list[Any]:
    return list(collection.to_delayed().ravel() if isinstance(collection, da.Array) else collection.to_delayed())


def _lengths(client: Client, X: Any, tasks: list[Any]) -> tuple[int, ...]:
    known: Any = X.chunks[0] if isinstance(X, da.Array) else [np.nan]
    return tuple(client.compute([delayed(len)(task) for task in tasks], sync=True) if np.isnan(known).any() else known)


def _split(other: Any, X: Any, lengths: Any) -> list[Any]:
    """Its rows, cut where those of X are."""
    if isinstance(other, dd.DataFrame | dd.Series):
        other = other.to_dask_array(lengths=True)
    elif isinstance(other, da.Array) and np.isnan(other.shape).any():
        if other.numblocks[0] == X.npartitions:
            return _tasks(_whole_rows(other))
        other = other.copy().compute_chunk_sizes()
    if len(other) != sum(lengths()):
        raise ValueError(f"X has {sum(lengths()):,} rows, but what goes with it, such as y, has {len(other):,}.")
    if isinstance(other, da.Array):
        return _tasks(_whole_rows(other).rechunk({0: lengths()}))
    rows = other.iloc if hasattr(other, "iloc") else np.asarray(other)
    return [delayed(rows[start:stop], traverse=False) for start, stop in pairwise(np.cumsum([0, *lengths()]))]


def _tupled(X: Any, *others: Any) -> Box:
    indexed = [one for one in others if isinstance(one, pd.DataFrame | pd.Series)] * hasattr(X, "iloc")
    if any(len(one) == len(X) and not one.index.equals(X.index) and one.index.isin(X.index).all() for one in indexed):
        raise ValueError("The rows of X and y are in different orders. Put y in the frame, and pass its name.")
    return Box((X, *others))


def _completed(row: Box, places: Box, constants: Box) -> Box:
    X, *given = row.value
    by_place = dict(zip(places.value, given, strict=True))
    return Box((X, *(by_place.get(at, one) for at, one in enumerate(constants.value))))
