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
_QUICK_PRODUCT_SITES = range(6001, 45_000)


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


def preconditioner(sites: Sites, kernel: Kernel) -> Solver | None:
    """For many columns and a matrix that can mostly be kept, or else `None` for the usual choice.

    Steps of conjugate gradients are cheap there, so with no sds to give, a light factor wins and trials do not pay.
    """
    if len(sites) not in _QUICK_PRODUCT_SITES or is_near_linear(kernel, sites.X) or sites.X.shape[1] == 1:
        return None
    return Vecchia(neighbors=10, rank=64 * round(len(sites) ** 0.5 / 13))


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
