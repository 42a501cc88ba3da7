"""Where a field is drawn: on a grid, at the points of another domain, or at any points."""

from dataclasses import dataclass
from math import prod
from typing import Any

import numpy as np

from mercer.domains import Domain, Grid
from mercer.domains.base import as_columns, column_order, describe_columns, on_line, tensor_points
from mercer.engine.memory import require_memory
from mercer.inputs import Array, Schema, as_draw_count
from mercer.kernels.base import Kernel, read_points
from mercer.objects import is_sequence


@dataclass(frozen=True)
class Places:
    where: Grid | Array
    schema: Schema
    shape: tuple[int, ...]

    @classmethod
    def of(cls, where: Any, like: Schema | None = None, kernel: Kernel | None = None) -> "Places":
        """With `like`, the points have those columns. Otherwise they are read as `kernel` takes them."""
        if not isinstance(where, Domain):
            points, schema = as_columns(where, like, "the field") if like else read_points(on_line(where), kernel)
            return cls(points, schema, (len(points),) if is_sequence(where) or np.ndim(where) else ())
        if not isinstance(where, Grid) and not hasattr(where, "points"):
            raise TypeError(
                f"{where!r} has no points of its own to draw at. Pass a Grid or an array of points, or draw a "
                "function with sample_functions."
            )
        shape = where.shape if isinstance(where, Grid) else (len(where.points),)
        if like is None:
            return cls(where if isinstance(where, Grid) else where.points, where.schema, shape)
        if (order := column_order(where.schema, like)) is None:
            raise ValueError(f"{where!r} has columns {describe_columns(where.schema)}, not {describe_columns(like)}.")
        return cls(where.points[:, order], like, shape)

    @property
    def points(self) -> Array:
        return self.where.points if isinstance(self.where, Grid) else self.where

    @property
    def outline(self) -> Array:
        """Enough of the points to bind a kernel to."""
        if not isinstance(self.where, Grid):
            return self.where
        along = max(int(1024 ** (1 / len(self.shape))), 2)
        return tensor_points([np.linspace(axis[0], axis[-1], min(len(axis), along)) for axis in self.where.axes])

    @property
    def size(self) -> int:
        return prod(self.shape)

    def count(self, n: int | None) -> int:
        """The number of draws, if they fit."""
        what = f"Drawing at {' by '.join(f'{size:,}' for size in self.shape)} points"
        what += f", {n:,} times," if as_draw_count(n) > 1 else ""
        require_memory(16 * as_draw_count(n) * self.size, what, "Use a coarser grid, or ask for fewer draws at a time.")
        return as_draw_count(n)

    def shaped(self, draws: Array, n: int | None) -> Array:
        return draws.reshape(self.shape if n is None else (n, *self.shape))
