"""Kernel parameters from the spread of the data, for methods that have no likelihood to learn them by."""

import numpy as np

from mercer.inputs import Array, Schema, warn
from mercer.kernels import RBF, Kernel
from mercer.kernels.defaults import mixed_kernel
from mercer.kernels.parameters import Clues

KEPT = "A number that you give is kept: leave it out, or write Learn(), to take it from the data."


def from_spread(kernel: Kernel | None, schema: Schema, X: Array, y: Array | None = None) -> Kernel:
    """The kernel bound to these points, with whatever it left out filled in. `None` means RBF on numbers.

    A length scale is its column's spread times the root of the number of columns, so that units do not matter and
    typical pairs are at r² = 2. An overall variance is 1. `y` serves only to find a period that was left out.
    """
    if kernel is not None and not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be a kernel, such as mercer.kernels.RBF(), or None, not {kernel!r}.")
    kernel = kernel or mixed_kernel(schema, RBF()) or RBF()
    bound = kernel.bind(schema, X).guess(Clues(X, np.zeros(len(X)) if y is None else y), None)[0]
    doubt_kernel(bound, X)
    return bound.map_leaves(lambda leaf: leaf.having(learned={}))


def doubt_kernel(kernel: Kernel, X: Array) -> None:
    """Warn of given values that are absurd for these points."""
    for doubt in kernel.doubts(X):
        warn(f"{doubt}. {KEPT}")
