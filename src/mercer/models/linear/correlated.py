"""Generalised least squares, for errors that are a Gaussian process plus noise."""

from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy import stats

from mercer.engine.memory import require_memory
from mercer.engine.progress import tick
from mercer.inference.doubts import doubt_convergence, doubt_given_values
from mercer.inference.evidence import Evaluation, Scatter
from mercer.inference.learning import Learner
from mercer.inference.optimiser import Minimum
from mercer.inputs import Array, Schema, as_draw_count, as_points, warn
from mercer.kernels import Kernel, Learn
from mercer.kernels.leaf import Leaf
from mercer.linalg.cholesky import semidefinite_root
from mercer.models.linear.base import require_rows
from mercer.models.linear.design import as_frame, as_intervals, as_response
from mercer.models.linear.estimates import matrix_root
from mercer.models.linear.fits import Fit, Rows, gaussian, gaussian_fit, moved
from mercer.models.linear.responses import Responses
from mercer.solvers import Solver
from mercer.solvers.quadratic_forms import quadratic_forms
from mercer.solvers.sites import JITTERS, Sites, distinct_rows, with_jitter
from mercer.solvers.trend_fit import TrendFit

_METHOD = "Generalised least squares"
_MOST_JOINT_ROWS = 200
_LARGEST_SD = 2.0  # of the logarithm of a parameter that the data barely determine


@dataclass(frozen=True)
class Correlation:
    """The errors' covariance is σ² (K + `noise` / exposure) / `level`, which makes σ² their average variance."""

    kernel: Kernel
    noise: float
    jitter: float
    level: float
    schema: Schema
    method: str
    widening: Array
    """The root of β's covariance is multiplied by this, as the kernel is not known exactly."""
    rivals: Array | None
    """As in `Estimates`, for that widened root."""

    def at(self, X: Any, exposure: Array) -> tuple[Kernel, Sites]:
        """The kernel for these rows, and their sites, as yet without columns."""
        points = as_points(as_frame(X) if self.schema.names and not hasattr(X, "columns") else X, self.schema)[0]
        return self.kernel.bind(self.schema, points), _sites(points, points[:, :0], exposure, self.jitter)

    def responses(self, X: Any, plain: Responses) -> "CorrelatedResponses":
        kernel, sites = self.at(X, plain.exposure)
        exposure = self.level / (kernel.gram(sites.X).diagonal() + sites.noise(self.noise))
        return CorrelatedResponses(plain.likelihood, plain.latent, exposure, kernel, sites, self.noise)


@dataclass(frozen=True)
class CorrelatedResponses(Responses):
    """Gaussian responses with the correlations of a kernel plus noise."""

    kernel: Kernel
    sites: Sites
    noise: float

    def log_likelihood(self, y: Any) -> float:
        rescaling = np.sqrt(self._unscaled_variances()) / self.sd
        residuals = (as_response(y, len(self.latent)) - self.latent) * rescaling
        sites = replace(self.sites, columns=residuals[:, None])
        squares, log_determinant, _ = quadratic_forms(sites, self.kernel, self.noise, None, 0)
        return float(np.log(rescaling).sum() - (squares[0, 0] + log_determinant + len(sites) * np.log(2 * np.pi)) / 2)

    def log_joint_probability(self, lower: Any = -np.inf, upper: Any = np.inf) -> float:
        """By quasi-Monte Carlo integration, to about 1e-5 in the probability."""
        if len(self.latent) > _MOST_JOINT_ROWS:
            raise ValueError(f"The joint probability of correlated responses takes at most {_MOST_JOINT_ROWS} rows.")
        low, high = ((end - self.latent) / self.sd for end in as_intervals(lower, upper, len(self.latent)))
        joint = stats.multivariate_normal(cov=self._correlations(), allow_singular=True, seed=0)
        with np.errstate(divide="ignore"):
            return float(np.log(joint.cdf(high, lower_limit=low)))

    def sample(self, n: int | None = None, random_state: Any = None) -> Array:
        root = semidefinite_root(self._correlations())[0]
        shape = root.shape[1:] if n is None else (as_draw_count(n), root.shape[1])
        return self.latent + self.sd * (np.random.default_rng(random_state).standard_normal(shape) @ root.T)

    def _unscaled_variances(self) -> Array:
        return self.kernel.gram(self.sites.X).diagonal() + self.sites.noise(self.noise)

    def _correlations(self) -> Array:
        rows = len(self.sites)
        require_memory(32 * rows**2, f"Simulating {rows:,} correlated responses", "Use fewer rows.")
        sds = np.sqrt(self._unscaled_variances())
        correlations = self.kernel.gram(self.sites.X).dense() / sds / sds[:, None]
        np.fill_diagonal(correlations, 1.0)
        return correlations


def kernel_inputs(kernel: Kernel, X: Any, has_formula: bool) -> tuple[Kernel, Array, Schema]:
    """The kernel and the columns that it may read. A formula's frame can hold anything, so it reads only its own."""
    if not has_formula:
        return kernel, *as_points(X)
    frame = as_frame(X)
    whole = Schema(tuple(frame.columns), (False,) * len(frame.columns))

    used: dict[str, None] = {}

    def named(leaf: Leaf) -> Leaf:
        names = [] if leaf.columns is None else [whole.label(at) for at in whole.positions(leaf.columns)]
        used.update(dict.fromkeys(names))
        return leaf.having(columns=names or None)

    kernel = kernel.map_readers(named)
    if not used:
        raise ValueError("With a formula, say which columns the kernel acts on, as in Matern(columns=['x', 'y']).")
    return kernel, *as_points(frame[list(used)], objects=True)


def fit_correlated(
    rows: Rows,
    y: Array,
    kernel: Kernel,
    points: Array,
    schema: Schema,
    noise: float | Learn | None,
    solver: Solver | None,
    seed: int,
) -> tuple[Fit, Correlation]:
    """Learn what the kernel leaves out by restricted likelihood, and solve at those values."""
    rows, y, points = _without_copies(rows, y, points)
    # Solvers get the residuals of least squares and an orthonormal design, so units and offsets cannot matter.
    first, count = rows.least_squares(y, np.ones(len(y))), len(y)
    require_rows(count, first.basis.rank, weighted=False)
    columns = np.column_stack([y - rows.times(first.coefficients), rows.times(first.basis.transform)])
    variance = first.residual_sum / (count - first.basis.rank) or 1.0

    def fit(jitter: float) -> tuple[Fit, Correlation]:
        sites = _sites(points, columns, rows.counts * rows.exposure, jitter)
        learner = Learner(sites, Scatter.none(), schema, variance, noise, solver, seed)
        coordinates = learner.coordinates(kernel)
        fitted, shared = coordinates.at(np.zeros(coordinates.size))
        scalable, widening, rivals = learner.scalable(coordinates), np.eye(first.basis.rank), None
        if coordinates.size and first.residual_sum:
            found = learner.learn(kernel)
            doubt_convergence(found.converged)
            fitted, shared = found.point.kernel, found.point.noise
            if coordinates.size > scalable:
                widening, rivals = _doubt(found)
        doubt_given_values(fitted, shared, sites, variance, scalable)
        level = fitted.mean_variance(points) + shared
        forms, log_determinant, method = quadratic_forms(sites, fitted, shared, solver, seed)
        trend, log_determinant = TrendFit(level * forms, 0.0, count, 1), log_determinant - count * np.log(level)
        solution = replace(moved(first, trend.coefficients[:, 0], trend.root), residual_sum=float(trend.squares[0]))
        if noise == 0 and solution.residual_sum > 1e4 * variance * count:
            warn("The errors are too rough for this kernel and no noise, so the fit means little. Leave noise out.")
        if scalable and not any(map(_is_constrained, [noise, *(leaf.variance for leaf in kernel.leaves())])):
            result = replace(gaussian_fit(_METHOD, solution, count, log_determinant), extra_parameters=-1)
        else:
            misfit = count * np.log(2 * np.pi * level) + log_determinant + solution.residual_sum / level
            result = Fit(_METHOD, solution, gaussian(level), count, float(-misfit / 2), level)
        result = replace(result, extra_parameters=result.extra_parameters + coordinates.size)
        return result, Correlation(fitted, shared, jitter, level, schema, method, widening, rivals)

    given = any(isinstance(leaf.variance, int | float) for leaf in kernel.leaves())
    size = min(variance, kernel.bind(schema, points).mean_variance(points) or variance) if given else variance
    return with_jitter(fit, [share * size for share in JITTERS])


def _without_copies(rows: Rows, y: Array, points: Array) -> tuple[Rows, Array, Array]:
    """Rows that only copy each other are a weight, and no evidence that there is no noise."""
    if len(np.unique(y)) == len(y):
        return rows, y, points
    first, places = distinct_rows(np.column_stack([y, points, rows.columns, rows.exposure]))
    if len(first) == len(y):
        return rows, y, points
    counts = np.bincount(places, rows.counts)
    return Rows(rows.columns[first], rows.intercept, counts, rows.exposure[first]), y[first], points[first]


def _doubt(found: Minimum[Evaluation]) -> tuple[Array, Array]:
    """The widening and the rivals, from parameters that lie as far from the best ones as the truth is likely to."""
    best, evidence = found.point, found.point.evidence
    precisions, axes = np.linalg.eigh(found.curvature)
    steps = (axes * np.sqrt(len(axes) / np.maximum(precisions, _LARGEST_SD**-2))).T
    centre = TrendFit.of(evidence.plan(best.kernel, best.noise))

    def squared_error(step: Array) -> Array:
        tick("allowing for the uncertainty of the kernel")
        other = centre
        with suppress(np.linalg.LinAlgError):
            other = TrendFit.of(evidence.plan(*evidence.coordinates.at(evidence.coordinates.clip(best.theta + step))))
        root = np.linalg.solve(centre.root, np.hstack([other.root, other.coefficients - centre.coefficients]))
        return root @ root.T

    errors = np.array([[squared_error(step), squared_error(-step)] for step in steps])
    widening = matrix_root(errors.mean(axis=(0, 1)))
    undo = np.linalg.inv(widening)
    return widening, undo @ errors @ undo.T


def _is_constrained(variance: Any) -> bool:
    return isinstance(variance, Learn) and (variance.bounds is not None or variance.prior is not None)


def _sites(points: Array, columns: Array, precisions: Array, jitter: float) -> Sites:
    return Sites(points, columns, 1, 1 / precisions, np.zeros(len(points)), jitter)
