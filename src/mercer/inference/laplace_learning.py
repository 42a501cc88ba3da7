"""The learner, with the Laplace approximation in place of the Gaussian likelihood, and φ in place of σ²."""

from dataclasses import dataclass, field, replace

import numpy as np

from mercer.engine.progress import tick
from mercer.inference.coordinates import Coordinates
from mercer.inference.evidence import Evaluation, Evidence
from mercer.inference.laplace import LEAST_RANK, LOOSE, Laplace, Mode
from mercer.inference.learning import FINAL_BUDGET, PILOT_BUDGET, ROUGH, Learner, Stage
from mercer.inference.optimiser import Minimum
from mercer.inference.responses import Responses
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.solvers import auto
from mercer.solvers.base import Solver
from mercer.solvers.vecchia import Vecchia, mixed_rows

_PILOT_SOLVER, _FINAL_SOLVER = Vecchia(neighbors=15, rank=LEAST_RANK), Vecchia(neighbors=20, rank=auto.LEARNING_RANK)
_PILOT_SITES, _FINAL_SITES = 2_000, 20_000
_COARSE = 0.25  # in log likelihood for each parameter, which is still below the sampling error
_AMPLE_WEIGHT, _MOST_RARITY = 0.1, 5.0


class _Modes:
    """Finds the mode for any parameters, starting from the best one so far."""

    def __init__(self, laplace: Laplace, responses: Responses, start: Array) -> None:
        self.laplace, self._responses, self.best, self._evidence = laplace, responses, start, -np.inf

    def __call__(self, kernel: Kernel, dispersion: float) -> Mode:
        mode = self.laplace.mode(kernel, self._responses.with_dispersion(dispersion), self.best)
        if self._evidence < mode.log_evidence < np.inf:
            self.best, self._evidence = mode.latent, mode.log_evidence
        return mode


@dataclass(frozen=True)
class _Stage(Stage):
    modes: _Modes
    rows: Array


@dataclass(frozen=True)
class _Evidence(Evidence):
    modes: _Modes

    def evaluate(self, theta: Array) -> Evaluation:
        return _Evaluation(self, theta)


class _Evaluation(Evaluation):
    def __init__(self, evidence: _Evidence, theta: Array) -> None:
        kernel, self.noise = evidence.coordinates.at(theta)
        mode = evidence.modes(kernel, self.noise)
        self.evidence, self.theta, self.size, self._modes = evidence, theta, len(mode.latent), [mode]
        self.value = self._penalty(theta) - mode.log_evidence

    def _likelihood_derivatives(self) -> tuple[Array, Array]:
        return self._modes.pop().derivatives()


@dataclass(frozen=True, kw_only=True)
class LaplaceLearner(Learner):
    """Its sites hold first readings, less the `offset`."""

    responses: Responses
    offset: Array
    start: Array
    _latest: list[_Stage] = field(default_factory=list)
    gaussian = False

    def rough_mode(self, kernel: Kernel, responses: Responses) -> Array:
        """At all the sites. Learning has found it already, unless it took only some."""
        if any(len(stage.rows) == len(self.sites) for stage in self._latest):
            return self.latest()
        laplace = Laplace(replace(self.sites, jitter=0.0), self.offset, _PILOT_SOLVER, kernel, self.seed)
        return laplace.mode(kernel, responses, self.latest(), LOOSE).latent

    def latest(self) -> Array:
        """The latent values that learning has reached, or else the start."""
        latent = self.start.copy()
        for stage in self._latest:
            latent[stage.rows] = stage.modes.best
        return latent

    def stage(self, solver: Solver, kernel: Kernel, noise: float, budget: int) -> Stage:
        # Rare events need more sites to tell as much.
        rarity = np.clip(_AMPLE_WEIGHT / np.mean(self.responses.unit**2 / self.sites.known), 1.0, _MOST_RARITY)
        size = int(rarity * (_PILOT_SITES if budget <= PILOT_BUDGET else _FINAL_SITES))
        rows = np.arange(len(self.sites))[mixed_rows(self.sites.X, kernel, None if solver.exact else size, self.seed)]
        sites = replace(self.sites.subset(rows), jitter=0.0)
        laplace = Laplace(sites, self.offset[rows], solver, kernel, self.seed)
        modes = _Modes(laplace, self.responses.subset(rows), self.latest()[rows])
        self._latest[:] = [stage := _Stage(solver, laplace.plan, budget, kernel, modes, rows)]
        return stage

    def pilot(self, kernel: Kernel, noise: float) -> Stage:
        usual = auto.for_pilot(self.sites, kernel)
        return self.stage(self.solver or (usual if usual.exact else _PILOT_SOLVER), kernel, noise, PILOT_BUDGET)

    def evidence(self, coordinates: Coordinates, stage: Stage) -> Evidence:
        assert isinstance(stage, _Stage)
        return _Evidence(coordinates, stage.plan, self.scatter, len(self.sites), False, self.cautious, stage.modes)

    def sharpen(self, found: Minimum[Evaluation], stage: Stage) -> tuple[Minimum[Evaluation], Stage]:
        """The pilot has its low-rank part already."""
        return found, stage

    def polish(self, found: Minimum[Evaluation], stage: Stage) -> Minimum[Evaluation]:
        if stage.solver.exact:
            return super().polish(found, stage)
        tick("polishing the parameters")
        at = found.point
        solver = self.solver or auto.for_polish(self.sites, at.kernel) or _FINAL_SOLVER
        final = self.stage(solver, at.kernel, at.noise, FINAL_BUDGET)
        return self.descend(at.evidence.coordinates, final, at.theta, ROUGH if solver.exact else _COARSE)
