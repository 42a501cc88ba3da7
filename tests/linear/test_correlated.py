import numpy as np
import pandas as pd
import polars as pl
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import stats

from mercer import GPRegressor, LinearModel, MercerWarning, likelihoods, solvers
from mercer.kernels import RBF, Matern

PLACE = ["east", "north"]


def survey(rng, rows=150):
    """Errors with an exponential covariance of length 0.2, plus noise of variance 0.25."""
    data = pd.DataFrame(rng.uniform(size=(rows, 2)), columns=PLACE)
    data = data.assign(a=np.sin(9 * data.east) + 0.5 * rng.normal(size=rows), soil=rng.choice(["clay", "sand"], rows))
    errors = np.linalg.cholesky(covariance(data)) @ rng.normal(size=rows)
    return data.assign(y=1 + 2 * data.a + errors)


def covariance(data, noise=0.25):
    points = data[PLACE].to_numpy()
    return np.exp(-np.linalg.norm(points[:, None] - points, axis=2) / 0.2) + noise * np.eye(len(data))


def exponential(**given):
    return Matern(nu=0.5, columns=PLACE, anisotropy="none", **given)


def design(data):
    return np.column_stack([np.ones(len(data)), data.a, data.soil == "sand"])


@pytest.fixture(scope="module")
def data():
    return survey(np.random.default_rng(0))


def test_a_known_correlation_equals_statsmodels(data):
    model = LinearModel("y ~ a + soil", kernel=exponential(lengthscale=0.2), noise=0).fit(data)
    peer = sm.GLS(data.y.to_numpy(), design(data), covariance(data, 0)).fit()
    table = np.column_stack([peer.params, peer.bse, peer.tvalues, peer.pvalues, peer.conf_int()])
    assert_allclose(model.coefficients(), table, rtol=1e-8, atol=1e-8)
    ours = [model.sigma_unbiased_**2, model.log_likelihood_, model.aic_, model.r_squared_]
    assert_allclose(ours, [peer.scale, peer.llf, peer.aic, peer.rsquared], rtol=1e-7)
    assert_allclose(model.anova().F["a"], peer.tvalues[1] ** 2, rtol=1e-7)
    assert_allclose(model.sigma_interval(), np.sqrt(peer.ssr / stats.chi2(147).ppf([0.975, 0.025])), rtol=1e-7)


def test_a_known_covariance_gives_the_closed_form_and_its_distribution(data):
    relative = np.linspace(0.5, 2, len(data))
    model = LinearModel("y ~ a + soil", kernel=exponential(lengthscale=0.2, variance=1), noise=0.25)
    model.fit(data, relative_noise=relative)
    A, C = design(data), covariance(data, 0.25 * relative)
    inverse = np.linalg.inv(A.T @ np.linalg.solve(C, A))
    mean = A @ inverse @ A.T @ np.linalg.solve(C, data.y)
    assert_allclose(model.covariance_, inverse)
    sd = np.sqrt(C.diagonal() + np.sum(A @ inverse * A, axis=1))
    assert_allclose(model.predict(data, True, relative_noise=relative), [mean, sd])
    responses = model.distribution(data, relative_noise=relative)
    expected = stats.multivariate_normal(mean, C).logpdf(data.y)
    assert_allclose([model.log_likelihood_, responses.log_likelihood(data.y)], expected)
    doubled = model.distribution(data, sigma=2 * model.sigma_, relative_noise=relative)
    assert_allclose(doubled.log_likelihood(data.y), stats.multivariate_normal(mean, 4 * C).logpdf(data.y))
    assert_allclose(np.cov(responses.sample(20_000, random_state=0).T), C, atol=0.07)

    pair = model.distribution(data[:2].assign(east=[0, 0.1], north=0))
    both_above = 0.25 + np.arcsin(np.exp(-0.5) / 1.25) / (2 * np.pi)
    assert_allclose(np.exp(pair.log_joint_probability(lower=pair.mean)), both_above, atol=1e-4)
    assert "Fixed" in model.summary()


def test_a_learned_kernel_is_that_of_universal_kriging(data):
    model = LinearModel("y ~ a", kernel=exponential()).fit(data)
    gp = GPRegressor(exponential(), trend=["a"]).fit(data[[*PLACE, "a"]], data.y)
    assert_allclose([model.kernel_.lengthscale, model.noise_], [gp.kernel_.lengthscale, gp.noise_], rtol=0.02)
    assert_allclose(model.coefficients().estimate, gp.trend_coef_, rtol=0.01)
    assert_allclose(model.standard_errors_[1], gp.trend_se_[1], rtol=0.15)
    assert 1.05 < model.standard_errors_[0] / gp.trend_se_[0] < 2  # The intercept feels the doubt about the range.
    assert_allclose(model.aic_, 2 * 4 - 2 * model.log_likelihood_)
    assert "Matern" in model.summary()


def test_intervals_cover_where_those_of_least_squares_do_not():
    rng, covered = np.random.default_rng(0), []
    for data in (survey(rng, 100) for _ in range(40)):
        fits = (LinearModel("y ~ a", kernel=kernel).fit(data) for kernel in (exponential(), None))
        covered.append([fit.contrast("Intercept = 1, a = 2").p_value > 0.05 for fit in fits])
    ours, plain = np.mean(covered, axis=(0, 2))
    assert plain < 0.8 < 0.88 < ours


def test_the_scalable_solver_reaches_the_dense_answer():
    data, kernel = survey(np.random.default_rng(0), 1200), exponential(lengthscale=0.2, variance=1)
    dense, fast = (
        LinearModel("y ~ a + soil", kernel=kernel, noise=0.25, solver=solver).fit(data)
        for solver in (solvers.Dense(), solvers.Vecchia(neighbors=5))
    )
    assert_allclose(fast.coefficients(), dense.coefficients(), rtol=1e-5)


def test_units_frames_arrays_and_dependent_columns_do_not_matter(data):
    expected = LinearModel("y ~ a", kernel=exponential()).fit(data).coefficients().loc["a"]
    moved = data.assign(east=1e3 * data.east + 7e5, north=1e3 * data.north + 7e6, a=data.a + 1e6, y=data.y + 1e6)
    with pytest.warns(MercerWarning, match="left out"):
        twice = LinearModel("y ~ a + I(2 * a)", kernel=exponential()).fit(pl.DataFrame(moved.to_dict("list")))
    kernel, X = Matern(nu=0.5, columns=[1, 2], anisotropy="none"), data[["a", *PLACE]].to_numpy()
    from_array = LinearModel("~ x0", kernel=kernel).fit(X, data.y)
    assert_allclose([twice.coefficients().loc["a"], from_array.coefficients().loc["x0"]], [expected] * 2, rtol=1e-4)
    assert from_array.predict(X, True)[1].min() > from_array.sigma_


def test_rows_at_one_place_can_differ_in_their_columns(data):
    visits = pd.concat([data, data.assign(a=data.a + 1, y=data.y + 2.5)], ignore_index=True)
    model = LinearModel("y ~ a + soil", kernel=exponential(lengthscale=0.2, variance=1), noise=0.25).fit(visits)
    assert_allclose(model.coef_, sm.GLS(visits.y.to_numpy(), design(visits), covariance(visits)).fit().params[1:])


def test_a_factor_needs_no_columns_of_its_own(data):
    kernels = 2 * exponential(lengthscale=0.2, variance=1), exponential(lengthscale=0.2, variance=2)
    assert_allclose(*(LinearModel("y ~ a", kernel=kernel, noise=1).fit(data).covariance_ for kernel in kernels))


def test_noisy_errors_under_a_smooth_kernel_without_noise_draw_a_warning(data):
    with pytest.warns(MercerWarning, match="Leave noise out"):
        LinearModel("y ~ a", kernel=RBF(columns=PLACE, lengthscale=1), noise=0).fit(data)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"kernel": Matern()}, "say which columns"),
        ({"kernel": Matern(columns="eats")}, "Did you mean 'east'"),
        ({"kernel": Matern(columns="soil")}, "holds text"),
        ({"kernel": exponential(), "noise": -1}, "cannot be negative"),
        ({"kernel": exponential(), "robust": True}, "goes with no"),
        ({"kernel": exponential(), "likelihood": likelihoods.StudentT()}, "goes with no"),
        ({"noise": 1}, "noise goes with a kernel"),
    ],
)
def test_bad_input_is_named(data, options, message):
    with pytest.raises(ValueError, match=message):
        LinearModel("y ~ a", **options).fit(data)


def test_a_slow_trend_gets_few_degrees_of_freedom(data):
    model = LinearModel("y ~ a", kernel=exponential()).fit(data)
    level, slope = (model.f_test(name) for name in ("Intercept", "a"))
    assert level.dof[1] < 15 and 40 < slope.dof[1] <= model.dof_
    table = model.coefficients()
    assert_allclose(table.p_value, [level.pvalue, slope.pvalue])
    assert_allclose(table.upper - table.estimate, stats.t([level.dof[1], slope.dof[1]]).isf(0.025) * table.std_error)
