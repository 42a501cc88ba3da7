"""The dual for a kernel projected onto a few centres, in time linear in the rows.

There f = Φw for few features, so Newton's method on w is cheap. The loss's corners are rounded over a width that
shrinks, β is its slope at each row, and the duality gap of the unrounded problem says when to stop. Only rows inside
a corner add to the Hessian. Samples of the rows do the early steps.
"""

from threading import Event

import numpy as np
from scipy.optimize import brentq

from mercer.engine.evaluator import Evaluator
from mercer.engine.memory import require_memory
from mercer.engine.pairs import take
from mercer.engine.progress import tick
from mercer.engine.threads import spans, thread_sum
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.linalg.cholesky import Cholesky
from mercer.solvers.dual import GAP_PER_TOLERANCE, Dual, Projection, Solution
from mercer.solvers.inducing import Features

_GROWTH, _NARROWING = 4, 3
_ROWS_PER_FEATURE = 24  # which tell the Hessian well enough
_MOST_STEPS = 300


class FeatureNewton:
    """Solves one dual, whose rows are `X`. It gives up early if `stop` is set."""

    def __init__(self, dual: Dual, kernel: Kernel, X: Array, centres: Array, small: bool, stop: Event) -> None:
        require_memory(80 * len(centres) ** 2, f"A rank of {len(centres):,}", "Use a lower rank.")
        self.dual, self.X, self.stop, self.steps = dual, X, stop, 0
        self.features, self.evaluator = Features(kernel, centres), Evaluator(kernel, small)
        self.points, self.centres = kernel.embed(X), kernel.embed(self.features.centres)
        self.whitening = self.features.whiten(np.eye(self.features.rank))[: self.features.rank]

    def solve(self, tolerance: float, start: Array, intercept: float) -> Solution:
        """Start from the function whose coefficients on the first rows are `start`."""
        dual, theta = self.dual, np.append(self._transposed(start), intercept)
        sizes = [len(dual)]
        while sizes[0] // _GROWTH > max(8 * len(theta), len(start)):
            sizes.insert(0, sizes[0] // _GROWTH)
        first = dual.targets[: sizes[0]] - self._values(theta, sizes[0])
        width = widest = float(np.std(first)) or 1.0
        for size in sizes[:-1]:
            sample = dual.subset(slice(size)).scaled(len(dual) / size)
            self._minimise(sample, theta, sample.targets - self._values(theta, size), width, None)
            width /= _NARROWING
        errors = dual.targets - self._values(theta, len(dual))
        while True:
            # Rounding costs about the square of the width, so the next width's share of the gap can be foreseen.
            fine = (
                dual.gap(_slopes(dual, errors, width), errors) <= tolerance * self._objective(dual, theta, errors) / 2
            )
            last = fine and width < widest / 16
            self._minimise(dual, theta, errors, width, tolerance / 2 if last else None)
            if last or self._spent():
                solution = self._solution(theta, errors, width, tolerance)
                if solution.gap <= tolerance * solution.objective or self._spent():
                    return solution
            width /= _NARROWING

    def _spent(self) -> bool:
        return self.steps >= _MOST_STEPS or self.stop.is_set()

    def _minimise(self, dual: Dual, theta: Array, errors: Array, width: float, tolerance: float | None) -> None:
        """Update θ = (w, b) and the errors in place: until the gradient's share of the gap is small, or roughly."""
        beta, pulled = np.zeros(len(dual)), np.zeros(len(theta) - 1)
        while not self._spent():
            self.steps += 1
            beta, before = _slopes(dual, errors, width), beta
            pulled += self._transposed(beta - before)
            downhill = np.append(pulled - theta[:-1], beta.sum() - dual.total)
            objective = self._objective(dual, theta, errors)
            if tolerance and downhill[:-1] @ downhill[:-1] / 2 <= tolerance * objective:
                return
            direction = Cholesky(self._hessian(dual, errors, width)).solve(downhill[:, None])[:, 0]
            image = self._values(direction, len(dual))
            step = _line_search(dual, theta, errors, width, direction, image)
            theta += step * direction
            errors -= step * image
            tick(f"Newton step {self.steps} on {len(dual):,} rows")
            if step * (downhill @ direction) <= (1e-15 if tolerance else 1e-3) * objective:
                return

    def _hessian(self, dual: Dual, errors: Array, width: float) -> Array:
        above, below = (np.abs(sign * errors - dual.tube) < width / 2 for sign in (1, -1))
        curvature, rank = (dual.upper * above - dual.lower * below) / width, self.features.rank
        rows = np.flatnonzero(curvature)[: _ROWS_PER_FEATURE * max(rank, 1000)]
        roots = np.sqrt(curvature[rows] * curvature.sum() / (curvature[rows].sum() or 1.0))

        def square(span: slice) -> Array:
            features = self.features(self.X[rows[span]])[:, :rank]
            scaled = np.column_stack([features, np.ones(len(features))]) * roots[span, None]
            return scaled.T @ scaled

        hessian = np.zeros((rank + 1, rank + 1))
        for group in spans(len(pieces := spans(len(rows), 1024)), 8):
            hessian += thread_sum(square, pieces[group])
        # b has no penalty, and so no curvature if no row is in a corner.
        penalty = np.append(np.ones(rank), 1e-6 * dual.upper.max() / width + 1e-300)
        return hessian + np.diag(penalty + 1e-13 * hessian.diagonal())

    def _values(self, theta: Array, size: int) -> Array:
        """Φw + b on the first rows."""
        weights = self.whitening.T @ theta[:-1]
        return self.evaluator.product(take(self.points, slice(size)), self.centres, weights) + theta[-1]

    def _transposed(self, beta: Array) -> Array:
        """Φᵀβ, for β on the first rows."""
        rows, total = np.flatnonzero(beta), np.zeros(self.features.rank)
        for span in spans(len(rows), 1 << 16):
            total += self.evaluator.product(self.centres, take(self.points, rows[span]), beta[rows[span]])
        return self.whitening @ total

    @staticmethod
    def _objective(dual: Dual, theta: Array, errors: Array) -> float:
        return float(theta[:-1] @ theta[:-1]) / 2 + dual.loss(errors)

    def _solution(self, theta: Array, errors: Array, width: float, tolerance: float) -> Solution:
        dual, w, along_b = self.dual, theta[:-1], np.append(np.zeros(len(theta) - 1), 1.0)
        # The best b is the one at which Σβ is the total, as the gap presumes.
        excess = _slopes(dual, errors, width).sum() - dual.total
        shift = np.sign(excess) * width
        shift *= _line_search(dual, theta, errors, width, shift * along_b, np.full(len(dual), shift))
        errors = errors - shift
        beta, objective = _slopes(dual, errors, width), self._objective(dual, theta, errors)
        gap = dual.gap(beta, errors) + float(np.sum((w - self._transposed(beta)) ** 2)) / 2
        probes = self.X[-1000:]
        variance = self.features.kernel.gram(probes).diagonal().sum()
        unexplained = max(1 - np.sum(self.features(probes) ** 2) / variance, 0.0) if variance else 0.0
        projection = Projection(self.features.centres, self.whitening.T @ w, float(unexplained))
        converged = gap <= GAP_PER_TOLERANCE * tolerance * objective
        return Solution(beta, theta[-1] + shift, errors, gap, objective, self.steps, converged, projection)


def _slopes(dual: Dual, errors: Array, width: float) -> Array:
    """The derivative of the rounded loss."""
    above, below = (np.clip((sign * errors - dual.tube) / width + 0.5, 0.0, 1.0) for sign in (1, -1))
    return dual.upper * above + dual.lower * below


def _line_search(dual: Dual, theta: Array, errors: Array, width: float, direction: Array, image: Array) -> float:
    """The step along `direction` that minimises the rounded objective. A unit step lowers the errors by `image`."""
    linear, quadratic = theta[:-1] @ direction[:-1] + dual.total * direction[-1], direction[:-1] @ direction[:-1]

    def derivative(step: float) -> float:
        return linear + step * quadratic - _slopes(dual, errors - step * image, width) @ image

    if not derivative(0.0) < 0:
        return 0.0
    for far in 2.0 ** np.arange(30):
        if derivative(far) >= 0:
            return brentq(derivative, 0.0, far, xtol=1e-14, rtol=1e-4, disp=False)
    return 0.0
