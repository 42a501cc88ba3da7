"""Covariances between the values and the directional derivatives of a process."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from mercer.engine.gram import Gram
from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Schema
from mercer.kernels.algebra import Sum, Wrapper
from mercer.kernels.base import Kernel
from mercer.kernels.radial import Radial


class Differentiated(Wrapper):
    """A bound kernel on points that each carry a direction, as `directed` joins them, and stand for the derivative
    along it. A direction of zeros stands for the value. Solvers can factorise and predict with it, but not learn."""

    def embed(self, X: Array) -> tuple[Any, ...]:
        points, directions = np.hsplit(X, 2)
        return self.base.embed(points), self.base.tangents(points, directions), 1.0 * directions.any(1, keepdims=True)

    def values(self, pairs: Pairs) -> Array:
        points, tangents = pairs.part(0), pairs.part(1)
        on_left, on_right = (kinds != 0 for kinds in pairs.part(2).sides(0))
        first, *others = [(left, right) for left in _present(on_left) for right in _present(on_right)]
        out = self.base.input_derivative(points, tangents, *first)
        for left, right in others:
            values = self.base.input_derivative(points, tangents, left, right)
            np.copyto(out, values, where=(on_left == left) & (on_right == right))
        return out

    def locate(self, X: Array) -> Array:
        return self.base.locate(np.hsplit(X, 2)[0])

    @property
    def stationary(self) -> bool:
        return False

    def arguments(self) -> dict[str, Any]:
        return {"base": self.base}

    def linearize(self, *_: Any, **__: Any) -> NoReturn:
        raise TypeError("The parameters of a differentiated kernel are those of its base, and are learned there.")

    guess = linearize


def _present(kinds: Array) -> list[bool]:
    """Which of False (a value) and True (a derivative) occur. An empty batch counts as values."""
    return [False] if not kinds.any() else [True] if kinds.all() else [False, True]


def directed(X: Array, directions: Array | None) -> Array:
    return np.hstack([X, np.zeros(X.shape) if directions is None else directions])


def derivative_gram(kernel: Kernel, X: Array, along_X: Array | None, Y: Array, along_Y: Array | None) -> Gram:
    if along_X is None and along_Y is None:
        return kernel.gram(X, Y)
    return Differentiated(kernel).gram(directed(X, along_X), directed(Y, along_Y))


@dataclass(frozen=True)
class _Slopes:
    """The derivative of a radial kernel's profile in r², on pairs."""

    radial: Radial
    portable = False

    def values(self, pairs: Pairs) -> Array:
        return self.radial.slope_at(pairs, pairs.squared_distances())


def radial_gradient(kernel: Kernel, X: Array, points: Array, weights: Array) -> Array | None:
    """Of Σ weightⱼ k(x, pointⱼ) as (rows, columns, ...), if k is a sum of radial kernels with formulas.

    For those, all columns share one pass over the pairs: Σ w g′ (x − y) is x Σ w g′ − Σ w y g′.
    """
    parts: Any = kernel.parts if isinstance(kernel, Sum) else [kernel]
    if not len(points) or not all(isinstance(part, Radial) and part.formula for part in parts):
        return None
    by_target = weights.reshape(len(points), 1, -1)
    out = np.zeros((*X.shape, by_target.shape[2]))
    for part in parts:
        left, right = part.embed(X), part.embed(points)
        loads = np.pad(right, ((0, 0), (1, 0)), constant_values=1.0)[:, :, None] * by_target
        slopes: Any = _Slopes(part)
        sums = (Gram(slopes, left, right) @ loads.reshape(len(points), -1)).reshape(len(X), *loads.shape[1:])
        whitened = left[:, :, None] * sums[:, :1] - sums[:, 1:]
        out += 2 * part.variance * (part.whitening @ np.eye(X.shape[1])[part.positions]).T @ whitened
    return out.reshape(*X.shape, *weights.shape[1:])


def require_smooth(kernel: Kernel, schema: Schema, column: int, order: float = 1) -> None:
    """A derivative as a functional needs a `smoothness` of 1. The slope of one sum of kernels needs only a half."""
    if (smoothness := kernel.smoothness(column)) < order:
        remedy = "a fit's own slope with function_.gradient" if smoothness else "a difference between two points"
        raise ValueError(
            f"The derivative in {schema.label(column)!r} is unbounded in RKHS({kernel.expression(4)}): the kernel is "
            "so rough that functions of small norm have slopes of any size. Use a smoother one, such as "
            f"Matern(nu=1.5), or take {remedy}."
        )
