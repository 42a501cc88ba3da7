"""Distances that are not Euclidean: sums over coordinates of some comparison of the two points."""

from collections.abc import Callable
from functools import cache
from typing import Any, TypeAlias

import numpy as np
from numba.extending import register_jitable

from mercer.engine.compiler import compiled
from mercer.engine.pairs import Pairs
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
        _loop(comparison)(np.ascontiguousarray(pairs.left), np.ascontiguousarray(pairs.right.T), weights, out)
    else:
        for at, weight in enumerate(weights):
            out += weight * comparison(*pairs.sides(at))
    return out


@cache
def _loop(comparison: Comparison) -> Callable[..., None]:
    register_jitable(forceinline=True)(comparison)

    def add(left: Array, columns: Array, weights: Array, out: Array) -> None:
        for i in range(len(left)):
            for c in range(len(columns)):
                own, weight = left[i, c], weights[c]
                for j in range(columns.shape[1]):
                    out[i, j] += weight * comparison(own, columns[c, j])

    add.__qualname__ = f"add_{comparison.__name__}"
    return compiled(add)
