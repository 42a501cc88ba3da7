"""Kernels made of waves: a finite Fourier series, one cosine, and the spectral mixture."""

from collections.abc import Callable, Sequence
from dataclasses import field
from functools import partial, reduce
from operator import mul
from typing import Any, ClassVar, Self

import numpy as np

from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Column, Schema, as_count
from mercer.kernels.algebra import Sum
from mercer.kernels.base import Term
from mercer.kernels.calculus import Jet, dot_product_rule
from mercer.kernels.features.dot_product import MOST_FEATURES, feature_product
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.scales import column_scales
from mercer.kernels.spectra import Lines, Spectrum, convolved
from mercer.kernels.stationary.periodic import OnCircles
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

    settings = ("frequencies",)
    stationary = True
    derivative_order = np.inf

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

    def bound_to(self, schema: Schema, X: Array) -> Self:
        self = super().bound_to(schema, X)
        if (width := self._waves.shape[1]) != len(self.positions):
            raise ValueError(
                f"The frequencies of FourierSeries are for {width} column(s), but the kernel acts on "
                f"{len(self.positions)}. Give a row for each wave, or choose columns with columns=."
            )
        return self

    def first_guess(self, name: str, clues: Clues) -> Free:
        if isinstance(self.given_start(name), int | float):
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

    def tangents(self, X: Array, directions: Array) -> Array:
        (cosines, sines), speeds = np.hsplit(self.embed(X), 2), self.select(directions) @ self._waves.T
        return np.hstack([-sines * speeds, cosines * speeds])

    def slope_along(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        return dot_product_rule(pairs, tangents, left, right)

    def terms(self) -> list[Term] | None:
        return [Term(self.embed)] if 2 * len(self._waves) <= MOST_FEATURES else None

    def spectrum(self) -> Spectrum:
        return Lines(self.positions, self._waves, self._masses)


class Cosine(OnCircles):
    """k(x, y) = variance · Π cos(2π d / period), over the columns' differences d: a pure tone.

    A period left out starts at the data's strongest spectral line, or with `peak=1` at the next one, and so on.
    """

    peak: int = 0
    period: Value = None

    settings = ("peak",)
    dimensions: ClassVar = {"period": 1}

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count(self.peak, "The peak of Cosine", 0)

    def first_guess(self, name: str, clues: Clues) -> Free:
        given, reach = self.given_start(name), column_scales(clues.X)[1]
        each = len(reach) > 1 if given is None else np.ndim(given) == 1
        cycles = np.array([strongest_lines(column, clues.y, self.peak + 1)[-1] for column in clues.X.T])
        start, reach = (reach / cycles, reach) if each else (reach[0] / cycles[0], reach[0])
        return Free(start, reach * 1e-3 / len(clues.X), reach * 1e3, "each" if each else "common")

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        kernel, free = super().guess(clues, amplitude)
        return kernel.having(peak=0), free  # it has served, and would only clutter the fitted kernel

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        width = len(self.positions)
        cosines = [self._turn(pairs, c, False) for c in range(width)]

        def derivative(name: str, weights: Array) -> Array:
            others = (reduce(np.multiply, cosines[:c] + cosines[c + 1 :], weights) for c in range(width))
            return self.variance * np.vstack([self._by_period(pairs, c, one) for c, one in enumerate(others)])

        return self.variance * reduce(np.multiply, cosines), derivative

    def tangents(self, X: Array, directions: Array) -> Array:
        return self.select(directions) * (2 * np.pi / self.period)

    def slope_along(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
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
    as_count(components, "The components of SpectralMixture", 1, 100)
    return Sum(*(RBF(columns=columns) * Cosine(peak=peak, columns=columns) for peak in range(components)))
