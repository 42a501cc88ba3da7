"""What the kernel tests share: their kernels, their permutations, and the p-value of several statistics at once."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from mercer.engine.progress import watched_map
from mercer.engine.threads import spans
from mercer.inference.spread import from_spread
from mercer.inputs import Array, Schema, as_count
from mercer.kernels import Kernel


@dataclass(frozen=True)
class Outcome:
    """The result of a permutation test. Of several kernels, `statistic` is that of the most telling one."""

    statistic: float
    pvalue: float
    method: str


class Permutations:
    """Random orders of the rows that keep each row in its block. Number 0 leaves all in place.

    Each batch has a seed of its own, so that none need be stored and any thread may make it.
    """

    def __init__(self, rows: int, count: int, blocks: Any, rng: np.random.Generator) -> None:
        count = as_count(count, "n_permutations")
        self.rows, self.count, self._seed = rows, count + 1, int(rng.integers(2**63))
        self.batches = spans(self.count, min(max(2**18 // rows, 1), 32))
        self.blocks = None if blocks is None else _codes(blocks, rows)

    def orders(self, batch: slice) -> Array:
        rng = np.random.default_rng([self._seed, batch.start])
        orders = np.tile(np.arange(self.rows), (batch.stop - batch.start, 1))
        shuffled = orders[int(batch.start == 0) :]
        rng.permuted(shuffled, axis=1, out=shuffled)
        if self.blocks is not None:
            grouped = np.argsort(self.blocks[shuffled], axis=1, kind="stable")
            shuffled[:, np.argsort(self.blocks, kind="stable")] = np.take_along_axis(shuffled, grouped, axis=1)
        return orders

    def map(self, work: Callable[[Array], Array]) -> Array:
        """A row of `work(orders)` for each permutation."""
        return np.concatenate(list(watched_map(lambda batch: work(self.orders(batch)), self.batches, 64)))


def _codes(blocks: Any, rows: int) -> Array:
    from pandas import factorize

    if np.shape(blocks) != (rows,):
        raise ValueError(f"blocks must hold one label for each of the {rows} rows, not shape {np.shape(blocks)}.")
    codes, labels = factorize(np.asarray(blocks))
    if (codes < 0).any():
        raise ValueError(f"blocks has a missing label at row {np.argmax(codes < 0)}. Give every row a block.")
    return codes.astype(np.min_scalar_type(len(labels)))


def candidate_kernels(kernel: Any, schema: Schema, X: Array, rng: np.random.Generator) -> list[Kernel]:
    """Bound kernels: the one given, those of a list, or four RBF from wide to about the gap between neighbours.

    They see the rows in a random order, and so know nothing of how they were grouped or paired.
    """
    shuffled = X[rng.permutation(len(X))]
    if kernel is not None:
        if not (listed := kernel if isinstance(kernel, list) else [kernel]):
            raise ValueError("The list of kernels is empty. Give at least one, or None.")
        return [from_spread(one, schema, shuffled) for one in listed]
    usual = from_spread(None, schema, shuffled)
    finest = np.clip(len(X) ** (-1 / schema.width), 1 / 16, 1 / 2)
    return [_stretched(usual, factor) for factor in np.geomspace(1.25, finest, 4)]


def _stretched(kernel: Kernel, factor: float) -> Kernel:
    def stretched(leaf: Any) -> Any:
        return leaf.having(lengthscale=factor * leaf.lengthscale) if hasattr(leaf, "lengthscale") else leaf

    return kernel.map_leaves(stretched)


def combined_pvalue(statistics: Array, roundings: Array) -> tuple[float, int]:
    """The p-value of the largest standardised statistic, and the kernel that has it.

    `statistics` is (kernels, permutations), with the observed ones first. They are treated like all others, which
    keeps the level exact and the p-value above 0. Differences within each kernel's rounding error are ties.
    """
    if not np.isfinite(statistics).all():
        raise ValueError("The kernel is not finite on these points. Rescale them, or lower the degree.")
    sds = statistics.std(axis=1)
    sds = np.where(sds > roundings, sds, np.inf)
    scores = (statistics - statistics.mean(axis=1, keepdims=True)) / sds[:, None]
    return float(np.mean(scores.max(axis=0) >= np.max(scores[:, 0] - roundings / sds))), int(np.argmax(scores[:, 0]))
