"""Linear models, tests, variograms, folds and scores."""

from functools import partial

import numpy as np
from scipy import special, stats
from sklearn import linear_model, metrics
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GroupKFold

import mercer
from benchmarks.sweep import data
from benchmarks.sweep.judges import p_value, rms_of_result, rmse
from benchmarks.sweep.peers import DENSE_ROWS, gstools, numpy, sklearn, statsmodels, with_sd
from benchmarks.sweep.registry import SMALL, SQUARE, Side, job
from mercer import LinearModel, kernels, likelihoods, scores

PERMUTATIONS = 200
FORMULA = "np.log(carat) + depth + table + cut + color + clarity"


# Linear models give coefficients and their standard errors, which are what is compared.
def standard_errors(*formula, **settings):
    return lambda d: LinearModel(*formula, **settings).fit(d.X, d.y).standard_errors_


def statsmodels_errors(name, **options):
    def prepare(d):
        import statsmodels.api as sm

        X = sm.add_constant(d.X)
        return partial(lambda: getattr(sm, name)(d.y, X, hasconst=True).fit(**options).bse)

    return statsmodels(prepare)


def statsmodels_formula(d):
    from statsmodels.formula.api import ols

    return ols(f"y ~ {FORMULA}", d.X.assign(y=d.y)).fit().bse


ols = statsmodels_errors("OLS", method="qr")
job("linear", data.flights, rms_of_result, standard_errors(), ols)
job("linear-wide", data.wide, rms_of_result, standard_errors(), ols, sizes=(200, 10_000, 200_000))
job("linear-frame", data.framed(data.flights), rms_of_result, standard_errors(), ols)
job("linear-formula", data.gems, rms_of_result, standard_errors(f"~ {FORMULA}"), statsmodels(statsmodels_formula))
for name, source, likelihood, model in [
    ("logistic", data.classes(data.movies), likelihoods.Bernoulli(), "Logit"),
    ("poisson", data.counts(data.movies), likelihoods.Poisson(), "Poisson"),
]:
    peer = statsmodels_errors(model, disp=False)
    job(f"linear-{name}", source, rms_of_result, standard_errors(likelihood=likelihood), peer)


def statsmodels_one_row(d):
    import statsmodels.api as sm

    return partial(sm.OLS(d.y, sm.add_constant(d.X)).fit().predict, np.append(1, d.X_test[0])[None])


job(
    "linear-one-row",
    data.flights,
    rms_of_result,
    lambda d: partial(LinearModel().fit(d.X, d.y).predict, d.X_test[:1]),
    statsmodels(statsmodels_one_row),
    sizes=(100,),
)
bayesian = with_sd(lambda p: mercer.BayesianLinearModel()), sklearn(with_sd(lambda p: linear_model.BayesianRidge()))
job("bayesian-linear", data.movies, rmse, *bayesian)


def orthogonal_line(d):
    return mercer.MeasurementErrorModel().fit(d.X[:, :1], d.y, x_noise=0.05, y_noise=0.1).coef_


def odrpack_line(d):
    from odrpack import odr_fit

    slopes = {"jac_beta": lambda x, b: np.array([np.ones_like(x), x]), "jac_x": lambda x, b: np.full_like(x, b[1])}
    x = d.X[:, 0].copy()
    return odr_fit(lambda x, b: b[0] + b[1] * x, x, d.y, [0.1, 1], weight_x=20.0, weight_y=10.0, **slopes).beta[1]


job("measurement-error", data.diamonds, rms_of_result, orthogonal_line, Side("odrpack", odrpack_line))


# Tests, on two halves of the rows or of the columns
def kernel_test(test, axis):
    kernel = kernels.RBF(lengthscale=2.0)
    return lambda d: test(*np.split(d.X, 2, axis), kernel=kernel, n_permutations=PERMUTATIONS).pvalue


def numpy_mmd(d):
    signs = np.tile(np.repeat([1.0, -1.0], len(d.X) // 2), (PERMUTATIONS + 1, 1))
    signs[1:] = np.random.default_rng(0).permuted(signs[1:], axis=1)
    statistics = np.einsum("bi,bi->b", signs @ rbf_kernel(d.X, gamma=1 / 8), signs)
    return np.mean(statistics >= statistics[0])


def numpy_hsic(d):
    """This is many times faster than hyppo."""
    K, L = (rbf_kernel(half, gamma=1 / 8) for half in np.split(d.X, 2, axis=1))
    K -= K.mean(axis=0)
    K -= K.mean(axis=1)[:, None]
    orders = map(np.random.default_rng(0).permutation, [len(K)] * PERMUTATIONS)
    statistics = np.array([np.vdot(K, L), *(np.vdot(K, L[order].take(order, axis=1)) for order in orders)])
    return np.mean(statistics >= statistics[0])


TESTED = {"sizes": SQUARE, "growth": 2}
job("mmd-test", data.flights, p_value, kernel_test(mercer.mmd_test, 0), numpy(numpy_mmd, DENSE_ROWS), **TESTED)
hsic = kernel_test(mercer.hsic_test, 1), numpy(numpy_hsic)
job("hsic-test", data.flights, p_value, *hsic, sizes=(100, 1_000, 3_000), growth=2)

EDGES = np.linspace(0, 1.5, 16)


def gstools_variogram(d):
    from gstools import vario_estimate

    return vario_estimate(d.X.T, d.y, EDGES)[1]


def variogram(d):
    return mercer.variogram(d.X, d.y, bins=EDGES).semivariances


job("variogram", data.clustered, rms_of_result, variogram, gstools(gstools_variogram), **TESTED)


def fold_sizes(folds):
    return [len(test) for _, test in folds]


job(
    "spatial-folds",
    data.clustered,
    rms_of_result,
    lambda d: fold_sizes(mercer.SpatialKFold(5, block_size=0.3).split(d.X)),
    sklearn(lambda d: fold_sizes(GroupKFold(5).split(d.X, groups=(d.X // 0.3).astype(int) @ [1, 1000]))),
)


# Scores. No installed library has the last four, so the peer is the bare formula, which checks nothing.
def forecasts(rows):
    y, mean, logs = np.random.default_rng(0).standard_normal((3, rows))
    return y, mean, np.exp(logs / 3)


def crps(y, mean, sd):
    z = (y - mean) / sd
    return np.mean(sd * (z * (2 * special.ndtr(z) - 1) + 2 * stats.norm.pdf(z) - 1 / np.sqrt(np.pi)))


def interval_score(y, mean, sd):
    half_width = stats.norm.ppf(0.975) * sd
    return np.mean(2 * half_width + 40 * np.maximum(np.abs(y - mean) - half_width, 0))


def scored(score, arguments=3):
    return lambda d: score(*d[:arguments])


for name, theirs in {"mae": metrics.mean_absolute_error, "rmse": metrics.root_mean_squared_error}.items():
    job(f"score-{name}", forecasts, rms_of_result, scored(getattr(scores, name), 2), sklearn(scored(theirs, 2)))
for name, theirs in {
    "crps": crps,
    "interval_score": interval_score,
    "log_score": lambda y, mean, sd: -stats.norm.logpdf(y, mean, sd).mean(),
    "coverage": lambda y, mean, sd: np.mean(np.abs(y - mean) <= stats.norm.ppf(0.975) * sd),
}.items():
    ours = scored(getattr(scores, name))
    job(f"score-{name.split('_')[0]}", forecasts, rms_of_result, ours, numpy(scored(theirs)))


def scoring(scorer, build):
    return lambda d: partial(scorer, build().fit(d.X, d.y), d.X, d.y)


ours, theirs = scores.Scorer("rmse"), metrics.get_scorer("neg_root_mean_squared_error")
sides = scoring(ours, LinearModel), sklearn(scoring(theirs, linear_model.LinearRegression))
job("scorer", data.flights, rms_of_result, *sides)
every_score = scoring(lambda *given: list(scores.all_scores(*given).values()), mercer.BayesianLinearModel)
job("all-scores", data.flights, rms_of_result, every_score, sizes=SMALL)
