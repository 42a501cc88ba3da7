"""Back-transformed predictions against SciPy's distributions and against simulated truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats
from scipy.integrate import quad
from scipy.special import inv_boxcox
from sklearn.utils.estimator_checks import check_estimator

import mercer
from mercer import BoxCoxGP, GPRegressor
from mercer.kernels import RBF
from mercer.scores import all_scores


def simulated(rng, rows, power, noise=0.5):
    X = rng.random((rows, 1))
    return X, inv_boxcox(3 + 2 * np.sin(6 * X[:, 0]) + noise * rng.standard_normal(rows), power)


def test_a_log_target_is_lognormal(rng, tmp_path):
    X, y = simulated(rng, 80, 0)
    mercer.save(BoxCoxGP(GPRegressor(RBF()), power=0).fit(X[:75], y[:75]), tmp_path / "model")
    model, new, seen = mercer.load(tmp_path / "model"), X[75:], y[75:]
    centre, spread = GPRegressor(RBF()).fit(X[:75], np.log(y[:75])).predict(new, return_std=True)
    truth = stats.lognorm(spread, scale=np.exp(centre))
    assert_allclose(model.predict(new, return_std=True), [truth.mean(), truth.std()], 1e-6)
    assert_allclose(model.predict_interval(new, 0.9), truth.interval(0.9), 1e-6)
    assert_allclose(model.predict_quantiles(new, 0.5), truth.median(), 1e-6)
    assert_allclose(model.function_(new), centre, 1e-6)
    assert_allclose(model.sample(new, 20_000, 0, latent=False).mean(axis=0), truth.mean(), 0.03)

    # The closed form of Baran and Lerch (2015).
    z = (np.log(seen) - centre) / spread
    tails = stats.norm.cdf(z - spread) + stats.norm.cdf(spread / np.sqrt(2)) - 1
    found = all_scores(model, new, seen)
    assert -found["neg_crps"] == pytest.approx(
        np.mean(seen * (2 * stats.norm.cdf(z) - 1) - 2 * truth.mean() * tails), 1e-3
    )
    assert found["neg_log_score"] == pytest.approx(truth.logpdf(seen).mean())
    lower, upper = truth.interval(0.95)
    misses = np.maximum(lower - seen, 0) + np.maximum(seen - upper, 0)
    assert -found["neg_interval_score"] == pytest.approx(np.mean(upper - lower + 40 * misses))


def test_moments_are_those_of_the_density(rng):
    model = BoxCoxGP(GPRegressor(RBF())).fit(*simulated(rng, 60, 0.5))
    at, (mean, sd) = np.array([[0.3]]), model.predict([[0.3]], return_std=True)
    moments = [quad(lambda y, k=k: y**k * np.exp(model.log_density(at, [y])[0]), 1, 30)[0] for k in range(3)]
    assert_allclose(moments, [1, mean[0], mean[0] ** 2 + sd[0] ** 2], 1e-5)


def test_totals_are_unbiased_where_the_median_is_not(rng):
    X, y = simulated(rng, 20_600, 0, noise=1)
    model = BoxCoxGP(GPRegressor(RBF()), power=0).fit(X[:600], y[:600])
    assert model.predict(X[600:]).sum() == pytest.approx(y[600:].sum(), rel=0.12)
    assert model.predict_quantiles(X[600:], 0.5).sum() < 0.7 * y[600:].sum()


@pytest.mark.parametrize("power", [0, 0.5, 1])
def test_the_power_is_learned_in_any_units(rng, power):
    X, y = simulated(rng, 200, power, 0.3)
    model, scaled = (BoxCoxGP(GPRegressor(RBF())).fit(X, pd.Series(unit * y, name="zinc")) for unit in (1, 1e-9))
    assert model.power_ == pytest.approx(power, abs=0.15)
    assert_allclose(scaled.predict(X), 1e-9 * model.predict(X), 1e-6)
    assert "(zinc / " in model.summary()


def test_bad_input_is_named(rng):
    X, y = simulated(rng, 20, 0)
    with pytest.raises(ValueError, match=r"positive .* 0 at row 3"):
        BoxCoxGP().fit(X, y * (np.arange(20) != 3))
    with pytest.raises(ValueError, match="power must be 0 or more"):
        BoxCoxGP(power=-1).fit(X, y)
    with pytest.raises(TypeError, match="must be a GPRegressor"):
        BoxCoxGP(RBF()).fit(X, y)
    with pytest.raises(ValueError, match="levels must lie"):
        BoxCoxGP(power=0).fit(X, y).predict_quantiles(X, [5, 95])


@pytest.mark.filterwarnings("ignore::mercer.MercerWarning")
def test_scikit_learns_checks():
    check_estimator(BoxCoxGP(GPRegressor(RBF(anisotropy="none")), power=0.5), on_skip=None)
