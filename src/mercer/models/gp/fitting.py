"""From rows and settings to a fitted Gaussian process."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from mercer.inference.averaging import parameter_draws, share_of_averaging
from mercer.inference.calibration import understatement
from mercer.inference.doubts import doubt_convergence, doubt_given_values, doubt_interpolation, structure_gain
from mercer.inference.errors import standard_errors
from mercer.inference.evidence import Evaluation, Scatter
from mercer.inference.learning import Learner
from mercer.inference.search import grow_kernel
from mercer.inputs import Array, warn
from mercer.kernels import Constant, Kernel, Learn, Matern
from mercer.kernels.defaults import plain_kernel
from mercer.kernels.spatial.noise import VaryingNoise
from mercer.models.problem import Problem
from mercer.models.trend import Trend
from mercer.solvers.posterior import Posterior
from mercer.solvers.sites import JITTERS, with_jitter

_LEAST_SITES_TO_DOUBT = 20


@dataclass(frozen=True)
class Parameters:
    """What learning decides, and adding rows keeps."""

    kernel: Kernel
    noise: float
    jitter: float
    scales: Array
    """Target j has `scales[j]²` times the covariance of the kernel and the noise."""
    draws: list[tuple[float, Kernel, float]]
    """Other likely kernels and σ², with weights, if rows are few."""
    errors: dict[str, Any] = field(default_factory=dict)
    """See `standard_errors`."""
    varying_noise: VaryingNoise | None = None


def conditioned(problem: Problem, known: Parameters) -> tuple[Trend, Parameters, Posterior]:
    """A fit that learns nothing, though it may need more jitter."""
    trend, sites = problem.sites()
    posterior = problem.solve(replace(sites, jitter=known.jitter), known.kernel, known.noise)
    return trend, replace(known, jitter=posterior.sites.jitter), posterior


class Fitting:
    def __init__(self, problem: Problem, kernel: Kernel | None, noise: float | Learn | None) -> None:
        self._problem, self._kernel, self._noise = problem, kernel, noise
        self.trend, self._sites = problem.sites()
        sites, self._scatter = self._sites, problem.merged.scatter()
        count = len(sites) - sites.trend.shape[1] + self._scatter.freedom.sum()
        self._variances = (np.sum(sites.targets**2, axis=0) + self._scatter.squares.sum(axis=0)) / max(count, 1)
        self._informative = bool(count > 0 and self._variances.any())
        if not self._informative:
            # Rows that the trend fits by necessity say nothing of the spread. A flat target says that it is tiny.
            size = float(np.mean(problem.merged.y**2)) or 1.0
            self._variances = np.full(sites.target_count, size * (1e-20 if count > 0 else 1.0))
        if isinstance(noise, float):
            self._scatter = Scatter.none(sites.target_count)

    def run(self) -> tuple[Parameters, Posterior]:
        size = float(self._variances.mean())
        given = self._kernel and any(isinstance(leaf.variance, int | float) for leaf in self._kernel.leaves())
        if self._kernel and given:
            size = min(
                size, self._kernel.bind(self._problem.schema, self._sites.X).mean_variance(self._sites.X) or size
            )
        return with_jitter(lambda jitter: self._fit(self._kernel, jitter), [share * size for share in JITTERS])

    def _fit(self, kernel: Kernel | None, jitter: float) -> tuple[Parameters, Posterior]:
        problem, variance = self._problem, float(self._variances.mean())
        sites, positions = replace(self._sites, jitter=jitter), problem.default_columns
        learner = Learner(sites, self._scatter, problem.schema, variance, self._noise, problem.solver, problem.seed)
        grows = kernel is None and bool(positions) and self._informative
        if kernel is None:
            usable = positions or not self._informative
            kernel = plain_kernel(problem.schema, Matern(), positions or None) if usable else self._flat_kernel()
        coordinates = learner.coordinates(kernel)
        scalable = self._informative and learner.scalable(coordinates)
        best: Evaluation | None = None
        errors = {}
        if coordinates.size and self._informative:
            learner = self._on_one_scale(learner) if scalable and sites.target_count > 1 else learner
            found = grow_kernel(learner, positions) if grows else learner.learn(kernel)
            doubt_convergence(found.converged)
            best = found.point
            errors = standard_errors(best.evidence.coordinates, best.theta, found.curvature)
        fitted, noise = (best.kernel, best.noise) if best else coordinates.at(np.zeros(coordinates.size))
        posterior = problem.solve(sites, fitted, noise)
        if best and scalable and self._lacks_structure(posterior, best):
            warn(
                "No spatial structure was found: near rows are no more alike than far ones, so predictions are nearly "
                "flat. Check that the inputs and the targets are in the same order."
            )
            if grows and not isinstance(self._noise, float):
                return self._fit(self._flat_kernel(), jitter)
        scales = np.ones(sites.target_count)
        if best and scalable:
            posterior, scales = self._rescaled(posterior, best, calibrate=grows and posterior.solver.exact)
        if grows or (self._kernel is not None and self._informative):
            doubt_given_values(fitted, noise, sites, variance, scalable)
        doubt_interpolation(posterior, variance)
        draws = parameter_draws(learner, best) if best and share_of_averaging(len(sites), errors) else []
        return Parameters(posterior.kernel, posterior.noise, posterior.sites.jitter, scales, draws, errors), posterior

    def _flat_kernel(self) -> Kernel:
        return Constant(variance=1e-12 * float(self._variances.mean()))

    def _on_one_scale(self, learner: Learner) -> Learner:
        """Targets in different units count alike in choosing the kernel that they share."""
        sites, varies = learner.sites, np.flatnonzero(self._variances)
        ratios = learner.variance / self._variances[varies]
        columns = np.hstack([sites.targets[:, varies] * np.sqrt(ratios), sites.trend])
        scatter = replace(learner.scatter, squares=learner.scatter.squares[:, varies] * ratios)
        return replace(learner, sites=replace(sites, columns=columns, target_count=len(varies)), scatter=scatter)

    def _lacks_structure(self, posterior: Posterior, best: Evaluation) -> bool:
        if len(self._sites) < _LEAST_SITES_TO_DOUBT:
            return False
        # By chance alone, each parameter gains about 1/2.
        return structure_gain(posterior, self._scatter) < 2.5 + len(best.theta) / 2

    def _rescaled(self, posterior: Posterior, best: Evaluation, calibrate: bool) -> tuple[Posterior, Array]:
        """The size of the covariance from the exact weights, which know it better than an approximate likelihood."""
        sites, solution, coordinates = posterior.sites, posterior.solution, best.evidence.coordinates
        factors = self._scatter.best_scales(posterior.noise, solution.squares, len(sites) - sites.trend.shape[1])
        if calibrate:
            factors *= understatement(posterior, factors, len(best.theta))
        if sites.target_count > 1:
            return posterior, np.sqrt(factors)
        factor = max(float(factors[0]), 1e-300)
        theta = best.theta + np.log(factor) * coordinates.amplitude
        unbound = (coordinates.clip(theta) == theta).all() and not coordinates.has_priors
        clear = (calibrate and factor > 1) or (solution.method and posterior.noise > 10 * sites.jitter)
        if clear and unbound and abs(np.log(factor)) > 0.02:
            posterior = posterior.scaled(*coordinates.at(theta), factor)
        return posterior, np.ones(1)
