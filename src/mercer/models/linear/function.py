"""A linear model's fit as a function."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from mercer.inputs import Array, Schema
from mercer.kernels import Linear
from mercer.models.linear.design import Design, with_ones
from mercer.spaces.functions import Expansion, Function


def linear_function(design: Design, coefficients: Array) -> Function:
    """β₀ + x · β. Without a formula it lies in the RKHS of the linear kernel, where its norm is ‖β‖."""
    if not isinstance(source := design.source, Schema):
        return _FormulaFunction(design, coefficients)
    axes, level = np.eye(source.width), coefficients[0] * design.intercept
    slopes = coefficients[design.intercept :]
    return Expansion(Linear().bind(source, axes), source, axes, slopes, partial(_level, level))


def column_functions(design: Design) -> Function:
    """The design's columns, as the targets of one function."""
    if not isinstance(source := design.source, Schema):
        return _FormulaFunction(design, np.eye(len(design.names)))
    return Function(partial(with_ones, intercept=design.intercept), source)


def _level(level: float, X: Array) -> Array:
    return np.full(len(X), level)


class _FormulaFunction(Function):
    """Of the columns that the formula reads. A table goes to the formula as it is, categories and all."""

    def __init__(self, design: Design, coefficients: Array) -> None:
        self._design, self._coefficients = design, coefficients
        super().__init__(self._of_points, design.source.schema())  # type: ignore[union-attr]

    def __call__(self, X: Any) -> Any:
        return self._of_table(X) if isinstance(X, dict) or len(np.shape(X)) == 2 else super().__call__(X)

    def _of_table(self, table: Any) -> Array:
        return self._design.matrix(table, "the function") @ self._coefficients

    def _of_points(self, X: Array) -> Array:
        return self._of_table(pd.DataFrame(X, columns=self.schema.names))
