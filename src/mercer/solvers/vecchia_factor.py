"""The covariance C = Φ Φᵀ + R, where Φ is low rank and R⁻¹ = UᵀU is sparse: a row of U per block of neighbours.

Either half may be trivial. With Ψ = UΦ and M = I + ΨᵀΨ, Woodbury's identity gives C⁻¹ = Uᵀ (I − Ψ M⁻¹ Ψᵀ) U.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from scipy.sparse import csr_array
from scipy.sparse.linalg import spsolve_triangular

from mercer.engine.memory import cache_budget
from mercer.engine.neighbor_rows import combine, distribute, member_products
from mercer.engine.simd import aligned
from mercer.engine.threads import spans
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.linalg.cholesky import Cholesky
from mercer.linalg.products import inner_products, tall_product
from mercer.solvers.base import Factor, Prediction
from mercer.solvers.conditionals import Conditionals, Piece
from mercer.solvers.inducing import Features
from mercer.solvers.neighborhoods import Neighborhoods, with_own
from mercer.solvers.sites import Sites

_INFORMATION_BLOCKS = 2000
_EARLIER_TARGETS = 30


@dataclass(frozen=True)
class Structure:
    """What a plan fixes."""

    sites: Sites
    pieces: list[Piece]
    centres: Array | None
    neighborhoods: Neighborhoods | None
    prediction_neighbors: int


class VecchiaFactor(Factor):
    def __init__(self, structure: Structure, kernel: Kernel, noise: float) -> None:
        self.structure, self.sites, self.kernel, self.noise = structure, structure.sites, kernel, noise
        self._noise = self.sites.noise(noise)
        self.features = None if structure.centres is None else Features(kernel, structure.centres)
        width, columns = self.features.width if self.features else 0, self.sites.columns.shape[1]
        self._rows_of_u: list[Array] = []
        self.log_determinant, self.gram = 0.0, np.zeros((columns, columns))
        inner, cross = np.eye(width), np.zeros((width, columns))
        for piece, features in self._pieces():
            u, variances = self._conditionals(piece, features).regress()
            if not (variances > 0).all():
                raise np.linalg.LinAlgError("A conditional variance is not positive.")
            u /= np.sqrt(variances)[:, None]
            self._rows_of_u.append(u)
            whitened = combine(piece.members, u, self.sites.columns[piece.rows])
            self.log_determinant += piece.weights @ np.log(variances)
            self.gram += (whitened.T * piece.weights) @ whitened
            if features is not None:
                psi = combine(piece.members, u, features)
                inner += inner_products(psi, psi)
                cross += inner_products(psi, whitened)
        self._inner = Cholesky(inner)
        self._coefficients = self._inner.solve(cross)
        """The posterior mean of the features' coefficients, for each of the sites' columns."""
        self.log_determinant += self._inner.log_determinant
        self.gram -= cross.T @ self._coefficients

    @property
    def size(self) -> float:
        return sum(piece.weights.sum() for piece in self.structure.pieces)

    def _pieces(self) -> Iterator[tuple[Piece, Array | None]]:
        for piece in self.structure.pieces:
            yield piece, self._features_at(piece.rows)

    @cached_property
    def _all_features(self) -> Array | None:
        fits = self.features and 16 * self.features.width * len(self.sites) <= cache_budget()
        return self.features(self.sites.X) if self.features and fits else None

    def _features_at(self, rows: Array | slice) -> Array | None:
        if self._all_features is not None:
            return self._all_features[rows]
        return self.features(self.sites.X[rows]) if self.features else None

    def _conditionals(self, piece: Piece, features: Array | None) -> Conditionals:
        return Conditionals(self.kernel, self.sites.X[piece.rows], self._noise[piece.rows], piece.members, features)

    def _sparse_solve(self, vectors: Array) -> Array:
        out = np.zeros(vectors.shape)
        for piece, u in zip(self.structure.pieces, self._rows_of_u, strict=True):
            local = vectors[piece.rows]
            out[piece.rows] += distribute(piece.members, u, combine(piece.members, u, local), np.zeros(local.shape))
        return out

    def solve(self, vectors: Array) -> Array:
        solved = self._sparse_solve(vectors)
        if self._all_features is not None:
            coefficients = self._inner.solve(inner_products(self._all_features, solved))
            solved -= self._sparse_solve(tall_product(self._all_features, coefficients))
        elif self.features:
            coefficients = self._inner.solve(self.features.transpose_times(self.sites.X, solved))
            solved -= self._sparse_solve(self.features.times(self.sites.X, coefficients))
        return solved

    def gradient(self, mixing: Array) -> Array:
        pieces = zip(self._pieces(), self._rows_of_u, strict=True)
        return np.sum([self._gradient(piece, features, u, mixing) for (piece, features), u in pieces], axis=0)

    def _gradient(self, piece: Piece, features: Array | None, u: Array, mixing: Array) -> Array:
        """For fixed coefficients c, this is a sparse problem in the columns [V − Φc, √t Φ M^(−1/2)]."""
        members, targets = piece.members, self.sites.target_count
        residuals, coefficients = self.sites.columns[piece.rows] @ mixing, self._coefficients @ mixing
        if features is not None:
            residuals -= tall_product(features, coefficients)
            psi = combine(members, u, features)
            shrunk = tall_product(psi, targets * self._inverse_inner)
        whitened = combine(members, u, residuals)

        def couplings(rows: slice) -> tuple[Array, Array]:
            products = member_products(members[rows], residuals, whitened[rows])
            if features is not None:
                products += member_products(members[rows], features, shrunk[rows])
            return targets - np.einsum("ij,ij->i", products, u[rows]), products

        slope = self.sites.noise_slope(self.noise)[piece.rows]
        gradient, h = self._conditionals(piece, features).gradient(piece.weights, couplings, slope)
        if self.features and features is not None:
            shrunk -= tall_product(whitened, coefficients.T)
            shrunk -= combine(members, h / 2, features)
            weights = distribute(members, -h, psi, distribute(members, 2 * u, shrunk, np.zeros(features.shape)))
            gradient[:-1] += self.features.pullback(self.sites.X[piece.rows], features, weights)
        return gradient

    @cached_property
    def _inverse_inner(self) -> Array:
        return self._inner.inverse_root @ self._inner.inverse_root.T

    def information(self, mixing: Array) -> Array:
        residual, slope = self.sites.columns @ mixing[:, 0], self.sites.noise_slope(self.noise)
        if self.features and not self.structure.neighborhoods:
            return self._low_rank_information(self.features, residual, slope)
        # That of plain neighbours, from a sample in which the rare, coarse blocks keep their share.
        piece = self.structure.pieces[0]
        spread = 1 / self._rows_of_u[0][:, -1] ** 2
        appeal = np.cumsum(1 + (spread > np.quantile(spread, 0.97)) * 9.0)
        chances = np.minimum(np.diff(appeal, prepend=0) * _INFORMATION_BLOCKS / appeal[-1], 1.0)
        drawn = np.flatnonzero(np.diff(np.floor(np.cumsum(chances) + 0.5), prepend=0))
        weights = (piece.weights / chances)[drawn] * self.size / piece.weights.sum()
        conditionals = self._conditionals(replace(piece, members=piece.members[drawn]), None)
        return conditionals.information(weights, residual[piece.rows], slope[piece.rows])

    def _low_rank_information(self, features: Features, residual: Array, slope: Array) -> Array:
        """The average information, with ∂K α projected onto the features."""
        alpha = self.solve(residual[:, None])[:, 0]
        pushed = features.whiten(features.cross(self.sites.X).derivative_products(alpha).T)
        information = np.pad(pushed.T @ (pushed - self._inner.solve(pushed)), (0, 1))
        information[-1, -1] = np.sum((slope * np.concatenate(self._rows_of_u)[:, 0] ** 2) ** 2)
        return information / 2

    def precision_diagonal(self) -> Array:
        diagonal = np.zeros((len(self.sites), 1))
        spread = np.zeros((len(self.sites), self.features.width if self.features else 0))
        for (piece, features), u in zip(self._pieces(), self._rows_of_u, strict=True):
            local = np.zeros_like(diagonal[piece.rows])
            diagonal[piece.rows] += distribute(piece.members, u**2, np.ones((len(u), 1)), local)
            if features is not None:
                psi = self._inner.whiten(combine(piece.members, u, features))
                spread[piece.rows] += distribute(piece.members, u, psi, np.zeros(features.shape))
        return diagonal[:, 0] - np.einsum("ij,ij->i", spread, spread)

    def richer(self, times: float) -> Self:
        if times == 1 or (times < 1 and not self.structure.neighborhoods):
            return self
        structure, richer = self.structure, copy.copy(self)
        count = min(max(int(times * (structure.prediction_neighbors or _EARLIER_TARGETS)), 1), len(self.sites))
        neighborhoods = structure.neighborhoods or Neighborhoods(self.sites.X, self.kernel, 0)
        richer.structure = replace(structure, neighborhoods=neighborhoods, prediction_neighbors=count)
        return richer

    def predict(self, X: Array, part: Kernel) -> Prediction:
        columns, variance = np.empty((len(X), self.sites.columns.shape[1])), np.empty(len(X))
        count = self.structure.prediction_neighbors
        width = self.features.width * (1 if self._all_features is not None else 1 + count // 2) if self.features else 0
        order = self.structure.neighborhoods.visiting_order(X) if self.structure.neighborhoods else np.arange(len(X))
        for span in spans(len(X), min(2**25 // (width + 1), 65536)):
            rows = order[span]
            sites, members, contrasts, variance[rows], psi = self._regress(X[rows], part, self._around(X[rows], count))
            columns[rows] = -combine(members, contrasts, np.pad(self.sites.columns[sites], ((0, len(rows)), (0, 0))))
            if psi is not None:
                columns[rows] += tall_product(psi, self._coefficients)
                variance[rows] += np.einsum("ij,ij->i", self._inner.whiten(psi), psi)
        return Prediction(columns, variance)

    def mean(self, X: Array, part: Kernel, mixing: Array) -> Array:
        if self.features and not self.structure.neighborhoods:
            return self.features.times(X, self._coefficients @ mixing, part)
        return super().mean(X, part, mixing)

    def expansion(self, mixing: Array) -> tuple[Array, Array] | None:
        if not self.features or self.structure.neighborhoods:
            return None
        return self.features.centres, self.features.by_centre(self._coefficients @ mixing)

    def _around(self, X: Array, count: int) -> Array:
        neighborhoods = self.structure.neighborhoods
        return neighborhoods.around(X, count) if neighborhoods else np.empty((len(X), 0), np.int32)

    def _regress(
        self, X: Array, part: Kernel, neighbors: Array, earlier: Array | None = None
    ) -> tuple[Array, Array, Array, Array, Array | None]:
        """Regress new points on neighbouring sites, and perhaps on earlier new points.

        Returns the sites involved, the blocks (in which new points follow those sites), their contrasts and
        variances, and the contrasts of the features.
        """
        piece = Piece.of(np.where(neighbors < 0, neighbors[:, :1], neighbors), len(self.sites), compact=True)
        sites = np.asarray(piece.rows)
        own = np.arange(len(X)) + len(sites)
        members = np.where(neighbors < 0, -1, piece.members)
        if earlier is not None:
            members = np.hstack([members, np.where(earlier < 0, -1, earlier + len(sites))])
        members, points = with_own(members, own), np.concatenate([self.sites.X[sites], X])
        features = None
        if self.features:
            features = aligned((len(points), self.features.width))
            features[: len(sites)], features[len(sites) :] = self._features_at(sites), self.features(X, part)
        jitter = 0.0 if earlier is None else 1e-10 * part.mean_variance(X)
        noise = np.append(self._noise[sites], np.full(len(X), jitter))
        conditionals = Conditionals(self.kernel, points, noise, members, features)
        contrasts, variances = conditionals.regress(None if part is self.kernel else part, len(sites))
        return (
            sites,
            members,
            contrasts,
            variances,
            None if features is None else combine(members, contrasts, features),
        )

    def _colour(self, X: Array, part: Kernel, white: Array) -> Array:
        """Turn white noise, a row for each point and then each feature, into deviations from the posterior mean."""
        among = Neighborhoods(X, part, 0)
        order = np.argsort(among.ranks)
        count = min(_EARLIER_TARGETS, len(X) - 1)
        found = among.tree.nearest(among.points[order], count, among.ranks[order])
        earlier = np.where(found < 0, -1, among.ranks[found]).astype(np.int32)
        around = self._around(X[order], self.structure.prediction_neighbors)
        sites, members, contrasts, variances, psi = self._regress(X[order], part, around, earlier)
        shocks = np.sqrt(np.maximum(variances, 0.0))[:, None] * white[: len(X)]
        if psi is not None:
            shocks += self._inner.whiten(psi) @ white[len(X) :]
        starts = np.arange(len(X) + 1) * (count + 1)
        entries = (contrasts[:, -count - 1 :].ravel(), members[:, -count - 1 :].ravel() - len(sites), starts)
        recursion = csr_array(entries, (len(X), len(X)))
        recursion.sum_duplicates()
        return spsolve_triangular(recursion, shocks, unit_diagonal=True)[among.ranks]

    def _white_size(self, X: Array) -> int:
        return len(X) + (self.features.width if self.features else 0)

    def covariance(self, X: Array, part: Kernel) -> Array:
        root = self._colour(X, part, np.eye(self._white_size(X)))
        return root @ root.T

    def deviations(self, X: Array, part: Kernel, count: int, rng: np.random.Generator) -> Array:
        return self._colour(X, part, rng.standard_normal((self._white_size(X), count)))
