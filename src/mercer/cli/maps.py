"""The work of `mercer map`."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.spatial import ConvexHull, Delaunay, QhullError

from mercer.cli.layers import write_layers
from mercer.cli.models import predictions
from mercer.cli.options import Recipe
from mercer.cli.outputs import Outputs
from mercer.cli.selection import (
    complete_rows,
    coordinates,
    east_first,
    holding_text,
    in_degrees,
    split_names,
    split_numbers,
)
from mercer.cli.training import Training, prepare, read_for
from mercer.inputs import Array, warn
from mercer.io.rasters import OUTLINES, Raster, read_crs, read_region
from mercer.io.sources import Dialect
from mercer.io.tables import read_table
from mercer.kernels import Globe, Matern

_MARGIN = 0.03
_FLAT_DEGREES, _POLAR_DEGREES = 30, 75


@dataclass(frozen=True)
class Frame:
    """What the user says about where the map lies."""

    crs: str | None
    mask: str | None
    cell: float | None
    bounds: str | None

    @property
    def mask_path(self) -> Path | None:
        return None if self.mask in (None, "hull") else Path(str(self.mask))

    def cells(self, X: pd.DataFrame, crs: Any, dialect: Dialect) -> tuple[Raster, pd.DataFrame]:
        """The grid, and the inputs in those of its cells that are mapped."""
        path, sites = self.mask_path, X.iloc[:, :2].to_numpy(float)
        if path and path.suffix.lower() not in OUTLINES:
            return self._listed(path, X, dialect)
        if X.shape[1] > 2:
            raise ValueError(f"The map needs {X.columns[2]!r} in every cell. Give a table of cells as the --mask.")
        region = path and read_region(path, crs)
        raster = Raster.covering(*self._corners(sites, region, in_degrees(list(X.columns))), self.cell)
        centres = raster.centres
        if region:
            import shapely

            centres = centres[shapely.intersects_xy(region, centres)]
        elif self.mask:
            centres = centres[_within_hull(centres, sites)]
        if not len(centres):
            raise ValueError("No cell's centre lies inside the --mask. Check --bounds, or give a smaller --cell.")
        return raster, pd.DataFrame(centres, columns=X.columns)

    def _corners(self, sites: Array, region: Any, degrees: bool) -> tuple[Array, Array]:
        if self.bounds:
            edges = np.array(split_numbers(self.bounds, "--bounds"))
            if len(edges) != 4 or not (np.isfinite(edges).all() and (edges[:2] < edges[2:]).all()):
                raise ValueError(f"--bounds takes the west, south, east and north edges, not {self.bounds!r}.")
            return edges[:2], edges[2:]
        if region:
            return np.array(region.bounds[:2]), np.array(region.bounds[2:])
        if not (margin := _MARGIN * np.ptp(sites, axis=0).max()):
            raise ValueError("All sites are at one place. Give the map's --bounds.")
        limit = np.array([np.inf, 90 if degrees else np.inf])
        return np.maximum(sites.min(axis=0) - margin, -limit), np.minimum(sites.max(axis=0) + margin, limit)

    def _listed(self, path: Path, X: pd.DataFrame, dialect: Dialect) -> tuple[Raster, pd.DataFrame]:
        if self.cell or self.bounds:
            raise ValueError("A table of cells sets the grid, so it goes with neither --cell nor --bounds.")
        names = list(X.columns)
        table = read_table(path, names, replace(dialect, header_row=None, sheet=None))
        cells = complete_rows(table, names, list(X.select_dtypes(exclude=["number", "datetime"])))
        if (raster := Raster.through(cells.iloc[:, :2].to_numpy(float))) is None:
            raise ValueError(
                f"The rows of {path} are not cells of a regular grid. For an outline, give a .geojson or .shp "
                "file; for scattered points, use mercer predict."
            )
        return raster, cells


def map_table(
    path: Path, dialect: Dialect, recipe: Recipe, frame: Frame, outputs: Outputs, latent: bool, level: float | None
) -> None:
    outputs = outputs.checked(["picture", "GeoTIFF", "table", "model"], path, frame.mask_path)
    if outputs.report and not recipe.target:
        raise ValueError("A --report needs a --target.")
    crs = read_crs(frame.crs) if frame.crs else None
    table = read_for(recipe, path, dialect)
    names = east_first(split_names(recipe.inputs)) or coordinates(table, recipe.target)
    if len(names) < 2 or any(table.column(name).kind != "numbers" for name in names[:2]):
        raise ValueError("The first two --inputs of a map must be its coordinates, as numbers: east, then north.")
    training = prepare(recipe, table, names)
    sites = training.X.iloc[:, :2].to_numpy(float)
    if degrees := in_degrees(names[:2]) if crs is None else crs.is_geographic:
        _require_degrees(sites, names)
        crs = crs or (read_crs("EPSG:4326") if outputs.of("GeoTIFF") else None)
        if recipe.target and not recipe.kernel and not holding_text(table, names):
            _use_globe_if_curved(training, sites, names)
    raster, cells = frame.cells(training.X, crs, dialect)
    centres = cells.iloc[:, :2].to_numpy(float)
    if degrees:
        cells = cells.assign(**{names[1]: centres[:, 1].clip(-90, 90)})
    gap = np.maximum(centres.min(axis=0) - sites.max(axis=0), sites.min(axis=0) - centres.max(axis=0)).max()
    if gap > np.ptp(sites, axis=0).max():
        if frame.mask_path and not frame.bounds:
            raise ValueError(f"{frame.mask} lies away from all sites. If it is in degrees, give the sites' --crs.")
        warn("The map lies away from all sites.")

    model = training.fit()
    found = predictions(model, cells, latent, level)
    outputs.describe(model)
    layers = {name: raster.layer(centres, values) for name, values in found.select_dtypes("number").items()}
    write_layers(outputs, raster, layers, list(cells.columns[:2]), crs, sites, degrees, log=bool(recipe.transform))
    outputs.table([pd.concat([cells, found], axis=1)])
    outputs.model(model, training.X, training.y, **training.arguments())


def _require_degrees(sites: Array, names: list[str]) -> None:
    for name, most, limit in zip(names[:2], abs(sites).max(axis=0), (540, 90), strict=True):
        if most > limit:
            raise ValueError(f"{name!r} reaches {most:g}, so it is not in degrees. Check --inputs, or give the --crs.")


def _use_globe_if_curved(training: Training, sites: Array, names: list[str]) -> None:
    """Give the model a kernel on the globe, unless the region is small enough for degrees to serve as a plane."""
    estimator = training.core
    curved = np.ptp(sites[:, 0]) > _FLAT_DEGREES or abs(sites[:, 1]).max() > _POLAR_DEGREES
    if curved and len(names) == 2 and hasattr(estimator, "kernel") and not hasattr(estimator, "formula"):
        warn("The sites span much of the globe, so distances are taken in km on the sphere.")
        estimator.set_params(kernel=Globe(Matern(nu=0.5) + Matern(nu=2.5), columns=names))


def _within_hull(points: Array, sites: Array) -> Array:
    try:
        corners = sites[ConvexHull(sites - sites[0]).vertices]
        return Delaunay(corners - sites[0]).find_simplex(points - sites[0]) >= 0
    except QhullError:
        raise ValueError("The sites lie on a line, so they have no hull. Leave out --mask.") from None
