"""The spectrum of a design's inner products, from which every ridge solution follows."""

import numpy as np
from scipy.linalg import lapack

from mercer.inputs import Array
from mercer.linalg.interruptible import interruptibly
from mercer.linalg.least_squares import column_basis


def spectrum_across(matrix: Array, directions: Array) -> tuple[Array, Array]:
    """The eigenpairs of a symmetric matrix, which is overwritten, at right angles to the columns of `directions`."""
    if not directions.shape[1]:
        return interruptibly(np.linalg.eigh, matrix.T)
    # A reflection takes a direction to the first axis, where it can be cut off without any rounding.
    mirror = directions[:, 0] / np.copysign(np.linalg.norm(directions[:, 0]), directions[0, 0])
    mirror[0] += 1
    mirror /= np.sqrt(mirror[0])
    image = matrix @ mirror
    image -= mirror * (mirror @ image) / 2
    matrix -= np.column_stack([mirror, image]) @ np.vstack([image, mirror])
    others = directions[:, 1:] - np.outer(mirror, mirror @ directions[:, 1:])
    values, vectors = spectrum_across(matrix[1:, 1:], others[1:])
    vectors = np.pad(vectors, ((1, 0), (0, 0)))
    vectors -= np.outer(mirror, mirror @ vectors)
    return values, vectors


def singular_directions(design: Array) -> tuple[Array, Array, Array]:
    """U, s and V/s of `design` = U diag(s) Vᵀ, without zeros in s, whatever the units of the columns."""
    basis = column_basis(design)
    dependent = list(basis.dependent)
    if not basis.rank:
        return design[:, :0], np.empty(0), basis.transform
    orthonormal, triangle = interruptibly(np.linalg.qr, np.delete(design, dependent, axis=1))
    orthonormal *= np.sign(triangle.diagonal())
    coordinates = orthonormal.T @ design
    turn, sizes, _ = interruptibly(np.linalg.svd, coordinates, full_matrices=False)
    if sizes[-1] < 1e-7 * sizes[0]:  # Jacobi's method is slower, but keeps small values beside large ones
        sizes, _, turn, scaling, *_ = lapack.dgejsv(coordinates.T, joba=2, jobr=0, jobp=0)
        sizes *= scaling[0] / scaling[1]
    directions = basis.transform @ turn
    if dependent:  # share each coefficient among the columns that can stand in for each other
        null = basis.transform @ coordinates[:, dependent]
        null[dependent, range(len(dependent))] = -1.0
        directions -= null @ np.linalg.lstsq(null, directions)[0]
    return orthonormal @ turn, sizes, directions
