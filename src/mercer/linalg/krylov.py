"""Preconditioned conjugate gradients."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mercer.inputs import Array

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
    """Solve for each column of `right`, until `done(residual, residual · preconditioned residual)` holds for it.

    The flexible (Polak–Ribière) update tolerates products that are rounded or not quite symmetric.
    """
    solution, residual = np.zeros(right.shape), np.array(right, order="C")
    direction = precondition(residual)
    energy = _dots(residual, direction)
    active = ~done(residual, energy)
    for iteration in range(limit):
        if not active.any():
            return Iterate(solution, residual, iteration, True)
        columns = slice(None) if active.all() else np.flatnonzero(active)
        search = direction[:, columns]
        image = multiply(search)
        curvature = _dots(search, image)
        if not (curvature > 0).all():
            return Iterate(solution, residual, iteration, False)
        step = energy[columns] / curvature
        solution[:, columns] += step * search
        residual[:, columns] -= step * image
        preconditioned = precondition(residual[:, columns])
        direction[:, columns] = preconditioned - _dots(preconditioned, image) / curvature * search
        energy[columns] = _dots(residual[:, columns], preconditioned)
        active &= ~done(residual, energy)
    return Iterate(solution, residual, limit, not active.any())


def _dots(left: Array, right: Array) -> Array:
    return np.einsum("ij,ij->j", left, right)
