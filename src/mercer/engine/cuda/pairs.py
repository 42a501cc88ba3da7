"""Batches of pairs on the card. Kernels walk them as they do any other, and sums by lane come back to the host."""

import copy
from typing import Any, Self

import cupy
import numpy as np

from mercer.engine.cuda import loops
from mercer.engine.formulas import Formula
from mercer.engine.pairs import Pairs, count
from mercer.inputs import Array


def uploaded(points: Any) -> Any:
    """Embedded points on the card, in double precision."""
    return tuple(map(uploaded, points)) if isinstance(points, tuple) else cupy.asarray(points, float, order="C")


def _over(loop: Any, batch: Any, *arguments: Any) -> None:
    loops.launch(loop, batch.shape[1], -(-len(batch) // loops.RUN), *arguments)


class CardPairs(Pairs):
    """The pairs of `left[ones]` and `right[others]`, for matrices of indices that broadcast against each other."""

    def __init__(self, left: Any, right: Any, ones: Any, others: Any) -> None:
        self.left, self.right, self._ones, self._others = left, right, ones, others

    @classmethod
    def tile(cls, left: Any, right: Any) -> Self:
        rows, columns = (cupy.arange(count(points), dtype=np.int32) for points in (left, right))
        return cls(uploaded(left), uploaded(right), rows.reshape(-1, 1), columns.reshape(1, -1))

    def part(self, at: int) -> Self:
        part = copy.copy(self)
        part.left, part.right = self.left[at], self.right[at]
        return part

    def sides(self, coordinate: int) -> tuple[Any, Any]:
        return self.left[:, coordinate][self._ones], self.right[:, coordinate][self._others]

    def members_by_side(self) -> tuple[tuple[Any, Any], tuple[Any, Any]]:
        return (self.left, self._ones), (self.right, self._others)

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self._ones), self._others.shape[1]

    @property
    def width(self) -> int:
        return self.left.shape[1]

    @property
    def _operands(self) -> tuple[Any, ...]:
        return self.left, self.right, self._ones, self._others

    def full(self, value: float) -> Any:
        return cupy.full(self.shape, value, float)

    def squared_distances(self, first: int | None = None) -> Any:
        out = cupy.empty(self.shape)
        _over(loops.squared_distances, out, *self._operands, first or self.width, out)
        return out

    @staticmethod
    def values(formula: Formula, r2: Any, scale: float) -> Any:
        _over(loops.profiles(formula), r2, r2, float(scale), cupy.empty((1, 1)), False)
        return r2

    @staticmethod
    def values_and_slopes(formula: Formula, r2: Any, scale: float) -> tuple[Any, Any]:
        slopes = cupy.empty(r2.shape)
        _over(loops.profiles(formula), r2, r2, float(scale), slopes, True)
        return r2, slopes

    def total(self, weights: Any, factors: Any) -> Array:
        return cupy.asnumpy((weights * factors).sum(axis=0))[None]

    def moments(self, weights: Any, factors: Any, entries: Array) -> Array:
        out = cupy.empty((-(-len(weights) // loops.RUN), len(entries), weights.shape[1]))
        _over(loops.moments, weights, *self._operands, weights, factors, cupy.asarray(entries, order="C"), out)
        return cupy.asnumpy(out.sum(axis=0))


class CardBlocks(CardPairs):
    """The card's `Blocks`, all in one group of lanes."""

    def __init__(self, points: Any, members: Array) -> None:
        self.members, self.in_lanes = members, cupy.ascontiguousarray(cupy.asarray(members).T)
        self.rows, self.columns = map(cupy.asarray, np.tril_indices(members.shape[1]))
        super().__init__(points, points, self.in_lanes[self.rows], self.in_lanes[self.columns])

    def to_lanes(self, vectors: Array) -> Any:
        return cupy.array(cupy.asarray(vectors).T, order="C")

    def from_lanes(self, vectors: Any) -> Array:
        return cupy.asnumpy(vectors.T)

    def outer(self, left: Any, right: Any) -> Any:
        both = left[self.rows] * right[self.columns] + right[self.rows] * left[self.columns]
        return both / (1 + (self.rows == self.columns))[:, None]


class CardBlockCholesky:
    """The card's `BlockCholesky`. It overwrites the values."""

    def __init__(self, blocks: CardBlocks, values: Any, noise: Any) -> None:
        members = blocks.in_lanes
        on_diagonal = noise[members]
        on_diagonal[:-1] = cupy.where(members[:-1] == members[-1], np.inf, on_diagonal[:-1])
        self._factors, self.contrasts = values, cupy.empty(members.shape)
        loops.launch(loops.factorise, values.shape[1], 1, values, on_diagonal, self.contrasts)
        self.variances = cupy.asnumpy(values[-1])
        if not np.isfinite(self.variances).all():
            raise np.linalg.LinAlgError("The covariance of some neighbours is not positive definite.")

    def solve(self, vectors: Any) -> Any:
        loops.launch(loops.solve, vectors.shape[1], 1, self._factors, vectors)
        return vectors


class CardStacks:
    """The card's `Stacks`. The blocks of a task take about `numbers` in each of their arrays."""

    def __init__(self, points: Any, members: Array, noise: Array, features: Array | None, numbers: int) -> None:
        self._points, self._members, self._noise = uploaded(points), members, uploaded(noise)
        self._features = None if features is None else uploaded(features)
        size = members.shape[1]
        self.at_once = max(numbers // (size * (size + (0 if features is None else features.shape[1] // 4))), 1)

    def blocks(self, rows: slice) -> CardBlocks:
        return CardBlocks(self._points, self._members[rows])

    def subtract_features(self, blocks: CardBlocks, values: Any) -> None:
        assert self._features is not None
        gathered = self._features[blocks.in_lanes.T]
        values -= (gathered @ gathered.transpose(0, 2, 1))[:, blocks.rows, blocks.columns].T

    def factorise(self, blocks: CardBlocks, values: Any, overwrite: bool) -> CardBlockCholesky:
        return CardBlockCholesky(blocks, values if overwrite else values.copy(), self._noise)
