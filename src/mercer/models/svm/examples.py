"""Training rows as the solvers see them."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from mercer.inference.spread import from_spread
from mercer.inputs import Array, Schema
from mercer.kernels import Kernel
from mercer.solvers.sites import distinct_rows


@dataclass(frozen=True)
class Examples:
    """The distinct pairs of a point and a label that have any weight.

    They are sorted and then shuffled, so their order is random but owes nothing to the order of the rows.
    """

    X: Array
    labels: Array
    weights: Array
    contested: Array
    """Whether each one's point also occurs with another label."""
    kernel: Kernel
    """Bound to the points."""
    schema: Schema
    row_count: int
    rows: Array
    """The rows that have any weight."""
    places: Array
    """Which example each of those rows is."""
    shares: Array
    """Each of those rows' share of its example's weight."""

    @classmethod
    def of(cls, X: Array, schema: Schema, labels: Array, weights: Array, kernel: Kernel | None, seed: int) -> Self:
        rows = np.flatnonzero(weights)
        X, labels = (X, labels) if len(rows) == len(X) else (X[rows], labels[rows])
        sites, site_of = distinct_rows(X)
        first, places = distinct_rows(np.column_stack([site_of, labels]))
        order = np.random.default_rng(seed).permutation(len(first))
        first, places = first[order], np.argsort(order)[places]
        totals = np.bincount(places, weights[rows])
        kernel = from_spread(kernel, schema, X[sites])
        contested, shares = np.bincount(site_of[first])[site_of[first]] > 1, weights[rows] / totals[places]
        return cls(X[first], labels[first], totals, contested, kernel, schema, len(weights), rows, places, shares)

    def __len__(self) -> int:
        return len(self.X)
