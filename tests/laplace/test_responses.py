"""`GPRegressor` with a likelihood, as a user meets it."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import mercer
from mercer import GPRegressor, LinearModel, solvers
from mercer.kernels import SPDE, Constant, Matern
from mercer.likelihoods import Bernoulli, Binomial, Gamma, NegativeBinomial, Poisson, StudentT
from mercer.spaces import Gradient

KERNEL = Matern(lengthscale=0.3, variance=1.0)
rng = np.random.default_rng(0)
X = rng.random((300, 2))
LATENT = np.sin(6 * X[:, 0]) + X[:, 1]
COUNTS = rng.poisson(np.exp(LATENT))
FITTED = [Binomial(), Poisson(), NegativeBinomial(dispersion=0.3), Gamma(dispersion=0.3), StudentT(dispersion=0.05)]


def rms(errors):
    return np.sqrt(np.mean(errors**2))


@pytest.mark.parametrize("truth", FITTED, ids=repr)
def test_the_field_and_the_dispersion_are_recovered(truth):
    y = truth.distribution(LATENT, np.full(300, 6.0)).rvs(random_state=0)
    gp = GPRegressor(Matern(), likelihood=type(truth)()).fit(X, y, exposure=6)
    low, high = gp.predict_interval(X, latent=True)
    assert rms(gp.function_(X) - LATENT) < 0.2
    assert np.mean((low < LATENT) & (high > LATENT)) > 0.85
    if hasattr(truth, "phi"):
        assert abs(gp.likelihood_.dispersion - truth.phi) < 3 * gp.standard_errors_["dispersion"] < truth.phi


@pytest.mark.parametrize("likelihood", [*FITTED[:-1], replace(FITTED[-1], dof=8)], ids=repr)
def test_moments_quantiles_and_densities_are_those_of_draws(likelihood):
    y = likelihood.distribution(LATENT[:30], np.full(30, 6.0)).rvs(random_state=0)
    gp, new = GPRegressor(KERNEL, likelihood=likelihood).fit(X[:30], y, exposure=6), X[30:33]
    exposure = np.array([2.0, 9, 400])
    draws = gp.sample(new, 100_000, 0, latent=False, exposure=exposure)
    mean, sd = gp.predict(new, return_std=True, exposure=exposure)
    np.testing.assert_allclose(mean / sd, draws.mean(axis=0) / sd, atol=0.02)
    np.testing.assert_allclose(sd, draws.std(axis=0), rtol=0.04)
    for end, share in zip(gp.predict_interval(new, 0.8, exposure=exposure), (0.1, 0.9), strict=True):
        assert (np.mean(draws < end, axis=0) < share + 0.015).all()
        assert (np.mean(draws <= end, axis=0) > share - 0.015).all()
    densities = np.exp(likelihood.log_density(draws[0], gp.sample(new, 100_000, 1), exposure)).mean(axis=0)
    np.testing.assert_allclose(np.exp(gp.log_density(new, draws[0], exposure=exposure)), densities, rtol=0.05)


def test_gaussian_intervals_and_densities():
    gp = GPRegressor(KERNEL, noise=0.1).fit(X[:30], LATENT[:30])
    normal = stats.norm(*gp.predict(X, return_std=True))
    np.testing.assert_allclose(gp.predict_interval(X, 0.9), normal.interval(0.9))
    np.testing.assert_allclose(gp.log_density(X, LATENT), normal.logpdf(LATENT))


def test_without_a_field_it_is_the_generalised_linear_model():
    gp = GPRegressor(Constant(variance=1e-12), trend="linear", likelihood=Poisson(), correction=False).fit(X, COUNTS)
    glm = LinearModel(likelihood=Poisson()).fit(X, COUNTS)
    np.testing.assert_allclose(gp.trend_coef_, [glm.intercept_, *glm.coef_], atol=1e-6)


def test_the_unit_of_exposure_only_shifts_the_latent_value():
    in_km, in_m = (GPRegressor(likelihood=Poisson()).fit(X * by, COUNTS, exposure=by**2) for by in (1, 1000))
    np.testing.assert_allclose(in_km.function_(X) - in_m.function_(X * 1000), np.log(1e6), atol=1e-3)
    assert in_m.predict(X * 1000, exposure=1e6).sum() == pytest.approx(COUNTS.sum(), rel=0.005)


def test_weights_repeats_and_exposure_are_alike():
    times = np.arange(60) % 3
    weighted = GPRegressor(KERNEL, likelihood=Poisson()).fit(X[:60], COUNTS[:60], times)
    repeated = GPRegressor(KERNEL, likelihood=Poisson()).fit(X[:60].repeat(times, 0), COUNTS[:60].repeat(times))
    kept = np.flatnonzero(times)
    summed = GPRegressor(KERNEL, likelihood=Poisson()).fit(X[kept], (COUNTS[:60] * times)[kept], exposure=times[kept])
    np.testing.assert_allclose(weighted.predict(X, True), repeated.predict(X, True))
    np.testing.assert_allclose(weighted.predict(X, True), summed.predict(X, True), rtol=5e-3)


def test_leave_one_out_is_near_a_refit():
    model = GPRegressor(KERNEL, likelihood=Poisson())
    left_out = np.array(model.fit(X[:100], COUNTS[:100], exposure=2).leave_one_out())[:, 0]
    refitted = model.fit(X[1:100], COUNTS[1:100], exposure=2).predict(X[:1], True, exposure=2)
    np.testing.assert_allclose(left_out, np.ravel(refitted), rtol=0.03)


@pytest.mark.parametrize("unit", [1.0, 1e-6])
def test_outliers_barely_move_a_student_fit(unit):
    y = LATENT + 0.1 * np.random.default_rng(1).standard_normal(300) + 30 * (np.arange(300) % 20 == 0)
    gp = GPRegressor(Matern(), likelihood=StudentT()).fit(X, unit * y)
    assert rms(gp.predict(X) / unit - LATENT) < 0.06


@pytest.mark.parametrize("solver", ["auto", solvers.Vecchia()], ids=str)
def test_counts_from_nothing_to_a_million(solver):
    y = np.random.default_rng(2).poisson(np.exp(20 * X[:, 0] - 6 + 0.5 * LATENT))
    gp = GPRegressor(Matern(), likelihood=Poisson(), solver=solver).fit(X, y)
    assert y.min() == 0 and y.max() > 1e6 and np.isfinite(gp.log_marginal_likelihood_)
    assert rms((gp.predict(X) - y) / np.sqrt(y + 1)) < 1.5


def test_an_spde_field_of_counts():
    gp = GPRegressor(SPDE(resolution=0.07), likelihood=Poisson()).fit(X, COUNTS)
    assert gp.solver_ == solvers.SparsePrecision()
    assert rms(gp.function_(X) - LATENT) < 0.3
    assert gp.predict(X).sum() == pytest.approx(COUNTS.sum(), rel=0.01)


def test_many_rows_by_default():
    rng = np.random.default_rng(3)
    many = rng.random((3000, 2))
    latent = np.sin(6 * many[:, 0]) * np.cos(5 * many[:, 1]) - 1
    y = rng.poisson(np.exp(latent))
    gp = GPRegressor(Matern(anisotropy="none"), likelihood=Poisson()).fit(many, y)
    assert not gp.solver_.exact
    assert rms(gp.function_(many) - latent) < 0.2
    assert gp.predict(many).sum() == pytest.approx(y.sum(), rel=0.01)


def test_a_saved_model_predicts_the_same(tmp_path):
    frame = pd.DataFrame(X, columns=["x", "elev"])
    gp = GPRegressor(trend=["elev"], likelihood=NegativeBinomial()).fit(frame[:80], COUNTS[:80])
    mercer.save(gp, tmp_path / "counts.mercer")
    loaded = mercer.load(tmp_path / "counts.mercer")
    np.testing.assert_allclose(loaded.predict(frame, True), gp.predict(frame, True))
    assert loaded.summary() == gp.summary()
    assert "NegativeBinomial(dispersion=" in gp.summary()


def test_functionals_and_drawn_functions_are_of_the_latent_value():
    gp, new = GPRegressor(KERNEL, likelihood=Poisson()).fit(X[:50], COUNTS[:50]), X[50:53]
    slopes = (gp.predict(np.add(new, [1e-5, 0]), latent=True) - gp.predict(new, latent=True)) / 1e-5
    np.testing.assert_allclose(gp.predict(Gradient(new), latent=True)[:, 0], slopes, atol=1e-2)
    draws, (mean, sd) = gp.sample_functions(500, 0)(new), gp.predict(new, True, latent=True)
    np.testing.assert_allclose((draws.mean(axis=1), draws.std(axis=1)), (mean, sd), atol=0.08)


@pytest.mark.parametrize(
    ("likelihood", "y", "extra", "message"),
    [
        (Poisson(), [1, 2, -1, 0], {}, "whole count.*-1 at row 2"),
        (Poisson(), [1, 2.5, 1, 0], {}, "whole count.*2.5 at row 1"),
        (Poisson(), [1, 2, 1, 0], {"exposure": [1, 1, 1, 0]}, "exposure must be positive.*row 3"),
        (Poisson(), [1, 2, 1, 0], {"noise": 1.0}, "noise is for Gaussian data"),
        (Poisson(), np.ones((4, 2)), {}, "one column"),
        (Poisson(), [0, 0, 0, 0], {}, "no finite estimate"),
        (Bernoulli(), [1, 1, 1, 1], {}, "no finite estimate"),
        (Binomial(), [1, 4, 1, 0], {"exposure": 3}, "successes.*4 at row 1"),
        (Gamma(), [1, 2, 1, 0], {}, "positive.*row 3"),
        (None, [1, 2, 1, 0], {"exposure": 2}, "goes with a likelihood"),
        ("poisson", [1, 2, 1, 0], {}, r"such as Poisson\(\)"),
    ],
)
def test_bad_input_is_named(likelihood, y, extra, message):
    with pytest.raises((ValueError, TypeError), match=message):
        GPRegressor(likelihood=likelihood).fit(X[:4], y, **extra)


def test_no_events_under_a_known_mean_lower_the_rate():
    gp = GPRegressor(KERNEL, trend=0, likelihood=Poisson()).fit(X[:50], np.zeros(50))
    assert (gp.predict(X[:50]) < 0.5).all()


def test_what_needs_gaussian_data_says_so():
    gp = GPRegressor(KERNEL, likelihood=Poisson()).fit(X[:30], COUNTS[:30])
    for call in (lambda: gp.update(X, COUNTS), lambda: gp.predict(X, return_cov=True), lambda: gp.predict(Gradient(X))):
        with pytest.raises(ValueError, match="not available under a likelihood"):
            call()
    assert gp.set_params(likelihood=None).fit(X[:30], COUNTS[:30]).likelihood_ is None


def test_one_large_count_among_zeros_gives_finite_means():
    gp = GPRegressor(likelihood=Poisson()).fit(X[:150], 50 * (np.arange(150) == 5))
    assert gp.predict(X[:150]).sum() == pytest.approx(50, rel=0.05)
    assert gp.predict(X[150:]).max() < 50
