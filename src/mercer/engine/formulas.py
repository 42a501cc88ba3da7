"""Run a function of squared distance over a batch of pairs: compiled from its formula, or from a table."""

import marshal
import zlib
from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numba.extending import register_jitable

from mercer.engine.compiler import compiled
from mercer.engine.simd import LANES, aligned, load_clipped, store
from mercer.inputs import Array

Formula: TypeAlias = Callable[[Any], tuple[Any, Any]]
"""Plain arithmetic, with `exp` and `sqrt` from `simd`, that maps r² to a value and its derivative in r²."""


def formula_values(formula: Formula, r2: Array, scale: float) -> Array:
    """`scale` times the formula's value, written over `r2`."""
    _loops(formula)[0](r2.reshape(-1), scale)
    return r2


def formula_values_and_slopes(formula: Formula, r2: Array, scale: float) -> tuple[Array, Array]:
    """`scale` times the formula's value, written over `r2`, and times its derivative."""
    slopes = aligned(r2.shape)
    _loops(formula)[1](r2.reshape(-1), scale, slopes.reshape(-1))
    return r2, slopes


@cache
def _loops(formula: Formula) -> list[Callable[..., None]]:
    def values(r2: Array, scale: float) -> None:
        for at in range(0, len(r2), LANES):
            store(r2, (at,), scale * formula(load_clipped(r2, (at,)))[0])

    def values_and_slopes(r2: Array, scale: float, slopes: Array) -> None:
        for at in range(0, len(r2), LANES):
            value, slope = formula(load_clipped(r2, (at,)))
            store(r2, (at,), scale * value)
            store(slopes, (at,), scale * slope)

    return [compiled_for(formula, values), compiled_for(formula, values_and_slopes)]


def compiled_for(formula: Formula, loop: Callable[..., None], variant: str = "") -> Callable[..., None]:
    """Compile a loop that calls `formula`. Each formula, and each edit of it, gets its own file in the disk cache."""
    code = _callable_from_loops(formula).__code__
    edition = zlib.crc32(marshal.dumps((code.co_code, code.co_consts, code.co_names), 2))
    loop.__qualname__ = f"{formula.__name__}_{loop.__name__}{variant}_{edition:x}"
    return compiled(loop)


_callable_from_loops = cache(register_jitable(forceinline=True))


_PIECE_BITS, _TERMS = 3, 8
_LEAST_OCTAVE, _LAST_OCTAVE = -100, 26
_SHIFT = 52 - _PIECE_BITS
_FIRST_PIECE = (1023 + _LEAST_OCTAVE) << _PIECE_BITS
_NODES = np.polynomial.chebyshev.chebpts1(_TERMS) / 2


class Table:
    """A costly smooth function of r² ≥ 0 that dies away, as polynomial pieces good to about 1e-12.

    The pieces shrink towards 0, where such functions are singular: the leading bits of r² are the piece's number.
    """

    def __init__(self, samples: Array, at_zero: float) -> None:
        """`samples` holds the function at `Table.points()`."""
        pieces = np.linalg.solve(np.vander(_NODES), samples.reshape(-1, _TERMS).T).T
        self._coefficients = np.pad(np.ascontiguousarray(pieces), ((1, 1), (0, 0)))
        self._coefficients[0, -1] = at_zero

    @staticmethod
    def points() -> Array:
        pieces = np.arange(((_LAST_OCTAVE - _LEAST_OCTAVE) << _PIECE_BITS) + 1) + _FIRST_PIECE
        edges = np.left_shift(pieces, _SHIFT).view(float)[:, None]
        return (edges[:-1] + np.diff(edges, axis=0) * (_NODES + 0.5)).ravel()

    def __call__(self, r2: Array) -> Array:
        out = np.empty(r2.shape)
        _look_up(self._coefficients, np.ascontiguousarray(r2, float).reshape(-1).view(np.int64), out.reshape(-1))
        return out


@compiled
def _look_up(coefficients: Array, bits: Array, out: Array) -> None:
    for at in range(len(bits)):
        piece = min(max((bits[at] >> _SHIFT) - _FIRST_PIECE + 1, 0), len(coefficients) - 1)
        offset = (bits[at] & ((1 << _SHIFT) - 1)) * 2.0**-_SHIFT - 0.5
        value = 0.0
        for term in range(_TERMS):
            value = value * offset + coefficients[np.uint64(piece), term]
        out[at] = value
