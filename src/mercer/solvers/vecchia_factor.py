"""The covariance C = Φ Φᵀ + R, where Φ is low rank and R⁻¹ = UᵀU is sparse: a row of U per block of neighbours.

Either half may be trivial. With Ψ = UΦ and M = I + ΨᵀΨ, Woodbury's identity gives C⁻¹ = Uᵀ (I − Ψ M⁻¹ Ψᵀ) U.
"""

import copy
from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from mercer.engine.draws import normals, substitute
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

_ALL = slice(None)
_INFORMATION_BLOCKS = 2000
_EARLIER_TARGETS = 30
_COARSE_TARGETS, _FEW_SITES = 1000, 14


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
        self, X: Array, part: Kernel, neighbors: Array, earlier: Array | None = None, rows: Array | slice = _ALL
    ) -> tuple[Array, Array, Array, Array, Array | None]:
        """Regress some `rows` of the new points on neighbouring sites, and perhaps on earlier new points.

        Returns the sites involved, the blocks (in which new points follow those sites), their contrasts and
        variances, and the contrasts of the features.
        """
        piece = Piece.of(np.where(neighbors < 0, neighbors[:, :1], neighbors), len(self.sites), compact=True)
        sites = np.asarray(piece.rows)
        own = np.arange(len(X))[rows] + len(sites)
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

    def _colour(self, X: Array, part: Kernel, white: Array) -> tuple[Array, Array]:
        """Turn white noise, a row for each point and then each feature, into deviations from the posterior mean.

        From coarse to fine, each point is drawn given some sites and earlier points. Also gives the kriged columns.
        """
        among, count = Neighborhoods(X, part, 0), min(_EARLIER_TARGETS, len(X) - 1)
        rows = among.tree.order
        earlier = among.tree.nearest(among.points[rows], count, among.ranks[rows])
        shocks, columns = white[: len(X)], np.empty((len(X), self.sites.columns.shape[1]))
        recursion, scales = np.empty((len(X), count + 1)), np.empty((len(X), 1))
        spreads = []
        for chosen, around in self._sites_for(X, among, earlier):
            own = rows[chosen]
            sites, members, contrasts, variances, psi = self._regress(X, part, around, earlier[chosen], own)
            recursion[chosen], scales[own, 0] = contrasts[:, -count - 1 :], np.sqrt(np.maximum(variances, 0.0))
            columns[own] = -combine(members, contrasts, np.pad(self.sites.columns[sites], ((0, len(X)), (0, 0))))
            if psi is not None:
                columns[own] += tall_product(psi, self._coefficients)
                spreads.append((own, self._inner.whiten(psi)))
        shocks *= scales
        for own, spread in spreads:
            shocks[own] += tall_product(spread, white[len(X) :])
        members = with_own(earlier, rows)
        return substitute(members, recursion, shocks), substitute(members, recursion, columns)

    def _sites_for(self, X: Array, among: Neighborhoods, earlier: Array) -> Iterator[tuple[Array, Array]]:
        """Groups of the points, which are in their tree's order, and the sites that each is drawn given.

        On a map, a point needs few sites once earlier points lie among those, and screen it from the rest.
        """
        rows, sites, wanted = among.tree.order, self.structure.neighborhoods, self.structure.prediction_neighbors
        screened = np.zeros(len(X), bool)
        if sites and len(X) > _COARSE_TARGETS and wanted > _FEW_SITES and among.points.shape[1] <= 3:
            few = sites.tree.nearest(sites.locate(X[rows]), _FEW_SITES)
            ends = among.points[earlier[:, 1]], among.locate(self.sites.X[few[:, -1]])
            to_earlier, to_site = (np.sum((end - among.points[rows]) ** 2, axis=1) for end in ends)
            if (screened := (to_earlier <= to_site) & (among.ranks[rows] >= _COARSE_TARGETS)).any():
                yield screened, few[screened]
        yield ~screened, self._around(X[rows[~screened]], wanted)

    def _white_size(self, X: Array) -> int:
        return len(X) + (self.features.width if self.features else 0)

    def covariance(self, X: Array, part: Kernel) -> Array:
        root = self._colour(X, part, np.eye(self._white_size(X)))[0]
        return root @ root.T

    def deviations(self, X: Array, part: Kernel, count: int, rng: np.random.Generator) -> Array:
        return self.joint(X, part, count, rng)[0]

    def joint(self, X: Array, part: Kernel, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        return self._colour(X, part, normals(rng, self._white_size(X), count))
