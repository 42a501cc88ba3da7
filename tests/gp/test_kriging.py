"""GPRegressor against closed forms and scikit-learn."""

import warnings

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import assert_close, kriging, rms, survey
from scipy import linalg, stats
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process import kernels as theirs

from mercer import GPRegressor, Learn
from mercer.kernels import RBF, Cosine, Matern
from mercer.solvers import Dense, LowRank, Vecchia

pytestmark = pytest.mark.filterwarnings("error")

X, y, NEW = survey(50)
KERNEL, NOISE = Matern(lengthscale=[0.3, 0.6], variance=0.8), 0.02
FULL = pytest.mark.parametrize("solver", [Dense(), Vecchia(50), Vecchia(50, rank=9), LowRank(50)], ids=str)


def fixed(**settings):
    return GPRegressor(KERNEL, **{"noise": NOISE} | settings)


def basis(*terms):
    return lambda X: np.array([X[:, term].prod(axis=1) for term in terms]).reshape(len(terms), len(X)).T


@FULL
@pytest.mark.parametrize(
    ("trend", "columns"),
    [
        (0, basis()),
        ("constant", basis([])),
        ([1], basis([], [1])),
        ("linear", basis([], [0], [1])),
        ("quadratic", basis([], [0], [1], [0, 0], [0, 1], [1, 1])),
    ],
)
def test_universal_kriging(solver, trend, columns):
    gp = fixed(trend=trend, solver=solver).fit(X, y)
    mean, covariance, coefficients, their_covariance = kriging(KERNEL, NOISE, X, y, NEW, columns)
    assert_close(gp.predict(NEW), mean, 1e-8)
    assert_close(gp.function_(NEW), mean, 1e-8)
    assert_close(gp.predict(NEW, return_std=True)[1] ** 2, covariance.diagonal() + NOISE, 1e-8)
    assert_close(gp.predict(NEW, return_std=True, noise=0.5)[1] ** 2, covariance.diagonal() + 0.5, 1e-8)
    assert_close(gp.predict(NEW, return_cov=True, latent=True)[1], covariance, 1e-7)
    assert_close(gp.predict(NEW, return_cov=True)[1], covariance + NOISE * np.eye(25), 1e-7)
    assert_close(gp.trend_coef_, coefficients, 1e-8)
    assert_close(gp.trend_se_**2, their_covariance.diagonal(), 1e-8)
    contrasts = linalg.null_space(columns(X).T) if trend else np.eye(50)
    density = stats.multivariate_normal(cov=contrasts.T @ (KERNEL(X) + NOISE * np.eye(50)) @ contrasts)
    assert gp.log_marginal_likelihood_ == pytest.approx(density.logpdf(y @ contrasts), abs=1e-6)


@pytest.mark.parametrize("trend", [5, lambda X: 5 * X[:, 0]])
def test_a_known_mean(trend):
    known = trend if callable(trend) else lambda X: trend
    expected = known(NEW) + kriging(KERNEL, NOISE, X, y - known(X), NEW, basis())[0]
    assert_close(fixed(trend=trend).fit(X, y).predict(NEW), expected, 1e-10)


def test_scikit_learn_s_optimum():
    X, y, new = survey(160)
    peer = GaussianProcessRegressor(1.0 * theirs.Matern([1, 1]) + theirs.WhiteKernel(0.1)).fit(X, y)
    gp = GPRegressor(Matern(), trend=0).fit(X, y)
    assert gp.log_marginal_likelihood_ == pytest.approx(peer.log_marginal_likelihood_value_, abs=0.01)
    assert_allclose(gp.predict(new, return_std=True), peer.predict(new, return_std=True), atol=2e-3)


@pytest.mark.parametrize("shared", [None, 0.0, NOISE])
def test_repeated_sites_with_a_noise_for_each_row(shared, rng):
    rows, noise = rng.integers(20, size=50), rng.uniform(0.01, 0.3, 50)
    gp = fixed(noise=shared, trend=0).fit(X[rows], y, noise=noise)
    peer = GaussianProcessRegressor(0.8 * theirs.Matern([0.3, 0.6]), alpha=noise + (shared or 0), optimizer=None)
    peer.fit(X[rows], y)
    assert_allclose(gp.predict(NEW, return_std=True, latent=True), peer.predict(NEW, return_std=True), 1e-8)
    assert gp.log_marginal_likelihood_ == pytest.approx(peer.log_marginal_likelihood_value_)


def test_repeats_with_unequal_noise_are_weighed_by_the_noise_that_is_learned(rng):
    rows, noise = rng.integers(50, size=400), rng.choice([1e-4, 4.0], 400)
    values = y[rows] + rng.normal(0, np.sqrt(noise + 0.01))
    gp = GPRegressor(KERNEL, noise=Learn()).fit(X[rows], values, noise=noise)
    assert_close(gp.predict(NEW), kriging(KERNEL, noise + gp.noise_, X[rows], values, NEW)[0], 1e-8)
    assert gp.noise_ == pytest.approx(0.01, rel=0.3)


@FULL
def test_leave_one_out_leaves_out_whole_sites(solver, rng):
    rows, weights = rng.integers(25, size=50), np.arange(50) % 7 > 0
    mean, sd = fixed(trend="linear", solver=solver).fit(X[rows], y, weights).leave_one_out()
    for at, row in enumerate(rows):
        others = weights & ((rows != row) | ~weights[at])
        expected = kriging(KERNEL, NOISE, X[rows][others], y[others], X[[row]], basis([], [0], [1]))
        assert_allclose([mean[at], sd[at] ** 2 - NOISE], [expected[0].item(), expected[1].item()], 1e-6)


@FULL
def test_parts_of_a_sum(solver):
    parts = RBF(lengthscale=0.5, variance=1), 0.1 * KERNEL
    gp = GPRegressor(parts[0] + parts[1], noise=NOISE, trend=0, solver=solver).fit(X, y)
    inverse = np.linalg.inv(gp.kernel(X) + NOISE * np.eye(50))
    for at, part in enumerate(parts):
        mean, covariance = gp.predict(NEW, return_cov=True, part=at)
        assert_close(mean, part(NEW, X) @ inverse @ y, 1e-7)
        assert_close(covariance, part(NEW) - part(NEW, X) @ inverse @ part(X, NEW), 1e-7)


@pytest.mark.parametrize("solver", [Dense(), Vecchia(10), LowRank(20)], ids=str)
@pytest.mark.parametrize("latent", [True, False])
def test_draws_have_the_predicted_moments(solver, latent):
    gp, new = GPRegressor(RBF(), trend="linear", solver=solver).fit(X, y), 1.5 * NEW[:6]
    mean, covariance = gp.predict(new, return_cov=True, latent=latent)
    draws, sd = gp.sample(new, 20_000, 0, latent=latent), np.sqrt(covariance.diagonal())
    assert_allclose((draws.mean(axis=0) - mean) / sd, 0, atol=0.03)
    assert_allclose((np.cov(draws.T) - covariance) / np.outer(sd, sd), 0, atol=0.04)
    assert gp.sample(new).shape == (6,)


def test_several_targets_share_a_kernel_and_keep_their_own_scales():
    X, y, new = survey(160)
    one = GPRegressor(Matern()).fit(X, y)
    mean, sd = one.predict(new, return_std=True)
    gp = GPRegressor(Matern()).fit(X, np.column_stack([y, 7 - 1e6 * y, np.full(160, 3.0)]))
    means, sds = gp.predict(new, return_std=True)
    assert_allclose((means - [0, 7, 3]) / [1, -1e6, 1], np.outer(mean, [1, 1, 0]), atol=2e-3)
    assert_allclose(sds / [1, 1e6, 1], np.outer(sd, [1, 1, 0]), atol=2e-3)
    assert gp.predict(new, return_cov=True)[1].shape == (25, 25, 3)
    assert gp.sample(new, 4).shape == (4, 25, 3) and gp.leave_one_out()[1].shape == (160, 3)
    assert GPRegressor(Matern()).fit(X, y[:, None]).predict(new).shape == (25, 1)


@pytest.mark.parametrize("solver", ["auto", Vecchia()], ids=str)
def test_update_keeps_the_parameters_and_equals_a_fit_to_all_rows(solver):
    X, y, new = survey(200)
    X[-5:] = X[:5]
    gp = GPRegressor(trend="linear", solver=solver).fit(X[:160], y[:160])
    before = repr(gp.kernel_), gp.noise_
    gp.update(X[160:199], y[160:199]).update(X[199:], y[199:])
    whole = GPRegressor(gp.kernel_, noise=gp.noise_, trend="linear", solver=solver).fit(X, y)
    assert (repr(gp.kernel_), gp.noise_) == before
    assert_allclose(gp.predict(new, return_std=True), whole.predict(new, return_std=True), 1e-6)
    assert_allclose(gp.leave_one_out(), whole.leave_one_out(), 1e-6)


def test_after_update_a_small_fit_is_surer_at_the_new_rows():
    gp = GPRegressor().fit(X[:20], y[:20])
    before, function = gp.predict(X[20:], return_std=True, latent=True), gp.function_
    assert (gp.update(X[20:], y[20:]).predict(X[20:], return_std=True, latent=True)[1] < before[1]).all()
    assert_close(function(X[20:]), before[0], 1e-12)


@pytest.mark.parametrize(("count", "fits"), [(10, 60), (30, 25)])
def test_intervals_from_few_rows_cover(count, fits, rng):
    warnings.filterwarnings("ignore", "No spatial structure")
    hits = []
    for _ in range(fits):
        points = rng.random((count + 100, 2))
        covariance = Matern(nu=2.5, lengthscale=0.4)(points) + 0.04 * np.eye(len(points))
        values = np.linalg.cholesky(covariance) @ rng.standard_normal(len(points))
        mean, sd = GPRegressor().fit(points[:count], values[:count]).predict(points[count:], return_std=True)
        hits.append(np.abs(values[count:] - mean) < 1.96 * sd)
    assert 0.915 < np.mean(hits) < 0.98


def test_a_forecast_allows_for_the_error_of_a_learned_period(rng):
    t, far = rng.uniform(0, 10, (200, 1)), np.linspace(40, 42, 20)[:, None]
    gp = GPRegressor(Cosine()).fit(t, rng.normal(np.sin(2 * np.pi * t[:, 0] / 1.3), 0.2))
    certain = GPRegressor(gp.kernel_, noise=gp.noise_).fit(t, gp.predict(t))
    sd, certain_sd = (one.predict(far, return_std=True, latent=True)[1].mean() for one in (gp, certain))
    assert sd > 3 * certain_sd


def test_the_widening_for_few_rows_fades_without_a_jump():
    X, y, new = survey(151)
    for count in (100, 149):
        fewer, more = (GPRegressor(RBF()).fit(X[:rows], y[:rows]).predict(new, True)[1] for rows in (count, count + 1))
        assert rms(fewer / more - 1) < 0.03
