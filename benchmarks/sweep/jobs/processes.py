"""Gaussian processes. Unless a job says otherwise: learn the parameters, then predict means and sds."""

from functools import partial

import numpy as np
import pandas as pd
from sklearn import gaussian_process as sk
from sklearn.gaussian_process import kernels as skk

import mercer
from benchmarks.data import Split
from benchmarks.sweep import data, peers
from benchmarks.sweep.judges import log_loss, rms_of_result, rmse
from benchmarks.sweep.peers import DENSE_ROWS, celerite, gpboost, predicted, sklearn, sklearn_gp, with_sd
from benchmarks.sweep.registry import SMALL, SQUARE, STEPPED, Side, job
from mercer import GPRegressor, kernels, likelihoods
from mercer.spaces import Evaluation, Gradient


def gp(kernel=None, **settings):
    return with_sd(lambda p: GPRegressor(kernel, **settings))


def means(kernel):
    """Beside a peer that gives no sds."""
    return predicted(lambda p: GPRegressor(kernel))


def matern(nu=1.5, **settings):
    return kernels.Matern(nu=nu, anisotropy="none", **settings)


def isotropic_peers(nu=1.5):
    return sklearn_gp(lambda p: 1.0 * skk.Matern(nu=nu)), gpboost(nu=nu)


def encoded(d):
    """Frames as standardised numbers, with a column for each category."""
    both = pd.get_dummies(pd.concat([d.X, d.X_test])).to_numpy(float)
    both = (both - both.mean(axis=0)) / both.std(axis=0)
    return d._replace(X=both[: len(d.y)], X_test=both[len(d.y) :])


def on_the_sphere(d):
    def directions(frame):
        lon, lat = np.radians(frame.to_numpy().T)
        return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])

    return d._replace(X=directions(d.X), X_test=directions(d.X_test))


# Tables, with a length scale for each column
per_column = sklearn_gp(lambda p: 1.0 * skk.Matern(np.full(p, np.sqrt(p)))), gpboost(cov_function="matern_ard")
job("gp-diamonds", data.diamonds, rmse, gp(), *per_column, sizes=SQUARE)
job("gp-flights", data.flights, rmse, gp(), *per_column, sizes=STEPPED, slow_from=100_000)
job("gp-wide", data.wide, rmse, gp(), *per_column, sizes=SMALL)
sklearn_frame = per_column[0].run
frame_peers = sklearn(lambda d: sklearn_frame(encoded(d)), 2_000), gpboost(encoded, cov_function="matern_ard")
job("gp-frame", data.gems, rmse, gp(), *frame_peers, sizes=SMALL)

# Maps
job("gp-clustered", data.clustered, rmse, gp(matern()), *isotropic_peers(), sizes=STEPPED, slow_from=1_000_000)
job("gp-gridded", data.gridded, rmse, gp(matern()), *isotropic_peers(), sizes=STEPPED)
job("gp-repeated", data.repeated, rmse, gp(matern()), *isotropic_peers(), sizes=STEPPED[:3])
job("gp-matern-1.2", data.clustered, rmse, gp(matern(1.2)), *isotropic_peers(1.2), sizes=SMALL)
job("gp-globe", data.storms, rmse, gp(kernels.Globe(matern())), gpboost(on_the_sphere), sizes=SMALL)
job("gp-spde", data.gridded, rmse, gp(kernels.SPDE()), *isotropic_peers(), sizes=SMALL)
job("gp-reduced-rank", data.gridded, rmse, gp(kernels.ReducedRank(n_terms=300)), *isotropic_peers())
job("gp-nonstationary", data.gridded, rmse, gp(kernels.Nonstationary(matern())), sizes=SMALL)
job("gp-varying-noise", data.gridded, rmse, gp(matern(), noise=kernels.VaryingNoise()), sizes=SMALL)

# Composite kernels, and series
two_scales = sklearn_gp(lambda p: 1.0 * skk.RBF(2.0) + 0.1 * skk.Matern(0.3, nu=0.5))
job("gp-sum", data.gridded, rmse, gp(kernels.RBF(anisotropy="none") + matern(0.5)), two_scales, sizes=SQUARE)
seasons = sklearn_gp(
    lambda p: 1.0 * skk.Matern(20) + 1.0 * skk.RBF(100) * skk.ExpSineSquared(1, 12, (0.1, 10), "fixed")
)
seasonal = kernels.Matern() + kernels.RBF() * kernels.Periodic(period=12)
job("gp-seasonal", data.series, rmse, gp(seasonal), seasons, sizes=SQUARE)
celerite_matern = celerite(lambda terms, sd, length: terms.Matern32Term(sigma=sd, rho=length), [1, 10])
job("gp-series", data.series, rmse, means(kernels.Matern()), celerite_matern)


def damped_tone(terms, sd, length, tone_variance, decay):
    return terms.Matern32Term(sigma=sd, rho=length) + terms.ComplexTerm(a=tone_variance, b=0, c=decay, d=np.pi / 6)


tone = kernels.Matern() + kernels.Matern(nu=0.5) * kernels.Cosine(period=12)
job("gp-series-composite", data.series, rmse, means(tone), celerite(damped_tone, [1, 20, 0.2, 0.01]))

# Other likelihoods
poisson, student = gp(matern(), likelihood=likelihoods.Poisson()), gp(matern(), likelihood=likelihoods.StudentT())
job("gp-poisson", data.counts(data.gridded), rmse, poisson, gpboost(likelihood="poisson"), sizes=STEPPED[:3])
outliers = data.retargeted(data.gridded, lambda y, rng: y + 0.1 * rng.standard_t(3, len(y)))
job("gp-student-t", outliers, rmse, student, gpboost(likelihood="t"), sizes=SMALL)
job(
    "gp-classifier",
    data.classes(data.movies),
    log_loss,
    predicted(lambda p: mercer.GPClassifier(kernels.RBF(anisotropy="none")), "predict_proba"),
    sklearn(predicted(lambda p: sk.GaussianProcessClassifier(1.0 * skk.RBF(np.sqrt(p))), "predict_proba"), 2_000),
    gpboost(after=lambda p: np.column_stack([1 - p[0], p[0]]), cov_function="gaussian", likelihood="bernoulli_logit"),
    sizes=SQUARE,
)
job(
    "box-cox",
    data.retargeted(data.gridded, lambda y, rng: np.exp(y)),
    rmse,
    with_sd(lambda p: mercer.BoxCoxGP(GPRegressor(matern()), power=0)),
    gpboost(lambda d: d._replace(y=np.log(d.y)), lambda p: np.exp(p[0] + p[1] ** 2 / 2)),
    sizes=SMALL,
)


def events(rows):
    """Points of a known intensity on a square, and that intensity over its mean at test places."""
    rng = np.random.default_rng(0)
    spots, places = rng.uniform(0, 2 * np.pi, (3 * rows, 2)), rng.uniform(0, 2 * np.pi, (100, 2))
    at_spots, at_places = (1 + 0.9 * np.sin(points).prod(axis=1) for points in (spots, places))
    return Split(spots[rng.uniform(0, 1.9, 3 * rows) < at_spots][:rows], None, places, at_places)


def cox(d, cells=20):
    model = mercer.CoxProcess(matern(), window=mercer.Box(*[(0, 2 * np.pi)] * 2), resolution=2 * np.pi / cells)
    return model.fit(d.X).predict(d.X_test) * (2 * np.pi) ** 2 / len(d.X)


def gpboost_cox(d, cells=20):
    tallies, edges, _ = np.histogram2d(*d.X.T, cells, [(0, 2 * np.pi)] * 2)
    centres = np.stack(np.meshgrid(*[edges[1:] - edges[1] / 2] * 2, indexing="ij"), axis=-1).reshape(-1, 2)
    model = peers.gpboost_fit(centres, tallies.ravel(), likelihood="poisson")
    return peers.gpboost_predict(model, d.X_test)[0] / tallies.mean()


job("cox", events, rmse, cox, Side("GPBoost", gpboost_cox))


def with_slopes(d):
    """Values of one smooth function at half of the rows, and slopes at the others."""
    at_values, at_slopes = np.split(d.X, 2)
    readings = [np.sin(at_values).sum(axis=1) + d.y[::2] / 50, np.cos(at_slopes) + d.y[1::2, None] / 50]
    model = mercer.FunctionalGP(kernels.RBF()).fit([Evaluation(at_values), Gradient(at_slopes)], readings)
    return model.predict(d.X_test) - np.sin(d.X_test).sum(axis=1) + d.y_test


job("functional-gp", data.gridded, rmse, with_slopes, sizes=SQUARE[:2], growth=3)


# Given parameters
def known():
    return GPRegressor(matern(lengthscale=1.0, variance=1.0), noise=0.01, trend=0.0)


def sklearn_known():
    return sk.GaussianProcessRegressor(skk.Matern(1.0) + skk.WhiteKernel(0.01), optimizer=None)


def pykrige(d):
    from pykrige import OrdinaryKriging

    model = OrdinaryKriging(*d.X.T, d.y, "spherical", {"nugget": 0.01, "psill": 1, "range": 3})
    return model.execute("points", *d.X_test.T)


kriging = gp(kernels.Spherical(lengthscale=3.0, variance=1.0), noise=0.01)
job("kriging", data.clustered, rmse, kriging, Side("PyKrige", pykrige, 5_000), sizes=SQUARE)
given = with_sd(lambda p: known()), sklearn(with_sd(lambda p: sklearn_known()), DENSE_ROWS)
job("gp-given", data.clustered, rmse, *given, sizes=SQUARE)


def asked(build, method, rows=slice(1), **options):
    """A fitted model's method on the first test row, or on others."""
    return lambda d: partial(getattr(build().fit(d.X, d.y), method), d.X_test[rows], **options)


def sklearn_leave_one_out(d):
    from scipy.linalg.lapack import dpotri

    model = sklearn_known().fit(d.X, d.y)
    return d.y - model.alpha_ / dpotri(model.L_, lower=True)[0].diagonal()


for name, source, options in [
    ("gp-one-row", data.gridded, {}),
    ("gp-one-row-sd", data.gridded, {"return_std": True}),
    ("gp-one-row-frame", data.framed(data.gridded), {}),
]:
    sides = asked(known, "predict", **options), sklearn(asked(sklearn_known, "predict", **options), 3_000)
    job(name, source, rms_of_result, *sides, sizes=(100, 3_000, 10_000))
job(
    "gp-sample",
    data.gridded,
    rms_of_result,
    asked(known, "sample", slice(None), n=100, random_state=0),
    sklearn(asked(sklearn_known, "sample_y", slice(None), n_samples=100), 3_000),
    sizes=(100, 3_000, 10_000),
)
job(
    "gp-leave-one-out",
    data.gridded,
    rms_of_result,
    lambda d: known().fit(d.X, d.y).leave_one_out()[0],
    sklearn(sklearn_leave_one_out, 3_000),
    sizes=(100, 3_000, 10_000),
)
