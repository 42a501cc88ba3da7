"""Bayesian linear regression, its Gaussian process, and draws as functions."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import assert_close, bound, rms, survey
from sklearn.utils.estimator_checks import check_estimator

import mercer
from mercer import BayesianLinearModel, GPRegressor, Interval, RandomFourierFeatures, solvers
from mercer.kernels import RBF, ArcSine, Brownian, BrownianBridge, Feature, Linear, Matern, Periodic, Pullback
from mercer.kernels.draws import prior_draws
from mercer.spaces import Fourier, Legendre, PiecewiseLinear

X, Y, NEW = survey(120)
T, Z, LATER = survey(120, 1)


def test_the_intercept_s_error_is_that_of_the_function_at_the_origin():
    model = BayesianLinearModel().fit(X + 3, Y)
    assert model.names_ == ["Intercept", "x0", "x1"]
    rows = np.column_stack([np.ones(len(NEW)), NEW])
    assert_close(rows @ model.covariance_ @ rows.T, model.predict(NEW, return_cov=True, latent=True)[1], 1e-9)
    upper = model.predict_interval([[0, 0]], latent=True)[1]
    assert upper.item() == pytest.approx(model.intercept_ + 1.959964 * model.standard_errors_[0])


def bumps(X):
    return RBF(lengthscale=0.3)(X, np.indices((4, 4)).reshape(2, -1).T / 3)


@pytest.mark.parametrize("prior", [0.5, np.linspace(0.1, 2, 16), np.eye(16) + 0.3], ids=["one", "each", "matrix"])
def test_the_posterior_of_the_weights(prior):
    model, design = BayesianLinearModel(bumps, prior=prior, noise=0.02, fit_intercept=False).fit(X, Y), bumps(X)
    matrix = prior if np.ndim(prior) == 2 else prior * np.eye(16)
    covariance = np.linalg.inv(design.T @ design / 0.02 + np.linalg.inv(matrix))
    assert_close(model.covariance_, covariance, 1e-9)
    assert_close(model.coef_, covariance @ design.T @ Y / 0.02, 1e-9)
    assert model.function_.norm() ** 2 == pytest.approx(model.coef_ @ np.linalg.solve(matrix, model.coef_))


@pytest.mark.parametrize("intercept", [True, False])
@pytest.mark.parametrize(("basis", "rows"), [(bumps, 120), (bumps, 10), (None, 120)])
def test_it_equals_the_gp_with_its_kernel(basis, rows, intercept):
    model = BayesianLinearModel(basis, noise=0.02, fit_intercept=intercept).fit(X[:rows], Y[:rows])
    gp = GPRegressor(model.kernel_, noise=0.02, trend="constant" if intercept else 0).fit(X[:rows], Y[:rows])
    for asked in ({"return_std": True}, {"return_cov": True, "latent": True}):
        for ours, theirs in zip(model.predict(NEW, **asked), gp.predict(NEW, **asked), strict=True):
            assert_close(ours, theirs, 1e-8)
    assert model.log_marginal_likelihood_ == pytest.approx(gp.log_marginal_likelihood_)
    assert_close(model.function_.weights @ model.kernel_(X[:rows], NEW) + model.intercept_, gp.predict(NEW), 1e-8)


@pytest.mark.parametrize(("prior", "noise"), [(None, None), (0.1, None), (None, 0.05)])
def test_it_learns_what_the_gp_learns(prior, noise):
    X, y, _ = survey(400)
    model = BayesianLinearModel(bumps, prior=prior, noise=noise).fit(X, y)
    gp = GPRegressor(Feature(bumps, variance=prior), noise=noise).fit(X, y)
    assert_allclose([model.prior_, model.noise_], [gp.kernel_.variance, gp.noise_], rtol=0.05)
    assert 0 <= model.log_marginal_likelihood_ - gp.log_marginal_likelihood_ + 1e-6 < 0.01


def test_units_do_not_matter_and_an_exact_plane_is_recovered():
    scale, shift = np.array([1e-6, 1e4]), np.array([1e-3, 7e6])
    mean, sd = BayesianLinearModel().fit(X * scale + shift, 5e3 * Y + 1e6).predict(NEW * scale + shift, True)
    assert_allclose([(mean - 1e6) / 5e3, sd / 5e3], BayesianLinearModel().fit(X, Y).predict(NEW, True), atol=1e-7)
    assert_allclose(BayesianLinearModel().fit(X, X @ [2, -3] + 1).coef_, [2, -3])


def test_it_is_scikit_learns():
    check_estimator(BayesianLinearModel())


@pytest.mark.parametrize(
    "basis",
    [Legendre(Interval(0, 1), 8), PiecewiseLinear(np.linspace(0, 1, 12)), RandomFourierFeatures(RBF(lengthscale=0.3))],
)
def test_bases_fit_and_can_be_saved(basis, tmp_path):
    mercer.save(model := BayesianLinearModel(basis).fit(T, Z), path := tmp_path / "model.mercer")
    assert model.noise_ == pytest.approx(0.01, rel=0.3)
    assert_allclose(mercer.load(path, [basis]).predict(LATER, True), model.predict(LATER, True))


def test_a_growing_sine_basis_tends_to_the_brownian_bridge():
    expected = np.array(GPRegressor(BrownianBridge(variance=1), noise=0.01).fit(T, Z).predict(LATER, True))

    def error(size):
        j = np.pi * np.arange(1, size + 1)
        model = BayesianLinearModel(lambda t: np.sqrt(2) * np.sin(t * j), prior=j**-2, noise=0.01).fit(T, Z)
        return rms(model.predict(LATER, True) - expected)

    assert error(8) > 2 * error(64) > 20 * error(800)
    assert error(800) < 2e-3


def test_a_growing_fourier_basis_tends_to_the_periodic_kernel():
    kernel = Periodic(period=1, lengthscale=0.5)

    def error(pairs):
        variances = np.repeat(kernel.fourier_coefficients(1, pairs + 1), 2)[1:] / np.append(1, [2] * 2 * pairs)
        design = Fourier(Interval(0, 1), 2 * pairs + 1)(T)
        return np.abs(design * variances @ design.T - kernel(T)).max()

    assert error(2) > 100 * error(8) > 1e9 * error(20)


def assert_drawn_from(draws, mean, covariance, tolerance=0.15):
    """`draws` has a column for each."""
    sds = np.sqrt(covariance.diagonal())
    assert np.abs((draws.mean(axis=1) - mean) / sds).max() < tolerance
    assert np.abs((np.cov(draws) - covariance) / np.outer(sds, sds)).max() < tolerance


@pytest.mark.parametrize(
    "kernel",
    [
        Matern(nu=0.5, lengthscale=0.3) + Linear(),
        RBF() * Linear(),
        3 * Brownian(),
        ArcSine(),
        Pullback(RBF(), np.exp),
        Periodic(columns=0) * RBF(columns=1),
    ],
    ids=repr,
)
def test_prior_draws_have_the_kernel_and_stay_the_same(kernel, rng):
    draws = prior_draws(bound(kernel, X), X, 1500, rng, 1024)
    values = np.vstack([draws(NEW[:10]), draws(NEW[10:])])
    assert_drawn_from(values, 0, kernel(NEW))
    assert_allclose(draws(NEW[::-1]), values[::-1], atol=1e-4)


@pytest.mark.parametrize(
    "model",
    [
        BayesianLinearModel(Legendre(Interval(0, 1), 6)),
        GPRegressor(Matern(lengthscale=0.5, variance=1), noise=0.01, trend="linear"),
        GPRegressor(Matern(lengthscale=2, variance=1), noise=1e-7),  # where only the spectrum's far tail is left
        GPRegressor(Matern(lengthscale=0.5, variance=1), noise=0.01, solver=solvers.StateSpace()),
        GPRegressor(Brownian(variance=1), noise=0.01),
    ],
)
def test_posterior_draws_are_functions_with_the_predicted_covariance(model):
    new = np.vstack([LATER, [[1.5]]])
    draws = model.fit(T, Z).sample_functions(1500, random_state=0)
    assert_drawn_from(draws(new), *model.predict(new, return_cov=True, latent=True))
    one = model.sample_functions(random_state=1)
    assert one(0.3) == pytest.approx(one([0.7, 0.3])[1])


def test_draws_of_several_targets():
    gp = GPRegressor(Matern()).fit(X, np.column_stack([Y, 100 * Y[::-1] + 500 * Y]))
    values, (mean, sd) = gp.sample_functions(400, random_state=0)(NEW), gp.predict(NEW, True, latent=True)
    assert values.shape == (25, 400, 2)
    assert np.abs((values.mean(axis=1) - mean) / sd).max() < 0.25
    assert_allclose(values.std(axis=1), sd, rtol=0.2)


@pytest.mark.parametrize(("settings", "message"), [({"noise": 0}, "noise"), ({"prior": [1, 2, 3]}, "3 weights")])
def test_refusals(settings, message):
    with pytest.raises(ValueError, match=message):
        BayesianLinearModel(**settings).fit(X, Y)
