"""Bases: a function's coordinates, its reconstruction from them, and the error left."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from scipy.linalg import solveh_banded

from mercer.domains import Grid, Interval
from mercer.domains.base import Quadrature, Rule, as_columns
from mercer.engine.threads import spans
from mercer.inputs import Array, as_count
from mercer.spaces.base import Space
from mercer.spaces.functions import Function
from mercer.spaces.lebesgue import Lp


class Basis:
    """Some vectors of a space, which need not be orthogonal. `basis[i]` is one of them."""

    def __init__(self, vectors: Sequence[Any], space: Space) -> None:
        self._vectors, self.space, self.size = list(vectors), space, len(vectors)

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, at: int | slice) -> Any:
        return self._vectors[at]

    def __iter__(self) -> Iterator[Any]:
        return (self[at] for at in range(self.size))

    def __call__(self, X: Any) -> Array:
        """For a basis of functions: each one's values, in a column."""
        return np.column_stack([f(X) for f in self])

    def coordinates(self, f: Any) -> Array:
        """Of the nearest vector to f in the span."""
        return self.space.coordinates([f], self._vectors)[:, 0]

    def reconstruct(self, coordinates: Any) -> Any:
        """Σ coordinateᵢ basisᵢ."""
        return self.space.combine(self._checked(coordinates), self._vectors)

    def project(self, f: Any) -> Any:
        return self.reconstruct(self.coordinates(f))

    def error(self, f: Any) -> float:
        """The distance from f to the span."""
        return self.space.distance(f, self.project(f))

    def _checked(self, coordinates: Any) -> Array:
        if np.shape(coordinates) != (self.size,):
            raise ValueError(
                f"This basis takes {self.size} coordinates, not an array of shape {np.shape(coordinates)}."
            )
        return np.asarray(coordinates) * 1.0


class _OnInterval(Basis):
    """A basis in L² of an interval. Subclasses work on [0, 1], and stretching keeps their norms."""

    space: Lp

    def __init__(self, interval: Interval, size: int) -> None:
        if not isinstance(interval, Interval):
            raise TypeError(f"{type(self).__name__} needs an Interval, not {interval!r}.")
        self.interval, self.size, self.space = interval, as_count(size, "The size of a basis"), Lp(interval)
        self._height = interval.measure**-0.5

    @abstractmethod
    def _edges(self) -> Array:
        """Cells on which a Gauss rule integrates the basis functions."""

    @abstractmethod
    def _analyse(self, t: Array, weighted: Array) -> Array:
        """The coordinates, from a function's values at the nodes t times their weights."""

    @abstractmethod
    def _synthesise(self, t: Array, coordinates: Array) -> Array: ...

    def __repr__(self) -> str:
        return f"{type(self).__name__} basis of {self.size} functions on {self.interval!r}"

    def __getitem__(self, at: int | slice) -> Any:
        if isinstance(at, slice):
            return [self[one] for one in range(self.size)[at]]
        coordinates = np.zeros(self.size)
        coordinates[at] = 1.0
        return self.reconstruct(coordinates)

    def coordinates(self, f: Any) -> Array:
        rule = self.space.rule(f)
        points, weights = self._quadrature(rule)
        return self._analyse(self._unit(points), weights * rule(points)) / (self.interval.measure * self._height)

    def reconstruct(self, coordinates: Any) -> Function:
        scaled = self._checked(coordinates) * self._height
        return Function(lambda X: self._synthesise(self._unit(X), scaled), self.interval.schema)

    def error(self, f: Any) -> float:
        rule = self.space.rule(f)
        points, weights = self._quadrature(rule)
        return float(np.sqrt(weights @ np.abs(rule(points) - self.project(f).at(points)) ** 2))

    def _quadrature(self, rule: Rule) -> Quadrature:
        return self.interval.adapted(rule, self._edges())

    def _unit(self, X: Array) -> Array:
        return (X[:, 0] - self.interval.lower[0]) / self.interval.measure


class _Global(_OnInterval):
    """A basis whose every function spans the whole interval."""

    @abstractmethod
    def _design(self, t: Array) -> Array:
        """Every basis function at each t."""

    @abstractmethod
    def _series(self, t: Array, coordinates: Array) -> Array:
        """`_design(t) @ coordinates`, without the matrix."""

    def __call__(self, X: Any) -> Array:
        return self._height * self._design(self._unit(as_columns(X, self.interval.schema)[0]))

    def _analyse(self, t: Array, weighted: Array) -> Array:
        return np.sum([weighted[rows] @ self._design(t[rows]) for rows in spans(len(t), 2048)], axis=0)

    def _synthesise(self, t: Array, coordinates: Array) -> Array:
        return np.concatenate([[], *(self._series(t[rows], coordinates) for rows in spans(len(t), 4096))])


class Fourier(_Global):
    """1, √2 cos 2πt, √2 sin 2πt, √2 cos 4πt, …, stretched to an interval so that they are orthonormal on it."""

    def _edges(self) -> Array:
        return np.linspace(0, 1, self.size + 1)

    def _design(self, t: Array) -> Array:
        """Powers of one wave cost far less than a cosine for each entry."""
        waves = np.cumprod(np.broadcast_to(np.exp(2j * np.pi * t)[:, None], (len(t), self.size // 2)), axis=1)
        return np.column_stack([np.ones(len(t)), np.sqrt(2) * np.ascontiguousarray(waves).view(float)])[:, : self.size]

    def _series(self, t: Array, coordinates: Array) -> Array:
        if np.iscomplexobj(coordinates):
            return self._series(t, coordinates.real) + 1j * self._series(t, coordinates.imag)
        cosines, sines = np.append(coordinates[1:], np.zeros(1 - self.size % 2)).reshape(-1, 2).T
        wave, total = np.exp(2j * np.pi * t), np.zeros(len(t), complex)
        for term in np.sqrt(2) * (cosines - 1j * sines)[::-1]:  # Horner's rule
            total += term
            total *= wave
        return coordinates[0] + total.real


class Legendre(_Global):
    """The polynomials of degree 0 to size − 1 that are orthonormal on an interval."""

    def _edges(self) -> Array:
        return (1 - np.cos(np.linspace(0, np.pi, self.size + 1))) / 2

    def _design(self, t: Array) -> Array:
        return np.polynomial.legendre.legvander(2 * t - 1, self.size - 1) * np.sqrt(2 * np.arange(self.size) + 1)

    def _series(self, t: Array, coordinates: Array) -> Array:
        return np.polynomial.legendre.legval(2 * t - 1, coordinates * np.sqrt(2 * np.arange(self.size) + 1))


class PiecewiseLinear(_OnInterval):
    """The hat functions that are 1 at one knot and 0 at the others, so that coordinates are values at the knots."""

    def __init__(self, knots: Any) -> None:
        if np.ndim(knots) != 1 or len(knots) < 2:
            raise ValueError("PiecewiseLinear needs a flat sequence of two or more increasing knots.")
        points, ends = Grid(knots).points, np.asarray(knots)[[0, -1]]
        super().__init__(Interval(*ends), len(points))
        self._knots, self._height = self._unit(points), 1.0

    def _edges(self) -> Array:
        return self._knots

    def _analyse(self, t: Array, weighted: Array) -> Array:
        gaps = np.diff(self._knots)
        left = np.clip(np.searchsorted(self._knots, t) - 1, 0, self.size - 2)
        share = (t - self._knots[left]) / gaps[left]
        loads = _totals(np.append(left, left + 1), np.append(weighted * (1 - share), weighted * share), self.size)
        return solveh_banded(np.array([np.append(0, gaps) / 6, np.convolve(gaps, [1, 1]) / 3]), loads)

    def _synthesise(self, t: Array, coordinates: Array) -> Array:
        return np.interp(t, self._knots, coordinates)


class Wavelets(_OnInterval):
    """Periodic orthonormal wavelets from PyWavelets, from coarse to fine. The size is a power of two.

    Wavelets other than Haar's have no formula. They are held as steps on 16,384 cells, or on 8 for each function if
    that is more, and those steps are exactly orthonormal.
    """

    def __init__(self, interval: Interval, size: int, wavelet: str = "haar") -> None:
        try:
            import pywt
        except ImportError:
            raise ImportError("Wavelets needs PyWavelets: pip install 'mercer[wavelets]'.") from None
        super().__init__(interval, size)
        if size & (size - 1):
            raise ValueError(f"The size of a wavelet basis must be a power of two, not {size}.")
        self._pywt, self.wavelet = pywt, pywt.Wavelet(wavelet)
        if not self.wavelet.orthogonal:
            raise ValueError(f"The wavelet {wavelet!r} is not orthogonal. Use 'haar', or a 'db', 'sym' or 'coif'.")
        self._cells = size if self.wavelet.dec_len == 2 else max(1 << 14, 8 * size)

    def _edges(self) -> Array:
        return np.linspace(0, 1, self._cells + 1)

    def _cell(self, t: Array) -> Array:
        return np.clip(t * self._cells, 0, self._cells - 1).astype(int)

    def _analyse(self, t: Array, weighted: Array) -> Array:
        smooth = _totals(self._cell(t), weighted, self._cells) * np.sqrt(self._cells)
        details: list[Array] = []
        while len(smooth) > 1:
            smooth, detail = self._pywt.dwt(smooth, self.wavelet, "periodization")
            details.insert(0, detail)
        return np.concatenate([smooth, *details])[: self.size]

    def _synthesise(self, t: Array, coordinates: Array) -> Array:
        smooth, padded = coordinates[:1], np.pad(coordinates, (0, self._cells - self.size))
        while (count := len(smooth)) < self._cells:
            smooth = self._pywt.idwt(smooth, padded[count : 2 * count], self.wavelet, "periodization")
        return smooth[self._cell(t)] * np.sqrt(self._cells)


def _totals(places: Array, values: Array, count: int) -> Array:
    out = np.zeros(count, values.dtype)
    np.add.at(out, places, values)
    return out
