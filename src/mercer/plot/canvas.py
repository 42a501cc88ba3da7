"""What all pictures share: axes, labels, dots and keys."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from mercer.inputs import Array, as_targets

INK, GUIDE = "0.15", "0.55"
_MOST_VECTOR_DOTS = 2000


def plain(text: object) -> str:
    """Text that Matplotlib shows as it is, and does not read as mathematics between dollar signs."""
    return "".join(letter if letter.isprintable() else " " for letter in str(text)).replace("$", r"\$")


def axes_for(ax: Axes | None, projection: str | None = None) -> Any:
    if ax is None:
        from matplotlib import pyplot  # which chooses a window system

        return pyplot.figure(layout="constrained").add_subplot(projection=projection)
    if projection == "3d" and ax.name != projection:
        raise ValueError('This picture needs axes in three dimensions: figure.add_subplot(projection="3d").')
    return ax


def name_of(values: Any, otherwise: str = "") -> str:
    name = getattr(values, "name", None)
    return name if name and isinstance(name, str) else otherwise


def one_a_row(values: Any, rows: int, name: str) -> Array:
    numbers = as_targets(values, rows, name, "the plot")
    if numbers.size != rows:
        raise ValueError(f"{name} must be one column, but its shape is {numbers.shape}. Plot a column at a time.")
    return numbers.ravel()


def dots(ax: Axes, x: Any, y: Any, *, crowd: int | None = None, **style: Any) -> Any:
    """Smaller and fainter as the `crowd` grows, so that its density shows."""
    count = max(crowd or len(x), 1)
    size, alpha = np.clip(250 / np.sqrt(count), 1.0, 18.0), np.clip(30 / np.sqrt(count), 0.2, 0.85)
    usual = {"s": size, "alpha": alpha, "linewidths": 0, "rasterized": count > _MOST_VECTOR_DOTS}
    return ax.scatter(x, y, **usual | style)


def palette(count: int) -> Array:
    """A colour for each class."""
    if count <= 20:
        return colormaps["tab10" if count <= 10 else "tab20"](np.arange(count))
    return colormaps["turbo"](np.linspace(0, 1, count))


def key(ax: Axes, handles: Sequence[Any], labels: Sequence[object], **style: Any) -> None:
    # Matplotlib would leave out a label that starts with an underscore.
    legend = ax.legend(handles, [" "] * len(handles), fontsize="small", frameon=False, **style)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(plain(label))


def colour_bar(ax: Any, drawn: Any, label: str | None, **style: Any) -> Any:
    """As tall as the axes are, whatever their aspect."""
    where = style or {"cax": ax.inset_axes((1.03, 0, 0.04, 1))}
    bar = ax.figure.colorbar(drawn, ax=ax, label=plain(label or ""), **where)
    bar.solids.set_alpha(1)
    return bar


def tidy_ticks(ax: Axes, *columns: Array) -> None:
    """Short dates, and long numbers such as map coordinates in full."""
    for axis, values in zip((ax.xaxis, ax.yaxis), columns, strict=False):
        if values.dtype.kind == "M":
            axis.set_major_locator(locator := AutoDateLocator(maxticks=8))
            axis.set_major_formatter(ConciseDateFormatter(locator))
        elif values.size and np.abs(values).max() >= 1e4:
            ax.ticklabel_format(axis=axis.axis_name, useOffset=False, scilimits=(-4, 8))  # type: ignore
            axis.get_major_locator().set_params(nbins=4)  # type: ignore[call-arg]
