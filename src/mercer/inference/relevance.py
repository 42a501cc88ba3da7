"""Which columns matter, for methods that have no likelihood: that of least squares on a sample stands in."""

import numpy as np

from mercer.inference.evidence import Scatter
from mercer.inference.learning import Learner
from mercer.inference.search import kernel_by_column
from mercer.inference.spread import stretched
from mercer.inputs import Array, Schema
from mercer.kernels import Kernel
from mercer.kernels.defaults import ColumnKinds
from mercer.solvers.sites import Sites

SAMPLE = 500
_LEAST_ROWS, _LEAST_COLUMNS = 50, 4
_LEAST_SPREAD = 0.05  # of typical pairs, in r². A flatter kernel is as linear, and harder to solve with.


def relevant_kernel(schema: Schema, X: Array, targets: Array) -> Kernel | None:
    """The default RBF kernel with the likeliest length scales for these few rows, if they can tell.

    `targets` has a column for each target or class. With few columns, the spread is as good a guide.
    """
    kinds, targets = ColumnKinds.of(schema, np.flatnonzero(np.ptp(X, axis=0)).tolist()), targets - targets.mean(axis=0)
    enough = len(X) >= _LEAST_ROWS and len(kinds.numbers + kinds.labels) >= _LEAST_COLUMNS
    if not (enough and kinds.numbers and targets.any()) or kinds.texts:
        return None
    ones, count = np.ones(len(X)), targets.shape[1]
    sites = Sites(X, np.column_stack([targets / targets.std(), ones]), count, ones, 0 * ones, 1e-6)
    if (kernel := kernel_by_column(Learner(sites, Scatter.none(count), schema, 1.0, None, None, 0), kinds)) is None:
        return None
    kernel = kernel.map_leaves(lambda leaf: leaf.having(variance=1.0, learned={}))
    return stretched(kernel, min(np.sqrt(2 * kernel.locate(X).var(axis=0).sum() / _LEAST_SPREAD), 1.0))
