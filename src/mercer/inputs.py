"""Turn what users pass into checked float arrays, or say what is wrong with it."""

import difflib
import warnings
import weakref
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field, replace
from pathlib import Path
from sys import _getframe
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import issparse

from mercer.objects import Collection, is_sequence, kind_of, objects_of

Array: TypeAlias = NDArray[Any]
Column: TypeAlias = int | str

KINDS = ("numbers", "dates", "text", "words", "arrays")


class MercerWarning(UserWarning):
    """A result was returned, but the user should know something about it."""


_quiet = ContextVar("quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Drop our warnings, as for a trial fit. `warnings.catch_warnings` would drop those of other threads too."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def warn(message: str) -> None:
    """Issue a `MercerWarning` that points at the user's own line."""
    if _quiet.get():
        return
    package, frame, level = str(Path(__file__).parent), _getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MercerWarning, stacklevel=level)


@dataclass(frozen=True)
class Schema:
    """The columns of a table: their names, if they have any, and which hold dates or objects."""

    names: tuple[str, ...] | None
    dates: tuple[bool, ...]
    objects: dict[int, Collection] = field(default_factory=dict, hash=False)
    """By position, what the codes in a column stand for."""

    @classmethod
    def numeric(cls, width: int) -> Self:
        """So many columns of numbers, without names."""
        return cls(None, (False,) * width)

    @property
    def width(self) -> int:
        return len(self.dates)

    def label(self, position: int) -> str:
        return self.names[position] if self.names else f"x{position}"

    def kind(self, position: int) -> str:
        return self.objects[position].kind if position in self.objects else KINDS[self.dates[position]]

    def of_kind(self, *kinds: str) -> list[int]:
        return [at for at in range(self.width) if self.kind(at) in kinds]

    def holding(self, points: Array) -> Self:
        """These columns, with the objects of these points in place of their own."""
        held = {at: known.holding(points[:, at]) for at, known in self.objects.items()}
        return replace(self, objects=held) if held else self

    def column(self, values: Array, position: int) -> Array:
        """The numbers of one column as the dates or objects that they stand for, if they stand for any."""
        if position in self.objects:
            return np.fromiter(objects_of(values), object)
        if self.dates[position]:
            return np.rint(values * 86_400e6).astype(np.int64).astype("datetime64[us]")
        return values

    def table(self, points: Array) -> Any:
        """Points in the form in which they came: a pandas frame if the columns have names."""
        import pandas as pd

        columns = [self.column(points[:, at], at) for at in range(self.width)]
        if self.names:
            return pd.DataFrame(dict(zip(self.names, columns, strict=True)))
        return columns[0] if self.objects and self.width == 1 else np.column_stack(columns)

    def shown(self, points: Array) -> Any:
        """Points for a user to read or pass back: as they are if all are numbers, and otherwise as a `table`."""
        return self.table(points) if self.objects or any(self.dates) else points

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
    if schema.objects:
        # The points keep their own objects available, so that reading them adds nothing to a fitted model.
        weakref.finalize(points, len, schema.objects)
    return np.ascontiguousarray(points), like or schema


def on_host(values: Any) -> Any:
    """A PyTorch or CuPy array as NumPy's, and anything else as it is."""
    if hasattr(type(values), "detach"):
        return values.detach().cpu().double().numpy()
    return values.get() if hasattr(values, "__cuda_array_interface__") else values


def one_each(X: Any) -> Any:
    """X with each entry marked as one object, though together they may look like a table. A frame stays as it is."""
    if hasattr(X, "columns") or issparse(X):
        return X
    if not is_sequence(X):
        raise ValueError(f"X must be a list with one entry for each point, not {X!r:.60}. Put a single one in a list.")
    return np.fromiter(X, object, len(X))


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
    if sample_weight is None:
        return np.ones(rows)
    weights = as_row_values(sample_weight, rows, "sample_weight")
    if not weights.any():
        raise ValueError("Every sample_weight is zero. At least one row needs a positive weight.")
    return weights


def target_names(y: Any) -> list[str] | None:
    """The names of a frame's columns or of a series, if they are text."""
    names: list[Any] = list(y.columns) if hasattr(y, "columns") else [getattr(y, "name", None)]
    return names if all(name and isinstance(name, str) for name in names) else None


def as_seed(random_state: Any) -> int:
    """One integer from a seed, a generator, or `None` for a fresh one."""
    if isinstance(random_state, int | np.integer) and random_state >= 0:
        return int(random_state)
    if random_state is None or isinstance(random_state, np.random.Generator | np.random.RandomState):
        return int.from_bytes((random_state or np.random.default_rng()).bytes(4))
    raise ValueError(f"random_state must be a non-negative integer, a NumPy generator or None, not {random_state!r}.")


def as_count(value: Any, name: str, least: int = 1, most: float = np.inf) -> int:
    """A whole number within these limits."""
    if not isinstance(value, int | np.integer) or not least <= value <= most:
        wanted = "a positive whole number" if least == 1 else f"a whole number, at least {least}"
        wanted = wanted if most == np.inf else f"a whole number from {least} to {most:,}"
        raise ValueError(f"{name} must be {wanted}, not {value!r}.")
    return int(value)


def as_draw_count(n: Any) -> int:
    """How many draws `n` asks for, where `None` means a single one."""
    return 1 if n is None else as_count(n, "n, the number of draws,")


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
    return hasattr(frame, "iloc") and all(isinstance(one, np.dtype) and one.kind in "biuf" for one in frame.dtypes)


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
            points[:, at], dates[at] = _as_floats(column, name)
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
