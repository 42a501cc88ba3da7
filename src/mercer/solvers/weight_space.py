"""Exact solvers for kernels that are priors on the weights of a basis, dense or sparse.

With the basis B at the sites, the prior precision Q and the noise N, the covariance is C = B Q⁻¹ Bᵀ + N. Only the
weights' posterior precision P = Q + Bᵀ N⁻¹ B is factorised, and the rows enter through a few sums.
"""

from collections.abc import Callable
from copy import copy
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from mercer.domains.ordering import dissected
from mercer.engine.memory import require_memory
from mercer.engine.progress import tick
from mercer.engine.threads import spans, thread_map, thread_sum
from mercer.inputs import Array
from mercer.kernels import Kernel, Sum
from mercer.kernels.weights import Slope, WeightPrior, weight_priors
from mercer.linalg.cholesky import Cholesky
from mercer.linalg.sparse import block_diagonal, ones_like
from mercer.linalg.sparse_cholesky import Elimination, SparseCholesky
from mercer.solvers.base import Factor, Plan, Prediction, Solver
from mercer.solvers.sites import Sites

_FLOATS_AT_ONCE, _FLOATS_KEPT, _MOST_SOLVES = 1 << 22, 1 << 24, 256
_LEAST_SHARE = 1e-6


@dataclass(frozen=True)
class WeightSpace(Solver):
    """Exact for a kernel with m features: one pass over n rows in time n m², and then m³ for each set of parameters."""

    exact: ClassVar[bool] = True

    def plan(self, sites: Sites, kernel: Kernel, noise: float, seed: int, budget: int | None = None) -> Plan:
        if (priors := weight_priors(kernel, sites.X)) is None:
            raise ValueError(
                f"{type(self).__name__} needs a kernel with a fixed basis, such as SPDE, ManifoldMatern or Linear, "
                f'or a sum of them, not {kernel}. Use solver="auto".'
            )
        return partial(WeightFactor, _Design(sites, priors))

    def replan(self, plan: Any, sites: Sites, kernel: Kernel, seed: int) -> Plan:
        design = copy(plan.args[0])
        design.sites, design._known = sites, []
        return partial(WeightFactor, design)

    def describe(self) -> str:
        return "Cholesky in the kernel's features"


@dataclass(frozen=True)
class SparsePrecision(WeightSpace):
    """Exact for `SPDE` kernels. On a surface with m vertices it takes time m^1.5, and the rows cost next to nothing."""

    def describe(self) -> str:
        return "sparse Cholesky of the precision matrix"


class _Sums(NamedTuple):
    """Bᵀ W B, Bᵀ W Y and Yᵀ W Y, for the sites' columns Y and a weight on each site."""

    basis: Any
    cross: Array
    columns: Array


class _Design:
    """The basis at the sites. A large dense one is made a piece at a time, so that rows take no memory."""

    def __init__(self, sites: Sites, priors: list[WeightPrior]) -> None:
        self.sites, self._priors, self.sparse = sites, priors, any(prior.sparse_basis for prior in priors)
        self.blocks = [slice(*ends) for ends in pairwise(np.cumsum([0, *(prior.size for prior in priors)]))]
        self.size = int(self.blocks[-1].stop)
        self._known: list[tuple[Array, _Sums]] = []
        self._whole: Any = self.basis(sites.X) if self.sparse or len(sites) * self.size <= _FLOATS_KEPT else None
        if self.sparse:
            self.pattern = block_diagonal([prior.pattern for prior in priors]) + _overlaps(self._whole)
            self.elimination = dissected(self.pattern)
        else:
            require_memory(64 * self.size**2, f"Solving in {self.size:,} features", "Use fewer.")

    def basis(self, X: Array, only: int | None = None) -> Any:
        """With `only`, that of one term of the kernel, and zeros."""
        stack, zeros = (
            (partial(sparse.hstack, format="csr"), sparse.csr_array) if self.sparse else (np.hstack, np.zeros)
        )
        each = (p.basis(X) if only in (None, at) else zeros((len(X), p.size)) for at, p in enumerate(self._priors))
        return stack([sparse.csr_array(one) if self.sparse else one for one in each])

    def pieces(self, count: int) -> list[slice]:
        return spans(count, count if self.sparse else _FLOATS_AT_ONCE // self.size + 1)

    def over_sites(self, work: Callable[[Any, slice], Any], combine: Callable[..., Any] = thread_map) -> Any:
        """`work` on the basis at each piece of the sites, and on their rows."""

        def some(rows: slice) -> Any:
            tick()
            return work(self.basis(self.sites.X[rows]) if self._whole is None else self._whole[rows], rows)

        return combine(some, self.pieces(len(self.sites)))

    def sums(self, weights: Array) -> _Sums:
        """Weights that are a multiple of recent ones, as they are unless noise is given by row, need no pass."""
        for earlier, sums in self._known:
            if earlier.any() and np.allclose(weights, (ratio := weights.sum() / earlier.sum()) * earlier, 1e-13, 0):
                return _Sums(*(ratio * one for one in sums))
        roots, columns = np.sqrt(weights)[:, None], self.sites.columns

        def some(basis: Any, rows: slice) -> Array:
            scaled = (basis * roots[rows]).tocsr() if self.sparse else basis * roots[rows]
            square, cross = scaled.T @ scaled, scaled.T @ (roots[rows] * columns[rows])
            return np.fromiter([square.tocsr() if self.sparse else square, cross], object)

        square, cross = some(self._whole, slice(None)) if self.sparse else self.over_sites(some, thread_sum)
        sums = _Sums(square, cross, (columns.T * weights) @ columns)
        self._known = [*self._known[-1:], (weights, sums)]
        return sums

    def squares(self, weights: Array, means: Array) -> Array:
        """Rᵀ W R for the residuals R = Y − B means."""
        if self._whole is not None:  # the sums cancel where the fit passes through the data
            residuals = self.sites.columns - self._whole @ means
            return (residuals.T * weights) @ residuals
        sums = self.sums(weights)
        explained = means.T @ sums.cross
        # Of a column that the basis holds, as it may a trend, only rounding is left, and that must not be negative.
        sizes, axes = np.linalg.eigh(sums.columns - explained - explained.T + means.T @ sums.basis @ means)
        return (axes * np.maximum(sizes, 0.0)) @ axes.T


def _overlaps(basis: sparse.csr_array) -> sparse.csr_array:
    """The pairs of weights that meet in some row."""
    return (ones_like(basis).T @ ones_like(basis)).tocsr()


class _DenseCholesky(Cholesky):
    """With the further operations of a `SparseCholesky`."""

    def colour(self, columns: Array) -> Array:
        return self.unwhiten(np.array(columns.T, order="C")).T

    def inverse_forms(self, rows: Array) -> Array:
        return np.sum(self.whiten(np.array(rows, order="C")) ** 2, axis=1)


class WeightFactor(Factor):
    def __init__(self, design: _Design, kernel: Kernel, noise: float, added: Array | float = 0.0) -> None:
        self.sites, self.kernel, self.noise, self._design = design.sites, kernel, noise, design
        self._priors = weight_priors(kernel, self.sites.X) or []
        self._noises = self.sites.noise(noise) + added
        if not self._noises.all():
            raise np.linalg.LinAlgError("Solving for weights needs some noise.")
        self._prior, self._sums = block_diagonal([p.precision for p in self._priors]), design.sums(1 / self._noises)
        self._cholesky = self._factorised(design.elimination if design.sparse else None)
        self._means = self._cholesky.solve(self._sums.cross)
        # As a sum of squares at their minimum, this does not feel small errors in the means.
        self.gram = design.squares(1 / self._noises, self._means) + self._means.T @ (self._prior @ self._means)
        prior = sum(one.log_determinant for one in self._priors)
        self.log_determinant = self._cholesky.log_determinant - prior + float(np.log(self._noises).sum())

    def _factorised(self, plan: Elimination | None) -> Any:
        precision = self._prior + self._sums.basis
        if plan:
            return SparseCholesky(plan, precision)
        # Rounding can leave nearly collinear features indefinite, as it does monomials far from the origin.
        return _DenseCholesky(np.ascontiguousarray(precision + np.diag(1e-14 * precision.diagonal())))

    def solve(self, vectors: Array) -> Array:
        over_sites, scaled = self._design.over_sites, vectors / self._noises[:, None]
        means = self._cholesky.solve(over_sites(lambda basis, rows: basis.T @ scaled[rows], thread_sum))
        return (vectors - np.vstack(over_sites(lambda basis, _: basis @ means))) / self._noises[:, None]

    @cached_property
    def _slopes(self) -> list[tuple[slice, Slope]]:
        blocks = zip(self._design.blocks, self._priors, strict=True)
        return [(block, slope) for block, prior in blocks for slope in prior.slopes()]

    def gradient(self, mixing: Array, signs: Array | float = 1.0) -> Array:
        design, targets, means, whole = self._design, self.sites.target_count, self._means @ mixing, slice(0, None)
        inverse = (
            self._cholesky.inverse_on(design.pattern) if design.sparse else self._cholesky.inverse_block(whole, whole)
        )
        gradient, within = [], cache(lambda start, stop: inverse[start:stop, start:stop])
        for block, (change, of_prior) in self._slopes:
            of_posterior = (change * within(block.start, block.stop)).sum()
            of_means = np.vdot(signs * means[block], change @ means[block])
            gradient.append(targets * (of_posterior - of_prior) + of_means)
        shares = self.sites.noise_slope(self.noise) / self._noises
        sums = design.sums(shares / self._noises)
        squares = np.vdot(signs * mixing, design.squares(shares / self._noises, self._means) @ mixing)
        return np.append(gradient, targets * (shares.sum() - (sums.basis * inverse).sum()) - squares)

    def information(self, mixing: Array) -> Array:
        """The average information, as in `DenseFactor`. Each ∂C α is B Q⁻¹ z + Y c for some z and c, and
        Bᵀ C⁻¹ = Q P⁻¹ Bᵀ N⁻¹, so their products need no pass over the rows."""
        targets, mean = self.sites.target_count, self._means @ mixing[:, 0]
        share = np.mean(self.sites.noise_slope(self.noise) / self._noises)
        z, c = np.zeros((len(mean), len(self._slopes) + 1)), np.zeros((len(mixing), len(self._slopes) + 1))
        for at, (block, slope) in enumerate(self._slopes):
            z[block, at] = -(slope.precision @ mean[block])
        u = np.vstack([prior.covary(z[block]) for block, prior in zip(self._design.blocks, self._priors, strict=True)])
        z[:, -1], u[:, -1], c[:, -1] = -share * (self._prior @ mean), -share * mean, share * mixing[:, 0]
        with_columns = self._means.T @ z
        products = self._cholesky.solve(z).T @ (self._sums.basis @ u) + c.T @ (2 * with_columns + self.gram @ c)
        on_trend = (with_columns + self.gram @ c).T @ mixing[:, targets:]
        sizes, axes = np.linalg.eigh((products + products.T) / 2 - on_trend @ on_trend.T / targets)
        return (axes * np.maximum(sizes, 0.0)) @ axes.T / 2

    def _basis(self, X: Array, part: Kernel) -> Any:
        whole = not isinstance(self.kernel, Sum) or part is self.kernel or part == self.kernel
        return self._design.basis(X, None if whole else [one is part for one in self.kernel.parts].index(True))  # type: ignore[attr-defined]

    def _variances(self, basis: Any) -> Array:
        if not self._design.sparse:
            return self._cholesky.inverse_forms(basis)
        # The fields of a sum are not neighbours in the sparse factor, except near the sites.
        if len(left := np.flatnonzero(~self._cholesky.covers(basis))) > _MOST_SOLVES:
            return self._factorised(dissected(self._design.pattern + _overlaps(basis))).inverse_forms(basis)
        variances = self._cholesky.inverse_forms(basis)
        for rows in (left[span] for span in spans(len(left), 4 * _FLOATS_AT_ONCE // self._design.size + 1)):
            variances[rows] = (basis[rows] * self._cholesky.solve(basis[rows].T.toarray()).T).sum(axis=1)
        return variances

    def predict(self, X: Array, part: Kernel) -> Prediction:
        def some(rows: slice) -> tuple[Array, Array]:
            basis = self._basis(X[rows], part)
            return basis @ self._means, self._variances(basis)

        return Prediction(*map(np.concatenate, zip(*thread_map(some, self._design.pieces(len(X))), strict=True)))

    def mean(self, X: Array, part: Kernel, mixing: Array) -> Array:
        return self._combined(X, part, self._means @ mixing)

    def _combined(self, X: Array, part: Kernel, weights: Array) -> Array:
        return np.vstack(thread_map(lambda rows: self._basis(X[rows], part) @ weights, self._design.pieces(len(X))))

    def covariance(self, X: Array, part: Kernel) -> Array:
        basis = self._basis(X, part)
        pieces = (basis[rows].T for rows in spans(len(X), 4 * _FLOATS_AT_ONCE // self._design.size + 1))
        return np.hstack(
            [basis @ self._cholesky.solve(one.toarray() if self._design.sparse else one) for one in pieces]
        )

    def deviations(self, X: Array, part: Kernel, count: int, rng: np.random.Generator) -> Array:
        size = self._design.size
        require_memory(32 * size * count, f"Making {count:,} draws of {size:,} weights", "Ask for fewer at a time.")
        return self._combined(X, part, self._cholesky.colour(rng.standard_normal((size, count))))

    def precision_diagonal(self) -> Array:
        shares = self._noise_shares()
        if not (lost := shares < _LEAST_SHARE).any():
            return shares / self._noises
        # Noise so slight is lost in rounding, and a good deal more of it changes no site's error given the others.
        added = lost * self._noises * _LEAST_SHARE**-0.5
        raised = WeightFactor(self._design, self.kernel, self.noise, added)
        return 1 / (raised._noises / raised._noise_shares() - added)

    def _noise_shares(self) -> Array:
        """Each site's noise, over its variance given the others."""
        return 1 - np.concatenate(self._design.over_sites(lambda basis, _: self._variances(basis))) / self._noises
