import numpy as np
import pandas as pd
import pytest
from scipy.special import softmax
from sklearn.utils.estimator_checks import check_estimator

import mercer
from mercer import GPClassifier
from mercer.kernels import RBF, Matern
from mercer.likelihoods import Bernoulli, Poisson, Probit


def simulate(rows, classes, seed):
    rng = np.random.default_rng(seed)
    X, turns = rng.uniform(-1, 1, (rows, 2)), 2 * np.pi * np.arange(classes) / classes
    chances = softmax(2.5 * np.sin(2 * X) @ np.array([np.cos(turns), np.sin(turns)]), axis=1)
    return X, (chances.cumsum(axis=1) < rng.random((rows, 1))).sum(axis=1), chances


@pytest.mark.parametrize(("classes", "likelihood"), [(2, None), (2, Bernoulli(Probit())), (4, None)])
def test_probabilities_are_calibrated(classes, likelihood):
    model = GPClassifier(Matern(), likelihood=likelihood).fit(*simulate(400, classes, 0)[:2])
    X, _, truth = simulate(2000, classes, 1)
    chances = model.predict_proba(X)
    np.testing.assert_allclose(chances.sum(axis=1), 1)
    assert np.mean(np.sum(truth * np.log(truth / chances), axis=1)) < 0.012 * classes
    bins = np.minimum(chances * 4, 3).astype(int).ravel()
    assert np.abs(np.bincount(bins, (chances - truth).ravel()) / np.bincount(bins)).max() < 0.06


def test_separable_classes_get_a_finite_and_confident_fit():
    X, new = simulate(200, 2, 0)[0], np.array([[-0.5, 0.0], [0.5, 0.0]])
    model = GPClassifier().fit(X, X[:, 0] > 0)
    assert np.isfinite(model.log_marginal_likelihood_)
    assert (model.predict_proba(new).diagonal() > 0.97).all()
    assert np.sign(model.function_(new)).tolist() == [-1, 1]


def test_frames_text_labels_and_files(tmp_path):
    X, codes, _ = simulate(90, 3, 0)
    frame = pd.DataFrame({"x": X[:, 0], "side": np.where(X[:, 1] > 0, "north", "south")})
    labels = np.array(["clay", "loam", "sand"])[codes]
    model = GPClassifier().fit(frame, labels)
    mercer.save(model, tmp_path / "soil.mercer")
    np.testing.assert_allclose(mercer.load(tmp_path / "soil.mercer").predict_proba(frame), model.predict_proba(frame))
    assert model.score(frame, labels) > 0.7
    assert "Class sand against the rest" in model.summary()


def test_bad_input_is_named():
    X, y, _ = simulate(20, 2, 0)
    with pytest.raises(ValueError, match="at least 2 classes"):
        GPClassifier().fit(X, y, sample_weight=y)
    with pytest.raises(TypeError, match="must be Bernoulli"):
        GPClassifier(likelihood=Poisson()).fit(X, y)
    with pytest.raises(ValueError, match="separates the outcomes"):
        GPClassifier(trend="linear").fit(X, X[:, 0] > 0)


def test_scikit_learns_checks():
    check_estimator(GPClassifier(RBF(lengthscale=1.5, variance=4.0)), on_skip=None)


@pytest.mark.parametrize("kernel", [RBF(), Matern()], ids=repr)
@pytest.mark.parametrize("seed", [2, 4, 7])
def test_separable_classes_have_a_finite_fit(kernel, seed):
    X = np.random.default_rng(seed).uniform(0, 1000, (40, 1))
    low, high = GPClassifier(kernel).fit(X, X[:, 0] > 500).predict_proba([[250], [750]])[:, 1]
    assert 0 < low < 0.05 and 0.95 < high < 1
