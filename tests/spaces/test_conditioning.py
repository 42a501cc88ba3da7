from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

import mercer
from mercer import FunctionalGP, GPRegressor, MercerWarning
from mercer.domains import Box, Interval, Samples
from mercer.kernels import RBF, Matern
from mercer.solvers import Dense, LowRank, StateSpace, Vecchia
from mercer.spaces import Average, Derivative, Evaluation, Gradient, Integral

KERNEL = Matern(nu=2.5, lengthscale=0.5, variance=2.0)


def surface(X):
    return np.sin(3 * X[:, 0]) + X[:, 0] * np.cos(2 * X[:, 1])


def slopes(X):
    return np.column_stack([3 * np.cos(3 * X[:, 0]) + np.cos(2 * X[:, 1]), -2 * X[:, 0] * np.sin(2 * X[:, 1])])


def data(rows, seed=0, sd=0.1):
    rng = np.random.default_rng(seed)
    X = rng.random((rows, 2))
    return X, surface(X) + sd * rng.standard_normal(rows)


def fixed(solver="auto", trend="linear", rows=200):
    return GPRegressor(KERNEL, noise=0.01, trend=trend, solver=solver).fit(*data(rows))


@pytest.mark.parametrize("trend", [0.3, "quadratic"])
def test_gradients_and_averages_are_sums_of_point_predictions(trend):
    gp, new, h = fixed(trend=trend), data(3, 1)[0], 1e-4
    stencil = np.vstack([point + sign * h * step for point in new for step in np.eye(2) for sign in (1, -1)])
    cloud = data(50, 2)[0]
    for functional, points, A in [
        (Gradient(new), stencil, np.kron(np.eye(6), [1, -1]) / (2 * h)),
        (Average([Samples(cloud[:25]), Samples(cloud[25:])]), cloud, np.kron(np.eye(2), np.ones(25)) / 25),
    ]:
        mean, covariance = gp.predict(points, return_cov=True, latent=True)
        found, sd = gp.predict(functional, return_std=True)
        np.testing.assert_allclose(found.ravel(), A @ mean, atol=1e-6)
        np.testing.assert_allclose(found, functional(gp.function_), atol=1e-9)
        np.testing.assert_allclose(gp.predict(functional, return_cov=True)[1], A @ covariance @ A.T, atol=1e-4)
        np.testing.assert_allclose(sd.ravel() ** 2, np.diag(A @ covariance @ A.T), rtol=1e-3)


def test_evaluation_is_the_latent_prediction_with_learned_parameters_and_several_targets():
    X, y = data(15)
    gp, new = GPRegressor(Matern()).fit(X, np.column_stack([y, 5000 * y + 1e6])), data(4, 1)[0]
    np.testing.assert_allclose(gp.predict(Evaluation(new), True), gp.predict(new, True, latent=True), rtol=1e-9)
    mean, sd = gp.predict(Gradient(new), return_std=True)
    np.testing.assert_allclose([mean[..., 1], sd[..., 1]], [5000 * mean[..., 0], 5000 * sd[..., 0]], rtol=1e-5)
    np.testing.assert_allclose(
        np.einsum("iit->it", gp.predict(Gradient(new), return_cov=True)[1]), sd.reshape(8, 2) ** 2
    )


@pytest.mark.parametrize("solver", [Vecchia(), Vecchia(neighbors=20, rank=40), LowRank(rank=400)], ids=repr)
def test_large_solvers_agree_with_the_dense_one(solver):
    exact, gp, new = fixed(Dense(), rows=400), fixed(solver, rows=400), data(20, 1)[0]
    block = Average(Box((0.2, 0.6), (0.1, 0.9)), nodes=100)
    np.testing.assert_allclose(gp.predict(block, True), exact.predict(block, True), rtol=1e-3)
    (mean, sd), (exact_mean, exact_sd) = (one.predict(Gradient(new), True) for one in (gp, exact))
    assert np.all(np.abs(mean - exact_mean) < 0.1 * exact_sd)
    np.testing.assert_allclose(sd, exact_sd, rtol=0.06)
    after, exact_after = (one.condition([block, Gradient(new)], [0.9, slopes(new)], 1e-4) for one in (gp, exact))
    np.testing.assert_allclose(after.predict(new), exact_after.predict(new), atol=2e-3)
    np.testing.assert_allclose(after.predict(new, True)[1], exact_after.predict(new, True)[1], rtol=0.15)
    assert gp.condition(Evaluation(new), surface(new)).predict(new, return_std=True)[1].max() < 1e-4


def test_a_series_has_exact_slopes():
    X, y = data(300)
    fits = [GPRegressor(KERNEL, noise=0.01, solver=one).fit(X[:, :1], y) for one in (StateSpace(), Dense())]
    np.testing.assert_allclose(*(gp.predict(Derivative([0.2, 1.1]), True) for gp in fits), rtol=1e-6)


@pytest.mark.parametrize("trend", [0.3, "linear"])
def test_every_order_of_conditioning_agrees(trend):
    (X, y), more, new = data(40), data(6, 1)[0], data(5, 2)[0]
    functionals = [Evaluation(X), Gradient(more), Average(Box((0, 1), (0, 1)), nodes=64)]
    values, noises = [y, slopes(more), 0.9], [0.01, np.array([0.1, 0.2]), 0.0]
    together = FunctionalGP(KERNEL, noise=noises, trend=trend).fit(functionals, values)
    gp = GPRegressor(KERNEL, noise=0.01, trend=trend).fit(X, y)
    steps = gp.condition(functionals[2], 0.9).condition(functionals[1], values[1], noises[1])
    for asked in (new, Gradient(new)):
        for ours, theirs in zip(*(one.predict(asked, return_cov=True) for one in (together, steps)), strict=True):
            np.testing.assert_allclose(ours, theirs, atol=1e-7)
        sds = together.predict(asked, return_std=True)[1].ravel()
        np.testing.assert_allclose(sds**2, steps.predict(asked, return_cov=True)[1].diagonal(), atol=1e-7)
    np.testing.assert_allclose(steps.predict(functionals[2], return_std=True), [0.9, 0], atol=1e-4)
    np.testing.assert_allclose(steps.function_(new), together.predict(new), atol=1e-7)
    assert (steps.function_ - together.function_).norm() < 1e-3
    more_values = gp.condition(Evaluation(more), surface(more), 0.01).predict(new, return_std=True)
    np.testing.assert_allclose(more_values, gp.update(more, surface(more)).predict(new, True, latent=True), atol=1e-9)


def test_bayesian_quadrature_matches_its_closed_form():
    x = np.linspace(-2, 2, 5)
    gp = GPRegressor(RBF(lengthscale=1.0, variance=1.0), noise=0, trend=0).fit(x[:, None], np.cos(x))
    z = np.exp(-(x**2) / 4) / np.sqrt(2)
    weights = np.linalg.solve(RBF()(x[:, None]), z)
    mean, sd = gp.predict(Integral(stats.norm()), return_std=True)
    assert (mean, sd) == (pytest.approx(weights @ np.cos(x)), pytest.approx(np.sqrt(3**-0.5 - weights @ z), rel=1e-4))


def test_learning_from_values_alone_is_the_regressors():
    X, y = data(80)
    ours, gp = FunctionalGP(Matern(nu=2.5)).fit(Evaluation(X), y), GPRegressor(Matern(nu=2.5)).fit(X, y)
    np.testing.assert_allclose(ours.kernel_.lengthscale, gp.kernel_.lengthscale, rtol=0.1)
    assert ours.noise_[0] == pytest.approx(gp.noise_, rel=0.03)


def test_gradients_sharpen_a_fit_and_learn_their_own_noise_in_any_units():
    (X, y), new = data(40), data(200, 1)[0]
    seen = slopes(X) + np.random.default_rng(2).standard_normal((40, 2)) * [0.02, 0.2]
    gp = FunctionalGP().fit([Evaluation(X), Gradient(X)], [y, seen])
    mean, sd = gp.predict(new, return_std=True)
    np.testing.assert_allclose(np.sqrt([gp.noise_[0], *gp.noise_[1]]), [0.1, 0.02, 0.2], rtol=0.4)
    assert np.std(mean - surface(new)) < 0.4 * np.std(GPRegressor(RBF()).fit(X, y).predict(new) - surface(new))
    assert np.mean(np.abs(mean - surface(new)) < 3 * sd) > 0.95
    units, origin = np.array([1e-6, 1e3]), np.array([0, 7e6])
    moved = Evaluation(X * units + origin), Gradient(X * units + origin)
    other = FunctionalGP().fit(moved, [5000 * y + 1e6, 5000 * seen / units]).predict(new * units + origin, True)
    np.testing.assert_allclose([(other[0] - 1e6) / 5000, other[1] / 5000], [mean, sd], atol=1e-5)


def test_block_averages_alone_recover_a_curve():
    edges, x = np.linspace(-3, 3, 16), np.linspace(-2.8, 2.8, 30)
    blocks = Average([Interval(a, b) for a, b in pairwise(edges)])
    means = np.diff(special.erf(edges)) / np.diff(edges) * np.sqrt(np.pi) / 2
    gp = FunctionalGP(noise=0.0).fit(blocks, means)
    np.testing.assert_allclose(gp.predict(x), np.exp(-(x**2)), atol=2e-3)
    np.testing.assert_allclose(gp.predict(blocks), means, atol=1e-5)


def test_slopes_alone_leave_the_level_open():
    x = np.linspace(0, 3, 12)
    with pytest.warns(MercerWarning, match="trend open"):
        gp = FunctionalGP().fit(Derivative(x), np.cos(x))
    rise, sd = gp.predict(Evaluation(2.0) - Evaluation(0.0), return_std=True)
    assert rise == pytest.approx(np.sin(2), abs=1e-3) and sd < 1e-2 and gp.predict(2.0, True)[1] == np.inf
    assert gp.condition(Evaluation(0.0), 5.0).predict(2.0) == pytest.approx(5 + np.sin(2), abs=1e-3)


def test_many_values_go_through_the_regressor():
    (X, y), more = data(1600), data(60, 1)[0] + [1, 0]
    seen = slopes(more) + 0.05 * np.random.default_rng(2).standard_normal((60, 2))
    gp = FunctionalGP(KERNEL, noise=[None, 0.01]).fit([Gradient(more), Evaluation(X)], [seen, y])
    assert np.abs(gp.predict(more) - surface(more)).max() < 0.15
    assert gp.noise_[1] == 0.01 and np.all(gp.noise_[0] < 0.01)


def test_models_survive_saving(tmp_path):
    (X, y), new = data(20), pd.DataFrame(data(5, 1)[0], columns=["a", "b"])
    frame, block = pd.DataFrame(X, columns=["a", "b"]), Average(Box(b=(0, 1), a=(0, 0.5)), nodes=36)
    for model in (
        FunctionalGP(Matern()).fit([Evaluation(frame), Derivative(frame, "b")], [y, slopes(X)[:, 1]]),
        GPRegressor(Matern()).fit(frame, y).condition(block, 0.8),
    ):
        mercer.save(model, tmp_path / "model")
        np.testing.assert_allclose(mercer.load(tmp_path / "model").predict(new, True), model.predict(new, True))


def test_bad_readings_are_named():
    gp, X = fixed(rows=20), data(3)[0]
    with pytest.raises(ValueError, match="unbounded"):
        GPRegressor(Matern(nu=0.5)).fit(*data(20)).predict(Gradient(X))
    with pytest.raises(ValueError, match=r"\(3, 2\).*\(3,\)"):
        gp.condition(Gradient(X), np.zeros(3))
    with pytest.raises(ValueError, match="not with a functional"):
        gp.predict(Gradient(X), noise=1.0)
    with pytest.raises(MemoryError, match="ask for sds"):
        gp.predict(Gradient(data(500_000)[0]), return_cov=True)
    with pytest.raises(ValueError, match="NaN"):
        gp.condition(Evaluation(X), [0, np.nan, 1])
    with pytest.raises(ValueError, match="does not vary"):
        FunctionalGP(RBF(columns=0)).fit(Gradient(X), slopes(X))
    with pytest.raises(TypeError, match="Evaluation"):
        FunctionalGP().fit(X, np.zeros(3))
    with pytest.warns(MercerWarning, match="contradict"):
        gp.condition([Evaluation(X), Evaluation(X)], [np.zeros(3), np.ones(3)])


def test_an_update_reaches_functionals_but_not_models_conditioned_earlier():
    gp, block, (X, y) = fixed(rows=20), Average(Box((0, 1), (0, 1)), nodes=36), data(30, 1)
    known = gp.condition(Derivative(X[:1], 0), [1.0])
    before, earlier = gp.predict(block, return_std=True), known.predict(block, return_std=True)
    assert gp.update(X, y).predict(block, return_std=True)[1] < 0.8 * before[1]
    assert known.predict(block, return_std=True) == earlier
