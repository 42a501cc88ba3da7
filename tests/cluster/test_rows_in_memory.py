"""Rows that this machine holds give the CPU's answers, whatever is sent to the workers."""

import numpy as np
import pytest
from distributed import get_task_stream
from numpy.testing import assert_allclose
from sklearn.base import clone

from mercer import GPRegressor, KernelPCA, KernelRidge, LinearModel, likelihoods
from mercer.engine.backend import using
from mercer.kernels import RBF, Categorical, Matern
from mercer.kernels.base import read_points
from mercer.kernels.parameters import Clues
from mercer.solvers import LowRank, Vecchia, components
from mercer.solvers.sites import Sites
from mercer.solvers.trend_fit import TrendFit

pytestmark = pytest.mark.usefixtures("small_jobs_too")
PLACE = ["east", "north"]


def both(model, client, *data):
    """The fits on the CPU and on the cluster, where both workers must have had a part."""
    with get_task_stream(client) as stream:
        spread = clone(model).set_params(backend="dask").fit(*data)
    assert len({task["worker"] for task in stream.data}) == 2
    return model.fit(*data), spread


@pytest.mark.parametrize("solver", [Vecchia(10), Vecchia(10, rank=20), LowRank(40)], ids=str)
def test_a_factor_in_shards_is_the_same_factor(solver, table, client, rng):
    X, schema = read_points(table[[*PLACE, "soil"]][:4000], None)
    sites = Sites(X, np.column_stack([table.rough[:4000], np.ones(4000)]), 1, rng.uniform(1, 2, 4000), np.zeros(4000))
    kernel = (Matern(nu=1.2) * Categorical()).bind(schema, X).guess(Clues(X, sites.targets[:, 0]), 1.0)[0]
    whole = solver.plan(sites, kernel, 0.1, 0)(kernel, 0.1)
    with using("dask"):
        spread = solver.plan(sites, kernel, 0.1, 0)(kernel, 0.1)
    assert len(spread.structure.shards) == 2
    mixing = TrendFit.of(whole).mixing
    assert_allclose(spread.log_determinant, whole.log_determinant, 1e-10)
    assert_allclose(spread.gram, whole.gram, 1e-8)
    assert_allclose(spread.gradient(mixing), whole.gradient(mixing), 1e-6, 1e-6)
    assert_allclose(spread.information(mixing).diagonal(), whole.information(mixing).diagonal(), 0.3)
    assert_allclose(spread.solve(sites.columns), whole.solve(sites.columns), 1e-6, 1e-8)
    assert_allclose(spread.precision_diagonal(), whole.precision_diagonal(), 1e-8)


def test_a_learned_map(table, new, client):
    cpu, spread = both(GPRegressor(Matern(nu=0.5), solver=Vecchia()), client, table[PLACE], table.rough)
    (mean, sd), (other, other_sd) = (model.predict(new, return_std=True) for model in (cpu, spread))
    assert np.abs((other - mean) / sd).max() < 0.02
    assert_allclose(other_sd, sd, 0.02)
    assert abs(spread.log_marginal_likelihood_ - cpu.log_marginal_likelihood_) < 0.5
    assert_allclose(spread.leave_one_out()[0], cpu.leave_one_out()[0], atol=0.02 * sd.mean())


def test_conjugate_gradients_on_products_split_by_rows(client, rng):
    X = rng.random((7000, 5))
    y = np.sin(3 * X.sum(axis=1))
    cpu, spread = both(KernelRidge(Matern(lengthscale=1.0), alpha=0.01), client, X, y)
    assert "direct sums" in spread.summary()
    assert_allclose(spread.predict(X[:500] + 0.01), cpu.predict(X[:500] + 0.01), atol=1e-4)


def test_matvec(client, rng):
    X, Y, v = rng.random((1500, 3)), rng.random((900, 3)), rng.random((900, 2))
    kernel = RBF(lengthscale=0.3) + Matern(nu=0.5)
    with get_task_stream(client) as stream:
        assert_allclose(kernel.matvec(X, Y, v, backend="dask"), kernel(X, Y) @ v, 1e-11)
    assert stream.data


def test_streamed_components(table, client, monkeypatch):
    monkeypatch.setattr(components, "_MOST_EXACT_ROWS", 1000)
    monkeypatch.setattr(components, "_PROBE_ROWS", 1000)
    cpu, spread = both(KernelPCA(n_components=3), client, table[PLACE])
    assert_allclose(spread.transform(table[:50]), cpu.transform(table[:50]), atol=1e-7)


@pytest.mark.parametrize("settings", [{"robust": True}, {"likelihood": likelihoods.Poisson()}], ids=str)
def test_linear_models(settings, client, rng):
    X = rng.standard_normal((30_000, 8))
    cpu, spread = both(LinearModel(**settings), client, X, rng.poisson(np.exp(X[:, 0] / 3)))
    assert_allclose(spread.coefficients(), cpu.coefficients(), 1e-6, 1e-12)
