"""Learn a kernel's parameters and the noise: scan for a start, descend on a cheap likelihood, polish on a good one."""

import itertools
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, ClassVar

import numpy as np

from mercer.engine.progress import tick
from mercer.engine.threads import own_threads
from mercer.inference.coordinates import Coordinates
from mercer.inference.evidence import Evaluation, Evidence, Scatter
from mercer.inference.optimiser import Minimum, minimise
from mercer.inputs import Array, Schema
from mercer.kernels import Kernel, Learn
from mercer.kernels.parameters import Clues, Free
from mercer.solvers import auto
from mercer.solvers.base import Plan, Solver
from mercer.solvers.sites import Sites
from mercer.solvers.vecchia import LowRank, Vecchia

# In rows of a plain Vecchia approximation; see `Solver.plan`.
PILOT_BUDGET, _SHARP_BUDGET, FINAL_BUDGET = 6_000, 20_000, 200_000
_PILOT_SITES, _AMPLE_SITES = 150_000, 50_000
# In log likelihood for each parameter. Sampling error alone is about 1/2.
ROUGH, _FINE, _FINEST = 0.05, 0.02, 2e-4
_NOISE_SHARE = 0.1
_MOST_REFINEMENTS = 2


@dataclass(frozen=True)
class Stage:
    """One approximation of the likelihood. Values from one stage can be compared."""

    solver: Solver
    plan: Plan
    budget: int
    kernel: Kernel
    """The one that the plan was made for."""

    def coarseness(self, at: Evaluation) -> float:
        """The most sites that one which was computed stands for, which multiplies the sampling error."""
        return 2 * at.size / self.budget if at.size > 1.5 * self.budget and not self.solver.exact else 1.0


@dataclass(frozen=True)
class Learner:
    sites: Sites
    scatter: Scatter
    schema: Schema
    variance: float
    """Of the targets about their trend."""
    noise: float | Learn | None
    solver: Solver | None
    seed: int
    cautious: bool = False
    largest_variance: float | None = None
    """For each term of the kernel, if too large a one would do harm."""
    negligible: float = 0.0
    """A gain in log likelihood that is not worth a step of an approximate solver on all the sites."""
    gaussian: ClassVar[bool] = True

    def coordinates(self, kernel: Kernel, noise: float | None = None) -> Coordinates:
        """For an unbound kernel. `noise` is a start for σ², if that is learned."""
        free: Free | float
        if self.noise is None or isinstance(self.noise, Learn):
            usual = self.variance / self._typical_share
            least = min(self.sites.jitter / self.sites.share.max(), 1e-6 * usual)
            free = Free(_NOISE_SHARE * usual, least, 1e3 * usual, amplitude=1.0, label="the noise").told(self.noise)
            free = free if noise is None else replace(free, start=noise, usual=free.start)
        else:
            free = self.noise
        return Coordinates(*kernel.bind(self.schema, self.sites.X).guess(self._clues, self.variance), free)

    @cached_property
    def _typical_share(self) -> float:
        return float(self.sites.share.mean())

    @cached_property
    def _clues(self) -> Clues:
        return Clues(self.sites.X, self.sites.targets[:, 0], largest=self.largest_variance or np.inf)

    @cached_property
    def _pilot_sites(self) -> Sites:
        return self.sites.sample(_PILOT_SITES, self.seed)

    def scalable(self, coordinates: Coordinates) -> bool:
        """Whether the overall size of the covariance is learned."""
        return not self.sites.known.any() and coordinates.scales_everything(self.sites.X)

    def stage(self, solver: Solver, kernel: Kernel, noise: float, budget: int) -> Stage:
        sites = self._pilot_sites if budget <= PILOT_BUDGET and not solver.exact else self.sites
        return Stage(solver, solver.plan(sites, kernel, noise, self.seed, budget), budget, kernel)

    def pilot(self, kernel: Kernel, noise: float) -> Stage:
        return self.stage(self.solver or auto.for_pilot(self.sites, kernel), kernel, noise, PILOT_BUDGET)

    def evidence(self, coordinates: Coordinates, stage: Stage) -> Evidence:
        return Evidence(
            coordinates, stage.plan, self.scatter, len(self.sites), self.scalable(coordinates), self.cautious
        )

    def descend(
        self,
        coordinates: Coordinates,
        stage: Stage,
        start: Evaluation | Array | None,
        tolerance: float,
        rival: float = np.inf,
        patience: float = np.inf,
    ) -> Minimum[Evaluation]:
        """From θ, or from an evaluation on this stage."""
        evidence = self.evidence(coordinates, stage)
        if (start := _near(evidence, start) if isinstance(start, np.ndarray) else start) is None:
            raise np.linalg.LinAlgError("The covariance is not positive definite at the starting values.")
        tolerance *= coordinates.size * stage.coarseness(start)
        return minimise(evidence, start, coordinates.bounds, tolerance, rival, coordinates.linear, patience)

    def scan(self, evidence: Evidence) -> Evaluation | None:
        """The best start among each parameter's trial values, one parameter at a time, under light and heavy noise."""
        coordinates = evidence.coordinates
        best: Evaluation | None = None

        def moved(theta: Array, span: slice, by: Array | float) -> Array:
            theta = theta.copy()
            theta[span] += by
            return coordinates.clip(theta)

        def tried(theta: Array) -> Array:
            """Only the best is kept, as each holds a factor. This returns θ at the best overall size."""
            nonlocal best
            tick()
            best = best_of([best, found := evidence(theta)])
            return found.theta if found else origin

        origin, noise = np.zeros(coordinates.size), coordinates.noise_place
        starts = [origin]
        if noise and getattr(self.noise, "start", None) is None:
            starts.append(moved(origin, noise, np.log(2 / _NOISE_SHARE)))
        if noise and not any(free.trials for free, _ in coordinates.parameters):
            # With no length scale to shorten, only a far larger variance brings a kernel's faint features into play.
            starts += [moved(boost * coordinates.amplitude, noise, -boost) for boost in np.log([1e3, 1e6])]
        starts = [tried(theta) for theta in starts]
        for free, span in coordinates.parameters:
            if free.trials:
                for theta, trial in itertools.product(starts, free.trials):
                    tried(moved(theta, span, free.stretch(trial)))
                starts = [best.theta if best else origin]
        return best

    def first_fit(self, coordinates: Coordinates) -> tuple[Minimum[Evaluation], Stage]:
        stage = self.pilot(*coordinates.at(np.zeros(coordinates.size)))
        return self.settle(coordinates, stage, self.scan(self.evidence(coordinates, stage)))

    def settle(
        self, coordinates: Coordinates, stage: Stage, start: Evaluation | Array | None
    ) -> tuple[Minimum[Evaluation], Stage]:
        """Descend, and again with new neighbours for as long as the learned metric changes them much."""
        for replans in range(3, -1, -1):
            start = _near(self.evidence(coordinates, stage), start) if isinstance(start, np.ndarray) else start
            last = start is not None and self._is_last(stage, start) and start.size <= _AMPLE_SITES
            found = self.descend(coordinates, stage, start, _FINEST if last else ROUGH)
            at, start = found.point, found.point.theta
            if stage.solver.exact or not replans or _distortion(stage.kernel, at.kernel, self.sites.X) < 0.3:
                break
            stage = self.stage(stage.solver, at.kernel, at.noise, stage.budget)
        return found, stage

    def _is_last(self, stage: Stage, at: Evaluation) -> bool:
        """Whether no polish follows. Among very many sites, a rough descent leaves far less than the sampling error."""
        return stage.solver.exact and at.size == len(self.sites) and (not self.cautious or at.size > _AMPLE_SITES)

    def sharpen(self, found: Minimum[Evaluation], stage: Stage) -> tuple[Minimum[Evaluation], Stage]:
        """Go on with a low-rank part, where neighbours alone cannot average the noise or surround a point."""
        at = found.point
        if self.solver or stage.solver.exact:
            return found, stage
        solver = auto.approximate(self._pilot_sites, at.kernel, at.noise, self.seed, auto.LEARNING_RANK)
        if solver == stage.solver:
            return found, stage
        # The function may prove less smooth than it seems so far, and neighbours make up for any rank.
        sharper = self.stage(Vecchia(rank=auto.LEARNING_RANK), at.kernel, at.noise, _SHARP_BUDGET)
        return self.settle(at.evidence.coordinates, sharper, at.theta)

    def polish(self, found: Minimum[Evaluation], stage: Stage) -> Minimum[Evaluation]:
        if self._is_last(stage, found.point):
            return found
        tick("polishing the parameters")
        at = found.point
        solver = self.solver or auto.for_polish(self.sites, at.kernel) or stage.solver
        if stage.budget == _SHARP_BUDGET and not solver.exact:
            cheapest = auto.for_learning(self.sites, at.kernel, at.noise, self.seed)
            # Centres to spare allow for the parameters' last moves.
            solver = LowRank(2 * cheapest.rank) if isinstance(cheapest, LowRank) and cheapest.rank else solver
        final = self.stage(solver, at.kernel, at.noise, FINAL_BUDGET)
        fine = _FINE if solver.exact else max(_FINE, self.negligible / max(len(at.theta), 1))
        return self.descend(
            at.evidence.coordinates, final, at.theta, _FINEST if solver.exact and not self.cautious else fine
        )

    @own_threads()
    def learn(self, kernel: Kernel) -> Minimum[Evaluation]:
        found, tried = self._learn(kernel), kernel
        for _ in range(_MOST_REFINEMENTS):
            if (finer := _refined(kernel, tried, found.point.kernel, self.sites.X)) is None:
                break
            found, tried = self._learn(finer), finer
        return found

    def _learn(self, kernel: Kernel) -> Minimum[Evaluation]:
        tick("learning the parameters")
        found, stage = self.first_fit(self.coordinates(kernel))
        if not auto.for_polish(self.sites, found.point.kernel):
            found, stage = self.sharpen(found, stage)
        return self.polish(found, stage)


def _refined(asked: Kernel, tried: Kernel, fitted: Kernel, X: Array) -> Kernel | None:
    """With bases that suit the fit better than those tried, if any leaf offers one through a method `refined`."""
    if not any(hasattr(leaf, "refined") for leaf in asked.leaves()):
        return None
    twins = zip(_refinable(tried), _refinable(fitted), strict=True)

    def change(leaf: Any) -> Any:
        if not hasattr(leaf, "refined"):
            return leaf
        before, learned = next(twins)
        return before if (after := leaf.refined(learned, X)) is leaf else after

    return None if (finer := asked.map_readers(change)) == tried else finer


def _refinable(kernel: Kernel) -> list[Any]:
    readers: list[Any] = []
    kernel.map_readers(lambda leaf: readers.append(leaf) or leaf)  # type: ignore[func-returns-value]
    return [leaf for leaf in readers if hasattr(leaf, "refined")]


def _near(evidence: Evidence, theta: Array) -> Evaluation | None:
    """At θ, or with more noise if need be: what one approximation can just factorise, another may not."""
    coordinates = evidence.coordinates
    boosts = np.log([1, 10, 1e2, 1e4] if coordinates.noise_place else [1])
    tried = (evidence(coordinates.clip(theta + boost * coordinates.linear)) for boost in boosts)
    return next(filter(None, tried), None)


def relearning(fitted: Kernel, wanted: Callable[[str], bool]) -> Kernel:
    """With the `wanted` among its learned parameters open again, from where they are. The others stay fixed."""

    def reopened(leaf: Any) -> Any:
        return replace(leaf, **{name: Learn(getattr(leaf, name)) for name in leaf.learned if wanted(name)})

    return fitted.map_leaves(reopened)


def best_of(evaluations: Iterable[Evaluation | None]) -> Evaluation | None:
    return min(filter(None, evaluations), key=lambda at: at.value, default=None)


def _distortion(before: Kernel, after: Kernel, X: Array) -> float:
    """How unevenly distances between points have changed: the sd of the log ratio."""
    sample = X[:: len(X) // 64 + 1]
    located = (kernel.locate(sample) for kernel in (before, after))
    old, new = (np.sum((points[:, None] - points) ** 2, axis=2) for points in located)
    apart = (old > 0) & (new > 0)
    return float(np.std(np.log(new[apart] / old[apart]))) / 2 if apart.any() else 0.0
