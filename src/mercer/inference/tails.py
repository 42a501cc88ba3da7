"""A linear term for the default kernel, where columns have long tails.

There, new rows fall beyond all the old ones, and Matérn terms would return to the mean instead of following the slope.
"""

import numpy as np

from mercer.inputs import Array, Schema
from mercer.kernels import Linear
from mercer.kernels.defaults import named
from mercer.kernels.scales import column_scales

_FAR = 4.0  # spreads from the median, which normal columns hardly reach


def plane_for_tails(schema: Schema, X: Array, positions: list[int], lengths: Array) -> Linear | None:
    """A linear kernel whose variance averages 1, if a column that matters has a long tail.

    Each column counts as much as under the length scales `lengths`, so that one variance serves them all.
    """
    numbers = X[:, positions]
    center = np.median(numbers, axis=0)
    offsets = np.abs(numbers - center)
    lengths = lengths if lengths.ndim == 1 else 1 / np.linalg.norm(np.linalg.inv(lengths), axis=0)
    scale = lengths * np.linalg.norm(offsets / lengths) / np.sqrt(len(X))
    if not np.any(offsets > np.maximum(_FAR * column_scales(numbers)[0], scale)):
        return None
    return Linear(variance=1.0, center=center, scale=scale, columns=named(schema, positions))
