"""Peers' sides that several topics share. Each takes a function that loads a `Split`, and its arguments."""

import numpy as np

from benchmarks.harness import timed
from mercer.stats.scores import scores


def gpboost_map(load, *args):
    """An isotropic exponential kernel and a linear trend."""
    return _gpboost(load(*args), _with_intercept, cov_function="matern", cov_fct_shape=0.5)


def gpboost_table(load, *args):
    """Matérn 3/2 with a length scale per column. The target is centred, so it needs no trend."""
    return _gpboost(load(*args), lambda X: None, cov_function="matern_ard", cov_fct_shape=1.5)


def _gpboost(split, trend, **kernel):
    from gpboost import GPModel

    def work():
        model = GPModel(gp_coords=split.X, gp_approx="vecchia", **kernel)
        model.fit(y=split.y, X=trend(split.X))
        return model.predict(gp_coords_pred=split.X_test, X_pred=trend(split.X_test), predict_var=True)

    prediction, cost = timed(work)
    return cost | scores(split.y_test, prediction["mu"], np.sqrt(prediction["var"]))


def _with_intercept(X):
    return np.column_stack([np.ones(len(X)), X])
