"""The one-class support vector machine."""

from typing import Any, Self

import numpy as np
from sklearn.base import OutlierMixin

from mercer.inputs import Array, as_weights
from mercer.kernels import Kernel
from mercer.models.svm.base import SupportVectorMachine, require_number
from mercer.solvers.dual import Dual


class OneClassSVM(OutlierMixin, SupportVectorMachine):
    """Minimises ½‖f‖² + Σ weightᵢ (max(0, ρ − f(xᵢ)) − ν ρ). A point with f(x) < ρ is an outlier.

    Parameters
    ----------
    nu : ν, in (0, 1]. At most this share of the training rows are outliers, and at least this share support vectors.
    tol : the largest violation of optimality, in the units of f for rows of weight 1.
    kernel, cache_size, solver : as for `SVC`.

    Attributes
    ----------
    offset_ : ρ, lowered by the solver's error so that rows on the boundary count as inside.
    slacks_ : how far each row's f falls short of ρ. The other attributes are those of `SVC`.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        nu: float = 0.5,
        tol: float = 1e-3,
        cache_size: float = 500,
        solver: Any = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.nu = kernel, nu
        self.tol, self.cache_size, self.solver, self.random_state = tol, cache_size, solver, random_state

    def fit(self, X: Any, y: Any = None, sample_weight: Any = None) -> Self:
        X, schema = self._begin(X)
        if require_number("nu", self.nu) > 1:
            raise ValueError(f"nu is a share of the rows, so it must be at most 1, not {self.nu!r}.")
        weights = as_weights(sample_weight, len(X))
        with self._fitting(X, schema, np.zeros(len(X)), weights) as (examples, machines):
            # f grows with the weights and the kernel. In this unit, the tolerance means the same for all.
            unit = examples.weights.mean() * min(self.nu * len(examples), 1.0) * (machines.diagonal.mean() or 1.0)
            zeros, upper = np.zeros(len(examples)), examples.weights / unit
            dual = Dual(np.arange(len(examples)), zeros, zeros, upper, total=self.nu * upper.sum())
            (solution,) = machines.solve([dual])
            self._keep(examples, [dual], [solution], zeros.astype(np.intp), unit)
            if not solution.projection:
                error = solution.errors[solution.beta < upper].max(initial=0.0)
                self.intercept_ += unit * (2 * error + 1e-12 * abs(solution.intercept))
            self.offset_ = -self.intercept_
        return self

    def decision_function(self, X: Any) -> Array:
        """f − ρ, which is negative for outliers."""
        return self._evaluate(X)

    def score_samples(self, X: Any) -> Array:
        """f, which is larger for more typical points."""
        return self._evaluate(X) + self.offset_

    def predict(self, X: Any) -> Array:
        """−1 for outliers, and 1 for the rest."""
        return np.where(self._evaluate(X) < 0, -1, 1)

    def _settings(self) -> dict[str, str]:
        return {"ν": f"{self.nu:.4g}"}
