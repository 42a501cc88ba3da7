"""From responses under a likelihood to the Gaussian readings that stand for them."""

from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np

from mercer.engine.progress import tick
from mercer.inference.doubts import doubt_convergence
from mercer.inference.errors import standard_errors
from mercer.inference.evidence import Scatter
from mercer.inference.laplace import LOOSE, Laplace
from mercer.inference.laplace_learning import LaplaceLearner
from mercer.inference.likelihoods import Binomial, Dispersed, Likelihood
from mercer.inference.responses import Responses
from mercer.inference.search import grow_kernel
from mercer.inference.spread import doubt_kernel
from mercer.inputs import Array
from mercer.kernels import Constant, Kernel, Matern
from mercer.kernels.defaults import plain_kernel
from mercer.models.gp.fitting import Parameters
from mercer.models.gp.link import Link
from mercer.models.observations import Merged, Observations
from mercer.models.problem import Problem
from mercer.models.trend import Trend
from mercer.solvers import auto
from mercer.solvers.base import Solver
from mercer.solvers.posterior import Posterior
from mercer.solvers.sites import Sites

_LARGEST_TREND_SD, _LARGEST_LOG_VARIANCE, _LARGEST_LOGIT_VARIANCE = 50.0, 10.0, 1e3
_DISPERSIONS = np.geomspace(1e-4, 1e2, 25).tolist()
_MOST_CORRECTIONS, _MOST_EXACT_STEPS = 15, 4
_CLOSE = 1e-3  # a mode that is needed for its evidence alone
_SETTLED, _ROUGHLY_SETTLED = 0.02, 0.2  # changes in the latent variances, by their effect on the latent values
_SHORT = 0.05**2  # a squared step, in latent variances

_Fitted: TypeAlias = tuple[Link, Observations, Merged, Trend, Parameters, Posterior]


class LatentFitting:
    """The `problem` holds the rows, merged, and settings that are as for Gaussian data."""

    def __init__(self, problem: Problem, rows: Observations, likelihood: Likelihood, exposure: Array) -> None:
        if rows.y.shape[1] > 1:
            raise ValueError(f"With a likelihood, y must be one column, not {rows.y.shape[1]}. Fit a model to each.")
        likelihood.start(rows.y[:, 0], exposure)  # which names any impossible row
        self._problem, self._rows, self._exposure, merged = problem, rows, exposure, problem.merged
        y, exposure, counts = (one[merged.used] for one in (rows.y[:, 0], exposure, rows.weights))
        self._learner = _learner(problem, Responses(likelihood, y, exposure, counts, merged.places, 1.0))

    def run(self, kernel: Kernel | None, corrected: bool) -> _Fitted:
        """The rows that come back are the readings."""
        try:
            return self._condition(*self._learn(kernel), corrected)
        except np.linalg.LinAlgError as error:
            raise ValueError(
                f"The Laplace approximation failed. {error} Check that the likelihood suits y and that the kernel's "
                "variance is not huge, or name an exact solver, such as solvers.Dense()."
            ) from error

    def _learn(self, kernel: Kernel | None) -> tuple[Kernel, float, dict[str, Any]]:
        """The kernel, φ or else 0, and their standard errors."""
        learner = self._learner
        positions = self._problem.default_columns
        flat = Constant(variance=1e-12 * learner.variance)
        start = kernel or (plain_kernel(learner.schema, Matern(), positions) if positions else flat)
        coordinates = learner.coordinates(start)
        if not coordinates.size or len(learner.sites) <= learner.sites.trend.shape[1]:
            return *coordinates.at(np.zeros(coordinates.size)), {}
        found = grow_kernel(learner, positions) if kernel is None and positions else learner.learn(start)
        doubt_convergence(found.converged)
        if kernel is not None:
            doubt_kernel(found.point.kernel, learner.sites.X)
        best = found.point
        errors = standard_errors(best.evidence.coordinates, best.theta, found.curvature)
        return best.kernel, best.noise, {"dispersion" if name == "noise" else name: errors[name] for name in errors}

    def _condition(self, kernel: Kernel, dispersion: float, errors: dict[str, Any], corrected: bool) -> _Fitted:
        tick("finding the mode")
        responses = self._learner.responses.with_dispersion(dispersion)
        corrected = corrected and not responses.likelihood.additive
        laplace, latent = self._planned(kernel, responses)
        mode = laplace.mode(kernel, responses, latent, _CLOSE if corrected else 0.0)
        link = Link(responses.likelihood, self._exposure, mode.log_evidence, corrected)
        latent, variances = mode.latent, mode.variances()
        del mode
        if corrected:
            responses, latent = _towards_mean(laplace, kernel, responses, latent, variances)
        # Kriging with exact products is one more Newton step, from the mode that neighbours gave.
        for step in range(_MOST_EXACT_STEPS):
            rows, merged, trend, posterior = self._kriged(laplace.solver, kernel, *responses.readings(latent))
            X, solution = posterior.sites.X, posterior.solution
            if not laplace.solver.refines:
                break
            if blurs := corrected and not step:
                mean, variances = posterior.moments(X, posterior.kernel, posterior.sites.trend)
            else:
                mean = posterior.mean(X, posterior.kernel)
            latent = (mean + trend.at(X, solution.coefficients))[:, 0]
            if blurs:
                responses = responses.blurred(variances, latent)[0]
            # The next step is about the pull that the readings fail to explain, times their noise.
            slopes, weights = responses.derivatives(latent)
            if (
                np.average(((slopes - solution.weights[:, 0]) / weights) ** 2, weights=weights)
                < _SHORT * variances.mean()
            ):
                break
        return link, rows, merged, trend, Parameters(posterior.kernel, 0.0, 0.0, np.ones(1), [], errors), posterior

    def _planned(self, kernel: Kernel, responses: Responses) -> tuple[Laplace, Array]:
        """The solver's plan, and where to start."""
        learner, solver = self._learner, self._problem.solver
        sites, latent = replace(learner.sites, jitter=0.0), learner.latest()
        if solver is None and not (solver := auto.for_polish(sites, kernel)):
            # The best solver depends on the noise, which is known only once the mode is, roughly.
            latent = learner.rough_mode(kernel, responses)
            sites = replace(sites, known=1 / responses.weights(latent))
            solver = auto.for_prediction(sites, kernel, 0.0, learner.seed)
        return Laplace(sites, learner.offset, solver, kernel, learner.seed), latent

    def _kriged(
        self, solver: Solver, kernel: Kernel, readings: Array, weights: Array
    ) -> tuple[Observations, Merged, Trend, Posterior]:
        """The rows of a site share its reading, and together have its noise."""
        rows, merged = self._rows, self._problem.merged
        y, by_row = np.zeros(rows.y.shape), np.ones(len(rows))
        totals = np.bincount(merged.places, rows.weights[merged.used])
        y[merged.used, 0], by_row[merged.used] = readings[merged.places], (totals / weights)[merged.places]
        rows = replace(rows, y=y, noise=by_row)
        problem = replace(self._problem, merged=Merged(rows, 0.0), solver=solver)
        trend, sites = problem.sites()
        return rows, problem.merged, trend, problem.solve(sites, kernel, 0.0)


def _learner(problem: Problem, responses: Responses) -> LaplaceLearner:
    """With first guesses from the responses."""
    likelihood, X = responses.likelihood, problem.merged.X
    given = likelihood.dispersion if isinstance(likelihood, Dispersed) else 0.0
    start = responses.with_dispersion(given or 1.0).start()
    columns = Trend.fitted(problem.trend, problem.schema, X, start[:, None])[1]
    offset, variance, largest = start - columns[:, 0], float(np.mean(columns[:, 0] ** 2)), None
    if likelihood.additive:
        variance = dispersion = variance or float(np.mean(start**2)) or 1.0
        responses = replace(responses, unit=variance**0.5)
    else:
        flat, variance = _trend_alone(responses.with_dispersion(1.0), columns[:, 1:], offset), max(variance, 1.0)
        dispersion = 1.0 if given is not None else _likeliest_dispersion(responses, flat) / 2
        # Separable classes would raise the variance for ever, and under a log link a mean grows as exp(variance / 2).
        largest = (_LARGEST_LOGIT_VARIANCE if isinstance(likelihood, Binomial) else _LARGEST_LOG_VARIANCE) * variance
    noise = 1 / responses.with_dispersion(given or 0.1 * dispersion).weights(start)
    # To the learner σ² is φ, and the share sets its first guesses. Factors are asked with a σ² of 0.
    sites = Sites(X, columns, 1, np.full(len(X), variance / dispersion), noise, 1e-8 * variance)
    settings = problem.schema, variance, given and float(given), problem.solver, problem.seed
    return LaplaceLearner(
        sites, Scatter.none(), *settings, largest_variance=largest, responses=responses, offset=offset, start=start
    )


def _trend_alone(responses: Responses, trend: Array, latent: Array) -> Array:
    """The likeliest latent values without a process. Under a flat prior, a coefficient may grow for ever."""
    if not trend.size:
        return latent
    for _ in range(100):
        slope, curvature = responses.derivatives(latent)
        inverse = np.linalg.pinv((trend.T * curvature) @ trend, hermitian=True)
        step = trend @ (inverse @ (slope @ trend))
        if (length := np.abs(step).max()) < 1e-3:
            return latent
        latent = latent + step * min(1.0, max(2.0, np.abs(latent).max() / 4) / length)
    if np.einsum("ij,ij->i", trend @ inverse, trend).max() * min(responses.counts.mean(), 1.0) > _LARGEST_TREND_SD**2:
        raise ValueError(
            "The trend has no finite estimate: every count is 0, every outcome is the same, or a covariate "
            "separates the outcomes. Give a known mean, such as trend=0, or leave that covariate to the kernel."
        )
    return latent


def _likeliest_dispersion(responses: Responses, latent: Array) -> float:
    return max(_DISPERSIONS, key=lambda one: responses.with_dispersion(one).log_densities(latent).sum())


def _towards_mean(
    laplace: Laplace, kernel: Kernel, responses: Responses, latent: Array, variances: Array
) -> tuple[Responses, Array]:
    """Responses whose mode is the posterior mean of these, and that mean.

    The mean of a skewed posterior balances the slopes averaged over it, not those at one value. With the curvatures
    averaged too, this leads to the normal distribution that variational inference would choose.
    """
    tick("correcting the mean")
    # Where kriging goes on to the exact mean, it has better variances to finish with too.
    settled, tilted = _ROUGHLY_SETTLED if laplace.solver.refines else _SETTLED, bool(responses.likelihood.tilt)
    for _ in range(_MOST_CORRECTIONS):
        responses, latent = responses.blurred(variances, latent)
        mode = laplace.mode(kernel, responses, latent, LOOSE)
        latent = mode.latent
        found = mode.variances()
        del mode
        change = (found - variances) / (2 if tilted else 2 * np.maximum(found, 1.0))
        if np.sqrt(np.mean(change**2)) < settled:
            break
        # Where a large variance raises the curvature exponentially, a full step overshoots by as much as it gains.
        share = (1 + 1 / (1 + variances)) / 2 if tilted else 1.0
        variances = variances ** (1 - share) * found**share
    return responses, latent
