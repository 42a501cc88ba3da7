"""A stationary kernel as a cosine series on an interval."""

from typing import Any

import numpy as np

from mercer.engine.waves import wave_sums
from mercer.inputs import Array, Schema

_PANELS, _NODES = 2048, 8


def fourier_coefficients(kernel: Any, interval: Any, n: int) -> Array:
    """See `Kernel.fourier_coefficients`."""
    length = getattr(interval, "measure", None) or (np.ptp(interval) if np.shape(interval) == (2,) else interval)
    if np.ndim(length) or not 0 < length < np.inf:
        raise ValueError(f"interval must be an Interval, its two ends or its length, not {interval!r}.")
    if not isinstance(n, int | np.integer) or n < 1:
        raise ValueError(f"n must be a positive whole number of coefficients, not {n!r}.")
    named = {one for leaf in kernel.leaves() if leaf.columns is not None for one in np.ravel(leaf.columns).tolist()}
    if not kernel.stationary or len(named) > 1:
        raise ValueError(f"Only a stationary kernel on one column has Fourier coefficients, and {kernel} is not one.")
    origin = np.zeros((1, 1))
    on_line = kernel.map_leaves(lambda leaf: leaf.having(columns=None)).bind(Schema(None, (False,)), origin)
    # Panels shrink towards 0, where the kernel may have a cusp, or be much narrower than the interval.
    even = np.linspace(0, 0.5, max(n, _PANELS) + 1)
    edges = np.concatenate([[0.0], np.geomspace(1e-14, even[8], 256)[:-1], even[8:]])
    nodes, weights = np.polynomial.legendre.leggauss(_NODES)
    half = np.diff(edges)[:, None] / 2
    shares = (edges[:-1, None] + half * (nodes + 1)).reshape(-1, 1)
    masses = 4 * (half * weights).reshape(-1, 1) * on_line.gram(length * shares, origin).dense()
    sums = wave_sums(np.arange(float(n))[:, None], 2 * np.pi * shares, np.vstack([masses, 0 * masses]))[:, 0]
    return sums / np.append(2, np.ones(n - 1))
