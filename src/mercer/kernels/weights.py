"""Kernels as priors on the weights of a fixed basis: f(x) = b(x)·w with w ~ N(0, Q⁻¹), so k(x, y) = b(x) Q⁻¹ b(y)."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple

import numpy as np
from scipy import sparse

from mercer.inputs import Array
from mercer.kernels.algebra import Product, Sum
from mercer.kernels.base import Kernel
from mercer.kernels.features.dot_product import Constant
from mercer.kernels.leaf import Leaf


class Slope(NamedTuple):
    """The derivatives of Q and of log det Q in one coordinate of the kernel's pullback."""

    precision: sparse.csr_array
    log_determinant: float


class WeightPrior(ABC):
    """The basis stays the same while parameters are learned."""

    sparse_basis: ClassVar[bool] = False

    @property
    @abstractmethod
    def size(self) -> int: ...

    @abstractmethod
    def basis(self, X: Array) -> Any:
        """An array of (points, weights)."""

    @property
    @abstractmethod
    def precision(self) -> sparse.csr_array: ...

    @property
    def pattern(self) -> sparse.csr_array:
        """Positive wherever Q may have an entry, at any parameters."""
        return sparse.eye_array(self.size, format="csr")

    @property
    @abstractmethod
    def log_determinant(self) -> float: ...

    @abstractmethod
    def covary(self, vectors: Array) -> Array:
        """Q⁻¹ times a matrix."""

    @abstractmethod
    def slopes(self) -> list[Slope]: ...

    def scale_slope(self) -> Slope:
        """In the log of the variance."""
        return Slope(-self.precision, -self.size)


@dataclass(frozen=True)
class Independent(WeightPrior):
    features: Callable[[Array], Array]
    variances: Array
    log_slopes: Array
    """The derivatives of the log variances, with a row for each coordinate."""

    @property
    def size(self) -> int:
        return len(self.variances)

    def basis(self, X: Array) -> Array:
        return self.features(X)

    @property
    def precision(self) -> sparse.csr_array:
        return sparse.diags_array(1 / self.variances, format="csr")

    @property
    def log_determinant(self) -> float:
        return -float(np.log(self.variances).sum())

    def covary(self, vectors: Array) -> Array:
        return self.variances[:, None] * vectors

    def slopes(self) -> list[Slope]:
        return [Slope(sparse.diags_array(-row / self.variances, format="csr"), -row.sum()) for row in self.log_slopes]


def weight_priors(kernel: Kernel, X: Array) -> list[WeightPrior] | None:
    """A prior for each term of a bound kernel, if all have one. X holds a point, on which to count features."""
    priors = [_prior(part, X[:1]) for part in (kernel.parts if isinstance(kernel, Sum) else [kernel])]
    return None if None in priors else [prior for prior in priors if prior]


def _prior(kernel: Kernel, point: Array) -> WeightPrior | None:
    """A leaf offers its own through a method `weight_prior`. Otherwise any fixed features will do."""
    if not all(isinstance(one, Leaf) for one in (kernel.parts if isinstance(kernel, Product) else [kernel])):
        return None
    leaves = list(kernel.leaves())
    learned = [item for leaf in leaves for item in leaf.learned.items()]
    shaped: list[Any] = [leaf for leaf in leaves if not isinstance(leaf, Constant)]
    variance = float(np.prod([leaf.variance for leaf in leaves]))
    if len(shaped) == 1 and hasattr(shaped[0], "weight_prior"):
        return shaped[0].having(variance=variance).weight_prior(learned)
    fixed = all(name == "variance" for name, _ in learned)
    terms = kernel.map_leaves(lambda leaf: leaf.having(variance=1.0)).terms() if fixed else None
    if not terms or len(terms) > 1 or terms[0].radials or not (features := terms[0].features):
        return None
    size = features(point).shape[1]
    return Independent(features, np.full(size, variance), np.ones((len(learned), size)))
