"""Least squares, robust standard errors, and the form in which every fit is kept."""

import math
import sys
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal, NamedTuple

import numpy as np

from mercer.engine.parts import Parts
from mercer.engine.threads import thread_sum
from mercer.inference.likelihoods import Gaussian, Likelihood
from mercer.inputs import Array, warn
from mercer.linalg.least_squares import ColumnBasis, LeastSquares, Rounding, least_squares, row_blocks, triangle_of
from mercer.models.linear.base import require_rows
from mercer.models.linear.design import with_ones
from mercer.models.linear.estimates import matrix_root

_LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2, True: 2}


@dataclass(frozen=True)
class Rows:
    """The training rows, how often each occurs, and its exposure (for a Gaussian, its precision)."""

    columns: Array
    intercept: bool
    counts: Array
    exposure: Array

    @cached_property
    def count(self) -> float:
        return float(self.counts.sum())

    @property
    def log_determinant(self) -> float:
        """Of Gaussian errors' covariance, over σ²."""
        return -float(self.counts @ np.log(self.exposure))

    def least_squares(self, y: Array, weights: Array, rounding: Rounding | None = None) -> LeastSquares:
        unequal = weights if np.count_nonzero(weights != 1) else None
        solution = least_squares(self.columns, y, unequal, intercept=self.intercept, rounding=rounding)
        require_rows(self.count, solution.basis.rank, weighted=self.count != len(y))
        return solution

    def times(self, coefficients: Array, order: Literal["C", "F"] = "C") -> Array:
        """The design times a vector or a matrix."""
        product = np.matmul(self.columns, coefficients[self.intercept :], order=order)
        if self.intercept:
            product += coefficients[0]
        return product


class Observed(NamedTuple):
    """One partition of the rows, with their responses."""

    rows: Rows
    y: Array

    def subset(self, span: slice) -> "Observed":
        rows = self.rows
        return Observed(Rows(rows.columns[span], rows.intercept, rows.counts[span], rows.exposure[span]), self.y[span])


@dataclass(frozen=True)
class Fit:
    """Coefficients with covariance `variance · T Tᵀ`, where T is the transform of the solution's basis.

    `dof` is infinite unless the inference is exact. `extra_parameters` counts what was learned apart from the
    coefficients and a Gaussian's σ.
    """

    method: str
    solution: LeastSquares
    likelihood: Likelihood
    count: float
    log_likelihood: float
    variance: float = 1.0
    dof: float = np.inf
    extra_parameters: int = 0
    log_sigma_error: float | None = None

    def criterion(self, penalty: float) -> float:
        """−2 log L, plus a penalty for each parameter."""
        return float(penalty * (self.solution.basis.rank + self.extra_parameters) - 2 * self.log_likelihood)


def fit_least_squares(rows: Rows, y: Array, rounding: Rounding | None) -> Fit:
    solution = rows.least_squares(y, rows.counts * rows.exposure, rounding)
    return gaussian_fit("Least squares", solution, rows.count, rows.log_determinant)


def fit_partitions(parts: Parts[Observed]) -> Fit:
    """Least squares, from a triangle for each partition."""
    stacked, count, log_determinant = parts.reduce(_reduced, _stacked)
    solution = least_squares(stacked[:, :-1], stacked[:, -1])
    require_rows(count, solution.basis.rank, weighted=count != round(count))
    return gaussian_fit("Least squares", solution, count, log_determinant)


def _stacked(*reduced: tuple[Array, float, float]) -> tuple[Array, float, float]:
    triangles, counts, log_determinants = zip(*reduced, strict=True)
    return np.asarray(np.linalg.qr(np.vstack(triangles), "r")), sum(counts), sum(log_determinants)


def _reduced(part: Observed) -> tuple[Array, float, float]:
    rows, y = part
    return triangle_of(rows.columns, y, rows.counts * rows.exposure, rows.intercept), rows.count, rows.log_determinant


def gaussian_fit(method: str, solution: LeastSquares, count: float, log_determinant: float) -> Fit:
    """Exact inference for errors of covariance σ² C, from the solution weighted by C⁻¹, and log |C|."""
    dof, variance = count - solution.basis.rank, solution.residual_sum / count
    log_likelihood = -(count * (math.log(2 * math.pi * variance) + 1) + log_determinant) / 2 if variance else math.inf
    return Fit(method, solution, gaussian(variance), count, float(log_likelihood), variance * count / dof, dof)


def gaussian(variance: float) -> Gaussian:
    """An exact fit has no variance, but a density needs some."""
    return Gaussian(dispersion=max(variance, sys.float_info.min))


def moved(start: LeastSquares, step: Array, root: Array) -> LeastSquares:
    """The solution after a step in its basis, where the covariance is now `root @ root.T`."""
    transform = start.basis.transform
    factor = np.linalg.solve(root, start.factor)
    basis = ColumnBasis(transform @ root, start.basis.dependent)
    return replace(start, coefficients=start.coefficients + transform @ step, factor=factor, basis=basis)


def weighted_products(columns: Array, weights: Array) -> Array:
    return thread_sum(lambda span: (columns[span].T * weights[span]) @ columns[span], row_blocks(columns))


def warn_unbounded(cause: str) -> None:
    warn(
        f"The likelihood keeps rising as some coefficients grow, because the columns {cause}. Those "
        "coefficients and their standard errors mean little. Merge or remove the columns concerned."
    )


def robust_root(parts: Parts[Observed], fit: Fit, kind: bool | str) -> Array:
    """A root of B (Σ sᵢ² aᵢ aᵢᵀ / (1 − hᵢ)ᵏ) B, for scores s, leverages h and inverse information B."""
    if kind not in _LEVERAGE_POWERS:
        raise ValueError(f"robust must be False or one of {list(_LEVERAGE_POWERS)}, but it is {kind!r}.")
    transform = fit.solution.basis.transform
    inflation = fit.count / (fit.count - transform.shape[1]) if kind == "HC1" else 1.0
    return transform @ matrix_root(inflation * parts.sum(partial(_meat, fit, _LEVERAGE_POWERS[kind])))


def _meat(fit: Fit, power: int, part: Observed) -> Array:
    (rows, y), transform, likelihood = part, fit.solution.basis.transform, unit_likelihood(fit)

    def meat(span: slice) -> Array:
        block, exposure = with_ones(rows.columns[span], rows.intercept), rows.exposure[span]
        latent, basis = block @ fit.solution.coefficients, block @ transform
        remaining = 1 - likelihood.fisher(latent, exposure) * np.einsum("ij,ij->i", basis, basis)
        # A row of leverage 1 is fitted exactly, so it says nothing of its own variance.
        remaining[remaining < 1e-9] = np.inf
        score = likelihood.derivatives(y[span], latent, exposure)[0]
        return weighted_products(basis, rows.counts[span] * score**2 / remaining**power)

    return thread_sum(meat, row_blocks(rows.columns))


def unit_likelihood(fit: Fit) -> Likelihood:
    """The likelihood whose Fisher weights are those of the fit's solution."""
    return Gaussian(dispersion=1.0) if np.isfinite(fit.dof) else fit.likelihood
