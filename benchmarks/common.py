"""Sides that several topics share. Most take a function that loads a `Split`, and its arguments."""

import numpy as np

from benchmarks.data import table
from benchmarks.harness import run_peer, timed
from mercer.stats.scores import rmse, scores

RIDGE_ALPHA = 0.01


def timed_gp(gp, split):
    """Fit a GP of Mercer's or scikit-learn's. Its cost, its scores, and its predictions `mean` and `sd`."""
    (mean, sd), cost = timed(lambda: gp.fit(split.X, split.y).predict(split.X_test, return_std=True))
    return cost | scores(split.y_test, mean, sd) | {"mean": mean, "sd": sd}


def timed_ridge(ridge, split):
    """The same for a model that gives no sd."""
    mean, cost = timed(lambda: ridge.fit(split.X, split.y).predict(split.X_test))
    return cost | {"rmse": rmse(split.y_test, mean), "mean": mean}


def mercer_defaults(load, *args):
    from mercer import GPRegressor

    return timed_gp(GPRegressor(), load(*args))


def exponential_gp():
    """The model of `gpboost_map`."""
    from mercer import GPRegressor, kernels

    return GPRegressor(kernels.Matern(nu=0.5, anisotropy="none"), trend="linear")


def gpboost_map(load, *args):
    """An isotropic exponential kernel and a linear trend."""
    return _gpboost(load(*args), linear_trend, cov_function="matern", cov_fct_shape=0.5)


def gpboost_table(load, *args):
    """Matérn 3/2 with a length scale per column. The target is centred, so it needs no trend."""
    return _gpboost(load(*args), lambda X: None, cov_function="matern_ard", cov_fct_shape=1.5)


def sklearn_ridge(rows):
    """Kernel ridge on kin40k, with Matérn 3/2 of length √columns."""
    from sklearn.gaussian_process.kernels import Matern
    from sklearn.kernel_ridge import KernelRidge

    X, y, X_test, y_test = table("kin40k", rows)
    kernel = Matern(np.sqrt(X.shape[1]), nu=1.5)
    ridge = KernelRidge(RIDGE_ALPHA, kernel="precomputed")  # it would call a kernel object pair by pair
    mean, cost = timed(lambda: ridge.fit(kernel(X), y).predict(kernel(X_test, X)))
    return cost | {"rmse": rmse(y_test, mean), "mean": mean}


def sklearn_yardstick():
    """Larger problems are measured against this one, as scikit-learn crashes not far beyond it."""
    return run_peer("scikit-learn on 12,000", sklearn_ridge, 12_000)


def _gpboost(split, trend, **kernel):
    from gpboost import GPModel

    def work():
        model = GPModel(gp_coords=split.X, gp_approx="vecchia", **kernel)
        model.fit(y=split.y, X=trend(split.X))
        return model.predict(gp_coords_pred=split.X_test, X_pred=trend(split.X_test), predict_var=True)

    prediction, cost = timed(work)
    return cost | scores(split.y_test, prediction["mu"], np.sqrt(prediction["var"]))


def linear_trend(X):
    return np.column_stack([np.ones(len(X)), X])
