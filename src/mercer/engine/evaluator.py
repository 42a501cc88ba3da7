"""Kernel matrices and products for a job that needs many, each by the fastest route that the kernel allows."""

from typing import Any

import numpy as np

from mercer.engine.gram import Gram, PairFunction
from mercer.engine.radial_sums import harmless_cancellation, radial_sums, radial_values
from mercer.engine.simd import aligned
from mercer.engine.threads import spans, thread_map
from mercer.inputs import Array

_HEIGHT, _WIDTH = 256, 512
_CHEAP_WIDTH = 32
_MANY = 1 << 31  # points, to tell a Gram that compiled tiles pay


class Evaluator:
    """Works on embedded points, in their precision. A job that is `small` as a whole compiles nothing."""

    def __init__(self, kernel: PairFunction, small: bool) -> None:
        self.kernel, self.small, self._whole = kernel, small, 0 if small else _MANY
        self._radial: Any = None if small else _lone_radial(kernel)

    def cheap(self, points: Any) -> bool:
        """Whether computing an entry is about as fast as fetching it from memory."""
        return self._shortcut(points) and points.shape[1] < _CHEAP_WIDTH

    def matrix(self, points: Any, dtype: type) -> Array:
        if self._shortcut(points):
            return radial_values(self._radial.formula, points, points, self._radial.variance)
        gram = Gram(self.kernel, points, None, self._whole)
        out = aligned(gram.shape, dtype)

        def fill(rows: slice) -> None:
            for columns in spans(rows.stop, _WIDTH):
                out[rows, columns] = values = self.kernel.values(gram.tile(rows, columns))
                mirrored = slice(columns.start, max(min(columns.stop, rows.start), columns.start))
                out[mirrored, rows] = values[:, : mirrored.stop - mirrored.start].T

        thread_map(fill, spans(len(out), _HEIGHT)[::-1])
        return out

    def product(self, left: Any, right: Any, weights: Array) -> Array:
        """k(left, right) @ weights."""
        if not self._shortcut(right):
            return Gram(self.kernel, left, right, self._whole) @ weights
        if weights.size == len(weights):
            sums = radial_sums(self._radial.formula, left, right, self._radial.variance * weights.ravel())
            return sums.reshape(len(left), *weights.shape[1:])
        out = np.zeros((len(left), weights.shape[1]))

        def add(rows: slice) -> None:
            for columns in spans(len(right), _HEIGHT):
                values = radial_values(self._radial.formula, right[columns], left[rows], self._radial.variance)
                out[rows] += values.T @ weights[columns]

        thread_map(add, spans(len(left), _WIDTH))
        return out

    def _shortcut(self, points: Any) -> bool:
        return self._radial is not None and harmless_cancellation(self._radial.formula, points)


def _lone_radial(kernel: Any) -> Any:
    """The kernel, if it is nothing but a formula of distance."""
    terms = kernel.terms() if getattr(kernel, "formula", None) else None
    return kernel if terms and len(terms) == 1 and terms[0].radials == (kernel,) else None
