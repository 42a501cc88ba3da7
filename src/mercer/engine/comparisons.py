"""Distances that are not Euclidean: sums over coordinates of some comparison of the two points."""

from collections.abc import Callable
from functools import cache
from types import SimpleNamespace
from typing import Any, TypeAlias

import numpy as np
from numba.extending import register_jitable

from mercer.engine.blocks import Blocks
from mercer.engine.compiler import compiled
from mercer.engine.pairs import Pairs
from mercer.engine.simd import LANES
from mercer.engine.tiles import CompiledTile
from mercer.inputs import Array

Comparison: TypeAlias = Callable[[Any, Any], Any]


def unequal(a: Any, b: Any) -> Any:
    return a != b


def absolute(a: Any, b: Any) -> Any:
    return abs(a - b)


def chi_squared(a: Any, b: Any) -> Any:
    return (a - b) * (a - b) / (a + b + 1e-30)


def weighted_sums(comparison: Comparison, pairs: Pairs, weights: Array) -> Array:
    """Σ weight · comparison over the coordinates, for each pair."""
    out = np.zeros(pairs.shape)
    if isinstance(pairs, CompiledTile):
        _loops(comparison).tile_sums(*_tile_points(pairs), weights, out)
    elif isinstance(pairs, Blocks):
        _loops(comparison).block_sums(_block_points(pairs), weights, out)
    else:
        for at, weight in enumerate(weights):
            out += weight * comparison(*pairs.sides(at))
    return out


def totals(comparison: Comparison, pairs: Pairs, weights: Array) -> Array:
    """Σ weight · comparison over the pairs, by lane, with a row for each coordinate."""
    weights = np.ascontiguousarray(weights)
    if isinstance(pairs, CompiledTile):
        _loops(comparison).tile_totals(*_tile_points(pairs), weights, out := np.zeros((pairs.width, len(pairs.right))))
    elif isinstance(pairs, Blocks):
        out = np.zeros((pairs.width, pairs.groups, LANES))
        _loops(comparison).block_totals(_block_points(pairs), weights, out)
    else:
        out = np.vstack([pairs.total(weights, 1.0 * comparison(*pairs.sides(at))) for at in range(pairs.width)])
    return out.reshape(pairs.width, -1)


def _tile_points(tile: CompiledTile) -> tuple[Array, Array]:
    return np.ascontiguousarray(tile.left), np.ascontiguousarray(tile.right.T)


def _block_points(blocks: Blocks) -> Array:
    """As (groups, members, coordinates, LANES)."""
    rows = blocks.points[blocks.members].astype(float, copy=False).reshape(len(blocks.members), -1)
    return blocks.to_lanes(rows).reshape(blocks.groups, blocks.size, blocks.width, LANES)


@cache
def _loops(comparison: Comparison) -> SimpleNamespace:
    register_jitable(forceinline=True)(comparison)

    def tile_sums(left: Array, columns: Array, weights: Array, out: Array) -> None:
        for i in range(len(left)):
            for c in range(len(columns)):
                own, weight = left[i, c], weights[c]
                for j in range(columns.shape[1]):
                    out[i, j] += weight * comparison(own, columns[c, j])

    def tile_totals(left: Array, columns: Array, weights: Array, out: Array) -> None:
        for i in range(len(left)):
            for c in range(len(columns)):
                own = left[i, c]
                for j in range(columns.shape[1]):
                    out[c, j] += weights[i, j] * comparison(own, columns[c, j])

    def block_sums(points: Array, weights: Array, out: Array) -> None:
        groups, size, width, lanes = points.shape
        for g in range(groups):
            for a in range(size):
                for b in range(a + 1):
                    for c in range(width):
                        pair, weight = a * (a + 1) // 2 + b, weights[c]
                        for lane in range(lanes):
                            out[g, pair, lane] += weight * comparison(points[g, a, c, lane], points[g, b, c, lane])

    def block_totals(points: Array, weights: Array, out: Array) -> None:
        groups, size, width, lanes = points.shape
        for g in range(groups):
            for a in range(size):
                for b in range(a + 1):
                    for c in range(width):
                        pair = a * (a + 1) // 2 + b
                        for lane in range(lanes):
                            change = comparison(points[g, a, c, lane], points[g, b, c, lane])
                            out[c, g, lane] += weights[g, pair, lane] * change

    loops = tile_sums, tile_totals, block_sums, block_totals
    for loop in loops:
        loop.__qualname__ = f"{loop.__name__}_{comparison.__name__}"
    return SimpleNamespace(**{loop.__name__: compiled(loop) for loop in loops})
