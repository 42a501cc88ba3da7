"""Least squares and generalised linear fits, and the form in which every fit is kept."""

import math
import sys
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.linalg import block_diag

from mercer.engine.threads import thread_sum
from mercer.inference.likelihoods import Dispersed, Gaussian, Likelihood
from mercer.inputs import Array, warn
from mercer.linalg.least_squares import ColumnBasis, LeastSquares, Rounding, least_squares, row_blocks
from mercer.models.linear.base import require_rows
from mercer.models.linear.design import with_ones
from mercer.models.linear.estimates import matrix_root
from mercer.models.linear.newton import Evaluation, inverse_root, maximize

_NUDGE = 1e-3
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

    def least_squares(self, y: Array, weights: Array, rounding: Rounding | None = None) -> LeastSquares:
        unequal = weights if np.count_nonzero(weights != 1) else None
        solution = least_squares(self.columns, y, unequal, intercept=self.intercept, rounding=rounding)
        require_rows(self.count, solution.basis.rank, weighted=self.count != len(y))
        return solution

    def times(self, coefficients: Array) -> Array:
        """The design times a vector or a matrix."""
        product = self.columns @ coefficients[self.intercept :]
        if self.intercept:
            product += coefficients[0]
        return product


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
    return gaussian_fit("Least squares", solution, rows.count, -float(rows.counts @ np.log(rows.exposure)))


def gaussian_fit(method: str, solution: LeastSquares, count: float, log_determinant: float) -> Fit:
    """Exact inference for errors of covariance σ² C, from the solution weighted by C⁻¹, and log |C|."""
    dof, variance = count - solution.basis.rank, solution.residual_sum / count
    log_likelihood = -(count * (math.log(2 * math.pi * variance) + 1) + log_determinant) / 2 if variance else math.inf
    return Fit(method, solution, gaussian(variance), count, float(log_likelihood), variance * count / dof, dof)


def gaussian(variance: float) -> Gaussian:
    """An exact fit has no variance, but a density needs some."""
    return Gaussian(dispersion=max(variance, sys.float_info.min))


def fit_generalized(rows: Rows, y: Array, likelihood: Likelihood, start: Array) -> Fit:
    """Maximum likelihood, in an orthonormal basis, where units and offsets cannot matter."""
    first = rows.least_squares(start, rows.counts)
    basis, offset = rows.times(first.basis.transform), rows.times(first.coefficients)
    rank, count = first.basis.rank, rows.count
    learned = isinstance(likelihood, Dispersed) and likelihood.dispersion is None

    def likelihood_at(point: Array) -> Likelihood:
        """A point holds the coefficients, then the log of the dispersion if that is learned."""
        if learned and isinstance(likelihood, Dispersed):
            return replace(likelihood, dispersion=float(np.exp(point[-1])))
        return likelihood

    def evaluate(point: Array) -> Evaluation:
        latent = offset + basis @ point[:rank]

        def total(nudge: float) -> float:
            return float(rows.counts @ likelihood_at(point + nudge).log_density(y, latent, rows.exposure))

        def derivatives() -> tuple[Array, Array]:
            slope, curvature = likelihood_at(point).derivatives(y, latent, rows.exposure)
            gradient, information = (rows.counts * slope) @ basis, weighted_products(basis, rows.counts * curvature)
            if not learned:
                return gradient, information
            # The dispersion is orthogonal to the coefficients, so it needs no cross terms.
            below, above = total(-_NUDGE), total(_NUDGE)
            rise, bend = (above - below) / (2 * _NUDGE), (2 * value - above - below) / _NUDGE**2
            return np.append(gradient, rise), block_diag(information, max(bend, abs(rise) / 2))

        value = total(0.0)
        return value, derivatives

    start_point = np.array([0.0] * rank + [np.log(first.residual_sum / count or 1.0)] * learned)
    peak, (log_likelihood, _) = maximize(evaluate, start_point)
    fitted = likelihood_at(peak)
    fisher = fitted.fisher(offset + basis @ peak[:rank], rows.exposure)
    root = inverse_root(weighted_products(basis, rows.counts * fisher))
    # Where a coefficient runs off to infinity, the information about it vanishes.
    if np.abs(root).max() * np.sqrt(fitted.fisher(start, rows.exposure).min()) > 1e4:
        warn_unbounded("separate the classes, or pick out a group whose counts are all zero")
    solution = moved(first, peak[:rank], root)
    return Fit("Generalised linear model", solution, fitted, count, log_likelihood, extra_parameters=learned)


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


def robust_root(rows: Rows, y: Array, fit: Fit, kind: bool | str) -> Array:
    """A root of B (Σ sᵢ² aᵢ aᵢᵀ / (1 − hᵢ)ᵏ) B, for scores s, leverages h and inverse information B."""
    if kind not in _LEVERAGE_POWERS:
        raise ValueError(f"robust must be False or one of {list(_LEVERAGE_POWERS)}, but it is {kind!r}.")
    transform, likelihood = fit.solution.basis.transform, unit_likelihood(fit)

    def meat(span: slice) -> Array:
        block, exposure = with_ones(rows.columns[span], rows.intercept), rows.exposure[span]
        latent, basis = block @ fit.solution.coefficients, block @ transform
        remaining = 1 - likelihood.fisher(latent, exposure) * np.einsum("ij,ij->i", basis, basis)
        # A row of leverage 1 is fitted exactly, so it says nothing of its own variance.
        remaining[remaining < 1e-9] = np.inf
        score = likelihood.derivatives(y[span], latent, exposure)[0]
        return weighted_products(basis, rows.counts[span] * score**2 / remaining ** _LEVERAGE_POWERS[kind])

    inflation = fit.count / (fit.count - transform.shape[1]) if kind == "HC1" else 1.0
    return transform @ matrix_root(inflation * thread_sum(meat, row_blocks(rows.columns)))


def unit_likelihood(fit: Fit) -> Likelihood:
    """The likelihood whose Fisher weights are those of the fit's solution."""
    return Gaussian(dispersion=1.0) if np.isfinite(fit.dof) else fit.likelihood
