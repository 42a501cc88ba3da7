"""Empirical variograms against all pairs written out, and fits against gstat and PyKrige."""

from itertools import pairwise

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import mercer
from mercer import variogram
from mercer.kernels import RBF, Learn, Linear, Matern, Periodic, PowerVariogram, Spherical, ThinPlate


def by_hand(distances, changes, edges, robust=False):
    bins = [(low < distances) & (distances <= high) for low, high in pairwise(edges)]
    bins = [one for one in bins if one.any()]
    pairs = np.array([one.sum() for one in bins])
    means = np.array([np.mean(np.abs(changes[one]) ** (0.5 if robust else 2)) for one in bins])
    halves = means**4 / (0.457 + 0.494 / pairs) / 2 if robust else means / 2
    return [distances[one].mean() for one in bins], halves, pairs


def entries(found, which=slice(None)):
    return found.distances[which], found.semivariances[which], found.pairs[which]


@pytest.mark.parametrize("robust", [False, True])
@pytest.mark.parametrize("width", [1, 2, 3])
def test_all_pairs(rng, width, robust):
    X, y, (i, j) = rng.random((300, width)), rng.standard_normal(300), np.triu_indices(300, 1)
    edges = [0.01, 0.0101, 0.0102, 0.2, 0.7]
    expected = by_hand(np.linalg.norm(X[i] - X[j], axis=1), y[i] - y[j], edges, robust)
    assert_allclose(entries(variogram(X, y, bins=edges, robust=robust)), expected)


def test_directions_run_clockwise_from_north(rng):
    X, y, (i, j) = rng.random((200, 2)), rng.standard_normal(200), np.triu_indices(200, 1)
    steps, edges = X[i] - X[j], np.linspace(0, 0.5, 6)
    found = variogram(X, y, bins=edges, directions=[0, 30, 120], tolerance=20)
    for angle in (0, 30, 120):
        along = np.abs((np.degrees(np.arctan2(*steps.T)) - angle + 90) % 180 - 90) <= 20
        expected = by_hand(np.hypot(*steps.T)[along], (y[i] - y[j])[along], edges)
        assert_allclose(entries(found, found.directions == angle), expected)
    vectors = variogram(X, y, bins=edges, directions=[[0, 5]], tolerance=20)
    assert_allclose(entries(vectors), entries(found, found.directions == 0))


def test_great_circles_across_the_dateline_and_the_pole(rng):
    X = np.column_stack([rng.uniform(-180, 180, 200), rng.uniform(40, 90, 200)])
    y, (i, j), (lon, lat) = rng.standard_normal(200), np.triu_indices(200, 1), np.radians(X.T)
    haversine = (
        np.sin((lat[i] - lat[j]) / 2) ** 2 + np.cos(lat[i]) * np.cos(lat[j]) * np.sin((lon[i] - lon[j]) / 2) ** 2
    )
    edges = np.linspace(0, 9000, 7)
    expected = by_hand(2 * 6371.0088 * np.arcsin(np.sqrt(haversine)), y[i] - y[j], edges)
    assert_allclose(entries(variogram(X, y, bins=edges, lonlat=True)), expected, 1e-5)
    assert_allclose(entries(variogram(X + np.array([77, 0]), y, lonlat=True)), entries(variogram(X, y, lonlat=True)))

    cross = [[179.9, 0], [-179.9, 0], [10, 60], [10, 60.1]]
    found = variogram(cross, [0, 2, 0, 4], max_distance=30, bins=1, directions=[0, 90], lonlat=True)
    assert_allclose(entries(found), [[11.12, 22.24], [8, 2], [1, 1]], 1e-3)


def test_pairs_on_an_edge_or_at_one_site():
    X, y = 0.1 * np.append(np.arange(50), 0)[:, None], np.arange(51.0)
    assert_array_equal(variogram(X, y, bins=3, max_distance=0.3).pairs, [49 + 2, 48 + 1, 47 + 1])


def test_units_and_origins_change_only_the_units(rng):
    X = rng.random((300, 2))
    y = mercer.GaussianField(Matern(nu=0.5, lengthscale=0.1)).sample(X, random_state=0) + rng.normal(0, 0.5, 300)
    (near, near_noise), (far, far_noise) = variogram(X, y).fit(), variogram(1e4 * X + 7e6, 1e-3 * y + 5).fit()
    expected = [1e4 * near.lengthscale, 1e-6 * near.variance, 1e-6 * near_noise]
    assert_allclose([far.lengthscale, far.variance, far_noise], expected, 1e-4)


def test_a_kernels_own_variogram():
    h = np.array([0, 0.5, 1, 3])
    assert_allclose(Matern(nu=0.5, lengthscale=2, variance=3).variogram(h), 3 * (1 - np.exp(-h / 2)), atol=1e-12)
    assert_allclose((2 * PowerVariogram(exponent=1.5) + Spherical()).variogram(h[2:]), 2 * h[2:] ** 1.5 + 1)
    assert_allclose(RBF(lengthscale=[1, 2]).variogram([[1, 0], [0, 2]]), 1 - np.exp(-0.5))
    for kernel in (Linear(), ThinPlate(), PowerVariogram() * RBF()):
        with pytest.raises(ValueError, match="has no variogram"):
            kernel.variogram(h)


@pytest.mark.parametrize(
    ("truth", "asked", "directions"),
    [
        (Matern(nu=0.8, lengthscale=0.1, variance=2), Matern(nu=None), None),
        (Spherical(lengthscale=0.07, variance=2), Spherical(), None),
        (PowerVariogram(exponent=1.4, variance=2), PowerVariogram(), None),
        (RBF(lengthscale=0.05) + Spherical(lengthscale=0.4), RBF(lengthscale=Learn(0.03)) + Spherical(), None),
        (Matern(lengthscale=[[0.2, 0.07], [0.07, 0.1]]), Matern(anisotropy="full"), [0, 45, 90, 135]),
    ],
)
def test_a_fit_recovers_the_kernel_of_an_exact_variogram(rng, truth, asked, directions):
    found = variogram(rng.random((200, 2)), rng.standard_normal(200), directions=directions)
    found.semivariances[:] = found.expected(truth, 0.3)
    kernel, noise = found.fit(asked)
    lags = rng.normal(0, 0.2, (20, 2))
    assert_allclose(kernel.variogram(lags), truth.variogram(lags), 1e-4)
    assert noise == pytest.approx(0.3, rel=1e-3)
    assert found.fit(asked, noise=0.1).noise == 0.1


def test_a_fit_on_the_globe_is_in_km_and_ready_for_kriging(rng):
    X = pd.DataFrame({"east": rng.uniform(170, 200, 200), "north": rng.uniform(50, 80, 200)})
    found = variogram(X, rng.standard_normal(200), lonlat=True)
    found.semivariances[:] = 0.1 + 2 * (1 - np.exp(-2 * 6371 * np.sin(found.distances / 2 / 6371) / 400))
    kernel, noise = found.fit()
    assert_allclose([kernel.base.lengthscale, kernel.base.variance, noise], [400, 2, 0.1], 1e-4)
    gp = mercer.GPRegressor(kernel, noise=noise).fit(X, np.sin(X.north / 5))
    assert_allclose(found.expected(gp.kernel_, gp.noise_), found.semivariances, 1e-4)


def test_curves_follow_each_direction(rng):
    curves = variogram(rng.random((50, 2)), rng.random(50), directions=[90, 0]).along([1, 2])
    assert_array_equal(curves.directions, [90, 90, 0, 0])
    assert_allclose(curves.expected(Matern(nu=0.5, lengthscale=[1, 2])), 1 - np.exp([-1, -2, -0.5, -1]))


def test_a_drift_draws_a_warning(rng):
    X = rng.random((200, 2))
    with pytest.warns(mercer.MercerWarning, match="does not level off"):
        variogram(X, X[:, 0]).fit()


@pytest.fixture
def meuse(reference_data):
    frame = pd.read_csv(reference_data / "meuse.csv")
    return frame[["x", "y"]], np.log(frame.zinc)


def test_meuse_as_in_gstat(meuse):
    kernel, noise = variogram(*meuse).fit(Spherical())
    assert_allclose([noise, kernel.variance, kernel.lengthscale], [0.05066243, 0.59060780, 897.0209], 1e-3)


@pytest.mark.parametrize(
    ("kernel", "model", "parameters"),
    [
        (Spherical(lengthscale=897, variance=0.59), "spherical", {"psill": 0.59, "range": 897}),
        (PowerVariogram(exponent=1, variance=7e-4), "linear", {"slope": 7e-4}),
        (PowerVariogram(exponent=0.7, variance=5e-3), "power", {"scale": 5e-3, "exponent": 0.7}),
    ],
)
def test_meuse_kriging_as_in_pykrige(meuse, reference_data, kernel, model, parameters):
    (X, y), grid = meuse, pd.read_csv(reference_data / "meuse_grid.csv")[["x", "y"]].astype(float)
    peer = pytest.importorskip("pykrige").OrdinaryKriging(X.x, X.y, y, model, parameters | {"nugget": 0.05})
    mean, sd = mercer.GPRegressor(kernel, noise=0.05).fit(X, y).predict(grid, return_std=True)
    assert_allclose([mean, sd**2], peer.execute("points", grid.x, grid.y), 1e-8)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bins": 0}, "bins must be"),
        ({"bins": [2, 1]}, "rising edges"),
        ({"bins": [0, 1], "max_distance": 1}, "not both"),
        ({"max_distance": 1e-9}, "No two sites"),
        ({"max_distance": -1}, "positive number"),
        ({"directions": [[0, 0]]}, "directions must be"),
        ({"directions": "north"}, "directions must be"),
        ({"directions": 0, "tolerance": 100}, "at most 90"),
        ({"tolerance": 10}, "goes with directions"),
        ({"y": [1, 2, np.nan]}, "NaN .* at row 2"),
        ({"y": np.ones((3, 2))}, "one value at each"),
        ({"X": np.ones((3, 2))}, "one place"),
        ({"lonlat": True}, "beyond ±90"),
    ],
)
def test_bad_input_is_named(settings, message):
    with pytest.raises(ValueError, match=message):
        variogram(**{"X": pd.DataFrame({"a": [0, 1, 2], "b": [0, 1, 95]}), "y": [1, 2, 3]} | settings)


def test_fits_that_cannot_be_made(rng):
    X = rng.random((50, 2))
    with pytest.raises(ValueError, match="no variogram to fit"):
        variogram(X, np.ones(50)).fit()
    with pytest.raises(ValueError, match="cannot be fitted to 2 bins"):
        variogram(X, X[:, 0], bins=2).fit(Periodic())
