"""Fields whose kernels have draws and eigenpairs of their own, and plain kernels on curved domains."""

import numpy as np
import pytest

from mercer import Box, GaussianField, Grid
from mercer.domains import Mesh, Sphere
from mercer.kernels import RBF, SPDE, Heat, ManifoldMatern


@pytest.fixture(scope="module")
def ball():
    from scipy.spatial import ConvexHull

    heights, turns = np.linspace(-1, 1, 302)[1:-1], np.arange(300) * np.pi * (3 - np.sqrt(5))
    vertices = np.column_stack([np.sqrt(1 - heights**2)[:, None] * np.c_[np.cos(turns), np.sin(turns)], heights])
    return Mesh(vertices, ConvexHull(vertices).simplices)


@pytest.mark.parametrize("kind", [SPDE, ManifoldMatern])
def test_draws_and_eigenpairs_on_a_mesh(kind, ball):
    pytest.importorskip("skfem")
    field = GaussianField(2.0 * kind(domain=ball, lengthscale=0.8))
    covariance, roots = field.kernel(ball.points), np.sqrt(ball.quadrature().weights)
    assert "weights" in field.simulator(ball).method
    np.testing.assert_allclose(np.cov(field.sample(ball, 4000, random_state=0).T), covariance, atol=0.25)
    expansion = field.karhunen_loeve(ball, 9)
    expected = np.linalg.eigvalsh(roots[:, None] * covariance * roots)[:-10:-1]
    np.testing.assert_allclose(expansion.eigenvalues, expected, rtol=1e-6)
    values = expansion.eigenfunctions(ball.points) * roots[:, None]
    np.testing.assert_allclose(values.T @ values, np.eye(9), atol=1e-8)


def test_eigenvalues_on_the_sphere():
    degrees = np.array([0, 1, 1, 1, 2, 2, 2, 2, 2])
    heat = GaussianField(Heat(domain=Sphere(), lengthscale=0.5)).karhunen_loeve(Sphere(), 9).eigenvalues
    np.testing.assert_allclose(heat / heat[0], np.exp(-degrees * (degrees + 1) / 8))
    # By the Funk–Hecke formula, exp(x·y − 1) has the eigenvalues 4π iₗ(1) / e.
    bessels = np.array([np.sinh(1), np.exp(-1), 4 * np.sinh(1) - 3 * np.cosh(1)])
    chordal = GaussianField(RBF()).karhunen_loeve(Sphere(), 9).eigenvalues
    np.testing.assert_allclose(chordal, 4 * np.pi * bessels[degrees] / np.e, rtol=1e-4)


def test_an_spde_field_on_a_box_is_drawn_conditioned_and_expanded(rng):
    pytest.importorskip("skfem")
    square, grid = Box((0, 1), (0, 1)), Grid(*[np.linspace(0, 1, 6)] * 2)
    field = GaussianField(SPDE(domain=square, lengthscale=0.5, resolution=0.1))
    np.testing.assert_allclose(
        field.sample(grid, 3000, 0).var(axis=0).ravel(), field.kernel.diag(grid.points), rtol=0.12
    )
    X, y = rng.random((5, 2)), rng.standard_normal(5)
    np.testing.assert_allclose(field.condition(X, y).sample(X, random_state=0), y, atol=1e-3)
    points, weights = grid.quadrature()
    expected = np.linalg.eigvals(field.kernel(points) * weights).real.max()
    assert field.karhunen_loeve(grid, 2).eigenvalues[0] == pytest.approx(expected)
