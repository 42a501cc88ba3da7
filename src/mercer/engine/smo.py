"""Sequential minimal optimisation on a dense block: move two coefficients at a time, keeping their sum.

The problem is that of `solvers.dual`. Pairs are chosen by the second-order rule of Fan, Chen and Lin (2005). The two
scans that find them are written in NumPy, for small problems, and in vectors, for the compiled loop. They
round alike, so that a result does not depend on which of them ran.
"""

from typing import Any

import numpy as np
from numba.extending import overload, register_jitable

from mercer.engine.compiler import compiled
from mercer.engine.simd import (
    LANES,
    aligned,
    lane_max,
    lanes_below,
    load,
    load_clipped,
    maximum,
    minimum,
    padded,
    store,
    zeros,
)
from mercer.inputs import Array

# The rows of the scans' table. A residual plus its `_UP` or `_DOWN` entry is a slope of `Dual.slopes`.
_RESIDUAL, _UP, _DOWN, _DIAGONAL, _SCORE = range(5)
_ALL_LANES = (1 << LANES) - 1

# Small problems run in NumPy until, together, they have taken about as long as loading the compiled loop does.
_numpy_steps_left = 10_000


def optimise_pairs(
    block: Array,
    beta: Array,
    residuals: Array,
    bounds: tuple[Array, Array],
    tube: float,
    tolerance: float,
    most: int,
    small: bool,
) -> int:
    """Improve `beta` in place until no pair violates optimality by `tolerance`. Returns the steps, at most `most`."""
    global _numpy_steps_left
    in_numpy = small and _numpy_steps_left > 0 and not _steps.overloads  # type: ignore[attr-defined]
    table = aligned((5, len(beta) if in_numpy else padded(len(beta))), block.dtype)
    table[:] = [[0.0], [-np.inf], [np.inf], [0.0], [0.0]]
    table[_RESIDUAL, : len(beta)], table[_DIAGONAL, : len(beta)] = residuals, block.diagonal()
    flat = float(np.finfo(block.dtype).eps * (table[_DIAGONAL].max() or 1.0))
    loop = _steps.py_func if in_numpy else _steps  # type: ignore[attr-defined]
    steps = loop(block, beta, *bounds, float(tube), table, flat, float(tolerance), most)
    _numpy_steps_left -= steps * in_numpy
    return steps


@compiled
def _steps(
    block: Array, beta: Array, lower: Array, upper: Array, tube: float, table: Array, flat: float, tol: float, most: int
) -> int:
    for at in range(len(beta)):
        _mark(table, at, beta[at], lower[at], upper[at], tube)
    i, j, step = 0, 0, 0.0
    for done in range(most):
        i, high, low = _update_and_lead(block, table, i, j, step)
        if not high - low > tol:
            return done
        j = _partner(block, table, i, high, flat)
        # The objective has a kink at zero, so a step stops there as it does at a bound.
        top, bottom = upper[i] if beta[i] >= 0 else 0.0, lower[j] if beta[j] <= 0 else 0.0
        curvature = max(float(block[i, i]) + float(block[j, j]) - 2.0 * block[i, j], flat)
        step = min((high - table[_RESIDUAL, j] - table[_DOWN, j]) / curvature, top - beta[i], beta[j] - bottom)
        beta[i] = top if step >= (top - beta[i]) * (1 - 1e-13) else beta[i] + step
        beta[j] = bottom if step >= (beta[j] - bottom) * (1 - 1e-13) else beta[j] - step
        _mark(table, i, beta[i], lower[i], upper[i], tube)
        _mark(table, j, beta[j], lower[j], upper[j], tube)
    return most


@register_jitable
def _mark(table: Array, at: int, value: float, lower: float, upper: float, tube: float) -> None:
    table[_UP, at] = -np.inf if value >= upper else -tube if value >= 0 else tube
    table[_DOWN, at] = np.inf if value <= lower else tube if value <= 0 else -tube


def _update_and_lead(block: Array, table: Array, i: int, j: int, step: float) -> tuple[Any, Any, Any]:
    """Apply the last step to the residuals. Return the row that gains most by rising, its slope, and the least down."""
    residuals = table[_RESIDUAL]
    residuals -= step * (block[i] - block[j])
    up = residuals + table[_UP]
    lead = up.argmax()
    return lead, up[lead], (residuals + table[_DOWN]).min()


def _partner(block: Array, table: Array, i: int, high: float, flat: float) -> Any:
    """The row whose fall, with the rise of row i, gains most."""
    slope = np.maximum(high - table[_RESIDUAL] - table[_DOWN], 0.0)
    return (slope * slope / np.maximum(table[_DIAGONAL] + block[i, i] - 2 * block[i], flat)).argmax()


@overload(_update_and_lead, jit_options={"forceinline": True}, strict=False)
def _update_and_lead_by_vectors(block: Any, table: Any, i: Any, j: Any, step: Any) -> Any:
    def scan(block: Array, table: Array, i: int, j: int, step: float) -> tuple[int, float, float]:
        highs, lows = zeros(table) - np.inf, zeros(table) + np.inf
        for at in range(0, table.shape[1], LANES):
            change = load_clipped(block, (i, at)) - load_clipped(block, (j, at))
            residuals = load(table, (_RESIDUAL, at)) - (step * change + 0.0)  # the 0 stops a fused subtraction
            up = residuals + load(table, (_UP, at))
            highs, lows = maximum(highs, up), minimum(lows, residuals + load(table, (_DOWN, at)))
            store(table, (_RESIDUAL, at), residuals)
            store(table, (_SCORE, at), up)
        high = lane_max(highs)
        return _first_scoring(table, high), high, -lane_max(-lows)

    return scan


@overload(_partner, jit_options={"forceinline": True}, strict=False)
def _partner_by_vectors(block: Any, table: Any, i: Any, high: Any, flat: Any) -> Any:
    def scan(block: Array, table: Array, i: int, high: float, flat: float) -> int:
        best, own = zeros(table), block[i, i]
        for at in range(0, table.shape[1], LANES):
            slope = maximum(high - load(table, (_RESIDUAL, at)) - load(table, (_DOWN, at)), 0.0)
            curvature = maximum(load(table, (_DIAGONAL, at)) + own - 2.0 * load_clipped(block, (i, at)), flat)
            gain = slope * slope / curvature
            best = maximum(best, gain)
            store(table, (_SCORE, at), gain)
        return _first_scoring(table, lane_max(best))

    return scan


@register_jitable(forceinline=True)
def _first_scoring(table: Array, best: float) -> int:
    for at in range(0, table.shape[1], LANES):
        if lanes_below(load(table, (_SCORE, at)), best) != _ALL_LANES:
            while table[_SCORE, at] < best:
                at += 1
            return at
    return 0
