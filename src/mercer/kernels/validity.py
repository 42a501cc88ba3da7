"""Find where a user's radial profile is positive definite, so that learning stays there."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
from scipy.spatial.distance import pdist, squareform

from mercer.inputs import Array
from mercer.kernels.parameters import Free

_POINTS, _EXTENTS = 64, (0.5, 2.0, 6.0, 20.0)  # in length scales
_TRIALS, _HALVINGS = 9, 14
_ROUNDING = 1e-10


def kept_valid(free: Free, profile_at: Callable[[float], Callable[[Array], Any]], width: int) -> Free:
    """The parameter, within the nearest stretch of values whose profile passes on trial points in `width` columns."""
    side = max(round(_POINTS ** (1 / width)), 2)
    lattice = np.column_stack(np.unravel_index(np.arange(side ** min(width, 6)), (side,) * min(width, 6)))
    layouts = np.linspace(0, 1, _POINTS)[:, None], lattice / side, np.random.default_rng(0).random((_POINTS, width))
    distances = [extent * squareform(pdist(points)) for points in layouts for extent in _EXTENTS]

    def passes(value: float) -> bool:
        with np.errstate(all="ignore"):
            matrices = map(profile_at(value), distances)
            return all(np.isfinite(one).all() and np.linalg.eigvalsh(one)[0] > -_ROUNDING for one in matrices)

    def edge(inside: float, end: float) -> float:
        for outside in np.geomspace(inside, end, _TRIALS)[1:]:
            if not passes(outside):
                break
            inside = outside
        else:
            return end
        for _ in range(_HALVINGS):
            middle = np.sqrt(inside * outside)
            inside, outside = (middle, outside) if passes(middle) else (inside, middle)
        return float(inside)

    starts = sorted(np.geomspace(free.lower, free.upper, 2 * _TRIALS), key=lambda one: abs(np.log(one / free.start)))
    if (start := next(filter(passes, [free.start, *starts]), None)) is None:
        return free  # another parameter may be to blame
    return replace(free, start=float(start), lower=edge(start, free.lower), upper=edge(start, free.upper))
