"""Support vector regression."""

from typing import Any, Self

import numpy as np
from sklearn.base import RegressorMixin
from sklearn.utils.validation import column_or_1d

from mercer.inputs import Array, as_targets, as_weights, target_names
from mercer.kernels import Kernel
from mercer.models.svm.base import require_number
from mercer.models.svm.penalised import PenalisedMachine
from mercer.models.svm.validation import deal_folds
from mercer.solvers.dual import Dual
from mercer.spaces.functionals import Functional

_TUBE, _WILD = 0.1, 20  # in spreads of the target


class SVR(RegressorMixin, PenalisedMachine):
    """Minimises ½‖f‖² + C Σ weightᵢ max(0, |yᵢ − f(xᵢ) − b| − ε).

    Parameters
    ----------
    epsilon : ε, in the target's units. By default it is a tenth of the target's spread.
    tol : the largest violation of optimality, as a share of the target's spread.
    kernel, C, penalty, cache_size, solver : as for `SVC`. C is in the target's units.

    Attributes
    ----------
    epsilon_ : the ε that was used.
    slacks_ : how far each row lies outside the tube. The other attributes are those of `SVC`.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        C: float | None = None,
        penalty: float | None = None,
        epsilon: float | None = None,
        tol: float = 1e-3,
        cache_size: float = 500,
        solver: Any = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.C, self.penalty, self.epsilon = kernel, C, penalty, epsilon
        self.tol, self.cache_size, self.solver, self.random_state = tol, cache_size, solver, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, schema = self._begin(X)
        weights = as_weights(sample_weight, len(X))
        names, y = target_names(y), column_or_1d(as_targets(y, len(X)), warn=True)
        with self._fitting(X, schema, y, weights) as (examples, machines):
            centre, scale = _centre_and_spread(examples.labels, examples.weights)
            self.epsilon_ = _TUBE * scale if self.epsilon is None else require_number("epsilon", self.epsilon, least=0)
            targets, weights = (examples.labels - centre) / scale, examples.weights
            groups = np.zeros(len(examples), np.intp)
            dual = Dual(np.arange(len(examples)), targets, -weights, weights, self.epsilon_ / scale)
            folds = deal_folds(examples, groups, machines.seed)
            machines, duals = self._with_chosen_C(machines, [dual], folds, examples, _distances, scale)
            self._keep(examples, duals, machines.solve(duals), groups, scale)
            self.intercept_ += centre
            self.target_names_ = names
        return self

    def _as_regression_targets(self, labels: Array) -> Array:
        centre, scale = _centre_and_spread(labels, np.ones(len(labels)))
        return np.clip((labels[:, None] - centre) / scale, -_WILD, _WILD)

    def predict(self, X: Any) -> Array:
        if isinstance(X, Functional):
            return X(self.function_)
        return self._evaluate(X)

    def _settings(self) -> dict[str, str]:
        source = "from the target's spread" if self.epsilon is None else "given"
        return super()._settings() | {"ε": f"{self.epsilon_:.4g} ({source})"}


def _distances(targets: Array, values: Array) -> Array:
    """Absolute errors, among which one wild target cannot drown the rest."""
    return np.abs(np.clip(targets, -_WILD, _WILD) - np.clip(values, -_WILD, _WILD))


def _centre_and_spread(y: Array, weights: Array) -> tuple[float, float]:
    """The median, and a standard deviation that a few wild values do not inflate."""
    low, centre, high = np.quantile(y, [0.05, 0.5, 0.95], weights=weights, method="inverted_cdf")
    tame = (np.clip(y, 2 * low - high, 2 * high - low) if high > low else y) - centre
    size = np.abs(tame).max()
    if not size:
        return centre, abs(centre) or 1.0
    return centre, size * np.sqrt(np.cov(tame / size, aweights=weights, ddof=0))
