"""A linear model's fit as a function."""

from typing import Any

import numpy as np
import pandas as pd

from mercer.inputs import Array, Schema
from mercer.kernels import Linear
from mercer.models.linear.design import Design
from mercer.spaces.functions import Expansion, Function


def linear_function(design: Design, coefficients: Array) -> Function:
    """β₀ + x · β. Without a formula it lies in the RKHS of the linear kernel, where its norm is ‖β‖."""
    if not isinstance(source := design.source, Schema):
        return _FormulaFunction(design, source.inputs(), coefficients)
    axes, level = np.eye(source.width), coefficients[0] * design.intercept
    slopes = coefficients[design.intercept :]
    return Expansion(Linear().bind(source, axes), source, axes, slopes, lambda X: np.full(len(X), level))


class _FormulaFunction(Function):
    """Of the columns that the formula reads. A table goes to the formula as it is, categories and all."""

    def __init__(self, design: Design, names: tuple[str, ...], coefficients: Array) -> None:
        self._of_table = lambda table: design.matrix(table, "the function") @ coefficients
        super().__init__(lambda X: self._of_table(pd.DataFrame(X, columns=names)), Schema(names, (False,) * len(names)))

    def __call__(self, X: Any) -> Any:
        return self._of_table(X) if isinstance(X, dict) or len(np.shape(X)) == 2 else super().__call__(X)
