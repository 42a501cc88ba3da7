"""Preconditioned conjugate gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mercer.inputs import Array
from mercer.linalg.products import inner_products, tall_product

Operator = Callable[[Array], Array]


@dataclass(frozen=True)
class Iterate:
    solution: Array
    residual: Array
    iterations: int
    converged: bool


def conjugate_gradients(
    multiply: Operator,
    precondition: Operator,
    right: Array,
    done: Callable[[Array, Array], Array],
    limit: int,
) -> Iterate:
    """Solve for each column of `right`, until `done(residual, residual · preconditioned residual)` holds for all.

    The columns search each other's directions too (the block method), so together they take fewer steps than one.
    The flexible (Polak–Ribière) update tolerates products that are rounded or not quite symmetric.
    """
    solution, residual = np.zeros(right.shape), np.array(right, order="C")
    direction = precondition(residual)
    finished = done(residual, _dots(residual, direction))
    for iteration in range(limit):
        if finished.all():
            return Iterate(solution, residual, iteration, True)
        search = _orthonormal(direction)
        image = multiply(search) if search.size else search
        curvature = inner_products(search, image)
        if not (search.size and np.isfinite(curvature).all() and np.linalg.eigvalsh(curvature + curvature.T)[0] > 0):
            return Iterate(solution, residual, iteration, False)
        step = np.linalg.solve(curvature, inner_products(search, residual))
        solution += tall_product(search, step)
        residual -= tall_product(image, step)
        preconditioned = precondition(residual)
        direction = preconditioned - tall_product(
            search, np.linalg.solve(curvature.T, inner_products(image, preconditioned))
        )
        finished |= done(residual, _dots(residual, preconditioned))
    return Iterate(solution, residual, limit, bool(finished.all()))


def _orthonormal(columns: Array) -> Array:
    """A basis for the columns, in which each counts alike and those that repeat others are dropped."""
    columns = columns / (np.abs(columns).max(axis=0) + 1e-300)
    sizes, turn = np.linalg.eigh(np.nan_to_num(inner_products(columns, columns)))
    kept = sizes > 1e-12 * sizes[-1]
    return tall_product(columns, turn[:, kept] / np.sqrt(sizes[kept]))


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)
