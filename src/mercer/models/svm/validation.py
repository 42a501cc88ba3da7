"""Cross-validation of duals: the choice of C and the length scale, and decision values on rows that were held out."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

import numpy as np

from mercer.engine.progress import tick
from mercer.inference.spread import finer
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.models.svm.examples import Examples
from mercer.solvers.dual import Dual, Solution
from mercer.solvers.machines import SAMPLE, Machines

Loss: TypeAlias = Callable[[Array, Array], Array]
"""The cost of each prediction, from the targets and the values of f + b."""

FOLDS = 5
_ENOUGH_HELD_OUT = 2000
_MOST_COPIES = 1e6
_STEP, _POWERS = 4.0, range(-2, 9)  # C runs over these powers of the step, in its natural unit
_COSTLY, _REAL_GAIN = 100, 0.03  # the solver's steps for each row, and a share of the loss
_CHANCE, _CLEAR = 0.25, 2.0  # in standard errors of a difference in loss
_MODERATE, _PAST_PLATEAU = 1, 2
_WORTHWHILE, _TOO_FINE = 0.005, 1.3  # scales that are all far too long differ by less than this factor in loss


def deal_folds(examples: Examples, groups: Array, seed: int) -> Array:
    """The share of each example (a row) that each fold (a column) holds out. Each group is dealt out evenly.

    A weight may mean importance, or rows copied by mistake, so an example is held out whole. But a point with several
    labels does recur, and would be judged by the others alone. So there the rows go to the folds one by one.
    """
    folds = np.zeros((len(groups), FOLDS))
    folds[np.argsort(groups, kind="stable"), np.arange(len(groups)) % FOLDS] = 1
    one_row = np.full(groups.max() + 1, np.inf)
    np.minimum.at(one_row, groups, examples.weights)
    copies = np.round(np.minimum(examples.weights / one_row[groups], _MOST_COPIES)).astype(np.intp)
    shared = examples.contested & (copies > 1)
    folds[shared] = np.random.default_rng(seed).multinomial(copies[shared], [1 / FOLDS] * FOLDS) / copies[shared, None]
    return folds


def split(duals: Sequence[Dual], folds: Array, count: int = FOLDS) -> list[tuple[int, Dual, Dual]]:
    """For the first folds of a sample of each dual: the dual's position, the part to fit, and the part to hold out."""
    parts = []
    for at, dual in enumerate(duals):
        sample = dual.subset(slice(SAMPLE))
        for held in folds[sample.rows].T[:count]:
            if held.any() and (held < 1).any():
                parts.append((at, _share(sample, 1 - held), _share(sample, held)))
    return parts


def _share(dual: Dual, shares: Array) -> Dual:
    return replace(dual, lower=shares * dual.lower, upper=shares * dual.upper).subset(shares > 0)


@dataclass(frozen=True)
class Trial:
    """The choice of C for one kernel."""

    machines: Machines
    C: float
    costs: Array
    """Each held-out row's share of the mean loss, where that was least."""
    path: Array
    """A row for each C that was tried, with its mean loss."""

    def beats(self, other: "Trial") -> bool:
        """By more than chance would."""
        return _gains(self.costs, other.costs, _CLEAR)


class Validation:
    """`duals` are those of C = 1, and `weight` is an example's mean weight."""

    def __init__(self, duals: Sequence[Dual], folds: Array, weight: float, loss: Loss) -> None:
        count = min(FOLDS, -(-_ENOUGH_HELD_OUT * FOLDS // len(folds)))
        self.parts, self.patience = split(duals, folds, count), 2 if count == FOLDS else 1
        self.weight, self.loss = weight, loss

    def choose(self, machines: Machines, rival: Kernel | None) -> Trial:
        """The best C, under the machines' kernel or under a rival that clearly does better."""
        if not self.parts:
            return Trial(machines, self._unit(machines), np.empty(0), np.empty((0, 2)))
        usual = self._at_best_scale(machines)
        # The rival was fitted to some of the held-out rows, which flatters it, so a narrow win does not count.
        return trial if rival and (trial := self._path(machines.under(rival), _POWERS)).beats(usual) else usual

    def _at_best_scale(self, machines: Machines) -> Trial:
        """With shorter length scales than the kernel's, if those are open and clearly do better."""
        # One moderate C compares the scales, since a large C is slow under a scale that is too long.
        candidates = [machines, *map(machines.under, finer(machines.kernel, min(len(machines.X), SAMPLE)))]
        trials: list[Trial] = []
        best = 0
        for at, candidate in enumerate(candidates if len(candidates) > 1 else []):
            trials.append(self._path(candidate, [_MODERATE]))
            if trials[at].beats(trials[best]):
                best = at
            elif trials[at].costs.sum() > _TOO_FINE * trials[best].costs.sum():
                break
        chosen = self._path(candidates[best], _POWERS)
        if best:  # a larger C may make up for the longer scale
            return min(self._path(candidates[best - 1], _POWERS), chosen, key=lambda trial: trial.costs.sum())
        return chosen

    def _unit(self, machines: Machines) -> float:
        return 1 / (self.weight * machines.variance())

    def _path(self, machines: Machines, powers: Sequence[int]) -> Trial:
        """Each C starts from the last one's solutions."""
        starts: list[Array | None] = [None] * len(self.parts)
        shares = np.concatenate([held.upper - held.lower for _, _, held in self.parts])
        path, costs, best, unit = [], [], 0, self._unit(machines)
        for at, power in enumerate(powers):
            C = unit * _STEP**power
            tick(f"validating, at C step {at + 1}")
            fitted = [dual.scaled(C) for _, dual, _ in self.parts]
            solutions = machines.solve_exactly(fitted, starts)
            losses = [
                self.loss(held.targets, machines.values(dual, solution, held.rows))
                for (_, dual, held), solution in zip(self.parts, solutions, strict=True)
            ]
            costs.append(np.concatenate(losses) * shares / shares.sum())
            path.append((C, costs[at].sum()))
            if path[at][1] < (1 - _WORTHWHILE) * path[best][1]:
                best = at
            # While C is small, a rare class is never predicted and the loss stands still, which is no reason to stop.
            stalled = at - best >= self.patience and power >= (_PAST_PLATEAU if best else _PAST_PLATEAU + 1)
            # Once steps are costly, each C takes four times the work of the last, so it has to promise a real gain.
            costly = sum(solution.steps for solution in solutions) > _COSTLY * sum(map(len, fitted))
            stalled |= costly and at > 0 and path[at][1] > (1 - _REAL_GAIN) * path[at - 1][1]
            if stalled or not all(solution.converged for solution in solutions):
                break
            starts = [_stretched(dual, solution) for dual, solution in zip(fitted, solutions, strict=True)]
        # A smaller C is steadier, so the least that comes within chance of the best is taken.
        least = next(at for at in range(best + 1) if not _gains(costs[best], costs[at], _CHANCE))
        return Trial(machines, path[least][0], costs[best], np.array(path))


def _gains(costs: Array, others: Array, errors: float) -> bool:
    """Whether `costs` are lower than `others` by so many standard errors, and by enough to matter."""
    gains = others - costs
    return bool(gains.sum() > max(errors * np.linalg.norm(gains), _WORTHWHILE * others.sum()))


def _stretched(dual: Dual, solution: Solution) -> Array:
    """The multiple of β that is best for the next C. Coefficients at their bounds mostly follow them."""
    beta = solution.beta
    linear = dual.targets @ beta - dual.tube * np.abs(beta).sum()
    quadratic = beta @ (dual.targets - solution.errors - solution.intercept)
    return beta * (_STEP if linear >= _STEP * quadratic else max(linear / quadratic, 1.0) if quadratic > 0 else 1.0)


def held_out_values(machines: Machines, duals: Sequence[Dual], folds: Array) -> list[tuple[Array, ...]]:
    """For each dual: some of its rows, their targets, their weights in it, and f + b from fits that left them out."""
    parts = split(duals, folds)
    solutions = machines.solve_exactly([dual for _, dual, _ in parts], [None] * len(parts), polished=True)
    found: list[list[tuple[Array, ...]]] = [[(np.empty(0, np.intp), *np.empty((3, 0)))] for _ in duals]
    for (at, dual, held), solution in zip(parts, solutions, strict=True):
        found[at].append((held.rows, held.targets, held.upper - held.lower, machines.values(dual, solution, held.rows)))
    return [tuple(map(np.concatenate, zip(*pieces, strict=True))) for pieces in found]
