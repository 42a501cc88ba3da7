"""The linear model and its generalisations, with their inference."""

from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import chdtri, ndtri
from sklearn.base import clone

from mercer.engine.parts import divided
from mercer.engine.progress import progress
from mercer.inference.likelihoods import Gaussian, Likelihood
from mercer.inputs import Array, as_row_values, as_seed, as_weights, require_finite, target_names, warn
from mercer.kernels import Kernel, Learn
from mercer.models.backends import on_its_backend
from mercer.models.base import as_kernel, as_solver
from mercer.models.linear.anova import all_effects, anova_table
from mercer.models.linear.base import LinearEstimator
from mercer.models.linear.correlated import Correlation, fit_correlated, kernel_inputs
from mercer.models.linear.design import Design, as_intervals, learn_design
from mercer.models.linear.estimates import Estimates, tail
from mercer.models.linear.fits import (
    Fit,
    Observed,
    Rows,
    fit_least_squares,
    fit_partitions,
    gaussian,
    robust_root,
    unit_likelihood,
)
from mercer.models.linear.generalized import fit_generalized
from mercer.models.linear.intervals import fit_intervals
from mercer.models.linear.responses import Responses
from mercer.models.linear.summary import dependence_note, summarize
from mercer.models.partitions import sampled
from mercer.solvers import Solver
from mercer.spaces.functionals import Functional

_PAIRS_PER_CELL = 5  # kernel values that take as long as a cell of the design does


@on_its_backend
class LinearModel(LinearEstimator):
    """y = β₀ + Σ βⱼ xⱼ + e with e ~ N(0, σ²), or y ~ `likelihood` about that sum.

    `formula`, such as "y ~ a * b + poly(c, 2)", builds the columns from a frame. `robust` asks for standard
    errors that allow unequal variances: "HC0" to "HC3", or True for "HC3". `kernel` makes the errors a
    Gaussian process plus `noise`, with whatever is left out learned by restricted likelihood; `solver` is then as in
    `GPRegressor`, and so are `backend` and `random_state`.

    A column that earlier ones span is listed in `dependent_`, and gets a zero coefficient. In all methods,
    `relative_noise` multiplies a row's σ², and `exposure` is its trials, time or area under a likelihood.
    """

    def __init__(
        self,
        formula: str | None = None,
        *,
        fit_intercept: bool = True,
        likelihood: Likelihood | None = None,
        robust: bool | str = False,
        kernel: Kernel | None = None,
        noise: float | Learn | None = None,
        solver: Solver | str = "auto",
        backend: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self.formula = formula
        self.fit_intercept = fit_intercept
        self.likelihood = likelihood
        self.robust = robust
        self.kernel = kernel
        self.noise = noise
        self.solver = solver
        self.backend = backend
        self.random_state = random_state

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        *,
        relative_noise: Any = None,
        exposure: Any = None,
        between: tuple[Any, Any] | None = None,
    ) -> Self:
        """Fit by maximum likelihood. `sample_weight` counts repeats of a row.

        `between=(lower, upper)` takes the place of y for responses known only to lie in intervals.
        """
        self._require_compatible(y, between)
        (X, y, *per_row), whole = sampled(self.random_state, X, y, sample_weight, relative_noise, exposure)
        design, columns = learn_design(X, self.formula, bool(self.fit_intercept))
        rows, used = self._used_rows(design, columns, as_weights(per_row[0], len(columns)), *per_row[1:])
        if whole and (between is not None or self.kernel is not None):
            raise ValueError("kernel= and between= need the rows in memory, and not in partitions.")
        correlation = None
        if between is not None:
            lower, upper = _as_between(between, len(columns))
            fit = fit_intervals(rows, lower[used], upper[used])
        elif kernel := as_kernel(self.kernel):
            response = design.response(X, y, len(columns))
            kernel, points, schema = kernel_inputs(kernel, X, self.formula is not None)
            settings = self._noise(), as_solver(self.solver, schema), as_seed(self.random_state)
            with progress("Fitting"):
                fit, correlation = fit_correlated(rows, response[used], kernel, points[used], schema, *settings)
        else:
            response = design.response(X, y, len(columns))[used]
            if whole:
                parts = whole.map(partial(clone(self)._observed, design))
            else:
                parts = divided(
                    Observed(rows, response), len(response), _PAIRS_PER_CELL * columns.size, Observed.subset
                )
            if self.likelihood is not None and not self._is_gaussian():
                fit = fit_generalized(parts, self.likelihood)
            elif whole or len(parts) > 1:
                fit = fit_partitions(parts)
            else:
                fit = fit_least_squares(rows, response, lambda: design.rounding(X, columns, used))
        root = fit.solution.basis.transform * np.sqrt(fit.variance)
        if self.robust:
            root = robust_root(parts, fit, self.robust)
        elif correlation:
            root = root @ correlation.widening
        self._design, self._fit, self._correlation = design, fit, correlation
        self._estimates = Estimates(
            fit.solution.coefficients, root, fit.dof, correlation.rivals if correlation else None
        )
        self._constant, self.target_names_ = design.constant_term(rows.columns), target_names(y)
        if fit.solution.basis.dependent:
            warn(dependence_note(self.dependent_))
        return self

    def _used_rows(self, design: Design, columns: Array, counts: Array, *exposure: Any) -> tuple[Rows, Array | slice]:
        """Those with any weight, and which they are."""
        used = slice(None) if counts.all() else counts > 0
        return Rows(columns[used], design.intercept, counts[used], self._exposure(len(counts), *exposure)[used]), used

    def _observed(self, design: Design, X: Any, y: Any, sample_weight: Any, *exposure: Any) -> Observed:
        """A partition, read as the sample was."""
        columns = design.columns(X, type(self).__name__)
        counts = as_row_values(1.0 if sample_weight is None else sample_weight, len(columns), "sample_weight")
        rows, used = self._used_rows(design, columns, counts, *exposure)
        return Observed(rows, design.response(X, y, len(columns))[used])

    def _require_compatible(self, y: Any, between: Any) -> None:
        plain = self._is_gaussian() and not self.robust
        if self.kernel is not None and (between is not None or not plain):
            raise ValueError("A kernel describes Gaussian errors, and goes with no likelihood, robust or between.")
        if self.kernel is None and self.noise is not None:
            raise ValueError("noise goes with a kernel. For a known σ², pass likelihood=Gaussian(dispersion=...).")
        if between is not None and (y is not None or not plain):
            raise ValueError("between= takes the place of y, and goes with neither likelihood nor robust.")

    @property
    def dependent_(self) -> list[str]:
        """The columns that earlier ones span."""
        return [self._design.names[position] for position in self._result().solution.basis.dependent]

    @property
    def likelihood_(self) -> Likelihood:
        """The likelihood, with its dispersion as given or learned."""
        return self._result().likelihood

    @property
    def kernel_(self) -> Kernel:
        """The kernel of the errors, as given or learned."""
        return self._correlated().kernel

    @property
    def noise_(self) -> float:
        """The variance of the independent part of the errors, under a kernel."""
        return self._correlated().noise

    @property
    def sigma_(self) -> float:
        """The maximum-likelihood σ: √(RSS / n) for least squares."""
        if not isinstance(likelihood := self.likelihood_, Gaussian):
            raise AttributeError("Only a Gaussian model has a σ. See likelihood_ for the dispersion.")
        fit = self._fit
        return float(np.sqrt(fit.solution.residual_sum / fit.count if np.isfinite(fit.dof) else likelihood.phi))

    @property
    def sigma_unbiased_(self) -> float:
        """√(RSS / (n − rank)), the root of the unbiased estimate of σ²."""
        if np.isinf(self._result().dof):
            raise AttributeError("Only least squares has an unbiased estimate of σ².")
        return float(np.sqrt(self._fit.variance))

    @property
    def dof_(self) -> float:
        """The residual degrees of freedom, n − rank."""
        return self._result().count - self._fit.solution.basis.rank

    @property
    def r_squared_(self) -> float:
        """The share of the weighted sum of squares explained: about the mean, if a term is constant."""
        if np.isinf(self._result().dof):
            raise AttributeError("Only least squares has an R².")
        explained = np.square(all_effects(self._constant, self._fit, self._estimates).values).sum()
        return float(explained / ((explained + self._fit.solution.residual_sum) or np.nan))

    @property
    def log_likelihood_(self) -> float:
        return self._result().log_likelihood

    @property
    def aic_(self) -> float:
        return self._result().criterion(2.0)

    @property
    def bic_(self) -> float:
        return self._result().criterion(np.log(self._fit.count))

    def predict(
        self,
        X: Any,
        return_std: bool = False,
        *,
        latent: bool = False,
        relative_noise: Any = None,
        exposure: Any = None,
    ) -> Any:
        """The mean response and the sd of a new one, or if `latent`, β₀ + x · β and its standard error.

        X may also be a functional from `mercer.spaces`, such as `Average(region)`, which acts on β₀ + x · β.
        """
        if latent or isinstance(X, Functional):
            return self._predict_line(X, return_std)
        at = self._fitted().combined(self._rows(X))
        new = self._new_responses(at.values, relative_noise, exposure)
        if not return_std:
            return new.mean
        new = self._with_kernel(X, new)
        low, high = (new.likelihood.mean(at.values + side * at.errors, new.exposure) for side in (-1, 1))
        return new.mean, np.hypot(new.sd, (high - low) / 2)

    def confidence_band(self, X: Any, level: float = 0.95, *, exposure: Any = None) -> tuple[Array, Array]:
        """The interval for the mean response at each row."""
        low, high = self._fitted().combined(self._rows(X)).interval(level)
        return self._new_responses(low, None, exposure).mean, self._new_responses(high, None, exposure).mean

    def predict_interval(
        self, X: Any, level: float = 0.95, *, latent: bool = False, relative_noise: Any = None, exposure: Any = None
    ) -> tuple[Array, Array]:
        """The interval for a new response at each row, or if `latent`, for β₀ + x · β.

        Of new responses, only a Gaussian's interval allows for the error in β.
        """
        at = self._fitted().combined(self._rows(X))
        if latent:
            return at.interval(level)
        new = self._with_kernel(X, self._new_responses(at.values, relative_noise, exposure))
        return at.interval(level, new.sd**2) if isinstance(new.likelihood, Gaussian) else new.interval(level)

    def sigma_interval(self, level: float = 0.95) -> tuple[float, float]:
        """The interval for σ: from χ² for least squares, and otherwise from the information."""
        fit, sigma = self._result(), self.sigma_
        if fit.log_sigma_error is None and (fit.extra_parameters or np.isinf(fit.dof)):
            raise ValueError(
                "There is no interval for σ when it is given, or learned with a kernel's other parameters."
            )
        if fit.log_sigma_error is not None:
            factor = np.exp(ndtri(tail(level)) * fit.log_sigma_error)
            return float(sigma * factor), float(sigma / factor)
        low, high = self.sigma_unbiased_ * np.sqrt(fit.dof / chdtri(fit.dof, [tail(level), 1 - tail(level)]))
        return float(low), float(high)

    def leverage(self, X: Any, *, relative_noise: Any = None, exposure: Any = None) -> Array:
        """h = w aᵀ (Aᵀ W A)⁻¹ a for each row a. At the training rows, this is the hat matrix's diagonal."""
        rows = self._rows(X)
        if self._correlation:
            raise ValueError("Leverage is for independent errors. Under a kernel, see GPRegressor.leave_one_out.")
        exposures = self._exposure(len(rows), relative_noise, exposure)
        weights = unit_likelihood(self._fit).fisher(rows @ self._estimates.values, exposures)
        return weights * np.square(rows @ self._fit.solution.basis.transform).sum(axis=1)

    def anova(self, sequential: bool = False) -> pd.DataFrame:
        """Test each term given all that do not contain it (type II), or given those before it (type I)."""
        fit = self._result()
        return anova_table(self._design, fit, self._estimates, sequential)

    def distribution(
        self,
        X: Any,
        *,
        coef: Any = None,
        intercept: float | None = None,
        sigma: float | None = None,
        relative_noise: Any = None,
        exposure: Any = None,
    ) -> Responses:
        """The responses at X, for likelihoods, probabilities and simulation.

        Parameters that are given replace the fitted ones. Given all, a model with no kernel need not be fitted.
        """
        if coef is None or self.kernel is not None or self.__sklearn_is_fitted__():
            columns, likelihood = self._rows(X)[:, self._design.intercept :], self.likelihood_
            intercept = self.intercept_ if intercept is None else intercept
        else:
            columns = learn_design(X, self.formula, bool(self.fit_intercept))[1]
            likelihood = self.likelihood or Gaussian()
        slopes = self.coef_ if coef is None else np.atleast_1d(np.asarray(coef, float))
        if slopes.shape != columns.shape[1:] or not np.isfinite([*slopes, intercept or 0.0]).all():
            raise ValueError(f"coef must be {columns.shape[1]} finite numbers, and intercept one more.")
        if sigma is not None or likelihood == Gaussian():
            if not isinstance(likelihood, Gaussian) or sigma is None or not 0 < sigma < np.inf:
                raise ValueError(f"A Gaussian model needs a positive sigma, and others take none, but it is {sigma}.")
            likelihood = Gaussian(dispersion=sigma**2)
        exposures = self._exposure(len(columns), relative_noise, exposure)
        return self._with_kernel(X, Responses(likelihood, columns @ slopes + (intercept or 0.0), exposures))

    def summary(self, level: float = 0.95) -> str:
        """The coefficients with their tests and intervals, and how well the model fits."""
        return summarize(self, level)

    def _result(self) -> Fit:
        self._fitted()
        return self._fit

    def _correlated(self) -> Correlation:
        self._fitted()
        if self._correlation is None:
            raise AttributeError("The model was fitted without a kernel.")
        return self._correlation

    def _with_kernel(self, X: Any, plain: Responses) -> Responses:
        correlation = getattr(self, "_correlation", None)
        return correlation.responses(X, plain) if correlation else plain

    def _noise(self) -> float | Learn | None:
        return self.noise if isinstance(self.noise, Learn | None) else float(as_row_values(self.noise, 1, "noise")[0])

    def _dropped(self) -> Array:
        dropped = super()._dropped()
        dropped[list(self._fit.solution.basis.dependent)] = True
        return dropped

    def _estimable(self, rows: Array) -> Array:
        solution = self._fit.solution
        return solution.estimable(rows) if solution.basis.dependent else super()._estimable(rows)

    def _is_gaussian(self) -> bool:
        if not isinstance(self.likelihood, Likelihood | None):
            raise TypeError(f"likelihood must be an object such as likelihoods.Poisson(), not {self.likelihood!r}.")
        return self.likelihood is None or self.likelihood == Gaussian()

    def _exposure(self, rows: int, relative_noise: Any, exposure: Any) -> Array:
        """The exposure that the likelihood takes. For additive errors, that is their precision."""
        additive = self._is_gaussian() or getattr(self.likelihood, "additive", False)
        name, given, other = (
            ("relative_noise", relative_noise, exposure) if additive else ("exposure", exposure, relative_noise)
        )
        if other is not None:
            raise ValueError(f"This model's likelihood takes {name}=, and only that, to tell rows apart.")
        if given is None:
            return np.ones(rows)
        values = as_row_values(given, rows, name)
        if not values.all():
            raise ValueError(f"{name} must be positive, but it is 0 at row {values.argmin()}.")
        return 1 / values if additive else values

    def _new_responses(self, latent: Array, relative_noise: Any, exposure: Any) -> Responses:
        likelihood = gaussian(self._fit.variance) if np.isfinite(self._fit.dof) else self.likelihood_
        return Responses(likelihood, latent, self._exposure(len(latent), relative_noise, exposure))


def _as_between(between: Any, rows: int) -> tuple[Array, Array]:
    if not isinstance(between, tuple | list) or len(between) != 2:
        raise ValueError("between must be a pair (lower, upper), each a number or one per row.")
    lower, upper = as_intervals(between[0], between[1], rows)
    require_finite(np.where(np.isfinite(lower), lower, upper), "between (a row needs one finite end)")
    return lower, upper
