"""Kriging on rows that are divided into regions, each of which is solved on its own with its halo."""

from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any, ClassVar

import numpy as np

from mercer.engine.parts import Parts
from mercer.inputs import Array, Schema
from mercer.kernels import Kernel
from mercer.solvers.base import Factor, Plan, Prediction
from mercer.solvers.conditionals import Piece
from mercer.solvers.neighborhoods import Neighborhoods
from mercer.solvers.posterior import Posterior
from mercer.solvers.ridge_solves import SolvedFit
from mercer.solvers.shards import Layout
from mercer.solvers.sites import Sites, distinct_rows
from mercer.solvers.summed import ROWS_ELSEWHERE, SummedFactor, SummedSolver
from mercer.solvers.territories import Territories
from mercer.solvers.vecchia import Vecchia, sampled_blocks
from mercer.solvers.vecchia_factor import Structure, VecchiaFactor


def own_blocks(sites: Sites, own: Array, kernel: Kernel, seed: int, share: float = 1.0) -> Layout:
    """A region's terms of the Vecchia likelihood, or about a `share` of them: those of its `own` sites."""
    neighborhoods = Neighborhoods(sites.X, kernel, seed)
    rows, weights = sampled_blocks(neighborhoods, max(int(share * len(sites)), 500), seed)
    members = neighborhoods.earlier(rows[own[rows]], min(Vecchia().neighbors, len(sites) - 1))
    piece = Piece.of(members, len(sites), weights[own[rows]], compact=True)
    return Layout(sites.subset(piece.rows), [replace(piece, rows=slice(None))])


def likelihood_plan(sample: Sites, layouts: Parts[Layout]) -> Plan:
    """Its factors give the likelihood and its derivatives, as sums over the regions."""
    return partial(VecchiaFactor, Structure(Layout(sample, []), None, None, 0, layouts))


@dataclass(frozen=True)
class Region:
    """Its sites, halo included, and their solution. The factor is many times larger, and is made when asked for."""

    sites: Sites
    fit: SolvedFit


@dataclass(frozen=True)
class Regional(SummedSolver):
    sends_tasks: ClassVar[bool] = True

    territories: Territories = field(repr=False)
    metric: Kernel = field(repr=False)
    """The kernel in whose coordinates the territories lie."""
    schema: Schema = field(repr=False)
    regions: Parts[Region] = field(repr=False)
    method: str

    def _factor(self, sites: Sites, seed: int, kernel: Kernel, noise: float) -> Factor:
        return _RegionalFactor(self, sites, seed, kernel, noise)

    def describe(self) -> str:
        return f"{len(self.regions):,} regions with halos, each by {self.method}"


class _RegionalFactor(SummedFactor):
    def __init__(self, solver: Regional, sample: Sites, seed: int, kernel: Kernel, noise: float) -> None:
        super().__init__(Structure(Layout(sample, []), None, None, 0), kernel, noise, solver.totals, None)
        self._solver, self._seed, self._metric = solver, seed, solver.metric.bind(solver.schema, sample.X)

    def _by_region(self, work: Any, X: Array) -> tuple[Array, list[Any]]:
        """The order in which the points were taken, and `work(region, its points)` for each region that has any."""
        owners = self._solver.territories.owners(self._metric.locate(X))
        order = np.argsort(owners, kind="stable")
        places, starts = np.unique(owners[order], return_index=True)
        questions = dict(zip(places.tolist(), np.split(X[order], starts[1:]), strict=True))
        return order, self._solver.regions.ask(work, questions)

    def predict(self, X: Array, part: Kernel) -> Prediction:
        order, found = self._by_region(partial(_predict, self.kernel, part, self._seed), X)
        back = np.argsort(order)
        return Prediction(*(np.concatenate(each)[back] for each in zip(*found, strict=True)))

    def expansion(self, mixing: Array) -> tuple[Array, Array]:
        raise ValueError(f"The fit as a sum of kernels {ROWS_ELSEWHERE}")

    def _colour(self, X: Array, part: Kernel, white: Array) -> tuple[Array, Array]:
        """Given only the sites around the points, which are few enough to bring here."""
        found = self._by_region(partial(_sites_around, self.kernel, self._seed), X)[1]
        names = ("X", "columns", "share", "known")
        near = replace(found[0], **{name: np.concatenate([getattr(one, name) for one in found]) for name in names})
        near = near.subset(distinct_rows(near.X)[0])
        factor: Any = Vecchia().plan(near, self.kernel, self.noise, self._seed)(self.kernel, self.noise)
        return factor._colour(X, part, white)


def kriged(posterior: Posterior, X: Array, part: Kernel) -> tuple[Array, Array]:
    """As a `Prediction`, with the accuracy of the posterior's own means and variances."""
    mean, prediction = posterior.given_trend(X, part)
    of_trend = prediction.columns[:, mean.shape[1] :]
    return np.hstack([mean + of_trend @ posterior.solution.coefficients, of_trend]), prediction.variance


def _predict(kernel: Kernel, part: Kernel, seed: int, region: Region, X: Array) -> tuple[Array, Array]:
    return kriged(region.fit.posterior(region.sites, kernel, seed), X, part)


def _sites_around(kernel: Kernel, seed: int, region: Region, X: Array) -> Sites:
    sites = region.sites
    around = Neighborhoods(sites.X, kernel, seed).around(X, min(2 * Vecchia().neighbors, len(sites)))
    return sites.subset(np.unique(around[around >= 0]))
