"""Kernel parameters from the spread of the data, for methods that have no likelihood to learn them by."""

from typing import Any, TypeVar

import numpy as np

from mercer.inputs import Array, Schema, warn
from mercer.kernels import RBF, Categorical, Kernel, Linear
from mercer.kernels.defaults import ColumnKinds, plain_kernel
from mercer.kernels.given import Learn
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Clues
from mercer.kernels.radial import Scaled

_Kernel = TypeVar("_Kernel", bound=Kernel)

KEPT = "A number that you give is kept: leave it out, or write Learn(), to take it from the data."


def from_spread(kernel: Kernel | None, schema: Schema, X: Array, y: Array | None = None) -> Kernel:
    """The kernel bound to these points, with whatever it left out filled in. `None` means RBF on numbers.

    A length scale is its column's spread times the root of the number of columns, so that units do not matter and
    typical pairs are at r² = 2. An overall variance is 1. `y` serves only to find a period that was left out.
    """
    if kernel is not None and not isinstance(kernel, Kernel):
        hint = " Its classes stand in for names: RBF, Linear, Polynomial, Precomputed." * isinstance(kernel, str)
        raise TypeError(f"kernel must be a kernel, such as mercer.kernels.RBF(), or None, not {kernel!r}.{hint}")
    clues = Clues(X, np.zeros(len(X)) if y is None else y)
    bound = (kernel or plain_kernel(schema, RBF())).bind(schema, X).guess(clues, None)[0]
    if kernel is None and schema.objects:
        bound = _as_one_table(bound, ColumnKinds.of(schema))
    doubt_kernel(bound, X)
    return bound.map_leaves(lambda leaf: leaf.having(learned={}))


def _as_one_table(kernel: Kernel, kinds: ColumnKinds) -> Kernel:
    """Each factor counted only its own columns, so that a lone category would outweigh any number."""

    def change(leaf: Leaf) -> Leaf:
        return stretched(leaf, np.sqrt((len(kinds.numbers) + len(kinds.labels)) / len(leaf.positions)))

    return kernel.map_leaves(lambda leaf: change(leaf) if isinstance(leaf, RBF | Categorical) else leaf)


def stretched(kernel: _Kernel, by: float) -> _Kernel:
    """With every leaf's length scale so many times as long."""
    return kernel.map_leaves(lambda leaf: leaf.having(lengthscale=by * vars(leaf)["lengthscale"]))


def finer(kernel: Kernel, rows: int) -> list[Kernel]:
    """Copies whose open length scales shrink in steps of 3, down to about the spacing of so many rows."""

    def is_open(leaf: Leaf) -> bool:
        asked = leaf.asked["lengthscale"] if isinstance(leaf, Scaled) else False
        return asked is None or (isinstance(asked, Learn) and asked.bounds is None)

    def shrunk(factor: float) -> Kernel:
        def change(leaf: Any) -> Leaf:
            return leaf.having(lengthscale=leaf.lengthscale / factor) if is_open(leaf) else leaf

        return kernel.map_leaves(change)

    width = min((len(leaf.positions) for leaf in kernel.leaves() if is_open(leaf)), default=np.inf)
    return [shrunk(3.0 ** (step + 1)) for step in range(round(np.log(rows) / np.log(3) / width))]


def doubt_kernel(kernel: Kernel, X: Array) -> None:
    """Warn of given values that are absurd for these points."""
    for doubt in kernel.doubts(X):
        warn(f"{doubt}. {KEPT}")


def free_origin(kernel: Kernel, schema: Schema, X: Array) -> Array:
    """What to subtract from X in a method that measures from the mean in the RKHS.

    Under `Linear` such a method ignores the origin, but one as far off as Unix times' rounds the data away. Other
    kernels may depend on it, so there the origin stays, and such a loss draws a warning.
    """
    if isinstance(kernel, Linear) and not schema.objects:
        return X.mean(axis=0)
    if not kernel.stationary and not schema.objects:
        matrix = kernel.gram(X[:: len(X) // 50 + 1]).dense()
        varying = matrix.diagonal().mean() - matrix.mean()
        if np.ptp(matrix) > 0 and abs(varying) < 1e-11 * matrix.diagonal().mean():
            warn(
                f"The points lie so far from the origin that rounding hides their differences under "
                f"{kernel.expression(4)}, so the result means little. Subtract each column's mean first."
            )
    return np.zeros(schema.width)
