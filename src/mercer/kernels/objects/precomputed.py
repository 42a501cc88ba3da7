"""A kernel that is given as its matrix."""

from dataclasses import field
from typing import Any, Self

import numpy as np

from mercer.engine.pairs import Pairs
from mercer.engine.threads import spans
from mercer.inputs import KINDS, Array, Schema, as_points, one_each
from mercer.kernels.leaf import Leaf
from mercer.linalg.cholesky import semidefinite_root
from mercer.linalg.pivoting import random_pivots

_COORDINATES = 32  # of an item, in the search for neighbours


class Precomputed(Leaf):
    """k(i, j) = variance · matrix[i, j], where one column of X says which row each point has.

    The matrix covers the points to predict as well as those to fit, so splits and searches need no special care.

    Parameters
    ----------
    matrix : symmetric and positive semidefinite. `check_kernel` tests the latter.
    items : what stands in X for each row: names, numbers or any objects. By default a frame's index, or 0, 1, 2, ….
    """

    items: Any = None
    matrix: Any = field(kw_only=False)

    settings = ("items", "matrix")
    takes = KINDS
    discrete = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.items is None and hasattr(self.matrix, "iloc"):
            self.items = self.matrix.index
        if self.items is not None:
            self.items = list(self.items.to_numpy() if hasattr(self.items, "to_numpy") else self.items)
        self.matrix = matrix = np.asarray(self.matrix, float)
        if matrix.ndim != 2 or not 0 < len(matrix) == matrix.shape[1] or not np.isfinite(matrix).all():
            raise ValueError(
                f"Precomputed needs a square matrix of finite numbers, between all points that will be fitted or "
                f"predicted. This one has the shape {matrix.shape}."
            )
        gap = max(np.abs(matrix[rows] - matrix[:, rows].T).max() for rows in spans(len(matrix), 256))
        if gap > 1e-6 * np.abs(matrix.diagonal()).max() or matrix.diagonal().min() < 0 or not matrix.trace():
            raise ValueError("Precomputed needs a symmetric matrix of similarities with a positive diagonal.")
        if self.items is not None and len(self.items) != len(matrix):
            raise ValueError(f"Precomputed has {len(self.items)} items for a matrix of {len(matrix)} rows.")
        self._places: list[Array] = []  # filled on first use, and shared by all copies

    def bound_to(self, schema: Schema, X: Array) -> Self:
        self = super().bound_to(schema, X)
        if len(self.positions) != 1:
            raise ValueError(
                f"Precomputed acts on one column that says which row of its matrix each point has, not on "
                f"{len(self.positions)}. Pass X = np.arange(n)[:, None], or choose the column with columns=."
            )
        (at,) = self.positions
        if at in schema.objects and self.items is None:
            raise ValueError(f"X holds {schema.kind(at)}, so Precomputed needs items=, with one for each of its rows.")
        self._own = Schema(None, (schema.dates[at],), {0: schema.objects[at]} if at in schema.objects else {})
        items = np.arange(len(self.matrix)) if self.items is None else self.items
        keys = as_points(one_each(items) if self._own.objects else np.array(items)[:, None], self._own)[0][:, 0]
        self._order = np.argsort(keys)
        self._keys = keys[self._order]
        if (np.diff(self._keys) == 0).any():
            raise ValueError("The items of Precomputed must all differ.")
        return self

    def _rows(self, selected: Array) -> Array:
        places = np.minimum(np.searchsorted(self._keys, selected[:, 0]), len(self._keys) - 1)
        if (unknown := self._keys[places] != selected[:, 0]).any():
            has = f"rows 0 to {len(self.matrix) - 1}" if self.items is None else "a row for each of its items"
            raise ValueError(
                f"Precomputed has {has}, but X holds {self._own.table(selected[unknown]).ravel().tolist()[0]!r:.60}. "
                "The matrix must cover the points to predict too."
            )
        return self._order[places]

    def embed(self, X: Array) -> Array:
        return self._rows(self.select(X)).astype(float)[:, None]

    def derivatives(self, pairs: Pairs) -> tuple[Array, Any]:
        rows, columns = (side.astype(np.intp) for side in pairs.sides(0))
        return self.variance * self.matrix[rows, columns], None

    def typical_value(self, selected: Array) -> float:
        return self.variance * float(self.matrix.diagonal()[self._rows(selected)].mean())

    def locate(self, X: Array) -> Array:
        """The first columns of a pivoted Cholesky factor."""
        if not self._places:
            matrix, rng = self.matrix, np.random.default_rng(0)
            pivots = random_pivots(lambda rows, at: matrix[:, at][rows], matrix.diagonal(), _COORDINATES, 0.0, rng)[0]
            root, kept = semidefinite_root(matrix[np.ix_(pivots, pivots)], 1e-10)
            factor = np.linalg.solve(root[kept], matrix[pivots[kept]]).T
            self._places.append(factor / np.sqrt(matrix.diagonal().mean()))
        return self._places[0][self._rows(self.select(X))]
