"""The default kernel on skewed columns, where new rows fall beyond all the old ones."""

import numpy as np
import pytest

import mercer
from mercer import GPRegressor, KernelRidge
from mercer.kernels import Linear, parse

MODELS = pytest.mark.parametrize("model", [GPRegressor, KernelRidge])


def skewed(function, rows=200):
    """Also a row at twice the largest size."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(rows, 4))
    X[:, 0] = np.exp(X[:, 0])
    return X, function(X) + 0.1 * rng.normal(size=rows), np.array([[2 * X[:, 0].max(), 1, 0, 0]])


def sloping(X):
    return X[:, 0] + np.sin(3 * X[:, 0]) + np.sin(X[:, 1])


def size_times_price(X):
    return X[:, 0] * (3 + X[:, 1]) + np.sin(3 * X[:, 0])


@MODELS
@pytest.mark.parametrize("function", [sloping, size_times_price])
def test_a_far_row_follows_the_slope(model, function):
    X, y, far = skewed(function)
    np.testing.assert_allclose(model().fit(X, y).predict(far), function(far), rtol=0.2)


@MODELS
def test_units_and_origins_do_not_matter(model):
    X, y, far = skewed(size_times_price)
    scale, shift = np.array([-1e3, 1e-2, 7, 1]), np.array([1e6, -5, 0, 1.7e9])
    moved = model().fit(X * scale + shift, 50 * y + 1e4).predict(far * scale + shift)
    np.testing.assert_allclose((moved - 1e4) / 50, model().fit(X, y).predict(far), rtol=1e-3)


@MODELS
def test_the_terms_survive_a_file_and_their_expression(model, tmp_path):
    X, y, far = skewed(size_times_price)
    fitted = model().fit(X, y)
    mercer.save(fitted, tmp_path / "model.mercer")
    np.testing.assert_allclose(mercer.load(tmp_path / "model.mercer").predict(far), fitted.predict(far))
    np.testing.assert_allclose(parse(repr(fitted.kernel_))(X, far), fitted.kernel_(X, far))


def test_short_tails_or_a_linear_trend_get_no_linear_term():
    X, y, _ = skewed(sloping)
    short = X[:, 0] < 2
    models = GPRegressor().fit(X, y), GPRegressor().fit(X[short], y[short]), GPRegressor(trend="linear").fit(X, y)
    assert ["Linear" in repr(model.kernel_) for model in models] == [True, False, False]


def test_linear_measures_from_its_center_in_its_scale():
    X = np.random.default_rng(0).normal(size=(40, 2))
    kernel, placed = Linear(variance=2, center=[1, -3], scale=[2, 5]), (X - [1, -3]) / [2, 5]
    np.testing.assert_allclose(kernel(X), 2 * placed @ placed.T)
    machine = mercer.SVR(kernel, C=1e3, epsilon=0).fit(X, X @ [2, -1])
    np.testing.assert_allclose(machine.coef_, [[2, -1]], atol=1e-2)
