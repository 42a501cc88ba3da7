"""The marginal likelihood of y = Φ w + e, with w ~ N(0, s I) and e ~ N(0, σ² I), from one SVD."""

from typing import Any

import numpy as np
from scipy.optimize import brentq

from mercer.inputs import Array
from mercer.linalg.interruptible import interruptibly


class WeightEvidence:
    def __init__(self, triangle: Array, freedom: float, size: float) -> None:
        """`triangle` is the R of [Φ y] = QR, `freedom` counts the rows, and `size` is y·y before any centring."""
        width = triangle.shape[1] - 1
        left, sizes, right = interruptibly(np.linalg.svd, triangle[:, :-1])
        rank, scores = int(np.sum(sizes > 1e-14 * sizes[0])), left.T @ triangle[:, -1]
        self._sizes, self._scores = (np.pad(one[:rank], (0, width - rank)) for one in (sizes, scores))
        self._directions, self._rest, self._freedom = right.T, float(np.sum(scores[rank:] ** 2)), max(freedom, 0.0)
        # Rows that are fitted by necessity say nothing of the noise. An exact fit says that it is tiny.
        self._least_noise = (size / (freedom + 1) or 1.0) * (1e-28 if freedom > 0 else 1.0)

    def _squares(self, ratio: Any) -> Any:
        return self._rest + (1 / (1 + np.multiply.outer(ratio, self._sizes**2))) @ self._scores**2

    def log_likelihood(self, variance: Any, noise: Any) -> Any:
        """Of numbers, or of each pair from two arrays."""
        ratio = variance / noise
        determinant = np.log1p(np.multiply.outer(ratio, self._sizes**2)).sum(axis=-1)
        return -(determinant + self._freedom * np.log(2 * np.pi * noise) + self._squares(ratio) / noise) / 2

    def learn(self, variance: float | None, noise: float | None) -> tuple[float, float]:
        """The likeliest values of whichever are `None`. It is a search in s / σ², which may have several peaks."""
        if variance and noise:
            return variance, float(noise)

        def both(log_ratio: Any) -> tuple[Any, Any]:
            ratio = np.exp(log_ratio)
            if variance:
                return variance, variance / ratio
            found = noise or np.maximum(self._squares(ratio) / (self._freedom or 1.0), self._least_noise)
            return ratio * found, found

        def slope(log_ratio: float) -> float:
            return self.log_likelihood(*both(log_ratio + np.array([1e-3, -1e-3]))) @ [1, -1]

        logs = -2 * np.log(self._sizes[self._sizes > 0]) if self._sizes.any() else np.zeros(1)
        if variance:  # the noise may have to explain all of y, however small the prior
            logs = np.append(logs, np.log(variance / max(self._squares(0.0), self._least_noise)))
        grid = np.arange(logs.min() - 20, logs.max() + 40, 0.5)
        values = self.log_likelihood(*both(grid))
        best = grid[np.argmax(values > values.max() - 1e-9)]
        peaked = min(slope(best - 0.5), -slope(best + 0.5)) > 1e-10
        variance, noise = map(float, both(brentq(slope, best - 0.5, best + 0.5) if peaked else best))
        return variance, noise

    def posterior(self, variance: float, noise: float) -> tuple[Array, Array, Array]:
        """The mean of w, a root of its covariance, and a d such that the dual weights Φ d give that mean."""
        shrunk, sizes = 1 / (noise + variance * self._sizes**2), self._sizes
        dual = np.divide(self._scores * shrunk, sizes, out=np.zeros(len(sizes)), where=sizes > 0)
        mean = self._directions @ (variance * sizes * self._scores * shrunk)
        return mean, self._directions * np.sqrt(variance * noise * shrunk), self._directions @ dual
