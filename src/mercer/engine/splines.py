"""B-splines that carry weights from points to a mesh, and values back."""

from collections.abc import Callable
from functools import cache, reduce

import numpy as np
from scipy import fft

from mercer.engine.compiler import compiled
from mercer.engine.convolution import Convolution
from mercer.engine.threads import spans, thread_map
from mercer.inputs import Array


class Stencils:
    """The `order` nodes along each axis that each point touches, given its position in cells of its patch."""

    def __init__(self, positions: Array, patches: Array, shape: tuple[int, ...], order: int) -> None:
        self._shape = shape
        cells = np.floor(positions)
        strides = np.cumprod((1, *shape[::-1]))[::-1]
        self._firsts = patches * strides[0] + (cells.astype(np.int64) - (order // 2 - 1)) @ strides[1:]
        # Fewer than three axes are the last of three, behind axes of one node.
        self._strides = np.append(np.zeros(3 - len(shape), np.int64), strides[1:])
        self._weights = np.ones((len(positions), 3, order))
        self._weights[:, 3 - len(shape) :] = (np.vander((positions - cells).ravel(), order) @ _pieces(order)).reshape(
            *positions.shape, order
        )

    def spread(self, weights: Array, patches: int) -> Array:
        mesh = np.zeros((patches, *self._shape))
        _spread(self._firsts, self._strides, self._weights, weights, mesh.reshape(-1))
        return mesh

    def gather(self, mesh: Array) -> Array:
        out = np.empty(len(self._firsts))
        thread_map(
            lambda span: _gather(self._firsts[span], self._strides, self._weights[span], mesh.reshape(-1), out[span]),
            spans(len(out), 32768),
        )
        return out


def spline_convolution(kernel: Callable[[Array], Array], periods: tuple[int, ...], order: int) -> Convolution:
    """The convolution that, between `spread` and `gather`, interpolates a function of squared distance in cells."""
    # The margin keeps the ripples from the kernel's reflection off the part that is used.
    axes = [np.arange(period // 2 + 4 * order + 1.0) for period in periods]
    values = kernel(reduce(np.add.outer, [axis**2 for axis in axes]))
    at_nodes, offsets = _pieces(order)[-1], np.arange(order) - (order // 2 - 1)
    responses = [np.cos(np.outer(np.pi * axis / axis[-1], offsets)) @ at_nodes for axis in axes]
    sharpened = fft.idctn(fft.dctn(values, 1) / reduce(np.multiply.outer, responses) ** 2, 1)
    spectrum = fft.dctn(sharpened[tuple(slice(period // 2 + 1) for period in periods)], 1)
    for axis, period in enumerate(periods[:-1]):
        spectrum = spectrum.take(np.minimum(np.arange(period), period - np.arange(period)), axis=axis)
    return Convolution(spectrum, periods)


@cache
def _pieces(order: int) -> Array:
    """Each node's weight as a polynomial in the position within the cell: a column each, highest power first."""
    t, pieces = np.polynomial.Polynomial([0.0, 1.0]), [np.polynomial.Polynomial([1.0])]
    for degree in range(1, order):
        lower = [0 * t, *pieces, 0 * t]
        pieces = [((t + degree - k) * lower[k] + (k + 1 - t) * lower[k + 1]) / degree for k in range(degree + 1)]
    return np.column_stack([piece.coef[::-1] for piece in pieces])


@compiled
def _spread(firsts: Array, strides: Array, splines: Array, weights: Array, mesh: Array) -> None:
    order = splines.shape[2]
    for p in range(len(firsts)):
        for a in range(order if strides[0] else 1):
            for b in range(order if strides[1] else 1):
                row = firsts[p] + a * strides[0] + b * strides[1]
                weight = weights[p] * splines[p, 0, a] * splines[p, 1, b]
                for c in range(order):
                    mesh[np.uint64(row + c)] += weight * splines[p, 2, c]


@compiled
def _gather(firsts: Array, strides: Array, splines: Array, mesh: Array, out: Array) -> None:
    order = splines.shape[2]
    for p in range(len(firsts)):
        total = 0.0
        for a in range(order if strides[0] else 1):
            for b in range(order if strides[1] else 1):
                row, line = firsts[p] + a * strides[0] + b * strides[1], 0.0
                for c in range(order):
                    line += mesh[np.uint64(row + c)] * splines[p, 2, c]
                total += line * splines[p, 0, a] * splines[p, 1, b]
        out[p] = total
