"""Objects, dates and categories are read, and shown, in the form in which users have them."""

import gc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis

import mercer
from mercer import SVC, SVR, BayesianLinearModel, GPRegressor, KernelRidge, check_kernel
from mercer.kernels import Feature, Matern, MeanEmbedding, Patch, Subsequence, Substring
from mercer.solvers import LowRank

RNG = np.random.default_rng(0)
TEXTS = ["".join(RNG.choice(list("ab"), 20, p=[share, 1 - share])) for share in RNG.uniform(0.1, 0.9, 70)]
COUNTS = np.array([text.count("a") for text in TEXTS], float)
FRAME = pd.DataFrame(
    {"day": pd.date_range("2020", periods=60), "size": RNG.random(60), "soil": RNG.choice(["clay", "sand"], 60)}
)
CROP = 2 * FRAME["size"] + 3 * (FRAME.soil == "sand") + 0.01 * RNG.standard_normal(60)

each_model = pytest.mark.parametrize("kind", [SVR, KernelRidge, GPRegressor])


@each_model
def test_centres_may_be_objects_that_the_rows_lack(kind, tmp_path):
    model = kind(Substring(), solver=LowRank(centers=TEXTS[50:])).fit(TEXTS[:40], COUNTS[:40])
    expected = model.predict(TEXTS[40:50])
    assert np.abs(expected - COUNTS[40:50]).mean() < 1.5
    mercer.save(model, tmp_path / "model")
    del model
    gc.collect()
    assert_allclose(mercer.load(tmp_path / "model").predict(TEXTS[40:50]), expected)


@each_model
def test_centres_in_a_frame_are_matched_by_name(kind):
    X = FRAME[["day", "size"]]
    models = [kind(Matern(), solver=LowRank(centers=centres)) for centres in (X[::4], FRAME.iloc[::4, ::-1])]
    assert_allclose(*(model.fit(X, X["size"] + CROP / 10).predict(X) for model in models))


@pytest.mark.parametrize(("X", "y"), [(TEXTS, COUNTS), (FRAME, CROP)], ids=["text", "frame"])
def test_the_points_of_a_fit_can_be_passed_back(X, y):
    svr, ridge = SVR(C=1).fit(X, y), KernelRidge(alpha=0.1).fit(X, y)
    assert_allclose(svr.predict(svr.support_vectors_), svr.predict(X)[svr.support_])
    assert_allclose(ridge.kernel_(X, ridge.X_train_) @ ridge.dual_coef_ + ridge.intercept_, ridge.predict(X), 1e-6)
    gp = GPRegressor().fit(X, y)
    assert_allclose(np.unique(gp.predict(gp.X_train_).round(6)), np.unique(gp.predict(X).round(6)), atol=1e-5)


def test_a_bayesian_linear_model_takes_categories(tmp_path):
    model = BayesianLinearModel().fit(FRAME, CROP)
    _, size, clay, sand = model.coef_
    assert_allclose([size, sand - clay], [2, 3], atol=0.02)
    assert f"soil[sand]  {sand:.6g} ± " in model.summary()
    mercer.save(model, tmp_path / "model")
    gp, new = GPRegressor(model.kernel_, noise=model.noise_).fit(FRAME, CROP), FRAME[:2].assign(soil=["sand", "peat"])
    assert_allclose(mercer.load(tmp_path / "model").predict(new), gp.predict(new), atol=1e-3)
    with pytest.raises(ValueError, match="neither numbers nor short labels"):
        BayesianLinearModel().fit(TEXTS, COUNTS)


@pytest.mark.parametrize("kernel", [Substring(), Subsequence(), MeanEmbedding(), Patch()], ids=repr)
def test_kernels_on_objects_are_checked_without_points(kernel):
    assert check_kernel(kernel)


def test_functions_of_the_wrong_kind_are_named():
    with pytest.raises(TypeError, match="two single points"):
        check_kernel(lambda x, y: np.exp(-np.sum((x - y) ** 2)))
    with pytest.raises(ValueError, match="Fit it first"):
        SVC(Feature(LinearDiscriminantAnalysis())).fit(FRAME[["size"]], FRAME.soil)
