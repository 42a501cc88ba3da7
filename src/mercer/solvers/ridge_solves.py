"""Ridge regression one penalty at a time, at any size: it is kriging with the penalty as the noise."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mercer.engine.progress import tick
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.solvers import auto
from mercer.solvers.base import Solver
from mercer.solvers.posterior import Posterior, Solution
from mercer.solvers.products import is_near_linear
from mercer.solvers.sites import Sites
from mercer.solvers.trend_fit import TrendFit
from mercer.solvers.vecchia import Vecchia

_VALIDATION_SITES = 50_000
_FEW_SITES, _MOST_KEPT_SITES = 6000, 45_000  # for the dense solver, and for products from a stored matrix


@dataclass(frozen=True)
class SolvedFit:
    """What must be kept of a posterior."""

    solver: Solver
    alpha: float
    jitter: float
    solution: Solution

    @classmethod
    def of(cls, posterior: Posterior) -> Self:
        return cls(posterior.solver, posterior.noise, posterior.sites.jitter, posterior.solution)

    @property
    def dual(self) -> Array:
        return self.solution.weights

    @property
    def coefficients(self) -> Array:
        return self.solution.coefficients

    def posterior(self, sites: Sites, kernel: Kernel, seed: int) -> Posterior:
        sites = replace(sites, jitter=self.jitter)
        return Posterior(sites, kernel, self.alpha, self.solver, seed).restored(self.solution)


def solve(sites: Sites, kernel: Kernel, alpha: float, solver: Solver | None, seed: int) -> Posterior:
    """The usual choice of solver, but for a short cut with many columns that a mean without sds allows."""
    stored = _FEW_SITES < len(sites) <= _MOST_KEPT_SITES
    if solver is None and stored and sites.X.shape[1] > 1 and not is_near_linear(kernel, sites.X):
        # Steps of conjugate gradients are cheap, so a light factor wins, and trials of others do not pay.
        solver = Vecchia(neighbors=10, rank=64 * round(len(sites) ** 0.5 / 13))
    return Posterior.solve(sites, kernel, alpha, solver, seed, sds=False)


def one_target(sites: Sites, target: int) -> Sites:
    return replace(sites, columns=np.column_stack([sites.targets[:, target], sites.trend]), target_count=1)


def norms(posterior: Posterior) -> Array:
    """The RKHS norm of each target's mean, from wᵀKw = wᵀCw − wᵀ(C − K)w where the weights solve with C."""
    points, weights = posterior.expansion()
    if points is not posterior.sites.X:
        squares = np.einsum("ij,ij->j", weights, posterior.kernel.gram(points) @ weights)
    elif posterior.solution.method:  # those of conjugate gradients leave a residual, which would count at first order
        squares = np.einsum("ij,ij->j", weights, posterior.mean(points, posterior.kernel))
    else:
        squares = posterior.solution.squares - posterior.sites.noise(posterior.noise) @ weights**2
    return np.sqrt(np.maximum(squares, 0.0))


class Validation:
    """Leave-one-out errors in closed form from an approximate factor, on a sample if the sites are very many.

    The penalty is a ratio of variances, so the best one hardly depends on the size of the sample.
    """

    def __init__(self, sites: Sites, kernel: Kernel, alpha: float, solver: Solver | None, seed: int) -> None:
        """`alpha` is a penalty near those that will be asked about."""
        self.sites, self._kernel = sites.sample(_VALIDATION_SITES, seed), kernel
        solver = solver or auto.for_learning(self.sites, kernel, alpha, seed)
        self._plan = solver.plan(self.sites, kernel, alpha, seed)

    def squares(self, alpha: float) -> Array:
        """Each site's term in the weighted mean square error, as (sites, targets)."""
        tick()
        sites, factor = self.sites, self._plan(self._kernel, alpha)
        fit = TrendFit.of(factor)
        solved = factor.solve(np.hstack([sites.columns @ fit.residuals, sites.trend @ fit.root]))
        weights, on_trend = np.hsplit(solved, [sites.target_count])
        precisions = factor.precision_diagonal() - np.sum(on_trend**2, axis=1)
        return (weights / precisions[:, None]) ** 2 / (sites.share * np.sum(1 / sites.share))[:, None]
