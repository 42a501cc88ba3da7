"""Kernel matrices and products for a job that needs many, each by the fastest route that the kernel allows."""

from typing import Any

from mercer.engine.gram import Gram, PairFunction
from mercer.engine.radial_sums import fused_formula, radial_values
from mercer.inputs import Array

_CHEAP_WIDTH = 32
_MANY = 1 << 31  # points, to tell a Gram that compiled tiles pay


class Evaluator:
    """Works on embedded points, in their precision. A job that is `small` as a whole compiles nothing."""

    def __init__(self, kernel: PairFunction, small: bool) -> None:
        self.kernel, self.small, self._whole = kernel, small, 0 if small else _MANY

    def cheap(self, points: Any) -> bool:
        """Whether computing an entry is about as fast as fetching it from memory."""
        return bool(self._fused(points)) and points.shape[1] < _CHEAP_WIDTH

    def matrix(self, points: Any, dtype: type) -> Array:
        if fused := self._fused(points):
            return radial_values(fused.formula, points, points, fused.variance)
        return Gram(self.kernel, points, None, self._whole).dense(dtype=dtype)

    def product(self, left: Any, right: Any, weights: Array) -> Array:
        """k(left, right) @ weights."""
        return Gram(self.kernel, left, right, self._whole) @ weights

    def _fused(self, points: Any) -> Any:
        return None if self.small else fused_formula(self.kernel, points)
