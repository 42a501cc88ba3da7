"""Randomly pivoted Cholesky (Chen, Epperly, Tropp and Webber), which needs only a diagonal and some columns."""

from collections.abc import Callable

import numpy as np

from mercer.engine.threads import own_threads, spans, thread_map
from mercer.inputs import Array
from mercer.linalg import blas
from mercer.linalg.cholesky import semidefinite_root


def random_pivots(
    entries: Callable[[Array | slice, Array], Array],
    diagonal: Array,
    most: int,
    enough: float,
    rng: np.random.Generator,
) -> tuple[Array, Array]:
    """Up to `most` pivots, each drawn in proportion to the diagonal that earlier ones leave unexplained.

    It stops once that diagonal's mean is below `enough` times the pivots. Also returns the mean after each pivot.
    """
    count, most = len(diagonal), min(most, len(diagonal))
    factor, left = np.empty((count, most)), diagonal.copy()
    pivots, means, floor = np.empty(0, int), [diagonal.mean()], 1e-12 * diagonal.max()
    with own_threads():
        while (rank := len(pivots)) < most and means[-1] > enough * rank and left.max() > floor:
            # Exponential races draw without replacement, and rounding in `left` rarely changes their winners.
            times = rng.exponential(size=count) / np.maximum(left, 1e-6 * floor)
            drawn = np.argsort(times)[: min(max(rank // 2, 16), 192)]
            block = entries(drawn, drawn) - factor[drawn, :rank] @ factor[drawn, :rank].T
            # A draw that others of its block mostly explain waits for another round.
            root, kept = semidefinite_root(block, max(0.01, floor / max(block.diagonal().max(), floor)))
            if not len(kept := kept[: most - rank]):
                break
            new, triangle, earlier = drawn[kept], root[kept, : len(kept)].copy(), factor[drawn[kept], :rank]

            def extend(rows: slice, new: Array = new, triangle: Array = triangle, earlier: Array = earlier) -> Array:
                columns = factor[rows, earlier.shape[1] : earlier.shape[1] + len(new)]
                columns[...] = entries(rows, new)
                blas.subtract_product(columns, factor[rows, : earlier.shape[1]], earlier)
                blas.divide_rows(columns, triangle)
                squares = columns**2
                left[rows] = np.maximum(left[rows] - squares.sum(axis=1), 0.0)
                return squares.sum(axis=0)

            means.extend(means[-1] - np.cumsum(np.sum(thread_map(extend, spans(count, 1024)), axis=0)) / count)
            pivots = np.append(pivots, new)
            # Each pivot explains itself. If it explains little else, what is left is as good as independent noise.
            if (means[rank] - means[-1]) / len(new) - means[-1] / count < enough / 2 and enough:
                break
    needed = max(int(np.sum(np.array(means) > enough * np.arange(len(means)))), 1)
    return pivots[:needed], np.array(means[1 : needed + 1])
