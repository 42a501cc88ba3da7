"""What Gaussian processes and kernel ridge share, once they are fitted."""

from abc import ABC, abstractmethod
from typing import Any

from mercer.inputs import Array
from mercer.models.base import Estimator
from mercer.models.whole import Census, require_rows_held


class KernelRegression(Estimator, ABC):
    """A kernel's weight at each distinct row, for each target."""

    _flat: bool
    """Whether y came with no axis for its targets, so that results have none either."""
    _census: Census | None = None
    """Of all the rows, if they are in partitions and those here are only a sample."""

    @property
    @abstractmethod
    def _train(self) -> Array:
        """The distinct rows, in sorted order."""

    @property
    @abstractmethod
    def _dual_weights(self) -> Array:
        """With a column for each target."""

    @property
    def X_train_(self) -> Any:
        require_rows_held(self, "X_train_", AttributeError)
        return self.schema_.shown(self._train)

    @property
    def dual_coef_(self) -> Array:
        require_rows_held(self, "dual_coef_", AttributeError)
        return self._shaped(self._dual_weights)

    def _shaped(self, by_target: Array) -> Array:
        return by_target[..., 0] if self._flat else by_target
