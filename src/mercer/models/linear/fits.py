"""Least squares and generalised linear fits, and the form in which every fit is kept."""

from dataclasses import dataclass, replace

import numpy as np

from mercer.engine.threads import thread_sum
from mercer.inference.likelihoods import Dispersed, Gaussian, Likelihood
from mercer.inputs import Array, warn
from mercer.linalg.least_squares import ColumnBasis, LeastSquares, Rounding, least_squares, row_blocks
from mercer.models.linear.base import require_rows
from mercer.models.linear.design import with_ones
from mercer.models.linear.estimates import matrix_root
from mercer.models.linear.newton import inverse_root, maximize

_LEVERAGE_POWERS = {"HC0": 0, "HC1": 0, "HC2": 1, "HC3": 2, True: 2}


@dataclass(frozen=True)
class Rows:
    """The training rows: their columns, how often each occurs, and its exposure (for a Gaussian, precision)."""

    columns: Array
    intercept: bool
    counts: Array
    exposure: Array

    def least_squares(self, y: Array, weights: Array, rounding: Rounding | None = None) -> LeastSquares:
        solution = least_squares(
            self.columns,
            y,
            None if (weights == 1).all() else weights,
            intercept=self.intercept,
            rounding=rounding,
        )
        require_rows(self.counts.sum(), solution.basis.rank, weighted=(self.counts != 1).any())
        return solution

    def times(self, coefficients: Array) -> Array:
        """The design times a vector or a matrix."""
        return self.columns @ coefficients[self.intercept :] + (coefficients[0] if self.intercept else 0.0)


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
    return gaussian_fit(
        "Least squares", solution, float(rows.counts.sum()), -float(rows.counts @ np.log(rows.exposure))
    )


def gaussian_fit(method: str, solution: LeastSquares, count: float, log_determinant: float) -> Fit:
    """Exact inference for errors of covariance σ² C, from the solution weighted by C⁻¹, and log |C|."""
    dof, variance = count - solution.basis.rank, solution.residual_sum / count
    with np.errstate(divide="ignore"):
        log_likelihood = -(count * (np.log(2 * np.pi * variance) + 1) + log_determinant) / 2
    return Fit(
        method,
        solution,
        Gaussian(dispersion=variance),
        count,
        float(log_likelihood),
        variance * count / dof,
        dof,
    )


def fit_generalized(rows: Rows, y: Array, likelihood: Likelihood, start: Array) -> Fit:
    """Maximum likelihood, in the coordinates of an orthonormal basis, where units and offsets cannot matter."""
    first = rows.least_squares(start, rows.counts)
    basis, offset = rows.times(first.basis.transform), rows.times(first.coefficients)
    rank, count = first.basis.rank, float(rows.counts.sum())
    learned = isinstance(likelihood, Dispersed) and likelihood.dispersion is None

    def at(point: Array) -> tuple[Likelihood, Array]:
        """A point holds the coefficients, then the log of the dispersion if that is learned."""
        given = replace(likelihood, dispersion=float(np.exp(point[-1]))) if learned else likelihood  # type: ignore[type-var]
        return given, offset + basis @ point[:rank]

    def log_likelihood(point: Array) -> float:
        given, latent = at(point)
        return float(rows.counts @ given.log_density(y, latent, rows.exposure))

    def derivatives(point: Array) -> tuple[Array, Array]:
        given, latent = at(point)
        slope, curvature = given.derivatives(y, latent, rows.exposure)
        gradient, information = np.zeros(len(point)), np.zeros((len(point),) * 2)
        gradient[:rank] = (rows.counts * slope) @ basis
        information[:rank, :rank] = weighted_products(basis, rows.counts * curvature)
        if learned:  # The dispersion is orthogonal to the coefficients, so it needs no cross terms.
            nudge = np.append(np.zeros(rank), 1e-3)
            below, here, above = (log_likelihood(point + side * nudge) for side in (-1, 0, 1))
            gradient[-1] = (above - below) / 2e-3
            information[-1, -1] = max((2 * here - above - below) / 1e-6, abs(gradient[-1]) / 2)
        return gradient, information

    def covariance_root(point: Array) -> Array:
        given, latent = at(point)
        return inverse_root(weighted_products(basis, rows.counts * given.fisher(latent, rows.exposure)))

    origin = np.append(np.zeros(rank), [np.log(first.residual_sum / count or 1.0)] * learned)
    peak = maximize(log_likelihood, derivatives, origin)
    root = covariance_root(peak)
    if np.linalg.norm(root) > 1e4 * np.linalg.norm(covariance_root(np.append(origin[:rank], peak[rank:]))):
        warn_unbounded("separate the classes, or pick out a group whose counts are all zero")
    solution = moved(first, peak[:rank], root)
    return Fit(
        "Generalised linear model",
        solution,
        at(peak)[0],
        count,
        log_likelihood(peak),
        extra_parameters=learned,
    )


def moved(start: LeastSquares, step: Array, root: Array) -> LeastSquares:
    """The solution after a step in the coordinates of its basis, where the covariance is now `root @ root.T`."""
    transform = start.basis.transform
    factor = np.linalg.solve(root, start.factor)
    basis = ColumnBasis(transform @ root, start.basis.dependent)
    return replace(start, coefficients=start.coefficients + transform @ step, factor=factor, basis=basis)


def weighted_products(columns: Array, weights: Array) -> Array:
    return (columns.T * weights) @ columns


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
