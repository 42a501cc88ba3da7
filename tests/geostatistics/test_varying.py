"""Length scales, variances and noise that vary; several outputs; priors and standard errors."""

import numpy as np
import pandas as pd
import pytest
from reference import assert_close
from scipy.integrate import quad

import mercer
from mercer import GPRegressor, solvers
from mercer.engine.blocks import Blocks
from mercer.engine.pairs import Pairs
from mercer.engine.tiles import Tile
from mercer.kernels import (
    RBF,
    Coregional,
    Globe,
    Gneiting,
    Learn,
    Matern,
    Nonstationary,
    RangePrior,
    SdPrior,
    VaryingNoise,
    check_kernel,
    parse,
)
from mercer.stats.scores import crps

LINE = np.sort(np.random.default_rng(0).random((300, 1)), axis=0)
SHOCKS = np.random.default_rng(1).standard_normal((2, 300))


def reloaded(model, folder):
    mercer.save(model, folder / "model")
    return mercer.load(folder / "model")


def test_point_totals_against_plain_sums():
    rng = np.random.default_rng(0)
    points = rng.random((30, 4))
    for pairs in (Tile(points, points[:7]), Blocks(points, rng.integers(0, 30, (16, 5)).astype(np.int32))):
        left, right = rng.standard_normal((2, *pairs.shape))
        assert_close(pairs.point_totals(left, right), Pairs.point_totals(pairs, left, right), 1e-12)


def test_pacioreks_formula():
    X, knots = np.random.default_rng(0).random((9, 2)), [[0, 0], [1, 0], [0.5, 1]]
    kernel = Nonstationary(RBF(lengthscale=0.4, variance=2), stretch=[0.3, 1, 3], amplitude=[2, 1, 0.5], knots=knots)
    lengths, sds = kernel.local(X)
    sums, r2 = lengths[:, None] ** 2 + lengths**2, np.sum((X[:, None] - X) ** 2, axis=2)
    assert np.ptp(lengths) > 0.1
    assert_close(kernel(X), np.outer(sds * lengths, sds * lengths) * 2 / sums * np.exp(-r2 / sums), 1e-12)
    assert check_kernel(kernel, X)
    assert check_kernel(Nonstationary(Matern(nu=None, anisotropy="full")))
    assert_close(Nonstationary(Matern())(X), Matern()(X), 1e-12)


@pytest.mark.parametrize(
    "kernel",
    [
        Nonstationary(Matern(lengthscale=30), stretch=[0.4, 1, 3], amplitude=[2, 1, 0.5], knots=3),
        Nonstationary(Globe(RBF(lengthscale=3000)), stretch=[0.4, 1, 3], amplitude=[2, 1, 0.5], knots=3),
        Gneiting(Matern(nu=2.2, lengthscale=30), timescale=20),
    ],
    ids=["plane", "globe", "time"],
)
def test_slopes_and_their_covariance_match_differences(kernel):
    X, step = 80 * np.random.default_rng(0).random((30, 2)), np.array([1e-3, 0])
    bound, along = mercer.KernelPCA(kernel).fit(X).kernel_, np.tile([1.0, 0.0], (30, 1))
    pairs, tangents = Tile(*[bound.embed(X)] * 2), Tile(*[bound.tangents(X, along)] * 2)

    def slope(at):
        return (bound(X + step, at) - bound(X - step, at)) / 2e-3

    assert_close(bound.input_derivative(pairs, tangents, True, False), slope(X), 1e-6)
    assert_close(bound.input_derivative(pairs, tangents, True, True), (slope(X + step) - slope(X - step)) / 2e-3, 1e-3)


def test_one_start_serves_every_knot():
    kernel = Nonstationary(RBF(lengthscale=0.1), stretch=Learn(2.0), amplitude=1, knots=3)
    assert mercer.KernelPCA(kernel).fit(LINE).kernel_.local(LINE)[0] == pytest.approx(0.2)


@pytest.mark.parametrize("solver", ["auto", solvers.Vecchia(20)], ids=str)
def test_a_chirp_is_learned_in_any_units(solver, tmp_path):
    truth = np.sin(40 * LINE[:, 0] ** 3)
    y = truth + 0.05 * SHOCKS[0]
    plain, gp = (GPRegressor(one, solver=solver).fit(LINE, y) for one in (Matern(), Nonstationary(Matern())))
    assert np.std(gp.predict(LINE) - truth) < 0.85 * np.std(plain.predict(LINE) - truth)
    (slow, fast), _ = reloaded(gp, tmp_path).kernel_.local([[0.1], [0.9]])
    assert slow > 4 * fast
    moved = GPRegressor(Nonstationary(Matern()), solver=solver).fit(1e4 * LINE + 7e6, 50 * y)
    assert_close(moved.predict(1e4 * LINE + 7e6), 50 * gp.predict(LINE), 1e-3)


def test_stationary_data_loses_little_to_the_freedom():
    X = np.random.default_rng(0).random((500, 2))
    y = mercer.GaussianField(Matern(lengthscale=0.2)).sample(X, random_state=0) + 0.1 * np.resize(SHOCKS, 500)
    fits = (GPRegressor(one).fit(X[:300], y[:300]) for one in (Matern(), Nonstationary(Matern())))
    plain, free = (crps(y[300:], *gp.predict(X[300:], True)) for gp in fits)
    assert free < 1.05 * plain


@pytest.mark.parametrize(("kernel", "solver"), [(None, "auto"), (Matern(), solvers.Vecchia(20))], ids=str)
def test_noise_that_grows_is_learned_and_predicted(kernel, solver, tmp_path):
    X, new = np.repeat(LINE, 2, axis=0), np.array([[0.15], [0.5], [0.85]])
    y = np.sin(6 * X[:, 0]) + 0.02 * np.exp(3 * X[:, 0]) * SHOCKS.ravel()
    gp = reloaded(GPRegressor(kernel, noise=VaryingNoise(), solver=solver).fit(X, y), tmp_path)
    noise = gp.varying_noise_.at(new)
    assert np.sqrt(noise) == pytest.approx(0.02 * np.exp(3 * new[:, 0]), rel=0.25)
    assert gp.predict(new, True)[1] ** 2 - gp.predict(new, True, latent=True)[1] ** 2 == pytest.approx(noise)
    assert gp.sample(new, 2000, 0, latent=False).std(axis=0) == pytest.approx(gp.predict(new, True)[1], rel=0.1)
    assert parse(repr(gp.varying_noise_)) == gp.varying_noise_

    gp.update(new, np.zeros(3))
    X, y = np.vstack([X, new]), np.append(y, np.zeros(3))
    told = GPRegressor(gp.kernel_, solver=solver).fit(X, y, noise=gp.varying_noise_.at(X))
    assert_close(gp.predict(new), told.predict(new), 1e-6)


def test_under_varying_noise_copies_are_weights():
    X, weights = LINE[::3], 1 + np.arange(100) % 3
    y = np.sin(6 * X[:, 0]) + 0.2 * X[:, 0] * SHOCKS[0, :100]
    gp = GPRegressor(Matern(), noise=VaryingNoise())
    weighted = np.array(gp.fit(X, y, weights).predict(X, True))
    assert_close(np.array(gp.fit(X.repeat(weights, axis=0), y.repeat(weights)).predict(X, True)), weighted, 1e-6)


def two_outputs(unit=1.0):
    """A dear output at a few sites, and a cheap one that mirrors it at many others."""
    dear = np.arange(300) % 12 == 0
    frame = pd.DataFrame({"x": LINE[:, 0], "what": np.where(dear, "dear", "cheap")})
    signal = np.sin(45 * LINE[:, 0]) + np.sin(17 * LINE[:, 0])
    return frame, np.where(dear, unit * (9 - 2 * signal + 0.05 * SHOCKS[0]), signal + 0.2 * SHOCKS[0]), 9 - 2 * signal


@pytest.mark.parametrize(("unit", "solver"), [(1, "auto"), (1e6, "auto"), (1e-6, "auto"), (1, solvers.Vecchia())])
def test_cokriging_borrows_from_the_other_output(unit, solver, tmp_path):
    frame, y, truth = two_outputs(unit)
    gp = GPRegressor(Matern() * Coregional(), noise=VaryingNoise(columns="what"), trend=["what"], solver=solver)
    gp, dear = reloaded(gp.fit(frame, y), tmp_path), frame.what == "dear"
    alone = GPRegressor(Matern(lengthscale=0.05, variance=4), noise=0.0025).fit(LINE[dear], y[dear] / unit)
    error = np.sqrt(np.mean((gp.predict(frame.assign(what="dear")) / unit - truth) ** 2))
    assert error < min(0.2, np.std(alone.predict(LINE) - truth) / 2)
    assert gp.kernel_.parts[1].correlation[0, 1] < -0.95
    assert np.sqrt(gp.varying_noise_.factors[0]) == pytest.approx(0.2, rel=0.15)
    with pytest.raises(ValueError, match="nothing of 'rare'"):
        gp.predict(frame.assign(what="rare"))


def test_cokriging_with_given_values_is_the_textbook_system():
    (frame, y, _), B, noise = two_outputs(), np.array([[4, -1.5], [-1.5, 1]]), np.array([0.01, 0.04])
    order, space = ["dear", "cheap"], Matern(lengthscale=0.05, variance=1)
    given = VaryingNoise(variance=1, factors=noise, knots=order, columns="what")
    gp = GPRegressor(space * Coregional(covariance=B, outputs=order), noise=given, trend=["what"]).fit(frame, y)
    which = (frame.what == "cheap").to_numpy(int)
    means = np.eye(2)[which]
    system = np.block([[space(LINE) * B[which][:, which] + np.diag(noise[which]), means], [means.T, np.zeros((2, 2))]])
    solved = np.linalg.solve(system, np.append(y, [0, 0]))
    assert_close(gp.predict(frame.assign(what="dear")), space(LINE) * B[0, which] @ solved[:-2] + solved[-2], 1e-8)
    assert_close(gp.trend_coef_, [solved[-1], solved[-2] - solved[-1]], 1e-8)
    assert "what[dear]" in gp.summary()
    assert check_kernel(Matern() * Coregional(), frame)


def test_penalised_complexity_priors_have_their_stated_tails():
    def mass(prior, low, high):
        return quad(lambda log: np.exp(prior(np.exp(log))), low, high)[0]

    assert mass(RangePrior(300, 0.1, dimension=3), -20, np.log(150)) == pytest.approx(0.1)
    assert mass(RangePrior(300, 0.1, dimension=3), np.log(150), 40) == pytest.approx(0.9)
    assert mass(SdPrior(2, 0.01), np.log(4), 20) == pytest.approx(0.01)


def test_priors_pull_a_fit_but_not_to_zero(tmp_path):
    X, y = LINE[::30], np.sin(9 * LINE[::30, 0]) + 0.1 * SHOCKS[0, :10]
    text = "Matern(lengthscale=Learn(prior=RangePrior({}, dimension=1)), variance=Learn(prior=SdPrior(3)))"
    fits = (GPRegressor(parse(text.format(below)), noise=Learn(prior=SdPrior(1))).fit(X, y) for below in (0.01, 3))
    weak, strong = (reloaded(gp, tmp_path) for gp in fits)
    assert strong.kernel_.lengthscale > 1.5 * weak.kernel_.lengthscale
    assert weak.noise_ > 1e-3


def test_standard_errors_match_the_spread_of_repeated_fits():
    X = 20 * np.linspace(0, 1, 150)[:, None]
    truth = Matern(lengthscale=0.5, variance=2)
    root = np.linalg.cholesky(truth(X) + 0.1 * np.eye(150))
    fits = [GPRegressor(Matern()).fit(X, y) for y in np.random.default_rng(0).standard_normal((40, 150)) @ root.T]
    values = [[gp.kernel_.variance, gp.kernel_.lengthscale[0], gp.noise_] for gp in fits]
    errors = [np.hstack(list(gp.standard_errors_.values())) for gp in fits]
    assert np.mean(errors, axis=0) == pytest.approx(np.std(values, axis=0), rel=0.3)
    assert f"noise ± {errors[0][2]:.2g}" in " ".join(fits[0].summary().split())


def test_standard_errors_at_a_bound_and_of_what_cannot_be_told_apart():
    y = np.sin(9 * LINE[:, 0]) + 0.1 * SHOCKS[0]
    kernel = RBF(lengthscale=Learn(bounds=(0.01, 0.05)), variance=Learn()) * RBF(lengthscale=9, variance=Learn())
    errors = GPRegressor(kernel).fit(LINE, y).standard_errors_
    assert np.isnan(errors["lengthscale of RBF"]).all()
    assert errors["variance of RBF 1"] == errors["variance of RBF 2"] == np.inf
    assert errors["noise"] == pytest.approx(0.01 * np.sqrt(2 / 280), rel=0.3)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Nonstationary(Matern() + RBF()), "sums and products outside"),
        (lambda: Nonstationary(Matern(), knots=0), "knots must be a count"),
        (lambda: Nonstationary(Matern(), stretch=[1, 2], knots=3)(LINE), "3 knots, but 2 values of stretch"),
        (lambda: GPRegressor(Matern() + VaryingNoise()).fit(LINE, SHOCKS[0]), "not a part of the kernel"),
        (lambda: GPRegressor(noise=VaryingNoise()).fit(LINE, SHOCKS.T), "takes one target"),
        (lambda: GPRegressor(Coregional()).fit(LINE, SHOCKS[0]), "at most 30 outputs"),
        (lambda: Coregional(covariance=[[1, 2], [2, 1]]), "positive definite"),
        (lambda: Coregional(covariance=np.eye(3))([[0], [1]]), "Name one for each row"),
        (lambda: SdPrior(1, 5), "between 0 and 1"),
    ],
)
def test_refusals(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
