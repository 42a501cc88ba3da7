"""Spectra that have no closed form, by quadrature: cosine series on an interval, and transforms of radial profiles."""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np
from scipy.special import erfc, gamma, gammaln, jv

from mercer.engine.waves import wave_sums
from mercer.inputs import Array, Schema, as_count

_PANELS = 2048
_MOST_HANKEL_WIDTH = 8


class SpectrumOutOfReach(ValueError):
    """The kernel has a spectrum, but it cannot be computed."""


def fourier_coefficients(kernel: Any, interval: Any, n: int) -> Array:
    """See `Kernel.fourier_coefficients`."""
    length = getattr(interval, "measure", None) or (np.ptp(interval) if np.shape(interval) == (2,) else interval)
    if np.ndim(length) or not 0 < length < np.inf:
        raise ValueError(f"interval must be an Interval, its two ends or its length, not {interval!r}.")
    n = as_count(n, "n, the number of coefficients,")
    named = {one for leaf in kernel.leaves() if leaf.columns is not None for one in np.ravel(leaf.columns).tolist()}
    if not kernel.stationary or len(named) > 1:
        raise ValueError(f"Only a stationary kernel on one column has Fourier coefficients, and {kernel} is not one.")
    origin = np.zeros((1, 1))
    on_line = kernel.map_leaves(lambda leaf: leaf.having(columns=None)).bind(Schema.numeric(1), origin)
    # Panels shrink towards 0, where the kernel may have a cusp, or be much narrower than the interval.
    even = np.linspace(0, 0.5, max(n, _PANELS) + 1)
    edges = np.concatenate([[0.0], np.geomspace(1e-14, even[8], 256)[:-1], even[8:]])
    shares, weights = (part[:, None] for part in _gauss_rule(edges))
    masses = 4 * weights * on_line.gram(length * shares, origin).dense()
    sums = wave_sums(np.arange(float(n))[:, None], 2 * np.pi * shares, np.vstack([masses, 0 * masses]))[:, 0]
    return sums / np.append(2, np.ones(n - 1))


def gamma_rule(shape: float, power: float = 0.0) -> tuple[Array, Array]:
    """Nodes and weights for means of f(g) / g^power, where g is a gamma variable of this shape and of mean 1."""
    reach = 9 / np.sqrt(shape)
    lowest, step = min(reach + 40 / max(shape - power, 1e-3), 80), 0.2 / np.sqrt(1 + shape / 2)
    logs = np.arange(-lowest, np.log1p(reach + 45 / shape), step)
    weights = step * np.exp(shape * (np.log(shape) + logs - np.exp(logs)) - gammaln(shape))
    return np.exp(logs), np.maximum(weights, 1e-300)


def hankel_density(profile: Callable[[Array], Array], sizes: Array, width: int) -> Array:
    """The spectral density of any radial profile, at frequencies of these sizes."""
    sizes = np.maximum(sizes, 1e-6)
    return _hankel(profile, sizes, width, width / 2, width / 2 - 1) / (np.sqrt(2 * np.pi) * sizes) ** width


def hankel_mass(profile: Callable[[Array], Array], sizes: Array, width: int) -> Array:
    """The share of any radial profile's spectrum that lies within each size."""
    return _hankel(profile, sizes, width, width / 2 - 1, width / 2) * 2 ** (1 - width / 2) / gamma(width / 2)


def inverted(mass: Callable[[Array], Array], shares: Array) -> Array:
    """The sizes at which a distribution function reaches these shares."""
    coarse = np.geomspace(1e-12, 1e12, 97)
    reached = mass(coarse)
    low, high = coarse[max(int(np.argmax(reached > 1e-7)) - 1, 0)], coarse[np.argmax(reached >= reached[-1] - 1e-7)]
    sizes = np.geomspace(low, max(high, 2 * low), 1500)
    return np.exp(np.interp(shares, np.maximum.accumulate(mass(sizes)), np.log(sizes)))


def _hankel(profile: Callable[[Array], Array], sizes: Array, width: int, power: float, order: float) -> Array:
    if width > _MOST_HANKEL_WIDTH:
        raise SpectrumOutOfReach(
            f"The spectrum of this kernel is a numerical transform, which is reliable in up to {_MOST_HANKEL_WIDTH} "
            f"columns, not {width}. Use NystroemFeatures, or a Matern kernel."
        )
    t, weights = _hankel_rule(power, order)
    pieces = np.array_split(sizes, len(sizes) // 128 + 1)
    return np.concatenate([profile(t / piece[:, None]) @ weights for piece in pieces])


@cache
def _hankel_rule(power: float, order: float) -> tuple[Array, Array]:
    """For ∫ f(t) t^power J_order(t) dt. A smooth window cancels the oscillating tail in place of following it."""
    t, weights = _gauss_rule(np.concatenate([[0.0], np.geomspace(1e-9, 8, 160), np.arange(10.0, 201, 2)]))
    return t, weights * t**power * jv(order, t) * erfc((t - 110) / 14) / 2


def _gauss_rule(edges: Array) -> tuple[Array, Array]:
    """Nodes and weights, eight between each two edges."""
    nodes, weights = np.polynomial.legendre.leggauss(8)
    half = np.diff(edges)[:, None] / 2
    return (edges[:-1, None] + half * (nodes + 1)).ravel(), (half * weights).ravel()
