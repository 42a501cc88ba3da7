"""Values, such as error variances, that users give for the cells of X."""

from typing import Any

import numpy as np

from mercer.inputs import Array, Schema, require_finite


def per_cell(given: Any, rows: int | None, schema: Schema, name: str, default: float = 0.0) -> Array:
    """A (columns, rows or 1) array from a number, one per column, row or cell, or a dict by column.

    Columns that a dict leaves out get `default`. Infinity is refused unless it is the default.
    """
    if isinstance(given, dict):
        columns: list[Any] = [np.full(1, default)] * schema.width
        for position, values in zip(schema.positions(list(given)), given.values(), strict=True):
            columns[position] = per_cell(values, rows, Schema(None, (False,)), name, default)[0]
        return np.array(np.broadcast_arrays(*columns))
    labels = given.columns if hasattr(given, "columns") else given.index if hasattr(given, "iloc") else ()
    if schema.names and set(labels) == set(schema.names):
        given = given[list(schema.names)]
    try:
        values = np.asarray(given, float)
    except ValueError as error:
        raise ValueError(f"{name} must hold numbers ({error}).") from None
    if values.shape in ((), (schema.width,)):
        values = values.reshape(1, -1)
    elif values.shape == (rows,):
        values = values[:, None]
    elif values.shape != (rows, schema.width):
        by_row = f", one per row ({rows}) or one per cell" if rows else ""
        raise ValueError(
            f"{name} must be a number, one per column ({schema.width}){by_row}, but its shape is {values.shape}."
        )
    require_finite(values if np.isfinite(default) else np.nan_to_num(values, nan=np.nan), name)
    return np.broadcast_to(values, (len(values), schema.width)).T


def require_within(values: Array, low: float, high: float, rule: str, schema: Schema) -> None:
    if (outside := (values < low) | (values > high)).any():
        column, row = np.argwhere(outside)[0]
        where = f" at row {row}" if values.shape[1] > 1 else ""
        raise ValueError(f"{rule}, but it is {values[column, row]:g} for {schema.label(column)}{where}.")


def input_variances(x_noise: Any, rows: int, schema: Schema) -> Array:
    """`x_noise`, checked, in the form of `per_cell`."""
    variances = per_cell(x_noise, rows, schema, "x_noise")
    require_within(variances, 0, np.inf, "x_noise is a variance, and cannot be negative", schema)
    return variances
