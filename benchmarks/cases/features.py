"""Approximate features and Bayesian linear regression on protein, against scikit-learn's."""

import numpy as np

from benchmarks.data import table
from benchmarks.harness import case, compare, race, run, run_peer, timed

ROWS, COMPONENTS, LENGTHSCALE = 40_000, 1024, 2.0


def transformer(side, method):
    if side == "mercer":
        import mercer

        kind = mercer.RandomFourierFeatures if method == "fourier" else mercer.NystroemFeatures
        return kind(mercer.kernels.RBF(lengthscale=LENGTHSCALE), n_components=COMPONENTS)
    from sklearn.kernel_approximation import Nystroem, RBFSampler

    kind = RBFSampler if method == "fourier" else Nystroem
    return kind(gamma=0.5 / LENGTHSCALE**2, n_components=COMPONENTS, random_state=0)


def features(side, method):
    from sklearn.metrics.pairwise import rbf_kernel

    X, model = table("protein", ROWS).X, transformer(side, method)
    some, cost = timed(lambda: model.fit_transform(X)[::20].copy())
    errors = some @ some.T - rbf_kernel(X[::20], gamma=0.5 / LENGTHSCALE**2)
    return cost | {"rmse": float(np.sqrt(np.mean(errors**2)))}


def regression(side):
    from sklearn.linear_model import BayesianRidge

    from mercer import BayesianLinearModel

    X, y, X_test, y_test = table("protein", ROWS)
    fitted = transformer("scikit-learn", "fourier").set_params(n_components=500).fit(X)
    X, X_test = fitted.transform(X), fitted.transform(X_test)
    model = BayesianLinearModel() if side == "mercer" else BayesianRidge()
    (mean, _), cost = timed(lambda: model.fit(X, y).predict(X_test, return_std=True))
    return cost | {"rmse": float(np.sqrt(np.mean((mean - y_test) ** 2)))}


@case("features-fourier", method="fourier")
@case("features-nystroem", method="nystroem")
def approximate(method):
    """The error is that of the kernel matrix."""
    ours, peer = run(features, "mercer", method), run_peer("scikit-learn", features, "scikit-learn", method)
    yield from race(ours, peer, speedup=2)
    yield compare("rmse", ours, peer, ratio_at_least=1)


@case("bayesian-linear")
def bayesian_linear():
    ours, peer = run(regression, "mercer"), run_peer("scikit-learn", regression, "scikit-learn")
    yield from race(ours, peer, speedup=2)
    yield compare("rmse", ours, peer, ratio_at_least=0.99)
