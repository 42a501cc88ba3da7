"""Fast kernel products, against direct sums."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close, bound, layout, rms
from scipy.spatial.distance import cdist

from mercer.engine import symmetric
from mercer.engine.lattice import Lattice
from mercer.engine.mesh import Charges, ParticleMesh
from mercer.kernels import RBF, Linear, Matern, Periodic

KINDS = pytest.mark.parametrize("kind", ["gridded", "scattered", "clustered"])
WIDTHS = pytest.mark.parametrize("width", [1, 2, 3])


def exponential(r2):
    return np.exp(-np.sqrt(r2) / 0.3)


def mesh_error(sources, targets, order, rng):
    """Relative to what the sums would be if no weights cancelled."""
    weights = rng.standard_normal(len(sources))
    found = ParticleMesh(sources, exponential, order).at(targets).sums(Charges(weights))
    return rms(found - exponential(cdist(targets, sources, "sqeuclidean")) @ weights) / np.linalg.norm(weights)


@KINDS
@WIDTHS
def test_the_mesh_gains_accuracy_with_its_order(kind, width, rng):
    sources = layout(kind, 2000, width, rng)
    targets = np.vstack([sources[::10], rng.random((100, width)), sources[::20] + 1e-5])
    coarse, fine = (mesh_error(sources, targets, order, rng) for order in (4, 6))
    assert coarse < 1e-4
    assert fine < max(coarse / 5, 1e-11)


@WIDTHS
def test_the_mesh_reaches_targets_far_outside(width, rng):
    directions = rng.standard_normal((200, width))
    targets = 0.5 + directions / np.linalg.norm(directions, axis=1)[:, None] * np.geomspace(0.5, 50, 200)[:, None]
    assert mesh_error(rng.random((1000, width)), targets, 6, rng) < 1e-5


@pytest.mark.parametrize("stretch", [(1, 0), (1, 1e-6), (1, 1, 0), (1, 0, 0), (300, 0.1)])
def test_the_mesh_takes_flat_clouds(stretch, rng):
    sources = rng.random((1000, len(stretch))) * stretch
    assert ParticleMesh(sources, exponential, 4).cells < 1e6
    assert mesh_error(sources, sources[:100] + 0.01 * rng.standard_normal((100, len(stretch))), 6, rng) < 1e-4


@pytest.mark.parametrize(("width", "count"), [(1, 8000), (2, 16_000)])
def test_clusters_leave_the_mesh_few_near_pairs(width, count, rng):
    sources = layout("clustered", count, width, rng)
    near = ParticleMesh(sources, exponential, 4).at(sources[::20]).near
    assert 20 * sum(matrix.nnz for _, matrix in near) < count**2 / 50
    assert mesh_error(sources, sources[::100], 4, rng) < 1e-4


def test_a_mesh_sum_does_not_depend_on_other_targets(rng):
    sources, targets = layout("clustered", 2000, 2, rng), np.vstack([rng.uniform(-2, 3, (20, 2)), [[0.3, 0.3]]])
    mesh, charges = ParticleMesh(sources, exponential, 4), Charges(rng.standard_normal(2000))
    alone = [mesh.at(target[None]).sums(charges)[0] for target in targets]
    assert_close(mesh.at(targets).sums(charges), alone, 1e-13)


@WIDTHS
def test_the_lattice_product_is_exact_on_a_grid_with_gaps(width, rng):
    points, weights = layout("gridded", 500, width, rng) * [3, 1, 0.5][:width] + 7, rng.standard_normal(500)
    lattice, shear = Lattice.through(points), np.triu(np.ones((width, width)))
    cells = lattice.cells(points)
    convolve = lattice.convolution(lambda gaps: exponential(np.sum((gaps @ shear) ** 2, axis=1)))
    found = convolve(np.bincount(cells, weights, np.prod(lattice.shape)).reshape(lattice.shape)).ravel()[cells]
    assert_close(found, exponential(cdist(points @ shear, points @ shear, "sqeuclidean")) @ weights, 1e-11)


@WIDTHS
@pytest.mark.parametrize("kind", ["scattered", "clustered"])
def test_other_points_have_no_lattice(kind, width, rng):
    assert Lattice.through(layout(kind, 500, width, rng)) is None


def test_a_lattice_knows_its_nodes():
    lattice = Lattice.through(np.round(np.indices((4, 5)).reshape(2, -1).T / 3, 5))
    assert lattice.shape == (4, 5)
    assert_array_equal(lattice.cells(np.array([[0, 0], [1, 1], [0.5, 0], [-1, 0], [2, 0]])), [0, 18, -1, -1, -1])


@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-13), (np.float32, 1e-5)])
@pytest.mark.parametrize("budget", [0, 6e5, 1e9])
@pytest.mark.parametrize(("count", "columns"), [(1, 1), (901, 1), (515, 3)])
def test_symmetric_products_keep_what_the_budget_allows(dtype, tolerance, budget, count, columns, rng, monkeypatch):
    monkeypatch.setattr(symmetric, "cache_budget", lambda: budget)
    X = rng.random((count, 3))
    kernel = bound(Matern(lengthscale=0.3) * Periodic(columns=0) + Linear() + RBF(), X)
    product, matrix = symmetric.SymmetricProduct(kernel, kernel.embed(X), dtype), kernel(X)
    for size in (1.0, 1e-60, 1e60):
        vectors = size * rng.random((count, columns))
        assert_close(product @ vectors, matrix @ vectors, tolerance)


@pytest.mark.parametrize(("rows", "columns"), [(1, 900), (900, 1), (700, 530), (0, 5), (5, 0)])
def test_matrices_and_products_across_tiles(rows, columns, rng):
    X, Y, v = rng.random((rows, 4)), rng.random((columns, 4)), rng.random((columns, 2))
    expected = np.exp(-cdist(X, Y, "sqeuclidean") / 2)
    assert_allclose(RBF()(X, Y), expected, 1e-13)
    assert_allclose(RBF()(X), np.exp(-cdist(X, X, "sqeuclidean") / 2), 1e-13)
    assert_allclose(RBF().matvec(X, Y, v), expected @ v, 1e-12)
    assert_allclose(RBF().matvec(X, Y, v[:, 0]), expected @ v[:, 0], 1e-12)
