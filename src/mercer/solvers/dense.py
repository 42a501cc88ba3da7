"""The exact solver: a Cholesky factorisation of the whole covariance matrix."""

from copy import copy
from dataclasses import dataclass, replace
from functools import partial
from typing import ClassVar, Self

import numpy as np

from mercer.engine.backend import reach, replaceable
from mercer.engine.gram import Gram
from mercer.engine.lags import LagGram, Lags
from mercer.engine.memory import require_memory
from mercer.engine.threads import spans, thread_map
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.linalg.cholesky import Cholesky
from mercer.solvers.base import Factor, Plan, Prediction, Solver
from mercer.solvers.sites import Sites

_LEAST_FOR_LAGS = 100
_WAY_OUT = 'Use solver="auto" or solvers.Vecchia(), whose memory is linear in the rows.'


@dataclass(frozen=True)
class Dense(Solver):
    """Exact, in time n³ and memory n²."""

    exact: ClassVar[bool] = True

    def plan(self, sites: Sites, kernel: Kernel, noise: float, seed: int, budget: int | None = None) -> Plan:
        require_memory(16 * len(sites) ** 2, f"The dense solver on {len(sites):,} distinct rows", _WAY_OUT)
        used = kernel.used_columns()
        costly = len(sites) > _LEAST_FOR_LAGS and reach(kernel) == 1  # on a GPU, values are cheaper than lags
        regular = budget and costly and kernel.stationary and len(used) == 1
        return partial(DenseFactor, sites, lags=Lags.of(sites.X[:, used[0]]) if regular else None)

    def describe(self) -> str:
        return "dense Cholesky"


@replaceable("factorise")
def _factorise(kernel_matrix: Gram | LagGram, noise: Array) -> Cholesky:
    covariance = kernel_matrix.dense(lower=True)
    covariance.reshape(-1)[:: len(noise) + 1] += noise
    return Cholesky(covariance)


class DenseFactor(Factor):
    def __init__(self, sites: Sites, kernel: Kernel, noise: float, lags: Lags | None = None) -> None:
        self.sites, self.kernel, self.noise = sites, kernel, noise
        self._kernel_matrix: Gram | LagGram = kernel.gram(sites.X)
        if lags:
            points = np.repeat(lags.values[:, None], sites.X.shape[1], axis=1)
            self._kernel_matrix = LagGram(lags, kernel.gram(sites.X[:1], sites.X[0] + points))
        self._cholesky = _factorise(self._kernel_matrix, sites.noise(noise))
        self.log_determinant = self._cholesky.log_determinant
        self._whiten_columns()

    def _whiten_columns(self) -> None:
        self._whitened = self._cholesky.whiten(np.array(self.sites.columns.T, order="C"))
        self.gram = self._whitened @ self._whitened.T

    def with_columns(self, columns: Array) -> Self:
        other = copy(self)
        other.sites = replace(self.sites, columns=columns)
        other._whiten_columns()
        return other

    def solve(self, vectors: Array) -> Array:
        return self._cholesky.solve(vectors)

    def _solved(self, mixing: Array) -> Array:
        return self._cholesky.unwhiten(mixing.T @ self._whitened).T

    def gradient(self, mixing: Array, signs: Array | float = 1.0) -> Array:
        solved, targets = self._solved(mixing), self.sites.target_count
        signed = signs * solved
        diagonal = targets * self.precision_diagonal() - np.sum(signed * solved, axis=1)

        def weights(rows: slice, columns: slice) -> Array:
            inverse = self._cholesky.inverse_block(rows, columns)
            left, right = np.asarray(signed[rows], like=inverse), np.asarray(solved[columns], like=inverse)
            return targets * inverse - left.dot(right.T)  # `@` skips BLAS for one column

        return np.append(self._kernel_matrix.pullback(weights), diagonal @ self.sites.noise_slope(self.noise))

    def information(self, mixing: Array) -> Array:
        """The average information, ½ (∂C α)ᵀ P (∂C α), where P is C⁻¹ with the trend projected out."""
        alpha, targets = self._solved(mixing)[:, 0], self.sites.target_count
        pushed = np.vstack([self._kernel_matrix.derivative_products(alpha), self.sites.noise_slope(self.noise) * alpha])
        pushed = self._cholesky.whiten(np.ascontiguousarray(pushed))
        on_trend = pushed @ self._whitened.T @ mixing[:, targets:]
        return (pushed @ pushed.T - on_trend @ on_trend.T / targets) / 2

    def predict(self, X: Array, part: Kernel) -> Prediction:
        embedded = part.embed(self.sites.X)

        def some(rows: slice) -> tuple[Array, Array]:
            cross = Gram(part, part.embed(X[rows]), embedded, whole=len(X))
            whitened = self._cholesky.whiten(cross.dense())
            return whitened @ self._whitened.T, cross.diagonal() - np.einsum("ij,ij->i", whitened, whitened)

        pieces = thread_map(some, spans(len(X), max(256, 2**17 // len(self.sites))))
        return Prediction(*map(np.concatenate, zip(*pieces, strict=True)))

    def mean(self, X: Array, part: Kernel, mixing: Array) -> Array:
        return part.gram(X, self.sites.X) @ self._solved(mixing)

    def covariance(self, X: Array, part: Kernel) -> Array:
        whitened = self._cholesky.whiten(part.gram(X, self.sites.X).dense())
        return part.gram(X).dense() - whitened @ whitened.T

    def precision_diagonal(self) -> Array:
        return self._cholesky.inverse_diagonal()
