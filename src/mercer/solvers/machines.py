"""Solve the duals of one fit, which share their points, and choose between the exact solver and low rank."""

from collections.abc import Callable, Sequence
from threading import Event

import numpy as np

from mercer.engine.evaluator import Evaluator
from mercer.engine.gram import Gram
from mercer.engine.pairs import take
from mercer.engine.progress import tick
from mercer.engine.threads import thread_map
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.solvers.base import Solver
from mercer.solvers.dual import Dual, Solution
from mercer.solvers.dual_features import FeatureNewton
from mercer.solvers.inducing import choose_centres
from mercer.solvers.vecchia import LowRank
from mercer.solvers.working_sets import WorkingSets

MOST_EXACT = 100_000
SAMPLE = 20_000
"""The rows that stand for a larger problem, in validation and in the check of a low rank."""
RANKS = (1024, 4096)

_QUICK_PAIRS, _START_RANK = 2e9, 256  # past which the exact solver starts from a low rank
_SMALL = 300  # points in a fit that compiles nothing
_POLISHED, _POLISH = 2000, 1e-7  # points in a fit that goes past its tolerance, and by how much
_SIDE_BY_SIDE = 4000  # rows in a dual that gets one thread


class Machines:
    """`solver` is `None` for the automatic choice. `budget` is the bytes that a kernel cache may take."""

    def __init__(
        self, kernel: Kernel, X: Array, solver: Solver | None, tolerance: float, budget: float, seed: int
    ) -> None:
        if not (solver is None or solver.exact or isinstance(solver, LowRank)):
            raise ValueError(
                f'A support vector machine cannot use {solver!r}. Its solver is "auto", solvers.Dense() for the exact '
                "dual, or solvers.LowRank()."
            )
        self.kernel, self.X, self.solver = kernel, X, solver
        self.tolerance, self.budget, self.seed = tolerance, budget, seed
        self.evaluator, self.points, self._stop = Evaluator(kernel, len(X) <= _SMALL), kernel.embed(X), Event()
        with np.errstate(over="ignore", invalid="ignore"):
            self.diagonal = Gram(kernel, self.points).diagonal()
        if not np.isfinite(self.diagonal).all():
            raise ValueError(f"{kernel.expression(4)} overflows on these points. Rescale the columns.")

    def under(self, kernel: Kernel) -> "Machines":
        return Machines(kernel, self.X, self.solver, self.tolerance, self.budget, self.seed)

    def variance(self) -> float:
        """The mean squared distance of the points from their centre, in the kernel's feature space."""
        sample = self.evaluator.matrix(take(self.points, slice(_SMALL)), np.float64)
        variance = float(sample.diagonal().mean() - sample.mean())
        return variance if variance > 1e-12 * sample.diagonal().mean() else 1.0

    def solve(self, duals: Sequence[Dual]) -> list[Solution]:
        """The solutions of a fit."""
        return self._map(self._chosen, [(dual,) for dual in duals])

    def solve_exactly(
        self, duals: Sequence[Dual], starts: Sequence[Array | None], polished: bool = False
    ) -> list[Solution]:
        aim = self._aim if polished else np.inf
        return self._map(self._exact, [(dual, start, aim) for dual, start in zip(duals, starts, strict=True)])

    @property
    def _aim(self) -> float:
        return _POLISH * self.tolerance if len(self.X) <= _POLISHED else np.inf

    def values(self, dual: Dual, solution: Solution, rows: Array) -> Array:
        """An exact solution's f + b at some of the fit's points."""
        support = np.flatnonzero(solution.beta)
        left, right = take(self.points, rows), take(self.points, dual.rows[support])
        return self.evaluator.product(left, right, solution.beta[support]) + solution.intercept

    def _map(self, solve: Callable[..., Solution], tasks: list[tuple]) -> list[Solution]:
        """Short problems run side by side. Long ones run in turn, each on all threads."""
        short = [at for at, task in enumerate(tasks) if len(task[0]) <= _SIDE_BY_SIDE and not self.evaluator.small]

        def run(at: int) -> Solution:
            try:
                return solve(*tasks[at])
            except BaseException:
                self._stop.set()  # so that Ctrl-C does not wait for the other threads' problems
                raise

        try:
            done = dict(zip(short, thread_map(run, short), strict=True))
        except BaseException:
            self._stop.set()
            raise
        return [done.get(at) or run(at) for at in range(len(tasks))]

    def _exact(self, dual: Dual, start: Array | None = None, aim: float = np.inf) -> Solution:
        points, largest = take(self.points, dual.rows), float(self.diagonal[dual.rows].max())
        solver = WorkingSets(dual, self.evaluator, points, largest, self.budget, self._stop)
        return solver.solve(self.tolerance, start, aim)

    def _chosen(self, dual: Dual) -> Solution:
        exact = self.solver.exact if self.solver else len(dual) <= MOST_EXACT
        if exact and len(dual) ** 2 <= _QUICK_PAIRS:
            return self._exact(dual, aim=self._aim)
        tick("fitting a sample")
        sample = dual.subset(slice(SAMPLE // 8 if exact else SAMPLE))
        pilot = self._exact(sample)
        if isinstance(self.solver, LowRank):
            return self._low_rank(dual, pilot, self.solver.rank or RANKS[0], self.solver.centers)
        pairs = np.mean(pilot.beta != 0) * len(dual) ** 2  # the exact solver's cost is rows × support vectors
        exact = exact or pairs <= MOST_EXACT**2 / 2
        if exact and pairs <= _QUICK_PAIRS:
            return self._exact(dual)
        # Low rank must do as well as the sample's exact fit, on rows outside the sample. One class has no such loss.
        probes = slice(len(sample), 3 * len(sample))
        fresh = dual.subset(probes)
        to_beat = fresh.loss(fresh.targets - self.values(sample, pilot, fresh.rows))
        for rank in [_START_RANK] if exact else RANKS[:1] if dual.total else RANKS:
            solution = self._low_rank(dual, pilot, rank)
            as_good = not dual.total and fresh.loss(solution.errors[probes]) <= to_beat
            whole = solution.projection and solution.projection.unexplained < (1e-3 if dual.total else 1e-6)
            if not exact and solution.converged and (as_good or whole):
                return solution
        tick("solving exactly")
        # A fair low-rank fit has put most coefficients on the bounds where they will stay.
        return self._exact(dual, dual.feasible(solution.beta) if as_good or dual.total else None)

    def _low_rank(self, dual: Dual, pilot: Solution, rank: int, centres: Array | None = None) -> Solution:
        X = self.X[dual.rows]
        if centres is None:
            # The function needs detail where the sample's support vectors are.
            candidates = X[np.argsort(pilot.beta == 0, kind="stable")[: max(np.count_nonzero(pilot.beta), 4 * rank)]]
            enough = 1e-9 * self.diagonal.mean()
            centres = choose_centres(candidates, self.kernel, rank, enough, self.seed)[0]
        scale = dual.total / pilot.beta.sum() if dual.total else 1.0
        solver = FeatureNewton(dual, self.kernel, X, centres, self.evaluator.small, self._stop)
        return solver.solve(self.tolerance, scale * pilot.beta, scale * pilot.intercept)
