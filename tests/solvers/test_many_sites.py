"""The automatic choice where rows are many, at sizes that can be checked against the dense solver."""

import numpy as np
import pytest

from mercer import GPRegressor, KernelRidge
from mercer.kernels import Matern
from mercer.solvers import Dense, LowRank, Vecchia, auto, ridge_solves


@pytest.fixture(autouse=True)
def few_rows_count_as_many(monkeypatch):
    for name, value in {"_MANY": 1000, "_MEDIUM": 1000, "_LARGE": 1000, "_MODEST_RANK": 64}.items():
        monkeypatch.setattr(auto, name, value)


def noisy(X):
    return np.sin(3 * X).sum(axis=1) + np.random.default_rng(1).normal(0, 0.5, len(X))


def test_a_large_grid_trades_its_rank_for_more_steps(monkeypatch):
    monkeypatch.setattr(auto, "approximate", lambda *arguments: Vecchia(rank=arguments[-1]))
    X = np.mgrid[0:1:45j, 0:1:45j].reshape(2, -1).T
    model = GPRegressor(Matern(nu=0.5, lengthscale=2.0, variance=1.0), noise=0.25)
    assert model.fit(X, noisy(X)).solver_ == Vecchia(rank=64)
    expected = model.predict(X[::50], return_std=True)
    monkeypatch.setattr(auto, "_VERY_MANY", 1000)
    assert model.fit(X, noisy(X)).solver_ == Vecchia()
    np.testing.assert_allclose(model.predict(X[::50], return_std=True), expected, atol=0.01)


def test_ridge_on_a_large_table_factorises_with_few_neighbours(monkeypatch):
    monkeypatch.setattr(ridge_solves, "_MOST_KEPT_SITES", 0)
    monkeypatch.setattr(auto, "_VERY_MANY", 1000)
    X = np.random.default_rng(0).random((2600, 6))
    model = KernelRidge(Matern(lengthscale=1.5), alpha=0.1)
    found = model.fit(X, noisy(X)).predict(X[:50] + 0.01)
    assert model.solver_ == Vecchia(neighbors=10, rank=64, prediction_neighbors=60)
    np.testing.assert_allclose(
        found, model.set_params(solver=Dense()).fit(X, noisy(X)).predict(X[:50] + 0.01), atol=1e-5
    )


def test_a_low_rank_alone_is_not_cut_short_on_a_map(monkeypatch):
    monkeypatch.setattr(auto, "_MODEST_RANK", 33)
    X = np.random.default_rng(0).random((2000, 2))
    solver = GPRegressor(Matern(lengthscale=1.0, variance=1.0), noise=1.0).fit(X, noisy(X)).solver_
    assert isinstance(solver, LowRank) and solver.rank > 33
