"""The rows that a user gave, and the distinct sites that they make."""

from dataclasses import dataclass, fields
from typing import Any, Self

import numpy as np

from mercer.inference.evidence import Scatter
from mercer.inputs import Array, as_row_values, as_targets, as_weights
from mercer.solvers.sites import distinct_rows


@dataclass(frozen=True)
class Observations:
    """Row i counts as `weights[i]` readings, each with the variance σ² + `noise[i]`."""

    X: Array
    y: Array
    """A column for each target."""
    weights: Array
    noise: Array

    @classmethod
    def checked(cls, points: Array, y: Any, sample_weight: Any, noise: Any = None) -> Self:
        """Copies, so that the user's arrays may change afterwards."""
        rows = len(points)
        weights, targets = as_weights(sample_weight, rows), as_targets(y, rows).reshape(rows, -1)
        known = as_row_values(0.0 if noise is None else noise, rows, "noise")
        return cls(*(np.array(part, order="C") for part in (points, targets, weights, known)))

    def __len__(self) -> int:
        return len(self.X)

    def joined(self, more: Self) -> Self:
        if more.y.shape[1] != self.y.shape[1]:
            raise ValueError(f"y has {more.y.shape[1]} targets, but the model has {self.y.shape[1]}.")
        return type(self)(*(np.concatenate([getattr(one, f.name) for one in (self, more)]) for f in fields(self)))


class Merged:
    """Rows with one input, averaged by precision into a site whose variance is σ² · share + known.

    Rows of weight 0 are left out. `noise` is σ², or `None` while that is still to be learned.
    """

    def __init__(self, rows: Observations, noise: float | None) -> None:
        self.used = slice(None) if rows.weights.all() else np.flatnonzero(rows.weights)
        X, y, self._weights, self._known = (getattr(rows, field.name)[self.used] for field in fields(rows))
        first, self.places = distinct_rows(X)
        self.X = X.take(first, axis=0)
        self.repeats = len(first) < len(X)
        if not self.repeats:
            self.y, self.share = y.take(first, axis=0), 1 / self._weights[first]
            self.known = self._known[first] * self.share
            return
        variances = self._known + (self._known.mean() if noise is None else noise)
        precisions = self._weights / np.maximum(variances / (variances.max() or 1.0), 1e-30)
        parts = precisions / self._sum(precisions)[self.places]
        # Measured from one of its rows, a site whose rows agree has no scatter at all, not even from rounding.
        offsets = y - y[first][self.places]
        shifts = self._sum(parts[:, None] * offsets)
        self.y, self._deviations = y[first] + shifts, offsets - shifts[self.places]
        self._parts, self.share = parts, self._sum(parts**2 / self._weights)
        self.known = self._sum(parts**2 * self._known / self._weights)

    @property
    def depends_on_noise(self) -> bool:
        """Whether another σ² would weigh the rows of a site differently."""
        return self.repeats and bool(np.ptp(self._known))

    def _sum(self, values: Array) -> Array:
        if values.ndim == 1:
            return np.bincount(self.places, values)
        return np.column_stack([self._sum(column) for column in values.T])

    def scatter(self) -> Scatter:
        """Rows that only copy each other are a weight, and no evidence that there is no noise."""
        if not self.repeats:
            return Scatter.none(self.y.shape[1])
        totals, squares = self._sum(self._weights), self._weights[:, None] * self._deviations**2
        counts = self._weights * (np.maximum(totals, np.bincount(self.places)) / totals)[self.places]
        # Each row gives up the part of a degree of freedom that it has in its site's mean.
        freedom, differ = np.maximum(counts - self._parts, 0.0), self._sum(squares.sum(axis=1))[self.places] > 0
        if differ.any() and not self._known[differ].any():
            return Scatter(freedom[differ].sum(keepdims=True), squares.sum(axis=0, keepdims=True), np.zeros(1))
        return Scatter(freedom[differ], squares[differ], self._known[differ])

    def log_likelihood_within(self, noise: float, scales: Array) -> float:
        """What the likelihood of the rows has beyond that of the sites. Each target's sds are times its scale."""
        variances = noise + self._known
        if not variances.all() or not (self.repeats or (self._weights != 1).any()):
            return 0.0
        logs = self._weights @ np.log(variances) - np.log(noise * self.share + self.known).sum()
        total = np.where(
            scales > 0, logs + (self._weights.sum() - len(self.X)) * np.log(2 * np.pi * _safe(scales) ** 2), 0
        )
        if self.repeats:
            total += self._weights / variances @ (self._deviations / _safe(scales)) ** 2
        return -float(total.sum()) / 2


def _safe(scales: Array) -> Array:
    return np.where(scales > 0, scales, 1.0)
