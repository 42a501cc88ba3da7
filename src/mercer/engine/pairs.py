"""Batches of pairs of points, on which kernels compute values and pullbacks.

A batch holds one number per pair in an array of its `shape`. Sums over a batch run down the second-last axis and
keep the rest, its *lanes*: a tile's columns, or a stack's blocks. Solvers get curvature from sums kept by lane.
"""

from abc import ABC, abstractmethod
from typing import Any, Self

import numpy as np

from mercer.engine.formulas import Formula
from mercer.inputs import Array


class Pairs(ABC):
    """The operations that kernels need, in plain NumPy. Subclasses replace the costly ones by compiled loops.

    The points are whatever the kernel embedded: a (points, coordinates) array, or a tuple with one entry per part.
    """

    @abstractmethod
    def part(self, at: int) -> Self:
        """The same pairs, as one part of a sum or product embedded them."""

    @abstractmethod
    def sides(self, coordinate: int) -> tuple[Array, Array]:
        """One coordinate of each pair's two points, in arrays that broadcast to the batch."""

    @abstractmethod
    def members_by_side(self) -> tuple[tuple[Any, Array], tuple[Any, Array]]:
        """For points without coordinates: each side's points, and which is in each pair, broadcasting to the batch."""

    @property
    @abstractmethod
    def shape(self) -> tuple[int, ...]: ...

    @property
    @abstractmethod
    def width(self) -> int:
        """The number of coordinates."""

    def full(self, value: float) -> Array:
        return np.full(self.shape, value)

    def differences(self, coordinate: int) -> Array:
        return np.subtract(*self.sides(coordinate))

    def squared_distances(self, first: int | None = None) -> Array:
        """r² over all coordinates, or over the first so many."""
        return sum(self.differences(at) ** 2 for at in range(first or self.width))  # type: ignore[return-value]

    def inner_products(self) -> Array:
        return sum(np.multiply(*self.sides(at)) for at in range(self.width))  # type: ignore[return-value]

    @staticmethod
    def values(formula: Formula, r2: Array, scale: float) -> Array:
        """`scale` times the formula's value. `r2` may be overwritten."""
        return scale * formula(r2)[0]

    @staticmethod
    def values_and_slopes(formula: Formula, r2: Array, scale: float) -> tuple[Array, Array]:
        """`scale` times the formula's value and its derivative. `r2` may be overwritten."""
        value, slope = formula(r2)
        return scale * value, scale * slope

    def total(self, weights: Array, factors: Array) -> Array:
        """Σ weight · factor, as one row of lanes."""
        return np.einsum("...pl,...pl->...l", weights, factors).reshape(1, -1)

    def moments(self, weights: Array, factors: Array, entries: Array) -> Array:
        """Σ weight · factor · dₐ · d_b by lane, where d is the pair's difference, for each row (a, b) of `entries`."""
        weighted = weights * factors
        differences = {at: self.differences(at) for at in set(entries.flat)}
        return np.vstack([self.total(weighted * differences[a], differences[b]) for a, b in entries])

    def point_totals(self, left: Array, right: Array) -> Array:
        """Σ left · (the pair's left point) + right · (its right point) by lane, with a row for each coordinate."""
        sides = map(self.sides, range(self.width))
        return np.vstack([(left * x + right * y).sum(axis=-2).reshape(1, -1) for x, y in sides])


class Diagonal(Pairs):
    """Each point paired with itself, in a lane of its own."""

    def __init__(self, points: Any) -> None:
        self.points = points

    def part(self, at: int) -> Self:
        return type(self)(self.points[at])

    def sides(self, coordinate: int) -> tuple[Array, Array]:
        return self.points[None, :, coordinate], self.points[None, :, coordinate]

    def members_by_side(self) -> tuple[tuple[Any, Array], tuple[Any, Array]]:
        side = self.points, np.arange(len(self.points))[None]
        return side, side

    @property
    def shape(self) -> tuple[int, ...]:
        return 1, len(self.points)

    @property
    def width(self) -> int:
        return self.points.shape[1]

    def squared_distances(self, first: int | None = None) -> Array:
        return np.zeros(self.shape, self.points.dtype)

    def inner_products(self) -> Array:
        return np.einsum("ij,ij->i", self.points, self.points)[None]


def take(points: Any, rows: slice | Array) -> Any:
    """Some rows of embedded points."""
    return tuple(take(part, rows) for part in points) if isinstance(points, tuple) else points[rows]


def count(points: Any) -> int:
    """The number of embedded points."""
    return count(points[0]) if isinstance(points, tuple) else len(points)


def as_precision(points: Any, dtype: type) -> Any:
    """Embedded points in another floating-point type, which tiles then compute in. Only floats change."""
    if isinstance(points, tuple):
        return tuple(as_precision(part, dtype) for part in points)
    return points.astype(dtype) if isinstance(points, np.ndarray) and points.dtype.kind == "f" else points
