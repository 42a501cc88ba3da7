"""The dual solvers and their loops, each against a slow obvious route."""

from threading import Event
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.optimize import minimize

from mercer.engine import smo
from mercer.engine.evaluator import Evaluator
from mercer.engine.kernel_cache import KernelCache
from mercer.engine.pairs import as_precision, take
from mercer.inputs import as_points
from mercer.kernels import RBF, Linear, Matern, RationalQuadratic
from mercer.solvers import working_sets
from mercer.solvers.dual import Dual
from mercer.solvers.dual_features import FeatureNewton
from mercer.solvers.interior import interior_optimum
from mercer.solvers.working_sets import WorkingSets

KINDS = ["classes", "regression", "one class"]


def bound(kernel, X):
    return kernel.bind(as_points(X)[1], X)


def problem(kind, rows, seed=0):
    rng = np.random.default_rng(seed)
    X, weights, zeros = rng.normal(size=(rows, 3)), rng.uniform(0.5, 3, rows), np.zeros(rows)
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.4 * rng.normal(size=rows)
    terms = {
        "classes": (np.sign(y), -weights * (y < 0), weights * (y > 0)),
        "regression": (y, -weights, weights, 0.3),
        "one class": (zeros, zeros, weights, 0.0, 0.3 * weights.sum()),
    }
    return X, Dual(np.arange(rows), *terms[kind])


def solve(dual, kernel, X, tolerance, small=False, budget=1e9, start=None):
    largest, kernel = kernel.diag(X).max(), bound(kernel, X)
    solver = WorkingSets(dual, Evaluator(kernel, small), kernel.embed(X), largest, budget, Event())
    return solver.solve(tolerance, start)


def general_purpose_optimum(dual, K):
    """β = p − q with p, q ≥ 0, by sequential quadratic programming."""
    join = np.hstack([np.eye(len(K)), -np.eye(len(K))])

    def negated(parts):
        beta = join @ parts
        value = beta @ K @ beta / 2 - dual.targets @ beta + dual.tube * parts.sum()
        return value, join.T @ (K @ beta - dual.targets) + dual.tube

    total = {"type": "eq", "fun": lambda parts: (join @ parts).sum() - dual.total, "jac": lambda _: join.sum(axis=0)}
    bounds = [(0, most) for most in np.concatenate([dual.upper, -dual.lower])]
    options = {"ftol": 1e-14, "maxiter": 1000}
    return join @ minimize(negated, np.zeros(2 * len(K)), jac=True, bounds=bounds, constraints=total, options=options).x


def assert_optimal(dual, K, solution, tolerance):
    """Feasible, with the errors and the gap that the textbook formulas give."""
    beta, f = solution.beta, K @ solution.beta
    assert (dual.lower <= beta).all() and (beta <= dual.upper).all()
    assert beta.sum() == pytest.approx(dual.total, abs=1e-8)
    errors = dual.targets - f - solution.intercept
    np.testing.assert_allclose(solution.errors, errors, atol=tolerance)
    loss = dual.upper @ np.maximum(errors - dual.tube, 0) - dual.lower @ np.maximum(-errors - dual.tube, 0)
    primal = beta @ f / 2 + loss + solution.intercept * dual.total
    gap = primal - (dual.targets @ beta - dual.tube * np.abs(beta).sum() - beta @ f / 2)
    assert solution.converged
    assert gap == pytest.approx(solution.gap, rel=0.2, abs=max(1e-8, 0.01 * tolerance) * abs(primal))
    assert gap < tolerance * abs(primal)


@pytest.mark.parametrize("small", [True, False])
@pytest.mark.parametrize("kernel", [RBF(), Linear()], ids=str)
@pytest.mark.parametrize("kind", KINDS)
def test_agrees_with_a_general_quadratic_programme(kind, kernel, small):
    X, dual = problem(kind, 37)
    X += 2  # or the linear one-class optimum would be f = 0
    solution, K = solve(dual, kernel, X, 1e-8, small), kernel(X)
    np.testing.assert_allclose(K @ solution.beta, K @ general_purpose_optimum(dual, K), atol=1e-4)
    assert_optimal(dual, K, solution, 1e-7)


@pytest.mark.parametrize("tolerance", [1e-3, 1e-7])
@pytest.mark.parametrize(
    ("kernel", "budget"), [(RBF(), 1e9), (RationalQuadratic(), 1e9), (RBF() + Linear(), 0)], ids=str
)
@pytest.mark.parametrize("kind", KINDS)
def test_working_sets_and_shrinking_reach_the_optimum(kind, kernel, budget, tolerance, monkeypatch):
    for name, size in {"_ONE_BLOCK": 100, "_LEAST_SET": 48, "_LARGEST_SET": 96}.items():
        monkeypatch.setattr(working_sets, name, size)
    X, dual = problem(kind, 700)
    assert_optimal(dual, kernel(X), solve(dual, kernel, X, tolerance, budget=budget), tolerance)


def test_double_precision_takes_over_where_single_loses_the_points():
    X, dual = problem("classes", 600)
    X[::2, 2] += 1e7
    assert_optimal(dual, RBF()(X), solve(dual, RBF(), X, 1e-3), 1e-3)


def test_a_solution_is_a_start_that_leaves_nothing_to_do():
    X, dual = problem("regression", 500)
    assert solve(dual, RBF(), X, 1e-3, start=solve(dual, RBF(), X, 1e-6).beta).steps == 0


@pytest.mark.parametrize("kind", KINDS)
def test_newton_on_features_solves_the_projected_problem(kind):
    X, dual = problem(kind, 1500)
    kernel, centres = bound(RBF(lengthscale=1.5), X), X[:25]
    K = kernel(X, centres) @ np.linalg.solve(kernel(centres), kernel(centres, X))
    solution = FeatureNewton(dual, kernel, X, centres, False, Event()).solve(1e-5, dual.feasible()[:50], 0.0)
    beta, projection = solution.beta, solution.projection
    errors = dual.targets - kernel(X, projection.centres) @ projection.weights - solution.intercept
    np.testing.assert_allclose(solution.errors, errors, atol=1e-8)
    assert (dual.lower <= beta).all() and (beta <= dual.upper).all()
    assert beta.sum() == pytest.approx(dual.total, abs=1e-4)
    norm = projection.weights @ kernel(projection.centres) @ projection.weights
    primal = norm / 2 + dual.loss(errors) + solution.intercept * dual.total
    lower_bound = dual.targets @ beta - dual.tube * np.abs(beta).sum() - beta @ K @ beta / 2
    assert primal - lower_bound == pytest.approx(solution.gap, rel=0.05)
    assert solution.gap <= 1e-5 * solution.objective
    assert projection.unexplained == pytest.approx(1 - K.diagonal()[-1000:].mean())


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("layout", ["plain", "indicators", "far apart"])
@pytest.mark.parametrize("kernel", [RBF(variance=3.0), Matern(nu=0.5)], ids=str)
def test_every_route_to_the_kernel_agrees(kernel, layout, dtype):
    rng = np.random.default_rng(0)
    X = 1.0 * (rng.random((901, 40)) < 0.08) if layout == "indicators" else rng.normal(size=(901, 3))
    X[::2, 0] += 1e4 * (layout == "far apart")
    X = X.astype(np.float32).astype(float)
    K, kernel = kernel(X), bound(kernel, X)
    evaluator, points = Evaluator(kernel, False), as_precision(kernel.embed(X), dtype)
    close = {"atol": 1e-10 if dtype == np.float64 else 5e-2 if layout == "far apart" else 1e-4, "rtol": 0}
    np.testing.assert_allclose(evaluator.matrix(points, dtype), K, **close)
    for shape in [(0,), (1,), (203,), (203, 1), (801, 3)]:
        weights = rng.normal(size=shape).astype(dtype)
        product = evaluator.product(points, take(points, slice(len(weights))), weights)
        np.testing.assert_allclose(product, K[:, : len(weights)] @ weights, **close)


@pytest.mark.parametrize(("budget", "stored"), [(8 * 400**2, True), (8 * 400**2 - 1, False)])
def test_the_cache_fills_once_that_pays_and_keeps_to_its_budget(budget, stored):
    X, rng = problem("classes", 400)[0], np.random.default_rng(1)
    kernel = bound(RationalQuadratic(), X)
    cache, K = KernelCache(Evaluator(kernel, False), kernel.embed(X), np.float64, budget), kernel(X)
    for turn in range(5):
        rows, weights = rng.permutation(400)[:90], rng.normal(size=90)
        np.testing.assert_allclose(cache.product(rows, weights), K[:, rows] @ weights, atol=1e-12)
        np.testing.assert_allclose(cache.block(rows), K[np.ix_(rows, rows)], atol=1e-12)
        assert turn or cache.stored is None
    assert (cache.stored is not None) == stored
    assert cache.subset(np.arange(100)).stored is None


@pytest.mark.parametrize("kind", KINDS)
def test_small_problems_round_alike_in_numpy_and_compiled(kind, monkeypatch):
    X, dual = problem(kind, 93)
    monkeypatch.setattr(smo, "_numpy_steps_left", 0)
    compiled = solve(dual, RBF(), X, 1e-3, small=True)
    monkeypatch.setattr(smo, "_numpy_steps_left", 10**9)
    monkeypatch.setattr(smo, "_steps", SimpleNamespace(overloads={}, py_func=smo._steps.py_func))
    np.testing.assert_array_equal(solve(dual, RBF(), X, 1e-3, small=True).beta, compiled.beta)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("kernel", [RBF(lengthscale=2), Linear()], ids=str)
@pytest.mark.parametrize("C", [1, 1e5])
def test_the_interior_point_method_alone_is_optimal(kind, kernel, C):
    X, dual = problem(kind, 150)
    dual, K = dual.scaled(C), kernel(X)
    beta = interior_optimum(dual, K, 1e-3, lambda: False)
    up, down = dual.slopes(beta, dual.targets - K @ beta)
    assert up.max() - down.min() < 2e-3
    assert (dual.lower <= beta).all() and (beta <= dual.upper).all()
    assert beta.sum() == pytest.approx(dual.total, abs=1e-9 * C)


def test_steps_do_not_grow_with_a_large_c():
    (X, dual), kernel = problem("regression", 700), RBF(lengthscale=1)
    # The solver promises a gap of ten times its tolerance, and only at a moderate C is it far inside that.
    moderate, large = (solve(dual.scaled(C), kernel, X, 1e-4) for C in (1e3, 1e6))
    assert_optimal(dual.scaled(1e6), kernel(X), large, 1e-3)
    assert large.steps < 5 * moderate.steps
