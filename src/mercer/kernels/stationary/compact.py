"""Kernels that are exactly 0 beyond one length scale. Each is positive definite only in so many dimensions."""

from functools import cache
from typing import Any, Self

import numpy as np
from numpy.polynomial import Polynomial

from mercer.engine.formulas import Formula
from mercer.engine.simd import minimum, sqrt
from mercer.inputs import Array, Schema, as_count
from mercer.kernels.calculus import whole_power
from mercer.kernels.radial import Radial


def spherical(r2: Any) -> tuple[Any, Any]:
    r = minimum(sqrt(r2), 1.0)
    return (1.0 - r) * (1.0 - r) * (1.0 + 0.5 * r), 0.75 * (r * r - 1.0) / (r + 1e-100)


class Spherical(Radial):
    """k(x, y) = variance · (1 − 1.5 r + 0.5 r³) up to r = 1, and 0 beyond: the length scale is the range.

    It is valid in up to three columns. See `Radial` for the parameters.
    """

    derivative_order = 0

    def bound_to(self, schema: Schema, X: Array) -> Self:
        self = super().bound_to(schema, X)
        if (width := len(self.positions)) > 3:
            raise ValueError(
                f"Spherical is positive definite in up to 3 columns, not {width}. Choose some with columns=, or use "
                f"Wendland(order=0, dimension={width}) or Matern(nu=0.5)."
            )
        return self

    @property
    def formula(self) -> Formula:
        return spherical

    def _spreads_at_first(self, width: int) -> float:
        return 2 * np.sqrt(width)


class Wendland(Radial):
    """k(x, y) = variance · (1 − r)^(j + order) P(r) up to r = 1, and 0 beyond (Rasmussen and Williams, 4.21).

    Here j = ⌊dimension / 2⌋ + order + 1, and P is the polynomial that gives draws `order` derivatives. The default is
    (1 − r)⁴ (4r + 1). It is valid in up to `dimension` columns. See `Radial` for the other parameters.
    """

    dimension: int = 3
    order: int = 1

    settings = ("dimension", "order")

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count(self.order, "The order of Wendland", 0, 3)
        as_count(self.dimension, "The dimension of Wendland")

    def bound_to(self, schema: Schema, X: Array) -> Self:
        self = super().bound_to(schema, X)
        if (width := len(self.positions)) > self.dimension:
            raise ValueError(
                f"This Wendland kernel is made for up to {self.dimension} columns, and need not be positive definite "
                f"in {width}. Give dimension={width}, or choose some with columns=."
            )
        return self

    @property
    def derivative_order(self) -> float:
        return self.order

    def profile(self, r: Array) -> Array:
        power, factor, _ = _polynomials(self.dimension, self.order)
        r = np.minimum(r, 1)
        return whole_power(1 - r, power) * np.polyval(factor, r)

    def slope(self, r2: Array) -> Array:
        power, _, factor = _polynomials(self.dimension, self.order)
        r = np.minimum(np.sqrt(r2), 1)
        slopes = (r < 1) * whole_power(1 - r, power - 1) * np.polyval(factor, r)
        return slopes if self.order else slopes / (r + 1e-100)

    def _spreads_at_first(self, width: int) -> float:
        return (self.dimension // 2 + self.order + 1) * np.sqrt(width)


@cache
def _polynomials(dimension: int, order: int) -> tuple[int, list[float], list[float]]:
    """m, P and Q with the profile (1 − r)^m P and its slope in r² (1 − r)^(m − 1) Q, which at order 0 lacks a 1/r."""
    j = dimension // 2 + order + 1
    by_order: list[list[float]] = [
        [1],
        [1, j + 1],
        [1, j + 2, (j**2 + 4 * j + 3) / 3],
        [1, j + 3, (6 * j**2 + 36 * j + 45) / 15, (j**3 + 9 * j**2 + 23 * j + 15) / 15],
    ]
    factor = Polynomial(by_order[order])
    slope = (Polynomial([1, -1]) * factor.deriv() - (j + order) * factor) / 2
    return j + order, factor.coef[::-1].tolist(), slope.coef[bool(order) :][::-1].tolist()
