"""Spectra, the features that come from them, and witnesses against invalid kernels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import Cauchy, assert_close, rms
from scipy.integrate import quad
from scipy.spatial.distance import cdist
from scipy.special import ive
from sklearn.kernel_approximation import Nystroem
from sklearn.utils.estimator_checks import check_estimator

import mercer
from mercer import Interval, NystroemFeatures, RandomFourierFeatures, check_kernel
from mercer.engine.waves import waves
from mercer.kernels import (
    RBF,
    ArcCosine,
    BrownianBridge,
    Cosine,
    FourierSeries,
    Laplacian,
    Linear,
    Matern,
    Periodic,
    Precomputed,
    Radial,
    RationalQuadratic,
    Spherical,
    Substring,
    Wendland,
)


class Triangle(Radial):
    """Valid on a line, and nowhere else."""

    def profile(self, r):
        return np.maximum(1 - r, 0)


class FlatTop(Radial):
    """Valid only up to a power of 2."""

    def profile(self, r):
        return np.exp(-(r**2.02))


class WrongSlope(Cauchy):
    def slope(self, r2):
        return 2 * super().slope(r2)


@pytest.mark.parametrize(
    "kernel",
    [
        RBF(lengthscale=0.5, variance=3),
        Matern(nu=0.8),
        RationalQuadratic(alpha=2),
        Cauchy(tail=1.5),
        Laplacian(lengthscale=2),
        Spherical(lengthscale=3),
        Wendland(),
        RBF() + Matern(),
        RBF() * Cosine(period=3),
        Matern(nu=0.5) * RBF(),
    ],
    ids=repr,
)
def test_the_density_is_the_fourier_transform(kernel):
    lags, frequencies = np.linspace(0, 150, 150_001), np.array([0, 0.5, 2, 5])
    expected = np.trapezoid(kernel(lags[:, None], [[0]]) * np.cos(np.outer(lags, frequencies)), lags, axis=0) / np.pi
    assert_close(kernel.spectral_density(frequencies), expected, 2e-3)


@pytest.mark.parametrize("kernel", [Matern(nu=2.5, lengthscale=[[1, 0.4], [0.4, 2]]), Cauchy(tail=4)], ids=repr)
def test_the_density_in_a_plane(kernel):
    lags, frequencies = np.mgrid[-15:15:0.1, -15:15:0.1].reshape(2, -1).T, np.array([[0, 0], [1, -0.5], [0.3, 2]])
    expected = kernel([[0, 0]], lags)[0] @ np.cos(lags @ frequencies.T) * 0.01 / (2 * np.pi) ** 2
    assert_close(kernel.spectral_density(frequencies), expected, 1e-3)


def test_fourier_coefficients():
    j = np.arange(600)
    assert_close(
        Periodic(period=3, columns="t").fourier_coefficients(Interval(1, 4), 600), ive(j, 1) * (1 + (j > 0)), 1e-12
    )
    narrow = Matern(nu=0.5, lengthscale=1e-4)
    assert_close(
        narrow.fourier_coefficients(1, 600), 2 * np.pi * narrow.spectral_density(2 * np.pi * j) * (1 + (j > 0)), 1e-9
    )
    assert RBF().fourier_coefficients((0, 2), 3)[2] == pytest.approx(
        quad(lambda d: np.exp(-d * d / 2) * np.cos(2 * np.pi * d), -1, 1)[0]
    )
    series = FourierSeries(2 * np.pi / 12 * j[:20], weights=np.maximum(RBF().fourier_coefficients(12, 20), 0))
    assert_close(series(j[:6, None]), RBF()(j[:6, None]), 1e-8)


def test_compiled_waves_are_sines_and_cosines(rng):
    X, frequencies, out = 30 * rng.standard_normal((1100, 2)), rng.standard_normal((1001, 2)), np.empty((1100, 2002))
    waves(X, frequencies, 2.0, out)
    assert_close(out, 2 * np.hstack([np.cos(X @ frequencies.T), np.sin(X @ frequencies.T)]), 1e-12)


def error(transformer, X):
    features = transformer.fit_transform(X)
    return rms(features @ features.T - getattr(transformer, "kernel_", RBF(lengthscale=0.3))(X))


@pytest.mark.parametrize("kernel", [None, Matern(), Laplacian(), 2 * RBF() + Periodic(period=0.7, columns=0)], ids=repr)
def test_fourier_features_converge(kernel, rng):
    X = rng.random((60, 2)) + 7e6
    few, many = (error(RandomFourierFeatures(kernel, n_components=count), X) for count in (33, 8191))
    assert many < min(few / 5, 0.02)


def test_quasi_random_features_beat_random_ones(rng):
    X = rng.random((60, 2))
    quasi, plain = ([error(RandomFourierFeatures(quasi=q, random_state=s), X) for s in range(8)] for q in (True, False))
    assert np.mean(quasi) < np.mean(plain) / 2


def test_nystroem_features_beat_uniform_centres(rng):
    X = rng.standard_normal((500, 2)) * rng.choice([0.05, 1], (500, 1), p=[0.8, 0.2])
    ours = error(NystroemFeatures(RBF(lengthscale=0.3), n_components=80), X)
    assert ours < error(Nystroem(gamma=0.5 / 0.3**2, n_components=80, random_state=0), X) / 3


def test_nystroem_features_are_exact_at_full_rank(rng):
    X, words = rng.random((30, 3)), ["one", "bone", "tone", "stone", "ton"]
    linear = NystroemFeatures(Linear())
    assert linear.fit_transform(X).shape == (30, 3)
    assert_allclose(linear.function_(X), linear.transform(X), atol=1e-14)
    assert (
        max(error(linear, X), error(NystroemFeatures(ArcCosine()), X), error(NystroemFeatures(Substring()), words))
        < 1e-9
    )


@pytest.mark.parametrize("kind", [RandomFourierFeatures, NystroemFeatures])
def test_the_transformers_are_scikit_learns_and_can_be_saved(kind, rng, tmp_path):
    check_estimator(kind(n_components=20))
    frame = pd.DataFrame(rng.random((40, 2)), columns=["a", "b"])
    mercer.save(fitted := kind(Matern(columns="b"), n_components=9).fit(frame), path := tmp_path / "features.mercer")
    assert_allclose(mercer.load(path).transform(frame), fitted.transform(frame), atol=1e-9)


def sigmoid(X, Y):
    return np.tanh(X @ Y.T - 1)


def city_block_matern(X, Y):
    return (1 + (s := np.sqrt(3) * cdist(X, Y, "cityblock"))) * np.exp(-s)


def sine_of_distance(X, Y):
    return np.exp(-2 * np.sin(np.pi * cdist(X, Y)) ** 2)


@pytest.mark.parametrize("kernel", [sigmoid, city_block_matern, sine_of_distance, Triangle(), FlatTop()])
def test_a_witness_has_a_negative_quadratic_form(kernel):
    found = check_kernel(kernel)
    points, coefficients = found.witness.points, found.witness.coefficients
    assert not found
    assert "positive semidefiniteness" in repr(found)
    assert coefficients @ kernel(points, points) @ coefficients == pytest.approx(found.witness.value, rel=1e-6)
    assert found.witness.value < -1e-5


def test_a_stationary_witness_is_a_negative_fourier_coefficient():
    frequency = np.linalg.norm(check_kernel(FlatTop()).witness.frequency)
    assert FlatTop().spectral_density(frequency) < 0


def test_validity_depends_on_the_points(rng):
    assert check_kernel(Triangle(), rng.random((50, 1)))
    assert not check_kernel(Triangle(), np.indices((12, 12)).reshape(2, -1).T)
    assert not check_kernel(Precomputed([[1, 2], [2, 1]]), [[0], [1]])


@pytest.mark.parametrize("kernel", [Spherical(), BrownianBridge(), RBF(columns=2)], ids=repr)
def test_valid_kernels_pass_on_the_default_points(kernel):
    assert repr(check_kernel(kernel)) == "The kernel passed."


def test_a_fine_kernel_passes_on_wide_points(rng):
    assert check_kernel(Periodic(period=1), 1000 * rng.random((50, 2)))


def test_other_faults_are_named(rng):
    assert list(check_kernel(lambda X, Y: X @ np.sin(Y).T).failures) == ["symmetry"]
    assert list(check_kernel(WrongSlope(), rng.random((20, 2))).failures) == [
        "the parameters' gradient",
        "the inputs' gradient",
    ]


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Periodic().spectral_density([1.0]), "fourier_coefficients"),
        (lambda: Linear().fourier_coefficients(1), "stationary"),
        (lambda: RBF().fourier_coefficients(-1), "interval"),
        (lambda: RandomFourierFeatures(Linear()).fit(np.eye(2)), "NystroemFeatures"),
        (lambda: RandomFourierFeatures(Cauchy()).fit(np.eye(9)), "up to 8 columns"),
        (lambda: NystroemFeatures(n_components=0).fit(np.eye(2)), "n_components"),
        (lambda: check_kernel(RBF(columns="a")), "pass some as X"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


@pytest.mark.parametrize("quasi", [True, False])
def test_the_mean_wave_of_sampled_frequencies_is_the_correlation(quasi):
    kernel, lags = Matern(lengthscale=[0.5, 2], variance=3), np.array([[0.2, 0.0], [0.3, 1.5]])
    frequencies = kernel.sample_frequencies(20_000, width=2, quasi=quasi)
    np.testing.assert_allclose(np.cos(lags @ frequencies.T).mean(axis=1), kernel(lags, [[0, 0]])[:, 0] / 3, atol=0.02)
