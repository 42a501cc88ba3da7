"""Tests and intervals for any linear combination of estimated coefficients."""

from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from scipy.special import chdtrc, fdtrc, stdtr, stdtrit

from mercer.inputs import Array
from mercer.linalg.least_squares import column_basis
from mercer.stats.scores import require_level

_LEAST_DOF = 1.0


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
    Under a learned kernel, `rivals` holds pairs of matrices V for which `root @ V @ root.T` is as credible a
    covariance: one pair for each of its k parameters, √k standard deviations to either side.
    """

    values: Array
    root: Array
    dof: float
    rivals: Array | None = None

    def combined(self, rows: Array) -> "Estimates":
        return replace(self, values=rows @ self.values, root=rows @ self.root)

    @property
    def errors(self) -> Array:
        return np.hypot.reduce(self.root, axis=1, initial=0.0)

    def dofs(self, extra_variance: Array | float = 0.0) -> Array | float:
        """Satterthwaite's 2 / var(log v) for each value's variance v. A slow trend has far fewer than the rows."""
        if self.rivals is None:
            return self.dof
        added = extra_variance + np.finfo(float).tiny
        logs = np.log([[np.sum(self.root @ one * self.root, axis=1) + added for one in pair] for pair in self.rivals])
        doubt = np.mean(np.square(logs[:, 0] - logs[:, 1]), axis=0) / 4
        return np.clip(2 / (doubt + 1e-300), min(_LEAST_DOF, self.dof), self.dof)

    def interval(self, level: float, extra_variance: Array | float = 0.0) -> tuple[Array, Array]:
        margin = -stdtrit(self.dofs(extra_variance), tail(level)) * np.hypot(self.errors, np.sqrt(extra_variance))
        return self.values - margin, self.values + margin

    def table(self, names: list[str], level: float, null: Array | float = 0.0) -> pd.DataFrame:
        with np.errstate(divide="ignore", invalid="ignore"):
            statistic = (self.values - null) / self.errors
        lower, upper = self.interval(level)
        columns = {
            "estimate": self.values,
            "std_error": self.errors,
            "statistic": statistic,
            "p_value": 2 * stdtr(self.dofs(), -np.abs(statistic)),
            "lower": lower,
            "upper": upper,
        }
        return pd.DataFrame(columns, index=names)

    def joint_test(self, null: Array | float = 0.0) -> JointTest:
        """Wald's test that all the values equal `null`. A constraint that others imply counts once."""
        basis = column_basis(self.root.T)
        standardised = (self.values - null) @ basis.transform
        statistic = standardised @ standardised / basis.rank if basis.rank else np.nan
        if self.rivals is None or not basis.rank:
            return JointTest(float(statistic), (basis.rank, self.dof))
        dof = 1 / np.mean(1 / self.combined(basis.transform.T).dofs())
        return JointTest(float(statistic), (basis.rank, float(dof)))


def tail(level: float) -> float:
    """The probability on each side of a central interval."""
    require_level(level)
    return (1 - level) / 2


def matrix_root(covariance: Array) -> Array:
    """L with L Lᵀ = covariance, which may be singular."""
    variances, axes = np.linalg.eigh(covariance)
    return axes * np.sqrt(np.maximum(variances, 0))
