"""The exact solver of the dual: large working sets, each solved on a dense block, within sets that shrink.

A round takes the rows that violate optimality most, and half of the last round's. It solves for those alone, and
passes the change to the other rows in one kernel product. Rows that cannot take part for now are set aside, and are
brought up to date, in one more product, when the others have gained a digit. Where a large C makes that crawl, an
interior-point method takes over once the rounds have cost as much as it will.
"""

from dataclasses import replace
from threading import Event
from typing import Any

import numpy as np
from scipy.linalg import lapack

from mercer.engine.evaluator import Evaluator
from mercer.engine.kernel_cache import KernelCache
from mercer.engine.progress import tick
from mercer.engine.smo import optimise_pairs
from mercer.inputs import Array
from mercer.solvers.dual import GAP_PER_TOLERANCE, Dual, Solution
from mercer.solvers.interior import interior_optimum

_ONE_BLOCK = 1536
_LEAST_SET, _LARGEST_SET = 512, 2048
_SHRINK_TO = 0.6
_ROUND_GAIN, _STAGE_GAIN = 0.2, 0.03
_PROBES = 64
_NEWTON_FLOPS = 2e8
_MOST_INTERIOR_ROWS = 6000


class WorkingSets:
    """Solves one dual, on its own embedded points. It gives up early if `stop` is set.

    `largest` is the greatest k(x, x), and `budget` the bytes that the kernel cache may take.
    """

    def __init__(
        self, dual: Dual, evaluator: Evaluator, points: Any, largest: float, budget: float, stop: Event
    ) -> None:
        self.dual, self.largest, self.small, self.stop = dual, largest, evaluator.small, stop
        self.exact = KernelCache(evaluator, points, np.float64, budget)
        self.steps, self.most_steps = 0, (100 if self.small else 3000) * (len(dual) + 20)
        self._work = 0.0
        """In entries of a block that pairs have scanned."""

    def solve(self, tolerance: float, start: Array | None = None, aim: float = np.inf) -> Solution:
        """Meet `tolerance`, and go on to `aim` if that takes little more work."""
        dual, beta = self.dual, self.dual.feasible() if start is None else start.copy()
        cache = self._fastest_cache(min(tolerance, aim))
        residuals, target, refreshed = self._residuals(cache, beta), tolerance, False
        while True:
            met = self._descend(dual, cache, beta, residuals, target)
            if cache is not self.exact and self._drift(beta, residuals) > target / 2:
                # What is left to do is small, and so are its rounding errors, unless single precision fails twice.
                cache, refreshed = self.exact if refreshed else cache, True
                residuals = self._residuals(self.exact, beta)
                continue
            solution = self._solution(beta, residuals, met, tolerance)
            if solution.converged or not met or target < 1e-12:
                break
            target /= 10  # a large C turns small violations into a wide gap
        if met and solution.converged and aim < target:
            self.most_steps = 5 * self.steps + 50 * len(dual)
            self._settle_free_rows(cache, beta, residuals)
            self._descend(dual, cache, beta, residuals, aim)
            closer = self._solution(beta, residuals, True, tolerance)
            return closer if closer.gap <= solution.gap else solution
        return solution

    def _settle_free_rows(self, cache: KernelCache, beta: Array, residuals: Array) -> None:
        """Near the optimum it is known which rows are free, so one step of Newton's gains what many pairs would."""
        free = np.flatnonzero(np.equal(*self.dual.slopes(beta, residuals)))
        if 1 < len(free) ** 3 <= _NEWTON_FLOPS:
            new = beta[free]
            _newton(self.dual.subset(free), cache.block(free), new, residuals[free])
            residuals -= cache.product(free, new - beta[free])
            beta[free] = new

    def _fastest_cache(self, tolerance: float) -> KernelCache:
        """In single precision, if its rounding is well within the tolerance."""
        exact, bound = self.exact, (self.dual.upper - self.dual.lower).max()
        if self.small or not 1e-15 < self.largest < 1e15 or 1e-6 * self.largest * bound > tolerance:
            return exact
        return exact.in_single_precision()

    def _residuals(self, cache: KernelCache, beta: Array, rows: slice = slice(None)) -> Array:
        support = np.flatnonzero(beta)
        return self.dual.targets[rows] - cache.product(support, beta[support], rows)

    def _drift(self, beta: Array, residuals: Array) -> float:
        probes = slice(None, None, len(beta) // _PROBES + 1)
        return np.abs(self._residuals(self.exact, beta, probes) - residuals[probes]).max()

    def _solution(self, beta: Array, residuals: Array, met: bool, tolerance: float) -> Solution:
        dual, intercept = self.dual, self.dual.intercept(beta, residuals)
        errors = residuals - intercept
        gap, objective = dual.gap(beta, errors), abs(beta @ (dual.targets - residuals)) / 2 + dual.loss(errors)
        # If the steps ran out, a gap that is small enough still vouches for the solution.
        allowed = (GAP_PER_TOLERANCE if met else 1) * tolerance * objective
        converged = gap <= allowed and self._rounding(beta) < tolerance
        return Solution(beta.copy(), intercept, errors, gap, objective, self.steps, converged)

    def _rounding(self, beta: Array) -> float:
        """About the error of Kβ in double precision."""
        return 2e-16 * self.largest * float(np.linalg.norm(beta))

    def _descend(self, dual: Dual, cache: KernelCache, beta: Array, residuals: Array, tolerance: float) -> bool:
        """Improve `beta` and its residuals in place, and say whether they reached the tolerance."""
        chosen = np.empty(0, np.intp)
        patience = self._work + len(beta) ** 3 / 30 + 1e7 if len(beta) <= _MOST_INTERIOR_ROWS else np.inf
        while self.steps < self.most_steps and not self.stop.is_set():
            up, down = dual.slopes(beta, residuals)
            high, low = up.max(), down.min()
            if not (violation := high - low) > max(tolerance, self._rounding(beta)):
                return violation <= tolerance
            if self._work > patience:
                self._leap(dual, cache, beta, residuals, tolerance)
                patience = np.inf
                continue
            rising, falling = up > low, down < high
            # Free rows all pull on one another, so sets much smaller than their number make slow progress.
            size = min(max(int(np.count_nonzero(up == down)), _LEAST_SET), _LARGEST_SET)
            if len(beta) <= max(_ONE_BLOCK, 2 * size):
                chosen, goal = np.arange(len(beta)), 0.9 * tolerance
            elif np.count_nonzero(active := rising | falling) < _SHRINK_TO * len(beta):
                self._shrink(dual, cache, beta, residuals, active, max(tolerance, _STAGE_GAIN * violation))
                continue
            else:
                chosen = _next_set(chosen[up[chosen] == down[chosen]], size, up, down, rising, falling)
                goal = max(0.9 * tolerance, _ROUND_GAIN * violation)
            centred = residuals[chosen]
            if cache is not self.exact:  # for single precision's sake
                centred -= np.median(centred)
            new = self._solve_block(dual.subset(chosen), cache.block(chosen), beta[chosen], centred, goal)
            moved = new != beta[chosen]
            residuals -= cache.product(chosen[moved], (new - beta[chosen])[moved])
            beta[chosen] = new
            tick()
        return False

    def _leap(self, dual: Dual, cache: KernelCache, beta: Array, residuals: Array, tolerance: float) -> None:
        """Move to the interior-point method's answer, if it is better."""
        matrix = cache.precise_matrix()
        alone = replace(dual, targets=residuals + matrix @ beta, total=beta.sum())
        new = interior_optimum(alone, matrix, tolerance, self.stop.is_set)
        image = matrix @ (new - beta)
        if (new - beta) @ (residuals - image / 2) > dual.tube * np.sum(np.abs(new) - np.abs(beta)):
            beta[:] = new
            residuals -= image

    def _shrink(
        self, dual: Dual, cache: KernelCache, beta: Array, residuals: Array, active: Array, tolerance: float
    ) -> None:
        rows, rest = np.flatnonzero(active), np.flatnonzero(~active)
        new, inner = beta[rows], residuals[rows]
        self._descend(dual.subset(rows), cache.subset(rows), new, inner, tolerance)
        moved = new != beta[rows]
        residuals[rest] -= cache.product(rows[moved], (new - beta[rows])[moved], rest)
        beta[rows], residuals[rows] = new, inner

    def _solve_block(self, dual: Dual, block: Array, beta: Array, residuals: Array, tolerance: float) -> Array:
        new, most = beta.copy(), (1 if self.small else 10) * (len(beta) + 20)
        steps = optimise_pairs(block, new, residuals, (dual.lower, dual.upper), dual.tube, tolerance, most, self.small)
        self.steps += max(steps, 1)
        self._work += steps * len(beta)
        if steps == most:
            self._work += min(30 * len(beta) ** 2, _NEWTON_FLOPS / 30)
            _newton(dual, block, new, residuals - block @ (new - beta).astype(block.dtype))
        return new


def _next_set(free: Array, size: int, up: Array, down: Array, rising: Array, falling: Array) -> Array:
    """The worst violators of each kind, and then the newest of the last set's free rows."""
    kept = free[: size // 2]
    rising[kept] = falling[kept] = False
    share = (size - len(kept)) // 2
    worst = []
    for candidates, scores in (np.flatnonzero(rising), -up), (np.flatnonzero(falling), down):
        best = np.argpartition(scores[candidates], share)[:share] if len(candidates) > share else slice(None)
        worst.append(candidates[best])
    return np.concatenate([np.union1d(*worst), kept])


def _newton(dual: Dual, block: Array, beta: Array, residuals: Array) -> None:
    """Move all free coefficients at once, in place, to their optimum, fixing each that meets a bound on the way.

    Pairs crawl along the flat valleys of an ill-conditioned block. This crosses them.
    """
    up, down = dual.slopes(beta, residuals)
    free, flops = np.flatnonzero(up == down), 0.0
    if len(free) ** 3 > _NEWTON_FLOPS:
        return
    slopes, matrix = up[free], block[np.ix_(free, free)].astype(float)
    ridge = np.finfo(block.dtype).eps * len(free) * matrix.diagonal().max(initial=0.0)
    while len(free) > 1 and (flops := flops + len(free) ** 3 / 3 + 1e6) < _NEWTON_FLOPS:
        sides = np.column_stack([slopes - slopes.mean(), np.ones(len(free))])
        _, solved, failed = lapack.dposv(matrix + ridge * np.eye(len(free)), sides)
        if failed:
            return
        direction = solved[:, 0] - solved[:, 1] * solved[:, 0].sum() / solved[:, 1].sum()
        direction -= direction.mean()
        now, image = beta[free], matrix @ direction
        if not (gain := sides[:, 0] @ direction) > 0:
            return
        ends = np.where(direction > 0, dual.upper[free], dual.lower[free])
        ends[(now * direction < 0) & (dual.tube > 0)] = 0.0
        room = np.divide(ends - now, direction, out=np.full(len(free), np.inf), where=direction != 0)
        first = room.argmin()
        if (curvature := direction @ image) * room[first] > gain:
            beta[free] += gain / curvature * direction
            return
        beta[free] = np.clip(now + room[first] * direction, dual.lower[free], dual.upper[free])
        beta[free[first]] = ends[first]
        others = np.arange(len(free)) != first
        free, slopes, matrix = free[others], (slopes - room[first] * image)[others], matrix[others][:, others]
