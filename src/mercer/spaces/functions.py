"""Functions as objects: they can be called, added and scaled, and kernel expansions have exact inner products."""

from collections.abc import Callable, Sequence
from numbers import Real
from typing import Any, TypeAlias

import numpy as np

from mercer.inputs import Array, Schema, as_points
from mercer.kernels import Kernel

Rule: TypeAlias = Callable[[Array], Array]
"""Values from a float array of (points, columns)."""


class Expansion:
    """f(x) = offset(x) + Σⱼ weightsⱼ k(x, pointsⱼ).

    Parameters
    ----------
    kernel : bound to `schema`, the columns that f takes.
    weights : (points,), or (points, targets) for several functions at once, of which `f[t]` is one.
    offset : a trend or intercept. It counts in values, gradients and integrals, but not in norms or inner products.
    evaluate : a faster route to the sum over the points, without the offset.
    """

    __array_ufunc__ = None  # so that a NumPy number times a function reaches __rmul__

    def __init__(
        self,
        kernel: Kernel,
        schema: Schema,
        points: Array,
        weights: Array,
        offset: Rule | None = None,
        evaluate: Rule | None = None,
    ) -> None:
        self.kernel, self.schema, self.points, self.weights = kernel, schema, points, weights
        self.offset, self.evaluate = offset, evaluate

    def __call__(self, X: Any) -> Array:
        return self.at(as_points(X, self.schema, "the function")[0])

    def at(self, X: Array) -> Array:
        """The values at points that are already a float array."""
        values = self.evaluate(X) if self.evaluate else self.kernel.gram(X, self.points) @ self.weights
        values = values.reshape(len(X), *self.weights.shape[1:])
        return values + self.offset(X) if self.offset else values

    def inner(self, other: "Expansion") -> Any:
        """⟨f, g⟩ in the kernel's RKHS: one number for each target."""
        return np.sum(self.weights * (self.kernel.gram(self.points, other.points) @ other.weights), axis=0)

    def norm(self) -> Any:
        return np.sqrt(np.maximum(self.inner(self), 0.0))

    def __add__(self, other: "Expansion") -> "Expansion":
        return combine([1.0, 1.0], [self, other])

    def __sub__(self, other: "Expansion") -> "Expansion":
        return combine([1.0, -1.0], [self, other])

    def __mul__(self, scale: float) -> "Expansion":
        return combine([scale], [self]) if isinstance(scale, Real) else NotImplemented

    __rmul__ = __mul__


def combine(scales: Sequence[float], functions: Sequence[Expansion]) -> Expansion:
    """Σ scaleᵢ fᵢ."""
    first, terms = functions[0], list(zip(scales, functions, strict=True))
    for other in functions:
        if other.kernel != first.kernel:
            raise ValueError(f"These functions lie in different spaces: RKHS({first.kernel}) and RKHS({other.kernel}).")
    offsets = [(scale, f.offset) for scale, f in terms if f.offset]
    return Expansion(
        first.kernel,
        first.schema,
        np.concatenate([f.points for f in functions]),
        np.concatenate([scale * f.weights for scale, f in terms]),
        (lambda X: np.sum([scale * offset(X) for scale, offset in offsets], axis=0)) if offsets else None,
    )
