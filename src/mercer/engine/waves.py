"""Sines and cosines of many plane waves at many points."""

from collections.abc import Callable

import numpy as np

from mercer.engine.compiler import compiled
from mercer.engine.threads import own_threads, spans, thread_map
from mercer.inputs import Array

_BLOCK = 1 << 15
_FEW = 1 << 20  # angles, which NumPy is done with before a compiled loop has loaded


def waves(X: Array, frequencies: Array, scale: float, out: Array) -> None:
    """Fill `out` with `scale` times cos(ω·x) for each row ω, and then sin(ω·x)."""
    fill = _filler(X, frequencies)
    with own_threads():
        thread_map(lambda rows: fill(rows, scale, out[rows]), _blocks(X, frequencies))


def wave_sums(X: Array, frequencies: Array, coefficients: Array) -> Array:
    """Those waves times a matrix, without storing them."""
    fill = _filler(X, frequencies)

    def some(rows: slice) -> Array:
        fill(rows, 1.0, block := np.empty((rows.stop - rows.start, len(coefficients))))
        return block @ coefficients

    with own_threads():
        return np.concatenate([np.empty((0, coefficients.shape[1])), *thread_map(some, _blocks(X, frequencies))])


def _blocks(X: Array, frequencies: Array) -> list[slice]:
    return spans(len(X), max(_BLOCK // len(frequencies), 64))


def _filler(X: Array, frequencies: Array) -> Callable[[slice, float, Array], None]:
    cycles, loop = frequencies.T / (2 * np.pi), _plain if len(X) * len(frequencies) <= _FEW else _vectorised
    return lambda rows, scale, out: loop(X[rows] @ cycles, scale, out)


def _plain(turns: Array, scale: float, out: Array) -> None:
    """Both follow from the tangent of half the angle, which NumPy computes faster than either."""
    tangents = np.tan(np.pi * (turns - np.rint(turns)))
    doubled = 2 * scale / (1 + tangents**2)
    np.subtract(doubled, scale, out=out[:, : turns.shape[1]])
    np.multiply(doubled, tangents, out=out[:, turns.shape[1] :])


@compiled
def _vectorised(turns: Array, scale: float, out: Array) -> None:
    """Taylor series at a quarter of the reduced angle, which is then doubled twice."""
    count = turns.shape[1]
    for i in range(len(turns)):
        row, cosines, sines = turns[i], out[i, :count], out[i, count:]
        for j in range(count):
            angle = (row[j] - np.rint(row[j])) * (np.pi / 2)
            square, sine, cosine = angle * angle, 1.0, 1.0
            for n in range(14, 0, -2):
                sine = 1.0 - square * (1 / (n * (n + 1))) * sine
                cosine = 1.0 - square * (1 / (n * (n - 1))) * cosine
            sine, cosine = 2 * angle * sine * cosine, 2 * cosine * cosine - 1
            cosines[j], sines[j] = scale * (1 - 2 * sine * sine), scale * 2 * sine * cosine
