import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import optimize, stats
from statsmodels.tools.numdiff import approx_hess

from mercer import LinearModel, MercerWarning


def test_given_parameters_define_a_normal_distribution():
    X, y = [[0.0, 1.0], [2.0, -1.0], [1.0, 1.0]], [0.5, 3.0, 2.0]
    responses = LinearModel().distribution(X, coef=[1, 0.5], intercept=1, sigma=0.1, relative_noise=[1, 4, 9])
    law = stats.norm([1.5, 2.5, 2.5], [0.1, 0.2, 0.3])
    assert responses.log_likelihood(y) == pytest.approx(law.logpdf(y).sum())
    assert_allclose(responses.probability(1.4, 2.6), law.cdf(2.6) - law.cdf(1.4))
    assert_allclose(responses.probability(lower=5), law.sf(5))
    assert_allclose(responses.probability(2, 2 + 2**-40), law.pdf(2) * 2**-40, rtol=1e-9)
    assert responses.log_joint_probability(upper=-50) == pytest.approx(law.logcdf(-50).sum())
    draws = responses.sample(20_000, random_state=0)
    assert_allclose([draws.mean(axis=0), draws.std(axis=0)], [law.mean(), law.std()], rtol=0.02)
    assert_array_equal(responses.sample(random_state=1), responses.sample(random_state=1))


def test_the_fitted_distribution_has_the_greatest_likelihood(frame):
    model = LinearModel("y ~ a + soil").fit(frame)
    assert model.distribution(frame).log_likelihood(frame.y) == pytest.approx(model.log_likelihood_)
    for change in [{"sigma": model.sigma_unbiased_}, {"coef": model.coef_ * 1.01}, {"intercept": 0}]:
        assert model.distribution(frame, **change).log_likelihood(frame.y) < model.log_likelihood_


def test_rounded_censored_and_exact_responses_match_direct_maximisation(frame):
    exact = frame.index % 3 == 0
    lower, upper = (
        np.where(exact, frame.y, np.floor(frame.y)),
        np.where(exact, frame.y, np.floor(frame.y) + 1),
    )
    lower[frame.y < -3], upper[frame.y > 2] = -np.inf, np.inf
    counts, noise = frame["size"].to_numpy(), frame.b.to_numpy()
    model = LinearModel("~ a").fit(frame, sample_weight=counts, relative_noise=noise, between=(lower, upper))

    def loss(point):
        law = stats.norm(point[0] + point[1] * frame.a, np.exp(point[2]) * np.sqrt(noise))
        return -counts @ np.log(np.where(lower == upper, law.pdf(lower), law.cdf(upper) - law.cdf(lower)))

    best = optimize.minimize(loss, [0, 1, 1], jac="3-point", tol=1e-6)
    errors = np.sqrt(np.linalg.inv(approx_hess(best.x, loss)).diagonal())
    assert_allclose([model.intercept_, *model.coef_, np.log(model.sigma_)], best.x, atol=1e-6)
    assert_allclose(model.standard_errors_, errors[:2], rtol=1e-4)
    assert_allclose(np.log(model.sigma_interval()), stats.norm(best.x[2], errors[2]).interval(0.95), rtol=1e-4)
    assert model.log_likelihood_ == pytest.approx(-best.fun)
    assert "interval for σ" in model.summary()


@pytest.mark.parametrize("width", [0, 1e-9, 2e-3, 1e-2])
def test_narrow_intervals_give_least_squares(frame, width):
    model = LinearModel("~ a + b").fit(frame, between=(frame.y - width / 2, frame.y + width / 2))
    plain = LinearModel("y ~ a + b").fit(frame)
    assert_allclose([*model.coef_, model.sigma_], [*plain.coef_, plain.sigma_], rtol=1e-5)
    assert_allclose(model.standard_errors_ / model.sigma_, plain.standard_errors_ / plain.sigma_unbiased_, rtol=1e-4)


def test_the_fit_maximises_the_models_own_probability_and_a_far_end_is_as_good_as_none(frame):
    lower, upper = np.floor(frame.y), np.where(frame.y > 0, np.inf, np.floor(frame.y) + 1)
    model = LinearModel("~ a").fit(frame, between=(lower, upper))
    assert model.distribution(frame).log_joint_probability(lower, upper) == pytest.approx(model.log_likelihood_)
    far = LinearModel("~ a").fit(frame, between=(lower, np.minimum(upper, 1e9)))
    assert_allclose(far.coefficients(), model.coefficients(), rtol=1e-5)


def test_intervals_that_determine_too_little_are_reported(frame):
    model, above = LinearModel("~ a + soil"), frame.y > 0
    for ends in [(frame.a - 1, frame.a + 1), (np.where(above, 0, -np.inf), np.where(above, np.inf, 0))]:
        with pytest.raises(ValueError, match="do not determine σ"):
            model.fit(frame, between=ends)
    with pytest.warns(MercerWarning, match="all censored"):
        model.fit(frame, between=(frame.y, np.where(frame.soil == "sand", np.inf, frame.y)))
    with pytest.raises(ValueError, match="lower end is above the upper at row 0"):
        model.fit(frame, between=(frame.y, frame.y - 1))
