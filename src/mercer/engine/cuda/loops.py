"""The device code. A batch of pairs is a matrix, and consecutive threads take consecutive lanes of it."""

import math
import threading
import warnings
from collections.abc import Callable
from functools import cache
from types import FunctionType
from typing import Any

import numpy as np
from numba import cuda

from mercer.engine import simd
from mercer.engine.formulas import Formula

THREADS = 128
RUN = 32
"""The rows of a lane that one thread takes."""
HELD = 4
"""The points that a thread of a product keeps in registers, to share each load among them."""

_ON_NUMBERS: dict[Any, Any] = {simd.exp: math.exp, simd.sqrt: math.sqrt, simd.minimum: min, simd.maximum: max}
_one_at_a_time = threading.Lock()


def launch(loop: Any, lanes: int, layers: int, *arguments: Any) -> None:
    """Start a thread for each lane in each layer."""
    with _one_at_a_time, warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*under-utilization")  # the last tile of a job is often small
        loop[(-(-lanes // THREADS), layers), (THREADS, 1)](*arguments)


def _on_device(formula: Formula, real: type) -> Any:
    """The formula on single numbers. Its constants take their precision, which they would otherwise double."""
    code = formula.__code__
    constants = tuple(real(one) if isinstance(one, float) else one for one in code.co_consts)
    names = {
        name: _ON_NUMBERS.get(one, one) if isinstance(one, FunctionType) else one
        for name, one in formula.__globals__.items()
    }
    twin = FunctionType(code.replace(co_consts=constants), names, closure=formula.__closure__)
    return cuda.jit(twin, device=True, fastmath=real is np.float32)


@cache
def radial_sums(formula: Formula, width: int, real: type) -> Callable[..., None]:
    profile, threads, zero = _on_device(formula, real), THREADS, real(0)
    staged_shape, held_shape = (threads, width + 1), (HELD, width)

    def sums(left: Any, terms: Any, out: Any) -> None:
        """`terms` has a point and its weight in each row. Each layer sums its share of them into a row of `out`."""
        lane, layer = cuda.grid(2)
        staged, held = cuda.shared.array(staged_shape, real), cuda.local.array(held_shape, real)
        partial, totals = cuda.local.array(HELD, real), cuda.local.array(HELD, np.float64)
        for i in range(HELD):
            totals[i] = 0.0
            for c in range(width):
                held[i, c] = left[min(lane * HELD + i, len(left) - 1), c]
        for first in range(layer * threads, len(terms), len(out) * threads):
            own = first + cuda.threadIdx.x
            for c in range(width + 1):
                staged[cuda.threadIdx.x, c] = terms[own, c] if own < len(terms) else zero
            cuda.syncthreads()
            for i in range(HELD):
                partial[i] = zero
            for j in range(threads):
                for i in range(HELD):
                    r2 = zero
                    for c in range(width):
                        difference = held[i, c] - staged[j, c]
                        r2 += difference * difference
                    partial[i] += staged[j, width] * profile(r2)[0]
            for i in range(HELD):
                totals[i] += partial[i]
            cuda.syncthreads()
        for i in range(HELD):
            if lane * HELD + i < len(left):
                out[layer, lane * HELD + i] = totals[i]

    return cuda.jit(sums, fastmath=real is np.float32)


@cache
def profiles(formula: Formula) -> Callable[..., None]:
    profile = _on_device(formula, np.float64)

    def values(r2: Any, scale: float, slopes: Any, wanted: bool) -> None:
        """Write the values over `r2`, and the slopes if they are `wanted`."""
        lane, layer = cuda.grid(2)
        if lane < r2.shape[1]:
            for p in range(layer * RUN, min((layer + 1) * RUN, len(r2))):
                value, slope = profile(r2[p, lane])
                r2[p, lane] = scale * value
                if wanted:
                    slopes[p, lane] = scale * slope

    return cuda.jit(values)


@cuda.jit(device=True)
def _members(ones: Any, others: Any, p: int, lane: int) -> tuple[int, int]:
    """Which left and right points make pair (p, lane). `ones` may be a single column, and `others` a single row."""
    return ones[p, min(lane, ones.shape[1] - 1)], others[min(p, len(others) - 1), lane]


@cuda.jit
def squared_distances(left: Any, right: Any, ones: Any, others: Any, width: int, out: Any) -> None:
    lane, layer = cuda.grid(2)
    if lane < out.shape[1]:
        for p in range(layer * RUN, min((layer + 1) * RUN, len(out))):
            i, j = _members(ones, others, p, lane)
            r2 = 0.0
            for c in range(width):
                difference = left[i, c] - right[j, c]
                r2 += difference * difference
            out[p, lane] = r2


@cuda.jit
def moments(left: Any, right: Any, ones: Any, others: Any, weights: Any, factors: Any, entries: Any, out: Any) -> None:
    lane, layer = cuda.grid(2)
    if lane < weights.shape[1]:
        for e in range(len(entries)):
            a, b, total = entries[e, 0], entries[e, 1], 0.0
            for p in range(layer * RUN, min((layer + 1) * RUN, len(weights))):
                i, j = _members(ones, others, p, lane)
                total += weights[p, lane] * factors[p, lane] * (left[i, a] - right[j, a]) * (left[i, b] - right[j, b])
            out[layer, e, lane] = total


# In the rest, a lane holds a block's lower triangle row by row, as in `engine.blocks`.


@cuda.jit(device=True)
def _row(i: int) -> int:
    return (i * (i + 1)) >> 1


@cuda.jit(device=True)
def _back_substitute(a: Any, v: Any, lane: int) -> None:
    for i in range(len(v) - 2, -1, -1):
        row = _row(i)
        x = v[i, lane] * a[row + i, lane]
        v[i, lane] = x
        for k in range(i):
            v[k, lane] -= x * a[row + k, lane]


@cuda.jit
def factorise(a: Any, noise: Any, contrasts: Any) -> None:
    """Cholesky factors in place, with reciprocals on the diagonal, and the last pivot left as a variance."""
    lane, own = cuda.grid(1), len(contrasts) - 1
    if lane < a.shape[1]:
        for i in range(own + 1):
            row = _row(i)
            for j in range(i + 1):
                above, rest = _row(j), a[row + j, lane]
                for k in range(j):
                    rest -= a[row + k, lane] * a[above + k, lane]
                if j < i:
                    a[row + j, lane] = rest * a[above + j, lane]
                else:
                    rest += noise[i, lane]
                    a[row + i, lane] = rest if i == own else 1.0 / math.sqrt(rest) if rest > 0 else math.nan
        for j in range(own):
            contrasts[j, lane] = -a[_row(own) + j, lane]
        _back_substitute(a, contrasts, lane)
        contrasts[own, lane] = 1.0


@cuda.jit
def solve(a: Any, v: Any) -> None:
    lane, own = cuda.grid(1), len(v) - 1
    if lane < a.shape[1]:
        for i in range(own):
            x, row = v[i, lane], _row(i)
            for k in range(i):
                x -= a[row + k, lane] * v[k, lane]
            v[i, lane] = x * a[row + i, lane]
        _back_substitute(a, v, lane)
        v[own, lane] = 0.0
