"""The spaces of vectors and of sequences."""

from abc import abstractmethod
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from mercer.inputs import Array
from mercer.spaces.base import Space


class _Arrays(Space):
    def combine(self, scales: Any, vectors: Sequence[Any]) -> Array:
        return self._columns(vectors) @ np.asarray(scales)

    def _columns(self, vectors: Sequence[Any]) -> Array:
        arrays = []
        for vector in vectors:
            array = None if callable(vector) else np.asarray(vector)
            if array is None or array.ndim != 1 or array.dtype.kind not in "biufc" or not np.isfinite(array).all():
                raise ValueError(f"{self!r} holds flat arrays of finite numbers, and {vector!r} is not one.")
            arrays.append(array * 1.0)
        return np.column_stack(self._matched(arrays))

    @abstractmethod
    def _matched(self, arrays: list[Array]) -> list[Array]:
        """The arrays at one length."""


class Euclidean(_Arrays):
    """Real or complex vectors with ⟨u, v⟩ = vᴴ M u, for a positive definite M that is the identity by default."""

    def __init__(self, matrix: Any = None) -> None:
        self._root = None
        if matrix is not None:
            matrix = np.asarray(matrix) * 1.0
            try:
                self._root = np.linalg.cholesky(matrix)
            except np.linalg.LinAlgError:
                raise ValueError("The matrix of an inner product must be square and positive definite.") from None
            sizes = np.sqrt(np.abs(matrix.diagonal()))
            if not np.all(np.abs(matrix - matrix.conj().T) <= 1e-8 * np.outer(sizes, sizes)):
                raise ValueError("The matrix of an inner product must be finite, and equal its conjugate transpose.")

    def __repr__(self) -> str:
        return "Euclidean()" if self._root is None else f"Euclidean({len(self._root)} by {len(self._root)} matrix)"

    def images(self, vectors: Sequence[Any]) -> Array:
        columns = self._columns(vectors)
        return columns if self._root is None else self._root.conj().T @ columns

    def _matched(self, arrays: list[Array]) -> list[Array]:
        length = len(arrays[0] if self._root is None else self._root)
        for array in arrays:
            if len(array) != length:
                raise ValueError(f"Cannot mix vectors of {length} and {len(array)} entries in {self!r}.")
        return arrays


class Sequences(_Arrays):
    """Sequences with ⟨a, b⟩ = Σ wₙ aₙ b̄ₙ. An array stands for the sequence that goes on with zeros.

    The positive `weights` are an array, or a function of n = 1, 2, …, and 1 by default.
    """

    def __init__(self, weights: Callable[[Array], Any] | Any = None) -> None:
        self.weights = np.ones_like if weights is None else weights

    def __repr__(self) -> str:
        return "Sequences()" if self.weights is np.ones_like else "Sequences(weights)"

    def images(self, vectors: Sequence[Any]) -> Array:
        columns = self._columns(vectors)
        count = len(columns)
        weights = np.asarray(self.weights(np.arange(1.0, count + 1)) if callable(self.weights) else self.weights)
        if weights.ndim != 1 or len(weights) < count or not np.all(np.isfinite(weights) & (weights > 0)):
            raise ValueError(f"Sequences of {count} terms need as many positive finite weights, not {weights}.")
        return np.sqrt(weights[:count, None]) * columns

    def _matched(self, arrays: list[Array]) -> list[Array]:
        return [np.pad(array, (0, max(map(len, arrays)) - len(array))) for array in arrays]
