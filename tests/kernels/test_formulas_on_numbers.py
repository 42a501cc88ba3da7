"""Walks, compact kernels, networks and waves: against closed forms, and in fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import assert_close, hills, rms, survey
from scipy.special import erf
from sklearn.metrics.pairwise import laplacian_kernel

from mercer import GPRegressor, solvers
from mercer.engine.formulas import formula_values_and_slopes
from mercer.kernels import (
    ArcCosine,
    ArcSine,
    Brownian,
    BrownianBridge,
    Cosine,
    FourierSeries,
    Laplacian,
    SpectralMixture,
    Spherical,
    Wendland,
    parse,
)
from mercer.kernels.features.networks import erf_layer, relu_layer

R = np.array([0, 0.2, 0.5, 0.9, 1, 3])
INSIDE = np.maximum(1 - R, 0)


@pytest.mark.parametrize(
    ("kernel", "expected"),
    [
        (Spherical(), np.where(R < 1, 1 - 1.5 * R + 0.5 * R**3, 0)),
        (Wendland(order=0, dimension=1), INSIDE),
        (Wendland(), INSIDE**4 * (4 * R + 1)),
        (Wendland(order=2), INSIDE**6 * (35 * R**2 + 18 * R + 3) / 3),
        (Wendland(order=3), INSIDE**8 * (32 * R**3 + 25 * R**2 + 8 * R + 1)),
        (Cosine(period=2), np.cos(np.pi * R)),
        (FourierSeries([0, 3], weights=[2, 0.5]), 2 + 0.5 * np.cos(3 * R)),
    ],
    ids=lambda one: str(one)[:30],
)
def test_profiles(kernel, expected):
    assert_allclose(kernel(R[:, None], [[0]])[:, 0], expected, atol=1e-14)


def test_walks():
    t = np.array([[0.5], [1], [3], [4]])
    assert_allclose(Brownian(variance=2)(t), 2 * np.minimum(t, t.T))
    assert_allclose(Brownian(start=2)(t), (abs(t - 2) + abs(t.T - 2) - abs(t - t.T)) / 2)
    assert_allclose(BrownianBridge(end=4)(t), np.minimum(t, t.T) - t * t.T / 4)


def test_brownian_motion_interpolates_by_straight_lines(rng):
    t, new = np.sort(rng.random(30)) + 2000, np.linspace(2000, 2001.5, 50)
    y = np.cumsum(np.sqrt(np.diff(t, prepend=2000)) * rng.standard_normal(30))
    gp = GPRegressor(Brownian(), noise=0).fit(t[:, None], y)
    assert_allclose(gp.predict(new[:, None]), np.interp(new, t, y), atol=1e-4)
    assert gp.kernel_.variance == pytest.approx(np.mean(np.diff(y) ** 2 / np.diff(t)), rel=0.02)


def test_the_laplacian_is_on_city_blocks(rng):
    assert Laplacian()([[0, 0]], [[3, 4]]) == pytest.approx(np.exp(-7))
    X = rng.random((400, 5))
    assert_allclose(Laplacian(lengthscale=2)(X), laplacian_kernel(X, gamma=0.5))


@pytest.mark.parametrize("depth", [1, 3])
@pytest.mark.parametrize(("kind", "unit"), [(ArcCosine, lambda z: np.sqrt(2) * np.maximum(z, 0)), (ArcSine, erf)])
def test_a_network_of_growing_width_tends_to_its_kernel(kind, unit, depth, rng):
    X = rng.standard_normal((12, 3))
    expected = kind(depth=depth, bias=0.5, lengthscale=2, center=1)(X)

    def error(width):
        layer = np.column_stack([np.full(12, np.sqrt(0.5)), (X - 1) / 2])
        for _ in range(depth):
            # Normal weights see the layer below only through this triangle, which saves a width² matrix.
            triangle = np.linalg.qr(layer.T, mode="r")
            layer = unit(triangle.T @ rng.standard_normal((len(triangle), width))) / np.sqrt(width)
        return rms(layer @ layer.T - expected) / rms(expected)

    narrow, middling, wide = (np.mean([error(width) for _ in range(6)]) for width in (10, 400, 16_000))
    assert narrow > 2.5 * middling > 6 * wide
    assert wide < 0.04


@pytest.mark.parametrize("kind", [Spherical, Wendland, Laplacian, ArcCosine, ArcSine, SpectralMixture])
def test_raw_units_need_no_tuning(kind):
    X, y, new = survey(150)
    plain = GPRegressor(kind()).fit(X, y).predict(new)
    raw = GPRegressor(kind()).fit(X * [1e3, 1e-3] + [7e6, 40], y).predict(new * [1e3, 1e-3] + [7e6, 40])
    assert rms(plain - hills(new)) < 0.09
    assert_allclose(raw, plain, atol=0.01)


@pytest.mark.parametrize(
    "kernel", [Brownian(), Spherical(), Wendland(), Laplacian(), ArcCosine(), ArcSine(), SpectralMixture(1)], ids=repr
)
def test_neighbours_reach_the_dense_mean(kernel):
    X, y, new = survey(400)
    dense = GPRegressor(kernel).fit(X, y)
    near = GPRegressor(dense.kernel_, noise=dense.noise_, solver=solvers.Vecchia()).fit(X, y)
    assert rms(near.predict(new) - dense.predict(new)) < 0.01


def test_the_laplacian_on_a_line_is_markov():
    X, y, new = survey(200, 1)
    fits = (GPRegressor(Laplacian(), solver=solver).fit(X, y) for solver in (solvers.StateSpace(), solvers.Dense()))
    assert_close(*(fit.predict(new) for fit in fits), 1e-3)


def tones(t):
    return np.sin(2 * np.pi * t[:, 0] / 7) + 0.4 * np.cos(2 * np.pi * t[:, 0] / 2.3)


def test_the_spectral_mixture_finds_the_periods_and_forecasts(rng):
    t, later = rng.uniform(1e4, 1e4 + 100, (300, 1)), np.linspace(1e4 + 100, 1e4 + 130, 50)[:, None]
    gp = GPRegressor(parse("SpectralMixture(2)")).fit(t, tones(t) + 0.2 * rng.standard_normal(300))
    assert_allclose([part.parts[1].period for part in gp.kernel_.parts], [7, 2.3], rtol=0.01)
    assert rms(gp.predict(later) - tones(later)) < 0.1


def test_a_drift_takes_only_one_component(rng):
    t = rng.uniform(0, 100, (300, 1))
    y = tones(t) + 30 * np.exp(t[:, 0] / 50) + 0.2 * rng.standard_normal(300)
    drift, *periods = (part.parts[1].period for part in GPRegressor(SpectralMixture(3)).fit(t, y).kernel_.parts)
    assert drift > 100
    assert_allclose(periods, [7, 2.3], rtol=0.01)


def test_a_fourier_series_learns_which_waves_matter(rng):
    t = rng.uniform(0, 100, (200, 1))
    kernel = FourierSeries(2 * np.pi / np.array([7, 5, 2.3, 1.1]))
    fitted = GPRegressor(kernel).fit(t, tones(t) + 0.1 * rng.standard_normal(200)).kernel_
    assert_allclose(fitted.variance * fitted.weights, [0.5, 0, 0.08, 0], atol=0.02)


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Spherical()(np.eye(4)), "up to 3 columns, not 4"),
        (lambda: Wendland(dimension=2)(np.eye(3)), "dimension=3"),
        (lambda: Wendland(order=4), "order"),
        (lambda: Laplacian(anisotropy="full"), "anisotropy"),
        (lambda: Laplacian(lengthscale=np.eye(2)), "lengthscale"),
        (lambda: BrownianBridge()([[1.5]]), "point at 1.5"),
        (lambda: BrownianBridge(start=2), "after its start"),
        (lambda: Brownian(start=[0, 1])([[1.0]]), "2 columns"),
        (lambda: ArcSine(depth=0), "depth"),
        (lambda: FourierSeries([1, 2], weights=[1, -1]), "negative"),
        (lambda: FourierSeries([1, 2], weights=[1]), "2 frequencies"),
        (lambda: FourierSeries([1, 2])(np.eye(2)), "for 1 column"),
        (lambda: SpectralMixture(0), "components"),
    ],
)
def test_refusals(make, message):
    with pytest.raises(ValueError, match=message):
        make()


def test_the_compiled_relu_layer_is_the_closed_form():
    t = np.linspace(-1, 1, 2001)
    expected = (np.sqrt((1 - t) * (1 + t)) + np.arccos(-t) * t) / np.pi, np.arccos(-t) / np.pi
    np.testing.assert_allclose(formula_values_and_slopes(relu_layer, t.copy(), 1.0), expected, rtol=0, atol=1e-14)


def test_the_compiled_erf_layer_is_the_arc_sine_to_its_last_digits_even_near_0():
    t = np.append(np.linspace(-1, 1, 2001), np.geomspace(1e-20, 0.1, 20))
    values, slopes = formula_values_and_slopes(erf_layer, t.copy(), np.pi / 2)
    np.testing.assert_allclose(values, np.arcsin(t), rtol=2e-14)
    np.testing.assert_allclose(slopes[abs(t) < 1], (1 - t[abs(t) < 1] ** 2) ** -0.5, rtol=1e-12)
