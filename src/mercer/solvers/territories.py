"""Divide space into boxes of equal shares of the rows, each with a halo of the rows around it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from mercer.inputs import Array

_THINNING = 4  # the power of the distance by which a halo thins out beyond its margin


@dataclass(frozen=True)
class Territories:
    """Boxes that tile all of space, in a kernel's coordinates, with near ones together in their order."""

    lower: Array
    upper: Array
    margins: Array
    """The width of each one's halo."""

    @classmethod
    def dividing(cls, sample: Array, count: int, halo: float) -> Self:
        """About `count` boxes, from a sample of the points. Ties may allow only fewer.

        A box's margin holds about `halo` times as many points as the box.
        """
        everywhere = np.full(sample.shape[1], np.inf)
        lower, upper = map(np.array, zip(*_halved(sample, count, -everywhere, everywhere), strict=True))
        margins = []
        for box in zip(lower, upper, strict=True):
            inside = _inside(sample, *box)
            gaps, rank = _distances(sample, *box), min(int((1 + halo) * inside.sum()), len(sample) - 1)
            margins.append(np.partition(gaps, rank)[rank])
        return cls(lower, upper, np.array(margins))

    def __len__(self) -> int:
        return len(self.margins)

    def owners(self, points: Array) -> Array:
        found = np.empty(len(points), np.intp)
        for at, rows in self._within(points, np.zeros(len(points)), np.arange(len(points)), 0, len(self)):
            found[rows[_inside(points[rows], self.lower[at], self.upper[at])]] = at
        return found

    def copies(self, points: Array, coarse_share: float) -> tuple[Array, Array]:
        """The rows that go to each box, and the box. The halo thins out with distance, so that it surrounds gaps at
        every scale, and the coarse points go everywhere."""
        # By a hash, equal points share their luck, whichever partitions they are in.
        luck = (pd.util.hash_pandas_object(pd.DataFrame(points), index=False).to_numpy() + 0.5) / 2.0**64
        reach = np.where(luck < coarse_share, np.finfo(float).max, luck ** (-1 / _THINNING))
        places, rows = zip(*self._within(points, reach, np.arange(len(points)), 0, len(self)), strict=True)
        return np.concatenate(rows), np.repeat(places, list(map(len, rows)))

    def neighbors(self, points: Array) -> tuple[Array, Array]:
        """For each point, the nearest box besides its own, and how far that is in its margins."""
        gaps = np.array([_distances(points, *box) for box in zip(self.lower, self.upper, strict=True)])
        gaps /= self.margins[:, None] + 1e-300
        gaps[self.owners(points), np.arange(len(points))] = np.inf
        return gaps.argmin(axis=0), gaps.min(axis=0)

    def _within(self, points: Array, reach: Array, rows: Array, start: int, stop: int) -> Iterator[tuple[int, Array]]:
        """For each box in a range, those rows that are within their `reach` times its margin of it."""
        boxes = slice(start, stop)
        gaps = _distances(points[rows], self.lower[boxes].min(axis=0), self.upper[boxes].max(axis=0))
        with np.errstate(over="ignore"):
            rows = rows[gaps <= reach[rows] * (self.margins[boxes].max() + 1e-150)]
        if stop - start == 1:
            yield start, rows
        else:
            middle = (start + stop) // 2
            yield from self._within(points, reach, rows, start, middle)
            yield from self._within(points, reach, rows, middle, stop)


def _halved(points: Array, count: int, lower: Array, upper: Array) -> Iterator[tuple[Array, Array]]:
    if count < 2 or not np.ptp(points, axis=0).any():
        yield lower, upper
        return
    axis = points.std(axis=0).argmax()
    values, along = points[:, axis], np.arange(len(lower)) == axis
    # Between two values, rounding cannot move the points of a grid from one side to the other.
    above = max(np.quantile(values, count // 2 / count, method="higher"), values[values > values.min()].min())
    cut = (above + values[values < above].max()) / 2
    yield from _halved(points[values < above], count // 2, lower, np.where(along, cut, upper))
    yield from _halved(points[values >= above], count - count // 2, np.where(along, cut, lower), upper)


def _inside(points: Array, lower: Array, upper: Array) -> Array:
    return np.asarray(((lower <= points) & (points < upper)).all(axis=1))


def _distances(points: Array, lower: Array, upper: Array) -> Array:
    gaps = points - np.clip(points, lower, upper)
    return np.sqrt(np.einsum("ij,ij->i", gaps, gaps))
