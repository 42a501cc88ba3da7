"""Regular grids on a map, the regions that mask them, and GeoTIFF files."""

import json
import struct
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np

from mercer.engine.memory import require_memory
from mercer.inputs import Array
from mercer.io.atomic import atomic_path

OUTLINES = (".geojson", ".json", ".shp")
_CELLS_ALONG = 200
_BYTES_PER_CELL = 200


@dataclass(frozen=True)
class Raster:
    """Cells of one size, by their rising centres. Values on it are (rows of y, columns of x)."""

    x: Array
    y: Array
    cell: tuple[float, float]

    @classmethod
    def covering(cls, low: Array, high: Array, cell: float | None) -> Self:
        """Square cells from the corner `low` to at least `high`."""
        cell = cell or _round_step(max(high - low) / _CELLS_ALONG)
        return cls._of(low + cell / 2, np.maximum(np.ceil((high - low) / cell - 1e-9), 1), np.array([cell, cell]))

    @classmethod
    def through(cls, centres: Array) -> Self | None:
        """The grid of which these are some of the cells, if there is one."""
        low, extent = centres.min(axis=0), np.ptp(centres, axis=0)
        if not extent.all():
            return None
        gaps = [np.diff(np.unique(axis)) for axis in centres.T]
        steps = np.array([np.rint(gap / gap[gap > 1e-9 * gap.sum()].min()).sum() for gap in gaps])
        places = (centres - low) / extent * steps
        # Any whole numbers lie on a grid, but scattered ones leave nearly all of its rows and columns empty.
        if abs(places - np.rint(places)).max() > 0.05 or any(steps > [3 * len(gap) for gap in gaps]):
            return None
        return cls._of(low, steps + 1, extent / steps) if steps.prod() < 100 * len(centres) else None

    @classmethod
    def _of(cls, first: Array, counts: Array, cell: Array) -> Self:
        what = f"A map of {counts[0]:,.0f} by {counts[1]:,.0f} cells"
        require_memory(_BYTES_PER_CELL * counts.prod(), what, "Give a larger --cell.")
        x, y = (first[at] + cell[at] * np.arange(counts[at]) for at in range(2))
        return cls(x, y, (float(cell[0]), float(cell[1])))

    @property
    def centres(self) -> Array:
        return np.stack(np.meshgrid(self.x, self.y), axis=-1).reshape(-1, 2)

    def layer(self, centres: Array, values: Array) -> Array:
        """The values in their cells, and NaN in the others."""
        columns, rows = np.rint((centres - [self.x[0], self.y[0]]) / self.cell).astype(int).T
        layer = np.full((len(self.y), len(self.x)), np.nan)
        layer[rows, columns] = values
        return layer


def _round_step(step: float) -> float:
    """The nearest of 1, 2, 2.5 and 5 times a power of ten."""
    steps = np.array([1, 2, 2.5, 5, 10]) * 10.0 ** np.floor(np.log10(step))
    return float(steps[abs(np.log(steps / step)).argmin()])


def read_crs(text: str) -> Any:
    import rasterio

    try:
        with rasterio.Env():
            return rasterio.CRS.from_string(text)
    except ValueError:
        raise ValueError(f"{text!r} is not a known coordinate system. An example is EPSG:28992.") from None


def read_region(path: Path, crs: Any) -> Any:
    """The polygons of a GeoJSON file or a shapefile as one Shapely shape, in `crs` if that is given."""
    import shapely

    shapes, own = _read_shapefile(path) if path.suffix.lower() == ".shp" else _read_geojson(path)
    parts = shapely.get_parts(shapes)
    region = shapely.union_all(shapely.make_valid(parts[shapely.area(parts) > 0]))
    if region.is_empty:
        raise ValueError(f"{path} holds no polygon.")
    # GeoJSON is in degrees by its standard, but GIS programs also write it in a layer's own coordinates.
    own = own or ((np.abs(region.bounds) <= [360, 90, 360, 90]).all() and "EPSG:4326")
    if crs is None or not own:
        return region
    from rasterio.warp import transform

    fine = shapely.segmentize(region, region.length / 1000)  # Straight sides bend.
    return shapely.transform(fine, lambda points: np.column_stack(transform(read_crs(own), crs, *points.T)))


def _read_geojson(path: Path) -> tuple[Any, str | None]:
    """The shapes, and the coordinate system if the file names one."""
    import shapely

    text = path.read_text(encoding="utf-8-sig")
    try:
        return shapely.from_geojson(text), (json.loads(text).get("crs") or {}).get("properties", {}).get("name")
    except shapely.errors.GEOSException as error:
        raise ValueError(f"{path} is not GeoJSON ({error}).") from None


def _read_shapefile(path: Path) -> tuple[Any, str | None]:
    import shapefile
    from shapely.geometry import shape

    try:
        with open(path, "rb") as file:
            shapes = [shape(one) for one in shapefile.Reader(shp=file).iterShapes() if one and one.points]
    except (shapefile.ShapefileException, struct.error, KeyError) as error:
        raise ValueError(f"{path} is not a shapefile, or it is damaged ({error}).") from None
    projection = path.with_suffix(".prj")
    return np.array(shapes, object), projection.read_text(encoding="utf-8") if projection.exists() else None


def write_geotiff(path: Path, raster: Raster, layers: Mapping[str, Array], crs: Any) -> None:
    """One named band for each layer, with north up and NaN for no data."""
    import rasterio

    (width, height), bands = raster.cell, np.stack(list(layers.values()))[:, ::-1]
    corner = rasterio.Affine(width, 0, raster.x[0] - width / 2, 0, -height, raster.y[-1] + height / 2)
    shape = dict(zip(("count", "height", "width"), bands.shape, strict=True))
    settings = {"dtype": "float64", "nodata": np.nan, "compress": "deflate", "crs": crs, "transform": corner}
    with atomic_path(path) as temporary, rasterio.open(temporary, "w", "GTiff", **shape, **settings) as file:
        file.write(bands)
        file.descriptions = tuple(layers)
