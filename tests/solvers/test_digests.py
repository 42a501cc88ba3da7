"""A model of many rows predicts after loading without making its factor again."""

import pickle

import numpy as np
import pytest

import mercer
from mercer import GPRegressor, KernelRidge
from mercer.kernels import Matern
from mercer.solvers import LowRank, Vecchia, vecchia_factor
from mercer.solvers.shards import Shard

rng = np.random.default_rng(0)
X, NEW = rng.random((1500, 2)), rng.random((7, 2))
y = np.sin(6 * X[:, 0]) * X[:, 1] + rng.normal(0, 0.1, len(X))
KERNEL = Matern(lengthscale=0.5, variance=0.4)
SOLVERS = [Vecchia(), Vecchia(rank=20), LowRank(50), LowRank(50, exact_mean=True)]


@pytest.fixture(autouse=True)
def few_rows_count_as_many(monkeypatch):
    monkeypatch.setattr(vecchia_factor, "_DIGESTED_SITES", 1000)


def answers(model):
    return [model.predict(NEW), *model.predict(NEW, return_std=True), model.sample(NEW, n=3, random_state=0).ravel()]


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_a_loaded_process_sums_over_no_rows(solver, tmp_path, monkeypatch):
    model = GPRegressor(KERNEL, noise=0.01, trend="linear", solver=solver).fit(X, y)
    expected = np.concatenate(answers(model))
    mercer.save(model, tmp_path / "model.mercer")
    loaded = mercer.load(tmp_path / "model.mercer")
    with monkeypatch.context() as patch:
        patch.delattr(Shard, "totals")
        np.testing.assert_allclose(np.concatenate(answers(loaded)), expected, atol=1e-9)
    np.testing.assert_allclose(loaded.leave_one_out(), model.leave_one_out(), atol=1e-9)


def test_an_unpickled_ridge_sums_over_no_rows(monkeypatch):
    model = KernelRidge(KERNEL, alpha=0.1, solver=LowRank(50)).fit(X, y)
    monkeypatch.delattr(Shard, "totals")
    copy = pickle.loads(pickle.dumps(model))
    np.testing.assert_allclose(copy.predict(NEW), model.predict(NEW), atol=1e-9)
    assert copy.function_.norm() == pytest.approx(model.function_.norm())


@pytest.mark.parametrize("solver", SOLVERS, ids=repr)
def test_scaling_a_posterior_is_solving_it_again(solver):
    one, three = (
        GPRegressor(Matern(lengthscale=0.5, variance=0.4 * times), noise=0.01 * times, solver=solver)
        .fit(X, y)
        ._posterior
        for times in (1, 3)
    )
    scaled, trend = one.scaled(three.kernel, three.noise, 3), np.ones((len(NEW), 1))
    assert scaled.solution.digest
    for found, expected in zip(*(each.moments(NEW, each.kernel, trend) for each in (scaled, three)), strict=True):
        np.testing.assert_allclose(found, expected, rtol=1e-5)
