"""The machines that trade a loss against the norm of their function, by C."""

from abc import abstractmethod
from collections.abc import Sequence

import numpy as np

from mercer.inference.relevance import SAMPLE, relevant_kernel
from mercer.inputs import Array
from mercer.models.svm.base import SupportVectorMachine, require_number
from mercer.models.svm.examples import Examples
from mercer.models.svm.validation import Loss, Validation
from mercer.solvers.dual import Dual
from mercer.solvers.machines import Machines


class PenalisedMachine(SupportVectorMachine):
    C: float | None
    penalty: float | None

    def _given_C(self) -> float | None:
        if self.C is not None and self.penalty is not None:
            raise ValueError("Give C or penalty, not both: they are one setting, with C = 1 / penalty.")
        if self.penalty is not None:
            return 1 / require_number("penalty", self.penalty)
        return None if self.C is None else require_number("C", self.C)

    @abstractmethod
    def _as_regression_targets(self, labels: Array) -> Array:
        """Columns of targets whose least-squares fit needs the same inputs as this machine does."""

    def _with_chosen_C(
        self,
        machines: Machines,
        duals: Sequence[Dual],
        folds: Array,
        examples: Examples,
        loss: Loss,
        scale: float = 1.0,
    ) -> tuple[Machines, list[Dual]]:
        """Machines and duals as given, or that validate best. `duals` have C = 1 and targets in units of `scale`."""
        C, path = self._given_C(), np.empty((0, 2))
        if C is None:
            X, labels = examples.X[:SAMPLE], examples.labels[:SAMPLE]
            rival = None if self.kernel else relevant_kernel(examples.schema, X, self._as_regression_targets(labels))
            best = Validation(duals, folds, float(examples.weights.mean()), loss).choose(machines, rival)
            machines, C, path = best.machines, float(scale * best.C), best.path
        self.kernel_, self.C_, self.path_ = machines.kernel, C, scale * path
        return machines, [dual.scaled(C / scale) for dual in duals]

    def _settings(self) -> dict[str, str]:
        source = "given" if self._given_C() else f"chosen among {len(self.path_)} by validation"
        return {"C": f"{self.C_:.4g} ({source}), a penalty λ of {1 / self.C_:.4g}"}
