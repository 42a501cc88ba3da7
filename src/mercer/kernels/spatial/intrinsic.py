"""Intrinsic kernels: generalised covariances, which say nothing of a field's level, or of its tilt either."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, Self

import numpy as np

from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Schema
from mercer.kernels.algebra import Product, Sum
from mercer.kernels.base import Kernel
from mercer.kernels.given import check_positive
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.scales import column_scales

_STEEPEST = 1.99


class _Intrinsic(Leaf):
    """A function φ of distance, made positive definite without changing what it says of contrasts.

    The field less its polynomial through a few anchors has the covariance φ(x, y) − p(x)·q(y) − q(x)·p(y), where p is
    the anchors' Lagrange basis, and q(x) = φ(x, anchors) − ½ φ(anchors, anchors) p(x). Independent values at the
    anchors are added to that. Under a trend that spans p, no prediction depends on where the anchors are.

    They lie within `radius` of `center`. A fit takes both from the data, and otherwise they are 1 and 0.
    """

    radius: float | None = None
    center: Any = None

    settings = ("center", "radius")
    locations = ("center",)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.radius is not None:
            check_positive(self.radius, f"The radius of {type(self).__name__}")

    @property
    @abstractmethod
    def degree(self) -> float:
        """The power of distance by which φ grows."""

    @abstractmethod
    def _profiles(self, r2: Array) -> list[Array]:
        """φ at squared distances in radii and, if its shape is being learned, its derivative in the log of that."""

    @abstractmethod
    def _slope(self, r2: Array) -> Array:
        """The derivative of φ in the squared distance, or anything finite at 0."""

    @abstractmethod
    def _anchors(self, points: Array) -> tuple[Array, Array]:
        """The anchors, and their Lagrange basis at these points, all in radii from the center."""

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        points = self.select(clues.X)
        varies = np.ptp(points, axis=0) > 0
        radius = self.radius or float(np.linalg.norm(column_scales(points)[0][varies])) or 1.0
        center = np.median(points, axis=0) if self.center is None else self.center
        return Leaf.guess(self.having(center=center, radius=radius), clues, amplitude)

    def typical_value(self, selected: Array) -> float:
        return self.variance * (self.radius or 1.0) ** self.degree

    def locate(self, X: Array) -> Array:
        return (self.select(X) - (0.0 if self.center is None else self.center)) / (self.radius or 1.0)

    def embed(self, X: Array) -> Array:
        """The coordinates, p, and then q for each of the profiles."""
        points = self.locate(X)
        anchors, basis = self._anchors(points)
        across, within = (self._profiles(np.sum((one[:, None] - anchors) ** 2, axis=2)) for one in (points, anchors))
        within[0] = within[0] + np.eye(len(anchors))
        return np.hstack([points, basis, *(far - basis @ near / 2 for far, near in zip(across, within, strict=True))])

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        width, size = len(self.positions), self.typical_value(np.empty(0))
        profiles = self._profiles(pairs.squared_distances(width))
        count = (pairs.width - width) // (len(profiles) + 1)

        def anchored(which: int) -> Array:
            total = profiles[which]
            for at in range(width, width + count):
                (p_left, p_right), (q_left, q_right) = pairs.sides(at), pairs.sides(at + (which + 1) * count)
                total -= p_left * q_right + q_left * p_right
            return size * total

        values = anchored(0)
        slopes = anchored(1) + self.degree * np.log(self.radius or 1.0) * values if profiles[1:] else values
        return values, lambda name, weights: pairs.total(weights, slopes)

    @property
    def derivative_order(self) -> float:
        """Where φ has no kink at 0, fits have slopes. The field itself has none."""
        return 0.5 if self.degree > 1 else 0

    def tangents(self, X: Array, directions: Array) -> Array:
        """Of the coordinates, p, and the first q."""
        points, moves = self.locate(X), self.select(directions) / (self.radius or 1.0)
        anchors, at_center = self._anchors(0 * moves)
        basis, offsets = self._anchors(moves)[1] - at_center, points[:, None] - anchors
        far = 2 * self._slope(np.sum(offsets**2, axis=2)) * np.sum(offsets * moves[:, None], axis=2)
        near = self._profiles(np.sum((anchors[:, None] - anchors) ** 2, axis=2))[0] + np.eye(len(anchors))
        return np.hstack([moves, basis, far - basis @ near / 2])

    def slope_along(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        width, (moving, still) = len(self.positions), (0, 1) if left else (1, 0)
        count, total = (tangents.width - width) // 2, np.zeros(pairs.shape)
        if left and right:  # only asked in other columns, or by a product rule that has no use for it
            return total
        for c in range(width):
            total += pairs.differences(c) * tangents.sides(c)[moving]
        total *= (2 if left else -2) * self._slope(pairs.squared_distances(width))
        for p in range(width, width + count):
            for a, b in (p, p + count), (p + count, p):
                total -= tangents.sides(a)[moving] * pairs.sides(b)[still]
        return self.typical_value(np.empty(0)) * total


class PowerVariogram(_Intrinsic):
    """The field with the variogram γ(h) = variance · |h|^exponent, which has no sill: fractional Brownian motion.

    `exponent` lies between 0 and 2, and 1 gives the linear variogram. The kernel is γ(x − center) + γ(y − center) −
    γ(x − y) + γ(radius). With a constant trend or an intercept, predictions depend on γ alone.
    """

    exponent: Value = None

    def check(self, name: str, value: Any) -> None:
        super().check(name, value)
        if name == "exponent" and value >= 2:
            raise ValueError(f"The exponent of PowerVariogram must be below 2, not {value}. ThinPlate() is smoother.")

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        kernel, free = super().guess(clues, amplitude)
        return kernel, [
            replace(one, upper=np.minimum(one.upper, max(_STEEPEST, one.start))) if name == "exponent" else one
            for name, one in zip(kernel.learned, free, strict=True)
        ]

    def first_guess(self, name: str, clues: Clues) -> Free:
        return Free(1.0, 0.05, _STEEPEST)

    @property
    def degree(self) -> float:
        return self.exponent

    @property
    def has_variogram(self) -> bool:
        return True

    def _profiles(self, r2: Array) -> list[Array]:
        if "exponent" not in self.learned:
            return [-(r2 ** (self.exponent / 2))]
        logs = self.exponent * _log_distance(r2)
        values = np.where(r2 > 0, -np.exp(logs), 0.0)
        return [values, logs * values]

    def _slope(self, r2: Array) -> Array:
        return -self.exponent / 2 * np.exp((self.exponent - 2) * _log_distance(r2))

    def _anchors(self, points: Array) -> tuple[Array, Array]:
        return np.zeros((1, points.shape[1])), np.ones((len(points), 1))


class ThinPlate(_Intrinsic):
    """The thin-plate spline, with the generalised covariance variance · r² log r for the distance r.

    In the plane, its fits bend least for their error. `GPRegressor` and `KernelRidge` extend a constant trend or an
    intercept to a plane in its columns, which is not penalised.
    """

    @property
    def degree(self) -> float:
        return 2.0

    def _profiles(self, r2: Array) -> list[Array]:
        return [r2 * _log_distance(r2)]

    def _slope(self, r2: Array) -> Array:
        return _log_distance(r2) + 0.5

    def _anchors(self, points: Array) -> tuple[Array, Array]:
        """The corners of a simplex around the center."""
        width = points.shape[1]
        shares = points + 1 / (width + 1)
        return np.eye(width + 1, width) - 1 / (width + 1), np.column_stack([shares, 1 - shares.sum(axis=1)])


def _log_distance(r2: Array) -> Array:
    return np.log(np.maximum(r2, np.finfo(r2.dtype).tiny)) / 2


def drift_columns(kernel: Kernel | None, schema: Schema) -> list[int]:
    """Those in which a model's trend must be linear, since the kernel has no opinion of the slopes."""
    if isinstance(kernel, Sum | Product):
        return [at for part in kernel.parts for at in drift_columns(part, schema)]
    return kernel.chosen_columns(schema) if isinstance(kernel, ThinPlate) else []
