"""The covariance C = Φ Φᵀ + R, where Φ is low rank and R⁻¹ = UᵀU is sparse: a row of U per block of neighbours.

Either half may be trivial. With Ψ = UΦ and M = I + ΨᵀΨ, Woodbury's identity gives C⁻¹ = Uᵀ (I − Ψ M⁻¹ Ψᵀ) U.
"""

import copy
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from operator import methodcaller
from typing import Any, Self

import numpy as np

from mercer.engine.draws import normals, substitute
from mercer.engine.neighbor_rows import combine
from mercer.engine.parts import Parts, total
from mercer.engine.simd import aligned
from mercer.engine.threads import spans
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.linalg.cholesky import Cholesky
from mercer.linalg.products import tall_product
from mercer.solvers.base import Factor, Prediction
from mercer.solvers.conditionals import Conditionals, Piece
from mercer.solvers.inducing import Features
from mercer.solvers.neighborhoods import Neighborhoods, with_own
from mercer.solvers.shards import Layout, Shard, Totals
from mercer.solvers.sites import Sites

_ALL = slice(None)
_EARLIER_TARGETS = 30
_COARSE_TARGETS, _FEW_SITES = 1000, 14
_DIGESTED_SITES, _SITES_PER_CENTRE = 5000, 20


@dataclass(frozen=True)
class Structure:
    """What a plan fixes."""

    layout: Layout
    centres: Array | None
    neighborhoods: Neighborhoods | None
    prediction_neighbors: int
    shards: Parts[Layout] | None = None
    """The same blocks in shards, if a back end holds them so."""
    shard_rows: tuple[Array | slice, ...] = (_ALL,)
    """The sites that each shard touches."""


@dataclass(frozen=True)
class Digest:
    """The sums over all sites that predictions need of a factor, which spare a loaded model from making it again."""

    totals: Totals
    centres: Array | None
    inverse: Array | None
    """With the centres, this fixes the features that the totals are of."""
    prediction_neighbors: int

    @classmethod
    def of(cls, factor: Factor) -> Self | None:
        """There is none where the factor is quick to make, for the size that its digest would have."""
        if not isinstance(factor, VecchiaFactor) or len(factor.sites) < _DIGESTED_SITES:
            return None
        features, neighbors = factor.features, factor.structure.prediction_neighbors
        if not features:
            return cls(factor.totals, None, None, neighbors)
        small = _SITES_PER_CENTRE * features.rank <= len(factor.sites)
        return cls(factor.totals, features.centres, features.inverse, neighbors) if small else None

    def predictor(self, sites: Sites, kernel: Kernel, noise: float, seed: int) -> Factor:
        """A factor that predicts and draws, but cannot solve."""
        features = None if self.centres is None else Features(kernel, self.centres, self.inverse)
        neighborhoods = Neighborhoods(sites.X, kernel, seed) if self.prediction_neighbors else None
        structure = Structure(Layout(sites, []), None, neighborhoods, self.prediction_neighbors)
        return VecchiaFactor(structure, kernel, noise, self.totals, features)

    def scaled(self, times: float) -> Self:
        """For so many times the covariance."""
        size, log_determinant, gram, cross, inner = self.totals
        totals = Totals(size, log_determinant + size * np.log(times), gram / times, cross / times**0.5, inner)
        return replace(self, totals=totals, inverse=None if self.inverse is None else self.inverse / times**0.5)


class VecchiaFactor(Factor):
    def __init__(
        self,
        structure: Structure,
        kernel: Kernel,
        noise: float,
        totals: Totals | None = None,
        features: Features | None = None,
    ) -> None:
        """`totals`, and the `features` that they are of, may be known already."""
        self.structure, self.sites, self.kernel, self.noise = structure, structure.layout.sites, kernel, noise
        self._noise = self.sites.noise(noise)
        self.features = features if structure.centres is None else Features(kernel, structure.centres)
        unvisited = totals and not structure.neighborhoods  # sites, whose features are then not worth keeping
        shard = partial(Shard, kernel, noise, self.features, np.inf if unvisited else len(self.sites))
        self._whole = shard(structure.layout)
        self._spread = structure.shards.map(shard).kept() if structure.shards else None
        self.totals = totals = Totals(*totals) if totals else self._shards.sum(Shard.totals)
        self._inner = Cholesky(totals.inner + np.eye(len(totals.inner)))
        self._coefficients = self._inner.solve(totals.cross)
        """The posterior mean of the features' coefficients, for each of the sites' columns."""
        self.log_determinant = totals.log_determinant + self._inner.log_determinant
        self.gram = totals.gram - totals.cross.T @ self._coefficients

    @property
    def _shards(self) -> Parts[Shard]:
        """A fitted model may outlive its cluster."""
        return self._spread or Parts([self._whole])

    @property
    def _shard_rows(self) -> tuple[Array | slice, ...]:
        return self.structure.shard_rows if self._spread else (_ALL,)

    @property
    def size(self) -> float:
        return self.totals.size

    def _ask(self, work: Callable[[Shard, Any], Array], vectors: Array) -> list[Array]:
        return self._shards.ask(work, {at: vectors[rows] for at, rows in enumerate(self._shard_rows)})

    def _by_site(self, by_shard: list[Array]) -> Array:
        if not self._spread:
            return by_shard[0]
        out = np.zeros((len(self.sites), by_shard[0].shape[1]))
        for rows, values in zip(self._shard_rows, by_shard, strict=True):
            out[rows] += values
        return out

    def solve(self, vectors: Array) -> Array:
        coefficients = self._inner.solve(total(*self._ask(Shard.project, vectors))) if self.features else None
        return self._by_site(self._ask(partial(Shard.sparse_solve, coefficients=coefficients), vectors))

    def gradient(self, mixing: Array, signs: Array | float = 1.0) -> Array:
        coefficients = self._coefficients @ mixing
        return self._shards.sum(methodcaller("gradient", mixing, coefficients, self._inverse_inner, signs))

    @cached_property
    def _inverse_inner(self) -> Array:
        return self._inner.inverse_root @ self._inner.inverse_root.T

    def information(self, mixing: Array) -> Array:
        if not self.features or self.structure.neighborhoods:
            return self._shards.sum(methodcaller("information", mixing, self.size))
        # The average information, with ∂K α projected onto the features.
        alpha = self.solve(self.sites.columns @ mixing[:, :1])[:, 0]
        pushed = self.features.whiten(self.features.cross(self.sites.X).derivative_products(alpha).T)
        information = np.pad(pushed.T @ (pushed - self._inner.solve(pushed)), (0, 1))
        information[-1, -1] = self._shards.sum(Shard.noise_information)
        return information / 2

    def precision_diagonal(self) -> Array:
        parts = self._by_site(self._shards.each(methodcaller("precision_parts", self._inner.inverse_root)))
        return parts[:, 0] - _squares(parts[:, 1:])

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
        made = 1 + count // 2 if count and not self._whole.keeps_features else 1  # rows of features for each point
        width = self.features.width * made if self.features else 0
        order = self.structure.neighborhoods.visiting_order(X) if self.structure.neighborhoods else np.arange(len(X))
        for span in spans(len(X), min(2**25 // (width + 1), 65536)):
            rows = order[span]
            if self.features and not count:
                at_sites = X is self.sites.X and part is self.kernel
                psi = self._whole.features_at(rows) if at_sites else self.features(X[rows], part)
                columns[rows], variance[rows] = 0.0, part.gram(X[rows]).diagonal() - _squares(psi)
            else:
                columns[rows], _, variance[rows], psi = self._regress(X[rows], part, self._around(X[rows], count))
            if psi is not None:
                columns[rows] += tall_product(psi, self._coefficients)
                variance[rows] += _squares(self._inner.whiten(psi))
        return Prediction(columns, variance)

    def left_out(self, rows: Array) -> Array:
        X = self.sites.X[rows]
        around = self._around(X, min(self.structure.prediction_neighbors + 1, len(self.sites)))
        others = np.sort(np.where(around == rows[:, None], -1, around))[:, ::-1]
        *_, variance, psi = self._regress(X, self.kernel, others)
        if psi is None:
            return variance
        # The site has told the features' coefficients about as much as its own block would (Sherman–Morrison).
        shared = _squares(self._inner.whiten(psi))
        return variance + shared / (1 - np.minimum(shared / (variance + self._noise[rows]), 0.9))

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
    ) -> tuple[Array, Array, Array, Array | None]:
        """Regress some `rows` of the new points on neighbouring sites, and perhaps on earlier new points.

        Returns what the sites predict of their columns there, the blocks' contrasts and variances, and the contrasts
        of the features.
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
            features[len(sites) :] = self.features(X, part)
            if len(sites):
                features[: len(sites)] = self._whole.features_at(sites)
        jitter = 0.0 if earlier is None else 1e-10 * part.mean_variance(X)
        noise = np.append(self._noise[sites], np.full(len(X), jitter))
        conditionals = Conditionals(self.kernel, points, noise, members, features)
        contrasts, variances = conditionals.regress(None if part is self.kernel else part, len(sites))
        columns = -combine(members, contrasts, np.pad(self.sites.columns[sites], ((0, len(X)), (0, 0))))
        return columns, contrasts, variances, None if features is None else combine(members, contrasts, features)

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
            columns[own], contrasts, variances, psi = self._regress(X, part, around, earlier[chosen], own)
            recursion[chosen], scales[own, 0] = contrasts[:, -count - 1 :], np.sqrt(np.maximum(variances, 0.0))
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


def _squares(rows: Any) -> Array:
    return np.einsum("ij,ij->i", rows, rows)
