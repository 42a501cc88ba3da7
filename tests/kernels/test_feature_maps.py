"""Kernels from a user's own map or matrix."""

from collections import Counter
from functools import partial

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import assert_close, hills, rms, survey
from sklearn.decomposition import PCA
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import PolynomialFeatures, SplineTransformer

import mercer
from mercer import SVC, GPRegressor, KernelPCA, KernelRidge, solvers
from mercer.kernels import RBF, Feature, Linear, Matern, Normalized, Polynomial, Precomputed, Pullback, Substring, parse

X, Y, NEW = survey(80)
WORDS = ["a", "bb", "Abc", "abab", "cAb ba", "ccccc", "b", "ba c", "aaa", "CC"]


def ripples(X):
    return np.hstack([np.sin(3 * X), np.cos(5 * X), X, np.sin(5 * X[:, :1]) * np.cos(3 * X[:, 1:])])


def counts(texts):
    return [[len(text), text.count("a")] for text in texts]


def lower(texts):
    return [text.lower() for text in texts]


def test_values():
    assert_allclose(Feature(ripples, variance=2)(X, NEW), 2 * ripples(X) @ ripples(NEW).T)
    assert_allclose(Feature([np.sin, np.cos], columns=0)(X), np.cos(X[:, :1] - X[:, 0]))
    assert_allclose(Pullback(Matern(), ripples)(X, NEW), Matern()(ripples(X), ripples(NEW)))
    plain = Polynomial()(X)
    assert_allclose(Normalized(Polynomial())(X), plain / np.sqrt(np.outer(plain.diagonal(), plain.diagonal())))
    assert_allclose(Normalized(Linear())([[0, 0], [3, 4]]), [[0, 0], [0, 1]])


@pytest.mark.parametrize(
    ("make", "kind", "count"),
    [
        (Feature, GPRegressor, 2600),
        (lambda phi: Pullback(RBF(), phi), partial(GPRegressor, solver=solvers.Vecchia()), 300),
        (lambda phi: Pullback(RBF(), phi), KernelRidge, 80),
        (lambda phi: Feature(phi) + RBF(), KernelRidge, 80),
        (Feature, SVC, 80),
    ],
)
def test_each_point_is_mapped_once(make, kind, count):
    (X, y, new), seen = survey(count), Counter()

    def phi(points):
        seen.update(map(tuple, points))
        return ripples(points)

    kind(make(phi)).fit(X, y > 0.5 if kind is SVC else y).predict(new)
    assert {seen[tuple(point)] for point in (*X, *new)} == {1}


def test_a_map_that_changes_between_fits_is_asked_again():
    power = [1]
    model = KernelRidge(Feature(lambda X: X ** power[0]), alpha=0.1)
    model.fit(X, Y)
    power[0] = 3
    assert_allclose(model.fit(X, Y).predict(NEW), KernelRidge(Linear(), alpha=0.1).fit(X**3, Y).predict(NEW**3))


def test_whitening_makes_the_inner_product_an_expectation():
    def redundant(X):
        return np.hstack([ripples(X) * 10.0 ** np.arange(-3, 4), X])

    first = KernelRidge(Feature(redundant, whiten=True), alpha=1.0, fit_intercept=False).fit(X, Y)
    f, g = first.function_, KernelRidge(first.kernel_, alpha=3.0, fit_intercept=False).fit(NEW, hills(NEW)).function_
    assert f.inner(g) == pytest.approx(np.mean(f(X) * g(X)))
    assert_close(Feature(redundant).whitened(X)(NEW), first.kernel_(NEW), 1e-8)


def test_transformers_fitted_or_not_get_frames_as_frames():
    frame = pd.DataFrame(X, columns=["a", "b"]).assign(c=0.0)
    splines = SplineTransformer(sparse_output=True).fit(frame[["a", "b"]])
    for phi in (splines, SplineTransformer()):
        gp = GPRegressor(Feature(phi, columns=["a", "b"])).fit(frame, Y)
        assert_allclose(
            gp.predict(frame),
            GPRegressor(Linear()).fit(B := splines.transform(frame[["a", "b"]]).toarray(), Y).predict(B),
            atol=1e-4,
        )


def test_a_pullback_learns_as_its_base_would():
    direct, pulled = GPRegressor(RBF()).fit(np.exp(X), Y), GPRegressor(Pullback(RBF(), np.exp)).fit(X, Y)
    assert_allclose(pulled.predict(NEW, return_std=True), direct.predict(np.exp(NEW), return_std=True), atol=1e-6)
    assert_close(pulled.function_.gradient(NEW), direct.function_.gradient(np.exp(NEW)) * np.exp(NEW), 1e-5)
    search = GridSearchCV(KernelRidge(Pullback(RBF(), np.exp), alpha=0.01), {"kernel__base__lengthscale": [1, 100]})
    assert search.fit(X, Y).best_params_ == {"kernel__base__lengthscale": 1}


def test_a_formula_finds_the_columns_of_a_pullback():
    frame = pd.DataFrame({"a": X[:, 0], "b": X[:, 1], "exp_b": np.exp(X[:, 1]), "y": Y})
    kernels = Pullback(RBF(columns=0), np.exp, columns="b"), RBF(columns="exp_b")
    assert_allclose(*(mercer.LinearModel("y ~ a", kernel=kernel).fit(frame).coef_ for kernel in kernels), 1e-6)


def test_maps_on_objects():
    assert_allclose(Feature(counts)(WORDS), Linear()(counts(WORDS)))
    assert_allclose(Pullback(Substring(), lower)(WORDS, ["aB"]), Substring()(lower(WORDS), ["ab"]))
    assert_allclose(Normalized(Substring() + Feature(counts)).diag(WORDS), 1)
    y = np.sin([len(word) / 2 for word in WORDS])
    found = KernelRidge(Pullback(RBF(lengthscale=2), counts), alpha=0.1).fit(WORDS, y).predict(["new one"])
    assert_allclose(found, KernelRidge(RBF(lengthscale=2), alpha=0.1).fit(counts(WORDS), y).predict([[7, 0]]))
    images = np.arange(24.0).reshape(4, 2, 3)
    assert_allclose(Feature(lambda stack: stack.sum(axis=2))(images), Linear()(images.sum(axis=2)))


@pytest.mark.parametrize("solver", [solvers.Dense(), solvers.Vecchia(), solvers.LowRank(60)], ids=repr)
def test_a_precomputed_matrix_fits_as_its_kernel(solver):
    kernel, rows = RBF(lengthscale=0.4), np.arange(105)[:, None]
    found = GPRegressor(Precomputed(kernel(np.vstack([X, NEW]))), solver=solver).fit(rows[:80], Y).predict(rows[80:])
    assert rms(found - GPRegressor(kernel).fit(X, Y).predict(NEW)) < 5e-3


def test_a_precomputed_matrix_takes_names():
    matrix = RBF()(X[:10])
    kernel = Precomputed(pd.DataFrame(matrix, index=WORDS, columns=WORDS))
    assert_allclose(kernel(["b", "a"], ["bb"]), matrix[[6, 0]][:, [1]])
    assert_allclose(KernelPCA(kernel).fit_transform(WORDS), KernelPCA(RBF(lengthscale=1)).fit_transform(X[:10]))
    assert parse(repr(kernel)) == kernel
    assert len(repr(Precomputed(np.eye(200)))) < 60
    assert Precomputed(np.eye(200)) != Precomputed(2 * np.eye(200))
    with pytest.raises(ValueError, match="holds 'zebra'"):
        kernel(["zebra"])


@pytest.mark.parametrize("phi", [ripples, PolynomialFeatures(3).fit(X), PCA()], ids=["function", "fitted", "unfitted"])
def test_saving_needs_the_map_again(phi, tmp_path):
    gp = GPRegressor(Feature(phi, whiten=True) + Normalized(Pullback(Polynomial(), phi))).fit(X, Y)
    mercer.save(gp, path := tmp_path / "model.mercer")
    with pytest.raises(ValueError, match="supply"):
        mercer.load(path)
    assert_allclose(mercer.load(path, [phi]).predict(NEW, return_std=True), gp.predict(NEW, return_std=True), 1e-6)


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Feature(3), TypeError, "phi must be"),
        (lambda: Feature(lambda X: X[:2])(X), ValueError, "one row for each of the 80"),
        (lambda: Feature(lambda X: X * np.nan)(X), ValueError, r"phi\(X\) has NaN"),
        (lambda: Pullback(np.exp, RBF()), TypeError, "kernel first"),
        (lambda: Precomputed(np.ones((2, 3))), ValueError, "square"),
        (lambda: Precomputed([[1, 0], [1, 1]]), ValueError, "symmetric"),
        (lambda: Precomputed(np.eye(2))(np.eye(2)), ValueError, "one column"),
        (lambda: Precomputed(np.eye(2))([[2]]), ValueError, "rows 0 to 1"),
        (lambda: parse("Feature(ripples(1))", [ripples]), ValueError, "Only kernels"),
    ],
)
def test_refusals(make, error, message):
    with pytest.raises(error, match=message):
        make()
