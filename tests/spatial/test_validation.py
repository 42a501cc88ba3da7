"""Scorers and spatial folds, inside scikit-learn's searches."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.spatial.distance import cdist
from scipy.stats import norm
from sklearn.model_selection import GridSearchCV, KFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import mercer
from mercer import SpatialKFold, scores
from mercer.kernels import Matern
from mercer.scores import Scorer, all_scores

KERNEL = Matern(nu=0.5, lengthscale=0.2, variance=1)


@pytest.fixture
def field(rng):
    X = rng.random((200, 2))
    return X, mercer.GaussianField(KERNEL).sample(X, random_state=0) + 0.1 * rng.standard_normal(200)


def test_scorers_are_the_negated_scores(field):
    (X, y), gp = field, mercer.GPRegressor(KERNEL, noise=0.01)
    model = make_pipeline(FunctionTransformer(np.sqrt), gp).fit(X[:150] ** 2, y[:150])
    mean, sd = gp.predict(X[150:], return_std=True)
    expected = {f"neg_{name}": -value for name, value in mercer.stats.scores.scores(y[150:], mean, sd).items()}
    expected |= {"coverage": -expected.pop("neg_coverage"), "neg_log_score": norm.logpdf(y[150:], mean, sd).mean()}
    assert all_scores(model, X[150:] ** 2, y[150:]) == pytest.approx(expected)
    assert Scorer("coverage", 0.5)(gp, X[150:], y[150:]) == scores.coverage(y[150:], mean, sd, 0.5)


def test_a_search_by_crps_finds_the_true_variance(field):
    grid = {"kernel__variance": [0.1, 1, 10]}
    search = GridSearchCV(mercer.GPRegressor(KERNEL, noise=0.01), grid, scoring=Scorer("crps"), cv=SpatialKFold(3))
    assert search.fit(*field).best_params_ == {"kernel__variance": 1}
    assert 0.85 < cross_validate(search, *field, scoring=all_scores, cv=3)["test_coverage"].mean() <= 1


def test_counts_are_scored_as_counts(field, rng):
    X, counts = field[0], rng.poisson(np.exp(field[1]))
    gp = mercer.GPRegressor(KERNEL, likelihood=mercer.likelihoods.Poisson()).fit(X[:180], counts[:180])
    X, counts, values = X[180:], counts[180:], np.arange(80)
    masses = np.exp(gp.log_density(np.repeat(X, 80, axis=0), np.tile(values, 20))).reshape(20, 80)
    found, (lower, upper) = all_scores(gp, X, counts), gp.predict_interval(X)
    ranked = np.sum((masses.cumsum(axis=1) - (values >= counts[:, None])) ** 2) / 20
    assert -found["neg_crps"] == pytest.approx(ranked, rel=0.01)
    assert found["coverage"] == np.mean((lower <= counts) & (counts <= upper))


def test_what_cannot_be_scored(field):
    ridge = mercer.KernelRidge(KERNEL, alpha=0.1).fit(*field)
    assert Scorer("rmse")(ridge, *field) == -scores.rmse(field[1], ridge.predict(field[0]))
    with pytest.raises(TypeError, match="predicts no sd"):
        Scorer("crps")(ridge, *field)
    with pytest.raises(ValueError, match="There is no score"):
        Scorer("cprs")
    with pytest.raises(ValueError, match="every sd to be positive"):
        scores.log_score([1], 1, 0)


def test_blocks_stay_whole_and_every_row_is_tested_once(rng):
    X = np.vstack([[0, 0], 10 * rng.random((999, 2))])
    frame = pd.DataFrame({"soil": "clay", "x": X[:, 0], "y": X[:, 1]})
    splits, blocks = list(SpatialKFold(block_size=[1, 2], columns=["x", "y"]).split(frame)), X // [1, 2] @ [10, 1]
    assert_array_equal(np.sort(np.concatenate([test for _, test in splits])), np.arange(1000))
    for train, test in splits:
        assert len(train) + len(test) == 1000
        assert not set(blocks[train]) & set(blocks[test])
        assert 170 < len(test) < 230


def test_a_buffer_drops_just_the_near_rows_in_any_units(field):
    X = field[0]
    for (train, test), (wide, same) in zip(
        SpatialKFold().split(X), SpatialKFold(buffer=100).split(1000 * X + 7e6), strict=True
    ):
        assert_array_equal(same, test)
        assert_array_equal(wide, train[cdist(X[train], X[test]).min(axis=1) > 0.1])


def test_the_buffer_reaches_across_the_dateline():
    X = np.column_stack([[179.9, -179.9, 0, 90], np.zeros(4)])
    kept = [[len(train) for train, _ in SpatialKFold(4, buffer=km, lonlat=True).split(X)] for km in (22, 23)]
    assert_allclose(np.sort(kept), [[3, 3, 3, 3], [2, 2, 3, 3]])


def test_blocks_are_harder_than_random_folds(field):
    gp = mercer.GPRegressor(KERNEL, noise=0.01)
    blocked, shuffled = (cross_val_score(gp, *field, cv=cv, scoring=Scorer("rmse")) for cv in (SpatialKFold(), KFold()))
    assert blocked.mean() < 1.15 * shuffled.mean() < 0


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"n_splits": 1}, "at least 2"),
        ({"block_size": 0}, "positive"),
        ({"block_size": 5}, "too few for 5 folds"),
        ({"block_size": [1, 1, 1]}, "each of the 2 columns"),
        ({"buffer": 9}, "no rows to train on"),
        ({"lonlat": True, "columns": 0}, "needs two columns"),
    ],
)
def test_bad_folds_are_named(field, settings, message):
    with pytest.raises(ValueError, match=message):
        list(SpatialKFold(**settings).split(field[0]))
