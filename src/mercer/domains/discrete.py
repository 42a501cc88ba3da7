"""Domains that are a fixed set of weighted points: grids and samples."""

from functools import cached_property, reduce
from math import prod
from typing import Any

import numpy as np

from mercer.domains.base import Domain, Quadrature, as_columns, named_axes, tensor_points
from mercer.engine.memory import require_memory
from mercer.inputs import Array, as_weights


class Grid(Domain):
    """Every combination of one value from each axis, under the trapezoid rule.

    `points` lists them with the last axis changing fastest, so that values at them reshape to `shape`. An axis
    may rise or fall, as an image's rows do. One with a single value makes a slice, and adds nothing to the measure.
    """

    def __init__(self, *axes: Any, **named: Any) -> None:
        self.axes, self.schema = named_axes("Grid", axes, named)
        for at, axis in enumerate(self.axes):
            if not len(axis) or abs(np.sign(np.diff(axis)).sum()) < len(axis) - 1:
                raise ValueError(f"Axis {self.schema.label(at)!r} of Grid must be strictly increasing or decreasing.")
        self.shape = tuple(len(axis) for axis in self.axes)
        self.measure = float(prod(np.ptp(axis) or 1.0 for axis in self.axes))

    def __repr__(self) -> str:
        return f"Grid({' by '.join(map(str, self.shape))} points)"

    @cached_property
    def points(self) -> Array:
        require_memory(16 * prod(self.shape) * len(self.shape), f"Listing {self!r}", "Use a coarser grid.")
        return tensor_points(self.axes)

    @property
    def rising(self) -> tuple[slice, ...]:
        """For each axis, the slice that makes it increase. Together they turn an array of `shape` likewise, or back."""
        return tuple(slice(None, None, -1 if axis[0] > axis[-1] else 1) for axis in self.axes)

    def quadrature(self, nodes: int = 0) -> Quadrature:
        shares = [np.convolve(abs(np.diff(axis)), [0.5, 0.5]) if len(axis) > 1 else np.ones(1) for axis in self.axes]
        return Quadrature(self.points, reduce(np.multiply.outer, shares).ravel())


class Samples(Domain):
    """The empirical distribution of the rows of X, so that integrals are means."""

    measure = 1.0

    def __init__(self, X: Any, weights: Any = None) -> None:
        self.points, self.schema = as_columns(X)
        weights = as_weights(weights, len(self.points))
        self.weights = weights / weights.sum()

    def __repr__(self) -> str:
        return f"Samples({len(self.points):,} points)"

    def quadrature(self, nodes: int = 0) -> Quadrature:
        return Quadrature(self.points, self.weights)
