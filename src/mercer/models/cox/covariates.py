"""Covariates that are known everywhere: functions, and rasters that are interpolated."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.interpolate import RegularGridInterpolator
from scipy.ndimage import distance_transform_edt

from mercer.domains import Grid
from mercer.domains.base import describe_columns
from mercer.inputs import Array, Schema, as_points
from mercer.spaces.functions import as_function

_MOST_EMPTY_NODES = 50  # for each row of a table that is to be a raster


@dataclass(frozen=True)
class Raster:
    """Values at the nodes of a grid over some columns. They reach one node beyond its edge, or into a mask of NaN."""

    positions: list[int]
    axes: list[Array]
    values: Array

    @classmethod
    def on_grid(cls, grid: Grid, values: Any, schema: Schema, name: str) -> Self:
        values = np.ma.filled(np.ma.asarray(values, float), np.nan)
        if values.shape not in (grid.shape, (np.prod(grid.shape),)):
            raise ValueError(
                f"Covariate {name!r} has shape {values.shape}, but its grid's is {grid.shape}. The first axis runs "
                "along x, so an image's rows and columns need transposing."
            )
        if grid.schema.names and schema.names:
            positions = schema.positions(grid.schema.names)
        else:
            positions = schema.positions(range(grid.schema.width))
        return cls(positions, [np.sort(axis) for axis in grid.axes], values.reshape(grid.shape)[grid.rising])

    @cached_property
    def _interpolator(self) -> RegularGridInterpolator:
        missing = ~np.isfinite(self.values)
        gaps, nearest = distance_transform_edt(missing, return_indices=True)
        return RegularGridInterpolator(self.axes, np.where(gaps < 2.5, self.values[tuple(nearest)], np.nan))

    def __call__(self, X: Array) -> Array:
        points = X[:, self.positions]
        first, last, steps = np.array([(axis[0], axis[-1], np.diff(axis).max(initial=0)) for axis in self.axes]).T
        clipped = np.clip(points, first, last)
        return np.where((np.abs(points - clipped) <= steps).all(axis=1), self._interpolator(clipped), np.nan)


def as_covariates(given: Any, schema: Schema) -> dict[str, Any]:
    """By name, a `Raster` or a function."""
    if hasattr(given, "columns"):
        given = _table_rasters(given, schema)
    if not isinstance(given, Mapping | None):
        raise TypeError("covariates must be a frame of gridded values, or a dict of functions and (Grid, values).")
    covariates = {}
    for name, one in (given or {}).items():
        if not isinstance(name, str) or name in map(schema.label, range(schema.width)):
            raise ValueError(f"A covariate needs a name in quotes that is not a coordinate's, unlike {name!r}.")
        if isinstance(one, tuple | list) and len(one) == 2 and isinstance(one[0], Grid):
            one = Raster.on_grid(one[0], one[1], schema, name)
        elif not callable(one):
            raise TypeError(f"Covariate {name!r} must be a function of X, or a raster given as (Grid(x, y), values).")
        covariates[name] = one
    return covariates


def covariate_at(covariate: Any, name: str, X: Array, schema: Schema) -> Array:
    if not isinstance(covariate, Raster):
        try:
            return as_function(covariate, schema, "the window").at(X)
        except ValueError as error:
            raise ValueError(f"Covariate {name!r} cannot be used. {error}") from error
    if np.isnan(values := covariate(X)).any():
        raise ValueError(
            f"The raster of covariate {name!r} has no value at {X[np.isnan(values)][0].tolist()}. It must cover the "
            "window, and any place that is asked about."
        )
    return values


def _table_rasters(frame: Any, schema: Schema) -> dict[str, tuple[Grid, Array]]:
    """Columns named like the events' are a grid's nodes, of which some may be absent. The others are covariates."""
    if not (shared := [name for name in schema.names or () if name in frame.columns]):
        raise ValueError(
            f"A frame of covariates must name its coordinates as the events do: {describe_columns(schema)}."
        )
    axes, places = zip(*(np.unique(one, return_inverse=True) for one in as_points(frame[shared])[0].T), strict=True)
    grid = Grid(**dict(zip(shared, axes, strict=True)))
    if np.prod(grid.shape, dtype=float) > _MOST_EMPTY_NODES * len(frame):
        raise ValueError(
            "The rows of the covariates do not lie on a grid. Interpolate scattered values first, as in "
            "covariates={'soil': GPRegressor().fit(sites, soil).function_}."
        )
    rasters = {}
    for name in (name for name in frame.columns if name not in shared):
        if (column := np.asarray(frame[name])).dtype.kind not in "biuf":
            raise ValueError(f"Covariate {name!r} must hold numbers. Give a category as columns of 0 and 1.")
        rasters[name] = grid, np.full(grid.shape, np.nan)
        rasters[name][1][places] = column
    return rasters
