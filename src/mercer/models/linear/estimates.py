"""Tests and intervals for any linear combination of estimated coefficients."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from mercer.inputs import Array
from mercer.linalg.least_squares import column_basis


@dataclass(frozen=True)
class JointTest:
    """An F statistic on `dof` = (constraints, residual) degrees of freedom.

    With infinite residual degrees of freedom, the statistic is χ² divided by the number of constraints.
    """

    statistic: float
    dof: tuple[float, float]

    @property
    def pvalue(self) -> float:
        constraints, residual = self.dof
        if np.isinf(residual):
            return float(chdtrc(constraints, constraints * self.statistic))
        return float(fdtrc(constraints, residual, self.statistic))

    def __str__(self) -> str:
        constraints, residual = self.dof
        if np.isinf(residual):
            return f"χ²({constraints:.10g}) = {constraints * self.statistic:.5g}, p = {self.pvalue:.3g}"
        return f"F({constraints:.10g}, {residual:.10g}) = {self.statistic:.5g}, p = {self.pvalue:.3g}"

    def __repr__(self) -> str:
        return f"JointTest(statistic={self.statistic}, dof={self.dof}, pvalue={self.pvalue})"


@dataclass(frozen=True)
class Estimates:
    """Values with covariance `root @ root.T`, and t on `dof` degrees of freedom (normal if infinite).

    The root is kept because the covariance itself cancels catastrophically for columns with large offsets.
    """

    values: Array
    root: Array
    dof: float

    def combined(self, rows: Array) -> "Estimates":
        return Estimates(rows @ self.values, rows @ self.root, self.dof)

    @property
    def errors(self) -> Array:
        return np.hypot.reduce(self.root, axis=1, initial=0.0)

    def interval(self, level: float, extra_variance: Array | float = 0.0) -> tuple[Array, Array]:
        margin = -stdtrit(self.dof, tail(level)) * np.hypot(self.errors, np.sqrt(extra_variance))
        return self.values - margin, self.values + margin

    def table(self, names: list[str], level: float, null: Array | float = 0.0) -> pd.DataFrame:
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = (self.values - null) / self.errors
        lower, upper = self.interval(level)
        columns = {
            "estimate": self.values,
            "std_error": self.errors,
            "statistic": statistic,
            "p_value": 2 * stdtr(self.dof, -np.abs(statistic)),
            "lower": lower,
            "upper": upper,
        }
        return pd.DataFrame(columns, index=names)

    def joint_test(self, null: Array | float = 0.0) -> JointTest:
        """Wald's test that all the values equal `null`. A constraint that others imply counts once."""
        basis = column_basis(self.root.T)
        standardised = (self.values - null) @ basis.transform
        statistic = standardised @ standardised / basis.rank if basis.rank else np.nan
        return JointTest(float(statistic), (basis.rank, self.dof))


def tail(level: float) -> float:
    """The probability on each side of a central interval."""
    if not 0 < level < 1:
        raise ValueError(f"level must lie between 0 and 1, such as 0.95, but it is {level}.")
    return (1 - level) / 2


def matrix_root(covariance: Array) -> Array:
    """L with L Lᵀ = covariance, which may be singular."""
    variances, axes = np.linalg.eigh(covariance)
    return axes * np.sqrt(np.maximum(variances, 0))
