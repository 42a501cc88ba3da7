"""The low-rank part of a covariance: features Φ with Φ Φᵀ = K_nc K_cc⁻¹ K_cn, for some centres c."""

import numpy as np

from mercer.engine.backend import replaceable
from mercer.engine.gram import Gram
from mercer.engine.pairs import take
from mercer.engine.simd import aligned, padded
from mercer.engine.threads import spans, thread_map
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.linalg import blas
from mercer.linalg.cholesky import semidefinite_root
from mercer.linalg.pivoting import random_pivots
from mercer.linalg.products import inner_products

_CANDIDATES_PER_CENTRE, _LEAST_CANDIDATES = 4, 2000
_FEW_POINTS = 1000


def choose_centres(X: Array, kernel: Kernel, most: int, enough: float, seed: int) -> tuple[Array, float]:
    """Centres by randomly pivoted Cholesky on a sample of the points, and the mean variance that they leave."""
    rng = np.random.default_rng(seed)
    candidates = X[np.sort(rng.permutation(len(X))[: max(_CANDIDATES_PER_CENTRE * most, _LEAST_CANDIDATES)])]
    points = kernel.embed(candidates)

    def entries(rows: Array | slice, columns: Array) -> Array:
        return Gram(kernel, take(points, rows), take(points, columns), whole=len(X)).dense()

    pivots, left = random_pivots(entries, Gram(kernel, points).diagonal(), most, enough, rng)
    return candidates[pivots], float(left[-1]) if len(left) else 0.0


@replaceable("features")
def _features(cross: Gram, inverse: Array, width: int) -> Array:
    """`cross @ inverse.T` for a lower triangular inverse, padded with zeros to `width`."""
    out, rank = aligned((cross.shape[0], width)), len(inverse)

    def fill(rows: slice) -> None:
        out[rows, rank:] = 0.0
        for columns in cross.columns:
            out[rows, columns] = cross.kernel.values(cross.tile(rows, columns))
        blas.multiply_rows(out[rows, :rank], inverse)

    thread_map(fill, cross.rows)
    return out


class Features:
    """Φ = K_nc L⁻ᵀ, where K_cc = L Lᵀ. Centres that the others already explain are dropped.

    Φ is padded with zero columns to `width`, a whole number of vectors.
    """

    def __init__(self, kernel: Kernel, centres: Array, inverse: Array | None = None) -> None:
        """`inverse` is L⁻¹, with the `centres` that an earlier instance kept."""
        if inverse is None:
            root, kept = semidefinite_root(kernel.gram(centres).dense(), 1e-12)
            centres, inverse = centres[kept], root[kept].copy()
            if len(kept):
                blas.invert_triangle(inverse)
        self.kernel, self.centres, self.inverse = kernel, centres, inverse
        self.rank, self.width = len(centres), padded(len(centres))

    def cross(self, X: Array, part: Kernel | None = None) -> Gram:
        """K_nc."""
        kernel = part or self.kernel
        return Gram(kernel, kernel.embed(X), kernel.embed(self.centres), compiled=len(X) > _FEW_POINTS)

    def __call__(self, X: Array, part: Kernel | None = None) -> Array:
        return _features(self.cross(X, part), self.inverse, self.width)

    def times(self, X: Array, coefficients: Array, part: Kernel | None = None) -> Array:
        """Φ @ coefficients, without forming Φ."""
        return self.cross(X, part) @ self.by_centre(coefficients)

    def by_centre(self, coefficients: Array) -> Array:
        """The weights on the centres that give Φ @ coefficients."""
        return self.inverse.T @ coefficients[: self.rank]

    def transpose_times(self, X: Array, vectors: Array) -> Array:
        """Φᵀ @ vectors, without forming Φ."""
        return self.whiten(self.kernel.gram(self.centres, X) @ vectors)

    def whiten(self, by_centre: Array) -> Array:
        return np.pad(self.inverse @ by_centre, ((0, self.width - self.rank), (0, 0)))

    def pullback(self, X: Array, features: Array, weights: Array) -> Array:
        """The kernel's gradient of a function of Φ Φᵀ, from its derivative `weights` in Φ, which are overwritten."""
        features, weights = features[:, : self.rank], weights[:, : self.rank]
        inner = self.inverse.T @ inner_products(features, weights) @ self.inverse
        inner = -(inner + inner.T) / 4
        thread_map(lambda rows: blas.multiply_rows(weights[rows], self.inverse, False), spans(len(X), 512))
        between = self.cross(X).pullback(lambda rows, columns: weights[rows, columns])
        return between + self.kernel.gram(self.centres).pullback(lambda rows, columns: inner[rows, columns])
