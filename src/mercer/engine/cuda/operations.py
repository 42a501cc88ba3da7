"""The operations that the card takes over. Each goes a tile at a time, so only a dense factor grows with the rows."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import cupy
import numpy as np
from numba import cuda

from mercer.engine.cuda import loops
from mercer.engine.cuda.cholesky import CardCholesky
from mercer.engine.cuda.pairs import CardPairs, CardStacks, uploaded
from mercer.engine.gram import Gram, pulled
from mercer.engine.memory import total_memory
from mercer.engine.pairs import count, take
from mercer.engine.progress import tick
from mercer.engine.radial_sums import is_lone_formula
from mercer.engine.symmetric import SymmetricProduct
from mercer.engine.threads import spans
from mercer.inputs import Array

_FUSED_SIDE, _FUSED_WIDTH, _FUSED_VECTORS = 1 << 19, 24, 4
_BUSY_THREADS, _ARRAYS_PER_TASK = 1 << 19, 16
_MOST_REACH, _CPU_DENSE_SITES = 8, 6000


def has_card() -> bool:
    return bool(cuda.is_available())


def _card_memory() -> int:
    return cupy.cuda.runtime.memGetInfo()[1]


@dataclass(frozen=True)
class Cuda:
    side: int = 2048
    """Of a tile."""
    least_pairs: int = 2_000_000
    """Below this, the CPU is done before the card has started."""
    least_rank: int = 256
    """Below this, a product of tall matrices costs less than sending them."""

    @contextmanager
    def active(self) -> Iterator[None]:
        """CuPy's work must be on the stream that Numba launches on."""
        with cupy.cuda.Stream.null:
            yield

    def reach(self, kernel: Any) -> float:
        """As far as leaves room for a dense factor, on the card and in a fitted model that moves to the host."""
        room = 0.7 * min(_card_memory(), total_memory())
        return float(np.clip(np.sqrt(room / 16) / _CPU_DENSE_SITES, 1, _MOST_REACH)) if kernel.portable else 1

    def _takes(self, gram: Any) -> bool:
        return type(gram) is Gram and gram.kernel.portable and gram.shape[0] * gram.shape[1] >= self.least_pairs

    def _tiles(self, gram: Gram, lower: bool = False) -> Iterator[tuple[slice, slice, CardPairs]]:
        """Each has about `side`² pairs. With `lower`, those above the diagonal are left out."""
        height, width = (self.side * max(self.side // across, 1) for across in gram.shape[::-1])
        for rows in spans(gram.shape[0], min(height, 1 << 20)):
            tick()
            for columns in spans(rows.stop if lower else gram.shape[1], width):
                yield rows, columns, CardPairs.tile(take(gram.left, rows), take(gram.right, columns))

    def product(self, gram: Gram, vectors: Array) -> Array | None:
        if not self._takes(gram):
            return None
        columns = vectors.reshape(len(vectors), -1)
        return self._product(gram.kernel, gram.left, gram.right, columns).reshape(gram.shape[0], *vectors.shape[1:])

    def symmetric_product(self, product: SymmetricProduct, vectors: Array) -> Array | None:
        return self.product(Gram(product.kernel, product.points), vectors)

    def _product(self, kernel: Any, left: Any, right: Any, vectors: Array) -> Array:
        if getattr(kernel, "operation", None) is np.add:
            return np.sum([self._product(*one, vectors) for one in zip(kernel.parts, left, right, strict=True)], axis=0)
        out = np.zeros((count(left), vectors.shape[1]))
        if is_lone_formula(kernel) and left.shape[1] <= _FUSED_WIDTH and vectors.shape[1] <= _FUSED_VECTORS:
            for total, vector in zip(out.T, vectors.T, strict=True):
                _add_radial_sums(kernel.formula, left, right, kernel.variance * vector, total)
            return out
        for rows, columns, tile in self._tiles(Gram(kernel, left, right)):
            out[rows] += cupy.asnumpy(kernel.values(tile) @ uploaded(vectors[columns]))
        return out

    def pullback(self, gram: Gram, weights: Callable[[slice, slice], Any]) -> Any:
        if not self._takes(gram):
            return None
        return sum(
            (2 if gram.symmetric and rows != columns else 1)
            * pulled(gram.kernel.linearize(tile)[1], uploaded(weights(rows, columns))).sum(axis=1)
            for rows, columns, tile in self._tiles(gram, lower=gram.symmetric)
        )

    def derivative_products(self, gram: Gram, vector: Array) -> Array | None:
        if not self._takes(gram):
            return None
        strips: dict[int, Any] = {}
        for rows, columns, tile in self._tiles(gram):
            weights = cupy.broadcast_to(uploaded(vector[rows, None]), tile.shape)
            strips[columns.start] = strips.get(columns.start, 0.0) + pulled(gram.kernel.linearize(tile)[1], weights)
        return np.hstack(list(strips.values()))

    def factorise(self, gram: Any, noise: Array) -> CardCholesky | None:
        """A kernel that must stay on the host still has its matrix factorised here."""
        if len(noise) ** 2 < self.least_pairs:
            return None
        needed = 8 * len(noise) * (len(noise) + 6 * self.side)
        if needed > (room := _card_memory()):
            raise MemoryError(
                f"The dense solver on {len(noise):,} distinct rows needs {needed / 1e9:,.1f} GB, and this GPU has "
                f'{room / 1e9:.1f} GB. Use solver="auto" or solvers.Vecchia(), whose memory is linear in the rows.'
            )
        matrix = None if self._takes(gram) else gram.dense()

        def entries(rows: slice, columns: slice) -> Any:
            if matrix is not None:
                return uploaded(matrix[rows, columns])
            return gram.kernel.values(CardPairs.tile(take(gram.left, rows), take(gram.left, columns)))

        return CardCholesky(entries, noise, self.side, resident=matrix is None)

    def stacks(self, kernel: Any, points: Any, members: Array, noise: Array, features: Array | None) -> Any:
        # A thread takes a whole block, so a few large ones would leave the card idle.
        few = members.size * members.shape[1] < self.least_pairs or len(members) < 4 * members.shape[1]
        if few or not kernel.portable:
            return None
        share = _card_memory() // (8 * _ARRAYS_PER_TASK * (os.cpu_count() or 1))  # each thread may have a task here
        return CardStacks(points, members, noise, features, min(8 * self.side**2, share))

    def features(self, cross: Gram, inverse: Array, width: int) -> Array | None:
        if len(inverse) < self.least_rank:
            return None
        return self.product(cross, np.pad(inverse.T, ((0, 0), (0, width - len(inverse)))))

    def inner_products(self, left: Array, right: Array) -> Array | None:
        if min(left.shape[1], right.shape[1]) < self.least_rank:
            return None
        total = cupy.zeros((left.shape[1], right.shape[1]))
        for rows in spans(len(left), 4 * self.side):
            some = uploaded(left[rows])
            total += some.T @ (some if right is left else uploaded(right[rows]))
        return cupy.asnumpy(total)

    def tall_product(self, tall: Array, right: Array) -> Array | None:
        if min(right.shape) < self.least_rank:
            return None
        out, factor = np.empty((len(tall), right.shape[1])), uploaded(right)
        for rows in spans(len(tall), 4 * self.side):
            out[rows] = cupy.asnumpy(uploaded(tall[rows]) @ factor)
        return out


def _add_radial_sums(formula: Any, left: Array, right: Array, weights: Array, out: Array) -> None:
    """In one loop from the points to the sums, in the points' precision."""
    real: Any = left.dtype.type
    size = np.abs(weights).max() + 1e-300  # which keeps any units within single precision
    loop = loops.radial_sums(formula, left.shape[1], real)
    for columns in spans(len(right), _FUSED_SIDE):
        terms = cupy.asarray(np.column_stack([right[columns], (weights[columns] / size).astype(real)]), order="C")
        for rows in spans(len(left), _FUSED_SIDE):
            tick()
            points = cupy.asarray(left[rows], order="C")
            lanes = -(-len(points) // loops.HELD)
            layers = min(_BUSY_THREADS // lanes + 1, -(-len(terms) // loops.THREADS))
            sums = cupy.empty((layers, len(points)))
            loops.launch(loop, lanes, layers, points, terms, sums)
            out[rows] += size * cupy.asnumpy(sums.sum(axis=0))
