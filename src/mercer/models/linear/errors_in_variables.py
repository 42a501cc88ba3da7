"""Fit a plane to points whose coordinates all have errors (Fuller, Measurement Error Models, 1987).

A point is z = (1, x, y), and the plane is n · z = 0 with n = (−β, 1). Points are columns, and the covariances
V of their errors are stacked along a last axis, which has length 1 if all share one.
"""

from dataclasses import dataclass

import numpy as np

from mercer.inputs import Array
from mercer.models.linear.estimates import Estimates, matrix_root
from mercer.models.linear.newton import Evaluation, inverse_root, maximize


@dataclass(frozen=True)
class Cloud:
    """Points, how often each occurs, and the covariances of their errors."""

    points: Array
    counts: Array
    covariances: Array

    @property
    def dof(self) -> float:
        return float(self.counts.sum()) - len(self.points) + 1

    def misfit(self, coefficients: Array) -> tuple[Array, Array, Array]:
        """Each residual r = n · z, its variance v = nᵀ V n, and its covariance V n with the errors."""
        normal = np.concatenate([-coefficients, [1.0]])
        coupling = (normal @ self.covariances.reshape(len(normal), -1)).reshape(len(normal), -1)
        return normal @ self.points, normal @ coupling, coupling

    def chi_square(self, coefficients: Array) -> float:
        residuals, variances, _ = self.misfit(coefficients)
        return float(self.counts @ (residuals**2 / variances))

    def products(self, weights: Array, points: Array | None = None) -> Array:
        points = self.points if points is None else points
        return (points * weights) @ points.T

    def summed_covariance(self, weights: Array) -> Array:
        size, _, stacked = self.covariances.shape
        if stacked == 1:
            return self.covariances[:, :, 0] * weights.sum()
        return (self.covariances.reshape(-1, stacked) @ weights).reshape(size, size)


@dataclass(frozen=True)
class Plane:
    """β, a root of its covariance, and the likeliest true points, z − V n r / v.

    `scatter` is the variance of y about the plane that V leaves out.
    """

    coefficients: Array
    root: Array
    true_points: Array
    scatter: float = 0.0
    york_root: Array | None = None
    dof: float = np.inf
    """The most degrees of freedom that the covariance can claim."""


@dataclass(frozen=True)
class Standardiser:
    """The map from readings (x, y) to points of mean 0 and spread 1, and back."""

    origin: Array
    scales: Array
    intercept: bool

    @classmethod
    def of(cls, readings: Array, counts: Array, intercept: bool) -> "Standardiser":
        shares = counts / counts.sum()
        origin = shares @ readings * intercept
        scales = np.sqrt(shares @ (readings - origin) ** 2)
        return cls(origin, np.where(scales > 0, scales, 1.0), intercept)

    def points(self, readings: Array) -> Array:
        points = np.ones((self.intercept + len(self.scales), len(readings)))
        points[self.intercept :] = (readings.T - self.origin[:, None]) / self.scales[:, None]
        return points

    def covariances(self, covariances: Array) -> Array:
        start = int(self.intercept)
        padded = np.zeros((start + len(self.scales),) * 2 + covariances.shape[2:])
        np.divide(covariances, np.outer(self.scales, self.scales)[:, :, None], out=padded[start:, start:])
        return padded

    def inputs(self, points: Array) -> Array:
        return (points[self.intercept : -1] * self.scales[:-1, None] + self.origin[:-1, None]).T

    def estimates(self, coefficients: Array, root: Array, dof: float) -> Estimates:
        back = np.diag(self.scales[-1] / np.append(np.ones(int(self.intercept)), self.scales[:-1]))
        back[0, self.intercept :] -= self.origin[:-1] * back.diagonal()[self.intercept :]
        values = back @ coefficients
        values[0] += self.origin[-1]
        return Estimates(values, back @ root, dof)


def fit_likelihood(cloud: Cloud) -> Plane:
    """The β that minimises χ² = Σ r² / v.

    York's covariance is B⁻¹, where B = Σ ξ ξᵀ / v over the estimated true points ξ. It takes their errors for
    information, so it is too small unless those are slight. H⁻¹ B H⁻¹, for the Hessian H of χ² / 2, is right.
    """
    start, misfit = shared_shape_fit(cloud)
    # In units of the misfit that is reached, convergence does not depend on the scale of the covariances.
    scale = max(misfit / cloud.dof, 1e-20 / cloud.covariances.max())
    counts = cloud.counts / scale

    def evaluate(coefficients: Array) -> Evaluation:
        residuals, variances, coupling = cloud.misfit(coefficients)
        pull = residuals / variances
        pulls = counts * pull

        def derivatives() -> tuple[Array, Array]:
            shift = coupling[:-1] * pull
            adjusted = cloud.points[:-1] - shift
            curvature = cloud.products(counts / variances, adjusted - shift)
            return adjusted @ pulls, curvature - cloud.summed_covariance(pulls * pull)[:-1, :-1]

        return -float(pulls @ residuals) / 2, derivatives

    best, (_, at_peak) = maximize(evaluate, start)
    residuals, variances, coupling = cloud.misfit(best)
    true_points = cloud.points - coupling * (residuals / variances)
    information = cloud.products(cloud.counts / variances, true_points[:-1])
    curvature_root = inverse_root(scale * at_peak()[1])
    york = inverse_root(information)
    root = curvature_root @ curvature_root.T @ information @ york
    # In expectation York's is a lower bound, so where chance puts the other below it, it is the better guess.
    return Plane(best, max(york, root, key=lambda option: np.linalg.slogdet(option)[1]), true_points, york_root=york)


def shared_shape_fit(cloud: Cloud) -> tuple[Array, float]:
    """The β of least χ² if covariances differ only by factors, and its χ². Otherwise, a good start."""
    sizes = np.trace(cloud.covariances)
    if (exact := (sizes == 0) & (cloud.counts > 0)).any():
        raise ValueError(
            f"Row {exact.argmax()} has no error in X or y, so its weight would be infinite. Give it a small y_noise."
        )
    weights = cloud.counts / sizes
    products, errors = cloud.products(weights), cloud.summed_covariance(weights)
    # Adding the errors changes no eigenvector, and keeps the matrix definite for points exactly on a plane.
    whiten = inverse_root(products + errors * (products.trace() / errors.trace()))
    normal = whiten @ np.linalg.eigh(whiten.T @ errors @ whiten)[1][:, -1]
    naive = np.linalg.solve(products[:-1, :-1], products[:-1, -1])
    if abs(normal[-1]) < 1e-10 * np.linalg.norm(normal):
        raise ValueError(
            "The best plane is vertical: X varies no more than its errors do, and shows no relation to y. "
            "Check the size of the errors, or collect inputs over a wider range."
        )
    with np.errstate(all="ignore"):
        tried = [(start, cloud.chi_square(start)) for start in (-normal[:-1] / normal[-1], naive)]
    return min(tried, key=lambda pair: pair[1])


def fit_moments(cloud: Cloud, shares: Array | None) -> Plane:
    """The β that solves Σ w (x r − (V n)ₓ) = 0, with its sandwich covariance, corrected for leverage as HC3 is.

    Where V is itself estimated, `shares` holds each point's contribution to it, so that the sandwich covers
    that uncertainty too. Where V is known and varies, points are weighted by the variance of their residuals.
    """
    terms = cloud if shares is None else Cloud(cloud.points, cloud.counts, shares)
    varies = shares is None and cloud.covariances.shape[-1] > 1
    # Until β is known, a point's errors are weighed against the spread of the points, which is 1.
    weights = 1 / (1 + np.trace(cloud.covariances)) if varies else np.ones(1)
    for last in [False, False, True] if varies else [True]:
        totals = cloud.counts * weights
        moments = cloud.products(totals) - terms.summed_covariance(totals)
        if np.linalg.eigvalsh(moments[:-1, :-1]).min() <= 1e-12 * totals.sum():
            raise ValueError(
                "The errors in X are as large as the spread of X, which leaves no true variation to fit. "
                "Check that x_noise is a variance in X's units, or collect inputs over a wider range."
            )
        inverse = np.linalg.inv(moments[:-1, :-1])
        coefficients = inverse @ moments[:-1, -1]
        residuals, variances, coupling = cloud.misfit(coefficients)
        inflation = cloud.counts.sum() / cloud.dof
        scatter = max(float(np.average(inflation * residuals**2 - variances, weights=totals * weights)), 0.0)
        if not last:
            weights = 1 / (variances + max(scatter, 0.1 * float(np.median(variances)), 1e-12))
    scores = (cloud.points * residuals - terms.misfit(coefficients)[2])[:-1] * weights
    inputs = cloud.points[:-1]
    leverages = weights * np.sum(inputs * np.linalg.solve(cloud.products(totals, inputs), inputs), axis=0)
    influences = inverse @ scores / np.maximum(1 - leverages, 1 / cloud.counts.sum())
    root = matrix_root(cloud.products(cloud.counts, influences))
    true_points = cloud.points - coupling * residuals / np.maximum(variances + scatter, 1e-30)
    return Plane(coefficients, root, true_points, scatter, dof=min(cloud.dof, _sandwich_dof(influences, cloud.counts)))


def _sandwich_dof(influences: Array, counts: Array) -> float:
    """Satterthwaite's, for the least certain variance. Where X is skewed, a few points make up most of it."""
    squares = influences**2
    variances = squares @ counts
    doubts = np.square(squares - variances[:, None] / counts.sum()) @ counts
    return float(np.min(2 * variances[doubts > 0] ** 2 / doubts[doubts > 0], initial=np.inf))
