"""Bochner's theorem: a stationary kernel is k(d) = ∫ cos(ω·d) S(dω), for a measure S on angular frequencies ω."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
from scipy.special import ndtri

from mercer.inputs import Array

_NODES = 4096  # of a convolution
_TAIL_LOGS = np.log(1e10)


class Spectrum(ABC):
    """The measure S. Frequencies are rows with an entry for every column of the data, which is 0 outside `columns`."""

    variance: float
    """The total mass, which is k(x, x)."""
    columns: list[int]
    inputs: int
    """How many uniform numbers make one draw."""
    continuous: bool = True
    """Whether it has a density."""

    @abstractmethod
    def frequencies(self, uniforms: Array, width: int, tail: float) -> tuple[Array, Array]:
        """The draws from S / variance that rows of uniform numbers stand for, and weights with a mean of 1.

        A share `tail` of the draws goes to the high frequencies, and the weights make up for that.
        """

    @abstractmethod
    def density(self, frequencies: Array) -> Array:
        """The density over `columns`."""

    def draw(self, n: int, width: int, seed: Any = 0, quasi: bool = True) -> Array:
        """n frequencies: independent, or from a scrambled Sobol sequence, which covers the spectrum more evenly."""
        return self.frequencies(self._uniforms(n, seed, quasi), width, 0.0)[0]

    def draw_with_tails(self, n: int, width: int, seed: Any) -> tuple[Array, Array]:
        """Frequencies and their masses. Between close points, all the variance is in frequencies that are too rare
        for plain draws to meet."""
        frequencies, weights = self.frequencies(self._uniforms(n, seed, True), width, 0.5)
        return frequencies, weights * self.variance / weights.sum()

    def _uniforms(self, n: int, seed: Any, quasi: bool) -> Array:
        from scipy.stats import qmc

        rng = np.random.default_rng(seed)
        if quasi and 0 < self.inputs <= qmc.Sobol.MAXDIM:
            uniforms = qmc.Sobol(self.inputs, seed=rng).random_base2((n - 1).bit_length())[:n]
        else:
            uniforms = rng.random((n, self.inputs))
        return np.clip(uniforms, 1e-12, 1 - 1e-12)

    def nodes(self, width: int) -> tuple[Array, Array]:
        """Frequencies and weights, for integrals against S."""
        half = self.draw(_NODES // 2, width)
        return np.vstack([half, -half]), np.full(_NODES, self.variance / _NODES)


@dataclass
class Isotropic(Spectrum):
    """The spectrum of a radial kernel."""

    kernel: Any

    def __post_init__(self) -> None:
        self.variance, self.columns = self.kernel.variance, self.kernel.positions
        self.inputs = len(self.columns) + 1

    def frequencies(self, uniforms: Array, width: int, tail: float) -> tuple[Array, Array]:
        directions, out = ndtri(uniforms[:, 1:]), np.zeros((len(uniforms), width))
        # The mass beyond a draw is uniform for most, and log-uniform for those that go to the tail.
        first, plain = uniforms[:, 0], uniforms[:, 0] >= tail
        beyond = (1 - first) / (1 - tail)
        beyond[~plain] = np.exp(-_TAIL_LOGS * first[~plain] / tail)
        beyond = np.minimum(beyond, 1 - 1e-12)
        sizes = self.kernel.frequency_quantile(1 - beyond, len(self.columns))
        directions *= (sizes / (np.linalg.norm(directions, axis=1) + 1e-300))[:, None]
        out[:, self.columns] = directions @ self.kernel.whitening
        return out, 1 / (1 - tail + tail / (_TAIL_LOGS * beyond))

    def density(self, frequencies: Array) -> Array:
        whitening = self.kernel.whitening
        sizes = np.linalg.norm(frequencies[:, self.columns] @ np.linalg.inv(whitening), axis=1)
        return self.variance / np.diag(whitening).prod() * self.kernel.frequency_density(sizes, len(self.columns))


@dataclass
class Lines(Spectrum):
    """Masses at single frequencies, each shared equally between ω and −ω. With no columns, a constant."""

    columns: list[int]
    places: Array
    masses: Array

    def __post_init__(self) -> None:
        self.variance, self.inputs = float(self.masses.sum()), int(bool(self.columns))
        self.continuous = not self.columns

    @classmethod
    def constant(cls, variance: float) -> "Lines":
        return cls([], np.empty((1, 0)), np.array([variance]))

    def nodes(self, width: int) -> tuple[Array, Array]:
        out = np.zeros((2 * len(self.masses), width))
        out[:, self.columns] = np.vstack([-self.places[::-1], self.places])
        return out, np.append(self.masses[::-1], self.masses) / 2

    def frequencies(self, uniforms: Array, width: int, tail: float) -> tuple[Array, Array]:
        places, masses = self.nodes(width)
        return places[_chosen(masses, uniforms.sum(axis=1))], np.ones(len(uniforms))

    def density(self, frequencies: Array) -> Array:
        return np.full(len(frequencies), self.variance)


@dataclass
class Mixture(Spectrum):
    """The spectrum of a sum."""

    parts: list[Spectrum]

    def __post_init__(self) -> None:
        self.variance = sum(part.variance for part in self.parts)
        self.columns = sorted({column for part in self.parts for column in part.columns})
        self.inputs = 1 + max(part.inputs for part in self.parts)
        self.continuous = all(part.continuous and len(part.columns) == len(self.columns) for part in self.parts)

    def frequencies(self, uniforms: Array, width: int, tail: float) -> tuple[Array, Array]:
        chosen = _chosen(np.array([part.variance for part in self.parts]), uniforms[:, 0])
        out, weights = np.empty((len(uniforms), width)), np.empty(len(uniforms))
        for at, part in enumerate(self.parts):
            rows = chosen == at
            out[rows], weights[rows] = part.frequencies(uniforms[rows, 1 : 1 + part.inputs], width, tail)
        return out, weights

    def density(self, frequencies: Array) -> Array:
        return reduce(np.add, (part.density(frequencies) for part in self.parts))


@dataclass
class Convolution(Spectrum):
    """The spectrum of a product: frequencies add. Where the factors share columns, the density is a quadrature."""

    first: Spectrum
    second: Spectrum

    def __post_init__(self) -> None:
        first, second = self.first, self.second
        self.variance, self.inputs = first.variance * second.variance, first.inputs + second.inputs
        self.columns = sorted({*first.columns, *second.columns})
        self._apart = len(self.columns) == len(first.columns) + len(second.columns)
        self._covering = [one for one in (first, second) if one.continuous and len(one.columns) == len(self.columns)]
        self.continuous = first.continuous and second.continuous if self._apart else bool(self._covering)

    def frequencies(self, uniforms: Array, width: int, tail: float) -> tuple[Array, Array]:
        (left, a), (right, b) = (
            part.frequencies(own, width, tail * part.inputs / max(self.inputs, 1))
            for part, own in zip((self.first, self.second), np.hsplit(uniforms, [self.first.inputs]), strict=True)
        )
        return left + right, a * b

    def nodes(self, width: int) -> tuple[Array, Array]:
        (left, a), (right, b) = self.first.nodes(width), self.second.nodes(width)
        if len(a) * len(b) > 2 * _NODES:
            return super().nodes(width)
        return (left[:, None] + right).reshape(-1, width), np.outer(a, b).ravel()

    def density(self, frequencies: Array) -> Array:
        if self._apart:
            return self.first.density(frequencies) * self.second.density(frequencies)
        total = np.zeros(len(frequencies))
        for smooth in self._covering:
            other = self.second if smooth is self.first else self.first
            nodes, weights = other.nodes(frequencies.shape[1])
            own = other.density(nodes) / other.variance if len(self._covering) == 2 else None
            for at, frequency in enumerate(frequencies):
                values = smooth.density(frequency - nodes)
                # With two densities, each one's nodes take the region where they are the denser. That keeps the tails.
                shares = 1.0 if own is None else own / (own + values / smooth.variance + 1e-300)
                total[at] += weights @ (values * shares)
        return total


def convolved(spectra: list[Any]) -> Spectrum:
    return reduce(Convolution, spectra)


def _chosen(masses: Array, uniforms: Array) -> Array:
    return np.searchsorted(np.cumsum(masses[:-1]) / masses.sum(), uniforms)
