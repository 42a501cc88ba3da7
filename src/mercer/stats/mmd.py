"""The two-sample test by maximum mean discrepancy (Gretton, Borgwardt, Rasch, Schölkopf and Smola, 2012)."""

from dataclasses import dataclass, field
from functools import reduce
from typing import Any

import numpy as np

from mercer.domains.base import as_columns, on_line
from mercer.engine.gram import Gram
from mercer.engine.memory import require_memory
from mercer.engine.progress import progress, watched_map
from mercer.engine.threads import own_threads, spans
from mercer.inference.spread import free_origin
from mercer.inputs import Array, as_seed
from mercer.kernels import Kernel
from mercer.kernels.base import read_points
from mercer.solvers.inducing import Features, choose_centres
from mercer.spaces.functions import Expansion
from mercer.stats.permutations import Outcome, Permutations, candidate_kernels, combined_pvalue

_MOST_WORK = 1e12  # multiplications and additions, or about ten seconds
_LEAST_RANK, _MOST_RANK = 128, 1000
_SIDE = 384


@dataclass(frozen=True)
class MMDOutcome(Outcome):
    kernel: Kernel
    witness: Expansion = field(repr=False)
    """The difference of the mean embeddings: positive where X is the denser, and negative where Y is."""


def mmd_test(
    X: Any, Y: Any, *, kernel: Any = None, n_permutations: int = 999, blocks: Any = None, random_state: Any = 0
) -> MMDOutcome:
    """Do the rows of X and of Y come from one distribution?

    The statistic is the unbiased estimate of ‖μ_X − μ_Y‖², the squared distance between the mean embeddings, which
    can be a little below 0. Past about 15,000 rows a side, or half that with the default kernels, it is taken
    within the span of some of the rows. The level is exact either way.

    Parameters
    ----------
    kernel : a kernel, or a list to adapt over. By default, RBF kernels of several bandwidths.
    blocks : a label for each row of X and then of Y. Rows are only exchanged within a block.
    """
    left, schema = read_points(on_line(X), kernel)
    right = as_columns(Y, schema, "a test with this X")[0]
    if min(sizes := (len(left), len(right))) < 2:
        raise ValueError(f"Each sample needs at least 2 rows, but they have {sizes[0]} and {sizes[1]}.")
    pooled, rng = np.concatenate([left, right]), np.random.default_rng(as_seed(random_state))
    permutations = Permutations(rows := len(pooled), n_permutations, blocks, rng)
    if (codes := permutations.blocks) is not None and not np.isin(codes[: len(left)], codes[len(left) :]).any():
        raise ValueError("No block has rows of both samples, so there is nothing to exchange.")
    kernels = candidate_kernels(kernel, schema.holding(pooled), pooled, rng)
    require_memory(rows * permutations.count / 4, f"{n_permutations:,} permutations of {rows:,} rows", "Use fewer.")
    # Marking the smaller sample keeps its sums from being lost in those of the larger.
    marked = np.arange(rows) < sizes[0] if sizes[0] <= sizes[1] else np.arange(rows) >= sizes[0]
    work_per_pair = len(kernels) * (permutations.count + 50)
    rank = int(np.clip(_MOST_WORK / (4 * rows * work_per_pair), _LEAST_RANK, _MOST_RANK))
    exact = rows**2 * work_per_pair <= _MOST_WORK or rows <= 4 * rank
    with progress("Permuting"), own_threads():
        bits = permutations.map(lambda orders: np.packbits(marked[orders], axis=1))
        seed = int(rng.integers(2**31))
        statistics, roundings = [], []
        for one in kernels:
            points = pooled - free_origin(one, schema, pooled)
            sums = _exact_sums(one, points, bits) if exact else _low_rank_sums(one, points, bits, rank, seed)
            statistics.append(_unbiased(sums, min(sizes), max(sizes)))
            roundings.append(1e-13 * one.mean_variance(points))
    pvalue, best = combined_pvalue(np.array(statistics), np.array(roundings))
    witness = Expansion(kernels[best], schema, pooled, np.repeat([1 / sizes[0], -1 / sizes[1]], sizes))
    method = "all pairs" if exact else f"low rank, with up to {rank} centres"
    return MMDOutcome(float(statistics[best][0]), pvalue, method, kernels[best], witness)


def _unbiased(sums: Array, marked: int, others: int) -> Array:
    """From sums over pairs of distinct rows: both marked, and the first marked. Their last entries mark every row."""
    total, within, across = sums[0, -1], sums[0, :-1], (sums[1] - sums[0])[:-1]
    rest = total - within - 2 * across
    return within / (marked * (marked - 1)) + rest / (others * (others - 1)) - 2 * across / (marked * others)


def _marks(bits: Array, rows: slice) -> Array:
    """Some rows' marks as (permutations, rows), and then a row of ones."""
    marks = np.ones((len(bits) + 1, rows.stop - rows.start))
    marks[:-1] = np.unpackbits(bits[:, rows.start // 8 : -(-rows.stop // 8)], axis=1, count=marks.shape[1])
    return marks


def _exact_sums(kernel: Kernel, X: Array, bits: Array) -> Array:
    """One pass over the tiles below the diagonal serves every permutation."""
    gram, blocks = Gram(kernel, kernel.embed(X)), spans(len(X), _SIDE if len(X) > 4 * _SIDE else _SIDE // 2)

    def strip(at: int) -> Array:
        rows = blocks[at]
        own, pushed = _marks(bits, rows), np.zeros((len(bits) + 1, rows.stop - rows.start))
        for columns in blocks[: at + 1]:
            tile, marks = kernel.values(gram.tile(columns, rows)), _marks(bits, columns)
            pushed += marks @ (np.triu(tile, 1) if columns is rows else tile)
        return np.array([2 * np.einsum("br,br->b", own, pushed), pushed.sum(axis=1) + own @ pushed[-1]])

    return reduce(np.add, watched_map(strip, range(len(blocks))[::-1]))


def _low_rank_sums(kernel: Kernel, X: Array, bits: Array, rank: int, seed: int) -> Array:
    """The same for the kernel's projection onto centres, which are chosen without regard to the samples."""
    features = Features(kernel, choose_centres(X, kernel, rank, 0.0, seed)[0])

    def part(rows: slice) -> Array:
        values = features(X[rows])
        return _marks(bits, rows) @ np.column_stack([values, np.einsum("ij,ij->i", values, values)])

    sums = reduce(np.add, watched_map(part, spans(len(X), 2048)))
    totals, own = sums[:, :-1], sums[:, -1]
    return np.array([np.sum(totals**2, axis=1) - own, totals @ totals[-1] - own])
