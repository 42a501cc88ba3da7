"""Orthonormal bases for the columns of a design, and least squares on them."""

from dataclasses import dataclass

import numpy as np
from scipy.linalg import lapack

from mercer.inputs import Array

# A combination of unit columns this much smaller than its coefficients is rounding error, not information.
_ROUNDING = 1e-12


@dataclass(frozen=True)
class ColumnBasis:
    """`design @ transform` has orthonormal columns that span the design's, so `T Tᵀ` inverts `designᵀ design`.

    `dependent` lists the columns that earlier ones already span. Their rows of `transform` are zero.
    """

    transform: Array
    dependent: tuple[int, ...]

    @property
    def rank(self) -> int:
        return self.transform.shape[1]


def column_basis(design: Array) -> ColumnBasis:
    """The basis that Gram–Schmidt gives from left to right, whatever the columns' units."""
    triangle = _triangle(design)
    return _basis(triangle, np.hypot.reduce(triangle, axis=0, initial=0.0))


def _triangle(matrix: Array) -> Array:
    """R of `matrix = QR`: the same inner products between columns, in at most as many rows as columns."""
    if not matrix.size:
        return np.zeros((0, matrix.shape[1]))
    return np.triu(lapack.dgeqrf(matrix)[0][: matrix.shape[1]])


def _basis(triangle: Array, sizes: Array) -> ColumnBasis:
    """The basis for columns whose rounding errors are in proportion to `sizes`."""
    height, width = triangle.shape
    sizes = np.where(sizes > 0, sizes, 1.0)
    unit = triangle / sizes
    if 0 < height == width:
        inverse, singular = lapack.dtrtri(unit)
        if not singular and np.abs(inverse).sum(axis=0).max() < 1 / _ROUNDING:
            return ColumnBasis(inverse * np.sign(unit.diagonal()) / sizes[:, None], ())
    # Each row holds an orthonormal vector, then the combination of columns that makes it.
    found, rank, dependent = np.empty((height, height + width)), 0, []
    for position, candidate in enumerate(np.hstack([unit.T, np.eye(width)])):
        for _ in range(2):  # The second pass removes what rounding left of the first.
            candidate -= (found[:rank, :height] @ candidate[:height]) @ found[:rank]
        length = np.linalg.norm(candidate[:height])
        if length > _ROUNDING * np.abs(candidate[height:]).sum():
            found[rank] = candidate / length
            rank += 1
        else:
            dependent.append(position)
    return ColumnBasis(found[:rank, height:].T / sizes[:, None], tuple(dependent))
