"""Products of tall matrices, on the engine's threads."""

import numpy as np

from mercer.engine.backend import replaceable
from mercer.engine.threads import spans, thread_map, thread_sum
from mercer.inputs import Array


@replaceable("inner_products")
def inner_products(left: Array, right: Array) -> Array:
    """`left.T @ right`."""
    rows = spans(len(left), max(len(left) // 4 + 1, 2**18 // (left.shape[1] + 1)))
    return thread_sum(lambda span: left[span].T @ right[span], rows)


@replaceable("tall_product")
def tall_product(tall: Array, right: Array) -> Array:
    """`tall @ right`."""
    out = np.empty((len(tall), right.shape[1]))
    rows = spans(len(tall), max(1024, 2**18 // (tall.shape[1] + 1)))
    thread_map(lambda span: np.matmul(tall[span], right, out=out[span]), rows)
    return out
