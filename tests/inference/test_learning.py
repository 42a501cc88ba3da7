"""The evidence and its gradient, and what `Learn` says about a parameter."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import Cauchy, assert_close, differences, survey
from scipy import stats
from scipy.optimize import minimize_scalar

from mercer import GPRegressor, Learn
from mercer.inference.learning import Learner
from mercer.inputs import as_points
from mercer.kernels import RBF, Constant, Linear, Matern, Periodic, Polynomial, RationalQuadratic
from mercer.models.gp.fitting import Problem
from mercer.models.observations import Merged, Observations
from mercer.solvers import Dense, LowRank, Vecchia

pytestmark = pytest.mark.filterwarnings("error")

X, y, NEW = survey(160)


def fitted(kernel, **settings):
    return GPRegressor(kernel, **settings).fit(X, y)


@pytest.mark.parametrize("solver", [Dense(), Vecchia(6), Vecchia(6, rank=8), LowRank(8)], ids=str)
@pytest.mark.parametrize(
    "kernel",
    [
        Matern(nu=None, anisotropy="full"),
        RBF(lengthscale=Learn(name="l"), columns=0) + Matern(lengthscale=Learn(name="l"), columns=1),
        (Cauchy(lengthscale=Learn(prior=stats.lognorm(1))) + Linear()) ** 2 * Periodic(period=Learn(3), columns=0),
    ],
    ids=["rotated", "tied", "with a prior"],
)
@pytest.mark.parametrize("cautious", [False, True])
def test_the_gradient_of_the_evidence(kernel, solver, cautious, rng):
    points, schema = as_points(X[rng.integers(40, size=60)])
    rows = Observations.checked(points, rng.normal(size=(60, 2)), rng.integers(3, size=60), 0.1 * rng.random(60))
    merged = Merged(rows, None)
    sites = replace(Problem(merged, schema, "linear", solver, 0).sites()[1], jitter=1e-10)
    learner = Learner(sites, merged.scatter(), schema, 1.0, None, solver, 0, cautious)
    coordinates = learner.coordinates(kernel)
    theta = rng.uniform(-0.3, 0.3, coordinates.size)
    evidence = learner.evidence(coordinates, learner.pilot(*coordinates.at(theta)))
    gradient, information = evidence(theta).derivatives()
    assert_close(gradient, differences(lambda step: evidence(theta + step).value, len(theta)), 1e-5)
    assert np.linalg.eigvalsh(information)[0] > -1e-9


def test_given_numbers_are_kept_and_the_rest_are_learned():
    gp = fitted(Matern(nu=2.5, lengthscale=0.7), noise=0.02)
    assert (gp.kernel_.nu, gp.kernel_.lengthscale, gp.noise_) == (2.5, 0.7, 0.02)
    best = minimize_scalar(
        lambda log: -fitted(Matern(nu=2.5, lengthscale=0.7, variance=np.exp(log)), noise=0.02).log_marginal_likelihood_
    )
    assert gp.log_marginal_likelihood_ == pytest.approx(-best.fun, abs=0.01)


@pytest.mark.parametrize(("anisotropy", "shape"), [("none", ()), ("axes", (2,)), ("full", (2, 2))])
def test_anisotropy_says_what_is_learned(anisotropy, shape):
    assert np.shape(fitted(RBF(anisotropy=anisotropy)).kernel_.lengthscale) == shape


@pytest.mark.parametrize("start", [1e-2, 0.1, 3, 100])
def test_a_poor_start_still_finds_the_best(start):
    best = fitted(RBF(anisotropy="none")).log_marginal_likelihood_
    assert fitted(RBF(lengthscale=Learn(start))).log_marginal_likelihood_ == pytest.approx(best, abs=0.02)


def test_bounds_hold():
    gp = fitted(RBF(lengthscale=Learn(bounds=(0.01, 0.1))), noise=Learn(bounds=(0.05, 1)))
    assert_allclose([*gp.kernel_.lengthscale, gp.noise_], [0.1, 0.1, 0.05])
    assert fitted(RBF(variance=Learn(bounds=(50, np.inf)))).kernel_.variance == pytest.approx(50)


def test_a_prior_moves_the_fit_to_the_posterior_mode():
    prior = stats.lognorm(0.1, scale=0.2)
    best = minimize_scalar(
        lambda scale: (
            -fitted(RBF(lengthscale=scale, variance=1), noise=0.01).log_marginal_likelihood_ - prior.logpdf(scale)
        ),
        bounds=(0.1, 1),
    )
    for spelling in (prior, prior.logpdf):
        gp = fitted(RBF(lengthscale=Learn(0.5, prior=spelling), variance=1), noise=0.01)
        assert gp.kernel_.lengthscale == pytest.approx(best.x, rel=0.01)


@pytest.mark.parametrize(("low", "high"), [(0.05, 0.1), (2, 3)])
def test_a_prior_that_rules_out_the_first_guess(low, high):
    scale = fitted(RBF(lengthscale=Learn(prior=stats.uniform(low, high - low)), anisotropy="none")).kernel_.lengthscale
    assert low <= scale <= high


def test_parameters_of_one_name_are_one():
    shared = Learn(0.5, name="scale")
    gp = fitted(RBF(lengthscale=shared, columns=0) * RBF(lengthscale=shared, columns=1))
    first, second = gp.kernel_.parts
    assert first.lengthscale == second.lengthscale
    assert gp.log_marginal_likelihood_ == pytest.approx(
        fitted(RBF(anisotropy="none")).log_marginal_likelihood_, abs=0.01
    )
    assert second.variance == 1


def test_a_tie_keeps_the_bounds_of_each_use():
    first, second = Learn(0.1, name="scale"), Learn(0.1, bounds=(0.05, 0.15), name="scale")
    gp = fitted(RBF(lengthscale=first, columns=0) * RBF(lengthscale=second, columns=1))
    assert gp.kernel_.parts[1].lengthscale == pytest.approx(0.15)


def test_a_tie_between_shapes_is_refused():
    with pytest.raises(ValueError, match=r"'l' ties .* shapes differ"):
        fitted(RBF(lengthscale=Learn([1, 1], name="l")) + RBF(lengthscale=Learn(1, name="l")))


def test_a_rotation_and_a_smoothness_are_recovered(rng):
    points, L = rng.random((500, 2)), np.array([[0.2, 0.12], [0.12, 0.2]])
    values = np.linalg.cholesky(Matern(nu=1, lengthscale=L)(points)) @ rng.standard_normal(500)
    kernel = GPRegressor(Matern(nu=None, anisotropy="full"), noise=0).fit(points, values).kernel_
    assert kernel.nu == pytest.approx(1, abs=0.2)
    assert_close(kernel.lengthscale / kernel.lengthscale[0, 0], L / L[0, 0], 0.15)


@pytest.mark.parametrize("period", [0.9, 7.0, 24.0])
def test_a_period_that_is_left_out_is_found(period, rng):
    t = rng.uniform(0, 100, (280, 1))
    values = np.exp(np.sin(2 * np.pi * t[:, 0] / period)) + t[:, 0] / 50 + 0.1 * rng.standard_normal(280)
    assert GPRegressor(Periodic() + RBF()).fit(t, values).kernel_.parts[0].period == pytest.approx(period, rel=0.01)


@pytest.mark.parametrize(
    "kernel", [RationalQuadratic(), Cauchy(), RBF() ** 2, Polynomial(degree=6), Constant() * RBF() + Linear()], ids=repr
)
def test_each_kind_of_kernel_finds_the_noise(kernel):
    assert fitted(kernel).noise_ == pytest.approx(0.01, rel=0.3)


def test_the_default_kernel_grows_to_suit_the_data(rng):
    t = rng.uniform(0, 1, (290, 1))

    def grown(kernel, sd):
        values = np.linalg.cholesky(kernel(t) + sd**2 * np.eye(290)) @ rng.standard_normal(290)
        return list(GPRegressor().fit(t, values).kernel_.leaves())

    assert [getattr(leaf, "nu", np.inf) for leaf in grown(Matern(nu=0.5, lengthscale=0.2), 0.01)] == [0.5]
    assert [type(leaf) for leaf in grown(RBF(lengthscale=0.1), 0.01)] == [RBF]
    assert len(grown(RBF(lengthscale=0.2) + 0.01 * RBF(lengthscale=0.01), 0.01)) == 2
