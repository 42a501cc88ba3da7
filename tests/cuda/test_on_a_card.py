"""Whole models at sizes that need a real GPU, with the back end as users get it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

import mercer
from mercer.kernels import RBF, Matern, Periodic, RationalQuadratic
from mercer.solvers import Dense, LowRank, Vecchia

pytestmark = pytest.mark.usefixtures("real_card")


def data(rows, columns=4):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(rows + 500, columns))
    y = np.sin(6 * X[:, 0]) * np.cos(4 * X[:, -1]) + X.sum(axis=1) + rng.normal(0, 0.1, len(X))
    return X[:rows], y[:rows], X[rows:]


def both(model, X, y):
    return [clone(model).set_params(backend=name).fit(X, y) for name in ("cuda", "cpu")]


@pytest.mark.parametrize(
    ("kernel", "solver", "rows"),
    [
        (Matern(), Dense(), 4500),
        (Matern(nu=0.8), Dense(), 2200),
        (RBF() * Periodic(period=1.0, columns=0) + RationalQuadratic(), Dense(), 2100),
        (Matern(), Vecchia(), 20_000),
        (Matern(), Vecchia(rank=256), 10_000),
        (Matern(nu=2.5), LowRank(400), 20_000),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_a_gp_learns_what_it_does_on_the_cpu(kernel, solver, rows):
    X, y, new = data(rows)
    ours, theirs = both(mercer.GPRegressor(kernel, solver=solver), X, y)
    (mean, sd), (expected, expected_sd) = (gp.predict(new, return_std=True) for gp in (ours, theirs))
    assert ours.log_marginal_likelihood_ == pytest.approx(theirs.log_marginal_likelihood_, abs=0.5)
    assert_allclose(mean, expected, atol=0.02 * expected_sd.mean())
    assert_allclose(sd, expected_sd, rtol=0.01)
    assert_allclose(ours.leave_one_out()[1], theirs.leave_one_out()[1], rtol=0.01)


@pytest.mark.parametrize(("rows", "columns"), [(8000, 4), (60_000, 2)])
def test_default_models_predict_as_well_as_on_the_cpu(rows, columns):
    X, y, new = data(rows, columns)
    for model in (mercer.GPRegressor(), mercer.KernelRidge()):
        ours, theirs = both(model, X, y)
        assert np.std(ours.predict(new) - theirs.predict(new)) < 0.01


def test_conjugate_gradients_go_past_the_cpus_limit():
    X, y, _ = data(200_000, 6)
    ridge = mercer.KernelRidge(Matern(lengthscale=1.0), alpha=0.1, backend="cuda").fit(X, y)
    assert "direct sums" in ridge.summary()
    some = ridge.X_train_[:300]
    residuals = y[np.lexsort(X.T[::-1])[:300]] - ridge.kernel_.matvec(some, ridge.X_train_, ridge.dual_coef_)
    assert np.std(residuals - 0.1 * ridge.dual_coef_[:300]) < 1e-3


@pytest.mark.parametrize("rows", [20_000, 200_000])
def test_components(rows):
    X, _, new = data(rows)
    ours, theirs = both(mercer.KernelPCA(RBF(lengthscale=[0.3, 0.4, 0.6, 0.9]), n_components=5), X, None)
    assert_allclose(ours.transform(new), theirs.transform(new), atol=1e-5)


def test_a_large_dense_model_predicts_on_a_small_machine(tmp_path, monkeypatch):
    X, y, new = data(20_000)
    gp = mercer.GPRegressor(Matern(lengthscale=1.0, variance=1.0), noise=0.01, backend="cuda").fit(X, y)
    assert gp.solver_ == Dense()
    expected, sd = gp.predict(new, return_std=True)
    assert gp.sample(new, 200).std(axis=0).mean() < sd.mean()
    mercer.save(gp, tmp_path / "model")
    monkeypatch.setattr("mercer.engine.backend._cuda", lambda: "There is no GPU.")
    monkeypatch.setattr("mercer.engine.memory.total_memory", lambda: 2e9)
    assert_allclose(mercer.load(tmp_path / "model").predict(new), expected, atol=1e-7)


@pytest.mark.parametrize("library", ["cupy", "torch"])
def test_arrays_on_the_card(library):
    module = pytest.importorskip(library)
    moved = module.asarray if library == "cupy" else lambda one: module.tensor(one, device="cuda", requires_grad=True)
    X, y, new = data(2000)
    model = mercer.KernelRidge(RBF(lengthscale=0.5), alpha=0.1, backend="cuda")
    expected = model.fit(X, y).predict(new)
    assert_allclose(model.fit(moved(X), moved(y), sample_weight=moved(np.ones(2000))).predict(moved(new)), expected)
    assert model.score(moved(X), moved(y)) > 0.9
    assert_allclose(RBF().matvec(moved(X), None, moved(y), backend="cuda"), RBF()(X) @ y)


def test_a_factor_beyond_the_card_is_refused(monkeypatch):
    monkeypatch.setattr("cupy.cuda.runtime.memGetInfo", lambda: (1e8, 1e8))
    with pytest.raises(MemoryError, match=r"this GPU has 0\.1 GB"):
        mercer.GPRegressor(Matern(), solver=Dense(), backend="cuda").fit(*data(5000)[:2])
