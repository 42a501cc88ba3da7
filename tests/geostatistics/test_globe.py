"""Longitude and latitude, and space with time."""

import numpy as np
import pandas as pd
import pytest
from reference import assert_close
from sklearn.metrics.pairwise import haversine_distances

import mercer
from mercer import solvers
from mercer.kernels import RBF, Globe, Gneiting, Learn, Matern, Nonstationary, Spherical, check_kernel, parse
from mercer.kernels.spatial.globe import EARTH_RADIUS
from mercer.solvers.products import fast_products
from mercer.solvers.sites import distinct_rows


def places(n, seed=0):
    rng = np.random.default_rng(seed)
    return np.column_stack([rng.uniform(-180, 180, n), np.degrees(np.arcsin(rng.uniform(-1, 1, n)))])


def drawn(kernel, X, noise, seed=0):
    root = np.linalg.cholesky(kernel(X) + noise * np.eye(len(X)))
    return root @ np.random.default_rng(seed).standard_normal(len(X))


def test_distances_are_chords_in_km():
    X = places(30)
    chords = 2 * EARTH_RADIUS * np.sin(haversine_distances(np.radians(X[:, ::-1])) / 2)
    kernel = Globe(Matern(nu=0.5, lengthscale=1000))
    assert_close(kernel(X), np.exp(-chords / 1000), 1e-9)
    assert -1000 * np.log(kernel([[179.9, 0]], [[-179.9, 0]])[0, 0]) == pytest.approx(22.24, abs=0.005)
    assert_close(kernel([[0, 90], [123, 90], [-77, 90]]), np.ones((3, 3)), 1e-12)


def test_a_gaussian_kernel_is_valid_around_the_equator():
    matrix = Globe(RBF(lengthscale=2), radius=1)([[0, 0], [90, 0], [180, 0], [270, 0]])
    assert np.linalg.eigvalsh(matrix)[0] == pytest.approx(0.049, abs=5e-4)


@pytest.mark.parametrize(
    "kernel",
    [
        Globe(Matern(nu=2.5) + Spherical(), columns=[0, 1]),
        Gneiting(Matern(nu=None), decay=None),
        Gneiting(RBF(anisotropy="full"), time=0, interaction=1, power=2),
        Gneiting(Globe(Matern(), columns=[0, 1])),
        Nonstationary(Globe(Matern(), columns=[0, 1]), over=[0, 1, 2]),
    ],
    ids=str,
)
def test_conformance_and_text(kernel):
    X = np.column_stack([places(50), np.arange(50) % 7])
    assert check_kernel(kernel, X)
    fitted = mercer.KernelPCA(kernel).fit(X).kernel_
    assert_close(parse(repr(fitted))(X), fitted(X), 1e-12)


def test_turning_the_globe_changes_no_prediction():
    X, new = places(200), np.vstack([places(10, 1), [[0, 90], [180, 0]]])
    y = drawn(Globe(Matern(lengthscale=4000)), X, 0.01)
    gp = mercer.GPRegressor(Globe(Matern())).fit(X, y)
    assert gp.kernel_.base.lengthscale == pytest.approx(4000, rel=0.3)

    def turned(points):
        return pd.DataFrame({"Lat": points[:, 1], "depth": 0.0, "Lon": (points[:, 0] + 130) % 360})

    other = mercer.GPRegressor(Globe(Matern())).fit(turned(X), y)
    assert_close(np.array(other.predict(turned(new), True)), np.array(gp.predict(new, True)), 1e-3)


@pytest.mark.parametrize("solver", [solvers.Vecchia(), solvers.Vecchia(rank=32), solvers.LowRank(300)], ids=repr)
def test_solvers_agree_across_the_dateline(solver):
    X = np.column_stack([(places(300)[:, 0] / 30) % 360 - 180, places(300)[:, 1] / 15])
    kernel, new = Globe(Matern(lengthscale=300, variance=1)), [[180, 0], [-179.99, 2]]
    y = drawn(kernel, X, 0.01)
    exact, found = (mercer.GPRegressor(kernel, noise=0.01, solver=one).fit(X, y) for one in (solvers.Dense(), solver))
    assert_close(np.array(found.predict(new, True)), np.array(exact.predict(new, True)), 5e-3)


def test_the_mesh_multiplies_on_the_globe():
    X = places(8000)
    X, weights = X[distinct_rows(X)[0]], np.random.default_rng(0).standard_normal((8000, 1))
    kernel = mercer.KernelPCA(Globe(Matern(lengthscale=3000))).fit(X[:20]).kernel_
    product = next(fast_products(kernel, X))
    assert product.name == "particle-mesh"
    assert_close((product @ weights)[::40], kernel.matvec(X[::40], X, weights), 5e-3)


def test_a_bad_latitude_is_named_by_its_row():
    X, y = places(20), np.arange(20.0)
    kernel = Globe(Matern(lengthscale=5000, variance=30)) * RBF(lengthscale=1e3, columns=0)
    gp = mercer.GPRegressor(kernel, noise=1.0).fit(X, y)
    X[13, 1] = -91
    for refused in (lambda: gp.predict(X), lambda: gp.fit(X, y), lambda: mercer.KernelRidge(kernel).fit(X, y)):
        with pytest.raises(ValueError, match="-91 at row 13, beyond ±90"):
            refused()


def test_gneitings_formula_and_its_separable_case():
    X = np.random.default_rng(0).random((12, 3))
    psi = 1 + (np.abs(X[:, 2:] - X[:, 2]) / 0.3) ** 1.4
    distances = np.linalg.norm(X[:, None, :2] - X[:, :2], axis=2)
    space = Matern(nu=0.5, lengthscale=0.5, variance=2)
    kernel = Gneiting(space, timescale=0.3, power=1.4, interaction=0.6, decay=0.5)
    assert_close(kernel(X), 2 * psi**-1.1 * np.exp(-distances / 0.5 / psi**0.3), 1e-12)
    assert_close(kernel.set_params(interaction=0)(X), space(X[:, :2]) / np.sqrt(psi), 1e-12)


def test_gneitings_parameters_are_learned_from_dates_within_their_limits():
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"when": np.datetime64("2020-01-01") + rng.integers(0, 60, 400), "x": rng.random(400)})
    truth = Gneiting(Matern(lengthscale=0.1, variance=1), timescale=6, power=2, interaction=1)
    y = drawn(truth, frame, 0.01)
    found = mercer.GPRegressor(Gneiting(Matern(), power=Learn(1.9))).fit(frame, y).kernel_.get_params()
    assert found["timescale"] == pytest.approx(6, rel=0.35)
    assert 1.7 < found["power"] <= 2
    assert 0.5 < found["interaction"] <= 1


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: Globe(Matern())(np.zeros((2, 3))), "needs two columns"),
        (lambda: Globe(Matern(lengthscale=[1, 2])), "one number, in km"),
        (lambda: Globe(Matern(columns=[0, 1])), "to Globe itself"),
        (lambda: Gneiting(Spherical()), "takes one Matern"),
        (lambda: Gneiting(RBF(), power=2.5), "at most 2"),
        (lambda: Gneiting(RBF())(np.zeros((2, 1))), "at least one for space"),
        (lambda: Gneiting(RBF(columns=[0, 1]))(np.zeros((2, 2))), "both time and space"),
    ],
)
def test_refusals(make, message):
    with pytest.raises((ValueError, TypeError), match=message):
        make()
