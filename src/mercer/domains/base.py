"""What every domain offers, and how points are read where a line is the common case."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from mercer.inputs import Array, Schema, as_points
from mercer.objects import is_sequence

Rule: TypeAlias = Callable[[Array], Array]
"""Values from a float array of (points, columns)."""


class Quadrature(NamedTuple):
    """∫ f ≈ weights @ f(points)."""

    points: Array
    weights: Array


class Domain(ABC):
    """A set of points with a measure. A new kind needs only `schema`, `measure` and `quadrature`."""

    schema: Schema
    measure: float
    """Of the whole domain: its length, area or volume, or 1 for a probability."""

    @abstractmethod
    def quadrature(self, nodes: int = 1024) -> Quadrature:
        """A rule with about this many nodes, or with the domain's own points if it has a fixed set."""

    def adapted(self, integrand: Rule) -> Quadrature:
        """A rule that is fine enough for each column of `integrand`."""
        return self.quadrature(1 << 15)

    def integrate(self, integrand: Rule) -> Any:
        points, weights = self.adapted(integrand)
        return weights @ integrand(points)

    def maximum(self, f: Rule) -> float:
        points, weights = self.adapted(f)
        return float(f(points[weights > 0]).max())

    def density(self, X: Array) -> Array:
        """The measure per unit volume at each point, which is 0 outside."""
        raise ValueError(f"{self!r} has no density.")


def as_columns(X: Any, like: Schema | None = None, owner: str = "the function") -> tuple[Array, Schema]:
    """As `as_points`, but a number or a flat sequence of numbers also stands for points on a line."""
    return as_points(on_line(X) if like is None or like.width == 1 else X, like, owner)


def on_line(X: Any) -> Any:
    """A single value as a list of one, and a flat sequence of numbers as a column."""
    X = X if is_sequence(X) or np.ndim(X) else [X]
    flat = not hasattr(X, "columns") and not is_sequence(next(iter(X), None))
    numbers = flat and not isinstance(next(iter(X), None), str) and np.asarray(X).dtype.kind in "biuf"
    return np.asanyarray(X)[:, None] if numbers and np.ndim(X) == 1 else X


def column_order(have: Schema, want: Schema) -> list[int] | None:
    """Where the wanted columns are: by name if both sides have names, or else in place. `None` if they are not."""
    if have.names and want.names:
        if not set(want.names) <= set(have.names):
            return None
        order = have.positions(want.names)
    else:
        order = list(range(have.width))
    return order if [*map(have.kind, order)] == [*map(want.kind, range(want.width))] else None


def describe_columns(schema: Schema) -> str:
    labels = (schema.label(at) + f" ({schema.kind(at)})".replace(" (numbers)", "") for at in range(schema.width))
    return f"({', '.join(labels)})"


def named_axes(kind: str, axes: tuple[Any, ...], named: dict[str, Any]) -> tuple[list[Array], Schema]:
    """Flat sequences of numbers or dates, one for each column, given by position or by name."""
    if bool(axes) == bool(named):
        raise ValueError(f"{kind} needs one or more axes, either all by position or all by name.")
    read = []
    for axis in axes or named.values():
        if np.ndim(axis) != 1:
            raise ValueError(f"Each axis of {kind} must be a flat sequence, not {axis!r}.")
        if np.asarray(axis).dtype.kind == "f" and not np.isfinite(axis).all():
            raise ValueError(f"The axes of {kind} must be finite. For an unbounded domain, use a Distribution.")
        read.append(as_columns(np.array(axis, "datetime64") if np.asarray(axis).dtype.kind == "U" else axis))
    return [points[:, 0] for points, _ in read], Schema(tuple(named) or None, tuple(one.dates[0] for _, one in read))


def tensor_points(axes: list[Array]) -> Array:
    """Every combination of one value from each axis, with the last changing fastest."""
    points = np.empty((*map(len, axes), len(axes)), np.result_type(*axes))
    for column, axis in enumerate(axes):
        points[..., column] = axis.reshape(-1, *[1] * (len(axes) - 1 - column))
    return points.reshape(-1, len(axes))
