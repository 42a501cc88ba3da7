"""Pictures along one axis: fits with their bands, draws and variograms."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes

from mercer.inputs import Array, Column, as_points, as_row_values, as_targets
from mercer.kernels import Kernel
from mercer.kernels.given import show
from mercer.plot.canvas import INK, axes_for, dots, key, name_of, one_a_row, palette, plain, tidy_ticks
from mercer.plot.sections import Section
from mercer.stats.intervals import central_intervals, normal_intervals, predicts_sd
from mercer.stats.variograms import Variogram


def fit(
    model: Any,
    X: Any,
    y: Any = None,
    *,
    column: Column | None = None,
    level: float = 0.95,
    margin: float = 0.0,
    ax: Axes | None = None,
) -> Axes:
    """A fitted regressor's mean over the range of X, its interval for new observations if it has one, and the data.

    With several inputs, `column` picks one, and the rest are held at their medians. `margin` reaches beyond the data,
    as a share of their range.
    """
    line = Section(model, X, column, 1, 1000, margin)
    mean = one_a_row(model.predict(line.rows), len(line.rows), "The target")
    ends = central_intervals(model, line.rows, [level]).reshape(2, -1) if predicts_sd(model) else None
    data = None if y is None else (line.sites[0], one_a_row(y, len(line.points), "y"))
    ax = _banded(axes_for(ax), line.axes[0], mean, ends, level, data)
    target = name_of(y, (getattr(model, "target_names_", None) or [""])[0])
    ax.set(xlabel=plain(line.names[0]), ylabel=plain(target))
    return ax


def band(
    x: Any,
    mean: Any,
    sd: Any = None,
    *,
    ends: Any = None,
    level: float = 0.95,
    data: tuple[Any, Any] | None = None,
    label: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """A mean along numbers or dates `x`, with the Gaussian interval of `sd` or the (lower, upper) `ends` of another.

    `data` is the observations' (x, y).
    """
    if (sd is None) == (ends is None):
        raise ValueError("Give either sd or ends.")
    along = _as_axis(x)
    centre, order = one_a_row(mean, len(along), "mean"), np.argsort(along)
    if ends is None:
        ends = normal_intervals(centre, as_row_values(sd, len(along), "sd"), [level])[0]
    ends = np.array([one_a_row(end, len(along), "Each of the ends") for end in ends])
    seen = data and (_as_axis(data[0]), one_a_row(data[1], len(data[0]), "The data's y"))
    ax = _banded(axes_for(ax), along[order], centre[order], ends[:, order], level, seen)
    ax.set(xlabel=plain(name_of(x)), ylabel=plain(label or ""))
    return ax


def draws(x: Any, samples: Any, *, label: str | None = None, ax: Axes | None = None) -> Axes:
    """A line along `x` for each row of `samples`, as `sample` returns them."""
    along = _as_axis(x)
    lines, order = as_targets(np.transpose(samples), len(along), "Each draw", "x"), np.argsort(along)
    ax, count = axes_for(ax), lines.size // max(len(along), 1)
    crowded: dict[str, Any] = {"color": "C0", "alpha": max(5 / count, 0.05)} if count > 10 else {}
    ax.plot(along[order], lines[order], linewidth=1, **crowded)
    ax.set(xlabel=plain(name_of(x)), ylabel=plain(label or ""))
    tidy_ticks(ax, along)
    return ax


def variogram(
    variogram: Variogram, kernel: Kernel | None = None, noise: float = 0.0, *, ax: Axes | None = None
) -> Axes:
    """An empirical variogram, whose dots grow with their pairs, and the curve of a kernel and nugget."""
    farthest = 1.05 * variogram.distances.max() or 1.0
    smooth = variogram.along(np.linspace(farthest / 1000, farthest, 200))
    curve = None if kernel is None else smooth.expected(kernel, noise)
    names, smooth_names = _direction_names(variogram), _direction_names(smooth)
    ax, directions, handles = axes_for(ax), list(dict.fromkeys(names)), []
    sizes = 10 + 60 * variogram.pairs / variogram.pairs.max()
    for name, colour in zip(directions, palette(len(directions)), strict=True):
        own, along = names == name, smooth_names == name
        handles.append(ax.scatter(variogram.distances[own], variogram.semivariances[own], sizes[own], color=colour))
        if curve is not None:
            ax.plot(smooth.distances[along], curve[along], color=colour)
    if variogram.directions is not None:
        key(ax, handles, directions, title="direction")
    ax.set(xlabel="distance" + " (km)" * variogram.lonlat, ylabel="semivariance", xlim=(0, farthest), ylim=(0, None))
    return ax


def _direction_names(variogram: Variogram) -> Array:
    if variogram.directions is None:
        return np.full(len(variogram.distances), "")
    return np.array([show(one, 4) if np.ndim(one) else f"{one:g}°" for one in variogram.directions])


def _as_axis(x: Any) -> Array:
    points, schema = as_points(np.asarray(x)[:, None] if np.ndim(x) == 1 else np.asarray(x))
    if schema.width != 1:
        raise ValueError(f"x must be one column of numbers or dates, but it has {schema.width}.")
    return schema.column(points[:, 0], 0)


def _banded(ax: Axes, x: Array, mean: Array, ends: Array | None, level: float, data: Any) -> Axes:
    (line,) = ax.plot(x, mean, linewidth=1.5, zorder=3)
    drawn: dict[str, Any] = {"mean": line}
    if ends is not None:
        shaded = ax.fill_between(x, ends[0], ends[1], color=line.get_color(), alpha=0.25, linewidth=0)
        drawn[f"{100 * level:g} % interval"] = shaded
    if data:
        drawn["data"] = dots(ax, *data, color=INK, zorder=2)
    key(ax, list(drawn.values()), list(drawn), loc="best")
    tidy_ticks(ax, x)
    return ax
