"""Functionals as a kernel sees them: finite sums of values and derivatives at points."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import sparse

from mercer.domains.base import Rule
from mercer.engine.gram import Gram
from mercer.engine.pairs import take
from mercer.engine.threads import spans
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.spaces.derivatives import derivative_gram
from mercer.spaces.differences import differences, step_along
from mercer.spaces.functions import Expansion


@dataclass(frozen=True)
class Atoms:
    """`matrix` times the values at `points`, or the derivatives there along any rows of `directions` that are not
    zero. Each row of the matrix is one functional, and `shape` arranges them."""

    points: Array
    directions: Array | None
    entries: tuple[Array, Array, Array]
    shape: tuple[int, ...]

    @staticmethod
    def of(points: Array, directions: Array | None = None, matrix: Any = None, shape: Any = None) -> "Atoms":
        """By default, each point is a functional of its own."""
        matrix = sparse.csr_array(sparse.eye_array(len(points)) if matrix is None else matrix)
        directions = directions if directions is not None and directions.any() else None
        entries = matrix.data, matrix.indices, matrix.indptr
        return Atoms(points, directions, entries, matrix.shape[:1] if shape is None else shape)

    @staticmethod
    def joined(parts: Sequence["Atoms"], matrix: Any = None, shape: Any = None) -> "Atoms":
        """All their atoms. By default, the functionals follow one another."""
        matrix = sparse.block_diag([part.matrix for part in parts]) if matrix is None else matrix
        directions = np.concatenate([np.zeros(p.points.shape) if p.directions is None else p.directions for p in parts])
        return Atoms.of(np.concatenate([part.points for part in parts]), directions, matrix, shape)

    def __len__(self) -> int:
        return len(self.entries[2]) - 1

    @property
    def matrix(self) -> sparse.csr_array:
        return sparse.csr_array(self.entries, shape=(len(self), len(self.points)))

    @property
    def pointwise(self) -> bool:
        """Whether each functional is just its own atom."""
        weights, atoms, starts = self.entries
        count = np.arange(len(self.points) + 1)
        return np.array_equal(starts, count) and np.array_equal(atoms, count[:-1]) and bool(np.all(weights == 1))

    def arranged(self, values: Array) -> Any:
        """A row for each functional, in their shape."""
        return values.reshape(self.shape + values.shape[1:])[()]

    def subset(self, rows: Array | slice) -> "Atoms":
        matrix = self.matrix[rows]
        used, places = np.unique(matrix.indices, return_inverse=True)
        matrix = sparse.csr_array((matrix.data, places, matrix.indptr), shape=(matrix.shape[0], len(used)))
        return Atoms.of(self.points[used], None if self.directions is None else self.directions[used], matrix)

    def apply(self, f: Expansion) -> Array:
        if self.directions is None:
            return self.matrix @ f.at(self.points)
        values = self.matrix @ (f.gram(self.points, self.directions) @ f.weights)
        return values + self.apply_to_trend(f.offset_at, f.points) if f.offset else values

    def apply_to_trend(self, trend: Rule, data: Array) -> Array:
        """For a function that varies slowly over the extent of `data`."""
        values = trend(self.points)
        if self.directions is not None:
            values = (values.T * ~self.directions.any(axis=1)).T
            for column in np.flatnonzero(self.directions.any(axis=0)).tolist():
                slopes = differences(trend, self.points, column, step_along(data, column))
                values += (slopes.T * self.directions[:, column]).T
        return self.matrix @ values

    def covariances(self, kernel: Kernel, other: "Atoms") -> Array:
        """Between these functionals of a process and the others, which are their representers' inner products."""
        gram = derivative_gram(kernel, self.points, self.directions, other.points, other.directions)
        if self.pointwise and other.pointwise:
            return (Gram(gram.kernel, gram.left) if other is self else gram).dense()
        out, by_atom = np.zeros((len(self), len(other))), self.matrix.T.tocsr()
        mixing = None if other.pointwise else other.matrix
        for some in spans(len(self.points), max(2**21 // (len(other.points) + 1), 16)):
            block = Gram(gram.kernel, gram.right, take(gram.left, some)).dense()
            users = np.unique(by_atom[some].indices)
            out[users] += ((block if mixing is None else mixing @ block) @ by_atom[some][:, users].toarray()).T
        return out

    def variances(self, kernel: Kernel) -> Array:
        if self.pointwise:
            return derivative_gram(kernel, self.points, self.directions, self.points[:0], None).diagonal()
        # Functionals with few atoms go many at a time.
        batches = spans(len(self), max(256 * len(self) // (len(self.entries[0]) + 1), 1))
        each = (self.subset(rows) for rows in batches)
        return np.concatenate([[], *(some.covariances(kernel, some).diagonal() for some in each)])
