"""Gaussian process classification."""

from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import log_softmax
from sklearn.base import ClassifierMixin

from mercer.engine.progress import progress
from mercer.inference.likelihoods import Bernoulli
from mercer.inputs import Array, as_points, as_weights, target_names
from mercer.kernels import Kernel
from mercer.kernels.base import read_points
from mercer.models.base import Estimator, forget_fit, remember_columns, require_fitted
from mercer.models.gp.regressor import GPRegressor
from mercer.models.labels import as_classes
from mercer.models.summary import title
from mercer.solvers import Solver
from mercer.spaces.functions import Expansion

_LEAST_CHANCE = 1e-15


class GPClassifier(ClassifierMixin, Estimator):
    """P(second class | x) = E F(m(x) + f(x)), for a link F and the posterior of a Gaussian process f.

    With more classes, each has a process against the rest. Their probabilities are raised to the power that
    predicts left-out rows best, and scaled to add up to 1.

    Parameters
    ----------
    kernel, trend, correction, solver, random_state : as in `GPRegressor`.
    likelihood : by default `Bernoulli()`, whose link is the logit.

    Attributes
    ----------
    classes_ : the labels, in sorted order.
    estimators_ : a `GPRegressor` for each process, whose latent value it predicts and draws.
    kernel_, function_ : the kernel and the latent mean. With more than two classes, a list of one for each.
    power_, log_marginal_likelihood_
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        trend: Any = "constant",
        likelihood: Bernoulli | None = None,
        correction: bool = True,
        solver: Solver | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.trend, self.likelihood, self.correction = kernel, trend, likelihood, correction
        self.solver, self.random_state = solver, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` counts repeats of a row."""
        if not isinstance(self.likelihood, Bernoulli | None):
            raise TypeError(f"likelihood must be Bernoulli() or Bernoulli(Probit()), not {self.likelihood!r}.")
        points, schema = read_points(X, self.kernel)
        weights, (classes, codes) = as_weights(sample_weight, len(points)), as_classes(y, len(points))
        present = np.flatnonzero(np.bincount(codes, weights))
        if len(present) < 2:
            raise ValueError(f"GPClassifier needs at least 2 classes with some weight, but y has {len(present)} class.")
        settings = self.get_params(deep=False) | {"likelihood": self.likelihood or Bernoulli()}
        outcomes = codes[:, None] == (present if len(present) > 2 else present[1:])
        with progress("Fitting"):
            fits = [GPRegressor(**settings).fit(X, outcome, weights) for outcome in outcomes.T]
            power = _best_power(fits, outcomes, weights) if len(fits) > 1 else 1.0
        forget_fit(self)
        remember_columns(self, schema)
        self.classes_, self.estimators_, self.power_ = classes[present], fits, power
        self.target_names_ = target_names(y)
        return self

    def predict_log_proba(self, X: Any) -> Array:
        require_fitted(self)
        as_points(X, self.schema_, type(self).__name__)  # so that errors name this model
        chances = np.column_stack([fit.predict(X) for fit in self.estimators_])
        return _pooled(chances if chances.shape[1] > 1 else np.hstack([1 - chances, chances]), self.power_)

    def predict_proba(self, X: Any) -> Array:
        """A column for each class."""
        return np.exp(self.predict_log_proba(X))

    def predict(self, X: Any) -> Array:
        likeliest = self.predict_log_proba(X).argmax(axis=1)
        return self.classes_[likeliest]

    def summary(self) -> str:
        """That of each process."""
        require_fitted(self)
        others = self.classes_[0] if len(self.estimators_) == 1 else "the rest"
        pairs = zip(self.classes_[-len(self.estimators_) :], self.estimators_, strict=True)
        parts = [f"Class {label} against {others}: {fit.summary()}" for label, fit in pairs]
        return "\n\n".join([title(self, "Gaussian process classifier", ""), *parts])

    @property
    def kernel_(self) -> Kernel | list[Kernel]:
        return self._of_each("kernel_")

    @property
    def function_(self) -> Expansion | list[Expansion]:
        return self._of_each("function_")

    @property
    def log_marginal_likelihood_(self) -> float:
        """With more than two classes, the mean over the processes."""
        return float(np.mean(self._of_each("log_marginal_likelihood_")))

    def _of_each(self, name: str) -> Any:
        require_fitted(self)
        values = [getattr(fit, name) for fit in self.estimators_]
        return values if len(values) > 1 else values[0]


def _pooled(chances: Array, power: float) -> Array:
    return log_softmax(power * np.log(np.maximum(chances, _LEAST_CHANCE)), axis=1)


def _best_power(fits: list[GPRegressor], outcomes: Array, weights: Array) -> float:
    """By leave-one-out log loss, and near 1 unless the rows say otherwise."""
    chances = np.column_stack([fit.leave_one_out()[0] for fit in fits])
    known = np.isfinite(chances).all(axis=1)
    chances, counts = chances[known], (weights[:, None] * outcomes)[known]

    def loss(log_power: float) -> float:
        return 2 * log_power**2 - float(np.sum(counts * _pooled(chances, np.exp(log_power))))

    return float(np.exp(minimize_scalar(loss, bounds=(-1.5, 1.5), options={"xatol": 1e-8}).x))
