"""Counts and classes, by the Laplace approximation."""

import numpy as np

from benchmarks.cases.svm import PEER_CACHE_MB, C, labelled
from benchmarks.data import Split, read
from benchmarks.harness import case, check, compare, race, run, run_peer, timed
from mercer.stats.scores import rmse

PLOT = (1000.0, 500.0)  # metres


def bei(cells):
    """The trees, counted on a grid of so many cells each way, with a tenth of the cells held out."""
    trees = read("bei_trees.csv")
    counts, *edges = np.histogram2d(trees.x, trees.y, cells, [(0, side) for side in PLOT])
    centres = np.meshgrid(*((one[1:] + one[:-1]) / 2 for one in edges), indexing="ij")
    X, y = np.column_stack([one.ravel() for one in centres]), counts.ravel()
    test = np.random.default_rng(0).permutation(len(y)) < len(y) // 10
    return Split(X[~test], y[~test], X[test], y[test])


def magic(rows):
    X, y, X_test, y_test = labelled("magic")
    some = np.random.default_rng(0).permutation(len(y))[:rows]
    return Split(X[some], y[some], X_test, y_test)


def mercer_counts(cells):
    from mercer import GPRegressor, kernels, likelihoods

    X, y, X_test, y_test = bei(cells)
    gp = GPRegressor(kernels.Matern(nu=0.5, anisotropy="none"), likelihood=likelihoods.Poisson())
    (mean, _), cost = timed(lambda: gp.fit(X, y).predict(X_test, return_std=True))
    return cost | {"rmse": rmse(y_test, mean), "total": mean.mean() / y.mean()}


def gpboost_counts(cells):
    from gpboost import GPModel

    X, y, X_test, y_test = bei(cells)

    def work():
        model = GPModel(
            gp_coords=X, cov_function="matern", cov_fct_shape=0.5, gp_approx="vecchia", likelihood="poisson"
        )
        model.fit(y=y, X=np.ones((len(X), 1)))
        return model.predict(gp_coords_pred=X_test, X_pred=np.ones((len(X_test), 1)), predict_var=True)

    prediction, cost = timed(work)
    return cost | {"rmse": rmse(y_test, prediction["mu"])}


def classify(model, rows):
    X, y, X_test, y_test = magic(rows)
    chances, cost = timed(lambda: model.fit(X, y).predict_proba(X_test))
    loss = -np.mean(np.log(chances[np.arange(len(y_test)), y_test]))
    return cost | {"log loss": loss, "error, %": 100 * np.mean(chances.argmax(axis=1) != y_test)}


def mercer_rbf(rows):
    from mercer import GPClassifier, kernels

    return classify(GPClassifier(kernels.RBF(anisotropy="none")), rows)


def mercer_defaults(rows):
    from mercer import GPClassifier

    return classify(GPClassifier(), rows)


def sklearn_rbf(rows):
    from sklearn.gaussian_process import GaussianProcessClassifier, kernels

    return classify(GaussianProcessClassifier(1.0 * kernels.RBF()), rows)


def sklearn_svc(rows):
    from sklearn.calibration import CalibratedClassifierCV
    from sklearn.svm import SVC

    return classify(CalibratedClassifierCV(SVC(C=C, gamma="auto", cache_size=PEER_CACHE_MB), ensemble=False), rows)


@case("counts-bei-10m", cells=(100, 50))
def counts(cells):
    """An isotropic exponential kernel and a constant, on 10 m cells."""
    ours, peer = run(mercer_counts, cells), run_peer("GPBoost", gpboost_counts, cells)
    yield from race(ours, peer, speedup=10)
    yield compare("rmse", ours, peer, ratio_at_least=1 / 1.02)


@case("counts-bei-250000", cells=(746, 373))
def fine_counts(cells):
    """There are 250,000 training cells, and one in 80 has a tree."""
    ours = run(mercer_counts, cells)
    yield from race(ours, None, most_mb=2000)
    yield check("mean prediction over mean count", ours["total"], at_least=0.95, at_most=1.05)


@case("classes-magic-3000", rows=3000)
def same_model(rows):
    """Both sides learn the variance and the one length scale of an RBF kernel."""
    ours, peer = run(mercer_rbf, rows), run_peer("scikit-learn", sklearn_rbf, rows)
    yield from race(ours, peer, speedup=8)
    yield compare("log loss", ours, peer, ratio_at_least=0.99)


@case("classes-magic-all")
def all_rows():
    ours, peer = run(mercer_defaults, None), run_peer("scikit-learn, calibrated SVC", sklearn_svc, None)
    yield from race(ours, peer)
    yield compare("log loss", ours, peer, ratio_at_least=1)
    yield compare("error, %", ours, peer)
