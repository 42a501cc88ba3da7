"""The distinct values of a column of categories, for kernels that keep a parameter for each."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from mercer.inputs import Array
from mercer.objects import Collection, objects_of


def levels_of(column: Array, coded: bool) -> list[Any]:
    """In sorted order: the texts that codes stand for, or the numbers themselves."""
    distinct = np.unique(column)
    return sorted(objects_of(distinct)) if coded else distinct.tolist()


def level_places(column: Array, levels: Sequence[Any], coded: bool, owner: str) -> Array:
    """Where each entry is among the levels."""
    codes = Collection.read(list(levels), "text", owner)[0] if coded else np.asarray(levels, float)
    matches = column[:, None] == codes
    if not (known := matches.any(axis=1)).all():
        raise ValueError(
            f"{owner} knows only {list(levels)!r:.200}, and so nothing of {levels_of(column[~known], coded)[0]!r}. "
            "Check the spelling, or fit with some rows of it."
        )
    return matches.argmax(axis=1) if len(column) else np.empty(0, int)


def variances_by_level(y: Array, places: Array, count: int) -> Array:
    """Of y within each level, which may have units of its own. One with no spread gets that of all."""
    sizes = np.maximum(np.bincount(places, minlength=count), 1)
    deviations = y - (np.bincount(places, y, count) / sizes)[places]
    variances = np.bincount(places, deviations**2, count) / sizes
    return np.where(variances > 0, variances, np.mean(deviations**2) or 1.0)
