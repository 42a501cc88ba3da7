"""The Laplace approximation against obvious formulas, scikit-learn, quadrature and a Markov chain."""

import numpy as np
import pytest
from scipy import optimize, stats
from sklearn.gaussian_process import GaussianProcessClassifier
from sklearn.gaussian_process import kernels as theirs

from mercer import GPClassifier, GPRegressor, solvers
from mercer.inference.coordinates import Coordinates
from mercer.inference.laplace import Laplace
from mercer.inference.likelihoods import (
    Bernoulli,
    Binomial,
    Dispersed,
    Gamma,
    Gaussian,
    NegativeBinomial,
    Poisson,
    Probit,
    StudentT,
)
from mercer.inference.responses import Responses
from mercer.inputs import as_points
from mercer.kernels import RBF, SPDE, Constant, Learn, Matern
from mercer.kernels.parameters import Clues
from mercer.solvers.sites import Sites

LIKELIHOODS = [
    Bernoulli(),
    Binomial(Probit()),
    Poisson(),
    NegativeBinomial(dispersion=0.4),
    Gamma(dispersion=0.3),
    StudentT(dispersion=0.1),
]


def simulate(likelihood, rows, width=2, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.random((rows, width))
    latent = np.sin(6 * X[:, 0]) + X[:, -1] - 0.5
    exposure = np.ones(rows) if isinstance(likelihood, Bernoulli) else rng.integers(1, 5, rows).astype(float)
    return X, likelihood.distribution(latent, exposure).rvs(random_state=rng).astype(float), exposure, latent


@pytest.mark.parametrize("likelihood", LIKELIHOODS, ids=repr)
def test_mode_variance_and_evidence_are_the_textbook_ones(likelihood):
    X, y, exposure, _ = simulate(likelihood, 40)
    kernel = Matern(lengthscale=0.4, variance=0.8)
    root = np.linalg.cholesky(kernel(X))

    def loss(white):
        slope = likelihood.derivatives(y, root @ white, exposure)[0]
        return white @ white / 2 - likelihood.log_density(y, root @ white, exposure).sum(), white - root.T @ slope

    peak = optimize.minimize(loss, np.zeros(40), jac=True, tol=1e-10)
    mode = root @ peak.x
    weights = likelihood.fisher(mode, exposure) if likelihood.additive else likelihood.derivatives(y, mode, exposure)[1]
    precision = np.eye(40) + (root.T * weights) @ root

    gp = GPRegressor(kernel, trend=0, likelihood=likelihood, correction=False).fit(X, y, exposure=exposure)
    mean, covariance = gp.predict(X, return_cov=True, latent=True)
    np.testing.assert_allclose(mean, mode, atol=1e-5)
    np.testing.assert_allclose(covariance, root @ np.linalg.solve(precision, root.T), atol=1e-5)
    assert gp.log_marginal_likelihood_ == pytest.approx(-peak.fun - np.linalg.slogdet(precision)[1] / 2, abs=1e-4)


CASES = [(one, Matern(), solvers.Dense()) for one in LIKELIHOODS] + [
    (LIKELIHOODS[3], Matern(), solvers.LowRank(12)),
    (LIKELIHOODS[3], Matern(), solvers.Vecchia(neighbors=59)),
    (LIKELIHOODS[3], SPDE(resolution=0.1), solvers.SparsePrecision()),
    (LIKELIHOODS[3], Matern(columns=[0]), solvers.StateSpace()),
]


@pytest.mark.parametrize(("likelihood", "kernel", "solver"), CASES, ids=repr)
def test_gradient_matches_differences(likelihood, kernel, solver):
    X, y, exposure, _ = simulate(likelihood, 60)
    coordinates = Coordinates(*kernel.bind(as_points(X)[1], X).guess(Clues(X, y), 1.0), 0.0)
    responses = Responses(likelihood, y, exposure, np.ones(60), np.arange(60), 1.0)
    sites = Sites(X, np.column_stack([y, np.ones(60), X[:, 1]]), 1, np.ones(60), np.ones(60))
    origin = np.zeros(coordinates.size + 1)
    laplace = Laplace(sites, np.full(60, 0.3), solver, coordinates.at(origin[:-1])[0], 0)
    dispersion, latent = likelihood.phi if isinstance(likelihood, Dispersed) else 1.0, responses.start()

    def mode(theta):
        at = coordinates.at(theta[:-1])[0], responses.with_dispersion(dispersion * np.exp(theta[-1]))
        return laplace.mode(*at, laplace.mode(*at, latent).latent)

    slopes = [(mode(-step).log_evidence - mode(step).log_evidence) / 2e-2 for step in 1e-2 * np.eye(len(origin))]
    gradient = mode(origin).derivatives()[0]
    found = np.append(coordinates.jacobian(origin[:-1]) @ gradient, gradient[-1])
    np.testing.assert_allclose(found, slopes, atol=2e-3, rtol=1e-3)


def test_a_gaussian_likelihood_gives_plain_kriging():
    X, y, _, _ = simulate(Gaussian(dispersion=0.1), 160)
    plain, through = (GPRegressor(RBF(), trend="linear", likelihood=one).fit(X, y) for one in (None, Gaussian()))
    assert through.likelihood_.dispersion == pytest.approx(plain.noise_, rel=0.01)
    assert through.log_marginal_likelihood_ == pytest.approx(plain.log_marginal_likelihood_, abs=0.01)
    np.testing.assert_allclose(through.predict(X, True), plain.predict(X, True), atol=0.01)


def test_the_classifier_agrees_with_scikit_learn():
    X, y, _, _ = simulate(Bernoulli(), 150)
    reference = GaussianProcessClassifier(1.0 * theirs.RBF(0.3)).fit(X, y)
    learned = GPClassifier(RBF(lengthscale=Learn(0.3)), trend=0).fit(X, y)
    assert learned.log_marginal_likelihood_ == pytest.approx(reference.log_marginal_likelihood_value_, abs=2e-3)

    variance, lengthscale = np.exp(reference.kernel_.theta)
    ours = GPClassifier(RBF(lengthscale=lengthscale, variance=variance), trend=0, correction=False).fit(X, y)
    mean, sd = ours.estimators_[0].predict(X + 0.01, return_std=True, latent=True)
    np.testing.assert_allclose((mean, sd**2), reference.latent_mean_and_variance(X + 0.01), atol=1e-4)
    np.testing.assert_allclose(ours.predict_proba(X + 0.01), reference.predict_proba(X + 0.01), atol=1e-3)


def test_one_count_against_quadrature():
    grid = np.linspace(-12, 8, 4001)
    density = stats.norm(-1, 1.5).pdf(grid) * stats.poisson(np.exp(grid)).pmf(1)
    gp = GPRegressor(Constant(variance=2.25), trend=-1, likelihood=Poisson()).fit([[0.0]], [1])
    assert gp.log_marginal_likelihood_ == pytest.approx(np.log(np.trapezoid(density, grid)), abs=0.03)
    assert gp.predict([[0.0]], latent=True)[0] == pytest.approx(np.average(grid, weights=density), abs=0.02)
    assert gp.predict([[0.0]])[0] == pytest.approx(np.average(np.exp(grid), weights=density), rel=0.02)


def elliptical_slices(root, log_likelihood, rng, chains=200, steps=1500):
    """Murray, Adams and MacKay (2010), with one proposal for every chain in each step. Gives the later states."""
    state = rng.standard_normal((chains, len(root))) @ root.T
    other, level, low, high, angle = np.empty_like(state), *np.empty((4, chains))
    done, kept = np.ones(chains, bool), []
    for step in range(steps):
        other[done] = rng.standard_normal((done.sum(), len(root))) @ root.T
        level[done] = log_likelihood(state[done]) + np.log(rng.random(done.sum()))
        high[done] = rng.uniform(0, 2 * np.pi, done.sum())
        low[done], angle[done] = high[done] - 2 * np.pi, high[done]
        proposal = state * np.cos(angle)[:, None] + other * np.sin(angle)[:, None]
        done = log_likelihood(proposal) > level
        state[done] = proposal[done]
        low, high = np.where(angle < 0, angle, low), np.where(angle < 0, high, angle)
        angle = rng.uniform(low, high)
        if step > steps // 3:
            kept.append(state[done])
    return np.vstack(kept)


def test_sparse_counts_against_a_markov_chain():
    rng, X = np.random.default_rng(1), np.linspace(0, 1, 40)[:, None]
    kernel = Matern(nu=0.5, lengthscale=0.15, variance=2.0)
    root = np.linalg.cholesky(kernel(X))
    y = rng.poisson(np.exp(root @ rng.standard_normal(40) - 1.5))
    assert np.mean(y == 0) > 0.6
    draws = elliptical_slices(root, lambda f: f @ y - np.exp(f - 1.5).sum(axis=1), rng) - 1.5

    gp, plain = (GPRegressor(kernel, trend=-1.5, likelihood=Poisson(), correction=on).fit(X, y) for on in (True, False))
    mean, sd = gp.predict(X, return_std=True, latent=True)
    np.testing.assert_allclose(mean, draws.mean(axis=0), atol=0.08)
    np.testing.assert_allclose(sd, draws.std(axis=0), rtol=0.1)
    total = np.exp(draws).sum(axis=1).mean()
    assert gp.predict(X).sum() == pytest.approx(total, rel=0.02)
    assert plain.predict(X).sum() > 1.2 * total


@pytest.mark.parametrize("solver", [solvers.Vecchia(), solvers.LowRank(200)], ids=repr)
@pytest.mark.parametrize("likelihood", [Poisson(), Bernoulli(), StudentT(dispersion=0.1)], ids=repr)
def test_approximate_solvers_come_close_to_the_dense_one(likelihood, solver):
    X, y, exposure, _ = simulate(likelihood, 500)
    kernel, new = Matern(lengthscale=0.3, variance=1.0), np.random.default_rng(1).random((100, 2))
    fits = (GPRegressor(kernel, likelihood=likelihood, solver=one) for one in (solver, solvers.Dense()))
    (mean, sd), (exact, exact_sd) = (one.fit(X, y, exposure=exposure).predict(new, True, latent=True) for one in fits)
    assert np.sqrt(np.mean(((mean - exact) / exact_sd) ** 2)) < 0.1
    assert np.sqrt(np.mean((sd / exact_sd - 1) ** 2)) < 0.1
