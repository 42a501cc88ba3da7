"""Read X: arrays, frames and lists of objects."""

import weakref
from collections import Counter
from typing import Any

import numpy as np
from scipy.sparse import issparse

from mercer.inputs.schema import Array, Schema
from mercer.inputs.values import as_floats, require_finite
from mercer.objects import Collection, is_sequence, kind_of


def as_points(
    X: Any, like: Schema | None = None, owner: str = "the model", objects: bool = False
) -> tuple[Array, Schema]:
    """X as a finite (rows, columns) float array, with dates in days since 1970.

    `like` is the schema that X must match. A frame is matched to it by name, and may hold other columns too.
    X may hold objects where `like` does, or anywhere with `objects`. They become codes: see `mercer.objects`.
    """
    if issparse(X):
        raise TypeError("Sparse input is not supported. Convert it with X.toarray().")
    if callable(X):
        raise TypeError(f"X must hold points, not {X!r}. A functional L can be called on a fit: L(model.function_).")
    if hasattr(X, "columns"):
        points, schema = _frame_points(X, like, objects)
    elif (like.objects if like else objects) and (columns := _object_columns(X, like)):
        points, schema = _joined(columns, None, like, True)
    else:
        points, dated = as_floats(X, "X")
        if dated and points.ndim == 1:
            points = points[:, None]
        if points.ndim != 2:
            raise ValueError(
                f"X must have one row per point and one column per input, but its shape is {points.shape}. "
                "Reshape your data with X.reshape(-1, 1) for a single column, or X.reshape(1, -1) for a single row."
            )
        schema = Schema(None, (dated,) * points.shape[1])
    if not schema.width:
        raise ValueError(f"X has 0 feature(s) (shape={points.shape}) while a minimum of 1 is required.")
    if like is not None:
        _require_match(schema, like, owner)
    require_finite(points, "X", schema)
    if schema.objects:
        # The points keep their own objects available, so that reading them adds nothing to a fitted model.
        weakref.finalize(points, len, schema.objects)
    return np.ascontiguousarray(points), like or schema


def one_each(X: Any) -> Any:
    """X with each entry marked as one object, though together they may look like a table. A frame stays as it is."""
    if hasattr(X, "columns") or issparse(X):
        return X
    if not is_sequence(X):
        raise ValueError(f"X must be a list with one entry for each point, not {X!r:.60}. Put a single one in a list.")
    return np.fromiter(X, object, len(X))


def _frame_points(frame: Any, like: Schema | None, objects: bool) -> tuple[Array, Schema]:
    labels = list(frame.columns)
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise ValueError(f"X has more than one column named {repeated[0]!r}. Give each its own name.")
    named = all(isinstance(label, str) for label in labels)
    names = tuple(labels) if named else None
    if (not like or (like.names == names and not like.objects)) and _all_numbers(frame):
        # Taking a frame apart costs more than a small prediction does.
        return np.array(frame.to_numpy(float), order="C"), Schema(names, (False,) * len(labels))
    if named and like and like.names:
        labels = [labels[at] for at in Schema(tuple(labels), (False,) * len(labels)).positions(like.names)]
    if not labels:
        return np.empty((len(frame), 0)), Schema(None, ())
    return _joined([frame[label] for label in labels], tuple(labels) if named else None, like, objects)


def _all_numbers(frame: Any) -> bool:
    """Whether this is a pandas frame of NumPy's numbers."""
    return hasattr(frame, "iat") and all(isinstance(one, np.dtype) and one.kind in "biuf" for one in frame.dtypes)


def _object_columns(X: Any, like: Schema | None) -> list[Any] | None:
    """The columns of a list or an array that holds objects, or `None` for one of numbers and dates."""
    if not is_sequence(X) and not isinstance(X, str):
        return None
    if isinstance(X, str) or (like and like.width == 1 and like.kind(0) != "text"):
        return [one_each(X)]
    try:
        array = np.asarray(X, object if len(X) and isinstance(next(iter(X)), str) else None)
    except ValueError:  # entries of unequal length
        return [one_each(X)]
    if array.ndim > 2 or (array.ndim == 1 and (like or kind_of(array))):
        return [one_each(X)]
    if array.ndim != 2 or not (like or array.dtype.kind in "OUT"):
        return None
    # NumPy turns the numbers in a list of mixed rows into text.
    return list(np.asarray(X, object).T)


def _joined(
    columns: list[Any], names: tuple[str, ...] | None, like: Schema | None, objects: bool
) -> tuple[Array, Schema]:
    points, dates, found = np.empty((len(columns[0]), len(columns))), [False] * len(columns), {}
    expected = like if like and like.width == len(columns) else None
    for at, column in enumerate(columns):
        name = f"Column {names[at] if names else at!r}" if names or len(columns) > 1 else "X"
        known = expected.objects.get(at) if expected else None
        cells = _cells(column, bool(known)) if known or (objects and not expected) else []
        if kind := known.kind if known else kind_of(cells):
            points[:, at], found[at] = Collection.read(cells, kind, name)
        else:
            points[:, at], dates[at] = as_floats(column, name)
    return points, Schema(names, tuple(dates), found)


def _cells(column: Any, always: bool) -> list[Any]:
    """The entries, with `None` for missing ones. A column that can hold only numbers or dates is not worth listing."""
    import pandas as pd

    if getattr(column.dtype, "kind", "O") not in "OUT" and not always:
        return []
    if (array := np.asarray(column)).ndim > 1:
        return list(array)
    if array.dtype.kind not in "OUT":
        return array[: None if always else 0].tolist()
    cells = array.astype(object)
    cells[pd.isna(array)] = None
    return cells.tolist()


def _require_match(schema: Schema, like: Schema, owner: str) -> None:
    if schema.dates == like.dates:
        return
    if schema.width != like.width:
        raise ValueError(f"X has {schema.width} features, but {owner} is expecting {like.width} features as input.")
    for position, (dated, expected) in enumerate(zip(schema.dates, like.dates, strict=True)):
        if dated != expected:
            kinds = ("numbers", "dates")
            raise ValueError(
                f"Column {like.label(position)!r} holds {kinds[dated]}, but {owner} is expecting {kinds[expected]}."
            )
