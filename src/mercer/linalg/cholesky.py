"""The Cholesky factorisation, in blocks on the engine's threads.

Blocks keep each LAPACK call short, so that Ctrl-C works, and well below the sizes at which some builds crash.
"""

from functools import cached_property

import numpy as np
from scipy.linalg import lapack

from mercer.engine.threads import own_threads, spans, thread_map
from mercer.inputs import Array
from mercer.linalg import blas

_BLOCK = 256


class Cholesky:
    """A = L Lᵀ. It overwrites A, of which it reads the lower triangle."""

    def __init__(self, matrix: Array) -> None:
        self._lower, self._blocks = matrix, spans(len(matrix), _BLOCK)

        def finish(rows: slice, column: slice) -> None:
            done = slice(0, column.start)
            blas.subtract_product(matrix[rows, column], matrix[rows, done], matrix[column, done])
            blas.divide_rows(matrix[rows, column], matrix[column, column])
            if rows.start == column.stop:  # the next pivot is ready, and need not wait for the other rows
                blas.subtract_square(matrix[rows, rows], matrix[rows, : rows.start])
                pivot(rows)

        def pivot(rows: slice) -> None:
            if not blas.factorise(matrix[rows, rows]):
                raise np.linalg.LinAlgError("The matrix is not positive definite.")

        with own_threads():
            for first in self._blocks[:1]:
                pivot(first)
            for at, column in enumerate(self._blocks[:-1]):
                thread_map(lambda rows, column=column: finish(rows, column), self._blocks[at + 1 :])  # type: ignore[misc]

    @property
    def log_determinant(self) -> float:
        return 2 * float(np.log(self._lower.diagonal()).sum())

    def whiten(self, rows: Array) -> Array:
        """Overwrite each row v with L⁻¹ v."""
        return self._divide(rows, transpose=True)

    def unwhiten(self, rows: Array) -> Array:
        """Overwrite each row v with L⁻ᵀ v, so that whitening and then this solves with A."""
        return self._divide(rows, transpose=False)

    def solve(self, columns: Array) -> Array:
        """A⁻¹ times a matrix."""
        return self.unwhiten(self.whiten(np.array(columns.T, order="C"))).T

    def _divide(self, rows: Array, transpose: bool) -> Array:
        if rows.size:
            thread_map(lambda span: blas.divide_rows(rows[span], self._lower, transpose), spans(len(rows), _BLOCK))
        return rows

    @cached_property
    def inverse_root(self) -> Array:
        """L⁻ᵀ, which is upper triangular. Past its small pivots it takes products, which are faster than solves."""
        lower = self._lower
        blocks = spans(len(lower), min(max(len(lower) // 8, _BLOCK // 2), 2 * _BLOCK))
        root, pivots = np.zeros(lower.shape), [np.tril(lower[block, block]) for block in blocks]
        thread_map(blas.invert_triangle, pivots)

        def fill(at: int) -> None:
            rows = blocks[at]
            root[rows, rows] = pivots[at].T
            for columns, pivot in zip(blocks[at + 1 :], pivots[at + 1 :], strict=True):
                done = slice(rows.start, columns.start)
                blas.subtract_product(root[rows, columns], root[rows, done], lower[columns, done])
                blas.multiply_rows(root[rows, columns], pivot)

        thread_map(fill, range(len(blocks)))
        return root

    def inverse_diagonal(self) -> Array:
        return np.einsum("ij,ij->i", self.inverse_root, self.inverse_root)

    def inverse_block(self, rows: slice, columns: slice) -> Array:
        """A block of A⁻¹."""
        start = max(rows.start, columns.start)
        return self.inverse_root[rows, start:] @ self.inverse_root[columns, start:].T


def semidefinite_root(matrix: Array, tolerance: float = 1e-14) -> tuple[Array, Array]:
    """R with R Rᵀ = A, to `tolerance` of its largest diagonal entry, and the rows of R that form a lower triangle."""
    factor, pivots, rank, _ = lapack.dpstrf(matrix, tolerance * matrix.diagonal().max(initial=0.0), lower=1)
    root = np.empty((len(matrix), rank))
    root[pivots - 1] = np.tril(factor)[:, :rank]
    return root, pivots[:rank] - 1
