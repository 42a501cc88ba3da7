"""The data as solvers see it: distinct sites, each with a value, a trend and a noise."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mercer.inputs import Array

JITTERS = (1e-10, 1e-8, 1e-6, 1e-4)  # of the variance


@dataclass(frozen=True)
class Sites:
    """The model is `targets` = trend @ β + f(X) + noise, where site i has variance σ² · shareᵢ + knownᵢ."""

    X: Array
    columns: Array
    """The targets, then the trend's columns."""
    target_count: int
    share: Array
    known: Array
    jitter: float = 0.0
    """The least noise that any site gets, which keeps the covariance invertible."""

    def __len__(self) -> int:
        return len(self.X)

    @property
    def targets(self) -> Array:
        return self.columns[:, : self.target_count]

    @property
    def trend(self) -> Array:
        return self.columns[:, self.target_count :]

    def noise(self, variance: float) -> Array:
        return np.maximum(variance * self.share + self.known, self.jitter)

    def noise_slope(self, variance: float) -> Array:
        """The derivative of each site's noise in log σ²."""
        return np.where(variance * self.share + self.known < self.jitter * (1 - 1e-9), 0.0, variance * self.share)

    def subset(self, rows: Array | slice) -> Self:
        return replace(self, X=self.X[rows], columns=self.columns[rows], share=self.share[rows], known=self.known[rows])

    def sample(self, size: int | None, seed: int) -> Self:
        """At most `size` sites at random. A larger sample holds the smaller ones."""
        if size is None or size >= len(self):
            return self
        return self.subset(np.sort(np.random.default_rng(seed).permutation(len(self))[:size]))


def distinct_rows(X: Array) -> tuple[Array, Array]:
    """Where to find each distinct row, in sorted order, and each row's place in that order."""
    order = np.argsort(X[:, 0], kind="stable")
    first = X[order, 0]
    new = np.append(True, first[1:] != first[:-1])[: len(X)]
    if not new.all():
        tied = np.flatnonzero(~new | np.append(~new[1:], False))
        order[tied] = order[tied][np.lexsort(X[order[tied]].T[::-1])]
        new[tied[1:]] |= (X[order[tied[1:]]] != X[order[tied[:-1]]]).any(axis=1)
    places = np.empty(len(X), np.intp)
    places[order] = np.cumsum(new) - 1
    return order[new], places


def with_jitter(work: Any, jitters: Iterable[float]) -> Any:
    """`work(jitter)` for the least of these that lets the covariance be factorised."""
    for jitter in jitters:
        try:
            return work(jitter)
        except np.linalg.LinAlgError:
            continue
    raise ValueError(
        "The covariance matrix is not positive definite, even with a little noise added. If the kernel is your own, "
        "check that it is finite at distance 0 and valid in this many dimensions, and keep its parameters where it is "
        "valid with Learn(bounds=...). Otherwise allow more noise, or rescale the columns."
    )
