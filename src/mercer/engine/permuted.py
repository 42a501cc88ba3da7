"""Σᵢⱼ Aᵢⱼ B[πᵢ, πⱼ] for symmetric matrices and many permutations π."""

import numpy as np

from mercer.engine.compiler import compiled
from mercer.inputs import Array


def permuted_sums(fixed: Array, moved: Array, orders: Array, small: bool) -> Array:
    """One sum for each row of `orders`. A `small` job is done in NumPy, and needs no compilation."""
    if small:
        return np.array([np.vdot(fixed, moved.take(order, axis=0).take(order, axis=1)) for order in orders])
    out = np.zeros(len(orders))
    _below_diagonal(fixed, moved, orders.astype(np.uint32), out)
    return 2 * out + moved.diagonal()[orders] @ fixed.diagonal()


@compiled
def _below_diagonal(fixed: Array, moved: Array, orders: Array, out: Array) -> None:
    size = len(fixed)
    # Four rows at a time share each index, and stay in the cache for every permutation.
    for start in range(0, size, 4):
        for at in range(len(orders)):
            order, total, done = orders[at], 0.0, 0
            if start + 4 <= size:
                a0, a1, a2, a3 = fixed[start], fixed[start + 1], fixed[start + 2], fixed[start + 3]
                b0, b1 = moved[order[start]], moved[order[start + 1]]
                b2, b3 = moved[order[start + 2]], moved[order[start + 3]]
                s0 = s1 = s2 = s3 = 0.0
                for j in range(start):
                    there = order[j]
                    s0, s1 = s0 + a0[j] * b0[there], s1 + a1[j] * b1[there]
                    s2, s3 = s2 + a2[j] * b2[there], s3 + a3[j] * b3[there]
                total, done = s0 + s1 + s2 + s3, start
            for i in range(start, min(start + 4, size)):
                for j in range(done, i):
                    total += fixed[i, j] * moved[order[i], order[j]]
            out[at] += total
