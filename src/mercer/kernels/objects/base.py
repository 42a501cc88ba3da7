"""What the kernels on strings, samples and images share."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from mercer.engine.bags import Bags
from mercer.engine.gram import Gram
from mercer.engine.pairs import Diagonal, Pairs
from mercer.inputs import Array, Schema
from mercer.kernels.leaf import Leaf
from mercer.linalg.cholesky import semidefinite_root
from mercer.objects import objects_of

_LANDMARKS = 32


class ObjectKernel(Leaf):
    """A kernel on one column of objects, each of which it turns into a bag of items.

    With `normalize`, it is variance · c(x, y) / √(c(x, x) c(y, y)) for the subclass's comparison c. Objects with
    c(x, x) = 0, such as empty strings, are then like one another and unlike all the rest.
    """

    normalize: bool = True

    settings: ClassVar[tuple[str, ...]] = ("normalize",)

    @abstractmethod
    def bags(self, objects: list[Any]) -> Bags: ...

    @abstractmethod
    def compare(self, pairs: Pairs, slope: bool) -> tuple[Array, Any]:
        """c, and on request its derivative in the log of the one parameter that it has."""

    def bound_to(self, schema: Schema, X: Array) -> Self:
        self = super().bound_to(schema, X)
        if len(self.positions) > 1:
            labels = ", ".join(repr(schema.label(at)) for at in self.positions)
            raise ValueError(f"{type(self).__name__} acts on one column, not {labels}. Add a kernel for each column.")
        known = schema.objects[self.positions[0]]
        self.landmarks, self.memo = known.holding(np.sort(known.codes)[:_LANDMARKS]), known.memo
        return self

    def embed(self, X: Array) -> Any:
        codes = X[:, self.positions[0]]
        if (tabulated := self._tabulated()) is not None and np.isin(codes, self.memo.codes).all():
            return tabulated[np.searchsorted(self.memo.codes, codes)]
        return self._embedded(objects_of(codes))

    def _tabulated(self) -> Bags | None:
        """All the objects of a fit, if their matrix is kept. Then their last `sizes` are their rows in it."""
        memo = self.memo
        if not len(memo.codes) or self._learns_shape:
            return None
        unit, size = self.having(variance=1.0), 8 * len(memo.codes) ** 2
        if repr(unit) not in memo.tables and size <= memo.room:
            bags = self._embedded(objects_of(memo.codes))
            bags = replace(bags, sizes=np.column_stack([bags.sizes, np.arange(len(bags))]))
            memo.tables[repr(unit)], memo.room = (bags, Gram(unit, bags).dense()), memo.room - size
        return memo.tables.get(repr(unit), [None])[0]

    def _embedded(self, objects: list[Any]) -> Bags:
        bags = self.bags(objects)
        if not self.normalize:
            return bags
        own, slopes = self.compare(Diagonal(bags), self._learns_shape)
        safe = np.where(own > 0, own, np.inf)
        drifts = slopes / safe / 2 if self._learns_shape else np.zeros(own.shape)
        return replace(bags, sizes=np.vstack([safe**-0.5, own == 0, drifts]).T)

    @property
    def _learns_shape(self) -> bool:
        return any(name != "variance" for name in self.learned)

    def values(self, pairs: Pairs) -> Array:
        return self._scaled(pairs, False)[0]

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        values, slopes = self._scaled(pairs, self._learns_shape)
        return values, lambda _, weights: pairs.total(weights, slopes)

    def _scaled(self, pairs: Pairs, slope: bool) -> tuple[Array, Any]:
        (left, i), (right, j) = pairs.members_by_side()
        for bags, matrix in list(self.memo.tables.values()):
            if left.items is right.items is bags.items:
                rows, columns = left.sizes[:, -1].astype(np.intp), right.sizes[:, -1].astype(np.intp)
                return self.variance * matrix.take(rows[i] * len(matrix) + columns[j]), None
        values, slopes = self.compare(pairs, slope)
        if not self.normalize:
            return self.variance * values, self.variance * slopes if slope else None
        scale, blank, drift = left.sizes.T[:3, i]
        other_scale, other_blank, other_drift = right.sizes.T[:3, j]
        factors = self.variance * scale * other_scale
        slopes = factors * (slopes - values * (drift + other_drift)) if slope else None
        values *= factors
        if blank.any():
            values += self.variance * blank * other_blank
        return values, slopes

    def typical_value(self, selected: Array) -> float:
        sample = self._embedded(objects_of(selected[:: len(selected) // 64 + 1, 0]))
        return float(self.values(Diagonal(sample)).mean())

    def locate(self, X: Array) -> Array:
        """The projection onto a few of the objects that the kernel was bound to."""
        landmarks = np.zeros((len(self.landmarks.values), X.shape[1]))
        landmarks[:, self.positions[0]] = self.landmarks.codes
        matrix = self.gram(landmarks).dense()
        root, kept = semidefinite_root(matrix.copy(), 1e-8)
        return self.gram(X, landmarks[kept]) @ np.linalg.inv(root[kept]).T / np.sqrt(matrix.diagonal().mean() or 1.0)
