"""Values as colours: over a plane, the sphere or a mesh."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.ticker import LogLocator, StrMethodFormatter
from mpl_toolkits.mplot3d.art3d import Line3DCollection
from scipy.spatial import KDTree

from mercer.domains import Mesh, Sphere
from mercer.domains.base import tensor_points
from mercer.inputs import Array, Column, as_points
from mercer.models.gp.box_cox import BoxCoxGP
from mercer.plot.canvas import INK, axes_for, colour_bar, dots, one_a_row, plain, tidy_ticks
from mercer.plot.sections import Section
from mercer.stats.intervals import predicts_sd

_MOST_SITES = 5000  # more would hide the map
_MOST_STRETCH = 4  # sides that differ by more are taken to be in different units
_WIDE_RATIO = 10


def maps(
    model: Any, X: Any, *, columns: Sequence[Column] | None = None, steps: int = 120, axes: Sequence[Axes] | None = None
) -> list[Axes]:
    """A fitted regressor's mean around the sites X and, if it has one, its sd, on an axes each.

    With more than two inputs, `columns` picks two, and the rest are held at their medians.
    """
    plane, target = Section(model, X, columns, 2, steps, 0.03), (getattr(model, "target_names_", None) or [""])[0]
    layers = model.predict(plane.rows, return_std=True) if predicts_sd(model) else [model.predict(plane.rows)]
    if axes is None:
        from matplotlib import pyplot

        axes = pyplot.subplots(1, len(layers), figsize=(5 * len(layers), 4), layout="constrained", squeeze=False)[1][0]
    for ax, layer, name, colours in zip(axes, layers, ("mean", "sd"), ("viridis", "magma"), strict=False):
        image = plane.image(one_a_row(layer, len(plane.rows), "The target"))
        label = name + f" of {target}" * bool(target)
        surface(plane.axes[0], plane.axes[1], image, label=label, cmap=colours, log=isinstance(model, BoxCoxGP), ax=ax)
        _mark(ax, *plane.sites)
        ax.set(xlabel=plain(plane.names[0]), ylabel=plain(plane.names[1]))
    return list(axes)


def surface(
    x: Any,
    y: Any,
    values: Any,
    *,
    label: str | None = None,
    sites: Any = None,
    cmap: str = "viridis",
    log: bool = False,
    ax: Axes | None = None,
) -> Axes:
    """A grid of `values`, with a row for each `y` and a column for each `x`. NaN is blank, and `sites` are dots.

    With `log`, positive values that differ more than tenfold get a logarithmic colour scale.
    """
    across, up, image = np.asarray(x), np.asarray(y), np.asarray(values, float)
    if image.shape != (len(up), len(across)):
        raise ValueError(
            f"values must have a row for each y and a column for each x, {len(up), len(across)}, but its shape is "
            f"{image.shape}. Values on a Grid need reshape(grid.shape).T."
        )
    ax = axes_for(ax)
    norm = "log" if log and 0 < _WIDE_RATIO * np.nanmin(image) < np.nanmax(image) else None
    drawn = ax.pcolormesh(across, up, image, shading="nearest", cmap=cmap, norm=norm, rasterized=True)
    bar = colour_bar(ax, drawn, label)
    if norm:
        few = np.nanmax(image) < _WIDE_RATIO**3 * np.nanmin(image)
        bar.locator, bar.formatter = LogLocator(subs=(1, 2, 5) if few else (1,)), StrMethodFormatter("{x:g}")
        bar.minorticks_off()
    ax.set(xlim=ax.get_xlim(), ylim=ax.get_ylim())
    if sites is not None:
        _mark(ax, *np.asarray(sites).T)
    frame(ax, across, up)
    return ax


def sphere(
    values: Any, points: Any = None, *, label: str | None = None, cmap: str = "viridis", ax: Axes | None = None
) -> Axes:
    """A field on the sphere, in Mollweide's projection unless `ax` has another.

    `values` is a function of rows of (longitude, latitude) in degrees, such as a model's `predict`. Or it is a value
    at each of `points`, which are in degrees or (x, y, z), and each place takes that of the nearest.
    """
    lon, lat = np.linspace(-180, 180, 241), np.linspace(-90, 90, 121)
    cells = tensor_points([(lon[1:] + lon[:-1]) / 2, (lat[1:] + lat[:-1]) / 2])
    if callable(values):
        found = one_a_row(values(cells), len(cells), "The function's result")
    elif points is None:
        raise ValueError("Give the points at which the values lie, or a function of (longitude, latitude).")
    else:
        sites, unit = as_points(points)[0], Sphere()
        directions = sites / np.linalg.norm(sites, axis=1, keepdims=True) if sites.shape[1] == 3 else sites
        nearest = KDTree(unit.coordinates(directions)).query(unit.coordinates(cells))[1]
        found = one_a_row(values, len(sites), "values")[nearest]
    ax = axes_for(ax, "mollweide")
    edges = (lon, lat) if ax.name == "rectilinear" else (np.radians(lon), np.radians(lat))
    drawn = ax.pcolormesh(*edges, found.reshape(len(lon) - 1, -1).T, cmap=cmap, rasterized=True)
    if ax.name != "rectilinear":
        ax.set_xticklabels([])
        ax.tick_params(labelsize="x-small")
        ax.grid(color="white", alpha=0.3, linewidth=0.5)
    colour_bar(ax, drawn, label, location="bottom", shrink=0.6, pad=0.04)
    return ax


def mesh(domain: Mesh, values: Any, *, label: str | None = None, cmap: str = "viridis", ax: Axes | None = None) -> Axes:
    """A field on a mesh, from a value at each vertex or a function of points. In space, `ax` is three-dimensional."""
    vertices, faces = domain.vertices, domain.faces
    if vertices.shape[1] not in (2, 3):
        raise ValueError(f"A mesh is drawn in 2 or 3 dimensions, not {vertices.shape[1]}. For a line, use plot.draws.")
    found = one_a_row(values(vertices) if callable(values) else values, len(vertices), "values")
    solid = vertices.shape[1] == 3
    axes = axes_for(ax, "3d" if solid else None)
    if domain.dimension == 1:
        drawn = (Line3DCollection if solid else LineCollection)(list(vertices[faces]), linewidths=3)
        axes.add_collection(drawn)
        axes.plot(*vertices.T, linestyle="none")  # for the limits
    elif solid:
        drawn = axes.plot_trisurf(*vertices.T, triangles=faces, cmap=cmap, antialiased=False)
    else:
        drawn = axes.tripcolor(*vertices.T, faces, found, shading="gouraud")
    colours = found if domain.dimension == 2 and not solid else found[faces].mean(axis=1)
    drawn.set(array=colours, cmap=cmap, clim=(found.min(), found.max()), rasterized=True)
    axes.set_aspect("equal")
    if solid:
        axes.set_box_aspect(axes.get_box_aspect(), zoom=1.3)
        axes.set_axis_off()
    colour_bar(axes, drawn, label, **{"shrink": 0.6} if solid else {})
    return axes


def frame(ax: Axes, x: Array, y: Array) -> None:
    """True to scale, if the two axes could be a map's."""
    if "M" not in (x.dtype.kind, y.dtype.kind) and np.ptp(x) / _MOST_STRETCH < np.ptp(y) < np.ptp(x) * _MOST_STRETCH:
        ax.set_aspect("equal")
    tidy_ticks(ax, x, y)


def _mark(ax: Axes, x: Array, y: Array) -> None:
    if len(x) <= _MOST_SITES:
        outline = {"edgecolors": INK, "linewidths": 0.3 if len(x) < 1000 else 0}
        dots(ax, x, y, crowd=len(x) ** 2 // 20, color="white", alpha=0.85, **outline)
