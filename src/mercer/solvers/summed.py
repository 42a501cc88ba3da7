"""Solvers for rows that stay in partitions. They are made from sums over those, and see only a sample of the sites."""

from dataclasses import dataclass, field
from functools import partial
from typing import Self

import numpy as np

from mercer.engine.parts import Parts
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.solvers.base import Factor, Plan, Solver
from mercer.solvers.checks import Check
from mercer.solvers.inducing import Features
from mercer.solvers.posterior import Solution
from mercer.solvers.shards import Layout, Shard, Totals
from mercer.solvers.sites import Sites
from mercer.solvers.trend_fit import TrendFit
from mercer.solvers.vecchia_factor import Structure, VecchiaFactor

ROWS_ELSEWHERE = (
    "needs the training rows, which stayed in their partitions. For it, fit on rows in memory, with kernel=kernel_."
)


@dataclass(frozen=True)
class SummedSolver(Solver):
    """It serves only the kernel and noise that its totals were made with."""

    totals: Totals = field(repr=False)

    def plan(self, sites: Sites, kernel: Kernel, noise: float, seed: int, budget: int | None = None) -> Plan:
        return partial(self._factor, sites, seed)

    def _factor(self, sites: Sites, seed: int, kernel: Kernel, noise: float) -> Factor:
        return SummedFactor(Structure(Layout(sites, []), None, None, 0), kernel, noise, self.totals, None)

    def describe(self) -> str:
        return "sums over partitions"


@dataclass(frozen=True)
class SummedLowRank(SummedSolver):
    centres: Array = field(repr=False)
    inverse: Array = field(repr=False)
    """With the centres, this fixes the features that the totals are of."""

    @classmethod
    def of(cls, parts: Parts[Sites], kernel: Kernel, noise: float, centres: Array) -> Self:
        features = Features(kernel, centres)
        return cls(parts.sum(partial(_low_rank_totals, kernel, noise, features)), features.centres, features.inverse)

    def _factor(self, sites: Sites, seed: int, kernel: Kernel, noise: float) -> Factor:
        structure, features = Structure(Layout(sites, []), None, None, 0), Features(kernel, self.centres, self.inverse)
        return SummedFactor(structure, kernel, noise, self.totals, features)

    def describe(self) -> str:
        return f"low rank, with {len(self.centres)} centres, summed over partitions"


def _low_rank_totals(kernel: Kernel, noise: float, features: Features, sites: Sites) -> Totals:
    return Shard(kernel, noise, features, np.inf, Layout.without_neighbors(sites, features.rank)).totals()


class SummedFactor(VecchiaFactor):
    @property
    def _shards(self) -> Parts[Shard]:
        raise ValueError(f"This {ROWS_ELSEWHERE}")


def summed_solution(factor: Factor, checked: Check) -> Solution:
    """It has no weights, since those would be as many as the rows."""
    fit = TrendFit.of(factor)
    sds = np.sqrt(np.exp(factor.log_determinant / factor.size) * fit.squares / max(fit.freedom, 1))
    # The trend's basis is orthonormal over the sample, and the restricted likelihood is for one that is over all.
    log_determinant = fit.log_determinant + len(fit.root) * np.log(len(factor.sites) / factor.size)
    facts = fit.coefficients, fit.root, fit.squares, float(log_determinant), sds
    return Solution(np.empty((0, len(sds))), *facts, error=checked.mean_error, check=checked)
