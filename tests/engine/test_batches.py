"""Tiles and stacks of neighbour blocks, against NumPy."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from reference import assert_close, bound
from scipy.spatial.distance import cdist

from mercer.engine.blocks import BlockCholesky, Blocks
from mercer.engine.neighbor_rows import combine, distribute, member_products, subtract_inner_products
from mercer.engine.tiles import CompiledTile, Tile
from mercer.kernels import Matern

STACKS = pytest.mark.parametrize(("count", "size"), [(1, 1), (5, 2), (16, 7), (37, 31)])


@pytest.mark.parametrize("tile_type", [Tile, CompiledTile])
@pytest.mark.parametrize(("rows", "columns", "width"), [(1, 1, 1), (3, 17, 2), (6, 16, 3), (33, 5, 9)])
def test_tiles(tile_type, rows, columns, width, rng):
    left, right = rng.random((rows, width)), rng.random((columns, width))
    tile, gaps = tile_type(left, right), left[:, None] - right
    assert_allclose(tile.squared_distances(), cdist(left, right, "sqeuclidean"))
    assert_allclose(tile.squared_distances(1), gaps[..., 0] ** 2)
    weights, factors = rng.standard_normal((2, rows, columns))
    a, b = np.triu_indices(width)
    expected = np.einsum("ij,ije,ije->ej", weights * factors, gaps[..., a], gaps[..., b])
    assert_close(tile.moments(weights, factors, np.column_stack([a, b])), expected, 1e-13)


def stack(count, size, width, rng):
    members = np.array([rng.permutation(50)[:size] for _ in range(count)], np.int32)
    return Blocks(rng.random((50, width)), members)


@STACKS
@pytest.mark.parametrize("width", [1, 2, 5])
def test_blocks(count, size, width, rng):
    blocks, (i, j), (a, b) = stack(count, size, width, rng), np.tril_indices(size), np.triu_indices(width)
    left, right = blocks.points[blocks.members[:, i]], blocks.points[blocks.members[:, j]]
    gaps = left - right
    assert_allclose(blocks.from_lanes(blocks.squared_distances()), np.sum(gaps**2, axis=2))
    assert_allclose(blocks.from_lanes(blocks.inner_products()), np.sum(left * right, axis=2))
    weights, factors = rng.standard_normal((2, count, len(i)))
    in_lanes = blocks.to_lanes(weights), blocks.to_lanes(factors)
    assert_close(blocks.total(*in_lanes)[0, :count], np.sum(weights * factors, axis=1), 1e-13)
    expected = np.einsum("bp,bpe,bpe->eb", weights * factors, gaps[..., a], gaps[..., b])
    assert_close(blocks.moments(*in_lanes, np.column_stack([a, b]))[:, :count], expected, 1e-13)


@STACKS
def test_outer_weights_give_a_bilinear_form(count, size, rng):
    blocks, (left, right) = stack(count, size, 2, rng), rng.standard_normal((2, count, size))
    found = blocks.total(blocks.outer(blocks.to_lanes(left), blocks.to_lanes(right)), blocks.inner_products())
    points = blocks.points[blocks.members]
    assert_close(found[0, :count], np.einsum("bi,bic,bjc,bj->b", left, points, points, right), 1e-13)


@STACKS
def test_block_cholesky_regresses_each_point_on_its_neighbours(count, size, rng):
    blocks, noise, vectors = stack(count, size, 2, rng), rng.uniform(0.01, 1, 50), rng.standard_normal((count, size))
    blocks.members[::2, size // 2 :] = blocks.members[::2, -1:]  # empty places
    kernel = bound(Matern(), blocks.points)
    cholesky = BlockCholesky(blocks, kernel.values(blocks), noise)
    contrasts = blocks.from_lanes(cholesky.contrasts)
    solved = blocks.from_lanes(cholesky.solve(blocks.to_lanes(vectors)))
    covariance = kernel(blocks.points) + np.diag(noise)
    for at, members in enumerate(blocks.members):
        own, used = members[-1], members != members[-1]
        inverse, cross = np.linalg.inv(covariance[np.ix_(members[used], members[used])]), covariance[own, members[used]]
        assert_allclose(contrasts[at, used], -inverse @ cross, atol=1e-12)
        assert_allclose(cholesky.variances[at], covariance[own, own] - cross @ inverse @ cross)
        assert_allclose(solved[at, used], inverse @ vectors[at, used], atol=1e-11)
        assert contrasts[at, -1] == 1 and not contrasts[at, ~used][:-1].any() and not solved[at, ~used].any()


def test_block_cholesky_refuses_an_indefinite_block(rng):
    blocks = stack(3, 5, 2, rng)
    with pytest.raises(np.linalg.LinAlgError):
        BlockCholesky(blocks, blocks.squared_distances(), np.full(50, 1e-6))


@STACKS
@pytest.mark.parametrize("width", [1, 3, 16, 70])
def test_rows_picked_by_members(count, size, width, rng):
    members, table = stack(count, size, 1, rng).members, rng.standard_normal((50, width))
    coefficients, rows, matrix = rng.random((count, size)), rng.random((count, width)), np.zeros((count, 50))
    np.put_along_axis(matrix, members, coefficients, axis=1)
    assert_close(combine(members, coefficients, table), matrix @ table, 1e-13)
    assert_close(distribute(members, coefficients, rows, table.copy()), table + matrix.T @ rows, 1e-13)
    assert_close(member_products(members, table, rows), np.einsum("bkc,bc->bk", table[members], rows), 1e-13)


@STACKS
def test_inner_products_come_off_each_block(count, size, rng):
    blocks = stack(count, size, 32, rng)
    values = np.ones(blocks.shape)
    subtract_inner_products(blocks.members, blocks.points, values)
    assert_close(values, 1 - blocks.inner_products(), 1e-13)
