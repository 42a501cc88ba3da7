import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import layout
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist

from mercer.engine.tree import Tree

LAYOUTS = pytest.mark.parametrize("kind", ["gridded", "scattered", "clustered"])
WIDTHS = pytest.mark.parametrize("width", [1, 2, 3])


def assert_nearest(found, distances):
    """Ties may go either way, so distances are compared. Points that are not allowed are infinitely far."""
    expected = np.sort(np.pad(distances, ((0, 0), (0, found.shape[1])), constant_values=np.inf))[:, : found.shape[1]]
    assert_allclose(np.where(found < 0, np.inf, np.take_along_axis(distances, found, axis=1)), expected, 1e-6)
    assert all(len(set(row[row >= 0])) == np.sum(row >= 0) for row in found)


def assert_maximin(points):
    ranks = Tree(points).maximin_ranks()
    assert_array_equal(np.sort(ranks), np.arange(len(points)))
    ordered = points[np.argsort(ranks)]
    gaps = np.minimum.accumulate(cdist(ordered, ordered), axis=0)[:-1]
    assert_allclose(gaps.diagonal(1), gaps.max(axis=1), 1e-9)


@LAYOUTS
@WIDTHS
def test_maximin_always_takes_the_farthest_point(kind, width, rng):
    assert_maximin(layout(kind, 400, width, rng))


@LAYOUTS
@pytest.mark.parametrize("width", [1, 2, 3, 8])
def test_nearest(kind, width, rng):
    points = layout(kind, 700, width, rng)
    queries = np.vstack([points[::20], rng.uniform(-1, 2, (30, width))])
    for count in (1, 16, 17, 60):
        assert_nearest(Tree(points).nearest(queries, count), cdist(queries, points))


@LAYOUTS
@WIDTHS
def test_nearest_among_earlier_points(kind, width, rng):
    points = layout(kind, 400, width, rng)
    tree = Tree(points)
    ranks = tree.maximin_ranks()
    tree.rank_by(ranks)
    assert_nearest(tree.nearest(points, 20, ranks), np.where(ranks < ranks[:, None], cdist(points, points), np.inf))


def test_nearest_passes_over_listed_points(rng):
    points, queries = rng.random((300, 2)), rng.random((1500, 2))
    tree, distances = Tree(points), cdist(queries, points)
    first = tree.nearest(queries, 3)
    np.put_along_axis(distances, first, np.inf, axis=1)
    assert_nearest(tree.nearest(queries, 5, besides=first), distances)


@LAYOUTS
@WIDTHS
@pytest.mark.parametrize("radius", [1e-4, 0.1234, 5.0])
def test_within(kind, width, radius, rng):
    points = layout(kind, 500, width, rng)
    queries = np.vstack([points[::15], rng.uniform(-0.2, 1.2, (20, width))])
    r2, found, starts = Tree(points).within(queries, radius)
    expected = cdist(queries, points, "sqeuclidean")
    listed = csr_array((r2 + 1, found, starts), expected.shape).toarray()
    assert_allclose(listed, np.where(expected < radius**2, expected + 1, 0), 1e-14)


@pytest.mark.parametrize("count", [1, 2, 15, 32, 33, 65, 257])
@pytest.mark.parametrize("levels", [1, 3, 1000])
def test_few_points_and_equal_points(count, levels, rng):
    points = rng.integers(levels, size=(count, 2)).astype(float)
    assert_maximin(points)
    assert_nearest(Tree(points).nearest(points, 20), cdist(points, points))


def test_with_many_columns_a_bounded_search_still_finds_near_points(rng):
    points, queries = rng.standard_normal((12_000, 20)), rng.standard_normal((40, 20))
    distances = cdist(queries, points)
    found = np.take_along_axis(distances, Tree(points).nearest(queries, 10), axis=1)
    assert found.mean() < 1.02 * np.sort(distances)[:, :10].mean()
