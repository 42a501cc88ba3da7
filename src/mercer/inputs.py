"""Turn what users pass into checked float arrays, or say what is wrong with it."""

import difflib
import warnings
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from sys import _getframe
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

Array: TypeAlias = NDArray[Any]
Column: TypeAlias = int | str


class MercerWarning(UserWarning):
    """A result was returned, but the user should know something about it."""


def warn(message: str) -> None:
    """Issue a `MercerWarning` that points at the user's own line."""
    package, frame, level = str(Path(__file__).parent), _getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MercerWarning, stacklevel=level)


@dataclass(frozen=True)
class Schema:
    """The columns of a table: their names, if they have any, and which hold dates."""

    names: tuple[str, ...] | None
    dates: tuple[bool, ...]

    @property
    def width(self) -> int:
        return len(self.dates)

    def label(self, position: int) -> str:
        return self.names[position] if self.names else f"x{position}"

    def table(self, points: Array) -> Any:
        """Points in the form in which they came: a pandas frame if the columns have names."""
        import pandas as pd

        def column(at: int) -> Array:
            microseconds = np.rint(points[:, at] * 86_400e6)
            return microseconds.astype(np.int64).astype("datetime64[us]") if self.dates[at] else points[:, at]

        if self.names:
            return pd.DataFrame({name: column(at) for at, name in enumerate(self.names)})
        return np.column_stack([column(at) for at in range(self.width)])

    def positions(self, columns: Column | Sequence[Column] | None) -> list[int]:
        """Where the columns are, given by position or by name; `None` means all of them."""
        if columns is None:
            return list(range(self.width))
        listed: Any = [columns] if np.isscalar(columns) else columns
        return [self._position(column) for column in listed]

    def _position(self, column: Column) -> int:
        if isinstance(column, bool | np.bool_):
            raise ValueError("Give columns by position or by name, not as True and False.")
        if not isinstance(column, str):
            if not isinstance(column, int | np.integer) or not -self.width <= column < self.width:
                raise ValueError(f"There is no column {column!r}: X has columns 0 to {self.width - 1}.")
            return int(column) % self.width
        if self.names is None:
            raise ValueError(
                f"Column {column!r} was asked for by name, but X has no names. Pass a frame, or use positions."
            )
        if column not in self.names:
            close = difflib.get_close_matches(column, self.names, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has {', '.join(map(repr, self.names))}."
            raise ValueError(f"X has no column {column!r}. {hint}")
        return self.names.index(column)


def as_points(X: Any, like: Schema | None = None, owner: str = "the model") -> tuple[Array, Schema]:
    """X as a finite (rows, columns) float array, with dates in days since 1970.

    `like` is the schema that X must match. A frame is matched to it by name, and may hold other columns too.
    """
    if issparse(X):
        raise TypeError("Sparse input is not supported. Convert it with X.toarray().")
    if hasattr(X, "columns"):
        points, schema = _frame_points(X, like)
    else:
        points, dated = _as_floats(X, "X")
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
    return np.ascontiguousarray(points), like or schema


def as_targets(y: Any, rows: int, name: str = "y", source: str = "X") -> Array:
    """y as a finite float array with one row per point, in one or two dimensions."""
    if y is None:
        raise ValueError(f"This requires {name} to be passed, but the target {name} is None.")
    targets, dated = _as_floats(y, name)
    if dated:
        raise ValueError(f"{name} holds dates. Convert them to numbers, such as days since a start.")
    if targets.ndim not in (1, 2) or len(targets) != rows or 0 in targets.shape[1:]:
        raise ValueError(
            f"{name} must have one row for each of the {rows} in {source}, but its shape is {targets.shape}."
        )
    require_finite(targets, name)
    return targets


def as_row_values(values: Any, rows: int, name: str) -> Array:
    """One non-negative number per row, such as a weight or a variance. A single number serves all rows."""
    array, _ = _as_floats(values, name)
    if array.shape not in ((), (rows,)):
        raise ValueError(f"{name} must be a number or one per row ({rows}), but its shape is {array.shape}.")
    array = np.broadcast_to(array, rows)
    require_finite(array, name)
    if (array < 0).any():
        row = int(np.argmax(array < 0))
        raise ValueError(f"{name} cannot be negative, but it is {array[row]:g} at row {row}.")
    return array


def as_weights(sample_weight: Any, rows: int) -> Array:
    """Row weights for a fit, which needs at least one row that counts."""
    if not rows:
        raise ValueError("X has 0 sample(s) while a minimum of 1 is required to fit.")
    weights = as_row_values(1.0 if sample_weight is None else sample_weight, rows, "sample_weight")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one row needs a positive weight.")
    return weights


def target_names(y: Any) -> list[str] | None:
    """The names of a frame's columns or of a series, if they are text."""
    names = list(y.columns) if hasattr(y, "columns") else [getattr(y, "name", None)]
    return names if all(name and isinstance(name, str) for name in names) else None


def as_seed(random_state: Any) -> int:
    """One integer from a seed, a generator, or `None` for a fresh one."""
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes((random_state or np.random.default_rng()).bytes(4))
    raise ValueError(f"random_state must be a non-negative integer, a NumPy generator or None, not {random_state!r}.")


def require_finite(array: Array, name: str, schema: Schema | None = None) -> None:
    """Refuse NaN and infinity, naming the first cell that holds one."""
    finite = np.isfinite(array)
    if finite.all():
        return
    cell = np.unravel_index(np.argmin(finite), array.shape)
    where = f"row {cell[0]}"
    if array.ndim == 2:
        where += f", column {schema.names[cell[1]]!r}" if schema and schema.names else f", column {cell[1]}"
    found = "NaN (a missing value)" if np.isnan(array[cell]) else "infinity"
    raise ValueError(
        f"{name} has {found} at {where} (rows count from 0; cells affected: {np.sum(~finite)}). "
        "Drop those rows or fill them in."
    )


def _frame_points(frame: Any, like: Schema | None) -> tuple[Array, Schema]:
    labels = list(frame.columns)
    if repeated := [label for label, count in Counter(labels).items() if count > 1]:
        raise ValueError(f"X has more than one column named {repeated[0]!r}. Give each its own name.")
    named = all(isinstance(label, str) for label in labels)
    if named and like and like.names:
        labels = [labels[at] for at in Schema(tuple(labels), (False,) * len(labels)).positions(like.names)]
    points, dates = np.empty((len(frame), len(labels))), []
    for position, label in enumerate(labels):
        points[:, position], dated = _as_floats(frame[label], f"Column {label!r}")
        dates.append(dated)
    return points, Schema(tuple(labels) if named else None, tuple(dates))


def _require_match(schema: Schema, like: Schema, owner: str) -> None:
    if schema.width != like.width:
        raise ValueError(f"X has {schema.width} features, but {owner} is expecting {like.width} features as input.")
    for position, (dated, expected) in enumerate(zip(schema.dates, like.dates, strict=True)):
        if dated != expected:
            kinds = ("numbers", "dates")
            raise ValueError(
                f"Column {like.label(position)!r} holds {kinds[dated]}, but {owner} is expecting {kinds[expected]}."
            )


def _as_floats(values: Any, name: str) -> tuple[Array, bool]:
    """The values as floats, and whether they were dates or durations."""
    if getattr(getattr(values, "dtype", None), "tz", None):
        values = values.to_numpy("datetime64[ns]")
    try:
        array = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} must have rows of equal length.") from None
    if np.ma.is_masked(values):
        array = np.where(values.mask, np.nan, array)
    if array.dtype == object:
        array = _from_objects(array.ravel()).reshape(array.shape)
    if array.dtype.kind in "mM":
        elapsed = array - np.datetime64("1970-01-01") if array.dtype.kind == "M" else array
        return elapsed / np.timedelta64(1, "D"), True
    if array.dtype.kind == "c":
        raise ValueError(f"{name}: Complex data not supported. Pass the real and imaginary parts separately.")
    try:
        return array.astype(float, copy=False), False
    except ValueError as error:
        raise ValueError(f"{name} must hold numbers or dates ({error}). Convert it, or leave it out.") from None


def _from_objects(objects: Array) -> Array:
    """Python's and pandas' dates, durations and missing values, as NumPy's."""
    import pandas as pd

    missing = pd.isna(objects)
    match pd.api.types.infer_dtype(objects[~missing]):
        case "date" | "datetime":
            return pd.to_datetime(objects, utc=True).tz_localize(None).to_numpy()
        case "period":
            return pd.PeriodIndex(objects).to_timestamp().to_numpy()
        case "timedelta":
            return pd.to_timedelta(objects).to_numpy()
    return np.where(missing, np.nan, objects)
