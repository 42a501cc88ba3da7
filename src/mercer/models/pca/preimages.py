"""Pre-images: the point x whose k(·, x) lies nearest to a given function g, by minimising k(x, x) − 2 g(x)."""

from typing import Any

import numpy as np
from scipy.spatial.distance import cdist

from mercer.engine.threads import spans
from mercer.inputs import Array
from mercer.kernels.radial import Radial
from mercer.kernels.scales import column_scales
from mercer.linalg.descent import minimise_rows
from mercer.spaces.functions import Expansion

_MOST_STARTS = 4000


def nearest_points(functions: Expansion, mixtures: Array) -> Array:
    """One point for each row of `mixtures`, which combines the targets of `functions` into its g."""
    kernel, starts = functions.kernel, functions.points[:: len(functions.points) // _MOST_STARTS + 1]
    at_starts, sizes = functions.at(starts), kernel.gram(starts).diagonal()
    # Steps are counted in each column's spread, which makes them free of units. A constant column stays put.
    scales = column_scales(starts)[0] * (np.ptp(functions.points, axis=0) > 0)
    scales[[*functions.schema.objects, *kernel.discrete_columns()]] = 0.0
    unit, smooth = sizes.mean() or 1.0, isinstance(kernel, Radial) and kernel.derivative_order >= 1

    def solve(mixed: Array) -> Array:
        first = starts[np.argmin(sizes - 2 * mixed @ at_starts.T, axis=1)]

        def misfit(moves: Array, rows: Array) -> Array:
            X = first[rows] + moves * scales
            return (kernel.gram(X).diagonal() - 2 * np.sum(functions.at(X) * mixed[rows], axis=1)) / unit

        def gradient(moves: Array, rows: Array) -> Array:
            return -2 * _radial_gradients(functions, first[rows] + moves * scales, mixed[rows]) * scales / unit

        return first + minimise_rows(misfit, first.shape, gradient if smooth else None) * scales

    batch = max(min(1024, 2**22 // len(scales) ** 2), 1)
    return np.concatenate([starts[:0], *(solve(mixtures[rows]) for rows in spans(len(mixtures), batch))])


def _radial_gradients(functions: Expansion, X: Array, mixtures: Array) -> Array:
    """∇g at each row, for that row's own g. All columns together cost as little as two values."""
    kernel: Any = functions.kernel
    here, total = kernel.embed(X), 0.0
    for part in spans(len(functions.points), 1024):
        there = kernel.embed(functions.points[part])
        r2 = cdist(here, there, "sqeuclidean")
        pulls = (kernel.formula(r2)[1] if kernel.formula else kernel.slope(r2)) * (mixtures @ functions.weights[part].T)
        total += pulls.sum(axis=1, keepdims=True) * here - pulls @ there
    return 2 * kernel.variance * total @ kernel.tangents(X, np.eye(X.shape[1])).T
