"""Kernels made of waves: a finite Fourier series, one cosine, and the spectral mixture."""

from collections.abc import Callable, Sequence
from dataclasses import field
from functools import partial, reduce
from numbers import Integral
from operator import mul
from typing import Any, ClassVar, Self

import numpy as np

from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Column, Schema
from mercer.kernels.algebra import Sum
from mercer.kernels.base import Term
from mercer.kernels.calculus import Jet, dot_product_rule
from mercer.kernels.features.dot_product import MOST_FEATURES, feature_product
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.scales import column_scales
from mercer.kernels.spectra import Lines, Spectrum, convolved
from mercer.kernels.stationary.periodogram import strongest_lines
from mercer.kernels.stationary.rbf import RBF

_ROWS_FOR_GUESS = 4096


class FourierSeries(Leaf):
    """k(x, y) = variance · Σⱼ weightsⱼ cos(frequenciesⱼ · (x − y)).

    Parameters
    ----------
    frequencies : angular, so that a period p is 2π/p. Numbers for one column, or else a row for each wave.
    weights : one for each wave, none negative. When left out they are learned, starting from the data's periodogram.
    """

    weights: Value = None
    frequencies: Any = field(kw_only=False)

    settings: ClassVar[tuple[str, ...]] = ("columns", "frequencies")
    stationary: ClassVar[bool] = True

    def __post_init__(self) -> None:
        given = np.asarray(self.frequencies)
        if given.dtype.kind not in "iuf" or given.ndim not in (1, 2) or not given.size or not np.isfinite(given).all():
            raise ValueError("The frequencies of FourierSeries must be a list of numbers, or of rows of numbers.")
        self._waves = given.reshape(len(given), -1).astype(float)
        super().__post_init__()

    def check(self, name: str, value: Any) -> None:
        if name != "weights":
            return super().check(name, value)
        if np.shape(value) not in ((), (len(self._waves),)):
            raise ValueError(f"FourierSeries has {len(self._waves)} frequencies, but {np.size(value)} weights.")
        if not (np.isfinite(value).all() and np.min(value) >= 0 and np.any(value)):
            raise ValueError("The weights of FourierSeries cannot be negative or all 0: that would be no kernel.")

    def require_one_per_column(self, name: str, value: Any) -> None:
        if name != "weights":
            super().require_one_per_column(name, value)

    def bound(self, schema: Schema, origin: Array) -> Self:
        self = super().bound(schema, origin)
        if (width := self._waves.shape[1]) != len(self.positions):
            raise ValueError(
                f"The frequencies of FourierSeries are for {width} column(s), but the kernel acts on "
                f"{len(self.positions)}. Give a row for each wave, or choose columns with columns=."
            )
        return self

    def first_guess(self, name: str, clues: Clues) -> Free:
        if isinstance(getattr(self.asked[name], "start", None), int | float):
            return Free(1.0, 1e-8, 1e4)
        rows = np.random.default_rng(0).permutation(len(clues.X))[:_ROWS_FOR_GUESS]
        power = np.abs(clues.y[rows] @ np.exp(1j * (clues.X[rows] - self.origin) @ self._waves.T)) ** 2
        power += 0.1 * power.mean() or 1.0
        shares = power / power.sum()
        return Free(shares, shares * 1e-8, shares * 1e4, "each")

    @property
    def _masses(self) -> Array:
        return self.variance * np.broadcast_to(self.weights, len(self._waves))

    def typical_value(self, selected: Array) -> float:
        return float(self._masses.sum())

    def embed(self, X: Array) -> Array:
        angles, sizes = (self.select(X) - self.origin) @ self._waves.T, np.sqrt(self._masses)
        return np.hstack([sizes * np.cos(angles), sizes * np.sin(angles)])

    def locate(self, X: Array) -> Array:
        return self.embed(X) / np.sqrt(self._masses.sum())

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        values = pairs.inner_products()

        def derivative(name: str, weights: Array) -> Array:
            if self.learned[name] == "common":
                return pairs.total(weights, values)
            rows = [pairs.total(weights, np.multiply(*pairs.sides(c))) for c in range(pairs.width)]
            return np.add(*np.vsplit(np.vstack(rows), 2))

        return values, derivative

    @property
    def derivative_order(self) -> float:
        return np.inf

    def tangents(self, X: Array, directions: Array) -> Array:
        (cosines, sines), speeds = np.hsplit(self.embed(X), 2), self.select(directions) @ self._waves.T
        return np.hstack([-sines * speeds, cosines * speeds])

    def moved(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        return dot_product_rule(pairs, tangents, left, right)

    def terms(self) -> list[Term] | None:
        return [Term(self.embed)] if 2 * len(self._waves) <= MOST_FEATURES else None

    def spectrum(self) -> Spectrum:
        return Lines(self.positions, self._waves, self._masses)


class Cosine(Leaf):
    """k(x, y) = variance · Π cos(2π d / period), over the columns' differences d: a pure tone.

    A period left out starts at the data's strongest spectral line, or with `peak=1` at the next one, and so on.
    """

    peak: int = 0
    period: Value = None

    settings: ClassVar[tuple[str, ...]] = ("columns", "peak")
    dimensions: ClassVar[dict[str, int]] = {"period": 1}
    stationary: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.peak, Integral) or self.peak < 0:
            raise ValueError(f"The peak of Cosine must be a whole number from 0, not {self.peak!r}.")

    def first_guess(self, name: str, clues: Clues) -> Free:
        given, reach = getattr(self.asked[name], "start", None), column_scales(clues.X)[1]
        each = len(reach) > 1 if given is None else np.ndim(given) == 1
        cycles = np.array([strongest_lines(column, clues.y, self.peak + 1)[-1] for column in clues.X.T])
        start, reach = (reach / cycles, reach) if each else (reach[0] / cycles[0], reach[0])
        return Free(start, reach * 1e-3 / len(clues.X), reach * 1e3, "each" if each else "common")

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        kernel, free = super().guess(clues, amplitude)
        return kernel.having(peak=0), free  # it has served, and would only clutter the fitted kernel

    def _angles(self, X: Array) -> Array:
        return (self.select(X) - self.origin) * (2 * np.pi / self.period)

    def locate(self, X: Array) -> Array:
        angles = self._angles(X)
        return np.hstack([np.cos(angles), np.sin(angles)])

    def embed(self, X: Array) -> Array:
        return np.hstack([self.locate(X), self._angles(X)])

    def _turn(self, pairs: Pairs, c: int, sine: bool) -> Array:
        """The cosine or sine of the difference of the angles in one column."""
        (cos_x, cos_y), (sin_x, sin_y) = pairs.sides(c), pairs.sides(len(self.positions) + c)
        return sin_x * cos_y - cos_x * sin_y if sine else cos_x * cos_y + sin_x * sin_y

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        width = len(self.positions)
        cosines = [self._turn(pairs, c, False) for c in range(width)]

        def by_period(weights: Array, c: int) -> Array:
            others = reduce(np.multiply, cosines[:c] + cosines[c + 1 :], weights)
            return pairs.total(others, self._turn(pairs, c, True) * pairs.differences(2 * width + c))

        def derivative(name: str, weights: Array) -> Array:
            rows = self.variance * np.vstack([by_period(weights, c) for c in range(width)])
            return rows if self.learned[name] == "each" else rows.sum(axis=0, keepdims=True)

        return self.variance * reduce(np.multiply, cosines), derivative

    @property
    def derivative_order(self) -> float:
        return np.inf

    def tangents(self, X: Array, directions: Array) -> Array:
        return self.select(directions) * (2 * np.pi / self.period)

    def moved(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        def factor(c: int) -> Jet:
            cosine, sine, (a, b) = self._turn(pairs, c, False), self._turn(pairs, c, True), tangents.sides(c)
            return Jet(cosine, -sine * a, sine * b, cosine * a * b)

        return reduce(mul, map(factor, range(tangents.width)), Jet(self.variance)).entry(left, right)

    def terms(self) -> list[Term] | None:
        def circle(c: int, X: Array) -> Array:
            return (1.0 if c else np.sqrt(self.variance)) * self.locate(X)[:, c :: len(self.positions)]

        maps: list[Any] = [partial(circle, c) for c in range(len(self.positions))]
        return [Term(partial(feature_product, maps))] if 2 ** len(maps) <= MOST_FEATURES else None

    def spectrum(self) -> Spectrum:
        frequencies = np.broadcast_to(2 * np.pi / self.period, len(self.positions))
        lines = [Lines([at], frequencies[[c], None], np.ones(1)) for c, at in enumerate(self.positions)]
        return convolved([Lines.constant(self.variance), *lines])


def SpectralMixture(components: int = 3, *, columns: Column | Sequence[Column] | None = None) -> Sum:
    """A sum of `RBF() * Cosine()`, whose spectrum is a mixture of normal peaks (Wilson and Adams, 2013).

    Each component starts at one of the strongest lines of the data's spectrum. Write the sum out to give values.
    """
    if not isinstance(components, Integral) or not 1 <= components <= 100:
        raise ValueError(f"SpectralMixture takes from 1 to 100 components, not {components!r}.")
    return Sum(*(RBF(columns=columns) * Cosine(peak=peak, columns=columns) for peak in range(components)))
