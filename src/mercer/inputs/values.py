"""Read everything but X: targets, weights, seeds and counts."""

from typing import Any

import numpy as np

from mercer.inputs.schema import Array, Schema


def on_host(values: Any) -> Any:
    """A PyTorch or CuPy array as NumPy's, and anything else as it is."""
    if hasattr(type(values), "detach"):
        return values.detach().cpu().double().numpy()
    return values.get() if hasattr(values, "__cuda_array_interface__") else values


def as_targets(y: Any, rows: int, name: str = "y", source: str = "X") -> Array:
    """y as a finite float array with one row per point, in one or two dimensions."""
    if y is None:
        raise ValueError(f"This requires {name} to be passed, but the target {name} is None.")
    targets, dated = as_floats(y, name)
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
    array, _ = as_floats(values, name)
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


def as_floats(values: Any, name: str) -> tuple[Array, bool]:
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
