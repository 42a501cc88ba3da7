"""Points coloured by class: among a classifier's regions, or in a plane of components."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.lines import Line2D

from mercer.inputs import Array, Column, as_points
from mercer.plot.canvas import INK, axes_for, colour_bar, dots, key, name_of, palette, plain
from mercer.plot.sections import Section
from mercer.plot.surfaces import frame

_MOST_KEYS, _MOST_NUMBERED_CLASSES = 30, 12


def decision_regions(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    columns: Sequence[Column] | None = None,
    steps: int = 200,
    ax: Axes | None = None,
) -> Axes:
    """The class that a fitted classifier or novelty detector gives each place around X, and the rows' own.

    With more than two inputs, `columns` picks two, and the rest are held at their medians.
    """
    plane = Section(model, X, columns, 2, steps, 0.08)
    own = np.empty(0) if y is None else _as_labels(y, len(plane.points))
    codes, classes = pd.factorize(np.array([*model.predict(plane.rows), *own], object), sort=True)
    ax, colours = axes_for(ax), palette(len(classes))
    tints = ListedColormap(0.7 + 0.3 * colours)
    regions = plane.image(codes[: len(plane.rows)])
    ax.pcolormesh(*plane.axes, regions, cmap=tints, vmin=-0.5, vmax=len(classes) - 0.5, rasterized=True)
    dots(ax, *plane.sites, color=INK if y is None else colours[codes[len(plane.rows) :]])
    _class_key(ax, classes, colours, name_of(y))
    ax.set(xlabel=plain(plane.names[0]), ylabel=plain(plane.names[1]))
    frame(ax, *plane.axes)
    return ax


def components(scores: Any, *, labels: Any = None, ax: Axes | None = None) -> Axes:
    """The first two columns of `scores`, such as `KernelPCA.transform` gives, coloured by classes or by numbers."""
    points = as_points(scores)[0]
    if points.shape[1] < 2:
        raise ValueError("A plot of components needs two of them. Fit with n_components=2 or more.")
    own = None if labels is None else pd.Series(_as_labels(labels, len(points))).infer_objects()
    ax, (x, y) = axes_for(ax), points[:, :2].T
    if own is None:
        dots(ax, x, y)
    elif own.dtype.kind in "iuf" and own.nunique() > _MOST_NUMBERED_CLASSES:
        colour_bar(ax, dots(ax, x, y, c=own), name_of(labels))
    else:
        codes, classes = pd.factorize(own, sort=True, use_na_sentinel=False)
        dots(ax, x, y, color=palette(len(classes))[codes])
        _class_key(ax, classes, palette(len(classes)), name_of(labels))
    ax.set(xlabel="component 1", ylabel="component 2")
    return ax


def _as_labels(labels: Any, rows: int) -> Array:
    if np.shape(labels) not in ((rows,), (rows, 1)):
        raise ValueError(f"There must be one label for each of the {rows} rows, but their shape is {np.shape(labels)}.")
    return np.asarray(labels, object).ravel()


def _class_key(ax: Axes, classes: Any, colours: Array, title: str) -> None:
    if len(classes) <= _MOST_KEYS:
        handles = [Line2D([], [], marker="o", linestyle="none", color=colour) for colour in colours]
        beside = {"loc": "upper left", "bbox_to_anchor": (1, 1), "ncols": 1 + (len(classes) > 15)}
        key(ax, handles, list(classes), title=plain(title), **beside)
