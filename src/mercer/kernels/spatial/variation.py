"""Positive quantities that vary smoothly with the input, or by category, and are learned at a few knots."""

from collections.abc import Callable
from dataclasses import replace
from numbers import Integral
from typing import Any, Self

import numpy as np
from scipy.cluster.vq import kmeans, vq
from scipy.spatial.distance import cdist
from scipy.special import softmax

from mercer.domains import Sphere
from mercer.inputs import Array, Schema
from mercer.kernels.given import Learn, show
from mercer.kernels.leaf import Leaf
from mercer.kernels.levels import level_places, levels_of
from mercer.kernels.parameters import Clues, Free
from mercer.kernels.spatial.globe import sphere_tangents

_MOST_USUAL_KNOTS, _MOST_KNOTS, _CLUSTERED_ROWS = 48, 500, 4000
_OVERLAP = 0.6  # the sd of a knot's bump, over the usual distance to the next knot
_LOG_SD = 0.75


def log_normal(centres: Array | float, log_sd: float) -> Callable[[Array], Array]:
    """The prior under which logarithms are normal."""
    return lambda factors: -((np.log(factors / centres) / log_sd) ** 2) / 2


class Variation(Leaf):
    """Parameters with a factor for each knot. At a point, the log factor is the mean over knots, by Gaussian weights.

    `knots` is a number of them, which are then spread like the data, or their rows. In a column of text they are the
    categories. With `lonlat`, the first two columns are longitude and latitude.
    """

    knots: Any = None
    lonlat: bool = False

    settings = ("knots", "lonlat")
    takes = ("numbers", "dates", "text")
    prefers = ("numbers", "dates")
    by_column = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        counted = isinstance(self.knots, Integral) and 1 <= int(self.knots) <= _MOST_KNOTS
        if not (self.knots is None or counted or (np.ndim(self.knots) and len(self.knots))):
            raise ValueError(f"knots must be a count from 1 to {_MOST_KNOTS}, or their rows, not {self.knots!r}.")

    def on_globe(self, lonlat: list[int], schema: Schema) -> Self:
        """For a kernel that takes longitude and latitude from these columns, if any."""
        if not lonlat or (self.columns is not None and schema.positions(self.columns)[:2] != lonlat):
            return self
        usual = [schema.label(at) for at in lonlat] if schema.names else lonlat
        return self.having(columns=usual if self.columns is None else self.columns, lonlat=True)

    def bound_to(self, schema: Schema, X: Array) -> Self:
        self = super().bound_to(schema, X)
        if self.coded and len(self.positions) > 1:
            raise ValueError(f"{self.title} varies over numbers and dates, or over one column of text, but not both.")
        knots, selected = self.knots, self.select(X)
        if not np.ndim(knots):
            knots = levels_of(selected[:, 0], True) if self.coded else self._spread_knots(np.unique(selected, axis=0))
        elif not self.coded:
            knots = np.array(knots, float).reshape(len(knots), -1)
            if knots.shape[1] != selected.shape[1] or not np.isfinite(knots).all():
                raise ValueError(f"Each of the knots of {self.title} must be a row of {selected.shape[1]} numbers.")
        if len(knots) > _MOST_KNOTS:
            raise ValueError(f"{self.title} takes at most {_MOST_KNOTS} knots or categories, not {len(knots):,}.")
        for name in self.dimensions:
            if np.ndim(value := getattr(self, name)) and len(value) != len(knots):
                raise ValueError(f"{self.title} has {len(knots)} knots, but {len(value)} values of {name}.")
        return self.having(knots=knots, asked={name: self._by_knot(name, len(knots)) for name in self.asked})

    def _by_knot(self, name: str, count: int) -> Any:
        """What was asked, with one start made the start at every knot."""
        asked = self.asked[name]
        if name in self.dimensions and isinstance(asked, Learn) and asked.start is not None:
            return Learn(np.broadcast_to(asked.start, count), bounds=asked.bounds, prior=asked.prior, name=asked.name)
        return asked

    def _spread_knots(self, distinct: Array) -> Array:
        """The rows nearest to the centres of k-means."""
        count = self.knots or int(np.clip(np.sqrt(len(distinct)) / 2, 2, _MOST_USUAL_KNOTS))
        if len(distinct) <= count:
            return distinct if len(distinct) else np.zeros((1, distinct.shape[1]))
        some = distinct[:: len(distinct) // _CLUSTERED_ROWS + 1]
        points = self._in_space(some)
        points = (points - points[0]) / self._spreads(points)
        return some[np.unique(vq(kmeans(points, count, iter=3, rng=0)[0], points)[0])]

    def _in_space(self, rows: Array) -> Array:
        return np.hstack([Sphere().coordinates(rows[:, :2]), rows[:, 2:]]) if self.lonlat else rows

    def _spreads(self, points: Array) -> Array:
        spreads = np.where(np.ptp(points, axis=0) > 0, points.std(axis=0), np.inf)
        if self.lonlat:
            spreads[:3] = np.sqrt(points[:, :3].var(axis=0).sum() / 2) or np.inf
        return spreads

    def _bumps(self) -> tuple[Array, Array]:
        """The knots, and the sd of their Gaussian bumps in each coordinate."""
        knots = self._in_space(self.knots)
        gaps = cdist(*[(knots - knots[0]) / self._spreads(knots)] * 2)
        return knots, self._spreads(knots) * _OVERLAP * gaps.min(axis=1, where=gaps > 0, initial=np.inf).mean()

    def weights(self, X: Array) -> Array:
        """Of the knots at each point, which add up to 1."""
        if self.coded:
            return np.eye(len(self.knots))[level_places(self.select(X)[:, 0], self.knots, True, self.title)]
        knots, sds = self._bumps()
        scaled = ((one - knots[0]) / sds for one in (self._in_space(self.select(X)), knots))
        return softmax(-cdist(*scaled, "sqeuclidean") / 2, axis=1)

    @property
    def derivative_order(self) -> float:
        return 0 if self.coded else np.inf

    def tangents(self, X: Array, directions: Array) -> Array:
        """Of the weights."""
        weights, moves = self.weights(X), self.select(directions)
        if self.coded:
            return 0 * weights
        if self.lonlat:
            moves = np.hstack([sphere_tangents(self.select(X)[:, :2], moves[:, :2]), moves[:, 2:]])
        knots, sds = self._bumps()
        rates = moves @ ((knots - knots[0]) / sds**2).T
        return weights * (rates - np.sum(weights * rates, axis=1, keepdims=True))

    def logs(self, name: str, weights: Array) -> Array:
        return weights @ np.broadcast_to(np.log(getattr(self, name)), len(self.knots))

    def first_guess(self, name: str, clues: Clues) -> Free:
        ones = np.ones(len(self.knots))
        return Free(ones, 1e-3 * ones, 1e3 * ones, "each")

    def shrunk(self, free: Free, name: str, log_sd: float = _LOG_SD) -> Free:
        """With a prior that keeps factors near 1 where the data says little, unless the user gave another."""
        return replace(free, prior=free.prior or log_normal(1.0, log_sd), label=f"the {name} of {self.title}")

    def shown(self, name: str, digits: int | None) -> str:
        """Python text for an attribute, but with `digits` only the gist of a long one."""
        value = getattr(self, name)
        if not digits or not np.ndim(value) or len(value) <= 4 or name == "columns":
            return show(value, digits)
        if name == "knots":
            return str(len(value))
        return f"<{show(np.min(value), 3)} to {show(np.max(value), 3)}>"
