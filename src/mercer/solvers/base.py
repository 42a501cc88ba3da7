"""The solver contract.

A `Solver` is a choice of method. Its `plan` does the work that stays the same while parameters are learned, such
as finding neighbours. A plan turns parameters into a `Factor`, which stands for the covariance C = K + diag(noise).
"""

from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import ClassVar, Self, TypeAlias

import numpy as np

from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.linalg.cholesky import semidefinite_root
from mercer.solvers.sites import Sites


@dataclass(frozen=True)
class Prediction:
    """Simple kriging at new points, where k is their covariance with the sites."""

    columns: Array
    """kᵀ C⁻¹ times the sites' columns."""
    variance: Array
    """k(x, x) − kᵀ C⁻¹ k."""


class Factor(ABC):
    """A covariance, ready to solve with. Making one raises `LinAlgError` if it is not positive definite.

    Where a method takes `part`, it is about the process with that kernel: the whole, or one part of a sum.
    """

    sites: Sites
    kernel: Kernel
    noise: float
    """σ²; see `Sites`."""
    log_determinant: float
    gram: Array
    """columnsᵀ C⁻¹ columns, for the sites' columns."""

    @property
    def size(self) -> float:
        """The number of sites that the determinant and the Gram matrix stand for."""
        return len(self.sites)

    @abstractmethod
    def solve(self, vectors: Array) -> Array:
        """C⁻¹ times a matrix."""

    @abstractmethod
    def gradient(self, mixing: Array, signs: Array | float = 1.0) -> Array:
        """The gradient of t log det C + Σ sign · vᵀ C⁻¹ v, for t targets and each fixed v in V = columns @ mixing.

        It has the coordinates of the kernel's pullback, and then log σ².
        """

    @abstractmethod
    def information(self, mixing: Array) -> Array:
        """Roughly the Fisher information of one target, whose residual is the first column of V."""

    @abstractmethod
    def predict(self, X: Array, part: Kernel) -> Prediction: ...

    @abstractmethod
    def covariance(self, X: Array, part: Kernel) -> Array:
        """The posterior covariance at distinct points, given the trend."""

    @abstractmethod
    def precision_diagonal(self) -> Array:
        """The diagonal of C⁻¹."""

    def mean(self, X: Array, part: Kernel, mixing: Array) -> Array:
        """kᵀ C⁻¹ V, which some solvers find faster without the variance."""
        return self.predict(X, part).columns @ mixing

    def expansion(self, mixing: Array) -> tuple[Array, Array] | None:
        """The points and weights that give `mean` as a sum of kernels, if those are not the sites and C⁻¹ V."""
        return None

    def left_out(self, rows: Array) -> Array:
        """The variance that `predict` would give at each of these sites, were it not among them."""
        return (1 / self.precision_diagonal() - self.sites.noise(self.noise))[rows]

    def with_columns(self, columns: Array) -> Self | None:
        """For other columns at the same sites, if that costs much less than a new factor."""
        return None

    def richer(self, times: float) -> Self:
        """This factor, predicting with about so many times the information, if it does not use all of it."""
        return self

    def deviations(self, X: Array, part: Kernel, count: int, rng: np.random.Generator) -> Array:
        """`count` columns of draws with mean 0 and that covariance."""
        root, _ = semidefinite_root(self.covariance(X, part))
        return root @ rng.standard_normal((root.shape[1], count))

    def joint(self, X: Array, part: Kernel, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
        """The `deviations`, and the `columns` of a prediction, which some solvers find along with them."""
        return self.deviations(X, part, count, rng), self.predict(X, part).columns


Plan: TypeAlias = Callable[[Kernel, float], Factor]
"""Makes a factor from a kernel and σ²."""


@dataclass(frozen=True)
class Solver(ABC):
    exact: ClassVar[bool] = False

    @staticmethod
    def suits(kernel: Kernel) -> bool:
        return True

    @property
    def refines(self) -> bool:
        """Whether the mean goes on from this solver's factor to the exact one."""
        return False

    @abstractmethod
    def plan(self, sites: Sites, kernel: Kernel, noise: float, seed: int, budget: int | None = None) -> Plan:
        """Prepare for parameters near these. With a `budget`, factors need only estimate the likelihood, at the
        cost of about that many rows of a plain Vecchia approximation."""

    def replan(self, plan: Plan, sites: Sites, kernel: Kernel, seed: int) -> Plan:
        """One of this solver's plans, made without a budget, for the same points with other columns and noise."""
        return self.plan(sites, kernel, 0.0, seed)

    @abstractmethod
    def describe(self) -> str:
        """The method, in a few words."""
