"""The rules by which kernels differentiate in their inputs. See `Kernel.input_derivative` for the arguments.

A radial kernel is g(r²). Its *slope* is g′, and its *bend* is g″.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np

from mercer.engine.pairs import Pairs
from mercer.inputs import Array

_LOG_STEP, _STEP, _NODES = 1e-3, 4e-3, np.arange(7)
# The first and second derivatives at 0 of the polynomial through values at the nodes.
_FORWARD = np.linalg.inv(np.vander(_NODES, increasing=True))[1:3] * [[1 / _STEP], [2 / _STEP**2]]


@dataclass(frozen=True)
class Jet:
    """A function of a pair, and its derivatives along the tangents of the left point, the right one, and both."""

    value: Any
    left: Any = 0.0
    right: Any = 0.0
    both: Any = 0.0

    @staticmethod
    def of(entry: Callable[[bool, bool], Array]) -> "Jet":
        return Jet(entry(False, False), entry(True, False), entry(False, True), entry(True, True))

    def entry(self, left: bool, right: bool) -> Array:
        return (self.value, self.left, self.right, self.both)[left + 2 * right]

    def __mul__(self, other: "Jet") -> "Jet":
        return Jet(
            self.value * other.value,
            self.left * other.value + self.value * other.left,
            self.right * other.value + self.value * other.right,
            self.both * other.value + self.left * other.right + self.right * other.left + self.value * other.both,
        )

    def through(self, value: Array, slope: Array, bend: Array) -> "Jet":
        """The chain rule, given an outer function and its two derivatives at this value."""
        return Jet(value, slope * self.left, slope * self.right, slope * self.both + bend * self.left * self.right)


def whole_power(values: Array, exponent: int) -> Array:
    """By squaring, in a new array. NumPy's own power is very slow on negative numbers."""
    if exponent <= 2:
        return values**exponent
    out = whole_power(values, exponent // 2)
    out *= out
    return out * values if exponent % 2 else out


def power_rule(base: Callable[[bool, bool], Array], exponent: int, left: bool, right: bool) -> Array:
    values = base(False, False)
    if not (left or right):
        return whole_power(values, exponent)
    out = exponent * whole_power(values, exponent - 1) * base(left, right)
    if left and right and exponent > 1:
        out += exponent * (exponent - 1) * whole_power(values, exponent - 2) * base(True, False) * base(False, True)
    return out


def dot_product_rule(pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
    """For x·y, in which a tangent simply takes its point's place."""
    if left == right:
        return (tangents if left else pairs).inner_products()
    first, second = (tangents, pairs) if left else (pairs, tangents)
    return reduce(np.add, (first.sides(c)[0] * second.sides(c)[1] for c in range(tangents.width)))


def radial_rule(pairs: Pairs, tangents: Pairs, left: bool, right: bool, slopes: Array, bends: Array | None) -> Array:
    """For g(r²) in the coordinates that have tangents. Only the mixed derivative needs `bends`."""

    def along(side: int) -> Array:
        """The pair's difference times one side's tangent. Most directions leave most coordinates still."""
        total = np.zeros(pairs.shape)
        for c in range(tangents.width):
            if (speeds := tangents.sides(c)[side]).any():
                total += pairs.differences(c) * speeds
        return total

    if left and right:
        return -2 * slopes * tangents.inner_products() - 4 * along(0) * along(1) * bends
    return slopes * (2 * along(0) if left else -2 * along(1))


def bend_from_slope(slope: Callable[[Array], Array], r2: Array) -> Array:
    """By differences in log r², which hold up where the bend is singular. r² times it is good to about 1e-12."""
    near, far = (slope(r2 * np.exp(step)) - slope(r2 * np.exp(-step)) for step in (_LOG_STEP, 2 * _LOG_STEP))
    return (8 * near - far) / (12 * _LOG_STEP * r2 + 1e-200)


def slope_and_bend(profile: Callable[[Array], Array], r2: Array) -> tuple[Array, Array]:
    """From a profile p(r) alone, to about 1e-8. The differences look forward only, as p(|r|) may have a kink at 0."""
    r = np.sqrt(r2)
    start, close = profile(r), r < 1e-4
    first, second = np.tensordot(_FORWARD[:, 1:], [profile(r + node * _STEP) - start for node in _NODES[1:]], 1)
    # p′(r)/r is the mean of p″ over [0, r].
    at_zero = _FORWARD[1] @ (profile(_NODES * _STEP) - 1)
    ratio = np.where(close, (at_zero + second) / 2, first / np.maximum(r, 1e-4))
    return ratio / 2, (second - ratio) / (4 * r2 + 1e-200)


def is_differentiable(profile: Callable[[Array], Array]) -> bool:
    """Whether 1 − p(r) vanishes like r², as it does if and only if the process has a derivative."""
    far, near = 1 - profile(np.array([1e-4, 1e-5]))
    return bool(near <= 0.0101 * far + 1e-15)
