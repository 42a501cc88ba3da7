"""Build meshes: of boxes with a buffer, of regions of the plane, and of the sphere."""

from numbers import Real
from typing import Any

import numpy as np
from scipy.spatial import ConvexHull, Delaunay

from mercer.domains.base import tensor_points
from mercer.domains.extras import meshes_extra
from mercer.domains.meshes import Mesh
from mercer.engine.memory import require_memory
from mercer.inputs import Array

_GROWTH = 1.25  # from one cell of a buffer to the next
_BYTES_PER_VERTEX = 3000
_MOST_SPLITS = 40


def box_mesh(lower: Array, upper: Array, resolution: float, buffer: float) -> Mesh:
    """An even grid on an interval or a rectangle, and around it a buffer of ever wider cells."""
    _require_room(np.prod((upper - lower) / resolution + 1))
    axes = [_axis(low, high, resolution, buffer) for low, high in zip(lower, upper, strict=True)]
    numbers = np.arange(np.prod([len(axis) for axis in axes])).reshape([len(axis) for axis in axes])
    if len(axes) == 1:
        return Mesh(tensor_points(axes), np.column_stack([numbers[:-1], numbers[1:]]))
    low, high = numbers[:-1, :-1], numbers[1:, 1:]
    faces = np.stack([low, numbers[1:, :-1], high, low, high, numbers[:-1, 1:]], axis=-1)
    return Mesh(tensor_points(axes), faces.reshape(-1, 3))


def _axis(low: float, high: float, resolution: float, buffer: float) -> Array:
    layers = int(np.ceil(np.log1p(buffer / resolution * (_GROWTH - 1)) / np.log(_GROWTH)))
    beyond = np.cumsum(_GROWTH ** np.arange(layers))
    beyond *= buffer / beyond.max(initial=1.0)
    inner = np.linspace(low, high, max(round((high - low) / resolution), 1) + 1)
    return np.concatenate([low - beyond[::-1], inner, high + beyond])


def region_mesh(region: Any, resolution: float, core: Any = None) -> Mesh:
    """A Delaunay mesh of a Shapely region that follows its edges. Away from `core`, a part of it, triangles grow."""
    if not isinstance(resolution, Real) or not 0 < float(resolution) < np.inf:
        raise ValueError(f"The resolution of a mesh must be a positive number, not {resolution!r}.")
    shapely, core = meshes_extra("shapely"), region if core is None else core
    origin, extent = np.array(region.bounds[:2]), np.ptp(np.reshape(region.bounds, (2, 2)), axis=0).max()
    _require_room(np.prod(np.ptp(np.reshape(core.bounds, (2, 2)), axis=0) / resolution + 1))
    inner, spacing, covered = [], resolution, shapely.Polygon()
    while not covered.covers(region):
        wider = core.buffer(6 * spacing, quad_segs=2)
        band = region.buffer(-0.55 * spacing).intersection(wider).difference(covered.buffer(0.3 * spacing))
        if not band.is_empty:
            points = _lattice(band.bounds, spacing)
            inner.append(points[shapely.contains_xy(band, points)])
        spacing, covered = 2 * spacing, wider

    def spacing_at(points: Array) -> Array:
        return np.maximum(resolution, shapely.distance(core, shapely.points(points)) / 4)

    rings = [shapely.get_coordinates(ring) for ring in shapely.get_rings(shapely.get_parts(region))]
    sides = np.vstack([np.stack([ring[:-1], ring[1:]], axis=1) for ring in rings])
    sides = sides[(sides[:, 0] != sides[:, 1]).any(axis=1)]
    while (long := np.linalg.norm(sides[:, 1] - sides[:, 0], axis=1) > 1.4 * spacing_at(sides.mean(axis=1))).any():
        sides = _halved(sides, long)
    # Far corners keep the region's edges off the convex hull, where collinear points make flat triangles.
    frame = origin + extent * np.array([[-1, -1], [-1, 2], [2, -1], [2, 2]])
    for _ in range(_MOST_SPLITS):
        ends, numbers = np.unique(sides.reshape(-1, 2), axis=0, return_inverse=True)
        points = np.vstack([ends, *inner, frame])
        faces = Delaunay((points - origin) / extent).simplices.astype(np.int64)
        edges = np.sort(np.stack([faces, np.roll(faces, 1, axis=1)], axis=-1).reshape(-1, 2), axis=1)
        missing = ~np.isin(np.sort(numbers.reshape(-1, 2), axis=1) @ [len(points), 1], edges @ [len(points), 1])
        if not missing.any():
            return Mesh.of_used(points, faces[shapely.contains_xy(region, points[faces].mean(axis=1))])
        if len(sides := _halved(sides, missing)) > 1e6:
            break
    raise ValueError(f"The region cannot be meshed: its edges all but touch near {sides[-1, 0].tolist()}. Simplify it.")


def _halved(sides: Array, chosen: Array) -> Array:
    starts, middles, ends = sides[chosen, 0], sides[chosen].mean(axis=1), sides[chosen, 1]
    return np.vstack([sides[~chosen], np.stack([starts, middles], axis=1), np.stack([middles, ends], axis=1)])


def _lattice(bounds: tuple[float, ...], spacing: float) -> Array:
    """The corners of equilateral triangles."""
    rise = spacing * 0.75**0.5
    steps = tensor_points([np.arange(np.ptp(bounds[::2]) / spacing + 1), np.arange(np.ptp(bounds[1::2]) / rise + 1)])
    steps[:, 0] += steps[:, 1] % 2 / 2
    return bounds[:2] + (steps + 0.01) * [spacing, rise]


def sphere_mesh(radius: float, resolution: float) -> Mesh:
    """The hull of points on a golden spiral, which are evenly spread at any number."""
    _require_room(count := max(round(4 * np.pi * (radius / resolution) ** 2), 100))
    heights, angles = (2 * np.arange(count) + 1) / count - 1, np.pi * (3 - 5**0.5) * np.arange(count)
    across = np.sqrt(1 - heights**2)
    points = np.column_stack([across * np.cos(angles), across * np.sin(angles), heights])
    return Mesh(radius * points, ConvexHull(points).simplices)


def _require_room(vertices: float) -> None:
    require_memory(_BYTES_PER_VERTEX * vertices, f"A mesh of {vertices:,.0f} vertices", "Give a larger resolution.")
