"""Every exported kernel in every estimator that it suits, against plain algebra on the fitted kernel's matrix."""

import inspect
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from reference import assert_close
from sklearn import svm

import mercer
from mercer import kernels as k
from mercer.models.base import Estimator
from mercer.spaces import Evaluation

ROWS, SEEN = 40, 32
RNG = np.random.default_rng(0)
CAUSE = RNG.uniform(0.05, 0.95, ROWS)
"""Every kind of point is made from this, and so is the target."""
Y = (2 * CAUSE + np.sin(6 * CAUSE) / 4 + 0.05 * RNG.standard_normal(ROWS))[:SEEN]

LINE = CAUSE[:, None]
PLANE = np.column_stack([CAUSE, RNG.uniform(0.05, 0.95, ROWS)])
TEXTS = ["".join(RNG.choice(list("ab"), 24, p=[one, 1 - one])) for one in CAUSE]
WORDS = [[{"a": "up", "b": "down"}[letter] for letter in text[: 12 + at % 9]] for at, text in enumerate(TEXTS)]
SAMPLES = [RNG.normal(4 * one, size=10 + at) for at, one in enumerate(CAUSE)]
HISTOGRAMS = np.array([np.histogram(one, np.arange(-1, 6, 2))[0] for one in SAMPLES])
IMAGES = CAUSE[:, None, None] * np.eye(6) + 0.05 * RNG.standard_normal((ROWS, 6, 6))
FRAME = pd.DataFrame({"size": CAUSE, "grade": np.where(CAUSE > 0.5, "high", "low"), "note": TEXTS})


def waves(X):
    return np.hstack([X, np.sin(6 * X)])


def letter_counts(texts):
    return np.array([[text.count("a"), text.count("ab")] for text in texts])


CASES = [
    (k.RBF(), PLANE),
    (k.Matern(), PLANE),
    (k.RationalQuadratic(), PLANE),
    (k.Periodic(period=2), LINE),
    (k.Linear() + k.Constant(), PLANE),
    (k.Polynomial(), PLANE),
    (k.Matern(columns=0) ** 2 * k.RBF(columns=1), PLANE),
    (k.Brownian(), LINE),
    (k.BrownianBridge(), LINE),
    (k.PowerVariogram(), PLANE),
    (k.ThinPlate(), PLANE),
    (k.Spherical(), PLANE),
    (k.Wendland(), PLANE),
    (k.Laplacian(), PLANE),
    (k.ArcCosine(), PLANE),
    (k.ArcSine(), PLANE),
    (k.Cosine(period=3), LINE),
    (k.FourierSeries([0, 1, 6]), LINE),
    (k.SpectralMixture(1), LINE),
    (k.Feature(waves), LINE),
    (k.Feature(letter_counts), TEXTS),
    (k.Pullback(k.Matern(), waves), LINE),
    (k.Pullback(k.RBF(), letter_counts), TEXTS),
    (k.Normalized(k.Polynomial()), PLANE),
    (k.Normalized(k.MeanEmbedding()), SAMPLES),
    (k.Precomputed(k.Matern()(PLANE)), np.arange(ROWS)[:, None]),
    (k.SPDE(domain=mercer.Interval(0, 1), resolution=0.05), LINE),
    (k.ReducedRank(domain=mercer.Interval(0, 1), n_terms=16), LINE),
    (k.ManifoldMatern(domain=mercer.Circle(2), n_terms=15), LINE),
    (k.Heat(domain=mercer.Circle(2), n_terms=15), LINE),
    (k.Globe(k.Matern()), PLANE * [200, 60]),
    (k.Gneiting(k.Matern()), PLANE),
    (k.Nonstationary(k.Matern()), PLANE),
    (k.Matern(columns="size") * k.Coregional(columns="grade"), FRAME[["size", "grade"]]),
    (k.Categorical(), np.floor(PLANE * [6, 3])),
    (k.Substring(), TEXTS),
    (k.Subsequence(decay=None), WORDS),
    (k.MeanEmbedding(), SAMPLES),
    (k.ChiSquared(), HISTOGRAMS),
    (k.Patch(), IMAGES),
    (k.Matern() * k.Categorical(columns="grade") + k.Substring(columns="note"), FRAME),
]
# Any other exported kernel is run as it comes, on two columns of numbers.
COVERED = {type(one) for kernel, _ in CASES for one in (kernel, *kernel.get_params().values())}
EXPORTED = [one for name in k.__all__ if inspect.isclass(one := getattr(k, name)) and issubclass(one, k.Kernel)]
CASES += [(kind(), PLANE) for kind in EXPORTED if kind not in {*COVERED, k.VaryingNoise, k.Kernel, k.Radial}]
each_case = pytest.mark.parametrize(
    ("kernel", "X"), CASES, ids=["-".join(type(leaf).__name__ for leaf in kernel.leaves()) for kernel, _ in CASES]
)


def reloaded(model, folder):
    mercer.save(model, folder / "model")
    return mercer.load(folder / "model", supply=[waves, letter_counts])


def matrices(model, X):
    """Among the training points, and from the others to them."""
    return model.kernel_(X[:SEEN]), model.kernel_(X[SEEN:], X[:SEEN])


def test_every_estimator_that_takes_a_kernel_is_run_here():
    exported = [one for name in mercer.__all__ if inspect.isclass(one := getattr(mercer, name))]
    found = {one for one in exported if issubclass(one, Estimator) and "kernel" in inspect.signature(one).parameters}
    source = Path(__file__).read_text(encoding="utf-8")
    assert [one for one in found if f"mercer.{one.__name__}" not in source] == []


@each_case
def test_gaussian_process(kernel, X, tmp_path):
    gp = mercer.GPRegressor(kernel, noise=mercer.Learn(), trend=0).fit(X[:SEEN], Y)
    K, cross = matrices(gp, X)
    weights = np.linalg.solve(K + max(gp.noise_, gp.jitter_) * np.eye(SEEN), cross.T).T
    mean, sd = reloaded(gp, tmp_path).predict(X[SEEN:], return_std=True, latent=True)
    assert_close(mean, weights @ Y, 1e-6)
    # The sd also allows for the parameters having been learned.
    assert (sd**2 > 0.999 * (gp.kernel_.diag(X[SEEN:]) - np.sum(weights * cross, axis=1))).all()
    assert gp.score(X[:SEEN], Y) > 0.6


@each_case
def test_conditioning_and_generalised_least_squares(kernel, X):
    fixed = mercer.KernelPCA(kernel).fit(X[:SEEN])
    K, cross = matrices(fixed, X)
    precision = np.linalg.inv(K + 0.1 * np.eye(SEEN))
    given = mercer.GPRegressor(fixed.kernel_, noise=0.1, trend=0).fit(X[:20], Y[:20])
    both = given.condition(Evaluation(X[20:SEEN]), Y[20:], noise=0.1)
    assert isinstance(both, mercer.FunctionalGP)
    assert_close(both.predict(X[SEEN:]), cross @ precision @ Y, 1e-6)

    if isinstance(X, np.ndarray) and X.ndim == 2:  # the columns are the covariates too
        design = np.column_stack([np.ones(SEEN), X[:SEEN]])
        expected = design @ np.linalg.pinv(design.T @ precision @ design) @ design.T @ precision @ Y
        linear = mercer.LinearModel(kernel=fixed.kernel_, noise=0.1).fit(X[:SEEN], Y)
        assert_close(linear.intercept_ + X[:SEEN] @ linear.coef_, expected, 1e-6)


@pytest.mark.parametrize("kernel", [kernel for kernel, X in CASES if X is LINE], ids=repr)
def test_cox_process(kernel):
    cox = mercer.CoxProcess(kernel, window=mercer.Interval(0, 1), resolution=0.1).fit(CAUSE**2)
    assert cox.expected_count() == pytest.approx(ROWS, rel=0.1)


@each_case
def test_gaussian_process_classifier(kernel, X, tmp_path):
    labels = np.median(Y) < Y
    classifier = mercer.GPClassifier(kernel, trend=0).fit(X[:SEEN], labels)
    chances = classifier.predict_proba(X)
    assert_close(reloaded(classifier, tmp_path).predict_proba(X), chances, 1e-9)
    assert chances[:SEEN, 1][labels].mean() > chances[:SEEN, 1][~labels].mean() + 0.1


@each_case
def test_kernel_ridge(kernel, X, tmp_path):
    ridge = mercer.KernelRidge(kernel, fit_intercept=False).fit(X[:SEEN], Y)
    K, cross = matrices(ridge, X)
    expected = cross @ np.linalg.solve(K + ridge.alpha_ * np.eye(SEEN), Y)
    assert_close(reloaded(ridge, tmp_path).predict(X[SEEN:]), expected, 1e-6)
    assert_close(ridge.function_(X[SEEN:]), expected, 1e-6)


@each_case
def test_support_vector_machines(kernel, X, tmp_path):
    fixed = {"kernel": "precomputed", "tol": 1e-9}
    for ours, theirs, y, method in [
        (mercer.SVC(kernel, C=0.7, tol=1e-7), svm.SVC(C=0.7, **fixed), Y > 1, "decision_function"),
        (mercer.SVR(kernel, C=0.7, epsilon=0.1, tol=1e-7), svm.SVR(C=0.7, **fixed), Y, "predict"),
        (mercer.OneClassSVM(kernel, nu=0.3, tol=1e-7), svm.OneClassSVM(nu=0.3, **fixed), None, "score_samples"),
    ]:
        K, cross = matrices(ours.fit(X[:SEEN], y), X)
        found, expected = getattr(reloaded(ours, tmp_path), method)(X[SEEN:]), getattr(theirs.fit(K, y), method)(cross)
        # Where every coefficient is at a bound, the intercept is not unique.
        assert np.ptp(found - expected) < 1e-3 * max(np.abs(expected).max(), 1)


@each_case
def test_components_and_features(kernel, X, tmp_path):
    pca = mercer.KernelPCA(kernel, n_components=1).fit(X[:SEEN])
    (K, cross), centring = matrices(pca, X), np.eye(SEEN) - 1 / SEEN
    values, vectors = np.linalg.eigh(centring @ K @ centring)
    expected = (cross - K.mean(axis=0)) @ vectors[:, -1:] / np.sqrt(values[-1])
    assert_close(np.abs(reloaded(pca, tmp_path).transform(X[SEEN:])), np.abs(expected), 1e-7)

    nystroem = mercer.NystroemFeatures(kernel, n_components=SEEN).fit(X[:SEEN])
    features = reloaded(nystroem, tmp_path).transform(X[:SEEN])
    assert_close(features @ features.T, matrices(nystroem, X)[0], 1e-5)


@each_case
def test_fourier_features_suit_the_kernels_with_a_spectrum(kernel, X):
    fourier, bound = mercer.RandomFourierFeatures(kernel, n_components=4096), mercer.KernelPCA(kernel).fit(X).kernel_
    if bound.spectrum() is None:
        with pytest.raises(ValueError, match="no spectrum"):
            fourier.fit(X)
    else:
        features = fourier.fit_transform(X)
        assert_close(features @ features.T, fourier.kernel_(X), 0.1)


@each_case
def test_random_fields(kernel, X):
    draws = mercer.GaussianField(kernel).sample(X[:6], 4000, random_state=0)
    assert_close(draws.T @ draws / 4000, kernel(X[:6]), 0.1)


@each_case
def test_kernel_tests(kernel, X):
    two = mercer.mmd_test(X[:20], X[20:], kernel=kernel, n_permutations=9)
    K = two.kernel(X) * (1 - np.eye(ROWS))
    assert two.statistic == pytest.approx((K[:20, :20].sum() + K[20:, 20:].sum()) / 380 - 2 * K[:20, 20:].mean())

    paired, centring = mercer.hsic_test(X, CAUSE, kernel=(kernel, k.RBF()), n_permutations=19), np.eye(ROWS) - 1 / ROWS
    K, L = paired.kernel[0](X), paired.kernel[1](LINE)
    assert paired.statistic == pytest.approx(np.trace(K @ centring @ L @ centring) / ROWS**2)
    assert paired.pvalue == 0.05
