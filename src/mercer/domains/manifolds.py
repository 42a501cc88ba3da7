"""Domains with a Laplace–Beltrami spectrum, and those on which it is known in closed form."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import lru_cache, partial
from math import gamma, isqrt
from typing import Any, NamedTuple

import numpy as np
from scipy.special import roots_legendre, sph_legendre_p_all

from mercer.domains.base import Domain, Quadrature, Rule, on_line, tensor_points
from mercer.domains.boxes import Box
from mercer.engine.threads import spans, thread_map
from mercer.inputs import Array, Schema, as_count

_ROWS_AT_ONCE = 1024


class Eigenpairs(NamedTuple):
    """−Δ φⱼ = λⱼ φⱼ, with λ rising from 0 and the φⱼ orthonormal in L²."""

    values: Array
    functions: Rule
    """Gives a column for each φⱼ."""


class Manifold(Domain):
    dimension: int

    @abstractmethod
    def eigenpairs(self, count: int) -> Eigenpairs:
        """The first `count`, and any more that share the last eigenvalue by symmetry. A mesh may have fewer."""

    @abstractmethod
    def coordinates(self, X: Array) -> Array:
        """Points in a Euclidean space, in which short distances are those along the manifold."""


def require_width(domain: Domain, X: Array, widths: tuple[int, ...], meaning: str) -> None:
    if X.shape[1] not in widths:
        raise ValueError(
            f"A point of {domain!r} is {meaning}, but there are {X.shape[1]} columns. Choose with columns=."
        )


@dataclass(frozen=True, repr=False)
class Sphere(Manifold):
    """The surface of a ball. A point is (x, y, z) on it, or (longitude, latitude) in degrees.

    Kernels on the sphere take either form. `lonlat` says which the quadrature gives.
    """

    radius: float = 1.0
    lonlat: bool = False
    dimension = 2

    def __post_init__(self) -> None:
        if not 0 < self.radius < np.inf:
            raise ValueError(f"The radius of Sphere must be a positive number, not {self.radius!r}.")
        if not isinstance(self.lonlat, bool):
            raise ValueError(f"The lonlat of Sphere must be True or False, not {self.lonlat!r}.")
        vars(self).update(schema=Schema.numeric(3 - self.lonlat), measure=4 * np.pi * self.radius**2)

    def __repr__(self) -> str:
        given = [f"radius={float(self.radius)!r}"] * int(self.radius != 1) + ["lonlat=True"] * self.lonlat
        return f"Sphere({', '.join(given)})"

    def quadrature(self, nodes: int = 1024) -> Quadrature:
        """Gauss nodes in height by even ones in longitude: exact for harmonics of degree below √(2 nodes)."""
        rings = max(round(np.sqrt(nodes / 2)), 1)
        heights, weights = roots_legendre(rings)
        degrees = tensor_points([np.arange(-rings, rings) * 180 / rings, np.degrees(np.arcsin(heights))])
        weights = np.tile(weights, 2 * rings) * self.measure / (4 * rings)
        return Quadrature(degrees if self.lonlat else self.coordinates(degrees), weights)

    def points_at(self, directions: Array) -> Array:
        """The points in these directions from the centre, in the form that the quadrature gives."""
        x, y, z = directions.T
        if self.lonlat:
            return np.degrees(np.column_stack([np.arctan2(y, x), np.arctan2(z, np.hypot(x, y))]))
        return self.radius * directions / np.linalg.norm(directions, axis=1, keepdims=True)

    def coordinates(self, X: Array) -> Array:
        require_width(self, X, (2, 3), "(longitude, latitude) in degrees or (x, y, z)")
        if X.shape[1] == 2:
            if (beyond := np.abs(X[:, 1]) > 90 + 1e-9).any():
                raise ValueError(f"The point {X[beyond][0].tolist()} has a latitude beyond ±90°. Put longitude first.")
            lon, lat = np.radians(X.T)
            return self.radius * np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])
        lengths = np.linalg.norm(X, axis=1) / self.radius
        if (off := np.abs(lengths - 1) > 0.01).any():
            raise ValueError(f"The point {X[off][0].tolist()} is not on {self!r}. Scale it, or give the radius.")
        return X / lengths[:, None]

    def eigenpairs(self, count: int) -> Eigenpairs:
        degrees = np.arange(isqrt(as_count(count, "The number of eigenpairs") - 1) + 1)
        values = np.repeat(degrees * (degrees + 1), 2 * degrees + 1) / self.radius**2
        return Eigenpairs(values, partial(_in_pieces, partial(self._harmonics, int(degrees[-1]))))

    def _harmonics(self, top: int, X: Array) -> Array:
        """Real spherical harmonics, by degree l and then by order from −l to l."""
        x, y, z = self.coordinates(X).T
        degrees = np.repeat(np.arange(top + 1), 2 * np.arange(top + 1) + 1)
        orders = np.arange(len(degrees)) - degrees * (degrees + 1)
        angles = np.outer(np.arange(1, top + 1), np.arctan2(y, x))
        waves = np.vstack([np.full((1, len(X)), 0.5**0.5), np.cos(angles), np.sin(angles[::-1])]) * 2**0.5 / self.radius
        return (sph_legendre_p_all(top, top, np.arctan2(np.hypot(x, y), z))[0, degrees, abs(orders)] * waves[orders]).T


class Torus(Box, Manifold):
    """The flat torus: each column wraps round after its period. By default, two angles in radians."""

    def __init__(self, *periods: float) -> None:
        if not all(np.ndim(period) == 0 and 0 < period < np.inf for period in periods):
            raise ValueError(f"The periods of {type(self).__name__} must be positive numbers, not {periods!r}.")
        super().__init__(*((0, period) for period in periods or (2 * np.pi,) * 2))
        self.dimension = len(self.sides)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({', '.join(map(repr, self.sides.tolist()))})"

    def coordinates(self, X: Array) -> Array:
        angles, radii = self._angles(X), self.sides / (2 * np.pi)
        return np.hstack([radii * np.cos(angles), radii * np.sin(angles)])

    def eigenpairs(self, count: int) -> Eigenpairs:
        numbers = self.wave_numbers(as_count(count, "The number of eigenpairs"))
        values = np.sum((2 * np.pi * numbers / self.sides) ** 2, axis=1)
        return Eigenpairs(values, partial(_in_pieces, partial(self._waves, numbers[1::2])))

    def wave_numbers(self, count: int) -> Array:
        """The turns along each column of the first eigenfunctions: the constant, then cosines and sines in pairs."""
        return _wave_numbers(tuple(self.sides), count)

    def _angles(self, X: Array) -> Array:
        require_width(self, X, (self.dimension,), f"{self.dimension} number{'s' * (self.dimension > 1)}")
        return X % self.sides * (2 * np.pi / self.sides)

    def _waves(self, numbers: Array, X: Array) -> Array:
        """Products of each column's waves, which cost far less than a sine and a cosine for every pair."""
        waves: Any = np.sqrt(2 / self.measure)
        for angles, turns in zip(self._angles(X).T, numbers.T, strict=True):
            distinct, places = np.unique(turns, return_inverse=True)
            waves = waves * np.exp(1j * np.outer(angles, distinct)).take(places, axis=1)
        return np.hstack([np.full((len(X), 1), self.measure**-0.5), waves.view(float)])


class Circle(Torus):
    """A line that wraps round after its period: 2π for radians, 360 for degrees, 24 for hours."""

    def __init__(self, period: float = 2 * np.pi) -> None:
        super().__init__(period)


@lru_cache(maxsize=16)
def _wave_numbers(periods: tuple[float, ...], count: int) -> Array:
    """A kernel asks again for each length scale that it tries."""
    sides = np.array(periods)
    ball = np.pi ** (len(sides) / 2) / gamma(len(sides) / 2 + 1)
    reach = min((count / (ball * sides.prod())) ** (1 / len(sides)), count / (2 * sides.max()))
    while True:
        numbers = tensor_points([np.arange(-most, most + 1) for most in (reach * sides).astype(int)])
        numbers = numbers[len(numbers) // 2 :]  # one of each pair ±k, with 0 first
        sizes = np.linalg.norm(numbers / sides, axis=1)
        if np.sum(sizes < reach * (1 - 1e-9)) > count // 2:
            order = np.argsort(sizes, kind="stable")
            kept = order[sizes[order] <= sizes[order[count // 2]] * (1 + 1e-12)]
            return np.repeat(numbers[kept], 2, axis=0)[1:]
        reach *= 1.2


def _in_pieces(functions: Rule, X: Array) -> Array:
    """Small pieces keep the work in the cache."""
    X = np.asarray(on_line(X), float)
    return np.vstack(thread_map(lambda rows: functions(X[rows]), spans(max(len(X), 1), _ROWS_AT_ONCE)))
