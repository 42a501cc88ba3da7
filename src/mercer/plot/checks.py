"""Predictions against what was observed. Give these held-out predictions: a model flatters its training rows."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import PercentFormatter
from scipy.stats import binom
from sklearn.metrics import confusion_matrix
from sklearn.utils.multiclass import unique_labels

from mercer.inputs import Array, as_row_values, as_targets
from mercer.plot.canvas import GUIDE, INK, axes_for, colour_bar, dots, key, name_of, one_a_row, plain
from mercer.stats.intervals import normal_intervals

LEVELS = (0.1, 0.3, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99)
_MOST_WRITTEN_CLASSES, _MOST_NAMED_CLASSES, _LONGEST_NAME = 10, 40, 20


def agreement(y: Any, mean: Any, *, ax: Axes | None = None) -> Axes:
    """Observations against their predictions, and the diagonal on which they would agree."""
    observed, predicted = _paired(y, mean)
    ax = axes_for(ax)
    dots(ax, predicted, observed)
    ax.axline((observed[0], observed[0]), slope=1, color=GUIDE, linewidth=1)
    ax.set(xlabel=plain(f"predicted {name_of(y)}"), ylabel=plain(f"observed {name_of(y)}"))
    return ax


def residuals(y: Any, mean: Any, sd: Any = None, *, ax: Axes | None = None) -> Axes:
    """Errors against predictions. With `sd` they are in sds, and 95 % should lie between the dashed lines."""
    observed, predicted = _paired(y, mean)
    spread = np.ones(len(observed)) if sd is None else as_row_values(sd, len(observed), "sd")
    ax = axes_for(ax)
    dots(ax, predicted, (observed - predicted) / np.where(spread > 0, spread, np.nan))
    for height in (0,) if sd is None else (0, -1.96, 1.96):
        ax.axhline(height, color=GUIDE, linewidth=1, linestyle="--" if height else "-")
    ax.set(xlabel=plain(f"predicted {name_of(y)}"), ylabel="observed − predicted" + ", in sds" * (sd is not None))
    return ax


def calibration(y: Any, mean: Any, sd: Any, *, ax: Axes | None = None) -> Axes:
    """How often Gaussian intervals hold the observation. Below the diagonal, the sds are too small."""
    observed, predicted = _paired(y, mean)
    return coverage(observed, normal_intervals(predicted, as_row_values(sd, len(observed), "sd"), LEVELS), ax=ax)


def coverage(y: Array, ends: Array, *, ax: Axes | None = None) -> Axes:
    """`calibration` for any intervals, whose `ends` are (LEVELS, 2, rows)."""
    levels, ax = np.linspace(0, 1, 101), axes_for(ax)
    low, high = np.array(binom.interval(0.95, len(y), levels)) / len(y)
    chance = ax.fill_between(levels, low, high, color=GUIDE, alpha=0.25, linewidth=0)
    (line,) = ax.plot(LEVELS, shares_inside(y, ends), marker="o", markersize=4)
    key(ax, [line, chance], ["observed", "where honest intervals fall"], loc="upper left")
    return _shares(ax, "level of the interval", "observations inside it")


def shares_inside(y: Array, ends: Array) -> Array:
    return np.mean((ends[:, 0] <= y) & (y <= ends[:, 1]), axis=1)


def reliability(y: Any, probabilities: Any, classes: Any, *, ax: Axes | None = None) -> Axes:
    """A classifier's calibration: how often what it gives each probability comes true, with 95 % error bars.

    `probabilities` has a column for each of `classes`. With more than two, it is the likeliest class that is judged.
    """
    chances, known = as_targets(probabilities, len(y), "probabilities", "y"), np.asarray(classes)
    if chances.shape[1:] != known.shape or not len(y) or chances.min() < 0 or chances.max() > 1:
        raise ValueError(f"probabilities must lie from 0 to 1, in a column for each of the {len(known)} classes.")
    judged = chances.argmax(axis=1) if len(known) > 2 else np.full(len(y), len(known) - 1)
    stated, true = chances[np.arange(len(y)), judged], np.ravel(y) == known[judged]
    bins = 10 if len(y) >= 300 else 5
    _, place, counts = np.unique(np.minimum(stated * bins // 1, bins - 1), return_inverse=True, return_counts=True)
    said, found = np.bincount(place, stated) / counts, np.bincount(place, true) / counts
    # Wilson's interval keeps a width where a bin is all true or all false.
    pull = 1.96**2 / counts
    middle, half = (found + pull / 2) / (1 + pull), np.sqrt(pull * found * (1 - found) + pull**2 / 4) / (1 + pull)
    ax = axes_for(ax)
    (line,) = ax.plot(said, found, marker="o", markersize=4, clip_on=False)
    ax.vlines(said, middle - half, middle + half, color=line.get_color(), linewidth=1, alpha=0.6)
    subject = "the likeliest class" if len(known) > 2 else plain(known[-1])
    return _shares(ax, f"probability given to {subject}", "how often it came true")


def confusion(y: Any, predicted: Any, *, ax: Axes | None = None) -> Axes:
    """The counts of each true class by predicted class, shaded by their share of the true one."""
    classes = unique_labels(y, predicted)
    counts = confusion_matrix(y, predicted, labels=classes)
    shares, ax = counts / np.maximum(counts.sum(axis=1, keepdims=True), 1), axes_for(ax)
    drawn = ax.imshow(shares, cmap="Blues", vmin=0, vmax=1, interpolation="nearest")
    if len(classes) <= _MOST_WRITTEN_CLASSES:
        for (row, column), count in np.ndenumerate(counts):
            colour = "white" if shares[row, column] > 0.5 else INK
            ax.text(column, row, f"{count:,}", ha="center", va="center", color=colour, fontsize="small")
    else:
        colour_bar(ax, drawn, "share of the true class")
    names = [plain(_shortened(str(label))) for label in classes] * (len(classes) <= _MOST_NAMED_CLASSES)
    slanted: dict[str, Any] = {"rotation": 45, "ha": "right"} if sum(map(len, names)) > 30 else {}
    ax.set_xticks(range(len(names)), names, fontsize="small", **slanted)
    ax.set_yticks(range(len(names)), names, fontsize="small")
    ax.set(xlabel=plain(f"predicted {name_of(y)}"), ylabel=plain(f"true {name_of(y)}"))
    return ax


def _shortened(name: str) -> str:
    return name if len(name) <= _LONGEST_NAME else name[: _LONGEST_NAME - 1] + "…"


def _paired(y: Any, mean: Any) -> tuple[Array, Array]:
    if not len(y):
        raise ValueError("y is empty, so there is nothing to plot.")
    return one_a_row(y, len(y), "y"), one_a_row(mean, len(y), "mean")


def _shares(ax: Axes, across: str, up: str) -> Axes:
    ax.axline((0, 0), slope=1, color=GUIDE, linewidth=1, zorder=1)
    ax.set(xlim=(0, 1), ylim=(0, 1), xlabel=across, ylabel=up)
    for axis in (ax.xaxis, ax.yaxis):
        axis.set_major_formatter(PercentFormatter(1, decimals=0, symbol=" %"))
    return ax
