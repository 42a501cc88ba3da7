"""What every fitted linear model offers: coefficients, contrasts, tests and bands."""

import re
from typing import Any

import numpy as np
import pandas as pd
from formulaic.errors import FormulaicError
from formulaic.utils.constraints import LinearConstraints
from sklearn.base import RegressorMixin
from sklearn.exceptions import NotFittedError

from mercer.inputs import Array, Schema, warn
from mercer.models.base import Estimator
from mercer.models.linear.design import Design
from mercer.models.linear.estimates import Estimates, JointTest
from mercer.models.linear.function import column_functions, linear_function
from mercer.spaces.functionals import Functional
from mercer.spaces.functions import Function


class LinearEstimator(RegressorMixin, Estimator):
    """A fit leaves a design and its estimates, from which all of this follows."""

    _design: Design
    _estimates: Estimates

    @property
    def coef_(self) -> Array:
        """The coefficients other than the intercept."""
        return self._fitted().values[self._design.intercept :]

    @property
    def intercept_(self) -> float:
        values = self._fitted().values
        return float(values[0]) if self._design.intercept else 0.0

    @property
    def function_(self) -> Function:
        """β₀ + x · β as a function. Under a likelihood, that is on the scale of the link."""
        values = self._fitted().values
        return linear_function(self._design, values)

    @property
    def names_(self) -> list[str]:
        """The names of all coefficients, intercept first: the order of standard errors and contrasts."""
        self._fitted()
        return list(self._design.names)

    @property
    def standard_errors_(self) -> Array:
        errors = self._fitted().errors
        return np.where(self._dropped(), np.nan, errors)

    @property
    def covariance_(self) -> Array:
        root = self._fitted().root
        return root @ root.T

    @property
    def n_features_in_(self) -> int:
        self._fitted()
        source = self._design.source
        return source.width if isinstance(source, Schema) else len(source.available)

    @property
    def feature_names_in_(self) -> Array:
        self._fitted()
        source = self._design.source
        if (names := source.names if isinstance(source, Schema) else source.available) is None:
            raise AttributeError("X had no column names.")
        return np.array(names, object)

    def coefficients(self, level: float = 0.95) -> pd.DataFrame:
        """Each estimate with its standard error, its t or z test against zero, and its interval."""
        table = self._fitted().table(self.names_, level)
        table[self._dropped()] = np.nan
        return table

    def contrast(self, hypothesis: Any, level: float = 0.95) -> pd.DataFrame:
        """Estimates, tests and intervals for combinations of coefficients, one by one.

        `hypothesis` is text such as "a - b = 1, c", or weights in the order of `names_`, or a pair of such
        weights and the values to test against.
        """
        rows, null = self._constraints(hypothesis)
        return self._estimates.combined(rows).table([_label(row, self.names_) for row in rows], level, null)

    def f_test(self, hypothesis: Any) -> JointTest:
        """Wald's test that all constraints hold together. They are written as for `contrast`."""
        rows, null = self._constraints(hypothesis)
        return self._estimates.combined(rows).joint_test(null)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_estimates")

    def _fitted(self) -> Estimates:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet. Call fit first.")
        return self._estimates

    def _dropped(self) -> Array:
        return np.zeros(len(self._design.names), bool)

    def _estimable(self, rows: Array) -> Array:
        return np.ones(len(rows), bool)

    def _rows(self, X: Any) -> Array:
        self._fitted()
        if isinstance(X, Functional):
            return np.reshape(X(column_functions(self._design)), (-1, len(self._design.names)))
        rows = self._design.matrix(X, type(self).__name__)
        if not (known := self._estimable(rows)).all():
            warn(
                f"{np.sum(~known)} rows of X (first, row {known.argmin()}) break the dependence between "
                "columns that held in the fit, so the data do not determine their predictions."
            )
        return rows

    def _predict_line(self, X: Any, return_std: bool) -> Any:
        """β₀ + x · β at each row, or a functional of that, with its standard error."""
        at = self._fitted().combined(self._rows(X))
        values = X(self.function_) if isinstance(X, Functional) else at.values
        return (values, at.errors.reshape(np.shape(values))[()]) if return_std else values

    def _constraints(self, hypothesis: Any) -> tuple[Array, Array]:
        names = self.names_
        if isinstance(hypothesis, list) and all(isinstance(part, str) for part in hypothesis):
            hypothesis = ", ".join(hypothesis)
        if isinstance(hypothesis, str):
            # Names such as soil[T.clay] are quoted here, so that users can copy them from the summary.
            spelled = "|".join(map(re.escape, sorted(names, key=len, reverse=True)))
            hypothesis = re.sub(rf"(?<![\w`])({spelled})(?![\w`])", r"`\1`", hypothesis)
        try:
            constraints = LinearConstraints.from_spec(hypothesis, names)
        except (FormulaicError, KeyError, RuntimeError, ValueError) as error:
            raise ValueError(f"Cannot read the hypothesis ({error}). The coefficients are {names}.") from None
        rows = np.asarray(constraints.constraint_matrix, float)
        if not (known := self._estimable(rows)).all():
            raise ValueError(
                f"The data cannot determine {_label(rows[known.argmin()], names)}, because the columns that "
                "it involves are linearly dependent. Remove a dependent column, or test another combination."
            )
        return rows, np.asarray(constraints.constraint_values, float)


def require_rows(count: float, coefficients: int, weighted: bool) -> None:
    if count <= coefficients:
        hint = " sample_weight counts repeats of a row, so it is their sum that is too small." if weighted else ""
        raise ValueError(
            f"Too few rows: {count:g} sample(s) leave nothing to estimate the noise from, after "
            f"{coefficients} coefficient(s). Add rows or remove columns.{hint}"
        )


def _label(weights: Array, names: list[str]) -> str:
    parts = [
        f"{'-' if weight < 0 else '+'} {'' if abs(weight) == 1 else f'{abs(weight):g} '}{name}"
        for weight, name in zip(weights, names, strict=True)
        if weight
    ]
    return " ".join(parts).removeprefix("+ ")
