"""What a fitted Gaussian process keeps, and the attributes and moments that follow from it."""

from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from mercer.engine.progress import progress
from mercer.engine.threads import own_threads
from mercer.inference.averaging import share_of_averaging
from mercer.inference.likelihoods import Likelihood
from mercer.inputs import Array, as_points, as_row_values
from mercer.kernels import Kernel, Sum
from mercer.kernels.spatial.noise import VaryingNoise
from mercer.models.base import require_fitted
from mercer.models.gp import input_noise
from mercer.models.gp.fitting import Parameters
from mercer.models.gp.link import Link
from mercer.models.gp.varying_noise import varying_variances
from mercer.models.observations import Merged, Observations
from mercer.models.problem import Problem
from mercer.models.regression import KernelRegression
from mercer.models.trend import Trend
from mercer.models.whole import Census, require_rows_held
from mercer.solvers import Dense
from mercer.solvers.kriging import Kriging
from mercer.solvers.posterior import Posterior, with_variances
from mercer.spaces.functionals import Functional
from mercer.spaces.functions import Expansion


class FittedGP(KernelRegression):
    """Under a likelihood, its rows are the Gaussian readings that stand for the responses."""

    _merging: float | None
    _seed: int
    _input_effects: Array
    _link: Link | None = None

    def _keep(
        self,
        rows: Observations,
        merged: Merged,
        trend: Trend,
        found: Parameters,
        posterior: Posterior,
        census: Census | None = None,
    ) -> Self:
        self._census = census
        self._rows, self._trend, self._parameters, self._solution = rows, trend, found, posterior.solution
        self._merged, self._posterior, self.solver_ = merged, posterior, posterior.solver
        return self

    @cached_property
    def _merged(self) -> Merged:
        return Merged(self._rows, self._merging)

    @cached_property
    def _posterior(self) -> Posterior:
        found, asked = self._parameters, self._trend.asked
        sites = replace(Problem(self._merged, self.schema_, asked, None, self._seed).sites()[1], jitter=found.jitter)
        kernel = found.kernel.bind(self.schema_, sites.X)
        return Posterior(sites, kernel, found.noise, self.solver_, self._seed).restored(self._solution)

    @cached_property
    def _kriging(self) -> Kriging:
        return Kriging(self._posterior)

    @cached_property
    def _alternatives(self) -> list[tuple[float, Posterior]]:
        sites, solver = self._posterior.sites, self.solver_ if self.solver_.exact else Dense()
        return [
            (weight, Posterior.steadily(sites, kernel.bind(self.schema_, sites.X), noise, solver, self._seed))
            for weight, kernel, noise in self._parameters.draws
        ]

    @property
    def kernel_(self) -> Kernel:
        require_fitted(self)
        return self._parameters.kernel

    @property
    def noise_(self) -> float:
        require_fitted(self)
        return self._parameters.noise

    @property
    def varying_noise_(self) -> VaryingNoise | None:
        require_fitted(self)
        return self._parameters.varying_noise

    @property
    def standard_errors_(self) -> dict[str, Any]:
        require_fitted(self)
        return self._parameters.errors

    @property
    def likelihood_(self) -> Likelihood | None:
        require_fitted(self)
        return self._link.likelihood if self._link else None

    @property
    def target_scale_(self) -> Array:
        return self._parameters.scales

    @property
    def jitter_(self) -> float:
        sites = self._posterior.sites
        return sites.jitter if (self.noise_ * sites.share + sites.known < sites.jitter).any() else 0.0

    @property
    def _train(self) -> Array:
        return self._merged.X

    @property
    def _dual_weights(self) -> Array:
        return self._solution.weights

    @property
    def trend_coef_(self) -> Array:
        return self._shaped(self._trend.in_data_units(self._trend.start + self._solution.coefficients)).T

    @property
    def trend_se_(self) -> Array:
        errors = np.linalg.norm(self._trend.in_data_units(self._solution.coefficient_root), axis=1)
        return self._shaped(np.outer(errors, self.target_scale_)).T

    @property
    def log_marginal_likelihood_(self) -> float:
        """Restricted, unless the trend is known: that of the contrasts that the trend does not affect."""
        require_fitted(self)
        if self._link:
            return self._link.log_evidence
        solution, scales = self._solution, self.target_scale_
        census = self._census or Census.of(self._rows, self._merged, self.noise_, scales)
        freedom, squared = census.sites - len(solution.coefficients), scales[scales > 0] ** 2
        between = (
            solution.log_determinant + freedom * np.log(2 * np.pi * squared) + solution.squares[scales > 0] / squared
        )
        return census.log_likelihood_within - float(between.sum()) / 2

    @property
    def function_(self) -> Expansion:
        """The posterior mean, as a function. Under a likelihood, that of the latent value."""
        require_fitted(self)
        return self._function(self._posterior)

    def _function(self, posterior: Posterior) -> Expansion:
        points, weights = posterior.expansion()
        offset = partial(_trend_at, self._trend, posterior.solution.coefficients, self._flat)
        evaluate = partial(posterior.mean, part=posterior.kernel)
        return Expansion(posterior.kernel, self.schema_, points, self._shaped(weights), offset, evaluate)

    def _points(self, X: Any) -> Array:
        require_fitted(self)
        points = as_points(X, self.schema_, type(self).__name__)[0]
        self.kernel_.check_rows(points, self.schema_)
        return points

    def _require_gaussian(self, what: str, remedy: str) -> None:
        if getattr(self, "_link", None):
            raise ValueError(f"{what} is not available under a likelihood. {remedy}")

    def _process(self, posterior: Posterior, X: Array, part: int | None) -> tuple[Kernel, Array]:
        """The kernel of what is asked for, and its trend's columns."""
        if part is None:
            return posterior.kernel, self._trend.basis(X)
        parts = posterior.kernel.parts if isinstance(posterior.kernel, Sum) else (posterior.kernel,)
        if not isinstance(part, int | np.integer) or not -len(parts) <= part < len(parts):
            raise ValueError(f"part must be from 0 to {len(parts) - 1}, for the terms of the kernel, not {part!r}.")
        return parts[part], np.zeros((len(X), len(self._trend.start)))

    def _mean(self, posterior: Posterior, X: Array, part: int | None, with_variance: bool) -> tuple[Array, Any]:
        kernel, basis = self._process(posterior, X, part)
        mean, variance = posterior.moments(X, kernel, basis) if with_variance else (posterior.mean(X, kernel), None)
        return mean + (self._trend.at(X, posterior.solution.coefficients) if part is None else 0.0), variance

    def _mean_at(self, X: Array, part: int | None = None) -> Array:
        return self._mean(self._posterior, X, part, False)[0]

    def _predict_at_noisy(self, X: Array, x_noise: Any, sd: bool, latent: bool, noise: Any, part: int | None) -> Any:
        sds = input_noise.as_input_sds(x_noise, len(X), self.schema_)
        if not sd:
            return self._shaped(input_noise.averaged(lambda at: (self._mean_at(at, part), 0.0), X, sds)[0])
        mean, variance = input_noise.averaged(lambda at: self._moments(at, part, True, None)[:2], X, sds)
        return self._shaped(mean), self._shaped(np.sqrt(variance + self._moments(X, part, latent, noise)[2]))

    def _predict_functional(self, functional: Functional, return_std: bool, return_cov: bool) -> Any:
        def moments(posterior: Posterior) -> tuple[Array, Array]:
            mean = atoms.apply(self._function(posterior)).reshape(len(atoms), len(self.target_scale_))
            return mean, (self._kriging if posterior is self._posterior else Kriging(posterior)).variances(
                atoms, design
            )

        require_fitted(self)
        with progress("Predicting"), own_threads():
            atoms = functional.atoms(self._posterior.kernel, self.schema_)
            if not (return_std or return_cov):
                return atoms.arranged(atoms.apply(self.function_))
            require_rows_held(self, "The sd of a functional")
            design = atoms.apply_to_trend(self._trend.basis, self._train)
            covariance = self._kriging.influence(atoms, design)[0] if return_cov else None
            mean, variance, _ = self._with_doubt(moments)
        mean = atoms.arranged(self._shaped(mean))
        if covariance is None:
            return mean, atoms.arranged(self._shaped(np.sqrt(variance)))
        return mean, self._shaped(with_variances(covariance, variance))

    def _with_doubt(self, moments: Callable[[Posterior], tuple[Array, Array]]) -> tuple[Array, Array, float]:
        """A mean and variance by target, and the noise. With few rows, they allow for doubt about the parameters."""
        mean, plain = moments(self._posterior)
        squared, shared = self.target_scale_**2, self.noise_
        variance = np.outer(plain, squared)
        if share := share_of_averaging(len(self._train), self._parameters.errors) * bool(self._parameters.draws):
            averaged, mean_noise = np.zeros(mean.shape), 0.0
            for weight, posterior in self._alternatives:
                other, spread = moments(posterior)
                averaged += weight * (np.outer(spread, squared) + (other - mean) ** 2)
                mean_noise += weight * posterior.noise
            variance += share * np.maximum(averaged - variance, 0.0)
            shared += share * max(mean_noise - shared, 0.0)
        return mean, variance, shared

    def _moments(self, X: Array, part: int | None, latent: bool, noise: Any) -> tuple[Array, Array, Array]:
        """The mean, the function's variance and the noise to add, each with a column per target."""
        mean, variance, shared = self._with_doubt(lambda posterior: self._mean(posterior, X, part, True))
        squared = self.target_scale_**2
        if latent or part is not None:
            # Detail that the kernel is too coarse for has been learned as noise, but belongs to the function.
            learned = part is None and "noise" in self._parameters.errors
            hidden = min(self._posterior.kernel.unresolved_variance(), shared) if learned else 0.0
            return mean, variance, np.broadcast_to(hidden * squared, mean.shape)
        if noise is None:
            varying = varying_variances(self._parameters, self.schema_, X)
            return mean, variance, np.outer(shared + self._typical_row_noise + varying, squared)
        return mean, variance, np.broadcast_to(as_row_values(noise, len(X), "noise")[:, None], mean.shape)

    @property
    def _typical_row_noise(self) -> float:
        rows, given = self._rows, self._rows.noise
        if self._parameters.varying_noise:
            varying = varying_variances(self._parameters, self.schema_, rows.X)
            given = np.where(given > varying * (1 + 1e-9), given - varying, 0.0)
        return float(np.average(given - self._input_effects[:, 1], weights=rows.weights))


def _trend_at(trend: Trend, coefficients: Array, flat: bool, X: Array) -> Array:
    values = trend.at(X, coefficients)
    return values[:, 0] if flat else values
