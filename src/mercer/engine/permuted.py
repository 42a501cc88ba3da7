"""Σᵢⱼ Aᵢⱼ B[πᵢ, πⱼ] for symmetric matrices and many permutations π."""

import numpy as np

from mercer.engine.compiler import compiled
from mercer.inputs import Array


def permuted_sums(fixed: Array, moved: Array, orders: Array, small: bool) -> Array:
    """One sum for each row of `orders`. A `small` job is done in NumPy, and needs no compilation."""
    if small:
        return np.array([np.vdot(fixed, moved.take(order, axis=0).take(order, axis=1)) for order in orders])
    out = np.zeros(len(orders))
    # Loads set the pace, so each fetches four indices. Stored matrices never have 65,536 rows.
    packed = orders[:, : len(fixed) // 4 * 4].astype(np.uint16).view(np.uint64)
    _below_diagonal(fixed, moved, orders, packed, np.empty_like(orders), out)
    return 2 * out + moved.diagonal()[orders] @ fixed.diagonal()


@compiled
def _below_diagonal(fixed: Array, moved: Array, orders: Array, packed: Array, places: Array, out: Array) -> None:
    for at in range(len(orders)):
        for i in range(len(fixed)):
            places[at, orders[at, i]] = i
    # The row that is read at random stays in the cache for every permutation, while the others stream past it.
    for row in range(len(moved)):
        b = moved[row]
        for at in range(len(orders)):
            order, i = orders[at], places[at, row]
            a, s0, s1, s2, s3 = fixed[i], 0.0, 0.0, 0.0, 0.0
            for four in range(i // 4):
                j, word = 4 * four, packed[at, four]
                s0, s1 = s0 + a[j] * b[word & 0xFFFF], s1 + a[j + 1] * b[word >> 16 & 0xFFFF]
                s2, s3 = s2 + a[j + 2] * b[word >> 32 & 0xFFFF], s3 + a[j + 3] * b[word >> 48]
            for j in range(i - i % 4, i):
                s0 += a[j] * b[order[j]]
            out[at] += s0 + s1 + s2 + s3
