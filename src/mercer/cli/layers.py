"""Write values on a raster as pictures and GeoTIFF files."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from mercer.cli.outputs import Outputs
from mercer.inputs import Array, warn
from mercer.io.rasters import Raster, write_geotiff


def write_layers(
    outputs: Outputs,
    raster: Raster,
    layers: Mapping[str, Array],
    names: list[str],
    crs: Any,
    sites: Array | None = None,
    degrees: bool = False,
    log: bool = False,
) -> None:
    """The pictures and GeoTIFF files that are wanted."""
    stretch = 1 / np.cos(np.radians(min(abs(raster.y.mean()), 80))) if degrees else 1.0

    def panel(label: str, ax: Any) -> None:
        from mercer import plot

        colours = "magma" if label.endswith("_sd") else "viridis"
        plot.surface(raster.x, raster.y, layers[label], ax=ax, label=label, sites=sites, cmap=colours, log=log)
        ax.set(xlabel=plot.plain(names[0]), ylabel=plot.plain(names[1]), aspect=stretch)

    tallness = stretch * len(raster.y) * raster.cell[1] / (len(raster.x) * raster.cell[0])
    outputs.picture([partial(panel, label) for label in layers], (6, float(np.clip(4.2 * tallness + 0.7, 2.5, 7))))
    if outputs.of("GeoTIFF") and crs is None:
        warn("The GeoTIFF names no coordinate system, so a GIS cannot place it. Give --crs.")
    outputs.write("GeoTIFF", lambda path: write_geotiff(path, raster, layers, crs))
