"""Integrals of a kernel over an interval, to high order in spite of the kink on its diagonal."""

from dataclasses import dataclass
from typing import Any, NoReturn, Self

import numpy as np
from numpy.polynomial.legendre import leggauss, legvander
from scipy.sparse import csr_array

from mercer.domains.base import Quadrature
from mercer.engine.pairs import Pairs, count
from mercer.engine.threads import spans
from mercer.inputs import Array
from mercer.kernels import Kernel

ORDER = 12
_NODES, _WEIGHTS = leggauss(ORDER)
# Times the Legendre polynomials at a point, the Lagrange ones over their Gauss weights.
_LAGRANGE = (legvander(_NODES, ORDER - 1) * (np.arange(ORDER) + 0.5)).T
_ROOTS, _ROOT_WEIGHTS = (leggauss(20) + np.array([[1], [0]])) / 2
# A rule on [0, 1] that crowds towards 0, where a fractional smoothness leaves a power of the distance.
_STEPS, _STEP_WEIGHTS = _ROOTS**2, 2 * _ROOTS * _ROOT_WEIGHTS


@dataclass(frozen=True)
class Panels:
    """A Gauss rule on each of `count` equal panels."""

    lower: float
    upper: float
    count: int

    @property
    def _half(self) -> float:
        return (self.upper - self.lower) / (2 * self.count)

    def quadrature(self) -> Quadrature:
        points = self.lower + self._half * (2 * np.arange(self.count)[:, None] + 1 + _NODES)
        return Quadrature(points.reshape(-1, 1), np.tile(self._half * _WEIGHTS, self.count))

    def corrections(self, kernel: Kernel, X: Array) -> csr_array:
        """What to add to k(X, nodes), so that it integrates the polynomial on a point's own panel from either side."""
        position = (X[:, 0] - self.lower) / self._half
        own = np.clip(position // 2, 0, self.count - 1)
        entries = np.empty((len(X), ORDER))
        for rows in spans(len(X), 2048):
            kink = np.clip(position[rows] - 2 * own[rows] - 1, -1, 1)[:, None, None]
            reach = np.array([[-1], [1]]) - kink
            split = (kink + reach * _STEPS).reshape(len(kink), -1)
            local = np.hstack([split, np.tile(_NODES, (len(kink), 1))])
            points = self.lower + self._half * (2 * own[rows, None] + 1 + local)
            values = kernel.values(_Matched(kernel.embed(X[rows]), kernel.embed(points.reshape(-1, 1))))
            weighted = values[:, :-ORDER] * (np.abs(reach) * _STEP_WEIGHTS).reshape(split.shape)
            moments = np.einsum("ij,ijk->ik", weighted, legvander(split, ORDER - 1))
            entries[rows] = moments @ _LAGRANGE - values[:, -ORDER:]
        entries[np.abs(position - self.count) > self.count * (1 + 1e-12)] = 0.0  # outside, there is no kink
        columns = ORDER * own.astype(int)[:, None] + np.arange(ORDER)
        return csr_array(
            (entries.ravel(), columns.ravel(), ORDER * np.arange(len(X) + 1)), (len(X), ORDER * self.count)
        )


@dataclass
class _Matched(Pairs):
    """Each point on the left, with a run of its own among those on the right."""

    left: Any
    right: Any

    def part(self, at: int) -> Self:
        return type(self)(self.left[at], self.right[at])

    def sides(self, coordinate: int) -> tuple[Array, Array]:
        return self.left[:, None, coordinate], self.right[:, coordinate].reshape(self.shape)

    def members_by_side(self) -> NoReturn:
        raise TypeError("The points of an interval are numbers, and no objects.")

    @property
    def shape(self) -> tuple[int, ...]:
        return count(self.left), count(self.right) // count(self.left)

    @property
    def width(self) -> int:
        return self.left.shape[1]
