"""Approximate solvers, and the automatic choice among them, against the dense solver."""

import re

import numpy as np
import pytest
from reference import Cauchy, assert_close, bound, hills, layout, rms, survey

from mercer import GPRegressor, MercerWarning
from mercer.kernels import RBF, Linear, Matern, Periodic
from mercer.solvers import Dense, LowRank, StateSpace, Vecchia, WeightSpace, auto, products, refinement

pytestmark = pytest.mark.filterwarnings("error")

ROUGH = Matern(nu=0.5, lengthscale=0.3, variance=1)


@pytest.fixture
def as_if_large(monkeypatch):
    """Sends a thousand or two sites along the routes that a hundred thousand take."""
    monkeypatch.setattr(products, "FEW_SITES", 100)
    monkeypatch.setattr(refinement, "FEW_SITES", 100)
    monkeypatch.setattr(products, "_PAIRS_PER_CELL", 1)
    for name in ("_SMALL", "_MEDIUM", "_LARGE"):
        monkeypatch.setattr(auto, name, 300)


def compared(kernel, noise, solver, X, y, new, **settings):
    """The model, and its errors against the exact one: of means in predictive sds, and of latent sds."""
    gp, exact = (GPRegressor(kernel, noise=noise, solver=one, **settings).fit(X, y) for one in (solver, Dense()))
    (mean, sd), (exact_mean, exact_sd) = (one.predict(new, return_std=True, latent=True) for one in (gp, exact))
    return gp, rms((mean - exact_mean) / np.sqrt(exact_sd**2 + noise)), rms(sd / exact_sd - 1)


def readings(X, rng, sd=0.1):
    return hills(X) + sd * rng.standard_normal(len(X))


@pytest.mark.parametrize("width", [1, 2, 3])
@pytest.mark.parametrize("kind", ["gridded", "scattered", "clustered"])
def test_the_mean_is_exact_in_holes_too(kind, width, as_if_large, rng):
    points = layout(kind, 1500, width, rng)
    hole = np.linalg.norm(points - 0.5, axis=1) < 0.1 * width
    X, new = points[~hole], np.vstack([points[hole][:100], rng.uniform(-0.2, 1.2, (100, width))])
    gp, mean_error, sd_error = compared(ROUGH, 0.01, Vecchia(), X, readings(X, rng), new, trend="linear")
    assert mean_error < 0.01 and sd_error < 0.05
    assert width != 2 or ("FFT on the grid" if kind == "gridded" else "particle-mesh") in gp.summary()
    assert_close(np.concatenate([gp.predict(point[None]) for point in new[::40]]), gp.predict(new)[::40], 1e-10)
    assert_close(gp.function_(new), gp.predict(new), 1e-12)


@pytest.mark.parametrize(
    "kernel",
    [
        Cauchy(tail=1, lengthscale=0.1, variance=1),
        Matern(nu=1, lengthscale=[[0.3, 0.1], [0.1, 0.1]], variance=1),
        RBF(lengthscale=0.5, variance=1) + 0.1 * ROUGH + Linear(variance=1),
        ROUGH * Linear(columns=0, variance=2) + 0.1 * ROUGH**2,
        ROUGH * Periodic(period=0.4, lengthscale=2, variance=1, columns=1),
        ROUGH * RBF(lengthscale=[1, 0.2], variance=1),
    ],
    ids=repr,
)
def test_the_mean_is_exact_with_any_kernel_and_two_targets(kernel, as_if_large, rng):
    X, y, new = survey(900)
    assert compared(kernel, 0.01, Vecchia(), X, np.column_stack([y, 3 * y**2]), new)[1] < 0.01


def test_the_parts_of_a_sum_are_exact_too(as_if_large):
    X, y, new = survey(900)
    kernel = RBF(lengthscale=0.5, variance=1) + 0.1 * ROUGH
    gp, exact = (GPRegressor(kernel, noise=0.01, solver=one).fit(X, y) for one in (Vecchia(), Dense()))
    for part in (0, 1):
        (mean, sd), (exact_mean, exact_sd) = (one.predict(new, return_std=True, part=part) for one in (gp, exact))
        assert rms((mean - exact_mean) / exact_sd) < 0.01
        assert (sd > 0.95 * exact_sd).all()


@pytest.mark.parametrize(
    ("width", "kernel", "sd", "chosen"),
    [
        (1, ROUGH, 0.1, StateSpace),
        (2, ROUGH, 0.1, Vecchia),
        (2, RBF(lengthscale=0.3, variance=1), 1.0, LowRank),
        (3, Linear(variance=1), 0.5, WeightSpace),
        (2, Matern(lengthscale=0.5, variance=1), 1.0, (LowRank, Vecchia)),
        (8, Matern(lengthscale=2.0, variance=1), 0.1, (LowRank, Vecchia)),
    ],
    ids=str,
)
def test_the_automatic_choice_is_near_the_exact_answer(width, kernel, sd, chosen, as_if_large, rng):
    X, y, _ = survey(1500, width, sd)
    gp, mean_error, sd_error = compared(kernel, sd**2, "auto", X, y, rng.random((100, width)))
    assert isinstance(gp.solver_, chosen)
    assert mean_error < 0.01 and sd_error < 0.1


def test_sds_reach_the_exact_level_where_no_number_of_neighbours_shows_it(rng):
    (X, y, _), kernel = survey(2000, 8, 0.03), RBF(lengthscale=0.7, variance=1)
    gp, _, sd_error = compared(kernel, 1e-3, Vecchia(rank=128, prediction_neighbors=20), X, y, rng.random((200, 8)))
    reported = float(re.search(r"sds within ([\d.]+)%", gp.summary())[1]) / 100
    assert sd_error < 0.1 and 0.8 * sd_error < reported < 2 * sd_error


def test_the_automatic_choice_warns_of_sds_that_it_cannot_mend(as_if_large, monkeypatch):
    monkeypatch.setattr(auto, "approximate", lambda *_: Vecchia(prediction_neighbors=4))
    with pytest.warns(MercerWarning, match="The sds are only good to about"):
        GPRegressor(RBF(lengthscale=0.7, variance=1), noise=1e-3).fit(*survey(600, 8, 0.03)[:2])


def test_a_poor_preconditioner_still_gives_the_exact_trend():
    X, y, new = survey(600)
    kernel = RBF(lengthscale=[0.3, 0.7], variance=0.8)
    gp, exact = (GPRegressor(kernel, noise=0.01, trend="linear", solver=s).fit(X, y) for s in (Vecchia(10), Dense()))
    assert_close(gp.trend_coef_, exact.trend_coef_, 1e-7)
    assert_close(gp.predict(new), exact.predict(new), 1e-7)


def test_small_problems_are_dense():
    assert GPRegressor(ROUGH, noise=0.01).fit(*survey(500)[:2]).solver_ == Dense()


def test_a_mean_that_is_out_of_reach_is_said_to_be(as_if_large, monkeypatch):
    monkeypatch.setattr(refinement, "MOST_DIRECT_SITES", 100)
    X, y, _ = survey(800, 8, 0.02)
    with pytest.warns(MercerWarning, match="out of reach.*neighbors"):
        gp = GPRegressor(RBF(lengthscale=1, variance=1), noise=1e-3, solver=Vecchia(2)).fit(X, y)
    assert "richer approximation" in gp.summary()


@pytest.mark.parametrize("solver", [Vecchia(), Vecchia(rank=50), LowRank()], ids=str)
def test_noise_spread_over_six_decades(solver, rng):
    X, y, new = survey(1000, sd=0)
    noise, new = 10 ** rng.uniform(-6, 0, 1000), np.vstack([new, X[:50]])
    y, kernel = y + rng.normal(0, np.sqrt(noise)), Matern(lengthscale=0.3, variance=1)
    (mean, sd), (exact_mean, exact_sd) = (
        GPRegressor(kernel, trend=0, solver=one).fit(X, y, noise=noise).predict(new, return_std=True, latent=True)
        for one in (solver, Dense())
    )
    assert ((sd >= 0) & (sd <= 1)).all()
    assert rms(sd / exact_sd - 1) < 0.05 and rms((mean - exact_mean) / exact_sd) < 0.1


def test_leave_one_out_and_the_likelihood_are_near_the_exact_ones():
    X, y, _ = survey(800)
    gp, exact = (GPRegressor(ROUGH, noise=0.01, solver=one).fit(X, y) for one in (Vecchia(), Dense()))
    (mean, sd), (exact_mean, exact_sd) = gp.leave_one_out(), exact.leave_one_out()
    assert rms((mean - exact_mean) / exact_sd) < 0.02 and rms(sd / exact_sd - 1) < 0.02
    assert gp.log_marginal_likelihood_ == pytest.approx(exact.log_marginal_likelihood_, abs=1)


@pytest.mark.parametrize("solver", [Vecchia(), LowRank(48), "auto"], ids=str)
@pytest.mark.parametrize("kernel", [Cauchy(), None], ids=str)
def test_parameters_learned_approximately_are_nearly_as_likely(kernel, solver, as_if_large):
    X, y, _ = survey(600)
    gp = GPRegressor(kernel, solver=solver).fit(X, y)
    scored = GPRegressor(gp.kernel_, noise=gp.noise_, solver=Dense()).fit(X, y)
    assert scored.log_marginal_likelihood_ > GPRegressor(RBF(), solver=Dense()).fit(X, y).log_marginal_likelihood_ - 2


@pytest.mark.parametrize(
    ("large", "deflated"),
    [
        (RBF(lengthscale=20, variance=1), False),
        (RBF(lengthscale=20, variance=1e5), True),
        (Matern(lengthscale=200, variance=1e5), True),
    ],
    ids=str,
)
def test_single_precision_suffices_under_a_huge_smooth_part(large, deflated, as_if_large, monkeypatch):
    made, make = [], products.SymmetricProduct

    def recorded(*arguments, **options):
        made.append(make(*arguments, **options))
        return made[-1]

    monkeypatch.setattr(products, "SymmetricProduct", recorded)
    X, y, new = survey(1500, 6)
    assert compared(large + RBF(lengthscale=0.3, variance=0.2), 0.05, Vecchia(rank=50), X, y, new)[1] < 0.01
    assert [(one.dtype, one.features is not None) for one in made if one.keep] == [(np.float32, deflated)]


def test_deflation_keeps_the_digits_of_the_rough_part(rng):
    X, v = rng.random((3000, 3)), rng.standard_normal((3000, 1))
    kernel = bound(RBF(lengthscale=0.3) + RBF(lengthscale=10, variance=1e5), X)
    assert np.abs(products.deflated_product(kernel, X, 0) @ v - kernel(X) @ v).max() < 1e-3
