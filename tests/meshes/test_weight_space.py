"""The solvers in weights against the dense one, and the kernels that they serve in the estimators."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

import mercer
from mercer import Box, Circle, GPRegressor, Interval, Learn, Polygon, Sphere
from mercer.domains.meshing import sphere_mesh
from mercer.inputs import as_points
from mercer.kernels import SPDE, Constant, Heat, Linear, ManifoldMatern, Matern, Polynomial, ReducedRank, parse
from mercer.kernels.parameters import Clues
from mercer.solvers import Dense, SparsePrecision, Vecchia, WeightSpace
from mercer.solvers.sites import Sites
from mercer.solvers.trend_fit import TrendFit

SQUARE = Box((0, 1), (0, 1))
COARSE = {"domain": SQUARE, "resolution": 0.1}


def widening(X):
    return 1.5 + np.tanh(X[:, 0])


def bump(X):
    return np.sin(5 * X[:, 0]) * np.cos(3 * X[:, -1])


def noisy(rng, rows, width=2):
    X = rng.uniform(size=(rows, width))
    return X, bump(X) + 0.1 * rng.standard_normal(rows)


KERNELS = [
    SPDE(**COARSE),
    SPDE(**COARSE, nu=2, anisotropy="axes"),
    SPDE(**COARSE, nu=0.6, lengthscale=Learn([[0.3, 0.1], [0.1, 0.2]])),
    SPDE(**COARSE, stretch=widening, amplitude=widening) + SPDE(domain=SQUARE, resolution=0.23) + Linear(),
    Learn(2) * SPDE(columns=0, nu=0.3, resolution=0.02, domain=Interval(0, 1)) + Constant(),
    ReducedRank(n_terms=60, domain=SQUARE),
    Heat(domain=Circle(1.5), columns=1, n_terms=21) + Polynomial() + Polynomial(offset=0),
    ManifoldMatern(domain=Sphere(), n_terms=30) * Constant(),
]


@pytest.mark.parametrize("by_row", [False, True])
@pytest.mark.parametrize("kernel", KERNELS, ids=range(len(KERNELS)))
def test_factors_agree_with_the_dense_one(kernel, by_row, rng):
    (X, y), X_new = noisy(rng, 40), rng.uniform(size=(300, 2))
    columns = np.column_stack([y, y**2, np.ones(40), X[:, 0]])
    sites = Sites(X, columns, 2, rng.uniform(0.5, 1, 40), by_row * rng.uniform(0, 0.1, 40))
    kernel = kernel.bind(as_points(X)[1], X).guess(Clues(X, y), 1.0)[0]
    fast, dense = (solver.plan(sites, kernel, 0.05, 0)(kernel, 0.05) for solver in (WeightSpace(), Dense()))
    mixing, part = TrendFit.of(dense).mixing, getattr(kernel, "parts", [kernel])[0] if "+" in repr(kernel) else kernel

    def same(ask, tolerance=1e-7):
        np.testing.assert_allclose(ask(fast), expected := ask(dense), atol=tolerance * np.max(np.abs(expected)))

    same(lambda factor: factor.log_determinant)
    same(lambda factor: factor.gram)
    same(lambda factor: factor.solve(columns))
    same(lambda factor: factor.gradient(mixing), 1e-5)
    same(lambda factor: factor.gradient(mixing, (-1.0) ** np.arange(mixing.shape[1])), 1e-5)
    same(lambda factor: factor.information(mixing), 0.3 if by_row else 1e-5)
    same(lambda factor: factor.precision_diagonal())
    same(lambda factor: factor.predict(X_new, kernel).variance)
    same(lambda factor: factor.predict(X_new[:20], part).variance)
    same(lambda factor: factor.predict(X_new[:20], part).columns)
    same(lambda factor: factor.mean(X_new[:20], kernel, mixing))
    same(lambda factor: factor.covariance(X_new[:20], kernel))


@pytest.mark.parametrize("kernel", [KERNELS[3], KERNELS[5]], ids=["sparse", "dense"])
def test_draws_have_the_posterior_covariance(kernel, rng):
    gp, X_new = GPRegressor(kernel, solver=WeightSpace()).fit(*noisy(rng, 200)), rng.uniform(size=(6, 2))
    covariance = gp.predict(X_new, return_cov=True, latent=True)[1]
    np.testing.assert_allclose(np.cov(gp.sample(X_new, 4000, 0).T), covariance, atol=0.08 * covariance.max())


def test_the_default_spde_predicts_as_matern_does(rng):
    (X, y), X_new = noisy(rng, 300), rng.uniform(-0.02, 1.02, size=(200, 2))
    gp, exact = GPRegressor(SPDE()).fit(X, y), GPRegressor(Matern(nu=1, anisotropy="none")).fit(X, y)
    (mean, sd), (exact_mean, exact_sd) = (one.predict(X_new, return_std=True) for one in (gp, exact))
    assert gp.solver_ == SparsePrecision() and "exact" in gp.summary()
    assert np.max(abs(mean - exact_mean) / exact_sd) < 0.2
    np.testing.assert_allclose(sd, exact_sd, rtol=0.05)


@pytest.mark.parametrize("kernel", [SPDE(), ReducedRank(nu=2.5, n_terms=200)], ids=repr)
def test_units_and_origins_do_not_matter(kernel, rng):
    X, y = noisy(rng, 150)
    mean, sd = GPRegressor(kernel).fit(X, y).predict(X[:30] * 0.99, return_std=True)
    gp = GPRegressor(kernel).fit(1000 * X + [7.4e5, 7.2e6], 5000 * y + 1e6)
    moved_mean, moved_sd = gp.predict(990 * X[:30] + [7.4e5, 7.2e6], return_std=True)
    np.testing.assert_allclose([(moved_mean - 1e6) / 5000, moved_sd / 5000], [mean, sd], atol=1e-5)


def test_without_noise_it_interpolates(rng):
    X = rng.uniform(size=(50, 2))
    kernel = SPDE(lengthscale=0.4, variance=1, resolution=0.03)
    gp, dense = (GPRegressor(kernel, noise=0, solver=solver).fit(X, bump(X)) for solver in ("auto", Dense()))
    mean, sd = gp.predict(X, return_std=True)
    np.testing.assert_allclose(mean, bump(X), atol=1e-6)
    assert sd.min() >= 0 and sd.max() < 1e-4
    np.testing.assert_allclose(gp.leave_one_out(), dense.leave_one_out(), atol=1e-3)
    assert gp.log_marginal_likelihood_ == pytest.approx(dense.log_marginal_likelihood_, abs=0.01)


@pytest.mark.parametrize("kernel", [ReducedRank(nu=np.inf, n_terms=150), Polynomial(degree=8)], ids=repr)
def test_many_rows_are_solved_in_the_features(kernel, rng):
    X, y = noisy(rng, 40_000)
    gp = GPRegressor(kernel).fit(X, y)
    assert gp.solver_ == WeightSpace()
    assert gp.noise_ == pytest.approx(0.01, rel=0.03)
    assert np.std(gp.predict(X[:500]) - bump(X[:500])) < 0.01


def test_a_kernel_without_a_basis_is_refused(rng):
    with pytest.raises(ValueError, match="needs a kernel with a fixed basis"):
        GPRegressor(Matern(), solver=SparsePrecision()).fit(*noisy(rng, 20))


@pytest.mark.parametrize("kernel", [SPDE(**COARSE), ReducedRank(nu=np.inf, n_terms=100)], ids=["SPDE", "ReducedRank"])
def test_other_estimators_and_solvers_take_them(kernel, rng):
    X, y = noisy(rng, 120)
    for model in (mercer.KernelRidge(kernel), mercer.SVR(kernel), GPRegressor(kernel * Matern(lengthscale=3.0))):
        assert model.fit(X, y).score(X, bump(X)) > 0.9
    assert mercer.SVC(kernel).fit(X, y > 0).score(X, bump(X) > 0) > 0.85
    fitted = GPRegressor(kernel).fit(X[:30], y[:30])
    neighbors = GPRegressor(fitted.kernel_, noise=fitted.noise_, solver=Vecchia(30)).fit(X[:30], y[:30])
    assert neighbors.log_marginal_likelihood_ == pytest.approx(fitted.log_marginal_likelihood_)


def test_models_survive_a_file(rng, tmp_path):
    X = rng.uniform(size=(60, 2))
    frame, mesh = pd.DataFrame(X, columns=["east", "north"]), sphere_mesh(1.0, 0.3)
    lake = Polygon([(-1, -1), (2, -1), (2, 2), (-1, 2)], [[(1.2, 0), (1.5, 0), (1.5, 1)]])
    wall = Polygon([(1.2, -5), (1.3, -5), (1.3, 0.5)])
    cases = [
        (SPDE(columns=["east", "north"], resolution=0.1, barriers=[wall], stretch=widening), frame),
        (SPDE(domain=lake, resolution=0.2) + ReducedRank(n_terms=30), X),
        (Heat(domain=Circle(2), columns=0, n_terms=15) + ManifoldMatern(domain=Sphere(), n_terms=300), X * [1, 80]),
        (ReducedRank(lengthscale=[0.3, 2.0], n_terms=200), X),
        (ManifoldMatern(domain=mesh), mesh.vertices[:60]),
    ]
    for kernel, points in cases:
        gp = GPRegressor(clone(kernel)).fit(
            points, np.sin(3 * np.asarray(points)[:, 0]) + 0.05 * rng.standard_normal(60)
        )
        mercer.save(gp, tmp_path / "model")
        loaded = mercer.load(tmp_path / "model", supply=[widening])
        assert loaded.kernel_ == gp.kernel_ and loaded.kernel == kernel
        np.testing.assert_allclose(loaded.predict(points, return_std=True), gp.predict(points, return_std=True), 1e-9)


def test_expressions_read_back():
    lake = Polygon([(0, 0), (1, 0), (0, 1)], [[(0.1, 0.1), (0.2, 0.1), (0.1, 0.2)]])
    for kernel in (SPDE(domain=lake, nu=2), SPDE(**COARSE), Heat(domain=Circle(24)), ManifoldMatern(domain=Sphere(2))):
        assert parse(repr(kernel)) == kernel


def test_a_trend_that_a_streamed_basis_holds_can_still_be_fitted(rng, monkeypatch):
    monkeypatch.setattr("mercer.solvers.weight_space._FLOATS_KEPT", 0)
    for _ in range(20):
        X, y = noisy(rng, 500)
        sites = Sites(X, np.column_stack([y, np.ones(500)]), 1, rng.uniform(0.5, 1, 500), np.zeros(500))
        kernel = (Constant(variance=1e14) + Linear(variance=1.0)).bind(as_points(X)[1], X)
        assert np.isfinite(TrendFit.of(WeightSpace().plan(sites, kernel, 0.01, 0)(kernel, 0.01)).coefficients).all()


@pytest.mark.filterwarnings("ignore::mercer.MercerWarning")
def test_intervals_for_the_function_allow_for_the_waves_left_out(rng):
    X = rng.random((1200, 2))
    f = mercer.GaussianField(Matern(nu=0.5, lengthscale=0.2)).sample(X, random_state=0)
    y = rng.normal(f, 0.1)
    gp = GPRegressor(ReducedRank(nu=0.5, n_terms=100)).fit(X[:800], y[:800])
    for truth, latent in (f, True), (y, False):
        mean, sd = gp.predict(X[800:], return_std=True, latent=latent)
        assert np.mean(np.abs(mean - truth[800:]) < 1.96 * sd) == pytest.approx(0.95, abs=0.04)
