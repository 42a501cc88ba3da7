"""The estimator: it checks what users pass, and shapes what they get back."""

from collections.abc import Callable
from copy import copy
from dataclasses import replace
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from sklearn.base import MultiOutputMixin, RegressorMixin
from sklearn.utils.validation import check_is_fitted

from mercer.engine.progress import progress
from mercer.engine.threads import own_threads
from mercer.inference.averaging import share_of_averaging
from mercer.inputs import Array, Schema, as_draw_count, as_points, as_row_values, as_seed, target_names
from mercer.kernels import Kernel, Learn, Matern, Sum
from mercer.kernels.base import read_points
from mercer.kernels.defaults import mixed_kernel
from mercer.models.base import Estimator, as_kernel, as_solver, forget_fit, remember_columns, reusing
from mercer.models.gp import input_noise
from mercer.models.gp.draws import sample_functions
from mercer.models.gp.fitting import Fitting, Parameters, Problem, conditioned
from mercer.models.gp.summary import fixed_values, summarize
from mercer.models.observations import Merged, Observations
from mercer.models.trend import Trend, covariates
from mercer.solvers import Dense, Solver
from mercer.solvers.kriging import Kriging
from mercer.solvers.posterior import Posterior, with_variances
from mercer.spaces.functionals import Functional
from mercer.spaces.functions import Expansion, Function

if TYPE_CHECKING:
    from mercer.models.gp.functional import FunctionalGP


class GPRegressor(MultiOutputMixin, RegressorMixin, Estimator):
    """y = m(x) + f(x) + e: a trend, a Gaussian process with covariance `kernel`, and independent noise.

    Whatever is left out is learned by restricted marginal likelihood, and a number that is given is kept.

    Parameters
    ----------
    kernel : by default, a sum of up to three Matérn kernels that is chosen from the data.
    noise : the variance of e. By default it is learned, unless `fit` gets one for each row.
    trend : "constant", "linear", "quadratic", a list of covariates, or a known mean: a number or a function of X.
    solver : "auto", or one from `mercer.solvers`.
    random_state : seeds the orderings and probes of approximate solvers.

    Attributes
    ----------
    kernel_, noise_ : as fitted. With several targets, target j has `target_scale_[j]**2` times their covariance.
    trend_coef_, trend_se_ : the trend's coefficients in the data's units, intercept first, and their standard errors.
    dual_coef_ : the weights of the kernel at `X_train_`, the distinct rows in sorted order.
    jitter_ : the noise to which any row's was raised for numerical stability, or 0.
    solver_, function_, log_marginal_likelihood_
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        noise: float | Learn | None = None,
        trend: Any = "constant",
        solver: Solver | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.trend = trend
        self.solver = solver
        self.random_state = random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, noise: Any = None, *, x_noise: Any = None) -> Self:
        """`sample_weight` counts repeats of a row. `noise` gives each row a variance, on top of any in the model.

        `x_noise` is the variance of the errors in X: a number, one per column, row or cell, or a dict by column.
        """
        shared = self._shared_noise(per_row=noise is not None)
        points, schema = read_points(X, self.kernel)
        rows = Observations.checked(points, y, sample_weight, noise)
        sds = input_noise.as_input_sds(x_noise, len(rows), schema)
        # A pilot learns the noise, which stands in for the effects of x_noise until those are known.
        effects = input_noise.learn_effects(rows, sds, lambda some: copy(self)._learn(some, schema, None)._mean_at)
        self._learn(input_noise.corrected(rows, effects), schema, shared)
        self.target_names_, self._flat, self._input_effects = target_names(y), np.asarray(y).ndim == 1, effects
        return self

    def _learn(self, rows: Observations, schema: Schema, shared: float | Learn | None) -> Self:
        kernel = as_kernel(self.kernel) or mixed_kernel(schema, Matern(nu=2.5), True, covariates(self.trend, schema))
        merging = shared if isinstance(shared, float) else None
        problem = Problem(Merged(rows, merging), schema, self.trend, as_solver(self.solver), as_seed(self.random_state))
        with progress("Fitting"), own_threads(), reusing(schema, problem.solver):
            fitting = Fitting(problem, kernel, shared)
            trend, (parameters, posterior) = fitting.trend, fitting.run()
            if merging is None and problem.merged.depends_on_noise:
                # The rows of a site were weighed by a guess at σ², and now there is something better.
                parameters = Fitting(replace(problem, merged=Merged(rows, parameters.noise)), kernel, shared).run()[0]
                merging = parameters.noise
                problem = replace(problem, merged=Merged(rows, merging))
                trend, parameters, posterior = conditioned(problem, parameters)
        forget_fit(self)
        remember_columns(self, schema)
        self._fixed, self._merging, self._seed = fixed_values(kernel, shared), merging, problem.seed
        return self._keep(rows, problem.merged, trend, parameters, posterior)

    def update(self, X: Any, y: Any, sample_weight: Any = None, noise: Any = None, *, x_noise: Any = None) -> Self:
        """Add rows to the fit, and keep its kernel and noise as they are."""
        points = self._points(X)
        if noise is None and self._typical_row_noise:
            raise ValueError("The model was fitted with a noise for each row, so the new rows need one too.")
        more = Observations.checked(points, y, sample_weight, noise)
        effects = input_noise.effects_on(
            more, input_noise.as_input_sds(x_noise, len(more), self.schema_), self._mean_at
        )
        rows = self._rows.joined(input_noise.corrected(more, effects))
        merging = self.noise_ if rows.noise.any() else self._merging
        schema = self.schema_.holding(rows.X)
        problem = Problem(Merged(rows, merging), schema, self._trend.asked, as_solver(self.solver), self._seed)
        with progress("Updating"), own_threads():
            trend, parameters, posterior = conditioned(problem, self._parameters)
        for stale in ("_alternatives", "_kriging"):
            self.__dict__.pop(stale, None)
        self.schema_ = schema
        self._merging, self._input_effects = merging, np.vstack([self._input_effects, effects])
        return self._keep(rows, problem.merged, trend, parameters, posterior)

    def condition(self, functionals: Any, values: Any, noise: Any = 0.0) -> "FunctionalGP":
        """A new model with this kernel that also knows readings of functionals. `noise=None` learns their noise."""
        from mercer.models.gp.functional import condition  # which builds on this class

        return condition(self, functionals, values, noise)

    def _shared_noise(self, per_row: bool) -> float | Learn | None:
        if self.noise is None or isinstance(self.noise, Learn):
            return 0.0 if per_row and self.noise is None else self.noise
        if np.ndim(self.noise):
            raise ValueError("noise must be one variance. Pass one for each row to fit instead: fit(X, y, noise=...).")
        return float(as_row_values(self.noise, 1, "noise")[0])

    def _keep(self, rows: Observations, merged: Merged, trend: Trend, found: Parameters, posterior: Posterior) -> Self:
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
        sites = self._posterior.sites
        return [
            (weight, Posterior.solve(sites, kernel.bind(self.schema_, sites.X), noise, Dense(), self._seed, True))
            for weight, kernel, noise in self._parameters.draws
        ]

    @property
    def kernel_(self) -> Kernel:
        check_is_fitted(self)
        return self._parameters.kernel

    @property
    def noise_(self) -> float:
        check_is_fitted(self)
        return self._parameters.noise

    @property
    def target_scale_(self) -> Array:
        return self._parameters.scales

    @property
    def jitter_(self) -> float:
        sites = self._posterior.sites
        return sites.jitter if (self.noise_ * sites.share + sites.known < sites.jitter).any() else 0.0

    @property
    def X_train_(self) -> Array:
        return self._merged.X

    @property
    def dual_coef_(self) -> Array:
        return self._shaped(self._solution.weights)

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
        check_is_fitted(self)
        solution, scales = self._solution, self.target_scale_
        freedom, squared = len(solution.weights) - len(solution.coefficients), scales[scales > 0] ** 2
        between = (
            solution.log_determinant + freedom * np.log(2 * np.pi * squared) + solution.squares[scales > 0] / squared
        )
        return self._merged.log_likelihood_within(self.noise_, scales) - float(between.sum()) / 2

    @property
    def function_(self) -> Expansion:
        """The posterior mean, as a function."""
        check_is_fitted(self)
        return self._function(self._posterior)

    def _function(self, posterior: Posterior) -> Expansion:
        points, weights = posterior.expansion()
        offset = partial(_trend_at, self._trend, posterior.solution.coefficients, self._flat)
        evaluate = partial(posterior.mean, part=posterior.kernel)
        return Expansion(posterior.kernel, self.schema_, points, self._shaped(weights), offset, evaluate)

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        return_cov: bool = False,
        latent: bool = False,
        noise: Any = None,
        *,
        part: int | None = None,
        x_noise: Any = None,
    ) -> Any:
        """The posterior mean, and on request the sd or covariance of new observations.

        `latent` leaves the noise out, and `noise` gives the new rows' own. `part` picks one term of a sum kernel,
        counting from 0, and predicts that process alone, without trend or noise. `x_noise` is the variance of the
        errors in this X, as in `fit`; without it, X is taken to be exact.

        X may also be a functional from `mercer.spaces`, such as `Gradient(X)`, which is predicted without noise.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        if isinstance(X, Functional):
            if noise is not None or part is not None or x_noise is not None:
                raise ValueError("noise, part and x_noise go with points, and not with a functional.")
            return self._predict_functional(X, return_std, return_cov)
        points = self._points(X)
        if return_cov and x_noise is not None:
            raise ValueError("With x_noise, predict gives means and sds but no covariance. Ask for return_std.")
        with progress("Predicting"), own_threads():
            if x_noise is not None:
                return self._predict_at_noisy(points, x_noise, return_std, latent, noise, part)
            if not (return_std or return_cov):
                return self._shaped(self._mean_at(points, part))
            mean, variance, added = self._moments(points, part, latent, noise)
            if return_std:
                return self._shaped(mean), self._shaped(np.sqrt(variance + added))
            covariance = self._posterior.covariance(points, *self._process(self._posterior, points, part), variance)
        covariance[np.diag_indices(len(points))] += added
        return self._shaped(mean), self._shaped(covariance)

    def sample(
        self, X: Any, n: int | None = None, random_state: Any = None, *, latent: bool = True, part: int | None = None
    ) -> Array:
        """Joint draws of the function at X, one in each of `n` rows. With `latent=False`, of new observations."""
        points, rng = self._points(X), np.random.default_rng(as_seed(random_state))
        count = as_draw_count(n)
        with progress("Sampling"), own_threads():
            posterior, scales = self._posterior, self.target_scale_
            # Only doubt about the parameters calls for other variances than the posterior's own.
            _, variance, added = self._moments(points if self._parameters.draws else points[:1], part, latent, None)
            wanted = np.tile(variance / np.where(scales > 0, scales**2, 1.0), count) if self._parameters.draws else None
            process = self._process(posterior, points, part)
            draws = posterior.deviations(points, *process, count * len(scales), rng, wanted)
            draws = draws.reshape(len(points), count, len(scales)).transpose(1, 0, 2)
            draws *= scales
            draws += self._mean_at(points, part)
        if added.any():
            draws += np.sqrt(added) * rng.standard_normal(draws.shape)
        return self._shaped(draws[0] if n is None else draws)

    def sample_functions(self, n: int | None = None, random_state: Any = None) -> Function:
        """A posterior draw, as a function that can be called anywhere. With `n`, it has a column for each draw."""
        check_is_fitted(self)
        return sample_functions(self, n, random_state)

    def leave_one_out(self, latent: bool = False) -> tuple[Array, Array]:
        """The mean and sd of each training row given all other sites, at the fitted parameters, in closed form."""
        check_is_fitted(self)
        rows, merged, squared = self._rows, self._merged, self.target_scale_**2
        mean, variance = np.empty(rows.y.shape), np.empty(rows.y.shape)
        if (unused := rows.weights == 0).any():
            mean[unused], variance[unused], _ = self._moments(rows.X[unused], None, True, None)
        errors, variances = self._posterior.leave_one_out()
        mean[merged.used], variance[merged.used] = (
            (merged.y - errors)[merged.places],
            np.outer(variances[merged.places], squared),
        )
        added = 0.0 if latent else np.outer(self.noise_ + rows.noise, squared)
        shifts = 0.0 if latent else self._input_effects[:, :1]
        return self._shaped(mean + shifts), self._shaped(np.sqrt(variance + added))

    def summary(self) -> str:
        """The kernel, noise, trend and solver, and how accurate any approximation is."""
        check_is_fitted(self)
        text = summarize(self, self._posterior, int(np.sum(self._rows.weights > 0)), self._fixed, self._trend.names)
        added = np.average(self._input_effects[:, 1], weights=self._rows.weights)
        return text + f"\nErrors in X     add a variance of {added:.4g} to the average row" * bool(added)

    def _points(self, X: Any) -> Array:
        check_is_fitted(self)
        return as_points(X, self.schema_, type(self).__name__)[0]

    def _shaped(self, by_target: Array) -> Array:
        return by_target[..., 0] if self._flat else by_target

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

        check_is_fitted(self)
        with progress("Predicting"), own_threads():
            atoms = functional.atoms(self._posterior.kernel, self.schema_)
            if not (return_std or return_cov):
                return atoms.arranged(atoms.apply(self.function_))
            design = atoms.apply_to_trend(self._trend.basis, self.X_train_)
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
        if share := share_of_averaging(len(self.X_train_)) * bool(self._parameters.draws):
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
            return mean, variance, np.zeros(mean.shape)
        if noise is None:
            return mean, variance, np.broadcast_to((shared + self._typical_row_noise) * squared, mean.shape)
        return mean, variance, np.broadcast_to(as_row_values(noise, len(X), "noise")[:, None], mean.shape)

    @property
    def _typical_row_noise(self) -> float:
        return float(np.average(self._rows.noise - self._input_effects[:, 1], weights=self._rows.weights))


def _trend_at(trend: Trend, coefficients: Array, flat: bool, X: Array) -> Array:
    values = trend.at(X, coefficients)
    return values[:, 0] if flat else values
