"""The estimators, against scikit-learn and their own promises."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.special import expit
from sklearn import svm as theirs
from sklearn.datasets import load_wine, make_classification
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.utils.estimator_checks import check_estimator

from mercer import solvers
from mercer.kernels import RBF, Linear, Polynomial
from mercer.kernels.leaf import Leaf
from mercer.models.svm import SVC, SVR, OneClassSVM
from mercer.models.svm.probability import couple
from mercer.solvers import machines
from mercer.solvers.dual import Dual

KERNELS = [
    (RBF(lengthscale=2.0), {"gamma": 1 / 8}),
    (Linear(), {"kernel": "linear"}),
    (Polynomial(degree=2, offset=1.0), {"kernel": "poly", "degree": 2, "gamma": 1.0, "coef0": 1.0}),
]


def labelled(rows, classes=2):
    X, y = make_classification(
        rows + 200, 4, n_informative=4, n_redundant=0, n_classes=classes, flip_y=0.05, random_state=0
    )
    return X[:rows], y[:rows], X[rows:]


def wavy(rows, seed=0, noise=0.2):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 2))
    return X, np.sin(2 * X[:, 0]) + 0.5 * X[:, 1] + noise * rng.normal(size=rows)


@pytest.mark.parametrize(("kernel", "settings"), KERNELS, ids=str)
@pytest.mark.parametrize(("rows", "classes"), [(90, 2), (120, 4), (500, 3)])
def test_classifier_gives_scikit_learns_answer(rows, classes, kernel, settings):
    X, y, X_new = labelled(rows, classes)
    weights, given = np.random.default_rng(0).uniform(0.5, 2, rows), {"C": 0.5, "class_weight": {1: 2.5}}
    ours = SVC(kernel, **given).fit(X, y, weights)
    reference = theirs.SVC(tol=1e-7, **given, **settings).fit(X, y, weights)
    for name in "support_", "n_support_", "support_vectors_", "classes_":
        np.testing.assert_array_equal(getattr(ours, name), getattr(reference, name))
    # scikit-learn keeps its kernel in single precision, which bounds the agreement.
    np.testing.assert_allclose(ours.dual_coef_, reference.dual_coef_, atol=0.02)
    np.testing.assert_allclose(ours.intercept_, reference.intercept_, atol=2e-3)
    np.testing.assert_array_equal(ours.predict(X_new), reference.predict(X_new))
    for shape in "ovr", "ovo":
        ours.decision_function_shape = reference.decision_function_shape = shape
        np.testing.assert_allclose(ours.decision_function(X_new), reference.decision_function(X_new), atol=5e-3)


@pytest.mark.parametrize("rows", [80, 2600])
@pytest.mark.parametrize("epsilon", [0.0, 0.2])
def test_regressor_gives_scikit_learns_answer(rows, epsilon):
    (X, y), X_new = wavy(rows), wavy(100, 1)[0]
    ours = SVR(RBF(lengthscale=1.0), C=2, epsilon=epsilon).fit(X, y + 7)
    reference = theirs.SVR(gamma=0.5, C=2, epsilon=epsilon, tol=1e-5).fit(X, y + 7)
    np.testing.assert_allclose(ours.predict(X_new), reference.predict(X_new), atol=1e-4 if rows < 100 else 5e-3)
    np.testing.assert_allclose(ours.slacks_, np.maximum(np.abs(y + 7 - ours.predict(X)) - epsilon, 0), atol=2e-4)


@pytest.mark.parametrize("rows", [80, 2600])
@pytest.mark.parametrize("nu", [0.05, 0.5])
def test_one_class_gives_scikit_learns_answer(rows, nu):
    X, X_new = wavy(rows)[0], wavy(100, 1)[0]
    ours = OneClassSVM(RBF(lengthscale=1.0), nu=nu).fit(X)
    reference = theirs.OneClassSVM(gamma=0.5, nu=nu, tol=1e-6).fit(X)
    for method in "decision_function", "score_samples":
        np.testing.assert_allclose(getattr(ours, method)(X_new), getattr(reference, method)(X_new), atol=1e-2)
    assert np.mean(ours.predict(X) < 0) <= nu <= len(ours.support_) / rows


def test_two_points_have_the_textbook_solution():
    model = SVC(Linear(), C=100).fit([[1.0, 0.0], [5.0, 0.0]], ["a", "b"])
    np.testing.assert_allclose(model.decision_function([[3.0, 9.0], [7.0, 0.0]]), [0, 2], atol=1e-9)
    assert 1 / model.function_.norm() == pytest.approx(2)  # the margin


@pytest.mark.parametrize("classes", [2, 3])
def test_function_slacks_and_gap_describe_the_fit(classes):
    X, y, X_new = labelled(150, classes)
    model = SVC(penalty=0.25, decision_function_shape="ovo").fit(X, y)
    f = model.function_
    np.testing.assert_allclose(f(X_new), model.decision_function(X_new), atol=1e-12)
    np.testing.assert_allclose(model.kernel_(X_new, f.points) @ f.weights + model.intercept_, f(X_new), atol=1e-10)
    assert model.C_ == 4 and model.duality_gap_ < 1e-7 and "C               4 (given)" in model.summary()
    if classes == 2:
        np.testing.assert_allclose(model.slacks_, np.maximum(1 - (2 * y - 1) * f(X), 0), atol=1e-9)
        # At the optimum the primal objective equals the dual.
        primal, dual = f.norm() ** 2 / 2 + 4 * model.slacks_.sum(), np.abs(model.dual_coef_).sum() - f.norm() ** 2 / 2
        assert primal == pytest.approx(dual)
    else:
        np.testing.assert_allclose(
            model.slacks_[:, y == 1].T, np.maximum(1 + f(X[y == 1])[:, [0, 2]] * [1, -1], 0), atol=1e-9
        )


def test_raw_columns_need_no_tuning():
    X, y = load_wine(return_X_y=True)
    assert cross_val_score(SVC(), X, y, cv=3).mean() > 0.96


def test_validation_follows_the_noise():
    (X, truth), (X_new, truth_new) = wavy(400, noise=0), wavy(400, 1, noise=0)
    flipped = (truth > 0) ^ (np.random.default_rng(2).random(400) < 0.25)
    clean, noisy = SVC().fit(X, truth > 0), SVC().fit(X, flipped)
    assert clean.C_ > noisy.C_
    assert clean.score(X_new, truth_new > 0) > 0.96 and noisy.score(X_new, truth_new > 0) > 0.85
    assert clean.path_[clean.path_[:, 0] == clean.C_, 1] <= 1.01 * clean.path_[:, 1].min()
    np.testing.assert_allclose(SVC(C=clean.C_).fit(X, truth > 0).decision_function(X), clean.decision_function(X))
    assert SVR().fit(*wavy(400)).score(X_new, truth_new) > 0.95


def test_validation_finds_a_rare_class():
    X = wavy(1500)[0]
    rare = np.hypot(*(X - 0.5).T) < 0.3
    assert SVC().fit(X, rare).predict(X)[rare].mean() > 0.8


@pytest.mark.parametrize("class_weight", [None, "balanced"])
def test_probabilities_are_calibrated(class_weight):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(2500, 2))
    chance = expit(2 * X[:, 0] - 1)
    model = SVC(Linear(), C=1, probability=True, class_weight=class_weight).fit(X, rng.random(2500) < chance)
    assert np.abs(model.predict_proba(X)[:, 1] - chance).mean() < 0.03


def test_probabilities_of_several_classes():
    rng = np.random.default_rng(0)
    y, means = rng.integers(3, size=1800), np.array([[0, 0], [2, 0], [0, 2]])
    X = means[y] + rng.normal(size=(1800, 2))
    truth = np.exp(-np.sum((X[900:, None] - means) ** 2, axis=2) / 2)
    found = SVC(C=1, probability=True).fit(X[:900], y[:900]).predict_proba(X[900:])
    np.testing.assert_allclose(found.sum(axis=1), 1)
    assert log_loss(y[900:], found) < log_loss(y[900:], truth / truth.sum(axis=1, keepdims=True)) + 0.06
    assert not hasattr(SVC(), "predict_proba")


def test_coupling_recovers_consistent_probabilities():
    chances, (a, b) = np.random.default_rng(0).dirichlet(np.ones(5), 20), np.triu_indices(5, 1)
    np.testing.assert_allclose(couple(chances[:, a] / (chances[:, a] + chances[:, b]), 5), chances)


@pytest.mark.parametrize("model", [SVC(C=1), SVR(C=1), OneClassSVM(nu=0.2)], ids=str)
def test_large_problems_go_to_low_rank_and_say_so(model, monkeypatch):
    X, y = wavy(3000)
    y = np.digitize(y, [-0.4, 0.4]) if isinstance(model, SVC) else y
    exact = model.fit(X, y).function_(X)
    assert model.solver_.exact
    monkeypatch.setattr(machines, "MOST_EXACT", 10)
    monkeypatch.setattr(machines, "SAMPLE", 400)
    model.fit(X, y)
    assert not model.solver_.exact and "low-rank" in model.summary() and model.duality_gap_ <= 1e-3
    assert np.abs(model.function_(X) - exact).mean() < 0.02 * exact.std()


@pytest.mark.parametrize("model", [SVC(C=1), SVR(C=1), OneClassSVM(nu=0.2)], ids=str)
def test_a_low_rank_start_leads_to_the_same_exact_fit(model, monkeypatch):
    X, y = wavy(1500)
    y = y > 0 if isinstance(model, SVC) else y
    cold = model.set_params(tol=1e-5).fit(X, y).function_(X)
    total, starts, feasible = model.dual_coef_.sum(), [], Dual.feasible
    monkeypatch.setattr(Dual, "feasible", lambda dual, near=0.0: starts.append(np.size(near)) or feasible(dual, near))
    for name, value in {"_QUICK_PAIRS": 100, "SAMPLE": 800, "_START_RANK": 40}.items():
        monkeypatch.setattr(machines, name, value)
    np.testing.assert_allclose(model.fit(X, y).function_(X), cold, atol=1e-3 * cold.std())
    assert model.solver_.exact and starts[-1] == len(X) and model.dual_coef_.sum() == pytest.approx(total, abs=1e-6)


def test_a_rank_that_falls_short_is_not_kept(monkeypatch):
    X, y = wavy(1500, noise=0)
    for name, value in {"MOST_EXACT": 10, "SAMPLE": 400, "RANKS": (4, 8)}.items():
        monkeypatch.setattr(machines, name, value)
    assert SVR(C=10).fit(X, y).solver_.exact


def test_few_support_vectors_keep_a_large_problem_exact(monkeypatch):
    X = wavy(3000)[0]
    monkeypatch.setattr(machines, "MOST_EXACT", 2000)
    monkeypatch.setattr(machines, "SAMPLE", 1000)
    assert SVC(C=100).fit(X, X[:, 0] > 0).solver_.exact
    assert not SVC(C=1).fit(X, X[:, 0] > wavy(3000, 1)[0][:, 0]).solver_.exact


def test_a_named_solver_is_used():
    X, y = wavy(200)
    assert len(SVR(C=1, solver=solvers.LowRank(rank=12)).fit(X, y).function_.points) == 12
    full = SVR(C=1, tol=1e-6, solver=solvers.LowRank(centers=X)).fit(X, y)
    np.testing.assert_allclose(full.predict(X), SVR(C=1, solver=solvers.Dense()).fit(X, y).predict(X), atol=2e-3)


@pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_name(frame):
    X, y = wavy(60)
    labels = np.where(y > 0, "high", "low")
    model = SVC(RBF(columns="a"), C=1).fit(frame({"a": X[:, 0], "b": X[:, 1]}), frame({"y": labels})["y"])
    expected = SVC(C=1).fit(X[:, :1], labels).predict(X[:, :1])
    np.testing.assert_array_equal(model.predict(frame({"b": X[:, 1], "a": X[:, 0]})), expected)


def test_embedded_points_need_not_be_floats():
    X, y = wavy(1800)
    K, numbers = RBF()(X), np.arange(1800)[:, None]

    class LookUp(Leaf):
        def embed(self, X):
            return X.astype(int)

        locate = embed

        def derivatives(self, pairs):
            return K[pairs.sides(0)], None

    found = SVC(LookUp(), C=1).fit(numbers, y > 0).decision_function(numbers)
    np.testing.assert_allclose(found, SVC(RBF(lengthscale=1.0), C=1).fit(X, y > 0).decision_function(X), atol=1e-5)


def test_grid_search_reaches_the_kernel():
    search = GridSearchCV(SVR(RBF(), C=5), {"kernel__lengthscale": [0.05, 1.0, 50.0]}, cv=2).fit(*wavy(100))
    assert search.best_params_ == {"kernel__lengthscale": 1.0}


@pytest.mark.parametrize("model", [SVC(C=1, probability=True), SVR(), OneClassSVM()], ids=str)
def test_scikit_learns_checks(model):
    check_estimator(model, on_skip=None)
