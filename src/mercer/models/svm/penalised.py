"""The machines that trade a loss against the norm of their function, by C."""

from collections.abc import Sequence

import numpy as np

from mercer.inputs import Array
from mercer.models.svm.base import SupportVectorMachine, require_number
from mercer.models.svm.validation import Loss, choose_C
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

    def _weighed(
        self, machines: Machines, duals: Sequence[Dual], folds: Array, weights: Array, loss: Loss, scale: float = 1.0
    ) -> list[Dual]:
        """The duals of C = 1, at the C that was given or that validates best. Their targets are in units of `scale`."""
        C, path = self._given_C(), np.empty((0, 2))
        if C is None:
            C, path = choose_C(machines, duals, folds, float(weights.mean()), loss)
            C *= scale
        self.C_, self.path_ = C, scale * path
        return [dual.scaled(C / scale) for dual in duals]

    def _settings(self) -> dict[str, str]:
        source = "given" if self._given_C() else f"the best of {len(self.path_)} by validation"
        return {"C": f"{self.C_:.4g} ({source}), a penalty λ of {1 / self.C_:.4g}"}
