"""Ridge regression for every penalty at once, from one decomposition of the kernel matrix or of the features.

With W the sites' weights and the constant projected out, √W K √W = U diag(λ) Uᵀ. The penalty α then keeps the share
λ / (λ + α) of each loading z = Uᵀ √W y.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from mercer.engine.memory import require_memory
from mercer.engine.progress import tick
from mercer.engine.threads import spans, thread_map, thread_sum
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.linalg.least_squares import streamed_triangle
from mercer.linalg.spectra import singular_directions, spectrum_across
from mercer.solvers.base import Solver
from mercer.solvers.dense import Dense
from mercer.solvers.sites import Sites

MOST_DECOMPOSED_SITES = 2000
_FEW_FEATURES, _MOST_FEATURES = 200, 3000


@dataclass(frozen=True)
class Primal:
    """The method for a kernel with few features: least squares on those."""

    features: int

    def describe(self) -> str:
        return f"primal, on {self.features:,} feature{'s' * (self.features != 1)}"


@dataclass(frozen=True)
class PathFit:
    """One point of the path. Arrays have a column for each target."""

    solver: Dense | Primal
    weights: Array
    dual: Array
    """The weights, plus the part of (K + α/W)⁻¹ y that adds up to the zero function."""
    coefficients: Array
    """Of the trend's columns."""
    slopes: Array | None
    """Of the features, in the primal."""

    def sums(self, kernel: Kernel, sites: Array, X: Array) -> Array:
        """Σⱼ k(x, xⱼ) wⱼ."""
        if (features := feature_map(kernel)) is None or (slopes := self.slopes) is None:
            return kernel.gram(X, sites) @ self.weights
        pieces = thread_map(lambda rows: features(X[rows]) @ slopes, _blocks(len(X), len(slopes)))
        return np.concatenate([slopes[:0], *pieces])


class Spectrum(ABC):
    values: Array
    """λ."""
    loadings: Array
    """z, with a column for each target."""
    blocks: list[slice]
    """The spans of rows in which U is worked through."""
    least: float
    """A penalty below which nothing changes any more."""

    def __init__(self, sites: Sites) -> None:
        self.sites = sites
        self._roots = sites.share[:, None] ** -0.5  # √W

    @abstractmethod
    def _rows(self, rows: slice) -> tuple[Array, Array, Array]:
        """Some rows of U, and what U and the constant leave there: of √W y, and of the identity's diagonal."""

    @abstractmethod
    def fit(self, alphas: Array) -> PathFit:
        """With a penalty for each target."""

    @property
    def most(self) -> float:
        """A penalty that leaves next to nothing of the function."""
        return 1e4 * float(self.values.max(initial=self.least))

    def _gains(self, alphas: Array) -> Array:
        """1 / (λ + α), and 0 where λ is."""
        totals = self.values[:, None] + alphas
        return np.divide(1, totals, out=np.zeros(totals.shape), where=self.values[:, None] > 0)

    def norms(self, alphas: Array) -> Array:
        """The RKHS norm of each target's fit, given a penalty for each."""
        return np.sqrt(self.values @ (self._gains(alphas) * self.loadings) ** 2)

    def leave_one_out(self, alphas: Array) -> Array:
        """The weighted mean square error of each site given the others, as (penalties, targets)."""
        alphas = np.maximum(alphas, self.least)
        lost = alphas / (self.values[:, None] + alphas)
        targets = self.sites.target_count

        def squares(rows: slice) -> Array:
            vectors, residuals, unspanned = self._rows(rows)
            unspanned = unspanned[:, None] + vectors**2 @ lost
            total = np.empty((len(alphas), targets))
            for some in spans(len(alphas), max(256 // targets, 1)):
                scaled = lost[:, some, None] * self.loadings[:, None]
                errors = np.tensordot(vectors, scaled, 1) + residuals[:, None]
                errors /= np.where(unspanned[:, some] > 0, unspanned[:, some], np.nan)[:, :, None]
                total[some] = np.einsum("iat,iat->at", errors, errors)
            return total

        tick()
        return thread_sum(squares, self.blocks) / np.sum(self._roots**2)


class DualSpectrum(Spectrum):
    def __init__(self, sites: Sites, kernel: Kernel) -> None:
        super().__init__(sites)
        require_memory(40 * len(sites) ** 2, f"Decomposing {len(sites):,} distinct rows", 'Use solver="auto".')
        matrix = kernel.gram(sites.X).dense()
        onto_trend = np.linalg.pinv(self._roots * sites.trend, 0.0) * self._roots.T
        self._trend_of_targets, self._trend_of_kernel = onto_trend @ sites.targets, onto_trend @ matrix
        matrix *= self._roots
        matrix *= self._roots.T
        rounding = 4e-15 * float(np.linalg.norm(matrix)) or 1.0
        values, self._vectors = spectrum_across(matrix, self._roots * sites.trend)
        if values.min(initial=0.0) < -1e6 * rounding:
            raise ValueError(
                f"The kernel is not positive definite: its matrix has the eigenvalue {values.min():.3g}. "
                "Check that it is valid in this many dimensions."
            )
        self.values = np.where(values > rounding, values, 0.0)
        self.loadings = self._vectors.T @ (self._roots * sites.targets)
        self.least = max(10 * rounding, 1e-6 * self.values.min(initial=rounding * 1e15))
        self.blocks, self._rounding = spans(len(sites), 256), rounding

    def _rows(self, rows: slice) -> tuple[Array, Array, Array]:
        nothing = np.zeros((rows.stop - rows.start, 1))
        return self._vectors[rows], nothing, nothing[:, 0]

    def fit(self, alphas: Array) -> PathFit:
        gains = self._gains(alphas)
        # Directions that are lost in rounding count, unless so small a penalty would blow that rounding up.
        gains[self.values == 0] = np.divide(1, alphas, out=np.zeros(len(alphas)), where=alphas > 1e4 * self._rounding)
        weights = self._roots * (self._vectors @ (gains * self.loadings))
        return PathFit(Dense(), weights, weights, self._trend_of_targets - self._trend_of_kernel @ weights, None)


class PrimalSpectrum(Spectrum):
    """The trend of the sites must be a constant, or nothing."""

    def __init__(self, sites: Sites, features: Callable[[Array], Array]) -> None:
        super().__init__(sites)
        self._fractions, self._centred = 1 / sites.share / np.sum(1 / sites.share), bool(sites.trend.shape[1])
        typical = features(sites.X[[len(sites) // 2]])[0]
        self._features, width, centred = features, len(typical), self._centred
        self.blocks = _blocks(len(sites), width + sites.target_count)
        # Measured from a typical row, features lose nothing to their offsets.
        self._origin = typical * centred
        triangle = streamed_triangle(self._block, self.blocks, at_once=8)
        self._means = triangle[0, 1:] / triangle[0, 0] if centred else np.zeros(triangle.shape[1])
        design, targets = np.hsplit(triangle[int(centred) :, int(centred) :], [width])
        vectors, sizes, self._directions = singular_directions(design)
        self.values, self.loadings = sizes**2, vectors.T @ targets
        self.least = 1e-10 * (self.values.min() if len(sizes) else 1.0)

    def _block(self, rows: slice) -> Array:
        """√W [1 Φ y]."""
        features = self._features(self.sites.X[rows]) - self._origin
        return self._roots[rows] * np.hstack(
            [np.ones((len(features), int(self._centred))), features, self.sites.targets[rows]]
        )

    def _rows(self, rows: slice) -> tuple[Array, Array, Array]:
        centred = self._block(rows)[:, int(self._centred) :] - self._roots[rows] * self._means
        features, targets = np.hsplit(centred, [len(self._origin)])
        vectors = features @ self._directions
        unspanned = 1 - self._centred * self._fractions[rows] - np.einsum("ij,ij->i", vectors, vectors)
        free = unspanned > 1e-9  # elsewhere the features pass through the site, and what seems left is rounding
        return vectors, (targets - vectors @ self.loadings) * free[:, None], unspanned * free

    def fit(self, alphas: Array) -> PathFit:
        gained = self._gains(alphas) * self.loadings
        inverses = np.divide(1, alphas, out=np.zeros(len(alphas)), where=alphas > 0)

        def by_site(rows: slice) -> Array:
            vectors, residuals, _ = self._rows(rows)
            return self._roots[rows] * np.stack([vectors @ gained, residuals * inverses])

        weights, cancelling = np.concatenate(thread_map(by_site, self.blocks), axis=1)
        slopes = self._directions @ (self.values[:, None] * gained)
        mean_fit = (self._origin + self._means[: len(slopes)]) @ slopes
        level = (self._fractions @ self.sites.targets - mean_fit) / self.sites.trend[:1].T
        return PathFit(Primal(len(slopes)), weights, weights + cancelling, level, slopes)


def decompose(sites: Sites, kernel: Kernel, solver: Solver | None, dual_wanted: bool) -> Spectrum | None:
    """In the primal where that is cheaper, or else in the dual if that is wanted and affordable."""
    tick("decomposing")
    features = feature_map(kernel)
    most = np.clip(len(sites) // 3, _FEW_FEATURES, _MOST_FEATURES)
    if solver is None and features and features(sites.X[:1]).shape[1] <= most:
        return PrimalSpectrum(sites, features)
    affordable = len(sites) <= MOST_DECOMPOSED_SITES or isinstance(solver, Dense)
    return DualSpectrum(sites, kernel) if dual_wanted and affordable else None


def feature_map(kernel: Kernel) -> Callable[[Array], Array] | None:
    """φ with k(x, y) = φ(x)·φ(y), if the kernel has finitely many features."""
    terms = kernel.terms()
    if terms is None or any(term.radials for term in terms):
        return None
    return lambda X: np.hstack([term.features(X) for term in terms if term.features])


def _blocks(rows: int, width: int) -> list[slice]:
    return spans(rows, max(2**16 // (width + 8), min(8 * width, 2**23 // width)))
