"""Cross-validation of duals: the choice of C, and decision values on rows that were held out."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import numpy as np

from mercer.engine.progress import tick
from mercer.inputs import Array
from mercer.solvers.dual import Dual, Solution
from mercer.solvers.machines import SAMPLE, Machines

Loss: TypeAlias = Callable[[Array, Array], Array]
"""The cost of each prediction, from the targets and the values of f + b."""

FOLDS = 5
_ENOUGH_HELD_OUT = 2000
_STEP, _FIRST, _PAST_PLATEAU, _LAST = 4.0, -2, 2, 8  # C runs over powers of the step, in its natural unit
_WORTHWHILE = 0.005


def deal(groups: Array) -> Array:
    """A fold for each example, dealt out evenly within each group."""
    folds = np.empty(len(groups), np.intp)
    folds[np.argsort(groups, kind="stable")] = np.arange(len(groups)) % FOLDS
    return folds


def split(duals: Sequence[Dual], folds: Array, count: int = FOLDS) -> list[tuple[int, Dual, Dual]]:
    """For the first folds of a sample of each dual: the dual's position, the part to fit, and the part to hold out."""
    parts = []
    for at, dual in enumerate(duals):
        sample = dual.subset(slice(SAMPLE))
        for held in (folds[sample.rows] == fold for fold in range(count)):
            if held.any() and not held.all():
                parts.append((at, sample.subset(~held), sample.subset(held)))
    return parts


def choose_C(machines: Machines, duals: Sequence[Dual], folds: Array, weight: float, loss: Loss) -> tuple[float, Array]:
    """The C with the least held-out loss, and the path as rows of C and mean loss.

    `duals` are those of C = 1, and `weight` is an example's mean weight. Each C starts from the last one's solutions.
    """
    count = min(FOLDS, -(-_ENOUGH_HELD_OUT * FOLDS // len(folds)))
    parts, unit = split(duals, folds, count), 1 / (weight * machines.variance())
    if not parts:
        return unit, np.empty((0, 2))
    starts: list[Array | None] = [None] * len(parts)
    total = sum(float(np.sum(held.upper - held.lower)) for _, _, held in parts)
    path, best, patience = [], 0, 2 if count == FOLDS else 1
    for at, power in enumerate(range(_FIRST, _LAST + 1)):
        C = unit * _STEP**power
        tick(f"choosing C, step {at + 1}")
        fitted = [dual.scaled(C) for _, dual, _ in parts]
        solutions = machines.solve_exactly(fitted, starts)
        cost = sum(
            loss(held.targets, machines.values(dual, solution, held.rows)) @ (held.upper - held.lower)
            for (_, dual, held), solution in zip(parts, solutions, strict=True)
        )
        path.append((C, cost / total))
        if path[at][1] < (1 - _WORTHWHILE) * path[best][1]:
            best = at
        # While C is small, a rare class is never predicted and the loss stands still, so that is no reason to stop.
        stalled = at - best >= patience and power >= (_PAST_PLATEAU if best else _PAST_PLATEAU + 1)
        if stalled or not all(solution.converged for solution in solutions):
            break
        starts = [_stretched(dual, solution) for dual, solution in zip(fitted, solutions, strict=True)]
    return path[best][0], np.array(path)


def _stretched(dual: Dual, solution: Solution) -> Array:
    """The multiple of β that is best for the next C. Coefficients at their bounds mostly follow them."""
    beta = solution.beta
    linear = dual.targets @ beta - dual.tube * np.abs(beta).sum()
    quadratic = beta @ (dual.targets - solution.errors - solution.intercept)
    return beta * (_STEP if linear >= _STEP * quadratic else max(linear / quadratic, 1.0) if quadratic > 0 else 1.0)


def held_out_values(machines: Machines, duals: Sequence[Dual], folds: Array) -> list[tuple[Array, Array, Array]]:
    """For each dual: some of its rows, their targets, and f + b from fits that did not see them."""
    parts = split(duals, folds)
    solutions = machines.solve_exactly([dual for _, dual, _ in parts], [None] * len(parts))
    found: list[list[tuple[Array, ...]]] = [[(np.empty(0, np.intp), np.empty(0), np.empty(0))] for _ in duals]
    for (at, dual, held), solution in zip(parts, solutions, strict=True):
        found[at].append((held.rows, held.targets, machines.values(dual, solution, held.rows)))
    return [tuple(map(np.concatenate, zip(*pieces, strict=True))) for pieces in found]  # type: ignore[misc]
