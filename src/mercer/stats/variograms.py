"""Empirical variograms, and kernels fitted to them."""

from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import least_squares

from mercer.engine.pair_bins import binned_pairs
from mercer.engine.progress import progress
from mercer.inference.coordinates import Coordinates
from mercer.inputs import Array, Schema, as_points, as_row_values, as_targets, warn
from mercer.kernels import Kernel, Learn, Matern, PowerVariogram, Sum
from mercer.kernels.given import show
from mercer.kernels.parameters import Clues, Free
from mercer.kernels.spatial.globe import EARTH_RADIUS, Globe, globe_columns, in_space, lonlat_positions

_SITES_KEPT, _BEARINGS = 1000, 12


class VariogramFit(NamedTuple):
    """The `kernel` and nugget `noise` that `GPRegressor` takes."""

    kernel: Kernel
    noise: float


@dataclass(frozen=True, repr=False, eq=False)
class Variogram:
    """An entry for each bin that holds pairs, by direction and then by distance."""

    distances: Array
    """The mean over a bin's pairs."""
    semivariances: Array
    pairs: Array
    directions: Array | None
    """Each entry's direction as it was given, if any were."""
    lonlat: bool
    schema: Schema
    _axes: Array | None
    _clues: Clues

    def __repr__(self) -> str:
        columns = {"distance" + " (km)" * self.lonlat: self.distances, "semivariance": self.semivariances}
        texts = {name: [f"{value:.5g}" for value in values] for name, values in columns.items()}
        texts["pairs"] = [f"{count:,}" for count in self.pairs]
        if self.directions is not None:
            texts = {"direction": [show(one, 4) for one in self.directions]} | texts
        rows = [list(texts), *zip(*texts.values(), strict=True)]
        return "\n".join("".join(f"{cell:>15}" for cell in row) for row in rows)

    def expected(self, kernel: Kernel, noise: float = 0.0) -> Array:
        """The semivariance that a kernel and a nugget give each entry. Without directions, it is a mean over them."""
        return self._curve(self._bound(kernel)) + _nugget(noise)

    def along(self, distances: Any) -> "Variogram":
        """Entries without pairs at these distances, in each direction, whose `expected` values make smooth curves."""
        lags = as_row_values(distances, np.size(distances), "distances")
        firsts = [0] if self._axes is None else np.sort(np.unique(self._axes, axis=0, return_index=True)[1])
        rows = np.repeat(firsts, len(lags))
        directions, axes = (None if one is None else one[rows] for one in (self.directions, self._axes))
        blank = np.full(len(rows), np.nan), np.zeros(len(rows), int)
        return Variogram(np.tile(lags, len(firsts)), *blank, directions, self.lonlat, self.schema, axes, self._clues)

    def fit(self, kernel: Kernel | None = None, noise: float | Learn | None = None) -> VariogramFit:
        """Learn what the kernel leaves out, and the nugget, by least squares with gstat's weights, pairs / distance².

        The default kernel is exponential. Length scales are isotropic unless there are directions enough to tell.
        On longitude and latitude, the kernel comes back inside `Globe`.
        """
        sill = float(np.average(self.semivariances, weights=self.pairs))
        if not sill:
            raise ValueError("y is the same at all near sites, so there is no variogram to fit.")
        coordinates = self._coordinates(kernel or Matern(nu=0.5), noise, sill)
        # A bin of coincident sites counts as much as if they were a little apart.
        roots = np.sqrt(self.pairs) / np.maximum(self.distances, self.distances[self.distances > 0].min() / 2)
        roots /= np.linalg.norm(roots) * sill

        def residuals(theta: Array) -> Array:
            found, nugget = coordinates.at(theta)
            return roots * (self._curve(found) + nugget - self.semivariances)

        theta = np.zeros(coordinates.size)
        if coordinates.size:
            searches = (
                least_squares(residuals, start, bounds=coordinates.bounds, ftol=1e-12, gtol=1e-12)
                for start in _starts(coordinates)
            )
            theta = min(searches, key=lambda search: search.cost).x
        fitted = VariogramFit(*coordinates.at(theta))
        self._doubt_sill(fitted.kernel)
        return fitted

    def _coordinates(self, kernel: Kernel, noise: float | Learn | None, sill: float) -> Coordinates:
        told = self._axes is not None and len(np.unique(self._axes, axis=0)) >= self.schema.width
        if isinstance(kernel, Kernel) and (self.lonlat or not told):
            kernel = kernel.map_leaves(_isotropic)
        nugget = Free(sill / 10, sill * 1e-10, sill * 1e3, label="the noise")
        shared = nugget.told(noise) if noise is None or isinstance(noise, Learn) else _nugget(noise)
        coordinates = Coordinates(*self._bound(kernel).guess(self._clues, sill), shared)
        if coordinates.size > (bins := int(np.sum(self.distances > 0))) or not bins:
            raise ValueError(
                f"{coordinates.size} parameters cannot be fitted to {bins} bins. Use more bins, or give some values."
            )
        return coordinates

    def _bound(self, kernel: Kernel) -> Kernel:
        if not isinstance(kernel, Kernel):
            raise TypeError(f"kernel must be one from mercer.kernels, such as Spherical(), not {kernel!r}.")
        if self.lonlat and not globe_columns(kernel, self.schema):
            positions = lonlat_positions(self.schema, None, "A variogram")
            kernel = Globe(kernel, columns=[*map(self.schema.label, positions)] if self.schema.names else positions)
        for part in kernel.parts if isinstance(kernel, Sum) else [kernel]:
            (part.base if self.lonlat and isinstance(part, Globe) else part).require_variogram()
        return kernel.bind(self.schema, self._clues.X)

    def _curve(self, kernel: Kernel) -> Array:
        start, ends = self._ends
        return kernel.semivariance(start, ends.reshape(-1, len(start))).reshape(ends.shape[:2]).mean(axis=1)

    @cached_property
    def _ends(self) -> tuple[Array, Array]:
        """A point, and others at each entry's distance from it, as (entries, bearings, columns)."""
        if self.lonlat:  # a kernel on the globe is isotropic, so the equator will do
            east = np.eye(2)[lonlat_positions(self.schema, None, "A variogram")[0]]
            return np.zeros(2), np.degrees(self.distances / EARTH_RADIUS)[:, None, None] * east
        axes = _bearings(self.schema.width)[None] if self._axes is None else self._axes[:, None]
        start = np.median(self._clues.X, axis=0)
        return start, start + self.distances[:, None, None] * axes

    def _doubt_sill(self, kernel: Kernel) -> None:
        intrinsic = any(isinstance(leaf, PowerVariogram) for leaf in kernel.leaves())
        if not intrinsic and kernel.mean_variance(self._clues.X) > 20 * self.semivariances.max():
            warn(
                "The variogram does not level off, so its sill and range are not determined apart. Remove a trend, "
                "raise max_distance, or fit PowerVariogram()."
            )


def variogram(
    X: Any,
    y: Any,
    *,
    bins: Any = 15,
    max_distance: float | None = None,
    robust: bool = False,
    directions: Any = None,
    tolerance: float | None = None,
    lonlat: bool = False,
) -> Variogram:
    """Half the mean of (yᵢ − yⱼ)² over the pairs of sites in each bin of distance.

    Parameters
    ----------
    bins : how many of equal width, or their edges. A bin holds its upper edge.
    max_distance : where the bins end. By default, at a third of the diagonal of the box around the sites.
    robust : Cressie and Hawkins's ½ (mean √|yᵢ − yⱼ|)⁴ / (0.457 + 0.494 / pairs), which outliers sway less.
    directions : in degrees clockwise from north (the second column), or as vectors with an entry for each column.
    tolerance : in degrees, to each side of a direction. By default, 90 over the number of directions.
    lonlat : X is longitude and latitude in degrees, by name or else in that order. Distances are great circles in km.
    """
    sites, schema = as_points(X)
    values = as_targets(y, len(sites))
    if values.size != len(sites) or len(sites) < 2:
        raise ValueError(f"A variogram needs one value at each of two or more sites, but y has shape {values.shape}.")
    if lonlat and schema.width != 2:
        raise ValueError(f"With lonlat=True, X must be (longitude, latitude), but it has {schema.width} columns.")
    unit = EARTH_RADIUS if lonlat else 1.0
    points = in_space(sites, schema, None, "A variogram") / unit if lonlat else sites
    edges = _edges(bins, max_distance, unit * _diagonal(points, lonlat))
    axes, cosine = _sectors(directions, tolerance, schema.width)
    with progress("Pairing the sites"):
        sums = binned_pairs(points, values.ravel(), edges / unit, axes, cosine, bool(robust), bool(lonlat))
    sectors, _ = filled = np.nonzero(sums[..., 0])
    if not len(sectors):
        raise ValueError(f"No two sites fall in the bins, which end at {edges[-1]:.4g}. Give a larger max_distance.")
    pairs, distances, terms = sums[filled].T
    means, some = terms / pairs, slice(None, None, len(sites) // _SITES_KEPT + 1)
    return Variogram(
        unit * distances / pairs,
        means**4 / (0.457 + 0.494 / pairs) / 2 if robust else means / 2,
        pairs.astype(np.int64),
        np.atleast_1d(directions)[sectors] if len(axes) else None,
        bool(lonlat),
        schema,
        axes[sectors] if len(axes) else None,
        Clues(sites[some].copy(), values.ravel()[some] - values.mean()),
    )


def _diagonal(points: Array, sphere: bool) -> float:
    if not sphere:
        return float(np.linalg.norm(np.ptp(points, axis=0)))
    # The sites' own axes make the box the same wherever longitudes start.
    centred = points - points.mean(axis=0)
    chord = np.linalg.norm(np.ptp(centred @ np.linalg.eigh(centred.T @ centred)[1], axis=0))
    return float(2 * np.arcsin(min(chord / 2, 1.0))) * (chord > 1e-12)


def _edges(bins: Any, max_distance: float | None, diagonal: float) -> Array:
    if not diagonal:
        raise ValueError("All sites are at one place, so there are no distances to bin.")
    if max_distance is not None and not (isinstance(max_distance, Real) and 0 < max_distance < np.inf):
        raise ValueError(f"max_distance must be a positive number, not {max_distance!r}.")
    if isinstance(bins, int | np.integer) and bins > 0:
        return np.linspace(0, max_distance or diagonal / 3, int(bins) + 1)
    edges = np.asarray(bins)
    listed = edges.dtype.kind in "iuf" and edges.ndim == 1 and len(edges) > 1
    if not (listed and np.isfinite(edges).all() and edges[0] >= 0 and (edges[1:] > edges[:-1]).all()):
        raise ValueError(f"bins must be a positive whole number, or rising edges from 0 or more, not {bins!r}.")
    if max_distance is not None:
        raise ValueError("Give max_distance or the edges of the bins, not both.")
    return edges.astype(float)


def _sectors(directions: Any, tolerance: float | None, width: int) -> tuple[Array, float]:
    """Unit vectors, and the cosine of the tolerance."""
    if directions is None:
        if tolerance is not None:
            raise ValueError("tolerance goes with directions, such as directions=[0, 45, 90, 135].")
        return np.empty((0, width)), 0.0
    axes = np.atleast_1d(directions)
    if numbers := axes.dtype.kind in "iuf" and axes.size > 0 and np.isfinite(axes).all():
        axes = _compass(np.radians(axes)) if axes.ndim == 1 else axes
    if not numbers or axes.shape[1:] != (width,) or not axes.any(axis=1).all():
        raise ValueError(
            f"directions must be angles in degrees, for two columns, or a list of vectors with an entry for each of "
            f"the {width}, not {directions!r}."
        )
    tolerance = 90 / len(axes) if tolerance is None else tolerance
    if not (isinstance(tolerance, Real) and 0 < tolerance <= 90):
        raise ValueError(f"tolerance must be above 0 and at most 90 degrees, not {tolerance!r}.")
    return axes / np.linalg.norm(axes, axis=1, keepdims=True), float(np.sin(np.radians(90 - tolerance)))


def _compass(angles: Array) -> Array:
    return np.column_stack([np.sin(angles), np.cos(angles)])


def _bearings(width: int) -> Array:
    """Unit vectors that stand for all directions."""
    if width == 2:
        return _compass(np.arange(_BEARINGS) * np.pi / _BEARINGS)
    vectors = np.random.default_rng(0).standard_normal((_BEARINGS * (width - 1) ** 2 + 1, width))
    return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)


def _isotropic(leaf: Any) -> Any:
    return leaf.having(anisotropy="none") if hasattr(leaf, "anisotropy") else leaf


def _nugget(noise: Any) -> float:
    return float(as_row_values(noise, 1, "noise")[0])


def _starts(coordinates: Coordinates) -> list[Array]:
    """The first guess, and each parameter's other trials. A range beyond all bins, or short of them, is a plateau."""
    starts = [np.zeros(coordinates.size)]
    for free, span in coordinates.parameters:
        for trial in free.trials:
            starts.append(np.zeros(coordinates.size))
            starts[-1][span] = trial * free.growth
    return [coordinates.clip(start) for start in starts]
