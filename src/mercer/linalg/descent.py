"""Many small, separate minimisations at once, by BFGS."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from mercer.engine.progress import tick
from mercer.inputs import Array

ByRow: TypeAlias = Callable[[Array, Array], Array]

_STEP, _MOST_STEPS, _MOST_HALVINGS = 1e-4, 100, 30


def minimise_rows(objective: ByRow, shape: tuple[int, ...], gradient: ByRow | None = None) -> Array:
    """A local minimum near 0 for each row's problem. Moves and values should be of order 1.

    `objective(points, rows)` gives the value at each point of the problem that `rows` names for it. `gradient` is
    called likewise, and comes from differences if left out.
    """
    count, width = shape
    points = np.zeros(shape)
    rows: Array = np.arange(count)

    def slopes() -> Array:
        if gradient:
            return gradient(points[rows], rows)
        shifts = _STEP * np.eye(width)
        changes = [objective(points[rows] + shift, rows) - objective(points[rows] - shift, rows) for shift in shifts]
        return np.column_stack(changes) / (2 * _STEP)

    values, gradients, inverses = objective(points, rows), slopes(), np.tile(np.eye(width), (count, 1, 1))
    for done in range(_MOST_STEPS):
        tick()
        steps = -np.einsum("rij,rj->ri", inverses, gradients)
        steps /= np.maximum(np.linalg.norm(steps, axis=1, keepdims=True), 1.0)
        moved = np.zeros(len(rows), bool)
        for _ in range(_MOST_HALVINGS):
            promises = -np.sum(steps * gradients, axis=1)
            if not len(waiting := np.flatnonzero(~moved & (promises > 1e-14))):
                break
            tried = objective(points[rows[waiting]] + steps[waiting], rows[waiting])
            good = tried <= values[waiting] - 1e-4 * promises[waiting]
            moved[waiting[good]], values[waiting[good]] = True, tried[good]
            steps[waiting[~good]] /= 2
        if not moved.any():
            break
        rows, steps, values, before = rows[moved], steps[moved], values[moved], gradients[moved]
        points[rows] += steps
        gradients = slopes()
        inverses, changes = inverses[moved], gradients - before
        if not done:  # The first step shows the size of the curvature (Shanno and Phua, 1978).
            sizes = np.sum(steps * changes, axis=1) / (np.sum(changes**2, axis=1) + 1e-300)
            inverses *= np.where(sizes > 0, sizes, 1.0)[:, None, None]
        inverses = _updated(inverses, steps, changes)
    return points


def _updated(inverses: Array, steps: Array, changes: Array) -> Array:
    """The BFGS update of inverse Hessians, left out where the curvature seen is not positive."""
    curvature = np.sum(steps * changes, axis=1)
    rate = np.divide(1.0, curvature, out=np.zeros(len(steps)), where=curvature > 1e-300)[:, None, None]
    image = np.einsum("rij,rj->ri", inverses, changes)
    cross, size = steps[:, :, None] * image[:, None], np.sum(changes * image, axis=1)[:, None, None]
    return inverses + rate * ((1 + rate * size) * steps[:, :, None] * steps[:, None] - cross - cross.swapaxes(1, 2))
