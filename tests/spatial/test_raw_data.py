"""Spatial models under default settings, on data as it comes."""

import numpy as np
import pandas as pd
import pytest
import sklearn
from numpy.testing import assert_allclose
from scipy import stats
from sklearn.model_selection import cross_val_score

from mercer import Box, BoxCoxGP, CoxProcess, GPRegressor, Interval, KernelRidge, SpatialKFold, variogram
from mercer.inference import predictive
from mercer.kernels import Coregional, Globe, Gneiting, Learn, Linear, Matern, Nonstationary, SdPrior
from mercer.kernels.spatial.globe import EARTH_RADIUS
from mercer.likelihoods import Binomial, Gamma, NegativeBinomial, Poisson, StudentT
from mercer.scores import Scorer

rng = np.random.default_rng(0)
LONLAT = rng.uniform(-60, 60, (150, 2))
HEIGHTS = np.sin(LONLAT[:, 0] / 8) + np.cos(LONLAT[:, 1] / 8) + 0.1 * rng.standard_normal(150)
SQUARE, CLUSTER = Box((0, 1), (0, 1)), rng.normal(0.5, 0.06, (100, 2))
CELLS = (np.indices((14, 14)).reshape(2, -1).T + 0.5) / 14
COUNTS = np.histogram2d(*CLUSTER.T, bins=14, range=[[0, 1]] * 2)[0].ravel()
SHOCKS = rng.standard_normal(200)


@pytest.mark.parametrize("names", [("lat", "lon"), ("decimalLatitude", "decimalLongitude"), ("LAT_DEG", "LON_DEG")])
def test_latitude_may_come_first_if_it_is_named(names):
    frame, kernel = pd.DataFrame(LONLAT[:, ::-1], columns=names), Globe(Matern(lengthscale=2000))
    named, plain = variogram(frame, HEIGHTS, lonlat=True), variogram(LONLAT, HEIGHTS, lonlat=True)
    assert_allclose(named.semivariances, plain.semivariances)
    assert_allclose(named.expected(*named.fit()), plain.expected(*plain.fit()), 1e-5)
    assert_allclose(kernel(frame), kernel(LONLAT))
    folds = SpatialKFold(lonlat=True, buffer=500)
    assert_allclose(next(folds.split(frame.assign(depth=1.0)))[0], next(folds.split(LONLAT))[0])
    with pytest.raises(ValueError, match="longitude first"):
        Globe(Matern(), columns=names)(frame)


def test_a_latitude_beyond_a_pole_is_named_by_its_row():
    X = np.vstack([LONLAT, [10, 95]])
    for use in (lambda: variogram(X, X[:, 0], lonlat=True), lambda: next(SpatialKFold(lonlat=True).split(X))):
        with pytest.raises(ValueError, match="95 at row 150"):
            use()


def test_the_variogram_on_the_globe_is_at_distances_along_it():
    kernel = Globe(Matern(lengthscale=5000))
    assert_allclose(kernel.variogram([EARTH_RADIUS * np.pi / 2]), 1 - kernel([[0, 0], [90, 0]])[0, 1])


def test_outputs_in_their_own_units_get_their_own_means_and_noises():
    x, cold = np.linspace(0, 1, 200), np.arange(200) % 5 == 0
    frame, wave = pd.DataFrame({"x": x, "what": np.where(cold, "temperature", "pressure")}), np.sin(12 * x)
    y = np.where(cold, 15 + 2 * wave + 0.2 * SHOCKS, 101_325 + 800 * wave + 200 * SHOCKS)
    gp = GPRegressor(Matern() * Coregional()).fit(frame, y)
    mean, sd = gp.predict(frame.assign(what="temperature"), return_std=True)
    assert_allclose(mean, 15 + 2 * wave, atol=0.4)
    assert_allclose(sd, 0.22, 0.35)
    assert GPRegressor(Matern() * Coregional(), noise=4.0).fit(frame, y).noise_ == 4
    ridge = KernelRidge(Matern() * Coregional()).fit(frame, y)
    assert ridge.predict(frame[cold]).mean() == pytest.approx(y[cold].mean())


@pytest.mark.parametrize("kernel", [Matern(), Matern(columns=0) * Matern(columns=1), Matern() + Linear()], ids=repr)
def test_empty_ground_does_not_inflate_the_mean(kernel):
    gp = GPRegressor(kernel, likelihood=Poisson()).fit(CELLS, COUNTS)
    assert gp.predict(CELLS).sum() == pytest.approx(100, rel=0.02)
    assert gp.predict(CELLS[:1]) < 0.1


@pytest.mark.parametrize("variance", [Learn(bounds=(1, 40)), Learn(prior=SdPrior(10))], ids=repr)
def test_bounds_or_a_prior_overrule_the_cap_on_a_variance(variance):
    assert GPRegressor(Matern(variance=variance), likelihood=Poisson()).fit(CELLS, COUNTS).kernel_.variance > 20


@pytest.mark.filterwarnings("ignore:Events cluster")
def test_kernels_that_wrap_another_act_on_a_patterns_coordinates():
    settings = {"window": SQUARE, "covariates": {"east": lambda X: X[:, 0]}}
    varying = CoxProcess(Nonstationary(Matern(), knots=3), resolution=1 / 14, **settings).fit(CLUSTER)
    moving = CoxProcess(Gneiting(Matern()), times=Interval(0, 1), resolution=[0.125, 0.125, 0.25], **settings)
    moving.fit(np.column_stack([CLUSTER, np.linspace(0, 1, 100)]))
    assert varying.kernel_.used_columns() == moving.kernel_.base.used_columns() == [0, 1]
    assert moving.kernel_.used_columns() == [0, 1, 2]
    assert_allclose([varying.expected_count(), moving.expected_count()], 100, 0.03)


@pytest.mark.parametrize("value", ["clay", np.nan])
def test_a_covariate_that_gives_no_number_is_named(value):
    with pytest.raises(ValueError, match="Covariate 'soil'"):
        CoxProcess(window=SQUARE, covariates={"soil": lambda X: np.full(len(X), value)}).fit(CLUSTER)


@pytest.mark.parametrize(
    "likelihood",
    [Poisson(), Binomial(), NegativeBinomial(dispersion=0.3), Gamma(dispersion=0.3), StudentT(dispersion=0.2)],
    ids=repr,
)
def test_many_quantiles_at_once_have_their_shares_below_them(likelihood):
    mean, sd, exposure = np.array([-3.0, 0, 2]), np.array([1, 0.5, 1e-9]), np.array([1.0, 8, 30])
    shares = np.append(np.random.default_rng(0).uniform(0.001, 0.999, 37), [0.5, 0.5])
    found = predictive.quantiles(likelihood, mean, sd, exposure, shares).T
    nodes = stats.norm.ppf((np.arange(4000) + 0.5) / 4000)[:, None, None]
    given = likelihood.distribution(mean + sd * nodes, exposure)
    short = 1 if hasattr(given.dist, "pmf") else 0
    assert (given.cdf(found).mean(axis=0) > shares[:, None] - 1e-4).all()
    assert (given.cdf(found - short).mean(axis=0) < shares[:, None] + 1e-4).all()


def test_counts_are_scored_at_their_own_exposure():
    years, scorer = np.exp(3 + SHOCKS[:150]), Scorer("log_score")
    cases = np.random.default_rng(0).poisson(years * np.exp(HEIGHTS / 4))
    gp = GPRegressor(Matern(lengthscale=20, variance=0.1), likelihood=Poisson())
    train, test = np.arange(100), np.arange(100, 150)
    with sklearn.config_context(enable_metadata_routing=True):
        settings = {"params": {"exposure": years}, "cv": [(train, test)], "scoring": scorer}
        found = cross_val_score(gp.set_fit_request(exposure=True), LONLAT, cases, **settings)
    gp.fit(LONLAT[train], cases[train], exposure=years[train])
    assert_allclose(found, gp.log_density(LONLAT[test], cases[test], exposure=years[test]).mean())
    with pytest.raises(ValueError, match="pass exposure="):
        scorer(gp, LONLAT[test], cases[test])
    gp.fit(LONLAT, cases, exposure=20)
    assert scorer(gp, LONLAT, cases) == pytest.approx(gp.log_density(LONLAT, cases, exposure=20).mean())


def test_a_given_power_keeps_the_digits_of_a_tiny_target():
    model, y = BoxCoxGP(GPRegressor(Matern()), power=2), 5 + HEIGHTS
    assert_allclose(model.fit(LONLAT, y * 1e-12).predict(LONLAT) * 1e12, model.fit(LONLAT, y).predict(LONLAT), 1e-4)
