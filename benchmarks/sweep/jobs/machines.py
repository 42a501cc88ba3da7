"""Kernel ridge, support vector machines, components and features: fit, then predict."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import joblib
import numpy as np
from sklearn import decomposition, kernel_approximation, kernel_ridge, svm
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics.pairwise import rbf_kernel
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline

import mercer
from benchmarks.sweep import data
from benchmarks.sweep.judges import error_rate, rms_of_result, rmse
from benchmarks.sweep.peers import DENSE_ROWS, predicted, sklearn, svms
from benchmarks.sweep.registry import SMALL, SQUARE, STEPPED, Side, job
from mercer import kernels

SCALES = np.array([0.3, 1, 3])  # of a length, in a search


def rbf(p):
    """gamma = 1/columns."""
    return kernels.RBF(lengthscale=np.sqrt(p / 2))


def ridge(p):
    return mercer.KernelRidge(rbf(p), alpha=0.1, fit_intercept=False)


def sklearn_ridge(p):
    return kernel_ridge.KernelRidge(0.1, kernel="rbf", gamma=1 / p)


def svc(p):
    return mercer.SVC(rbf(p), C=10)


def sklearn_svc(p):
    return svm.SVC(C=10, gamma=1 / p, cache_size=1000)


def pca(p):
    return mercer.KernelPCA(rbf(p), n_components=5)


def sklearn_pca(p):
    return decomposition.KernelPCA(5, kernel="rbf", gamma=1 / p)


# With given parameters
dense_ridge = sklearn(predicted(sklearn_ridge), DENSE_ROWS)
job("ridge-flights", data.flights, rmse, predicted(ridge), dense_ridge, sizes=STEPPED, slow_from=1_000_000)
job("ridge-wide", data.wide, rmse, predicted(ridge), dense_ridge, sizes=SQUARE)
job("ridge-frame", data.framed(data.diamonds), rmse, predicted(ridge), dense_ridge, sizes=SQUARE)
job("svc-flights", data.classes(data.flights), error_rate, predicted(svc), *svms("SVC", C=10), sizes=STEPPED)
job("svc-wide", data.classes(data.wide), error_rate, predicted(svc), *svms("SVC", C=10), sizes=SQUARE, growth=2)
five = data.classes(data.movies, [-1, -0.3, 0.3, 1])
job("svc-five-classes", five, error_rate, predicted(svc), *svms("SVC", C=10), sizes=SQUARE, growth=2)
svr = predicted(lambda p: mercer.SVR(rbf(p), C=1, epsilon=0.1))
job("svr-diamonds", data.diamonds, rmse, svr, *svms("SVR", C=1, epsilon=0.1), sizes=STEPPED)


def share_outside(d, predicted):
    return np.mean(predicted < 0)


one_class = predicted(lambda p: mercer.OneClassSVM(rbf(p), nu=0.1))
job(
    "one-class-svm", data.movies, share_outside, one_class, *svms("OneClassSVM", nu=0.1), sizes=STEPPED, slow_from=10**6
)


def letters(p):
    counts = TfidfVectorizer(analyzer="char", ngram_range=(1, 4), lowercase=False, use_idf=False)
    return make_pipeline(counts, svm.SVC(kernel="linear", C=1, cache_size=2000))


on_text = predicted(lambda p: mercer.SVC(kernels.Substring(), C=1))
job("svc-text", data.titles, error_rate, on_text, sklearn(predicted(letters)), sizes=SMALL, growth=2)
dense_pca = sklearn(predicted(sklearn_pca, "transform"), DENSE_ROWS)
job("kernel-pca", data.movies, rms_of_result, predicted(pca, "transform"), dense_pca, sizes=STEPPED)
job("kernel-pca-wide", data.wide, rms_of_result, predicted(pca, "transform"), dense_pca, sizes=SQUARE)


# With parameters to choose, by Mercer itself or by a search that runs on every core
def searched(build, grid):
    return predicted(lambda p: GridSearchCV(build(p), grid(p), cv=3, n_jobs=-1))


def lengths(**others):
    return lambda p: {"kernel__lengthscale": SCALES * np.sqrt(p / 2), **others}


def gammas(**others):
    return lambda p: {"gamma": 1 / (SCALES**2 * p), **others}


alphas, costs, two = {"alpha": [0.01, 0.1, 1]}, {"C": [1, 10, 100]}, data.classes(data.movies)
ridge_search = sklearn(searched(sklearn_ridge, gammas(**alphas)), DENSE_ROWS)
svc_search = sklearn(searched(sklearn_svc, gammas(**costs)))
svr_search = sklearn(searched(lambda p: svm.SVR(cache_size=1000), gammas(C=[0.3, 3, 30])))
SEARCHED = {"sizes": (100, 2_000), "growth": 2}
job("search-ridge", data.movies, rmse, searched(ridge, lengths(**alphas)), ridge_search, **SEARCHED)
job("search-svc", two, error_rate, searched(svc, lengths(**costs)), svc_search, **SEARCHED)
job("tuned-ridge", data.movies, rmse, predicted(lambda p: mercer.KernelRidge()), ridge_search, **SEARCHED)
job("tuned-svc", two, error_rate, predicted(lambda p: mercer.SVC()), svc_search, **SEARCHED)
job("tuned-svr", data.movies, rmse, predicted(lambda p: mercer.SVR()), svr_search, **SEARCHED)


# One row at a time, from a model that is already fitted
def one_row(method):
    return lambda build: lambda d: partial(getattr(build(d.X.shape[1]).fit(d.X, d.y), method), d.X_test[:1])


ONE_ROW = {"sizes": (100, 3_000)}
for name, source, ours, theirs, method in [
    ("ridge", data.flights, ridge, sklearn_ridge, "predict"),
    ("svc", two, svc, sklearn_svc, "decision_function"),
    ("svc-frame", data.framed(two), svc, sklearn_svc, "decision_function"),
    ("kernel-pca", data.movies, pca, sklearn_pca, "transform"),
]:
    job(f"{name}-one-row", source, rms_of_result, one_row(method)(ours), sklearn(one_row(method)(theirs)), **ONE_ROW)


# Features
def kernel_error(d, features):
    return np.sqrt(np.mean((features[:100] @ features[:100].T - rbf_kernel(d.X[:100])) ** 2))


def transformed(build):
    return lambda d: build(d.X.shape[1]).fit_transform(d.X)


for name, ours, theirs in [
    ("fourier", mercer.RandomFourierFeatures, kernel_approximation.RBFSampler),
    ("nystroem", mercer.NystroemFeatures, kernel_approximation.Nystroem),
]:
    job(
        f"features-{name}",
        data.flights,
        kernel_error,
        transformed(lambda p, kind=ours: kind(rbf(p), n_components=64)),
        sklearn(transformed(lambda p, kind=theirs: kind(gamma=1 / p, n_components=64, random_state=0))),
    )


# Model files
def stored(build, save, load):
    def round_trip(model, X):
        with TemporaryDirectory() as folder:
            save(model, path := Path(folder, "model.mercer"))
            return load(path).decision_function(X)

    return lambda d: partial(round_trip, build(d.X.shape[1]).fit(d.X, d.y), d.X_test[:1])


ours, theirs = stored(svc, mercer.save, mercer.load), Side("joblib", stored(sklearn_svc, joblib.dump, joblib.load))
job("save-and-load", two, rms_of_result, ours, theirs, **ONE_ROW)
