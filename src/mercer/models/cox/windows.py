"""Where events are looked for, and the cells in which they are counted."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.spatial import KDTree
from scipy.special import comb

from mercer.domains import Box, Polygon
from mercer.domains.base import tensor_points
from mercer.domains.extras import meshes_extra
from mercer.engine.memory import require_memory
from mercer.inputs import Array, Schema

_SLIVER = 1e-9  # of a cell
_MOST_ELONGATION = 8.0
_MOST_CROWDING = 1.4  # the mean of λ² within a cell, over the square of its mean


class Window:
    """An interval, box or polygon, and perhaps a span of time in one more column."""

    def __init__(self, place: Any, times: Any = None) -> None:
        if not isinstance(place, Box | Polygon):
            raise TypeError(f"A window or region must be an Interval, a Box or a Polygon, not {place!r}.")
        if times is not None and not (isinstance(times, Box) and times.schema.width == 1):
            raise TypeError(f"times must be an Interval, such as Interval('2020-01-01', '2024-01-01'), not {times!r}.")
        self.place, self.times = place, times
        self.polygon = place if isinstance(place, Polygon) else None
        parts = [place] if times is None else [place, times]
        self.lower, self.upper = np.hstack([_bounds(part) for part in parts])
        self.measure = float(np.prod([part.measure for part in parts]))
        names = [name for part in parts for name in part.schema.names or ()]
        dates = tuple(dated for part in parts for dated in part.schema.dates)
        self.schema = Schema(tuple(names) if len(names) == len(dates) else None, dates)

    def __repr__(self) -> str:
        return repr(self.place) + f" during {self.times!r}" * (self.times is not None)

    def contains(self, X: Array) -> Array:
        """The edge counts as inside."""
        inside = np.all((self.lower <= X) & (self.upper >= X), axis=1)
        return inside & self.polygon.contains(X[:, :2]) if self.polygon else inside

    def require_inside(self, events: Array, schema: Schema) -> None:
        if (outside := ~self.contains(events)).any():
            row = int(np.argmax(outside))
            place = ", ".join(str(schema.column(events[[row], at], at)[0]) for at in range(schema.width))
            raise ValueError(
                f"The event at row {row}, ({place}), is outside the window, {self!r} (rows count from 0; rows "
                f"affected: {outside.sum()}). Drop those rows, or widen the window."
            )

    def shape_for(self, cells: float) -> Array:
        """How many along each axis give about so many cells inside, which are near to square in space."""
        sides = self.upper - self.lower
        spatial = [at for at, dated in enumerate(self.place.schema.dates) if not dated]
        logs = np.zeros(len(sides))
        logs[spatial] = np.log(sides[spatial]) - np.log(sides[spatial]).sum() / max(len(spatial), 1)
        logs = np.clip(logs, -np.log(_MOST_ELONGATION), np.log(_MOST_ELONGATION))
        along = (cells * sides.prod() / self.measure) ** (1 / len(sides)) * np.exp(logs - logs.mean())
        return np.maximum(np.floor(along + 1e-6), 1)

    def shape_of(self, resolution: Any) -> Array:
        """How many along each axis give cells no longer than this."""
        return np.ceil((self.upper - self.lower) / resolution * (1 - 1e-9))


def box_around(events: Array, schema: Schema, times: Any) -> Box:
    """Wider than the events by the gap that is to be expected at each end."""
    places = events if times is None else events[:, :-1]
    if not np.ptp(places, axis=0).all():
        raise ValueError(
            f"No box can be drawn around {len(events)} sample(s) at one place or in a line. Give a window."
        )
    margin = np.ptp(places, axis=0) / (len(places) - 1)
    sides = np.array([places.min(axis=0) - margin, places.max(axis=0) + margin])
    return Box(*(schema.column(sides[:, at], at) for at in range(places.shape[1])))


def _bounds(domain: Box | Polygon) -> Array:
    if isinstance(domain, Box):
        return np.array([domain.lower, domain.upper])
    return np.array([domain.outline.min(axis=0), domain.outline.max(axis=0)])


@dataclass(frozen=True)
class Cells:
    """Those of a regular lattice that meet a window, each cut to it."""

    window: Window
    shape: Array
    numbers: Array
    """Each one's place in the whole lattice, rising."""
    points: Array
    """The middle of what is left of each."""
    sizes: Array

    @classmethod
    def over(cls, window: Window, shape: Array) -> Self:
        what = f"A lattice of {' by '.join(f'{count:,.0f}' for count in shape)} cells"
        require_memory(400 * np.prod(shape, dtype=float), what, "Give a coarser resolution.")
        shape = shape.astype(int)
        sides = (window.upper - window.lower) / shape
        axes = [
            low + side * (np.arange(count) + 0.5) for low, side, count in zip(window.lower, sides, shape, strict=True)
        ]
        points, shares = tensor_points(axes), np.ones(shape.prod())
        if window.polygon:
            cut = _cut(window.polygon, tensor_points(axes[:2]), sides[:2])
            points[:, :2], shares = (np.repeat(one, shape[2:].prod(), axis=0) for one in cut)
        numbers = np.flatnonzero(shares > _SLIVER)
        return cls(window, shape, numbers, points[numbers], shares[numbers] * sides.prod())

    @property
    def sides(self) -> Array:
        return (self.window.upper - self.window.lower) / self.shape

    def holding(self, X: Array) -> Array:
        """The cell of each point of the window. One on the edge, with no cell of its own, goes to the nearest."""
        # Rounded coordinates often lie on the lines between cells, and must go to one side in any units.
        scaled = (X - self.window.lower) / self.sides + 1e-7
        numbers = np.ravel_multi_index(tuple(scaled.astype(int).T), tuple(self.shape), mode="clip")
        found = np.minimum(np.searchsorted(self.numbers, numbers), len(self.numbers) - 1)
        if (astray := self.numbers[found] != numbers).any():
            found[astray] = KDTree((self.points - self.window.lower) / self.sides).query(scaled[astray])[1]
        return found

    def totals(self, X: Array, weights: Array | None = None) -> Array:
        return np.bincount(self.holding(X), weights, len(self.sizes))

    @cached_property
    def halved(self) -> Self:
        """With half the sides."""
        return self.over(self.window, 2 * self.shape)

    def hide_clusters(self, events: Array) -> bool:
        """Whether two events in a cell share one of its halved cells much more often than by chance.

        Coincident events are the mark of rounding, which no finer cells would resolve.
        """
        distinct, parts = np.unique(events, axis=0), self.halved
        chances = self.totals(parts.points, parts.sizes**2) / self.sizes**2
        expected, found = comb(self.totals(distinct), 2) @ chances, comb(parts.totals(distinct), 2).sum()
        return bool(found > max(_MOST_CROWDING * expected, expected + 4 * np.sqrt(expected) + 2))

    def scatter(self, intensities: Array, rng: np.random.Generator) -> Array:
        """A Poisson pattern with this intensity in each cell: whole cells are filled, and then cut to the window."""
        means = intensities * self.sides.prod()
        require_memory(32 * len(self.shape) * means.sum(), f"A pattern of {means.sum():.3g} events", "Use less space.")
        corners = np.column_stack(np.unravel_index(np.repeat(self.numbers, rng.poisson(means)), tuple(self.shape)))
        events = self.window.lower + self.sides * (corners + rng.random(corners.shape))
        return rng.permutation(events[self.window.contains(events)])


def _cut(polygon: Polygon, centres: Array, sides: Array) -> tuple[Array, Array]:
    """A point of each rectangle's part inside the polygon, and that part's share of it."""
    shapely = meshes_extra("shapely")
    boxes = shapely.box(*(centres - sides / 2).T, *(centres + sides / 2).T)
    shapely.prepare(polygon.shape)
    shares = shapely.contains(polygon.shape, boxes).astype(float)
    crossed = np.flatnonzero(shapely.intersects(polygon.shape, boxes) & (shares == 0))
    pieces = shapely.intersection(boxes[crossed], polygon.shape)
    shares[crossed] = shapely.area(pieces) / sides.prod()
    solid = shares[crossed] > 0
    middles = shapely.centroid(pieces[solid])
    middles = np.where(shapely.contains(pieces[solid], middles), middles, shapely.point_on_surface(pieces[solid]))
    centres[crossed[solid]] = shapely.get_coordinates(middles)
    return centres, shares
