"""Kernel ridge: at scikit-learn's size and past it, with many targets, and with nothing given."""

import numpy as np

from benchmarks.common import RIDGE_ALPHA, sklearn_yardstick, timed_ridge
from benchmarks.data import Split, read, table
from benchmarks.exact import refined_mean
from benchmarks.harness import case, check, compare, race, run, run_peer, timed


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


def many_targets(rows, targets, alpha):
    from mercer import KernelRidge, kernels

    X, y, X_test, _ = table("kin40k", rows)
    Y = np.sin(np.outer(y, np.linspace(0.5, 1.5, targets)) + np.arange(targets))
    ridge = KernelRidge(kernels.Matern(nu=1.5, lengthscale=np.sqrt(X.shape[1])), alpha=alpha)
    return timed(lambda: ridge.fit(X, Y).predict(X_test))[1]


@case("ridge-targets-tuned", rows=2_000, alpha=None)
@case("ridge-targets-12000", rows=12_000, alpha=RIDGE_ALPHA)
def targets(rows, alpha):
    one, many = (run(many_targets, rows, count, alpha) for count in (1, 16))
    yield compare("seconds", many)
    yield check("seconds for 16 targets over those for one", many["seconds"] / one["seconds"], at_most=2)


def raw_table(name, target, rows):
    frame = read(f"{name}.csv.gz")
    held_out = frame.pop("test") == 1
    train, test = frame[~held_out].sample(rows, random_state=0), frame[held_out].copy()
    y, y_test = train.pop(target), test.pop(target)
    return Split(*(part.to_numpy(float) for part in (train, y, test, y_test)))


def mercer_untuned(*which):
    from mercer import KernelRidge

    return timed_ridge(KernelRidge(), raw_table(*which))


def sklearn_searched(*which):
    """On standardised columns and a centred target, by 3-fold search over two kernels, widths and penalties."""
    from sklearn.compose import TransformedTargetRegressor
    from sklearn.kernel_ridge import KernelRidge
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    split = raw_table(*which)
    gammas = np.geomspace(0.03, 3, 5) / split.X.shape[1]
    grid = {"kernel": ["rbf", "laplacian"], "gamma": gammas, "alpha": np.geomspace(1e-4, 1, 5)}
    search = GridSearchCV(KernelRidge(), grid, cv=3, scoring="neg_mean_squared_error")
    return timed_ridge(
        TransformedTargetRegressor(make_pipeline(StandardScaler(), search), transformer=StandardScaler()), split
    )


@case("ridge-untuned-kin40k", "kin40k", "y", 2_000)
@case("ridge-untuned-protein", "protein", "y", 2_000)
@case("ridge-untuned-elevators", "elevators", "y", 2_000)
@case("ridge-untuned-housing", "california_housing", "median_house_value", 2_000)
def untuned(*which):
    ours, peer = run(mercer_untuned, *which), run_peer("scikit-learn, searched", sklearn_searched, *which)
    yield compare("seconds", ours, peer)
    yield compare("rmse", ours, peer, ratio_at_least=1)
