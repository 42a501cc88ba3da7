"""Covariance operators and their eigenpairs, against closed forms."""

import pickle

import numpy as np
import pytest
from scipy.optimize import brentq
from scipy.stats import norm

import mercer
from mercer import Box, GaussianField, GPRegressor, Grid, Interval, Lp, MercerWarning, WhiteNoise, functional_pca
from mercer.kernels import RBF, Brownian, BrownianBridge, Constant, Linear, Matern
from mercer.spaces import Fourier

UNIT, TIMES = Interval(0, 1), np.linspace(0, 1, 237)
BROWNIAN = GaussianField(Brownian())


def exponential_eigenpairs(length, count):
    """On [0, 1], the frequencies solve (ℓ²ω² − 1) sin ω = 2ℓω cos ω."""

    def equation(w):
        return (length**2 * w**2 - 1) * np.sin(w) - 2 * length * w * np.cos(w)

    w = np.array([brentq(equation, k * np.pi + 1e-9, (k + 1) * np.pi, xtol=1e-14) for k in range(count)])
    functions = length * w * np.cos(np.outer(TIMES, w)) + np.sin(np.outer(TIMES, w))
    return 2 * length / (1 + (length * w) ** 2), functions / np.sqrt((1 + (length * w) ** 2) / 2 + length)


@pytest.mark.parametrize(("kernel", "shift"), [(Brownian(), 0.5), (BrownianBridge(), 0.0)], ids=str)
def test_brownian_eigenpairs(kernel, shift):
    expansion, w = GaussianField(kernel).karhunen_loeve(UNIT, 10), (np.arange(1, 11) - shift) * np.pi
    np.testing.assert_allclose(expansion.eigenvalues, 1 / w**2, rtol=1e-9)
    np.testing.assert_allclose(expansion.eigenfunctions(TIMES), np.sqrt(2) * np.sin(np.outer(TIMES, w)), atol=1e-8)
    assert expansion.eigenfunctions[2](0.3) == pytest.approx(np.sqrt(2) * np.sin(0.3 * w[2]))


@pytest.mark.parametrize(("length", "start", "side"), [(0.3, 0.0, 1.0), (0.02, 7.2e6, 1000.0)])
def test_exponential_eigenpairs_in_any_units(length, start, side):
    field = GaussianField(Matern(nu=0.5, lengthscale=length * side))
    expansion, (values, functions) = (
        field.karhunen_loeve(Interval(start, start + side), 12),
        exponential_eigenpairs(length, 12),
    )
    np.testing.assert_allclose(expansion.eigenvalues / side, values, rtol=1e-8)
    np.testing.assert_allclose(expansion.eigenfunctions(start + side * TIMES) * np.sqrt(side), functions, atol=1e-6)


@pytest.mark.parametrize("domain", [Box((0, 1), (0, 1)), Grid(*[np.linspace(0, 1, 70)] * 2)], ids=repr)
def test_a_product_on_a_square_has_products_of_eigenvalues(domain):
    kernel = Matern(nu=0.5, lengthscale=0.5, columns=0) * Matern(nu=0.5, lengthscale=0.5, columns=1)
    expansion, (values, functions) = GaussianField(kernel).karhunen_loeve(domain, 6), exponential_eigenpairs(0.5, 6)
    np.testing.assert_allclose(expansion.eigenvalues, np.sort(np.outer(values, values).ravel())[:-7:-1], rtol=3e-3)
    np.testing.assert_allclose(
        expansion.eigenfunctions[0](np.column_stack([TIMES, TIMES])), functions[:, 0] ** 2, rtol=3e-3
    )


def test_the_gaussian_kernel_under_a_normal_measure_has_geometric_eigenvalues():
    a, b = 1 / 4, 1 / 2
    total = a + b + np.sqrt(a**2 + 2 * a * b)
    values, _ = GaussianField(RBF()).covariance_operator(norm()).eigenpairs(8)
    np.testing.assert_allclose(values, np.sqrt(2 * a / total) * (b / total) ** np.arange(8), rtol=1e-6)


def test_a_share_takes_the_fewest_terms_and_a_finite_rank_ends_early():
    shares = np.cumsum(2 / ((np.arange(100) + 0.5) * np.pi) ** 2)
    expansion = BROWNIAN.karhunen_loeve(UNIT, share=0.99)
    assert len(expansion) == np.argmax(shares >= 0.99) + 1
    assert expansion.share == pytest.approx(shares[len(expansion) - 1])
    assert len(GaussianField(Linear() + Constant()).karhunen_loeve(UNIT, 5)) == 2
    for request in ({}, {"n_terms": 2, "share": 0.5}, {"n_terms": 0.9}, {"share": 2}):
        with pytest.raises(ValueError, match="share"):
            BROWNIAN.karhunen_loeve(UNIT, **request)


def test_the_operator_acts_and_has_a_trace():
    operator = BROWNIAN.covariance_operator(UNIT)
    assert operator.trace() == pytest.approx(0.5)
    np.testing.assert_allclose(operator(1.0)(TIMES), TIMES - TIMES**2 / 2, atol=1e-7)
    np.testing.assert_allclose(operator(np.cos)(TIMES), TIMES * np.sin(1) + np.cos(TIMES) - 1, atol=1e-7)


def test_the_truncated_kernel_is_an_ordinary_one(tmp_path, rng):
    full = RBF(lengthscale=0.3)
    kernel = GaussianField(full).karhunen_loeve(UNIT, 14).kernel
    X, new = rng.random((60, 1)), TIMES[:, None]
    y = np.sin(4 * X[:, 0]) + 0.1 * rng.standard_normal(60)
    np.testing.assert_allclose((2.0 * kernel + full)(new), 3 * full(new), atol=1e-8)
    gp = GPRegressor(kernel).fit(X, y)
    np.testing.assert_allclose(gp.predict(new), GPRegressor(full).fit(X, y).predict(new), atol=1e-3)
    mercer.save(gp, tmp_path / "model")
    for twin in (mercer.load(tmp_path / "model"), pickle.loads(pickle.dumps(gp))):
        np.testing.assert_allclose(twin.predict(new), gp.predict(new), atol=1e-10)
    assert kernel != BROWNIAN.karhunen_loeve(UNIT, 14).kernel


def test_a_field_from_eigenpairs_gives_them_back():
    values, basis = np.array([0.5, 2.0, 1.0, 0.0, 0.25]), Fourier(Interval(0, 2), 5)
    field = GaussianField.from_eigenpairs(values, basis, mean=1.0)
    np.testing.assert_allclose(field.karhunen_loeve(Interval(0, 2), 9).eigenvalues, [2, 1, 0.5, 0.25], atol=1e-9)
    design = np.column_stack([f(TIMES[::30]) for f in basis])
    np.testing.assert_allclose(field.kernel(TIMES[::30, None]), design * values @ design.T, atol=1e-12)
    draws = field.sample(TIMES[::30], 5000, random_state=0)
    np.testing.assert_allclose(np.cov(draws.T), design * values @ design.T, atol=0.2)
    np.testing.assert_allclose(field.coordinates(field.reconstruct([1, 2, 3, 4])), [1, 2, 3, 4], atol=1e-9)
    assert field.cameron_martin_norm(3 * basis[1]) == pytest.approx(3 / np.sqrt(2))
    with pytest.raises(ValueError, match="not orthonormal"):
        GaussianField.from_eigenpairs([1, 1], [np.sin, np.cos], UNIT)


def test_cameron_martin_norms():
    assert BROWNIAN.cameron_martin_norm(lambda t: t**2, UNIT) == pytest.approx(np.sqrt(4 / 3), rel=1e-5)
    assert BROWNIAN.karhunen_loeve(UNIT, 20).cameron_martin_norm(lambda t: t) == pytest.approx(0.9949, abs=1e-4)
    smooth = GaussianField(RBF(lengthscale=0.3, variance=4.0))
    assert smooth.cameron_martin_norm(lambda t: 4 * np.exp(-((t - 0.4) ** 2) / 0.18), UNIT) == pytest.approx(2)
    assert smooth.cameron_martin_norm(lambda t: np.abs(t - 0.4), UNIT) == np.inf
    with pytest.warns(MercerWarning, match="infinite"):
        assert BROWNIAN.cameron_martin_norm(1.0, UNIT) == np.inf


def test_a_field_applied_to_test_functions():
    law = GaussianField(Brownian(), mean=lambda t: t).apply([1.0, lambda t: t < 0.3], UNIT)
    np.testing.assert_allclose(law.mean, [0.5, 0.045], atol=1e-9)
    np.testing.assert_allclose(law.covariance, [[1 / 3, 0.0405], [0.0405, 0.009]], rtol=1e-5)
    np.testing.assert_allclose(np.cov(law.sample(20_000, random_state=0).T), law.covariance, rtol=0.05)


def test_white_noise_has_integrals_and_no_values():
    noise = WhiteNoise(variance=4.0)
    law = noise.apply([lambda t, end=end: t < end for end in (0.2, 0.7)], UNIT)
    np.testing.assert_allclose(law.covariance, 4 * Brownian()([[0.2], [0.7]]), atol=1e-8)
    assert noise.cameron_martin_norm(np.cos, UNIT) == pytest.approx(Lp(UNIT).norm(np.cos) / 2)
    with pytest.raises(TypeError, match="no point values"):
        noise.sample([0.5])
    with pytest.raises(TypeError, match="infinite trace"):
        noise.karhunen_loeve(UNIT, 3)


def modes(t):
    return np.sqrt(2) * np.column_stack([np.sin(np.pi * t), np.sin(2 * np.pi * t)])


def test_functional_pca_on_an_uneven_grid(rng):
    t, scores = np.linspace(0, 1, 80) ** 1.5, rng.standard_normal((200, 2))
    scores = np.linalg.qr(scores - scores.mean(axis=0))[0] * np.sqrt(199) * [2, 1]
    found = functional_pca(t + scores @ modes(t).T, t)
    np.testing.assert_allclose(found.eigenvalues, [4, 1], rtol=1e-3)
    np.testing.assert_allclose(found.eigenfunctions(TIMES), modes(TIMES), atol=2e-3)
    np.testing.assert_allclose(found.mean(TIMES), TIMES, atol=1e-9)
    np.testing.assert_allclose(found.reconstruct(found.scores)(t).T, t + scores @ modes(t).T, atol=1e-9)
    with pytest.raises(ValueError, match=r"\[1.5\] is outside"):
        found.eigenfunctions(1.5)


def test_functional_pca_of_images_is_weighted_pca(rng):
    grid, images = Grid(np.arange(5.0), [0.0, 1.0, 3.0]), rng.standard_normal((30, 5, 3))
    found, roots = functional_pca(images, grid, 4), np.sqrt(grid.quadrature().weights)
    np.testing.assert_allclose(
        found.eigenvalues, np.linalg.eigvalsh(np.cov((images.reshape(30, -1) * roots).T))[:-5:-1]
    )
    np.testing.assert_allclose(
        (images - images.mean(0)).reshape(30, -1) * roots**2 @ found.eigenfunctions(grid.points), found.scores
    )


@pytest.mark.parametrize("ragged", [True, False])
def test_functional_pca_of_sparse_noisy_curves(ragged, rng):
    scores, shared = rng.standard_normal((300, 2)) * [2, 1], np.linspace(0, 1, 40)
    times = [np.append(rng.random(rng.integers(3, 9)), at % 2) if ragged else shared for at in range(300)]
    curves = [t + modes(t) @ score + 0.3 * rng.standard_normal(len(t)) for t, score in zip(times, scores, strict=True)]
    gappy = None if ragged else np.where(rng.random((300, 40)) < 0.8, np.nan, curves)
    found = functional_pca(curves, times, 2) if ragged else functional_pca(gappy, shared, 2)
    np.testing.assert_allclose(found.eigenvalues, scores.var(axis=0), rtol=0.1)
    assert np.sqrt(np.mean((found.eigenfunctions(TIMES) - modes(TIMES)) ** 2)) < 0.1
    assert found.noise == pytest.approx(0.09, rel=0.15)
    assert np.corrcoef(found.scores[:, 0], scores[:, 0])[0, 1] > 0.97


def test_curves_of_unequal_length_need_their_own_times():
    with pytest.raises(ValueError, match="differ in length"):
        functional_pca([[1, 2, 3], [1, 2]], [1, 2, 3], 1)


def test_white_noise_cannot_be_conditioned_on_points():
    with pytest.raises(TypeError, match="no point values"):
        WhiteNoise().condition([0.5], [1.0])


def test_curves_may_run_backwards(rng):
    times = np.linspace(0, 1, 20) ** 2
    curves = rng.standard_normal((30, 20)).cumsum(axis=1)
    forwards, backwards = functional_pca(curves, times, 2), functional_pca(curves[:, ::-1], times[::-1], 2)
    np.testing.assert_allclose(backwards.eigenvalues, forwards.eigenvalues)
    np.testing.assert_allclose(abs(backwards.eigenfunctions([0.1, 0.7])), abs(forwards.eigenfunctions([0.1, 0.7])))
