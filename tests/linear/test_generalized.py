import warnings

import numpy as np
import pytest
import statsmodels.api as sm
from numpy.testing import assert_allclose
from scipy import optimize, stats

from mercer import LinearModel, MercerWarning
from mercer.likelihoods import (
    Bernoulli,
    Binomial,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Poisson,
    Probit,
    StudentT,
)

families, links = sm.families, sm.families.links
LIKELIHOODS = [
    Bernoulli(),
    Bernoulli(Probit()),
    Binomial(),
    Binomial(Probit()),
    Poisson(),
    NegativeBinomial(dispersion=0.4),
    Gamma(dispersion=0.3),
    Gaussian(dispersion=2.0),
    StudentT(5, dispersion=2.0),
]


def simulated(likelihood, rows=300):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 2))
    exposure = np.ones(rows) if isinstance(likelihood, Bernoulli) else rng.integers(1, 6, rows).astype(float)
    latent = 0.3 + X @ [0.8, -0.4]
    return X, likelihood.distribution(latent, exposure).rvs(random_state=rng).astype(float), latent, exposure


@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
def test_each_likelihood_agrees_with_its_distribution_and_its_derivatives(likelihood):
    _, y, latent, exposure = simulated(likelihood, 100_000)
    law = likelihood.distribution(latent, exposure)
    below, here, above = (likelihood.log_density(y, latent + step, exposure) for step in (-1e-4, 0, 1e-4))
    slope, curvature = likelihood.derivatives(y, latent, exposure)
    assert_allclose(here, (law.logpmf if hasattr(law.dist, "pmf") else law.logpdf)(y), atol=1e-9)
    assert_allclose(likelihood.mean(latent, exposure), law.mean())
    assert_allclose(slope, (above - below) / 2e-4, atol=1e-5)
    assert np.mean(slope**2 / likelihood.fisher(latent, exposure)) == pytest.approx(1, abs=0.04)
    bend = (2 * here - above - below) / 1e-8
    if isinstance(likelihood, StudentT):
        assert (curvature >= bend - 1e-4).all()
    else:
        assert_allclose(curvature, bend, atol=1e-4, rtol=1e-4)


@pytest.mark.parametrize(
    ("likelihood", "family"),
    [
        (Bernoulli(), families.Binomial()),
        (Binomial(), families.Binomial()),
        (Binomial(Probit()), families.Binomial(links.Probit())),
        (Poisson(), families.Poisson()),
        (NegativeBinomial(dispersion=0.4), families.NegativeBinomial(alpha=0.4)),
        (Gamma(dispersion=0.3), families.Gamma(links.Log())),
    ],
)
def test_fits_equal_statsmodels(likelihood, family):
    X, y, _, exposure = simulated(likelihood)
    model = LinearModel(likelihood=likelihood).fit(X, y, exposure=exposure)
    if isinstance(likelihood, Binomial):
        glm, per = sm.GLM(np.column_stack([y, exposure - y]), sm.add_constant(X), family), exposure
    else:
        glm, per = sm.GLM(y, sm.add_constant(X), family, exposure=exposure), 1
    peer = glm.fit(scale=0.3 if isinstance(likelihood, Gamma) else None, tol=1e-13, tol_criterion="params")
    assert_allclose(model.coefficients().iloc[:, :3].T, [peer.params, peer.bse, peer.tvalues], rtol=1e-8)
    assert_allclose([model.log_likelihood_, model.aic_], [peer.llf, peer.aic], rtol=1e-8)
    assert_allclose(model.predict(X, exposure=exposure), peer.mu * per, rtol=1e-8)
    errors = np.sqrt(np.einsum("ij,jk,ik->i", glm.exog, peer.cov_params(), glm.exog))
    band = family.link.inverse(glm.exog @ peer.params + np.outer(stats.norm.interval(0.95), errors))
    assert_allclose(model.confidence_band(X, exposure=exposure), band * exposure, rtol=1e-8)
    assert_allclose(model.leverage(X, exposure=exposure), peer.get_hat_matrix_diag(observed=False), rtol=1e-7)
    assert_allclose(model.anova().chi_square, peer.tvalues[1:] ** 2, rtol=1e-7)


def test_robust_errors_for_counts_equal_statsmodels():
    X, y, _, exposure = simulated(NegativeBinomial(dispersion=0.4))
    model = LinearModel(likelihood=Poisson(), robust="HC0").fit(X, y, exposure=exposure)
    peer = sm.GLM(y, sm.add_constant(X), families.Poisson(), exposure=exposure).fit(cov_type="HC0", tol=1e-13)
    assert_allclose(model.standard_errors_, peer.bse, rtol=1e-8)


@pytest.mark.parametrize("kind", [NegativeBinomial, Gamma, StudentT])
def test_a_dispersion_left_out_maximises_the_likelihood(kind):
    X, y, *_ = simulated(kind(dispersion=0.5))
    model = LinearModel(likelihood=kind()).fit(X, y)

    def loss(point):
        return -kind(dispersion=np.exp(point[3])).log_density(y, point[0] + X @ point[1:3], np.ones(300)).sum()

    best = optimize.minimize(loss, np.zeros(4), jac="3-point", tol=1e-7)
    assert_allclose([model.intercept_, *model.coef_, np.log(model.likelihood_.dispersion)], best.x, atol=1e-5)
    assert model.aic_ == pytest.approx(2 * best.fun + 8)


def test_counts_that_are_not_overdispersed_give_the_poisson_fit():
    X, y, *_ = simulated(Binomial())
    with warnings.catch_warnings(action="error"):
        model = LinearModel(likelihood=NegativeBinomial()).fit(X, y)
    assert_allclose(model.coefficients(), LinearModel(likelihood=Poisson()).fit(X, y).coefficients(), rtol=1e-2)


@pytest.mark.parametrize("likelihood", [Poisson(), NegativeBinomial()])
def test_counts_from_zero_to_a_million(likelihood):
    x = np.linspace(-4, np.log(1e6), 200)
    y = np.random.default_rng(0).poisson(np.exp(x))
    with warnings.catch_warnings(action="error"):
        model = LinearModel(likelihood=likelihood).fit(x[:, None], y)
    assert model.coef_[0] == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize("likelihood", [Bernoulli(), Bernoulli(Probit()), Poisson()])
def test_separation_warns_and_stays_finite(likelihood):
    x = np.repeat([0.0, 1.0], 20)[:, None]
    with pytest.warns(MercerWarning, match="keeps rising"):
        model = LinearModel(likelihood=likelihood).fit(x, x[:, 0])
    assert np.isfinite([*model.coef_, model.log_likelihood_]).all()
    assert_allclose(model.predict(x), x[:, 0], atol=1e-8)


@pytest.mark.parametrize(
    ("likelihood", "value", "message"),
    [
        (Poisson(), -1, "count"),
        (Poisson(), 0.5, "count"),
        (Bernoulli(), 2, "0 or 1"),
        (Gamma(), 0, "positive"),
    ],
)
def test_impossible_responses_are_named(likelihood, value, message):
    with pytest.raises(ValueError, match=f"{message}.*row 2"):
        LinearModel(likelihood=likelihood).fit(np.arange(5)[:, None], [1, 1, value, 1, 1])


def test_probabilities_of_counts_include_both_ends():
    responses = LinearModel(likelihood=Poisson()).distribution([[0.0], [1.0]], coef=1.0, exposure=2)
    expected = stats.poisson([2, 2 * np.e]).pmf([[3], [4]]).sum(axis=0)
    assert_allclose(responses.probability(3, 4), expected)
