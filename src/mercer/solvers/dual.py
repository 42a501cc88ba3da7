"""The one problem behind every support vector machine.

    maximise  targets·β − tube ‖β‖₁ − ½ βᵀKβ   with  lower ≤ β ≤ upper  and  Σβ = total.

Its primal is  ½‖f‖² + Σ loss(targets − f − b) + b · total,  where f = Σ βᵢ k(·, xᵢ), and a residual costs `upper` for
each unit above the tube and `−lower` for each unit below it.

| Machine   | targets | lower, upper     | tube | total |
| classes   | ±1      | 0, C  or  −C, 0  | 0    | 0     |
| regression| y       | −C, C            | ε    | 0     |
| one class | 0       | 0, 1             | 0    | ν n   |
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mercer.inputs import Array

GAP_PER_TOLERANCE = 10
"""The duality gap that a solution may have, as a share of its objective, in units of the tolerance."""


@dataclass(frozen=True)
class Dual:
    rows: Array
    """Which of the fit's points take part. They are in random order, so that the first so many are a fair sample."""
    targets: Array
    lower: Array
    upper: Array
    tube: float = 0.0
    total: float = 0.0

    def __len__(self) -> int:
        return len(self.rows)

    def subset(self, at: Array | slice) -> Self:
        """The same problem on some of the rows, with their share of the total."""
        upper = self.upper[at]
        total = self.total and self.total * upper.sum() / self.upper.sum()
        return type(self)(self.rows[at], self.targets[at], self.lower[at], upper, self.tube, total)

    def scaled(self, C: float) -> Self:
        """With every loss C times as heavy."""
        return replace(self, lower=C * self.lower, upper=C * self.upper, total=C * self.total)

    def feasible(self, near: Array | float = 0.0) -> Array:
        """A β that meets the constraints, and differs in few entries from one that is within the bounds."""
        shortfall = self.total - np.sum(near)
        room = self.upper - near if shortfall >= 0 else near - self.lower
        moves = np.clip(abs(shortfall) - (np.cumsum(room) - room), 0.0, room)
        return np.clip(near + np.sign(shortfall) * moves, self.lower, self.upper)

    def slopes(self, beta: Array, residuals: Array, near: float = 0.0) -> tuple[Array, Array]:
        """What a unit rise of each coefficient gains, and what a unit fall loses, given `targets` − Kβ.

        At the optimum no gain exceeds any loss. A coefficient within `near` of a bound, or of 0, counts as there.
        """
        up = down = residuals
        if self.tube:
            up = residuals - np.where(beta >= -near, self.tube, -self.tube)
            down = residuals - np.where(beta > near, self.tube, -self.tube)
        return np.where(beta < self.upper - near, up, -np.inf), np.where(beta > self.lower + near, down, np.inf)

    def intercept(self, beta: Array, residuals: Array) -> float:
        """The b that free coefficients call for, or failing any, the middle of the range that is optimal."""
        # Otherwise a coefficient that is free by a hair would throw b to one end of that range.
        up, down = self.slopes(beta, residuals, 1e-7 * np.abs(beta).max())
        if (free := up == down).any():
            return float(up[free].mean())
        ends = [end for end in (up.max(), down.min()) if np.isfinite(end)]
        return float(np.mean(ends))

    def slacks(self, errors: Array) -> Array:
        """How far each of the errors, `targets` − f − b, lies outside the tube on a side that costs."""
        return np.maximum(np.maximum(errors * (self.upper > 0), -errors * (self.lower < 0)) - self.tube, 0.0)

    def loss(self, errors: Array) -> float:
        return float(self.slacks(errors) @ np.where(errors > 0, self.upper, -self.lower))

    def gap(self, beta: Array, errors: Array) -> float:
        """The primal objective less the dual, summed from terms that are each at least 0."""
        return max(self.loss(errors) - float(beta @ errors - self.tube * np.abs(beta).sum()), 0.0)


@dataclass(frozen=True)
class Projection:
    """A function on a few centres, f = Σ weightsⱼ k(·, centresⱼ), for a kernel projected onto their span."""

    centres: Array
    weights: Array
    unexplained: float
    """The share of the kernel's variance that lies outside the span."""


@dataclass(frozen=True)
class Solution:
    beta: Array
    intercept: float
    errors: Array
    """`targets` − f − b."""
    gap: float
    objective: float
    """½‖f‖² plus the loss."""
    steps: int
    converged: bool
    projection: Projection | None = None
    """The function, if it is not Σ βᵢ k(·, xᵢ)."""
