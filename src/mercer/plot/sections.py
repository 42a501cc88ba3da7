"""Lines and planes through a model's inputs."""

from typing import Any

import numpy as np

from mercer.domains.base import tensor_points
from mercer.inputs import Array, Column, Schema, as_points
from mercer.models.linear.design import as_frame


class Section:
    """A grid over some `columns` of X. The others are held at their median, or at their commonest object."""

    def __init__(self, model: Any, X: Any, columns: Any, width: int, steps: int, margin: float = 0.0) -> None:
        self.points, self.schema = read(model, X)
        self.positions = _positions(self.schema, columns, width)
        self.names = [self.schema.label(at) for at in self.positions]
        ticks = [_span(self.points[:, at], steps, margin) for at in self.positions]
        grid = np.tile(self._typical_row(), (steps**width, 1))
        grid[:, self.positions] = tensor_points(ticks)
        self.rows = self.schema.table(grid)
        self.axes = [self.schema.column(one, at) for one, at in zip(ticks, self.positions, strict=True)]
        self.sites = [self.schema.column(self.points[:, at], at) for at in self.positions]

    def image(self, values: Array) -> Array:
        """Values at the rows of a plane, with its first column running across."""
        return values.reshape([len(axis) for axis in self.axes]).T

    def _typical_row(self) -> Array:
        row = np.quantile(self.points, 0.5, axis=0, method="nearest")
        for at in self.schema.objects:
            codes, counts = np.unique(self.points[:, at], return_counts=True)
            row[at] = codes[counts.argmax()]
        return row


def read(model: Any, X: Any) -> tuple[Array, Schema]:
    if getattr(model, "formula", None):  # which picks its columns from a wider table
        X = as_frame(X)[list(model.function_.schema.names)]
    points, schema = as_points(X, getattr(model, "schema_", None), type(model).__name__, objects=True)
    if not len(points):
        raise ValueError("X has no rows, so there is nothing to plot.")
    return points, schema


def _positions(schema: Schema, columns: Column | list[Column] | None, width: int) -> list[int]:
    usable = schema.of_kind("numbers", "dates")
    chosen = usable if columns is None else schema.positions(columns)
    if len(set(chosen)) != width or not set(chosen) <= set(usable):
        raise ValueError(
            f"This plot is over {width} column{'s' * (width > 1)} of numbers or dates, and X has "
            f"{', '.join(map(schema.label, usable)) or 'none'}. Choose with column{'s' * (width > 1)}=."
        )
    return chosen


def _span(values: Array, steps: int, margin: float) -> Array:
    beyond = margin * np.ptp(values) if np.ptp(values) else 0.5
    return np.linspace(values.min() - beyond, values.max() + beyond, steps)
