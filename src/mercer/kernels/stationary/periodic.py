"""The periodic kernel."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from scipy.special import ive

from mercer.engine.pairs import Pairs
from mercer.inputs import Array
from mercer.kernels.base import Term
from mercer.kernels.calculus import radial_rule
from mercer.kernels.features.dot_product import MOST_FEATURES, feature_product
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.radial import gaussian
from mercer.kernels.scales import column_scales
from mercer.kernels.spectra import Lines, Spectrum, convolved
from mercer.kernels.stationary.periodogram import strongest_periods


class OnCircles(Leaf):
    """Each column is wound round a circle, once in each period. `locate` gives the cosines and then the sines."""

    if TYPE_CHECKING:
        period: Value = None

    stationary = True
    derivative_order = np.inf

    def _angles(self, X: Array) -> Array:
        return (self.select(X) - self.origin) * (2 * np.pi / self.period)

    def locate(self, X: Array) -> Array:
        angles = self._angles(X)
        return np.hstack([np.cos(angles), np.sin(angles)])

    def embed(self, X: Array) -> Array:
        """The angles themselves come last, as the period's derivative needs them."""
        return np.hstack([self.locate(X), self._angles(X)])

    def _turn(self, pairs: Pairs, c: int, sine: bool) -> Array:
        """The cosine or sine of the difference of the angles in one column, times the circle's squared radius."""
        (cos_x, cos_y), (sin_x, sin_y) = pairs.sides(c), pairs.sides(len(self.positions) + c)
        return sin_x * cos_y - cos_x * sin_y if sine else cos_x * cos_y + sin_x * sin_y

    def _by_period(self, pairs: Pairs, c: int, weights: Array) -> Array:
        """The pullback of that cosine to the log of the column's period."""
        return pairs.total(weights, self._turn(pairs, c, True) * pairs.differences(2 * len(self.positions) + c))


class Periodic(OnCircles):
    """k(x, y) = variance · exp(−2 Σ sin²(π d/period) / lengthscale²), summed over the columns' differences d.

    It is an RBF kernel on one circle per column, which keeps it valid in any dimension. The length scale has no
    units: small values allow more detail within a period. A period left out starts at the data's strongest one.
    """

    lengthscale: Value = None
    period: Value = None

    dimensions: ClassVar = {"lengthscale": 1, "period": 1}
    portable = True

    def first_guess(self, name: str, clues: Clues) -> Free:
        given = self.given_start(name)
        each = clues.X.shape[1] > 1 if given is None else np.ndim(given) == 1
        form: Any = "each" if each else "common"
        if name == "lengthscale":
            return Free(np.ones(clues.X.shape[1]) if each else 1.0, 0.02, 1e3, form)
        peaks = np.array([strongest_periods(column, clues.y) for column in clues.X.T])
        reach = column_scales(clues.X)[1]
        trials = () if each else (*np.log(peaks[0, 1:] / peaks[0, 0]), np.log(2), np.log(3))
        at = slice(None) if each else 0
        return Free(peaks[at, 0], reach[at] * 1e-3 / len(clues.X), reach[at] * 1e3, form, trials)

    def locate(self, X: Array) -> Array:
        angles = self._angles(X)
        return np.hstack([np.cos(angles) / self.lengthscale, np.sin(angles) / self.lengthscale])

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        width = len(self.positions)
        values = pairs.values(gaussian, pairs.squared_distances(2 * width), self.variance)

        def derivative(name: str, weights: Array) -> Array:
            if name == "period":
                return np.vstack([self._by_period(pairs, c, weights * values) for c in range(width)])
            moments = pairs.moments(weights, values, np.column_stack(np.diag_indices(2 * width)))
            return moments[:width] + moments[width:]

        return values, derivative

    def tangents(self, X: Array, directions: Array) -> Array:
        angles, speeds = self._angles(X), self.select(directions) * (2 * np.pi / self.period / self.lengthscale)
        return np.hstack([-np.sin(angles) * speeds, np.cos(angles) * speeds])

    def slope_along(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        r2 = pairs.squared_distances(tangents.width)
        slopes = -0.5 * pairs.values(gaussian, r2.copy(), self.variance)
        return radial_rule(pairs, tangents, left, right, slopes, -0.5 * slopes)

    def _coefficients(self) -> list[Array]:
        """For each column, the mass at each multiple of its frequency, which the negative multiple has too."""
        lengthscales = np.broadcast_to(self.lengthscale, len(self.positions))
        every = (ive(np.arange(30 + int(8 / lengthscale)), lengthscale**-2.0) for lengthscale in lengthscales)
        return [masses[masses > 1e-13] for masses in every]

    def spectrum(self) -> Spectrum:
        lines, periods = [Lines.constant(self.variance)], np.broadcast_to(self.period, len(self.positions))
        for column, period, masses in zip(self.positions, periods, self._coefficients(), strict=True):
            multiples = np.arange(len(masses))
            lines.append(Lines([column], 2 * np.pi / period * multiples[:, None], masses * (1 + (multiples > 0))))
        return convolved(lines)

    def terms(self) -> list[Term] | None:
        spectra = self._coefficients()
        if np.prod([2.0 * len(spectrum) - 1 for spectrum in spectra]) > MOST_FEATURES:
            return None
        return [Term(partial(feature_product, [partial(self._harmonics, *one) for one in enumerate(spectra)]))]

    def _harmonics(self, column: int, spectrum: Array, X: Array) -> Array:
        angles = np.outer(self._angles(X)[:, column], np.arange(1, len(spectrum)))
        sizes = np.sqrt(2 * spectrum[1:])
        features = np.column_stack(
            [np.full(len(X), np.sqrt(spectrum[0])), sizes * np.cos(angles), sizes * np.sin(angles)]
        )
        return features if column else np.sqrt(self.variance) * features
