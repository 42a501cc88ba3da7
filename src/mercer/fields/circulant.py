"""Exact draws on a regular grid by circulant embedding (Dietrich and Newsam, 1997; Wood and Chan, 1994).

The grid is set in a larger periodic one, whose covariance matrix the FFT diagonalises. Where the kernel has not died
away within the period, some eigenvalues may be negative. Clipping those would change the covariance, so instead the
period grows, or the kernel's long scales are taken out and drawn on periods of their own.
"""

from collections.abc import Callable, Iterator
from functools import partial
from math import prod

import numpy as np
from scipy import fft

from mercer.domains.base import tensor_points
from mercer.engine.formulas import Table
from mercer.engine.lattice import Lattice
from mercer.engine.memory import require_memory, total_memory
from mercer.engine.progress import tick
from mercer.engine.threads import own_threads, spans, thread_map
from mercer.fields.samplers import EXACT, Root, Sampler, Superposition
from mercer.inputs import Array, Schema
from mercer.kernels import RBF, Kernel, Matern, Radial, RationalQuadratic
from mercer.kernels.transforms import gamma_rule

_NEGLIGIBLE = 1e-12
_GAUSSIAN_REACH = np.sqrt(-2 * np.log(_NEGLIGIBLE))
_BYTES_PER_CELL = 32
_MOST_PADDED_CELLS, _MOST_PADDING = 1 << 25, 16
_WAVE_BLOCK = 1024


class Circulant(Root):
    """`covariance` is a function of differences. `error` bounds what dropping any negative eigenvalues changes."""

    def __init__(self, covariance: Callable[[Array], Array], lattice: Lattice, periods: tuple[int, ...]) -> None:
        cells, self._shape, self._periods = prod(periods), lattice.shape, periods
        self.method = f"circulant embedding in {' by '.join(map(str, periods))}"
        require_memory(_BYTES_PER_CELL * cells, f"Drawing on a grid, by {self.method},", "Use a coarser grid.")
        tick(self.method)
        # A covariance is even, so half of its lags give it all, and half of its eigenvalues likewise.
        lags = [np.fft.fftfreq(period, 1 / period) for period in periods[:-1]] + [np.arange(periods[-1] // 2 + 1)]
        first, *others = (lag * step for lag, step in zip(lags, lattice.steps, strict=True))
        values = np.empty([len(lag) for lag in lags])

        def fill(rows: slice) -> None:
            values[rows] = covariance(tensor_points([first[rows], *others])).reshape(values[rows].shape)

        thread_map(fill, spans(len(first), max(2**16 * len(first) // values.size, 1)))
        with own_threads() as workers:
            shares = fft.irfftn(values, periods, workers=workers)[..., : values.shape[-1]]
        self.error = float(2 * abs(np.minimum(shares, 0.0).sum()) / (values.flat[0] or 1.0))
        # The real transform counts each frequency twice, but for those that are their own mirror images.
        shares[..., 1 : (periods[-1] + 1) // 2] /= 2
        self._amplitudes = np.sqrt(np.maximum(shares, 0.0, out=values), out=values)
        self.size, self.points = 2 * values.size, prod(lattice.shape)

    def colour(self, white: Array) -> Array:
        waves = white.view(complex).reshape(-1, *self._amplitudes.shape)
        waves *= self._amplitudes
        with own_threads() as workers:
            for axis, size in enumerate(self._shape[:-1], 1):  # cutting each axis at once saves work on the next
                waves = fft.ifft(waves, axis=axis, norm="forward", overwrite_x=True, workers=workers)
                waves = waves[(slice(None),) * axis + (slice(size),)]
            values = fft.irfft(waves, self._periods[-1], norm="forward", workers=workers)
        return values[..., : self._shape[-1]].reshape(len(white), -1)


class Octave(Root):
    """A sum of Gaussian kernels, weight · exp(−|A d|² / 2 scale²), whose scales are alike.

    It has died away within a period of its own, and few frequencies of that period matter. They are summed directly.
    """

    method = "long waves"

    def __init__(self, whitening: Array, scales: Array, weights: Array, lattice: Lattice) -> None:
        self._scales, self._weights, self._lattice = scales, weights, lattice
        self._unwhitening = np.linalg.inv(whitening)
        periods = _sides(lattice) + _GAUSSIAN_REACH * scales.max() * np.linalg.norm(self._unwhitening, axis=1)
        self._spacings = 2 * np.pi / periods
        self._highest = np.ceil(_GAUSSIAN_REACH / scales.min() * np.linalg.norm(whitening, axis=0) / self._spacings)
        self.size, self.points = 2 * prod(2 * int(one) + 1 for one in self._highest), prod(lattice.shape)

    def prepared(self) -> "Octave":
        self._axes = [np.arange(-top, top + 1) * gap for top, gap in zip(self._highest, self._spacings, strict=True)]
        squares = np.sum((tensor_points(self._axes) @ self._unwhitening) ** 2, axis=1)
        cell = abs(np.linalg.det(self._unwhitening)) * np.prod(self._spacings / np.sqrt(2 * np.pi))
        terms = zip(self._weights * cell * self._scales ** len(self._axes), self._scales, strict=True)
        self._amplitudes = np.sqrt(sum(height * np.exp(-squares * scale**2 / 2) for height, scale in terms))
        return self

    def colour(self, white: Array) -> Array:
        waves = (white.view(complex) * self._amplitudes).reshape(-1, *map(len, self._axes))
        for frequencies, step, size in zip(self._axes, self._lattice.steps, self._lattice.shape, strict=True):
            # Each pass sums over the first axis of frequencies, and appends one of points, a block at a time.
            block = np.exp(1j * np.outer(frequencies, step * np.arange(min(size, _WAVE_BLOCK))))
            starts = np.exp(1j * np.outer(step * np.arange(0, size, _WAVE_BLOCK), frequencies))
            shifted = np.moveaxis(waves, 1, -1)[..., None, :] * starts
            waves = (shifted.reshape(-1, len(frequencies)) @ block).reshape(*shifted.shape[:-2], -1)[..., :size]
        return waves.real.reshape(len(white), -1)


def embedding(kernel: Kernel, lattice: Lattice, schema: Schema) -> Sampler | None:
    """An exact sampler for a stationary kernel, unless none fits. The lattice spans the columns that it uses."""
    used, origin = sorted(kernel.used_columns()), np.zeros((1, schema.width))
    kernel = kernel.bind(schema, origin)

    def covariance(differences: Array) -> Array:
        points = np.zeros((len(differences), schema.width))
        points[:, used] = differences
        return kernel.gram(origin, points).dense()[0]

    periods = _ever_longer(lattice, _reach(kernel, used))
    if (plain := Circulant(covariance, lattice, next(periods))).error <= EXACT:
        return plain
    most = min(max(_MOST_PADDED_CELLS, _MOST_PADDING * plain.points), total_memory() / (4 * _BYTES_PER_CELL))
    dense = plain.points**2  # padding beyond the size of the covariance matrix itself cannot pay
    del plain
    splits = [_Split(kernel, lattice, reach) for reach in (0.25, 1, 4)] if isinstance(kernel, _MIXTURES) else []
    split = min(splits, key=lambda one: one.size, default=None)
    for longer in periods:
        if prod(longer) > min(most, split.size if split else dense):
            break
        if (padded := Circulant(covariance, lattice, longer)).error <= EXACT:
            return padded
    return found if split and split.size <= 2 * most and (found := split.sampler()).error <= EXACT else None


_MIXTURES = (RBF, Matern, RationalQuadratic)


class _Split:
    """A mixture of Gaussian kernels, cut at the scale that dies away within `reach` times the grid's sides."""

    def __init__(self, kernel: Radial, lattice: Lattice, reach: float) -> None:
        self._lattice, self._whitening = lattice, kernel.whitening[:, np.argsort(kernel.positions)]
        extents = _GAUSSIAN_REACH * np.linalg.norm(np.linalg.inv(self._whitening), axis=1)
        sides, (scales, weights) = _sides(lattice) / extents, _gaussian_mixture(kernel)
        # Any longer scale is as constant as this one, to rounding.
        scales = np.minimum(scales, 1e6 * (np.linalg.norm(self._whitening, axis=0) @ _sides(lattice)))
        cut, weights = reach * sides[sides > 0].min(), kernel.variance * weights
        octaves = np.floor(np.log2(scales / cut))
        self._short = scales[octaves < 0], weights[octaves < 0]
        self._octaves = [
            Octave(self._whitening, scales[octaves == one], weights[octaves == one], lattice)
            for one in np.unique(octaves[octaves >= 0])
        ]
        cells = np.ceil(cut * extents / lattice.steps)
        self._periods = _fast(lattice, np.maximum(lattice.shape, cells + 1) + cells)
        self.size = prod(self._periods) + sum(octave.size for octave in self._octaves)

    def sampler(self) -> Sampler:
        parts: list[Sampler] = [octave.prepared() for octave in self._octaves]
        scales, weights = self._short
        if len(scales):
            exponents = np.maximum(np.multiply.outer(Table.points(), -0.5 / scales**2), -300.0)
            table = Table(np.exp(exponents) @ weights, weights.sum())
            parts.insert(0, Circulant(partial(_radially, table, self._whitening), self._lattice, self._periods))
        return Superposition(parts)


def _radially(profile: Table, whitening: Array, differences: Array) -> Array:
    whitened = differences @ whitening.T
    return profile(np.einsum("ij,ij->i", whitened, whitened))


def _gaussian_mixture(kernel: Radial) -> tuple[Array, Array]:
    """Scales s and weights w with profile(r) = Σ w exp(−r²/2s²), to rounding. s² or its inverse is a gamma variable."""
    shape = getattr(kernel, "nu", getattr(kernel, "alpha", np.inf))
    if shape == np.inf:
        return np.ones(1), np.ones(1)
    values, weights = gamma_rule(shape)
    weights[0] += max(1 - weights.sum() - 1e-13, 0.0)  # the tail beyond the rule
    return values ** (0.5 if isinstance(kernel, Matern) else -0.5), weights


def _reach(kernel: Kernel, used: list[int]) -> Array:
    """Along each column, a distance beyond which the kernel is known to be negligible, or infinity."""
    distances, by_term = np.append(np.geomspace(1e-3, 1e3, 400), np.inf), []
    for term in kernel.terms() or []:
        by_term.append(reach := np.full(len(used), np.inf))
        for radial in term.radials:
            felt = np.flatnonzero(np.abs(radial.profile(distances[:-1])) > _NEGLIGIBLE).max(initial=0)
            own = np.searchsorted(used, radial.positions)
            extents = np.linalg.norm(np.linalg.inv(radial.whitening), axis=1)
            reach[own] = np.minimum(reach[own], distances[felt + 1] * extents)
    return np.max(by_term or [np.full(len(used), np.inf)], axis=0)


def _ever_longer(lattice: Lattice, reach: Array) -> Iterator[tuple[int, ...]]:
    """Periods that hold the grid's covariances: the least, and then doubled where the kernel has died away least."""
    shape, cells = np.array(lattice.shape), np.minimum(np.ceil(reach / lattice.steps), 1e12)
    periods = np.minimum(2 * shape - 1, shape + cells)
    while True:
        yield _fast(lattice, periods)
        if (least := (covered := np.where(shape > 1, periods / (2 * cells), np.inf)).min()) >= 1:
            return
        periods = np.where(covered < min(2 * least, 1), 2 * periods, periods)


def _fast(lattice: Lattice, periods: Array) -> tuple[int, ...]:
    pairs = zip(periods, lattice.shape, strict=True)
    return tuple(fft.next_fast_len(int(period), real=True) if size > 1 else 1 for period, size in pairs)


def _sides(lattice: Lattice) -> Array:
    return lattice.steps * (np.array(lattice.shape) - 1)
