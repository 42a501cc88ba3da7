"""The SPDE kernel against Matérn's, and on domains where that does not apply."""

import numpy as np
import pytest
from scipy.special import gamma, kv

from mercer import Box, Circle, GaussianField, GPRegressor, Interval, MercerWarning, Polygon, Sphere
from mercer.inputs import as_points
from mercer.kernels import SPDE, ManifoldMatern, Matern
from mercer.kernels.manifolds.whittle import fractions

SQUARE = Box((0, 1), (0, 1))


def bound(kernel, X):
    return kernel.bind(as_points(X)[1], X)


@pytest.mark.parametrize(("width", "nu"), [(1, 0.5), (1, 0.8), (1, 1.5), (1, 2.5), (2, 1), (2, 1.5), (2, 2)])
def test_the_covariance_is_within_three_percent_of_materns(width, nu, rng):
    X = rng.uniform(size=(60, width))
    scaled = np.sqrt(2 * nu) * np.linalg.norm(X[:, None] - X, axis=2) / 0.25 + 1e-12
    matern = 4 * 2 ** (1 - nu) / gamma(nu) * scaled**nu * kv(nu, scaled)
    kernel = SPDE(nu=nu, lengthscale=0.25, variance=4)
    np.testing.assert_allclose(kernel(X), matern, atol=0.03 * 4)
    np.testing.assert_allclose(kernel.diag(X), np.diag(kernel(X)), rtol=1e-4)


def test_rotated_anisotropy_matches_materns(rng):
    X, lengthscale = rng.uniform(size=(40, 2)), [[0.4, -0.1], [-0.1, 0.3]]
    np.testing.assert_allclose(SPDE(lengthscale=lengthscale)(X), Matern(nu=1, lengthscale=lengthscale)(X), atol=0.03)


def test_the_range_is_where_correlation_has_fallen_to_an_eighth_or_so():
    covariance = SPDE.from_range(0.5, sd=3, domain=SQUARE)([[0.2, 0.5], [0.7, 0.5]])
    assert covariance[0] == pytest.approx([9, 9 * np.sqrt(8) * kv(1, np.sqrt(8))], rel=0.03)


def test_an_interval_without_a_buffer_reflects():
    x = np.linspace(0, 1, 11)[:, None]
    low, high = np.minimum(x, x.T), np.maximum(x, x.T)
    green = 2 * np.cosh(low / 0.5) * np.cosh((1 - high) / 0.5) / np.sinh(1 / 0.5)
    np.testing.assert_allclose(SPDE(domain=Interval(0, 1), buffer=0, nu=0.5, lengthscale=0.5)(x), green, rtol=1e-3)


def test_a_polygon_with_a_buffer_is_matern_up_to_its_edge():
    triangle, X = Polygon([(0, 0), (1, 0), (0, 1)]), [[0, 0], [0.2, 0.1], [0.5, 0.5], [0.1, 0.6]]
    expected = Matern(nu=1, lengthscale=0.3)(X)
    np.testing.assert_allclose(SPDE(domain=triangle, buffer=1, lengthscale=0.3)(X), expected, atol=0.03)


def test_on_the_sphere_it_is_the_spectral_matern(rng):
    X = rng.uniform([-180, -90], [180, 90], (30, 2))
    spde, spectral = (
        SPDE(domain=Sphere(), lengthscale=0.7)(X),
        ManifoldMatern(domain=Sphere(), nu=1, lengthscale=0.7)(X),
    )
    np.testing.assert_allclose(spde / spde.diagonal().mean(), spectral, atol=0.03)


def test_correlation_goes_round_a_peninsula():
    lake = Polygon([(0, 0), (0.98, 0), (0.98, 0.8), (1.02, 0.8), (1.02, 0), (2, 0), (2, 1), (0, 1)])
    wall = Polygon([(0.98, -9), (1.02, -9), (1.02, 0.8), (0.98, 0.8)])
    X = [[0.9, 0.2], [1.1, 0.2], [0.7, 0.2], [0.9, 0.9], [1.1, 0.9]]
    for kernel in (SPDE(domain=lake, lengthscale=0.3), SPDE(barriers=[wall], lengthscale=0.3)):
        covariance = kernel(X)
        correlation = covariance / np.sqrt(np.outer(covariance.diagonal(), covariance.diagonal()))
        assert correlation[0, 1] < 0.03 and correlation[0, 2] > 0.6 and correlation[3, 4] > 0.4


def test_coefficients_vary_in_space():
    def right(X):
        return np.where(X[:, 0] > 5, 2.0, 1.0)

    kernel = SPDE(domain=Interval(0, 10), lengthscale=0.3, stretch=right, amplitude=right)
    X = np.array([[1.0], [1.3], [8.0], [8.6]])
    near = Matern(lengthscale=0.3)(X[:2])
    np.testing.assert_allclose(kernel(X), np.kron(np.diag([1, 4]), near), atol=0.01)


@pytest.mark.parametrize("nu", [0.3, 0.5, 0.8, 1.5, 2.0, 2.5, 2.8, 3.5])
def test_draws_have_the_kernels_covariance(nu, rng):
    X = np.linspace(0, 1, 9)[:, None]
    kernel = bound(SPDE(nu=nu, lengthscale=0.5, variance=2, resolution=0.05), X)
    np.testing.assert_allclose(np.cov(kernel.draw(20_000, rng)(X)), kernel(X), atol=0.08)


def test_the_precision_is_sparse_and_inverts_the_covariance():
    kernel = SPDE(domain=SQUARE, lengthscale=0.3, resolution=0.1, buffer=0.3)
    precision, vertices = kernel.precision(), kernel.mesh.vertices
    assert precision.nnz <= 19 * len(vertices)
    np.testing.assert_allclose(precision @ kernel(vertices), np.eye(len(vertices)), atol=1e-8)


def test_products_agree_with_the_matrix(rng):
    X, Y, v = rng.uniform(size=(30, 2)), rng.uniform(size=(50, 2)), rng.standard_normal(50)
    kernel = SPDE(domain=SQUARE, nu=0.7, lengthscale=0.3, resolution=0.1)
    np.testing.assert_allclose(kernel.matvec(X, Y, v), kernel(X, Y) @ v, atol=1e-10)


def test_on_a_box_its_expansion_is_materns():
    spde, matern = (GaussianField(kind(nu=1, lengthscale=0.4)) for kind in (SPDE, Matern))
    np.testing.assert_allclose(*(one.karhunen_loeve(SQUARE, 4).eigenvalues for one in (spde, matern)), rtol=0.01)


def test_its_eigenpairs_are_those_of_its_covariance_operator():
    mesh = Polygon([(0, 0), (1, 0), (0, 1)]).mesh(0.1)
    kernel = bound(SPDE(domain=mesh, nu=1.5, lengthscale=0.4), mesh.vertices)
    values, functions = kernel.eigenpairs(mesh, 5)
    modes = functions(mesh.vertices)
    np.testing.assert_allclose(kernel(mesh.vertices) * mesh.masses() @ modes, modes * values, atol=1e-10)


@pytest.mark.parametrize("alpha", [0.7, 1.05, 1.5, 2.5, 2.95])
@pytest.mark.parametrize(("poles", "error"), [(2, 0.12), (4, 0.02)])
def test_fractions_add_up_to_the_power(alpha, poles, error):
    at = np.geomspace(1, 1000)
    total = sum(term.weight * at**-term.power / (at + term.shift) for term in fractions(alpha, poles))
    np.testing.assert_allclose(total, at**-alpha, rtol=error)


@pytest.mark.parametrize(
    ("settings", "X", "message"),
    [
        ({"domain": SQUARE}, [[9.0, 0.5]], r"\[9.0, 0.5\] is outside the domain"),
        ({"domain": SQUARE}, [[0.5]], "acts on 1 columns"),
        ({}, np.eye(3), "one or two columns"),
        ({"nu": -1}, [[0.5]], "nu of SPDE must be a positive"),
        ({"domain": Circle()}, [[0.5]], "use ManifoldMatern"),
        ({"domain": Sphere(), "anisotropy": "full"}, [[0, 0]], "one length scale"),
        ({"domain": Sphere(), "buffer": 1}, [[0, 0]], "no buffer"),
        ({"stretch": lambda X: X[:, 0]}, [[0.1], [1]], "must be positive"),
        ({"domain": SQUARE, "resolution": 1e-6}, [[0.5, 0.5]], "Give a larger resolution"),
    ],
)
def test_mistakes_are_named(settings, X, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        SPDE(**settings)(X)


def test_a_mesh_too_coarse_for_the_length_scale_draws_a_warning():
    x = np.linspace(0, 1, 50)[:, None]
    with pytest.warns(MercerWarning, match="too coarse"):
        GPRegressor(SPDE(lengthscale=0.1, resolution=0.1)).fit(x, np.sin(5 * x[:, 0]))


def test_clustered_sites_get_a_finer_mesh(rng):
    X = (np.array([0, 4e3, 1e5])[rng.integers(3, size=300)] + rng.uniform(0, 300, 300))[:, None] + 7e6
    truth = GaussianField(Matern(lengthscale=30)).sample(X, random_state=0)
    y = truth + 0.05 * rng.standard_normal(300)
    spde, matern = (np.std(GPRegressor(kernel).fit(X, y).predict(X) - truth) for kernel in (SPDE(), Matern()))
    assert spde < 1.2 * matern


def test_cells_that_hide_what_the_sites_show_draw_a_warning():
    x = np.linspace(0, 1, 200)[:, None]
    with pytest.warns(MercerWarning, match="too coarse"):
        GPRegressor(SPDE(resolution=0.05)).fit(x, np.sin(50 * x[:, 0]))


def test_a_length_scale_too_short_for_any_usual_mesh_draws_a_warning_outside_a_fit():
    with pytest.warns(MercerWarning, match="too coarse"):
        bound(SPDE(lengthscale=1e-3), np.eye(2))
