"""Support vector classification."""

from functools import lru_cache
from itertools import combinations
from typing import Any, Literal, Self

import numpy as np
from scipy.sparse import csr_array
from scipy.special import expit
from sklearn.base import ClassifierMixin
from sklearn.utils.metaestimators import available_if

from mercer.engine.memory import require_memory
from mercer.inputs import Array, as_weights, target_names
from mercer.kernels import Kernel
from mercer.models.base import require_fitted
from mercer.models.labels import as_classes
from mercer.models.svm.base import require_number
from mercer.models.svm.penalised import PenalisedMachine
from mercer.models.svm.probability import couple, fit_sigmoid
from mercer.models.svm.validation import deal_folds, held_out_values
from mercer.solvers.dual import Dual


def _calibrated(model: "SVC") -> bool:
    if not model.probability:
        raise AttributeError("Probabilities need SVC(probability=True).")
    return True


class SVC(ClassifierMixin, PenalisedMachine):
    """Minimises ½‖f‖² + C Σ weightᵢ max(0, 1 − yᵢ (f(xᵢ) + b)) for each pair of classes, which then vote.

    Parameters
    ----------
    kernel : by default an RBF kernel. Length scales that are left out come from the columns' spread.
    C : the weight of the loss. By default validation chooses it, and may shorten those length scales.
    penalty : λ = 1 / C instead, for the form Σ loss + (λ/2)‖f‖².
    class_weight : a factor for each class's weights, by label, or "balanced" to give each class the same total.
    probability : calibrate `predict_proba`, at the cost of five more fits.
    decision_function_shape : with more than two classes, a column for each class ("ovr") or each pair ("ovo").
    tol : the largest violation of optimality, in units of the margin.
    cache_size : the megabytes of kernel values that may be kept.
    solver : "auto", `solvers.Dense()` for the exact dual at any size, or `solvers.LowRank()`.

    Attributes
    ----------
    classes_, support_, support_vectors_, n_support_, dual_coef_, intercept_ : as in scikit-learn.
    slacks_ : each row's hinge loss; with more than two classes, against each other class in turn.
    duality_gap_ : as a share of the objective, for the worst pair.
    C_, path_ : the C that was used, and each one that was tried with its validation loss.
    kernel_, solver_, function_
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        C: float | None = None,
        penalty: float | None = None,
        class_weight: dict[Any, float] | Literal["balanced"] | None = None,
        probability: bool = False,
        decision_function_shape: Literal["ovr", "ovo"] = "ovr",
        tol: float = 1e-3,
        cache_size: float = 500,
        solver: Any = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.C, self.penalty, self.class_weight = kernel, C, penalty, class_weight
        self.probability, self.decision_function_shape = probability, decision_function_shape
        self.tol, self.cache_size, self.solver, self.random_state = tol, cache_size, solver, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        X, schema = self._begin(X)
        if self.decision_function_shape not in ("ovr", "ovo"):
            raise ValueError(f'decision_function_shape must be "ovr" or "ovo", not {self.decision_function_shape!r}.')
        weights = as_weights(sample_weight, len(X))
        classes, codes = as_classes(y, len(X))
        totals = np.bincount(codes, weights)
        factors = self._class_factors(classes, totals)
        # A class without weight is as if its rows had been deleted.
        present = totals * factors > 0
        if (count := int(present.sum())) < 2:
            raise ValueError(f"SVC needs at least 2 classes with some weight, but y has {count} class.")
        weights, codes = weights * factors[codes], (np.cumsum(present) - 1)[codes]
        validated = self.probability or self._given_C() is None
        size = (400 if validated else 100) * (count - 1) * len(X) + 2000 * count**2
        require_memory(
            size, f"A machine for each pair of {count:,} classes", "Merge classes, or use SVR for a quantity."
        )

        with self._fitting(X, schema, codes, weights) as (examples, machines):
            self.classes_, self.class_weight_, self.target_names_ = classes[present], factors[present], target_names(y)
            folds = deal_folds(examples, examples.labels, machines.seed)
            machines, duals = self._with_chosen_C(
                machines, _pairs(examples.labels, examples.weights), folds, examples, _mistakes
            )
            self._keep(examples, duals, machines.solve(duals), examples.labels)
            if self.probability:
                # Class weights say what mistakes cost, not how common the classes are.
                per_row = self.C_ * self.class_weight_[examples.labels]
                found = held_out_values(machines, duals, folds)
                self.sigmoids_ = np.array(
                    [fit_sigmoid(values, sides > 0, held / per_row[at]) for at, sides, held, values in found]
                )
        return self

    def _as_regression_targets(self, labels: Array) -> Array:
        present = np.unique(labels)
        return (labels[:, None] == present[: 1 if len(present) == 2 else None]).astype(float)

    def _class_factors(self, classes: Array, totals: Array) -> Array:
        given = self.class_weight
        if given == "balanced":
            return totals.sum() / np.count_nonzero(totals) / np.where(totals > 0, totals, np.inf)
        if given is not None and not isinstance(given, dict):
            raise ValueError(f'class_weight must be a dict of weights by label, "balanced" or None, not {given!r}.')
        given, labels = given or {}, classes.tolist()
        # A label that this y lacks is no mistake if all that it has are named, as in a fold of a search.
        if (unknown := [label for label in given if label not in labels]) and not set(labels) <= set(given):
            raise ValueError(f"class_weight names {unknown[0]!r}, which is not one of the classes {labels}.")
        return np.array([require_number(f"class_weight[{one!r}]", given.get(one, 1), least=0) for one in labels])

    def predict(self, X: Any) -> Array:
        """The class with the most votes. A tie goes to the earlier class."""
        winners = self._evaluate(X, lambda values: self._votes(values).argmax(axis=1))
        return self.classes_[winners]

    def decision_function(self, X: Any) -> Array:
        """With two classes, f + b, which is positive for the second. With more, see `decision_function_shape`.

        By class, it is the votes plus a fraction that grows with the margins. By pair, it is positive for the first.
        """
        require_fitted(self)
        if len(self.classes_) == 2:
            return self._evaluate(X)
        return self._evaluate(X, self._scores if self.decision_function_shape == "ovr" else np.ascontiguousarray)

    @available_if(_calibrated)
    def predict_proba(self, X: Any) -> Array:
        """A column for each of `classes_`. Near a boundary, the likeliest class may differ from `predict`."""
        require_fitted(self)
        if not hasattr(self, "sigmoids_"):
            raise ValueError("This SVC was fitted with probability=False. Fit it again to get probabilities.")

        def probabilities(values: Array) -> Array:
            logits = values * self.sigmoids_[:, 0] + self.sigmoids_[:, 1]
            if len(self.classes_) == 2:
                return expit(np.hstack([-logits, logits]))
            return couple(expit(logits), len(self.classes_))

        return self._evaluate(X, probabilities)

    @available_if(_calibrated)
    def predict_log_proba(self, X: Any) -> Array:
        return np.log(np.maximum(self.predict_proba(X), 1e-300))

    def _votes(self, values: Array) -> Array:
        signs = _signs(len(self.classes_))
        return (signs @ (values.T > 0)).T + np.add.reduceat(signs.data < 0, signs.indptr[:-1], dtype=int)

    def _scores(self, values: Array) -> Array:
        margins = (_signs(len(self.classes_)) @ values.T).T
        return self._votes(values) + margins / (3 * (np.abs(margins) + 1))


def _opponents(classes: int) -> list[tuple[int, int]]:
    """Each machine's positive and negative class, by scikit-learn's conventions."""
    return [(1, 0)] if classes == 2 else list(combinations(range(classes), 2))


@lru_cache(4)
def _signs(classes: int) -> Any:
    """A sparse matrix of each class's sign in each machine."""
    sides = np.array(_opponents(classes))
    return csr_array((np.tile([1.0, -1.0], len(sides)), (sides.ravel(), np.arange(sides.size) // 2)))


def _pairs(codes: Array, weights: Array) -> list[Dual]:
    members = [np.flatnonzero(codes == code) for code in range(codes.max() + 1)]
    duals = []
    for positive, negative in _opponents(len(members)):
        rows = np.sort(np.concatenate([members[positive], members[negative]]), kind="stable")
        signs = np.where(codes[rows] == positive, 1.0, -1.0)
        bounds = signs * weights[rows]
        duals.append(Dual(rows, signs, np.minimum(bounds, 0.0), np.maximum(bounds, 0.0)))
    return duals


def _mistakes(signs: Array, values: Array) -> Array:
    """The error, softened near the boundary so that few rows can still tell one C from another."""
    return np.clip(0.5 - signs * values, 0.0, 1.0)
