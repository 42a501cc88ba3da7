"""A primal–dual interior-point method for the dual of a support vector machine (Mehrotra, 1992).

Pairs of coefficients need steps in proportion to C. This needs some twenty Cholesky factorisations, whatever C is.
"""

from collections.abc import Callable
from contextlib import suppress

import numpy as np

from mercer.engine.progress import tick
from mercer.inputs import Array
from mercer.linalg.cholesky import Cholesky
from mercer.solvers.dual import Dual

_MOST_STEPS, _TO_BOUNDARY = 50, 0.995
_ENDS = np.array([[1.0], [-1.0]])  # how the distances from the two ends of a range follow a move within it


def interior_optimum(dual: Dual, matrix: Array, tolerance: float, stopped: Callable[[], bool]) -> Array:
    """A feasible β that is about optimal to `tolerance`, unless rounding or `stopped()` ends the search early."""
    path = _CentralPath(dual, matrix)
    with suppress(np.linalg.LinAlgError), np.errstate(all="ignore"):
        for _ in range(_MOST_STEPS):
            if path.barrier * path.largest < (tolerance / 10) ** 2 or stopped():
                break
            tick()
            path.advance()
    return path.snapped()


class _CentralPath:
    """β is the sum of a positive and a negative part, whose sizes each lie between 0 and a bound.

    `rooms` holds their distances from those two ends, and `prices` the ends' multipliers.
    """

    def __init__(self, dual: Dual, matrix: Array) -> None:
        self._dual, self._matrix, self.largest = dual, matrix, matrix.diagonal().max()
        bounds = np.array([dual.upper, -dual.lower])
        sides, self._rows = np.nonzero(bounds)
        self._signs, self._bounds = 1.0 - 2 * sides, bounds[sides, self._rows]
        self._rooms, self._intercept = np.array([self._bounds / 2] * 2), 0.0
        self._prices = np.full(self._rooms.shape, np.abs(self._slopes()).max() + 1e-300)

    @property
    def barrier(self) -> float:
        return float(np.mean(self._rooms * self._prices))

    def _by_row(self, values: Array) -> Array:
        return np.bincount(self._rows, values, len(self._dual))

    def _slopes(self) -> Array:
        """What each part gains by growing."""
        errors = self._dual.targets - self._matrix @ self._by_row(self._signs * self._rooms[0]) - self._intercept
        return self._signs * errors[self._rows] - self._dual.tube

    def advance(self) -> None:
        rooms, prices, signs, slopes = self._rooms, self._prices, self._signs, self._slopes()
        ease = 1 / np.sum(prices / rooms, axis=0)
        stiffness, system = 1 / (self._by_row(ease) + 1e-300), self._matrix.copy()
        system[np.diag_indices(len(system))] += stiffness + 2e-16 * len(system) * self.largest
        cholesky, shortfall = Cholesky(system), self._dual.total - signs @ rooms[0]
        of_ones = cholesky.solve(np.ones((len(system), 1)))[:, 0]

        def newton(products: Array) -> tuple[Array, Array, float, float]:
            """Changes that bring rooms times prices to `products`, and the share of them that keeps all positive."""
            pull = slopes + np.sum(_ENDS * products / rooms, axis=0)
            right = stiffness * self._by_row(signs * ease * pull)
            solved = cholesky.solve(right[:, None])[:, 0]
            shift = (solved.sum() - shortfall) / of_ones.sum()
            moves = _ENDS * ease * (pull - signs * (right - stiffness * (solved - shift * of_ones))[self._rows])
            changes = (products - prices * moves) / rooms - prices
            return moves, changes, shift, 1 / max(1.0, np.max(-moves / rooms), np.max(-changes / prices))

        moves, changes, _, share = newton(np.zeros(rooms.shape))
        reachable = np.mean((rooms + share * moves) * (prices + share * changes))
        moves, changes, shift, share = newton(reachable**3 / self.barrier**2 - moves * changes)
        if not np.isfinite(moves + changes).all():
            raise np.linalg.LinAlgError("The step has overflowed.")
        share *= _TO_BOUNDARY
        self._rooms, self._prices = rooms + share * moves, prices + share * changes
        self._intercept += share * shift

    def snapped(self) -> Array:
        """β with the parts that press on an end put there. The others make up the total, if they have the room."""
        at_zero, at_bound = self.largest * self._rooms < self._prices
        sizes = np.clip(self._rooms[0], 0.0, self._bounds)
        sizes[at_bound], sizes[at_zero] = self._bounds[at_bound], 0.0
        for movable in (~at_zero & ~at_bound, True):
            shortfall = self._dual.total - self._signs @ sizes
            room = movable * np.where(self._signs * shortfall > 0, self._bounds - sizes, -sizes)
            if (available := np.abs(room).sum()) >= abs(shortfall):
                sizes += room * abs(shortfall) / (available or 1.0)
                break
        return np.clip(self._by_row(self._signs * sizes), self._dual.lower, self._dual.upper)
