"""Inputs that support vector machines are known to get wrong."""

import _thread
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
from sklearn import svm
from sklearn.base import clone
from threadpoolctl import threadpool_limits

import mercer
from mercer import MercerWarning, solvers
from mercer.kernels import RBF, Linear, Polynomial
from mercer.models.svm import SVC, SVR, OneClassSVM

each_model = pytest.mark.parametrize("model", [SVC(), SVR(), OneClassSVM(nu=0.2)], ids=str)


def data(model, rows=70, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(rows, 3))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.normal(size=rows)
    return X, np.digitize(y, [-0.5, 0.5]) if isinstance(model, SVC) else y


def values(model, X, y, X_new, weights=None):
    return clone(model).fit(X, y, sample_weight=weights).function_(X_new)


@each_model
@pytest.mark.parametrize("rows", [70, 400])
def test_units_and_origins_do_not_matter(model, rows):
    X, y = data(model, rows)
    expected = values(model, X, y, X)
    for moved in 1e-6 * X, X * [1e6, 1, 1e-3] + [7.4e5, 7.2e6, 0]:
        np.testing.assert_allclose(values(model, moved, y, moved), expected, atol=1e-6)


def test_the_regressor_follows_its_target():
    X, y = data(SVR())
    plain, scaled = SVR().fit(X, y), SVR().fit(X, 5000 * y + 1e6)
    np.testing.assert_allclose((scaled.predict(X) - 1e6) / 5000, plain.predict(X), atol=1e-6)
    assert (scaled.C_, scaled.epsilon_) == pytest.approx((5000 * plain.C_, 5000 * plain.epsilon_))


def test_one_wild_target_does_not_spoil_the_regressor():
    X, y = data(SVR(), 200)
    assert SVR().fit(X, np.append(1e9, y[1:])).score(X[1:], y[1:]) > 0.85


def test_a_class_without_weight_is_deleted():
    X, y = data(SVC(), 90)
    weights = np.random.default_rng(1).integers(3, size=90) * (y != 1)
    rows = np.repeat(np.arange(90), weights)
    weighted, repeated = SVC(probability=True).fit(X, y, weights), SVC(probability=True).fit(X[rows], y[rows])
    assert list(weighted.classes_) == [0, 2] and weights[weighted.support_].all()
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-9)
    np.testing.assert_allclose(
        repeated.dual_coef_ @ repeated.kernel_(repeated.support_vectors_, X) + repeated.intercept_,
        [repeated.decision_function(X)],
        atol=1e-9,
    )


@pytest.mark.parametrize("C", [1e-3, 1.0])
def test_weights_within_a_hair_of_one_barely_matter(C):
    X = data(SVC(), 60)[0]
    y = X[:, 0] > np.median(X[:, 0])  # even classes and a small C leave no free coefficient to fix the intercept
    weights = 1 + 1e-9 * np.random.default_rng(1).choice([-1, 1], 60)
    np.testing.assert_allclose(values(SVC(C=C), X, y, X, weights), values(SVC(C=C), X, y, X), atol=1e-6)


@pytest.mark.parametrize("kernel", [None, Linear()], ids=str)
@pytest.mark.parametrize("rows", [150, 900])
@pytest.mark.parametrize("separable", [True, False])
def test_a_huge_C_gives_a_small_gap(separable, rows, kernel):
    X, y = data(SVR(), rows)
    assert SVC(kernel, C=1e5).fit(X, (X[:, 0] if separable else y) > 0).duality_gap_ < 1e-3


def test_a_hopeless_cubic_ends_and_warns():
    X, y = data(SVR(), 20)
    X[:, 2] += 1e5
    with pytest.warns(MercerWarning, match="rescale the columns"):
        model = SVC(Polynomial(degree=3), C=1).fit(X, y > 0)
    assert np.isfinite(model.decision_function(X)).all()


@pytest.mark.parametrize(("rows", "classes"), [(60_000, 2), (9000, 6)])
def test_a_fit_can_be_interrupted(rows, classes):
    rng = np.random.default_rng(0)
    X, y, model = rng.normal(size=(rows, 3)), rng.integers(classes, size=rows), SVC(C=1e6)
    SVC(C=1e6).fit(X[:400], X[:400, 0] > 0)  # compiling is not what is interrupted
    timer, start = threading.Timer(0.3, _thread.interrupt_main), time.monotonic()
    timer.start()
    with pytest.raises(KeyboardInterrupt):
        model.fit(X, y)
    assert time.monotonic() - start < 10
    assert not hasattr(model, "function_")


@pytest.mark.parametrize("model", [SVC(C=3), SVR(C=3), OneClassSVM()], ids=str)
def test_threads_and_the_global_generator_do_not_matter(model):
    X, y = data(model, 4500)
    expected = values(model, X, y, X[:50])
    np.random.seed(5)  # noqa: NPY002
    with threadpool_limits(1):
        np.testing.assert_allclose(values(model, X, y, X[:50]), expected, atol=1e-10)
    assert np.random.random() == np.random.RandomState(5).random()  # noqa: NPY002


def test_saved_models_predict_alike_in_a_new_process_that_compiles_nothing(tmp_path):
    X, y = data(SVC())
    np.save(tmp_path / "X.npy", X)
    models = [SVC(probability=True), SVR(solver=solvers.LowRank(rank=9)), OneClassSVM()]
    for at, model in enumerate(models):
        mercer.save(model.fit(X, y), tmp_path / f"{at}.mercer")
    program = """
import mercer, numpy as np
from mercer.engine import radial_sums, smo, tiles
X, models = np.load("X.npy"), [mercer.load(f"{at}.mercer") for at in range(3)]
np.save("out.npy", np.column_stack([models[0].predict_proba(X), *(model.function_(X) for model in models)]))
models[0].fit(X, X[:, 0] > 0).predict(X)
assert not (smo._steps.signatures or tiles._squared_distances.signatures or radial_sums._loop.cache_info().currsize)
"""
    subprocess.run([sys.executable, "-c", program], cwd=tmp_path, check=True)
    expected = np.column_stack([models[0].predict_proba(X), *(model.function_(X) for model in models)])
    np.testing.assert_array_equal(np.load(tmp_path / "out.npy"), expected)


def test_degenerate_data():
    X, same = data(SVR())[0], np.ones((9, 3))
    np.testing.assert_allclose(SVR().fit(X, np.full(70, 4.0)).predict(X), 4)
    np.testing.assert_allclose(SVR().fit(X[:1], [3.0]).predict(X), 3)
    assert (SVC().fit(same, [0, 0, 0, 1, 1, 1, 1, 1, 1]).predict(same) == 1).all()
    assert SVC(probability=True).fit(X[:2], [0, 1]).predict_proba(X).shape == (70, 2)
    assert list(OneClassSVM().fit(same).predict([[1, 1, 1], [9, 9, 9]])) == [1, -1]
    assert len(OneClassSVM(nu=1).fit(X).support_) == 70
    assert SVC(C=1).fit(X, np.arange(70) % 3).predict(X[:0]).shape == (0,)
    whole = np.round(3 * X).astype(int)
    np.testing.assert_array_equal(values(SVR(), whole, X[:, 0], X), values(SVR(), whole.astype(float), X[:, 0], X))


@pytest.mark.parametrize(
    ("model", "y", "message"),
    [
        (SVC(C=0), [0, 1, 1], "C must be a finite number above 0"),
        (SVC(C=1, penalty=1), [0, 1, 1], "not both"),
        (SVC(), [1, 1, 1], "1 class"),
        (SVC(), ["a", None, "b"], "missing label. at row 1"),
        (SVC(), [0, 1], "one label for each"),
        (SVC(class_weight={7: 1}), [0, 1, 1], "names 7"),
        (SVC(solver=solvers.Vecchia()), [0, 1, 1], "cannot use Vecchia"),
        (SVC(Polynomial(degree=400)), [0, 1, 1], "overflows"),
        (SVR(), [0, np.nan, 1], "NaN .* row 1"),
        (SVR(epsilon=-1), [0, 1, 1], "epsilon must be"),
        (SVR(RBF(), tol="small"), [0, 1, 1], "tol must be"),
        (OneClassSVM(nu=1.5), None, "at most 1"),
    ],
)
def test_bad_input_is_refused_by_name(model, y, message):
    with pytest.raises(ValueError, match=message):
        model.fit([[0.0], [10.0], [20.0]], y)


def test_too_many_classes_are_refused_before_allocating():
    X = np.arange(400_000.0)[:, None]
    with pytest.raises(MemoryError, match="100,000 classes"):
        SVC().fit(X, np.arange(400_000) // 4)


@pytest.mark.parametrize("periods", [8, 50])
def test_detail_far_finer_than_the_spread_is_found(periods):
    rng = np.random.default_rng(0)
    X, new = rng.uniform(0, 2 * np.pi * periods, (2, 600, 1))
    y, truth = np.sin(X[:, 0]) + 0.1 * rng.normal(size=600), np.sin(new[:, 0])
    assert SVR().fit(X, y).score(new, truth) > 0.95
    assert SVC().fit(X, y > 0).score(new, truth > 0) > 0.88


def test_a_length_scale_is_shortened_only_if_it_is_open_and_that_helps():
    rng = np.random.default_rng(0)
    X = rng.uniform(0, 50, (320, 1))
    wave, line = np.sin(X[:, 0]), X[:, 0] + 10 * rng.normal(size=320)
    assert SVR(RBF(lengthscale=20)).fit(X, wave).kernel_.lengthscale == 20
    assert SVR().fit(X, line).kernel_ == SVR(C=1).fit(X, wave).kernel_


def test_a_linear_machine_has_scikit_learns_slopes():
    X, y = data(SVC())
    expected = svm.SVC(kernel="linear", tol=1e-8).fit(X, y).coef_
    np.testing.assert_allclose(SVC(Linear(), C=1).fit(X, y).coef_, expected, atol=1e-4)
    assert not hasattr(SVC(C=1).fit(X, y), "coef_")


def test_a_costly_path_ends_at_the_first_small_gain(monkeypatch):
    X, y = data(SVR())
    patient = SVR().fit(X, y).path_
    monkeypatch.setattr("mercer.models.svm.validation._COSTLY", 0)
    losses = SVR().fit(X, y).path_[:, 1]
    gains = 1 - losses[1:] / losses[:-1]
    assert len(losses) < len(patient)
    assert gains[-1] < 0.03 <= gains[:-1].min()
