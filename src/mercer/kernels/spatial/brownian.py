"""Brownian motion and its bridge."""

from functools import reduce
from typing import Any, ClassVar

import numpy as np

from mercer.engine.pairs import Pairs
from mercer.inputs import Array
from mercer.kernels.given import show
from mercer.kernels.leaf import Leaf
from mercer.kernels.scales import column_scales


class _Walk(Leaf):
    """A product over the columns, each measured from `start`."""

    start: Any = 0

    settings: ClassVar[tuple[str, ...]] = ("start",)
    locations: ClassVar[tuple[str, ...]] = ("start",)

    def embed(self, X: Array) -> Array:
        return self.select(X) - self.start

    def derivatives(self, pairs: Pairs) -> tuple[Array, Any]:
        factors = (self._along(c, *pairs.sides(c)) for c in range(pairs.width))
        values = reduce(np.multiply, factors)
        values *= self.variance
        return values, None

    def _along(self, column: int, s: Array, t: Array) -> Array:
        forwards = np.minimum(np.maximum(s, 0), np.maximum(t, 0))
        forwards -= np.maximum(np.minimum(s, 0), np.minimum(t, 0))
        return forwards

    def typical_value(self, selected: Array) -> float:
        """How far the process wanders within the data, which unlike k(x, x) does not depend on the start."""
        return self.variance * float(column_scales(selected)[0].prod())


class Brownian(_Walk):
    """k(s, t) = variance · min(s, t), with times measured from `start`: a random walk that is 0 there.

    An independent walk runs backwards from the start. Several columns give the product, a Brownian sheet.
    """

    def locate(self, X: Array) -> Array:
        reach = np.abs(self.origin - self.start)
        return (self.select(X) - self.origin) / np.where(reach > 0, reach, 1.0)


class BrownianBridge(_Walk):
    """k(s, t) = variance · (min(s, t) − s t / T), with times measured from `start` and T = end − start.

    It is Brownian motion that is 0 at both ends, and exists only between them. Several columns give the product.
    """

    end: Any = 1

    settings = locations = ("start", "end")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not np.all(np.less(self.start, self.end)):
            raise ValueError(f"The end of BrownianBridge, {self.end}, must come after its start, {self.start}.")

    @property
    def _lengths(self) -> Array:
        return np.broadcast_to(np.subtract(self.end, self.start), len(self.positions))

    def embed(self, X: Array) -> Array:
        times = super().embed(X)
        if (outside := np.abs(times / self._lengths - 0.5) > 0.5 + 1e-9).any():
            raise ValueError(
                f"BrownianBridge runs from {show(self.start)} to {show(self.end)}, but there is a point at "
                f"{self.select(X)[outside][0]:g}. Give start= and end= that enclose all points."
            )
        return np.clip(times, 0, self._lengths)

    def _along(self, column: int, s: Array, t: Array) -> Array:
        length = float(self._lengths[column])
        s_first = s * (1 - t / length)
        return np.minimum(s_first, t * (1 - s / length), out=s_first)

    def locate(self, X: Array) -> Array:
        return 2 * self.embed(X) / self._lengths
