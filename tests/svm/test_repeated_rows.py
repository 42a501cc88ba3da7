"""Validation where points recur."""

import numpy as np

from mercer import SVC


def test_few_distinct_rows_are_validated_as_they_will_recur():
    rng = np.random.default_rng(0)
    cells = np.indices((3, 2, 2)).reshape(3, -1).T.astype(float)
    usual, rows = rng.integers(2, size=len(cells)), rng.integers(len(cells), size=600)
    model = SVC().fit(cells[rows], usual[rows] ^ (rng.random(600) < 0.15))
    np.testing.assert_array_equal(model.predict(cells), usual)
    assert 0.1 < model.path_[:, 1].min() < 0.2


def test_copying_every_row_does_not_flatter_validation():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(80, 2)).round(1)
    X, y = np.vstack([X, X[:10]]), rng.integers(2, size=90)
    once, thrice = SVC().fit(X, y), SVC().fit(np.tile(X, (3, 1)), np.tile(y, 3))
    np.testing.assert_allclose(thrice.path_[:, 1], once.path_[:, 1], atol=1e-3)
