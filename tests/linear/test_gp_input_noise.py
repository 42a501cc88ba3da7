import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mercer
from mercer import GPRegressor, MercerWarning
from mercer.kernels import RBF, Matern
from mercer.models.gp.input_noise import averaged

X_SD, Y_SD = 0.15, 0.05


def wave(X):
    return np.sin(2 * X[:, 0]) * np.cos(X[:, 1:]).prod(axis=1)


def readings(rng, rows, width=1, reach=3.0):
    truth = rng.uniform(-reach, reach, (rows, width))
    return truth + X_SD * rng.normal(size=truth.shape), wave(truth) + Y_SD * rng.normal(size=rows), truth


def coverage(prediction, values):
    return np.abs(prediction[0] - values) < 1.96 * prediction[1]


@pytest.fixture(scope="module")
def fitted():
    X, y, _ = readings(np.random.default_rng(0), 80, 2)
    return GPRegressor(RBF()).fit(X, y, x_noise=X_SD**2), X, y


@pytest.mark.parametrize(("rows", "width", "repeats"), [(150, 1, 3), (5000, 1, 1), (400, 2, 1)])
def test_intervals_cover_better_than_when_the_errors_are_ignored(rows, width, repeats):
    rng, rates = np.random.default_rng(0), []
    for _ in range(repeats):
        (X, y, _), (new, later, truth) = readings(rng, rows, width), readings(rng, 800, width, reach=2.3)
        steep = np.abs(np.cos(2 * new[:, 0]) * np.cos(new[:, 1:]).prod(axis=1)) > 0.8
        for x_noise in (None, X_SD**2):
            gp = GPRegressor(Matern(nu=2.5)).fit(X, y, x_noise=x_noise)
            covered = coverage(gp.predict(new, True, x_noise=x_noise), later)
            latent = coverage(gp.predict(truth, True, latent=True), wave(truth))
            rates.append([covered.mean(), covered[steep].mean(), latent.mean(), gp.noise_ / Y_SD**2])
    (_, ignored_steep, ignored_latent, ignored_noise), (overall, steep, latent, noise) = (
        np.mean(rates[start::2], axis=0) for start in (0, 1)
    )
    assert 0.93 < overall < 0.98
    assert ignored_steep < 0.91 < 0.93 < steep
    assert latent > 0.88
    if rows > 1000:  # With many rows, the flattened peaks are many sds off.
        assert ignored_latent < 0.7
    assert noise < 3 < 6 < ignored_noise


@pytest.mark.parametrize("width", [1, 2, 3, 5, 40])
def test_quadrature_is_exact_for_a_quadratic_mean_and_a_linear_variance(width):
    rng = np.random.default_rng(0)
    X, slopes, bends = rng.normal(size=(9, width)), rng.normal(size=width), rng.normal(size=(width, width))
    sds = rng.uniform(0, 1, X.shape) * (rng.random(X.shape) < 0.9)

    def moments(at):
        return np.column_stack([at @ slopes, np.sum(at @ bends * at, axis=1)]), 0.5

    mean, variance = averaged(moments, X, sds)
    assert_allclose(mean, moments(X)[0] + np.outer(sds**2 @ bends.diagonal(), [0, 1]), atol=1e-10)
    assert_allclose(variance[:, 0], 0.5 + sds**2 @ slopes**2)


def test_predictions_match_random_draws_of_the_inputs(fitted):
    gp, X, _ = fitted
    variances = np.array([[0.2, 0.1], [0.0, 0.3], [0.0, 0.0]])
    mean, sd = gp.predict(X[:3], True, x_noise=variances)
    for row in range(3):
        draws = X[row] + np.sqrt(variances[row]) * np.random.default_rng(0).normal(size=(10_000, 2))
        means, sds = gp.predict(draws, True)
        assert_allclose([mean[row], sd[row]], [means.mean(), np.sqrt(means.var() + np.mean(sds**2))], atol=0.015)
        assert_allclose(gp.predict(X[[row]], x_noise=variances[row]), mean[row], atol=1e-10)


def test_every_form_of_x_noise_and_any_units_agree(fitted):
    gp, X, y = fitted
    expected = gp.predict(X, True, x_noise=[0.04, 0])
    for same in [{0: 0.04}, np.tile([0.04, 0], (80, 1))]:
        assert_array_equal(gp.predict(X, True, x_noise=same), expected)
    frame = pd.DataFrame(X * [1e3, 1e-3] + [7e6, 0], columns=["a", "b"])
    moved = GPRegressor(RBF()).fit(frame, 50 * y + 1e4, x_noise={"b": 1e-6 * X_SD**2, "a": 1e6 * X_SD**2})
    mean, sd = moved.predict(frame, True, x_noise={"a": 4e4})
    assert_allclose([(mean - 1e4) / 50, sd / 50], expected, atol=1e-5)
    exact, plain = (GPRegressor(RBF()).fit(X, y, x_noise=x_noise) for x_noise in (0, None))
    assert_allclose(exact.predict(X, True, x_noise=0), plain.predict(X, True), atol=1e-12)


def test_a_fit_with_x_noise_can_be_saved_checked_and_extended(fitted, tmp_path):
    gp, X, y = fitted
    mercer.save(gp, tmp_path / "gp.mercer")
    loaded = mercer.load(tmp_path / "gp.mercer")
    assert_array_equal(loaded.predict(X, True, x_noise=0.01), gp.predict(X, True, x_noise=0.01))
    assert "Errors in X" in loaded.summary()
    assert coverage(loaded.leave_one_out(), y).mean() > 0.88
    new, later, _ = readings(np.random.default_rng(1), 200, 2)
    loaded.update(new, later, x_noise=X_SD**2)
    assert 0.9 < coverage(loaded.leave_one_out(), np.append(y, later)).mean() < 0.99


def test_errors_as_large_as_the_length_scale_draw_a_warning(fitted):
    with pytest.warns(MercerWarning, match="x_noise is too large"):
        GPRegressor(RBF()).fit(*fitted[1:], x_noise=1.0)


@pytest.mark.parametrize(
    ("attempt", "message"),
    [
        (lambda gp, X, y: GPRegressor().fit(X, y, x_noise=[1, -1]), "cannot be negative.*x1"),
        (lambda gp, X, y: GPRegressor().fit(X, y, x_noise=np.nan), "x_noise has NaN"),
        (lambda gp, X, y: GPRegressor().fit(X, np.c_[y, y], x_noise=1), "one target at a time"),
        (lambda gp, X, y: gp.predict(X, x_noise=[1, 2, 3]), "its shape is"),
        (lambda gp, X, y: gp.predict(X, return_cov=True, x_noise=1), "no covariance"),
    ],
)
def test_bad_input_is_named(fitted, attempt, message):
    with pytest.raises(ValueError, match=message):
        attempt(*fitted)
