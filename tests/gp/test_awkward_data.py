"""Data that misleads a search for the kernel."""

import numpy as np
import pytest
from reference import rms

from mercer import GPRegressor, KernelRidge, MercerWarning

pytestmark = pytest.mark.filterwarnings("error")

MODELS = pytest.mark.parametrize("model", [GPRegressor, KernelRidge])


def wave(X):
    return np.sin(6 * X[:, 0]) + X[:, 1] ** 2


def error(model, X, y, new, truth):
    return rms(model().fit(X, y).predict(new) - truth) / truth.std()


@pytest.mark.parametrize(("rows", "seed"), [(100, 0), (30, 3), (60, 1)])
def test_few_exact_rows_have_sds(rows, seed):
    X = np.random.default_rng(seed).random((rows, 2))
    for y in (wave(X), np.sum(X**2, axis=1)):
        assert (GPRegressor().fit(X, y).predict(X[:5] + 0.01, return_std=True)[1] < 0.01).all()


@pytest.mark.parametrize("rows", [1000, 1001])
def test_exact_data_is_fitted_closely_on_both_sides_of_the_dense_limit(rows):
    X, new = (np.random.default_rng(seed).random((count, 2)) for seed, count in ((1, rows), (2, 200)))
    assert error(GPRegressor, X, wave(X), new, wave(new)) < 2e-5


@MODELS
def test_two_campaigns_years_apart(model, rng):
    days = rng.random((600, 1)) + 730 * rng.integers(2, size=(600, 1))
    truth = np.sin(24 * np.pi * days[:, 0])
    assert error(model, days[100:], rng.normal(truth[100:], 0.1), days[:100], truth[:100]) < 0.1


@MODELS
@pytest.mark.parametrize("shift", [[1e4, 0], [1e4, 1e4]])
def test_two_fields_far_apart(model, shift, rng):
    near = rng.random((500, 2))
    X, truth = near + rng.integers(2, size=(500, 1)) * shift, wave(near)
    assert error(model, X[100:], rng.normal(truth[100:], 0.1), X[:100], truth[:100]) < 0.1


def test_tight_clusters_still_show_the_trend_between_them(rng):
    X, new = np.repeat(rng.random((40, 2)), 8, axis=0) + rng.normal(0, 1e-7, (320, 2)), rng.random((100, 2))
    assert error(GPRegressor, X, rng.normal(wave(X), 0.1), new, wave(new)) < 0.15


@MODELS
@pytest.mark.parametrize("seed", range(3))
def test_one_wild_value_is_named_and_taken_for_noise(model, seed):
    rng = np.random.default_rng(seed)
    X, new = rng.random((2, 300, 2))
    y = rng.normal(wave(X), 0.1)
    y[3] += 30
    with pytest.warns(MercerWarning, match=f"x0 = {X[3, 0]:.6g}"):
        assert error(model, X, y, new, wave(new)) < 0.6


def test_a_narrow_peak_is_not_taken_for_noise():
    X, new = np.linspace(0, 1, 300)[:, None], np.linspace(0.4, 0.6, 99)[:, None]

    def peak(points):
        return 30 * np.exp(-(((points[:, 0] - 0.5) / 0.007) ** 2)) + np.sin(6 * points[:, 0])

    assert error(GPRegressor, X, peak(X), new, peak(new)) < 0.02


@pytest.mark.parametrize(("rows", "width"), [(70, 20), (80, 50)])
def test_few_rows_find_the_two_columns_that_matter(rows, width, rng):
    X, new = rng.random((rows, width)), rng.random((200, width))
    assert error(GPRegressor, X, rng.normal(wave(X), 0.1), new, wave(new)) < 0.3
