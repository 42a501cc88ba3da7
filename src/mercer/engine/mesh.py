"""Near-linear products with a radial kernel at scattered points in up to three dimensions.

Inside a radius of a few mesh cells the kernel is replaced by a polynomial in r². That softened kernel is smooth on
the scale of the mesh, so B-splines and an FFT apply it, and the rest is a sparse matrix. Where points crowd, the
rest is split again in the same way on patches of a mesh twice as fine, for as many levels as it takes.
"""

import itertools
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TypeAlias

import numpy as np
from scipy import fft
from scipy.sparse import csr_array

from mercer.engine.splines import Stencils, spline_convolution
from mercer.engine.threads import spans, thread_map
from mercer.engine.tree import Tree
from mercer.inputs import Array

Profile: TypeAlias = Callable[[Array], Array]
"""A kernel as a function of r²."""

# By dimension: the sizes that balance FFTs against near pairs, and the volume of the unit ball.
_CELLS_PER_POINT = {1: 1.0, 2: 1.5, 3: 3.0}
_PATCH_CELLS = {1: 512, 2: 43, 3: 19}
_BALL = {1: 2.0, 2: 3.1, 3: 4.2}
_PAIRS_PER_CELL = 16
_MOST_LEVELS = 30
_FAR_ORDER = 8  # of the coarse meshes for targets beyond the sources
_TARGETS_PER_TASK = 4096


class _Softened:
    """A profile, continued inside `radius` by a polynomial in r² that joins it smoothly."""

    def __init__(self, profile: Profile, radius: float, order: int) -> None:
        self.profile, self.radius = profile, radius
        nodes = 0.005 * order * np.arange(order)
        self._coefficients = np.linalg.solve(np.vander(nodes), profile(radius**2 * (1 + nodes)))

    def __call__(self, r2: Array) -> Array:
        values, inside = self.profile(r2), r2 < self.radius**2
        values[inside] = self._polynomial(r2[inside])
        return values

    def rest(self, r2: Array) -> Array:
        """What softening took away, inside the radius."""
        return self.profile(r2) - self._polynomial(r2)

    @cached_property
    def largest_rest(self) -> float:
        return float(np.abs(self.rest(np.linspace(0, self.radius, 16) ** 2)).max())

    def _polynomial(self, r2: Array) -> Array:
        return np.polyval(self._coefficients, r2 / self.radius**2 - 1)


@dataclass
class _Level:
    """Equal patches of mesh, with their corners in cells, and the sources that each one holds."""

    spacing: float
    shape: tuple[int, ...]
    corners: Array
    softened: _Softened
    coarser: _Softened | None
    order: int

    def stencils(self, points: Array, patches: Array) -> Stencils:
        return Stencils(points / self.spacing - self.corners[patches], patches, self.shape, self.order)

    def hold(self, points: Array, sources: Array, patches: Array) -> "_Level":
        self._sources, self._stencils = sources, self.stencils(points[sources], patches)
        softened, coarser = self.softened, self.coarser
        kernel = softened if coarser is None else lambda r2: softened(r2) - coarser(r2)
        # A patch's kernel ends within its margin, so it needs no padding.
        periods = self.shape if coarser else tuple(2 * fft.next_fast_len(size, real=True) for size in self.shape)
        self._convolve = spline_convolution(lambda cells2: kernel(cells2 * self.spacing**2), periods, self.order)
        return self

    def potential(self, weights: Array) -> Array:
        charges = self._stencils.spread(weights[self._sources], len(self.corners))

        def convolve(patches: slice) -> None:
            charges[patches] = self._convolve(charges[patches])

        thread_map(convolve, spans(len(charges), 1 + 100_000 // charges[0].size))
        return charges


class ParticleMesh:
    """The sums Σⱼ vⱼ k(x, xⱼ) over distinct sources xⱼ. The error falls about a hundredfold as `order` rises by 2.

    The meshes depend on the sources alone, so a sum does not depend on what other targets come with it.
    """

    def __init__(self, sources: Array, profile: Profile, order: int) -> None:
        self._origin, self._extent = sources.min(axis=0), np.ptp(sources, axis=0)
        self._sources, self._profile, self._order = sources - self._origin, profile, order
        self._width = width = sources.shape[1]
        # A level's radius is `order` cells, so a patch's margin is twice that.
        self._margin = 2 * order + order // 2 + 1
        size = 2 * fft.next_fast_len((max(_PATCH_CELLS[width], 4 * order) + 1) // 2 + self._margin, real=True)
        self._interior, self._patch_shape = size - 2 * self._margin, (size,) * width
        spacing = self._extent.max() or 1.0
        wanted = _CELLS_PER_POINT[width] * len(sources)
        while self._extent.any() and np.prod(self._extent / spacing + 1) < wanted:
            if np.prod(self._extent / spacing + 2 * _FAR_ORDER + order) > 4 * wanted + 30**width:
                break  # the mesh around a flat cloud is mostly margin
            spacing /= 1.03
        self._spacing, self._tree = spacing, Tree(self._sources)
        self._whole: dict[int, _Level] = {}
        self._levels: list[_Level] = []
        self._children: list[Array] = []
        self._refine()

    @property
    def cells(self) -> int:
        """The size of all the FFTs of one product."""
        whole = 2**self._width * np.prod(self._whole_mesh(0).shape)
        return int(whole + sum(len(level.corners) * np.prod(level.shape) for level in self._levels))

    def at(self, targets: Array) -> "Targets":
        """Prepare the sums at some points."""
        targets = targets - self._origin
        outside = np.maximum(-targets, targets - self._extent).max(axis=1) / self._spacing / _FAR_ORDER
        # Far targets have no near pairs, even on a mesh that is coarser by this many doublings.
        doublings = np.where(outside > 1, np.ceil(np.log2(np.maximum(outside, 1.0))), 0).astype(int)
        stencils, near = [], []
        for doubling in np.unique(doublings):
            rows, level = np.flatnonzero(doublings == doubling), self._whole_mesh(int(doubling))
            stencils.append((level, rows, level.stencils(targets[rows], np.zeros(len(rows), int))))
        rows, softened = np.flatnonzero(doublings == 0), self._whole_mesh(0).softened
        patches = self._top_patches(targets[rows])
        for level, children in zip(self._levels, self._children, strict=True):
            halves = np.floor(targets[rows] / level.spacing / self._interior).astype(np.int64) & 1
            patches = children[patches, halves @ (1 << np.arange(self._width))[::-1]]
            near.append((softened, rows[patches < 0]))
            rows, patches, softened = rows[patches >= 0], patches[patches >= 0], level.softened
            stencils.append((level, rows, level.stencils(targets[rows], patches)))
        near.append((softened, rows))
        pieces = [
            (softened, rows[span])
            for softened, rows in near
            if softened.largest_rest
            for span in spans(len(rows), _TARGETS_PER_TASK)
        ]
        return Targets(len(targets), stencils, thread_map(lambda piece: self._near(targets, *piece), pieces))

    def _near(self, targets: Array, softened: _Softened, rows: Array) -> tuple[Array, csr_array]:
        r2, found, starts = self._tree.within(targets[rows], softened.radius)
        return rows, csr_array((softened.rest(r2), found, starts), (len(rows), len(self._sources)))

    def _whole_mesh(self, doublings: int) -> _Level:
        """One mesh over all sources and the targets within `2**doublings · _FAR_ORDER` cells of them."""
        if doublings not in self._whole:
            spacing = self._spacing * 2.0 ** max(doublings - 1, 0)
            order = _FAR_ORDER if doublings else self._order
            margin = _FAR_ORDER * min(1 + doublings, 2) + order // 2 + 1
            shape = tuple(int(cells) + 2 * margin + 1 for cells in self._extent / spacing)
            softened = _Softened(self._profile, order * spacing, order)
            level = _Level(spacing, shape, np.full((1, self._width), -margin), softened, None, order)
            everyone = np.arange(len(self._sources))
            self._whole[doublings] = level.hold(self._sources, everyone, np.zeros_like(everyone))
        return self._whole[doublings]

    @property
    def _top_shape(self) -> tuple[int, ...]:
        return tuple(int(cells) + 3 for cells in self._extent / self._spacing / self._interior)

    def _top_patches(self, points: Array) -> Array:
        """The cell, the size of a patch of the whole mesh, that holds each point."""
        cells = np.floor(points / self._spacing / self._interior).astype(np.intp) + 1
        return np.ravel_multi_index(tuple(cells.T), self._top_shape, mode="clip")

    def _refine(self) -> None:
        """Add a level wherever the last one leaves more near pairs than a patch would cost."""
        coarser, spacing = self._whole_mesh(0).softened, self._spacing
        places = np.indices(self._top_shape).reshape(self._width, -1).T - 1
        cells = np.floor(self._sources / coarser.radius).astype(np.intp)
        crowds = np.bincount(np.ravel_multi_index(tuple(cells.T), tuple(cells.max(axis=0) + 1)))
        if crowds @ crowds < 3 * (1 + self._order**self._width / _CELLS_PER_POINT[self._width]) * len(cells):
            return  # hardly more pairs than evenly spread points have
        sources, parents = self._top_memberships(coarser.radius)
        while len(self._levels) < _MOST_LEVELS and coarser.largest_rest:
            spacing /= 2
            places = (2 * places[:, None] + self._halves).reshape(-1, self._width)
            members = list(self._child_memberships(sources, parents, places, spacing))
            sources, patches, costs = (np.concatenate(column) for column in zip(*members, strict=True))
            crowded = np.bincount(patches, costs, len(places)) > _PAIRS_PER_CELL * np.prod(self._patch_shape)
            if not crowded.any():
                return
            numbers = np.where(crowded, np.cumsum(crowded) - 1, -1)
            sources, parents, places = sources[crowded[patches]], numbers[patches[crowded[patches]]], places[crowded]
            softened = _Softened(self._profile, self._order * spacing, self._order)
            corners = places * self._interior - self._margin
            level = _Level(spacing, self._patch_shape, corners, softened, coarser, self._order)
            self._levels.append(level.hold(self._sources, sources, parents))
            self._children.append(numbers.reshape(-1, len(self._halves)))
            coarser = softened

    @property
    def _halves(self) -> Array:
        return np.array(list(itertools.product((0, 1), repeat=self._width)))

    def _top_memberships(self, radius: float) -> tuple[Array, Array]:
        """Each source, paired with every top cell that it is within `radius` of."""
        corners = self._sources[:, None] + radius * (2 * self._halves - 1)
        cells = np.sort(self._top_patches(corners.reshape(-1, self._width)).reshape(len(corners), -1), axis=1)
        sources, corner = np.nonzero(np.diff(cells, axis=1, prepend=-1))
        return sources, cells[sources, corner]

    def _child_memberships(
        self, sources: Array, parents: Array, places: Array, spacing: float
    ) -> Iterator[tuple[Array, Array, Array]]:
        """For each half of the parents: the sources in reach of it, its numbers, and about how many pairs each has."""
        reach, count = 2 * self._order, len(self._halves)
        position = self._sources[sources] / spacing - places[count * parents] * self._interior + reach
        shape = (self._interior // reach + 3,) * self._width
        for child, half in enumerate(self._halves):
            shifted = position - half * self._interior
            held = np.flatnonzero(((shifted >= 0) & (shifted < self._interior + 2 * reach)).all(axis=1))
            cells = (shifted[held] / reach).astype(np.intp)
            cell = np.ravel_multi_index((parents[held], *cells.T), (len(places) // count, *shape))
            yield sources[held], count * parents[held] + child, _BALL[self._width] * np.bincount(cell)[cell]


class Charges:
    """Weights on the sources, with the potential that they give on each mesh, found when first needed."""

    def __init__(self, weights: Array) -> None:
        self.weights = np.ascontiguousarray(weights)
        self._potentials: dict[int, Array] = {}

    def potential(self, level: _Level) -> Array:
        if id(level) not in self._potentials:
            self._potentials[id(level)] = level.potential(self.weights)
        return self._potentials[id(level)]


@dataclass(frozen=True)
class Targets:
    """Points at which a `ParticleMesh` is ready to sum."""

    count: int
    stencils: list[tuple[_Level, Array, Stencils]]
    near: list[tuple[Array, csr_array]]

    def sums(self, charges: Charges) -> Array:
        sums = np.zeros(self.count)

        def add_near(piece: tuple[Array, csr_array]) -> None:
            sums[piece[0]] = piece[1] @ charges.weights

        thread_map(add_near, self.near)
        for level, rows, stencils in self.stencils:
            if len(rows):
                sums[rows] += stencils.gather(charges.potential(level))
        return sums
