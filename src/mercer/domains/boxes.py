"""Intervals and boxes, under length, area or volume."""

from typing import Any

import numpy as np

from mercer.domains.base import named_axes
from mercer.domains.cubes import Cube
from mercer.inputs import Array


class Box(Cube):
    """A pair of bounds for each column, as in `Box((0, 1), (0, 2))` or `Box(x=(0, 1), y=(0, 2))`."""

    def __init__(self, *sides: Any, **named: Any) -> None:
        bounds, self.schema = named_axes(type(self).__name__, sides, named)
        for given, side in zip(sides or named.values(), bounds, strict=True):
            if len(side) != 2 or side[0] >= side[1]:
                raise ValueError(f"{type(self).__name__} needs (lower, upper) with lower < upper, not {given!r}.")
        self.lower, self.upper = np.array(bounds).T
        self.sides = self.upper - self.lower
        self.measure = float(self.sides.prod())
        self.finest = max(Cube.finest, 2.0**-46 * float(np.max(np.abs(self.lower) / self.sides)))

    def __repr__(self) -> str:
        labels = [f"{name}=" for name in self.schema.names] if self.schema.names else [""] * self.schema.width
        sides = zip(labels, self.lower, self.upper, strict=True)
        return f"Box({', '.join(f'{label}({lower:.12g}, {upper:.12g})' for label, lower, upper in sides)})"

    def place(self, unit: Array) -> tuple[Array, Array]:
        return self.lower + self.sides * unit, np.full(len(unit), self.measure)

    def density(self, X: Array) -> Array:
        return np.all((self.lower <= X) & (self.upper >= X), axis=1).astype(float)


class Interval(Box):
    """The numbers or dates from a to b. Dates count in days."""

    def __init__(self, a: Any, b: Any) -> None:
        super().__init__((a, b))

    def __repr__(self) -> str:
        return f"Interval({self.lower[0]:.12g}, {self.upper[0]:.12g})"
