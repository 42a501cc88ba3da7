"""Regression on a surface mesh, and on a box by reduced rank."""

import numpy as np
from scipy.linalg import cho_factor, cho_solve
from scipy.optimize import minimize

from benchmarks.common import timed_gp
from benchmarks.data import Split, path
from benchmarks.harness import case, compare, race, run, run_peer, timed
from mercer.stats.scores import scores


def spot(rows):
    """The mesh, and noisy values of a smooth function at `rows` of its vertices and at the rest, by their numbers."""
    from mercer import Mesh

    mesh, rng = Mesh.read(path("spot.obj")), np.random.default_rng(0)
    x, y, z = mesh.vertices.T
    values = np.sin(5 * x) * np.cos(4 * y) + np.sin(3 * z) + 0.1 * rng.standard_normal(len(x))
    train, test = np.split(rng.permutation(len(x)), [rows])
    return mesh.vertices, mesh.faces, Split(train, values[train], test, values[test])


def mercer_spot(rows):
    from mercer import GPRegressor, Mesh
    from mercer.kernels import ManifoldMatern

    vertices, faces, (train, y, test, y_test) = spot(rows)

    def work():
        gp = GPRegressor(ManifoldMatern(domain=Mesh(vertices, faces)), trend=0.0)
        return gp.fit(vertices[train], y).predict(vertices[test], return_std=True)

    prediction, cost = timed(work)
    return cost | scores(y_test, *prediction)


def geometric_spot(rows):
    """It offers kernels alone. The fit is L-BFGS on the length scale and the noise, with the variance profiled out."""
    np.trapz = np.trapezoid  # noqa: NPY201  (its dependency geomstats imports this name, which NumPy 2.4 dropped)
    from geometric_kernels.kernels import MaternGeometricKernel
    from geometric_kernels.spaces import Mesh

    vertices, faces, (train, y, test, y_test) = spot(rows)

    def work():
        kernel = MaternGeometricKernel(Mesh(vertices, faces))

        def solved(logs):
            params = {"nu": np.array([1.5]), "lengthscale": np.exp(logs[:1])}
            factor = cho_factor(kernel.K(params, train[:, None]) + np.exp(logs[1]) * np.eye(rows))
            return params, factor, cho_solve(factor, y)

        def objective(logs):
            _, factor, weights = solved(logs)
            return np.log(factor[0].diagonal()).sum() + rows / 2 * np.log(y @ weights)

        logs = minimize(objective, np.log([0.5, 0.1]), method="L-BFGS-B", bounds=[(-12, 5)] * 2, tol=1e-6).x
        params, factor, weights = solved(logs)
        cross = kernel.K(params, train[:, None], test[:, None])
        left = kernel.K_diag(params, test[:, None]) + np.exp(logs[1]) - np.sum(cross * cho_solve(factor, cross), axis=0)
        return cross.T @ weights, np.sqrt(left * (y @ weights) / rows)

    prediction, cost = timed(work)
    return cost | scores(y_test, *prediction)


@case("manifold-spot", rows=500)
def on_spot(rows):
    ours, peer = run(mercer_spot, rows), run_peer("GeometricKernels", geometric_spot, rows)
    yield from race(ours, peer, speedup=2)
    yield compare("rmse", ours, peer)
    yield compare("coverage", ours, peer, at_least=0.92)


def mercer_box(rows):
    from mercer import GPRegressor
    from mercer.kernels import ReducedRank

    rng = np.random.default_rng(0)
    X = rng.uniform(size=(rows + 10_000, 2))
    y = np.sin(9 * X[:, 0]) * np.cos(6 * X[:, 1]) + 0.5 * rng.standard_normal(len(X))
    return timed_gp(GPRegressor(ReducedRank(nu=2.5, n_terms=300)), Split(X[:rows], y[:rows], X[rows:], y[rows:]))


@case("manifold-box", rows=1_000_000)
def on_a_box(rows):
    ours = run(mercer_box, rows)
    yield from race(ours, None, most_mb=1000)
    yield compare("rmse", ours, at_most=0.51)
