"""Kernel ridge on kin40k, at scikit-learn's size and past it."""

import numpy as np

from benchmarks.common import RIDGE_ALPHA, sklearn_yardstick, timed_ridge
from benchmarks.data import table
from benchmarks.exact import refined_mean
from benchmarks.harness import case, check, compare, race, run


def mercer_ridge(rows):
    from mercer import KernelRidge, kernels

    split = table("kin40k", rows)
    X, y, X_test, _ = split.sorted()
    kernel = kernels.Matern(nu=1.5, lengthscale=np.sqrt(X.shape[1]), variance=1.0)
    ridge = KernelRidge(kernel, alpha=RIDGE_ALPHA, fit_intercept=False)
    figures = timed_ridge(ridge, split)
    exact = refined_mean(kernel, RIDGE_ALPHA, X, y, X_test, lambda targets: (ridge.fit(X, targets).dual_coef_, 0))
    return figures | {"largest error, in target sds": np.abs(figures["mean"] - exact).max()}


@case("ridge-12000")
def same_rows():
    ours, peer = run(mercer_ridge, 12_000), sklearn_yardstick()
    yield compare("seconds", ours, peer, ratio_at_least=8)
    yield compare("peak_mb", ours, peer, ratio_at_least=4)
    yield compare("rmse", ours, peer)
    yield compare("largest error, in target sds", ours, at_most=1e-3)
    if peer:
        yield check("largest difference from the peer", np.abs(ours["mean"] - peer["mean"]).max(), at_most=1e-3)


@case("ridge-36000")
def all_rows():
    ours, peer = run(mercer_ridge, 36_000), sklearn_yardstick()
    yield from race(ours, peer, speedup=1, most_mb=4000)
    yield compare("rmse", ours, peer)
    yield compare("largest error, in target sds", ours, at_most=1e-3)
