"""Kernel PCA on protein, at scikit-learn's size and far past it."""

import numpy as np

from benchmarks.data import table
from benchmarks.harness import case, check, compare, race, run, run_peer, timed

ROWS, COMPONENTS = 20_000, 10


def mercer_components(rows):
    from mercer import KernelPCA, kernels

    X = table("protein", min(rows, 40_000)).X
    if rows > len(X):  # protein is not that long, so its rows are drawn again and blurred
        rng = np.random.default_rng(0)
        X = X[rng.integers(len(X), size=rows)] + 0.1 * rng.standard_normal((rows, X.shape[1]))
    pca = KernelPCA(kernels.RBF(lengthscale=np.sqrt(X.shape[1] / 2)), n_components=COMPONENTS)
    _, cost = timed(lambda: pca.fit_transform(X))
    return cost | {"eigenvalues": pca.eigenvalues_, "error": pca.eigenvalue_error_}


def sklearn_components(rows):
    from sklearn.decomposition import KernelPCA

    # ARPACK is the fastest of its solvers here, and exact to rounding.
    X, pca = table("protein", rows).X, KernelPCA(COMPONENTS, kernel="rbf", eigen_solver="arpack", copy_X=False)
    _, cost = timed(lambda: pca.fit_transform(X))
    return cost | {"eigenvalues": pca.eigenvalues_}


@case("kernel-pca-20000")
def same_rows():
    ours, peer = run(mercer_components, ROWS), run_peer("scikit-learn", sklearn_components, ROWS)
    yield from race(ours, peer, speedup=15, most_mb=600)
    if peer:
        error = np.abs(ours["eigenvalues"] / peer["eigenvalues"] - 1).max()
        yield check("largest relative error of an eigenvalue", error, at_most=1e-4)


@case("kernel-pca-1000000")
def a_million_rows():
    """The peer's figures are for 20,000 rows."""
    ours, peer = run(mercer_components, 1_000_000), run_peer("scikit-learn", sklearn_components, ROWS)
    yield compare("seconds", ours, peer, ratio_at_least=1 / 4)
    yield compare("peak_mb", ours, peer)
    yield check("estimated relative error of an eigenvalue", ours["error"])
