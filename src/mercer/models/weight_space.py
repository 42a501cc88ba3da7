"""Bayesian linear regression on any features: the Gaussian process of their kernel, seen through its weights."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import column_or_1d

from mercer.engine.memory import require_memory
from mercer.engine.progress import progress
from mercer.engine.threads import own_threads
from mercer.inference.weight_evidence import WeightEvidence
from mercer.inputs import Array, as_draw_count, as_points, as_seed, as_targets, as_weights, target_names
from mercer.kernels import Feature
from mercer.kernels.base import read_points
from mercer.kernels.given import check_positive
from mercer.linalg.least_squares import centred_triangle
from mercer.models.base import Estimator, forget_fit, remember_columns, require_fitted
from mercer.models.summary import Facts, counted, summarize
from mercer.spaces.functions import Expansion, Function
from mercer.stats.intervals import normal_intervals

_MOST_WEIGHTS_SHOWN = 30


class BayesianLinearModel(RegressorMixin, Estimator):
    """y = b + φ(x)·w + e, with weights w ~ N(0, prior), a flat prior on b, and noise e ~ N(0, noise).

    It equals `GPRegressor(model.kernel_, noise=model.noise_)`, at a cost that is linear in the rows. Whatever is left
    out is learned by restricted marginal likelihood.

    Parameters
    ----------
    basis : φ, in any form that `kernels.Feature` takes. By default, the columns, with indicators for categories.
    prior : a variance for all weights, one for each, or their covariance matrix. When it is left out, one variance is
        learned; without a basis, it is that of each column's effect, so that units do not matter.
    noise : the variance of e.

    Attributes
    ----------
    coef_, intercept_ : the posterior means of w and b.
    names_, standard_errors_, covariance_ : of the posterior of all coefficients, intercept first.
    prior_, noise_, kernel_, function_, log_marginal_likelihood_
    """

    def __init__(
        self, basis: Any = None, *, prior: Any = None, noise: float | None = None, fit_intercept: bool = True
    ) -> None:
        self.basis, self.prior, self.noise, self.fit_intercept = basis, prior, noise, fit_intercept

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` counts repeats of a row."""
        kernel = Feature(self.basis)
        points, schema = read_points(X, kernel)
        weights = np.array(as_weights(sample_weight, len(points)))
        names, y = target_names(y), column_or_1d(as_targets(y, len(points)), warn=True)
        if self.noise is not None:
            check_positive(self.noise, "noise")
        forget_fit(self)
        with progress("Fitting"), own_threads():
            kernel = kernel.bind(schema, points)
            width = (design := kernel.embed(points)).shape[1]
            require_memory(56 * width**2, f"The posterior of {width:,} weights", "Use GPRegressor(Feature(basis)).")
            triangle, means = centred_triangle(design, y, weights, bool(self.fit_intercept))
            root, variance = self._prior_root(triangle[:, :-1], weights.sum(), schema.width - len(schema.objects))
            triangle[:, :-1] = triangle[:, :-1] @ root if np.ndim(root) else triangle[:, :-1]
            evidence = WeightEvidence(triangle, weights.sum() - bool(self.fit_intercept), float(weights @ y**2))
            variance, self.noise_ = evidence.learn(variance, self.noise)
        remember_columns(self, schema)
        mean, spread, self._dual = evidence.posterior(variance, self.noise_)
        self.coef_, self._spread = np.dot(root, mean), np.dot(root, spread)
        self._means, self._level = means[:-1], float(means[-1])
        self._level_sd = bool(self.fit_intercept) * float(np.sqrt(self.noise_ / weights.sum()))
        self.kernel_ = self._kernel = kernel.having(variance=variance, whiten=root if np.ndim(root) else False)
        self.log_marginal_likelihood_ = float(evidence.log_likelihood(variance, self.noise_))
        self._train, self._weights, self.target_names_ = points.copy(), weights, names
        return self

    def _prior_root(self, triangle: Array, rows: float, numbers: int) -> tuple[Any, float | None]:
        """R and s such that the prior is s R Rᵀ. `None` leaves s to be learned."""
        if self.prior is None:
            spreads = np.linalg.norm(triangle, axis=0) / np.sqrt(rows)
            spreads[numbers:] = 1.0  # a rare category's effect is no larger than a common one's
            return (np.diag(1 / np.where(spreads > 0, spreads, np.inf)) if self.basis is None else 1.0), None
        check_positive(self.prior, "prior", most_dimensions=2)
        if not np.ndim(self.prior):
            return 1.0, float(self.prior)
        if len(self.prior) != triangle.shape[1]:
            raise ValueError(f"prior is for {len(self.prior)} weights, but there are {triangle.shape[1]} features.")
        return np.linalg.cholesky(np.diag(self.prior) if np.ndim(self.prior) == 1 else self.prior), 1.0

    @property
    def X_train_(self) -> Any:
        return self.schema_.shown(self._train)

    @property
    def intercept_(self) -> float:
        return self._level - float(self._means @ self.coef_)

    @property
    def names_(self) -> list[str]:
        features = self._kernel.column_names() if self.basis is None else [f"φ{at}" for at in range(len(self.coef_))]
        return ["Intercept", *features] if self.fit_intercept else features

    @property
    def standard_errors_(self) -> Array:
        return np.linalg.norm(self._root, axis=1)

    @property
    def covariance_(self) -> Array:
        return self._root @ self._root.T

    @property
    def _root(self) -> Array:
        """Of the covariance. The intercept is the level at the features' means, less their part in it."""
        if not self.fit_intercept:
            return self._spread
        return np.vstack(
            [np.append(-self._means @ self._spread, self._level_sd), np.pad(self._spread, ((0, 0), (0, 1)))]
        )

    @property
    def prior_(self) -> Any:
        """The weights' prior variance, or their covariance matrix if they differ."""
        root, variance = self.kernel_.whiten, self.kernel_.variance
        return variance * root @ root.T if np.ndim(root) else variance

    @cached_property
    def _kernel(self) -> Feature:
        return self.kernel_.bind(self.schema_, self._train)

    @cached_property
    def function_(self) -> Expansion:
        """The posterior mean, as a function."""
        kernel, coef, intercept = self._kernel, self.coef_, self.intercept_
        direction = np.dot(kernel.whiten, self._dual) if np.ndim(kernel.whiten) else self._dual
        weights = self._weights * ((kernel.raw(self._train) - self._means) @ direction)

        def evaluate(X: Array) -> Array:
            return kernel.raw(X).reshape(-1, len(coef)) @ coef

        return Expansion(kernel, self.schema_, self._train, weights, lambda X: np.full(len(X), intercept), evaluate)

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False, latent: bool = False) -> Any:
        """The posterior mean, and on request the sd or covariance of new observations. `latent` leaves out noise."""
        require_fitted(self)
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        centred = self._kernel.raw(as_points(X, self.schema_, type(self).__name__)[0]).reshape(-1, len(self.coef_))
        centred = centred - self._means
        mean, noise = self._level + centred @ self.coef_, 0.0 if latent else self.noise_
        if not (return_std or return_cov):
            return mean
        loadings = centred @ self._spread
        if return_std:
            return mean, np.sqrt(np.sum(loadings**2, axis=1) + self._level_sd**2 + noise)
        require_memory(24 * len(mean) ** 2, f"The covariance of {len(mean):,} points", "Ask for sds or draws instead.")
        return mean, loadings @ loadings.T + self._level_sd**2 + noise * np.eye(len(mean))

    def predict_interval(self, X: Any, level: float = 0.95, *, latent: bool = False) -> tuple[Array, Array]:
        """The ends of the central interval of each new observation, or with `latent`, of the function."""
        mean, sd = self.predict(X, return_std=True, latent=latent)
        lower, upper = normal_intervals(mean, sd, [level])[0]
        return lower, upper

    def summary(self) -> str:
        """The prior, the noise, and each coefficient's posterior mean and sd."""
        require_fitted(self)
        names, prior = (
            self.names_,
            "a variance for each weight" if np.ndim(self.prior_) else f"variance {self.prior_:.4g}",
        )
        means, width = np.append(self.intercept_, self.coef_)[-len(names) :], max(map(len, names))
        posteriors = zip(names, means, self.standard_errors_, strict=True)
        lines = [f"{name:<{width}}  {mean:.6g} ± {sd:.3g}" for name, mean, sd in posteriors]
        if len(lines) > _MOST_WEIGHTS_SHOWN:
            lines[_MOST_WEIGHTS_SHOWN:] = [f"and {len(lines) - _MOST_WEIGHTS_SHOWN:,} more, in coef_"]
        facts: Facts = {
            "Prior": f"{prior} ({'learned' if self.prior is None else 'given'})",
            "Noise": f"variance {self.noise_:.4g} ({'learned' if self.noise is None else 'given'})",
            "Coefficients": lines,
            "Log likelihood": f"{self.log_marginal_likelihood_:,.2f}",
        }
        return summarize(self, "Bayesian linear model", counted(int(np.count_nonzero(self._weights)), "row"), facts)

    def sample_functions(self, n: int | None = None, random_state: Any = None) -> Function:
        """A posterior draw, as a function that can be called anywhere. With `n`, it has a column for each draw."""
        require_fitted(self)
        rng, kernel, means = np.random.default_rng(as_seed(random_state)), self._kernel, self._means
        shape = () if n is None else (as_draw_count(n),)
        weights = (self.coef_ + rng.standard_normal((*shape, len(means))) @ self._spread.T).T
        levels = self._level + self._level_sd * rng.standard_normal(shape)
        return Function(lambda X: (kernel.raw(X).reshape(-1, len(means)) - means) @ weights + levels, self.schema_)

    def sample(self, X: Any, n: int | None = None, random_state: Any = None) -> Array:
        """Joint draws of the function at X, one in each of `n` rows."""
        return self.sample_functions(n, random_state).at(as_points(X, self.schema_, type(self).__name__)[0]).T
