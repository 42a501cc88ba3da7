"""Longitude and latitude as a kernel's input."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np

from mercer.domains import Sphere
from mercer.inputs import Array, Column, Schema
from mercer.kernels.algebra import Wrapper
from mercer.kernels.base import Kernel, Term
from mercer.kernels.derived import Pullback
from mercer.kernels.given import check_positive
from mercer.kernels.leaf import Leaf
from mercer.kernels.radial import Radial, Scaled
from mercer.kernels.transforms import SpectrumOutOfReach

EARTH_RADIUS = 6371.0088  # the mean, in km
_NAMES = {"lon", "long", "lng", "longitude"}, {"lat", "latitude"}
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


class Globe(Pullback):
    """`base` at the straight-line (chord) distance in km between places given as longitude and latitude in degrees.

    Any kernel that is valid in three dimensions is then valid on the sphere, as few are with the distance along the
    surface. The two differ by 0.1 % at 1,000 km. A length scale is one number, in km.

    Parameters
    ----------
    columns : longitude and then latitude. By default those with such names, or else the only two with numbers.
    radius : of the sphere, which sets the unit of length.
    """

    def __init__(self, base: Kernel, *, columns: Sequence[Column] | None = None, radius: float = EARTH_RADIUS) -> None:
        check_positive(radius, "The radius of Globe")
        Wrapper.__init__(self, base)
        for leaf in base.leaves():
            if leaf.columns is not None:
                raise ValueError("Give columns= to Globe itself, longitude first, and not to the kernel inside it.")
            if isinstance(leaf, Scaled) and (leaf.anisotropy == "full" or np.ndim(leaf.lengthscale)):
                raise ValueError("On the Globe a length scale is one number, in km, and has no anisotropy.")
        self.features: Any = _Places(columns=columns, radius=radius)

    def arguments(self) -> dict[str, Any]:
        return {"base": self.base, "columns": self.features.columns, "radius": self.features.radius}

    def bound_to(self, schema: Schema, X: Array) -> Self:
        return Pullback.bound_to(self.map_leaves(_isotropic), schema, X)

    def check_rows(self, X: Array, schema: Schema) -> None:
        require_latitudes(X, schema, self.features.lonlat(schema)[1])

    def variogram(self, lags: Any) -> Array:
        """At distances along the surface, in km."""
        radius = self.features.radius
        return self.base.variogram(2 * radius * np.sin(np.asarray(lags, float) / (2 * radius)))

    def terms(self) -> list[Term] | None:
        def placed(term: Term) -> Term:
            radials = tuple(_PlacedRadial(radial, self.features) for radial in term.radials)
            return Term(term.features and partial(self._after_map, term.features), radials)

        terms = self.base.terms()
        return terms and [placed(term) for term in terms]


def lonlat_positions(schema: Schema, columns: Column | Sequence[Column] | None, owner: str) -> list[int]:
    """The given columns; or else those with names like `lon` and `decimalLatitude`; or else the two with numbers."""
    positions = (_named_lonlat(schema) or schema.of_kind("numbers")) if columns is None else schema.positions(columns)
    if len(positions) != 2 or any(schema.kind(at) != "numbers" for at in positions):
        raise ValueError(
            f"{owner} needs two columns of numbers, longitude and latitude, but it has "
            f"{[schema.label(at) for at in positions]}. Name them lon and lat, or choose them with columns=[lon, lat]."
        )
    if positions[::-1] == _named_lonlat(schema):
        raise ValueError(f"{owner} takes longitude first, but its columns are {columns}. Swap them.")
    return positions


def _named_lonlat(schema: Schema) -> list[int]:
    words = [[word.lower() for word in _WORD.findall(name)] for name in schema.names or ()]
    for most_words in (1, np.inf):
        lon, lat = (
            [at for at, own in enumerate(words) if len(own) <= most_words and usual & set(own)] for usual in _NAMES
        )
        if len(lon) == len(lat) == 1 and lon != lat:
            return lon + lat
    return []


def require_latitudes(X: Array, schema: Schema, latitude: int) -> None:
    if (beyond := np.abs(X[:, latitude]) > 90 + 1e-9).any():
        row = int(np.argmax(beyond))
        raise ValueError(
            f"The latitude, column {schema.label(latitude)!r}, is {X[row, latitude]:g} at row {row}, beyond ±90° "
            f"(rows count from 0; rows affected: {beyond.sum()}). Give degrees, with longitude first."
        )


def in_space(X: Array, schema: Schema, columns: Column | Sequence[Column] | None, owner: str) -> Array:
    """Longitudes and latitudes as points in three dimensions, in km."""
    positions = lonlat_positions(schema, columns, owner)
    require_latitudes(X, schema, positions[1])
    return Sphere(EARTH_RADIUS).coordinates(X[:, positions])


def globe_columns(kernel: Kernel, schema: Schema) -> list[int]:
    """Where the kernel takes longitude and latitude from, if it does."""
    if isinstance(kernel, Globe):
        return kernel.features.lonlat(schema)
    return next(filter(None, (globe_columns(part, schema) for part in getattr(kernel, "parts", ()))), [])


def sphere_tangents(lonlat: Array, directions: Array) -> Array:
    """How points on the unit sphere move as their degrees do."""
    (lon, lat), (east, north) = np.radians(lonlat.T), np.radians(directions.T)
    along, inward = east * np.cos(lat), north * np.sin(lat)
    x, y = -along * np.sin(lon) - inward * np.cos(lon), along * np.cos(lon) - inward * np.sin(lon)
    return np.column_stack([x, y, north * np.cos(lat)])


def _isotropic(leaf: Leaf) -> Leaf:
    return leaf.having(anisotropy="none") if isinstance(leaf, Scaled) else leaf


class _Places(Leaf):
    """The map from longitude and latitude to three dimensions."""

    radius: float = EARTH_RADIUS

    settings = ("radius",)
    derivative_order = np.inf

    def lonlat(self, schema: Schema) -> list[int]:
        return lonlat_positions(schema, self.columns, "Globe")

    def chosen_columns(self, schema: Schema) -> list[int]:
        return self.lonlat(schema)

    def result_schema(self, mapped: Array) -> Schema:
        return Schema.numeric(3)

    def embed(self, X: Array) -> Array:
        return Sphere(self.radius).coordinates(self.select(X))

    def locate(self, X: Array) -> Array:
        return self.embed(X)

    def tangents(self, X: Array, directions: Array) -> Array:
        return self.radius * sphere_tangents(self.select(X), self.select(directions))


@dataclass(frozen=True)
class _PlacedRadial:
    """What fast products ask of a radial factor, for one that measures its distances in three dimensions."""

    radial: Radial
    places: _Places
    markov_order = None

    @property
    def positions(self) -> list[Any]:
        return [(*self.places.positions, self.places.radius, axis) for axis in range(3)]

    @property
    def whitening(self) -> Array:
        return self.radial.whitening

    def embed(self, X: Array) -> Array:
        return self.radial.embed(self.places.embed(X))

    def at(self, r2: Array) -> Array:
        return self.radial.at(r2)

    def spectrum(self) -> None:
        raise SpectrumOutOfReach("A kernel on the Globe has no spectrum in longitude and latitude.")
