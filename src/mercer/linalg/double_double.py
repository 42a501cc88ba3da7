"""Arithmetic on pairs of floats, `high + low`, which carry about 32 digits on every platform."""

from typing import TypeAlias

import numpy as np

from mercer.inputs import Array

Pair: TypeAlias = tuple[Array, Array]


def exact_product(a: Array, b: Array) -> Pair:
    """`a * b` as it rounds, and what the rounding lost (Dekker's product)."""
    product = a * b
    (a_high, a_low), (b_high, b_low) = _halves(a), _halves(b)
    return product, ((a_high * b_high - product) + a_high * b_low + a_low * b_high) + a_low * b_low


def precise_sum(high: Array, low: Array, axis: int) -> Pair:
    """The sum of `high + low` along an axis, however much of it cancels."""
    # Adding a power of two above the total rounds all terms to one grid, on which they add without error.
    ceiling = np.ldexp(2.0, np.frexp(np.abs(high).sum(axis, keepdims=True))[1])
    on_grid = (high + ceiling) - ceiling
    coarse, fine = on_grid.sum(axis), ((high - on_grid) + low).sum(axis)
    total = coarse + fine
    absorbed = total - coarse
    return total, (coarse - (total - absorbed)) + (fine - absorbed)


def precise_power(base: Array, exponent: int) -> Pair:
    """`base ** exponent`, for a positive exponent."""
    high, low = base, np.zeros_like(base)
    for _ in range(exponent - 1):
        high, lost = exact_product(high, base)
        low = low * base + lost
    return high, low


def _halves(a: Array) -> Pair:
    """Two floats of 26 bits that add up to `a`, so that products of them are exact."""
    stretched = a * (2.0**27 + 1)
    high = stretched - (stretched - a)
    return high, a - high
