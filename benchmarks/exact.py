"""Exact answers at given parameters, to measure approximations against."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve, lapack, solve_triangular


def log_likelihood(covariance, y):
    """log N(y; 0, covariance): the one formula that scores every side's optimum."""
    factor = cho_factor(covariance)
    return -y @ cho_solve(factor, y) / 2 - np.log(np.diag(factor[0])).sum() - len(y) * np.log(2 * np.pi) / 2


def refined_mean(kernel, penalty, X, y, X_test, solve, trend=lambda points: points[:, :0]):
    """The exact prediction from (K + penalty I) w + F β = y with Fᵀw = 0, for a Matérn kernel.

    `solve(targets)` gives a rough w and β, and is applied to its own residual until that vanishes. The
    residual comes from direct sums, so a poor `solve` can make this fail, but cannot change the answer.
    """
    F = trend(X)
    weights, coefficients, residual = np.zeros(len(X)), np.zeros(F.shape[1]), y
    for _ in range(6):
        scale = y.std() / residual.std()  # the parameters suit targets of y's size
        weight_step, coefficient_step = solve(residual * scale)
        weights += weight_step / scale
        weights -= F @ np.linalg.lstsq(F, weights)[0]
        coefficients += coefficient_step / scale
        residual = y - _direct_product(kernel, X, X, weights) - penalty * weights - F @ coefficients
        if np.abs(residual).max() < 1e-6 * y.std():
            return _direct_product(kernel, X_test, X, weights) + trend(X_test) @ coefficients
    raise RuntimeError(f"Refinement stalled at a residual of {np.abs(residual).max():.2g}.")


def _direct_product(kernel, X, Y, weights):
    """Mercer's sum over all pairs, checked on a hundred rows against scikit-learn's formula."""
    from sklearn.gaussian_process.kernels import Matern

    product, rows = kernel.matvec(X, Y, weights), slice(None, None, len(X) // 100)
    expected = kernel.variance * Matern(kernel.lengthscale, nu=kernel.nu)(X[rows], Y) @ weights
    np.testing.assert_allclose(product[rows], expected, rtol=0, atol=1e-7 * np.abs(expected).max())
    return product


def smooth_posterior(kernel, noise, X, y, X_test, centres):
    """The posterior mean and latent sd with a constant trend, on the unit cube, for a smooth kernel.

    The function is expanded in the kernel at evenly spread centres. Double them to see that it has converged.
    """
    from scipy.stats.qmc import Halton

    candidates = Halton(X.shape[1], seed=0).random(centres) * 1.1 - 0.05
    factor, pivots, rank, _ = lapack.dpstrf(kernel(candidates), lower=True)
    chosen, factor = candidates[pivots[:rank] - 1], np.asfortranarray(factor[:rank, :rank])

    def features(points):
        basis = solve_triangular(factor, kernel(points, chosen).T, lower=True)
        return np.vstack([np.ones(len(points)), basis])

    precision, moment = np.diag([0.0] + [1.0] * rank), 0.0
    for rows in np.array_split(np.arange(len(X)), 50):
        block = features(X[rows])
        precision += block @ block.T / noise
        moment += block @ y[rows] / noise
    at_test = features(X_test)
    solved = cho_solve(cho_factor(precision), at_test)
    return moment @ solved, np.sqrt((at_test * solved).sum(axis=0))
