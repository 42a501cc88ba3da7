"""The test of independence by the Hilbert–Schmidt criterion (Gretton, Fukumizu, Teo, Song, Schölkopf and Smola)."""

from dataclasses import dataclass
from functools import reduce
from itertools import product
from typing import Any

import numpy as np

from mercer.domains.base import on_line
from mercer.engine.gram import Gram
from mercer.engine.memory import require_memory
from mercer.engine.permuted import permuted_sums
from mercer.engine.progress import progress, watched_map
from mercer.engine.threads import own_threads, spans
from mercer.inference.spread import free_origin
from mercer.inputs import Array, as_seed
from mercer.kernels import Kernel
from mercer.kernels.base import read_points
from mercer.linalg.eigen import leading_eigenpairs
from mercer.solvers.inducing import Features, choose_centres
from mercer.stats.permutations import Outcome, Permutations, candidate_kernels, combined_pvalue

_MOST_PAIRS, _MOST_WORK = 1.6e10, 3e11  # over all kernels and permutations: about ten seconds of either
_MOST_STORED_ROWS, _FEW_ROWS, _FEW_PAIRS = 2000, 500, 1e7
_LEAST_RANK, _MOST_RANK = 16, 128
# Of the bandwidths, from wide to narrow. Where one side is a quickly varying function of the other, they must differ.
_DEFAULT_PAIRS = ((0, 0), (1, 1), (2, 2), (3, 0), (0, 3))


@dataclass(frozen=True)
class HSICOutcome(Outcome):
    kernel: tuple[Kernel, Kernel]
    """For X and for Y."""


def hsic_test(
    X: Any, Y: Any, *, kernel: Any = None, n_permutations: int = 999, blocks: Any = None, random_state: Any = 0
) -> HSICOutcome:
    """Are X and Y, which are paired row by row, independent?

    The statistic is trace(K H L H)/n², the squared Hilbert–Schmidt norm of the cross-covariance operator. Past
    about 5,500 rows, or 2,500 with the default kernels, it is taken between the leading principal components
    of each side. The level is exact either way.

    Parameters
    ----------
    kernel : one kernel for both sides, or a tuple of X's and Y's. Either may be a list to adapt over, in all
        combinations. By default, five pairs of RBF kernels of several bandwidths.
    blocks : a label for each row. Rows are only exchanged within a block.
    """
    if len(asked := kernel if isinstance(kernel, tuple) else (kernel, kernel)) != 2:
        raise ValueError(f"A tuple of kernels holds X's and Y's, not {len(asked)}. To adapt over several, use a list.")
    (left, left_schema), (right, right_schema) = read_points(on_line(X), asked[0]), read_points(on_line(Y), asked[1])
    if (rows := len(left)) != len(right) or rows < 2:
        raise ValueError(f"X and Y must pair up 2 or more rows, but they have {rows} and {len(right)}.")
    rng = np.random.default_rng(as_seed(random_state))
    permutations = Permutations(rows, n_permutations, blocks, rng)
    if permutations.blocks is not None and np.bincount(permutations.blocks).max() < 2:
        raise ValueError("Every block has a single row, so there is nothing to exchange.")
    sides = candidate_kernels(asked[0], left_schema, left, rng), candidate_kernels(asked[1], right_schema, right, rng)
    pairs = [(sides[0][a], sides[1][b]) for a, b in _DEFAULT_PAIRS] if kernel is None else list(product(*sides))
    passes = rows * len(pairs) * permutations.count
    rank = int(np.clip(np.sqrt(_MOST_WORK / passes), _LEAST_RANK, _MOST_RANK))
    exact = rows * passes / 2 <= _MOST_PAIRS or rows <= _FEW_ROWS

    def sums(on_left: Kernel, left: Array, on_right: Kernel, right: Array) -> Array:
        if not exact:
            return _low_rank(_scores(on_left, left, rank, rng), _scores(on_right, right, rank, rng), permutations)
        if rows <= _MOST_STORED_ROWS:
            return _stored(on_left.gram(left), on_right.gram(right), permutations, rows * passes <= _FEW_PAIRS)
        return _by_tiles(on_left.gram(left), on_right.gram(right), permutations)

    with progress("Permuting"), own_threads():
        statistics, roundings = [], []
        for one, other in pairs:
            ours, theirs = left - free_origin(one, left_schema, left), right - free_origin(other, right_schema, right)
            statistics.append(sums(one, ours, other, theirs) / rows**2)
            roundings.append(1e-14 * one.mean_variance(ours) * other.mean_variance(theirs))
    pvalue, best = combined_pvalue(np.array(statistics), np.array(roundings))
    method = "all pairs" if exact else f"low rank, with up to {rank} components a side"
    return HSICOutcome(float(statistics[best][0]), pvalue, method, pairs[best])


def _stored(left: Gram, right: Gram, permutations: Permutations, small: bool) -> Array:
    """While both matrices are small, looking an entry up is quicker than computing it again."""
    fixed, moved = left.dense(), right.dense()
    means = fixed.mean(axis=0)
    fixed -= means
    fixed -= means[:, None] - means.mean()
    return permutations.map(lambda orders: permuted_sums(fixed, moved, orders, small))


def _by_tiles(left: Gram, right: Gram, permutations: Permutations) -> Array:
    """Each centred tile of X's matrix is made once, and meets the tile of Y's that each permutation puts there."""
    means = left @ np.full(permutations.rows, 1 / permutations.rows)
    means -= means.mean() / 2
    orders = permutations.map(lambda orders: orders.astype(np.int32))

    def sums(place: tuple[slice, slice]) -> Array:
        rows, columns = place
        fixed = left.kernel.values(left.tile(rows, columns)) - means[rows, None] - means[columns]
        moved = (right.kernel.values(right.tile(order[rows], order[columns])) for order in orders)
        return (1 if rows == columns else 2) * np.array([np.vdot(fixed, tile) for tile in moved])

    places = [(rows, columns) for at, rows in enumerate(left.rows) for columns in left.rows[: at + 1]]
    return reduce(np.add, watched_map(sums, places))


def _scores(kernel: Kernel, X: Array, rank: int, rng: np.random.Generator) -> Array:
    """The rows' centred scores on about the leading principal components, which owe nothing to the other side."""
    require_memory(32 * len(X) * rank, f"Testing {len(X):,} rows", "Test a sample of them.")
    features = Features(kernel, choose_centres(X, kernel, max(2 * rank, 128), 0.0, int(rng.integers(2**31)))[0])
    sample = features(X[rng.permutation(len(X))[:8000]])
    centred = sample - sample.mean(axis=0)
    values, axes = leading_eigenpairs(centred.T @ centred, rank, 1e-12 * np.vdot(sample, sample))
    scores = features.times(X, axes[:, values > 0])
    scores -= scores.mean(axis=0)
    return scores


def _low_rank(left: Array, right: Array, permutations: Permutations) -> Array:
    chunks = spans(len(left), 2048)

    def squared_norm(order: Array) -> float:
        return np.sum(np.square(sum(left[rows].T @ right.take(order[rows], axis=0) for rows in chunks)))

    return permutations.map(lambda orders: np.array([squared_norm(order) for order in orders]))
