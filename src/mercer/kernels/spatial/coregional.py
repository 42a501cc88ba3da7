"""The kernel for correlated outputs."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, Self

import numpy as np

from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Schema
from mercer.kernels.algebra import Product, Sum
from mercer.kernels.base import Kernel, Term
from mercer.kernels.given import Learn, show
from mercer.kernels.leaf import Leaf
from mercer.kernels.levels import level_places, levels_of, variances_by_level
from mercer.kernels.parameters import Clues, Free, Value

_MOST_LEARNED = 30


class Coregional(Leaf):
    """k(x, y) = covariance[output of x, output of y], for a column that says which output each row measures.

    Times a kernel in space it gives cokriging, and a sum of such products is the linear model of coregionalisation.

    Parameters
    ----------
    covariance : a positive definite matrix. If it is left out it is learned, along with the product's overall size.
    outputs : their names or numbers, in the matrix's order. By default, those in the data, sorted.
    columns : by default the only one that holds text.
    """

    outputs: Sequence[Any] | None = None
    covariance: Value = None

    settings = ("outputs",)
    dimensions: ClassVar = {"covariance": 2}
    takes = ("numbers", "text")
    prefers = ("text",)
    by_column = ()
    discrete = True

    def check(self, name: str, value: Any) -> None:
        super().check(name, value)
        if name == "covariance" and np.ndim(value) != 2:
            raise ValueError(f"The covariance of Coregional must be a matrix, with a row for each output, not {value}.")

    def chosen_columns(self, schema: Schema) -> list[int]:
        if len(positions := super().chosen_columns(schema)) != 1:
            raise ValueError(
                "Coregional acts on one column, which says what each row measures. Choose it with columns=."
            )
        return positions

    def bound_to(self, schema: Schema, X: Array) -> Self:
        self = super().bound_to(schema, X)
        outputs = levels_of(self.select(X)[:, 0], bool(self.coded)) if self.outputs is None else list(self.outputs)
        covariance = self.covariance if np.ndim(self.covariance) else np.eye(len(outputs))
        if len(covariance) != len(outputs):
            raise ValueError(
                f"The covariance of Coregional has {len(covariance)} rows, but the outputs are {show(outputs, 4)}. "
                "Name one for each row with outputs=."
            )
        # The matrix has the overall size, of a product too, whether it is given or learned.
        size = 1.0 if self.is_fixed("covariance") else Learn()
        asked = self.asked | {"variance": self.asked["variance"] or size}
        return self.having(outputs=outputs, covariance=covariance, asked=asked)

    def _places(self, X: Array) -> Array:
        return level_places(self.select(X)[:, 0], self.outputs or [], bool(self.coded), "Coregional")

    @property
    def correlation(self) -> Array:
        """Between the outputs."""
        sds = np.sqrt(np.diag(self.covariance))
        return self.covariance / np.outer(sds, sds)

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        if self.is_fixed("covariance"):
            return super().guess(clues, amplitude)
        if (count := len(self.covariance)) > _MOST_LEARNED:
            raise ValueError(
                f"Coregional learns the covariance of at most {_MOST_LEARNED} outputs, but its column has {count:,} "
                "values. Check columns=, or use Categorical() for many categories."
            )
        variances = variances_by_level(clues.y, self._places(clues.X), count)
        sds = np.sqrt(variances * (amplitude or 1.0) / variances[self._places(clues.X)].mean() / self.variance)
        upper = sds * np.sqrt(np.clip(clues.largest / amplitude, 1.0, 1e8) if amplitude else 1e8)
        free: Free = _Covariance(np.diag(sds), 1e-4 * sds, upper, "matrix", amplitude=0.5 * bool(amplitude))
        free = replace(free.told(self.asked["covariance"]), label="the covariance of Coregional")
        return self.having(covariance=free.value(np.zeros(free.size)), learned={"covariance": "matrix"}), [free]

    def typical_value(self, selected: Array) -> float:
        return self.variance * float(np.diag(self.covariance).mean())

    def embed(self, X: Array) -> Array:
        """Rows of the upper triangular root of the covariance, in which `Free` differentiates."""
        root = np.linalg.cholesky(self.covariance[::-1, ::-1])[::-1, ::-1]
        return np.sqrt(self.variance) * root[self._places(X)]

    def locate(self, X: Array) -> Array:
        """Outputs are near if they are strongly correlated, either way."""
        values, vectors = np.linalg.eigh(self.correlation**2)
        return (vectors * np.sqrt(np.maximum(values, 0.0)))[self._places(X)] / 8

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        def derivative(name: str, weights: Array) -> Array:
            left, right = zip(*map(pairs.sides, range(pairs.width)), strict=True)
            entries = zip(*np.triu_indices(pairs.width), strict=True)
            return np.vstack([pairs.total(weights, left[a] * right[b] + left[b] * right[a]) for a, b in entries])

        return pairs.inner_products(), derivative

    def terms(self) -> list[Term]:
        return [Term(self.embed)]


def output_columns(kernel: Kernel | None, schema: Schema) -> list[int]:
    """Those of text that say what each row measures. Outputs have units of their own, and so means and noises."""
    if isinstance(kernel, Sum | Product):
        return sorted({at for part in kernel.parts for at in output_columns(part, schema)})
    chosen = kernel.chosen_columns(schema) if isinstance(kernel, Coregional) else []
    return [at for at in chosen if at in schema.objects]


@dataclass(frozen=True)
class _Covariance(Free):
    """A matrix that moves as its square root does when that is a length scale."""

    def told(self, learn: Learn | None) -> Free:
        if learn is None:
            return self
        start = learn.start
        if start is not None:
            values, vectors = np.linalg.eigh(start)
            start = vectors * np.sqrt(values) @ vectors.T
        bounds = learn.bounds and [np.sqrt(bound) for bound in learn.bounds]
        return super().told(Learn(start, bounds=bounds, prior=learn.prior, name=learn.name))

    def value(self, theta: Array) -> Array:
        root = super().value(theta)
        return root @ root.T
