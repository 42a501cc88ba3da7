"""The estimator: it checks what users pass, and shapes what they get back."""

from copy import copy
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from scipy.special import ndtri
from sklearn.base import MultiOutputMixin, RegressorMixin

from mercer.engine.progress import progress
from mercer.engine.threads import own_threads
from mercer.inference.likelihoods import Gaussian, Likelihood
from mercer.inputs import Array, Schema, as_draw_count, as_row_values, as_seed, as_targets, target_names
from mercer.kernels import Kernel, Learn
from mercer.kernels.base import read_points
from mercer.kernels.spatial.noise import VaryingNoise
from mercer.models.backends import on_its_backend
from mercer.models.base import as_kernel, as_solver, forget_fit, remember_columns, require_fitted, reusing
from mercer.models.gp import input_noise
from mercer.models.gp.draws import sample_functions
from mercer.models.gp.fitted import FittedGP
from mercer.models.gp.fitting import Fitting, conditioned
from mercer.models.gp.latent import LatentFitting
from mercer.models.gp.link import Link, as_exposure, require_suited
from mercer.models.gp.partitioned import on_all_rows
from mercer.models.gp.summary import describe
from mercer.models.gp.varying_noise import learn_with_noise, noise_by_output, varying_variances
from mercer.models.observations import Merged, Observations
from mercer.models.partitions import Partitions, sampled
from mercer.models.problem import Problem
from mercer.models.summary import fixed_values
from mercer.models.trend import with_drift
from mercer.models.whole import Whole, require_rows_held
from mercer.solvers import Solver
from mercer.spaces.functionals import Functional
from mercer.spaces.functions import Function
from mercer.stats.scores import require_level

if TYPE_CHECKING:
    from mercer.models.gp.functional import FunctionalGP


@on_its_backend
class GPRegressor(MultiOutputMixin, RegressorMixin, FittedGP):
    """y = m(x) + f(x) + e: a trend, a Gaussian process with covariance `kernel`, and independent noise.

    Whatever is left out is learned by restricted marginal likelihood, and a number that is given is kept.

    Parameters
    ----------
    kernel : by default, chosen from the data: up to three Matérn terms, and perhaps a polynomial for long tails.
    noise : the variance of e. By default it is learned, unless `fit` gets one for each row. With
        `VaryingNoise()` it is learned as a function of x, which is then `varying_noise_`, and `noise_` is 0.
    trend : "constant", "linear", "quadratic", a list of covariates, or a known mean: a number or a function of X.
    likelihood : one from `mercer.likelihoods`, for counts, outcomes, amounts or outliers. It takes the place of e,
        m + f is then the latent value, and the posterior is Laplace's approximation.
    correction : whether to move that approximation from the mode, which is biased for sparse data, to the mean.
    solver : "auto", or one from `mercer.solvers`.
    backend : "cpu", "cuda" for an NVIDIA GPU, or "dask" for a cluster.
    random_state : seeds the orderings and probes of approximate solvers.

    Attributes
    ----------
    kernel_, noise_ : as fitted. With several targets, target j has `target_scale_[j]**2` times their covariance.
    trend_coef_, trend_se_ : the trend's coefficients in the data's units, intercept first, and their standard errors.
    standard_errors_ : of the learned parameters, by name, in their own units. NaN at a bound.
    dual_coef_ : the weights of the kernel at `X_train_`, the distinct rows in sorted order.
    jitter_ : the noise to which any row's was raised for numerical stability, or 0.
    likelihood_ : with its dispersion as fitted, or `None`.
    solver_, function_, log_marginal_likelihood_
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        noise: float | Learn | VaryingNoise | None = None,
        trend: Any = "constant",
        likelihood: Likelihood | None = None,
        correction: bool = True,
        solver: Solver | str = "auto",
        backend: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.noise = noise
        self.trend = trend
        self.likelihood = likelihood
        self.correction = correction
        self.solver = solver
        self.backend = backend
        self.random_state = random_state

    def fit(
        self, X: Any, y: Any, sample_weight: Any = None, noise: Any = None, *, x_noise: Any = None, exposure: Any = None
    ) -> Self:
        """`sample_weight` counts repeats of a row. `noise` gives each row a variance, on top of any in the model.

        `x_noise` is the variance of the errors in X: a number, one per column, row or cell, or a dict by column.
        `exposure` goes with a likelihood: the trials of a binomial, or the time or area behind a count.
        """
        require_suited(self.likelihood, exposure, noise=self.noise if noise is None else noise, x_noise=x_noise)
        (X, y, sample_weight, noise, exposure), partitions = sampled(
            self.random_state, X, y, sample_weight, noise, exposure
        )
        if partitions and (self.likelihood or x_noise is not None or isinstance(self.noise, VaryingNoise)):
            raise ValueError("A likelihood, x_noise and VaryingNoise need the rows in memory, and not in partitions.")
        shared = self._shared_noise(per_row=noise is not None)
        points, schema = read_points(X, self.kernel)
        rows = Observations.checked(points, y, sample_weight, noise)
        sds = input_noise.as_input_sds(x_noise, len(rows), schema)
        # A pilot learns the noise, which stands in for the effects of x_noise until those are known.
        effects = input_noise.learn_effects(rows, sds, lambda some: copy(self)._learn(some, schema, None)._mean_at)
        if self.likelihood is None:
            self._learn(input_noise.corrected(rows, effects), schema, shared)
        else:
            self._learn_latent(rows, as_exposure(exposure, len(rows)), schema, self.likelihood)
        self.target_names_, self._flat, self._input_effects = target_names(y), np.asarray(y).ndim == 1, effects
        return self._take_in(partitions, shared) if partitions else self

    def _take_in(self, partitions: Partitions, shared: float | Learn | None) -> Self:
        """From the fit to a sample, to that to all the rows."""
        if self.varying_noise_:
            raise ValueError("A noise for each output needs the rows in memory. Give noise=Learn() to share one.")
        named = as_solver(self.solver, self.schema_)
        with progress("Fitting"), own_threads():
            whole = Whole(partitions, self._trend, self._merging, named, self._posterior, self._seed)
            parameters, posterior = on_all_rows(whole, self._parameters, self.kernel, shared)
            census = whole.census(posterior, parameters.scales)
        return self._keep(self._rows, self._merged, self._trend, parameters, posterior, census)

    def _posed(self, merged: Merged, schema: Schema) -> tuple[Problem, Kernel | None]:
        kernel = as_kernel(self.kernel)
        asked = with_drift(self.trend, kernel, schema)
        return Problem(merged, schema, asked, as_solver(self.solver, schema), as_seed(self.random_state)), kernel

    def _learn_latent(self, rows: Observations, exposure: Array, schema: Schema, likelihood: Likelihood) -> None:
        problem, kernel = self._posed(Merged(rows, 1.0), schema)
        with progress("Fitting"), own_threads(), reusing(schema, problem.solver):
            link, *fitted = LatentFitting(problem, rows, likelihood, exposure).run(kernel, self.correction)
        forget_fit(self)
        remember_columns(self, schema)
        self._fixed, self._merging, self._seed, self._link = fixed_values(self.kernel, None), 0.0, problem.seed, link
        self._keep(*fitted)  # type: ignore[arg-type]

    def _learn(self, rows: Observations, schema: Schema, shared: float | Learn | None) -> Self:
        merging = shared if isinstance(shared, float) else None
        problem, kernel = self._posed(Merged(rows, merging), schema)
        noise = noise_by_output(kernel, schema, rows) if self.noise is None and shared is None else self.noise
        with progress("Fitting"), own_threads(), reusing(schema, problem.solver):
            if isinstance(noise, VaryingNoise):
                parameters = learn_with_noise(problem, rows, kernel, noise)
                rows, merging = replace(rows, noise=rows.noise + varying_variances(parameters, schema, rows.X)), 0.0
                problem = replace(problem, merged=Merged(rows, merging))
                trend, parameters, posterior = conditioned(problem, parameters)
            else:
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
        self._link = None
        self._fixed, self._merging, self._seed = fixed_values(self.kernel, shared), merging, problem.seed
        return self._keep(rows, problem.merged, trend, parameters, posterior)

    def update(self, X: Any, y: Any, sample_weight: Any = None, noise: Any = None, *, x_noise: Any = None) -> Self:
        """Add rows to the fit, and keep its kernel and noise as they are."""
        points = self._points(X)
        require_rows_held(self, "update")
        self._require_gaussian("update", "Fit all the rows again, with kernel=kernel_ and likelihood=likelihood_.")
        if noise is None and self._typical_row_noise:
            raise ValueError("The model was fitted with a noise for each row, so the new rows need one too.")
        more = Observations.checked(points, y, sample_weight, noise)
        more = replace(more, noise=more.noise + varying_variances(self._parameters, self.schema_, points))
        effects = input_noise.effects_on(
            more, input_noise.as_input_sds(x_noise, len(more), self.schema_), self._mean_at
        )
        rows = self._rows.joined(input_noise.corrected(more, effects))
        merging = self.noise_ if rows.noise.any() else self._merging
        schema = self.schema_.holding(rows.X)
        problem = Problem(Merged(rows, merging), schema, self._trend.asked, as_solver(self.solver, schema), self._seed)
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

        require_rows_held(self, "condition")
        self._require_gaussian("condition", "Add rows to the data instead.")
        return condition(self, functionals, values, noise)

    def _shared_noise(self, per_row: bool) -> float | Learn | None:
        if isinstance(self.noise, VaryingNoise):
            return None
        if self.noise is None or isinstance(self.noise, Learn):
            return 0.0 if per_row and self.noise is None else self.noise
        if np.ndim(self.noise):
            raise ValueError("noise must be one variance. Pass one for each row to fit instead: fit(X, y, noise=...).")
        return float(as_row_values(self.noise, 1, "noise")[0])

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
        exposure: Any = None,
    ) -> Any:
        """The posterior mean, and on request the sd or covariance of new observations.

        `latent` leaves the noise out, and `noise` gives the new rows' own. `part` picks one term of a sum kernel,
        counting from 0, and predicts that process alone, without trend or noise. `x_noise` is the variance of the
        errors in this X, as in `fit`; without it, X is taken to be exact.

        Under a likelihood these are of the response, for an `exposure` of 1 unless one is given. With `latent`,
        they are of the latent value.

        X may also be a functional from `mercer.spaces`, such as `Gradient(X)`, which is predicted without noise.
        """
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        require_suited(self.likelihood_, exposure, noise=noise, x_noise=x_noise)
        if isinstance(X, Functional):
            if not latent:
                self._require_gaussian("A functional of the response", "Pass latent=True for that of the latent value.")
            if noise is not None or part is not None or x_noise is not None:
                raise ValueError("noise, part and x_noise go with points, and not with a functional.")
            return self._predict_functional(X, return_std, return_cov)
        points = self._points(X)
        if return_cov and x_noise is not None:
            raise ValueError("With x_noise, predict gives means and sds but no covariance. Ask for return_std.")
        with progress("Predicting"), own_threads():
            if self._link and not latent and part is None:
                return self._predict_response(self._link, points, exposure, return_std, return_cov)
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

    def _predict_response(self, link: Link, X: Array, exposure: Any, return_std: bool, return_cov: bool) -> Any:
        if return_cov:
            self._require_gaussian("return_cov", "Pass latent=True, or take draws with sample(X, n, latent=False).")
        mean, sd = link.moments(*self._moments(X, None, True, None)[:2], as_exposure(exposure, len(X)))
        return (self._shaped(mean), self._shaped(sd)) if return_std else self._shaped(mean)

    def predict_interval(
        self, X: Any, level: float = 0.95, *, latent: bool = False, noise: Any = None, exposure: Any = None
    ) -> tuple[Array, Array]:
        """The ends of the central interval of each new observation, or with `latent`, of the function."""
        require_level(level)
        ends = self.predict_quantiles(
            X, [(1 - level) / 2, (1 + level) / 2], latent=latent, noise=noise, exposure=exposure
        )
        return ends[..., 0], ends[..., 1]

    def predict_quantiles(
        self, X: Any, levels: Any, *, latent: bool = False, noise: Any = None, exposure: Any = None
    ) -> Array:
        """Quantiles of the same, with a last axis for the levels."""
        points, shares = self._points(X), np.ravel(levels)
        for share in shares:
            require_level(share)
        require_suited(self.likelihood_, exposure, noise=noise)
        with progress("Predicting"), own_threads():
            mean, variance, added = self._moments(points, None, latent or bool(self._link), noise)
            if self._link and not latent:
                ends = [*self._link.quantiles(mean, variance, as_exposure(exposure, len(points)), shares)]
            else:
                ends = [mean + ndtri(at) * np.sqrt(variance + added) for at in shares]
        return np.stack([self._shaped(end) for end in ends], axis=-1)

    def log_density(self, X: Any, y: Any, *, noise: Any = None, exposure: Any = None) -> Array:
        """log p(y | x) for each new observation, on its own."""
        points = self._points(X)
        require_suited(self.likelihood_, exposure, noise=noise)
        with progress("Predicting"), own_threads():
            mean, variance, added = self._moments(points, None, bool(self._link), noise)
            targets = as_targets(y, len(points)).reshape(mean.shape)
            if self._link:
                return self._shaped(self._link.log_density(targets, mean, variance, as_exposure(exposure, len(points))))
        return self._shaped(Gaussian(dispersion=1.0).log_density(targets, mean, 1 / (variance + added)))

    def sample(
        self,
        X: Any,
        n: int | None = None,
        random_state: Any = None,
        *,
        latent: bool = True,
        part: int | None = None,
        exposure: Any = None,
    ) -> Array:
        """Joint draws of the function at X, one in each of `n` rows. With `latent=False`, of new observations."""
        points, rng = self._points(X), np.random.default_rng(as_seed(random_state))
        count = as_draw_count(n)
        require_suited(self.likelihood_, exposure)
        with progress("Sampling"), own_threads():
            posterior, scales = self._posterior, self.target_scale_
            # Only doubt about the parameters calls for other variances than the posterior's own.
            at_each = self._parameters.draws or self.varying_noise_
            _, variance, added = self._moments(points if at_each else points[:1], part, latent, None)
            wanted = np.tile(variance / np.where(scales > 0, scales**2, 1.0), count) if self._parameters.draws else None
            process = self._process(posterior, points, part)
            draws = posterior.deviations(points, *process, count * len(scales), rng, wanted)
            draws = draws.reshape(len(points), count, len(scales)).transpose(1, 0, 2)
            draws *= scales
            draws += self._mean_at(points, part)
        if self._link and not latent and part is None:
            draws = self._link.draw(draws, as_exposure(exposure, len(points)), rng)
        elif added.any():
            draws += np.sqrt(added) * rng.standard_normal(draws.shape)
        return self._shaped(draws[0] if n is None else draws)

    def sample_functions(self, n: int | None = None, random_state: Any = None) -> Function:
        """A posterior draw, as a function that can be called anywhere. With `n`, it has a column for each draw."""
        require_fitted(self)
        require_rows_held(self, "sample_functions")
        return sample_functions(self, n, random_state)

    def leave_one_out(self, latent: bool = False) -> tuple[Array, Array]:
        """The mean and sd of each training row given all other sites, at the fitted parameters, in closed form."""
        require_fitted(self)
        require_rows_held(self, "leave_one_out")
        rows, merged, squared = self._rows, self._merged, self.target_scale_**2
        mean, variance = np.empty(rows.y.shape), np.empty(rows.y.shape)
        if (unused := rows.weights == 0).any():
            mean[unused], variance[unused], _ = self._moments(rows.X[unused], None, True, None)
        errors, variances = self._posterior.leave_one_out()
        mean[merged.used], variance[merged.used] = (
            (merged.y - errors)[merged.places],
            np.outer(variances[merged.places], squared),
        )
        if self._link and not latent:
            mean, sd = self._link.moments(mean, variance, self._link.exposure)
            return self._shaped(mean), self._shaped(sd)
        added = 0.0 if latent else np.outer(self.noise_ + rows.noise, squared)
        shifts = 0.0 if latent else self._input_effects[:, :1]
        return self._shaped(mean + shifts), self._shaped(np.sqrt(variance + added))

    def summary(self) -> str:
        """The kernel, noise, trend and solver, and how accurate any approximation is."""
        require_fitted(self)
        return describe(self)
