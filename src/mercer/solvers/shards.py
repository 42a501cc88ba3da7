"""The sums over rows that make up a Vecchia or low-rank factor, for one share of the rows.

In the notation of `vecchia_factor`, a shard holds some rows of U. All that it gives adds up over shards.
"""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from mercer.engine.memory import cache_budget
from mercer.engine.neighbor_rows import combine, distribute, member_products
from mercer.engine.threads import spans
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.linalg.products import inner_products, tall_product
from mercer.solvers.conditionals import Conditionals, Piece
from mercer.solvers.inducing import Features
from mercer.solvers.sites import Sites

_INFORMATION_BLOCKS, _LEAST_INFORMATION_BLOCKS = 2000, 100


@dataclass
class _Noiseless:
    """What a shard works out from its kernel alone."""

    kernel: Kernel
    blocks: list[dict[int, Array] | None]
    """Each piece's, if they are kept; see `Conditionals`."""
    features: Array | None = None


@dataclass(frozen=True)
class Layout:
    """Some blocks, in pieces that fit in memory, and the sites that they touch."""

    sites: Sites
    pieces: list[Piece]
    remembers: bool = False
    """Whether factors will follow that differ only in their noise, as on the way to a mode."""
    _latest: list[_Noiseless] = field(default_factory=list)

    def noiseless(self, kernel: Kernel) -> _Noiseless:
        if not self.remembers:
            return _Noiseless(kernel, [None] * len(self.pieces))
        if not any(one.kernel is kernel for one in self._latest):
            fits = sum(4 * piece.members.size * piece.members.shape[1] for piece in self.pieces) < cache_budget() / 8
            self._latest[:] = [_Noiseless(kernel, [{} if fits else None for _ in self.pieces])]
        return self._latest[0]

    @classmethod
    def without_neighbors(cls, sites: Sites, rank: int) -> Self:
        tasks = ((span, span.stop - span.start) for span in spans(len(sites), max(2**22 // (rank + 1), 8192)))
        return cls(
            sites, [Piece(span, np.arange(size, dtype=np.int32)[:, None], np.ones(size)) for span, size in tasks]
        )


class Totals(NamedTuple):
    size: float
    log_determinant: float
    """Of R."""
    gram: Array
    """columnsᵀ R⁻¹ columns."""
    cross: Array
    """Φᵀ R⁻¹ columns."""
    inner: Array
    """Φᵀ R⁻¹ Φ."""


class Shard:
    def __init__(self, kernel: Kernel, noise: float, features: Features | None, among: float, layout: Layout) -> None:
        """Its features are kept if those of all the sites that it is `among` would fit in memory."""
        self._kernel, self._noise, self._features = kernel, noise, features
        self._sites, self._pieces, self._among = layout.sites, layout.pieces, among
        self._site_noise, self._noiseless = layout.sites.noise(noise), layout.noiseless(kernel)

    @property
    def keeps_features(self) -> bool:
        return self._features is not None and 16 * self._features.width * self._among <= cache_budget()

    @property
    def kept_features(self) -> Array | None:
        if self._noiseless.features is None and self._features and self.keeps_features:
            self._noiseless.features = self._features(self._sites.X)
        return self._noiseless.features

    def features_at(self, rows: Array | slice) -> Array | None:
        """A few rows are no reason to work out those of all."""
        few = isinstance(rows, np.ndarray) and 8 * len(rows) < len(self._sites) and self._noiseless.features is None
        if not few and self.kept_features is not None:
            return self.kept_features[rows]
        return self._features(self._sites.X[rows]) if self._features else None

    def _conditionals(self, piece: Piece, features: Array | None, kept: dict[int, Array] | None) -> Conditionals:
        X, noise = self._sites.X[piece.rows], self._site_noise[piece.rows]
        return Conditionals(self._kernel, X, noise, piece.members, features, kept)

    @cached_property
    def _factorised(self) -> tuple[Totals, list[Array]]:
        """With each piece's rows of U."""
        width, columns = self._features.width if self._features else 0, self._sites.columns.shape[1]
        gram, cross, inner = np.zeros((columns, columns)), np.zeros((width, columns)), np.zeros((width, width))
        log_determinant, rows_of_u = 0.0, []
        for piece, kept in zip(self._pieces, self._noiseless.blocks, strict=True):
            features = self.features_at(piece.rows)
            u, variances = self._conditionals(piece, features, kept).regress()
            if not (variances > 0).all():
                raise np.linalg.LinAlgError("A conditional variance is not positive.")
            u /= np.sqrt(variances)[:, None]
            rows_of_u.append(u)
            whitened = combine(piece.members, u, self._sites.columns[piece.rows])
            log_determinant += piece.weights @ np.log(variances)
            gram += (whitened.T * piece.weights) @ whitened
            if features is not None:
                psi = combine(piece.members, u, features)
                inner += inner_products(psi, psi)
                cross += inner_products(psi, whitened)
        size = sum(piece.weights.sum() for piece in self._pieces)
        return Totals(float(size), float(log_determinant), gram, cross, inner), rows_of_u

    def totals(self) -> Totals:
        return self._factorised[0]

    def _with_u(self) -> Iterator[tuple[Piece, Array]]:
        return zip(self._pieces, self._factorised[1], strict=True)

    def sparse_solve(self, vectors: Array, coefficients: Array | None = None) -> Array:
        """R⁻¹ (vectors − Φ coefficients)."""
        if self._features and coefficients is not None:
            kept = self.kept_features
            vectors = vectors - (
                self._features.times(self._sites.X, coefficients) if kept is None else tall_product(kept, coefficients)
            )
        out = np.zeros(vectors.shape)
        for piece, u in self._with_u():
            local = vectors[piece.rows]
            out[piece.rows] += distribute(piece.members, u, combine(piece.members, u, local), np.zeros(local.shape))
        return out

    def project(self, vectors: Array) -> Array:
        """Φᵀ R⁻¹ vectors."""
        assert self._features
        solved, kept = self.sparse_solve(vectors), self.kept_features
        return self._features.transpose_times(self._sites.X, solved) if kept is None else inner_products(kept, solved)

    def gradient(self, mixing: Array, coefficients: Array, inverse_inner: Array, signs: Array | float) -> Array:
        """For fixed coefficients c, this is a sparse problem in the columns [V − Φc, √t Φ M^(−1/2)]."""
        pieces = zip(self._pieces, self._factorised[1], self._noiseless.blocks, strict=True)
        return np.sum([self._gradient(*one, mixing, signs, coefficients, inverse_inner) for one in pieces], axis=0)

    def _gradient(
        self,
        piece: Piece,
        u: Array,
        kept: dict[int, Array] | None,
        mixing: Array,
        signs: Array | float,
        coefficients: Array,
        inverse_inner: Array,
    ) -> Array:
        members, targets, features = piece.members, self._sites.target_count, self.features_at(piece.rows)
        residuals = self._sites.columns[piece.rows] @ mixing
        if features is not None:
            residuals -= tall_product(features, coefficients)
            psi = combine(members, u, features)
            shrunk = tall_product(psi, targets * inverse_inner)
        whitened = signs * combine(members, u, residuals)

        def couplings(rows: slice) -> tuple[Array, Array]:
            products = member_products(members[rows], residuals, whitened[rows])
            if features is not None:
                products += member_products(members[rows], features, shrunk[rows])
            return targets - np.einsum("ij,ij->i", products, u[rows]), products

        slope = self._sites.noise_slope(self._noise)[piece.rows]
        gradient, h = self._conditionals(piece, features, kept).gradient(piece.weights, couplings, slope)
        if self._features and features is not None:
            shrunk -= tall_product(whitened, coefficients.T)
            shrunk -= combine(members, h / 2, features)
            weights = distribute(members, -h, psi, distribute(members, 2 * u, shrunk, np.zeros(features.shape)))
            gradient[:-1] += self._features.pullback(self._sites.X[piece.rows], features, weights)
        return gradient

    def information(self, mixing: Array, size: float) -> Array:
        """That of plain neighbours, from a sample in which the rare, coarse blocks keep their share.

        `size` is that of all shards together.
        """
        (piece, u), own_size = next(self._with_u()), self.totals().size
        residual, slope = self._sites.columns @ mixing[:, 0], self._sites.noise_slope(self._noise)
        spread, count = 1 / u[:, -1] ** 2, max(_INFORMATION_BLOCKS * own_size / size, _LEAST_INFORMATION_BLOCKS)
        appeal = np.cumsum(1 + (spread > np.quantile(spread, 0.97)) * 9.0)
        chances = np.minimum(np.diff(appeal, prepend=0) * count / appeal[-1], 1.0)
        drawn = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0))
        weights = (piece.weights / chances)[drawn] * own_size / piece.weights.sum()
        conditionals = self._conditionals(replace(piece, members=piece.members[drawn]), None, None)
        return conditionals.information(weights, residual[piece.rows], slope[piece.rows])

    def noise_information(self) -> float:
        """Twice that about log σ², where there are no neighbours."""
        precisions = np.concatenate(self._factorised[1])[:, 0] ** 2
        return float(np.sum((self._sites.noise_slope(self._noise) * precisions) ** 2))

    def precision_parts(self, inverse_root: Array) -> Array:
        """For each site, its entry on the diagonal of R⁻¹, and then its row of R⁻¹ Φ M^(−1/2)."""
        out = np.zeros((len(self._sites), 1 + len(inverse_root)))
        for piece, u in self._with_u():
            local = np.zeros((len(self._site_noise[piece.rows]), 1))
            out[piece.rows, :1] += distribute(piece.members, u**2, np.ones((len(u), 1)), local)
            if (features := self.features_at(piece.rows)) is not None:
                psi = tall_product(combine(piece.members, u, features), inverse_root)
                out[piece.rows, 1:] += distribute(piece.members, u, psi, np.zeros(features.shape))
        return out
