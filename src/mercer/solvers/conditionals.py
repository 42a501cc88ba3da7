"""Each point's regression on its neighbours: the sparse half of the Vecchia approximation."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

import numpy as np

from mercer.engine.blocks import BlockCholesky, Blocks, Stacks, stacks_for
from mercer.engine.gram import Gram, pulled
from mercer.engine.pairs import take
from mercer.engine.threads import spans, thread_map, thread_sum
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.linalg.blas import subtract_square
from mercer.linalg.cholesky import Cholesky

_LARGEST_IN_LANES = 200


@dataclass(frozen=True)
class Piece:
    """Some blocks, with the sites that they touch: `members` points into `rows`.

    In a sample of the blocks, `weights` says how many each one stands for.
    """

    rows: Array | slice
    members: Array
    weights: Array

    @classmethod
    def of(cls, members: Array, total: int, weights: Array | None = None, compact: bool = False) -> Self:
        """From blocks whose members are numbered among all `total` sites."""
        weights = np.ones(len(members)) if weights is None else weights
        if len(members) == total and not compact:
            return cls(slice(None), members, weights)
        if members.size < total // 8:
            rows, local = np.unique(members, return_inverse=True)
            return cls(rows, local.reshape(members.shape).astype(np.int32), weights)
        touched = np.zeros(total, bool)
        touched[members] = True
        return cls(np.flatnonzero(touched), (np.cumsum(touched, dtype=np.int32) - 1)[members], weights)


class Conditionals:
    """The blocks of the covariance K − Φ Φᵀ + diag(noise), where there may be no features Φ.

    Those of K − Φ Φᵀ are put in `kept`, if given, and taken from there by any that differ only in their noise.
    """

    def __init__(
        self,
        kernel: Kernel,
        X: Array,
        noise: Array,
        members: Array,
        features: Array | None,
        kept: dict[int, Array] | None = None,
    ) -> None:
        self._kernel, self._X, self._points, self._kept = kernel, X, kernel.embed(X), kept
        self._noise, self._members, self._features = noise, members, features
        self._stacks = stacks_for(kernel, self._points, members, noise, features)
        self._tasks = spans(len(members), self._stacks.at_once)

    def regress(self, part: Kernel | None = None, first: int = 0) -> tuple[Array, Array]:
        """For each block, minus its regression coefficients and then 1, and the variance that is left.

        With a part of a sum, the points from `first` on belong to that part's process.
        """
        contrasts, variances = np.empty(self._members.shape), np.empty(len(self._members))
        of_part = part.embed(self._X) if part else None
        stacks = Stacks(self._points, self._members, self._noise, self._features) if part else self._stacks

        def values_of(blocks: Blocks) -> Array:
            values = self._kernel.values(blocks)
            if part:
                partly = np.maximum(*Blocks(np.arange(len(self._X))[:, None], blocks.members).sides(0)) >= first
                values[partly] = part.values(Blocks(of_part, blocks.members))[partly]
            return values

        def some(rows: slice) -> None:
            blocks = stacks.blocks(rows)
            cholesky = self._factorised(stacks, blocks, rows, lambda: values_of(blocks))
            contrasts[rows], variances[rows] = blocks.from_lanes(cholesky.contrasts), cholesky.variances

        def one(row: int) -> None:
            contrasts[row], variances[row] = self._regress_large(self._members[row])

        if self._members.shape[1] > _LARGEST_IN_LANES and part is None:
            thread_map(one, range(len(variances)))
        else:
            thread_map(some, spans(len(variances), stacks.at_once))
        return contrasts, variances

    def _factorised(self, stacks: Stacks, blocks: Blocks, rows: slice, values_of: Callable[[], Array]) -> BlockCholesky:
        """`values_of` gives the blocks of K, which may be overwritten."""
        if self._kept is None or (values := self._kept.get(rows.start)) is None:
            values = values_of()
            if self._features is not None:
                stacks.subtract_features(blocks, values)
        if self._kept is not None:
            self._kept[rows.start] = values
        return stacks.factorise(blocks, values, overwrite=self._kept is None)

    def _regress_large(self, members: Array) -> tuple[Array, float]:
        """By LAPACK, since a vector of such blocks would not fit in cache."""
        places = np.flatnonzero(members != members[-1])
        chosen = np.append(members[places], members[-1])
        block = Gram(self._kernel, take(self._points, chosen)).dense(lower=True)
        block[np.diag_indices(len(chosen))] += self._noise[chosen]
        if self._features is not None:
            subtract_square(block, self._features[chosen])
        cholesky, contrasts = Cholesky(block[:-1, :-1]), np.zeros(len(members))
        explained = np.sum(cholesky.whiten(block[-1:, :-1]) ** 2)
        contrasts[places], contrasts[-1] = -cholesky.unwhiten(block[-1:, :-1])[0], 1.0
        return contrasts, block[-1, -1] - explained

    def gradient(self, weights: Array, couplings: Callable[[slice], tuple[Array, Array]], noise_slope: Array) -> Any:
        """The gradient of Σ weight · (t log d + |z|²) through K and the noise, and the vectors h.

        Here z = Vᵀu for the block's rows of a matrix V, and u is its contrast divided by √d. Each block's
        derivative is hᵀ ∂C u. For some blocks, `couplings` gives t − |z|² and the members' rows of V times z.
        """
        partners = np.empty(self._members.shape)

        def some(rows: slice) -> Array:
            blocks, cholesky, pullback, u = self._linearized(rows)
            slack, products = couplings(rows)
            h = blocks.to_lanes(slack[:, None]) * u - 2 * cholesky.solve(blocks.to_lanes(products))
            h *= blocks.to_lanes(weights[rows, None])
            if self._features is not None:
                partners[rows] = blocks.from_lanes(h)
            return self._by_block(blocks, pullback, h, u, noise_slope).sum(axis=1)

        return thread_sum(some, self._tasks), partners

    def information(self, weights: Array, residual: Array, noise_slope: Array) -> Array:
        """Σ weight · (½ ∂log d ∂log dᵀ + ∂μ ∂μᵀ / d), for the conditional means μ and variances d."""

        def some(rows: slice) -> Array:
            blocks, cholesky, pullback, u = self._linearized(rows)
            solved = cholesky.solve(blocks.to_lanes(residual[blocks.members]))
            of_variance, of_mean = (self._by_block(blocks, pullback, h, u, noise_slope) for h in (u, solved))
            return (of_variance * weights[rows]) @ of_variance.T / 2 + (of_mean * weights[rows]) @ of_mean.T

        return thread_sum(some, self._tasks)

    def _linearized(self, rows: slice) -> tuple[Blocks, BlockCholesky, Any, Array]:
        blocks = self._stacks.blocks(rows)
        values, pullback = self._kernel.linearize(blocks)
        if self._features is None:
            cholesky = self._stacks.factorise(blocks, values, overwrite=False)
        else:
            cholesky = self._factorised(self._stacks, blocks, rows, values.copy)
        return blocks, cholesky, pullback, cholesky.contrasts / blocks.to_lanes(np.sqrt(cholesky.variances)[:, None])

    @staticmethod
    def _by_block(blocks: Blocks, pullback: Any, h: Array, u: Array, noise_slope: Array) -> Array:
        """hᵀ ∂C u for each parameter and block."""
        of_noise = blocks.total(h * u, blocks.to_lanes(noise_slope[blocks.members]))
        return np.vstack([pulled(pullback, blocks.outer(h, u)), of_noise])[:, : len(blocks.members)]
