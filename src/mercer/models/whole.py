"""From a fit to a sample, to the fit to all the rows of its partitions.

Where a low rank will do, each partition is reduced to a few sums. Otherwise the rows are shuffled into regions.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from mercer.engine.progress import tick
from mercer.inference.evidence import Scatter
from mercer.inputs import Array, warn
from mercer.kernels import Kernel
from mercer.models.observations import Merged, Observations
from mercer.models.partitions import MOST_LEVELS, Partitions
from mercer.models.regions import Regions
from mercer.models.row_tables import Reader
from mercer.models.trend import Trend
from mercer.solvers.base import Plan, Solver
from mercer.solvers.checks import TOLERANCE, check
from mercer.solvers.inducing import Features, choose_centres
from mercer.solvers.posterior import Posterior
from mercer.solvers.sites import Sites, with_jitter
from mercer.solvers.summed import ROWS_ELSEWHERE, SummedLowRank, summed_solution
from mercer.solvers.trend_fit import TrendFit
from mercer.solvers.vecchia import MOST_RANK, LowRank, negligible

_MAP_DIMENSIONS = 3
_SITES_PER_CENTRE, _TRIED_ROWS = 8, 1000


@dataclass(frozen=True)
class Census:
    """What a model reports of its rows, and so all that it keeps of those that stay in partitions."""

    rows: int
    sites: int
    log_likelihood_within: float = 0.0

    @classmethod
    def of(cls, rows: Observations, merged: Merged, noise: float = 0.0, scales: Array | None = None) -> Self:
        within = 0.0 if scales is None else merged.log_likelihood_within(noise, scales)
        return cls(int(np.count_nonzero(rows.weights)), len(merged.X), within)


def require_rows_held(model: Any, what: str, error: type[Exception] = ValueError) -> None:
    if getattr(model, "_census", None):
        raise error(f"{what} {ROWS_ELSEWHERE}")


class Whole:
    """All the rows, of which `pilot` is the fit to a sample. `named` is the solver that the user chose, if any."""

    def __init__(
        self,
        partitions: Partitions,
        trend: Trend,
        merging: float | None,
        named: Solver | None,
        pilot: Posterior,
        seed: int,
    ) -> None:
        self.schema = schema = trend.schema
        if many := [at for at, known in schema.objects.items() if len(known.values) > MOST_LEVELS]:
            raise ValueError(
                f"Column {schema.label(many[0])!r} has more than {MOST_LEVELS:,} distinct values, which is too many "
                "for data in partitions. Leave it out, group its values, or fit on rows in memory."
            )
        self.pilot, self.seed, self._named, self._rows = pilot, seed, named, partitions.rows
        self._reader = Reader(trend, pilot.kernel, merging, pilot.sites.jitter)
        self._tables = partitions.map(self._reader.table)
        self._centres = self._low_rank_centres()

    def _low_rank_centres(self) -> Array | None:
        """If a low rank will do."""
        sample, kernel, noise, named = self.pilot.sites, self.pilot.kernel, self.pilot.noise, self._named
        enough = negligible(sample, noise) * len(sample) / self._rows
        if named:
            return named.centres(sample.X, kernel, enough, self.seed) if isinstance(named, LowRank) else None
        centres, left = choose_centres(sample.X, kernel, MOST_RANK, enough, self.seed)
        if isinstance(self.pilot.solver, LowRank) and len(kernel.used_columns()) > _MAP_DIMENSIONS:
            return centres  # rows in so many columns hardly teach what is left
        allowed = TOLERANCE**2 * np.median(sample.noise(noise))
        if left <= allowed and len(sample) < _SITES_PER_CENTRE * len(centres):
            # Centres explain themselves, so a sample of few other sites cannot show what they leave.
            variance, rows = self._tables.sum(partial(_left_out, self._reader, Features(kernel, centres), self.seed))
            left = variance / rows
        return centres if left <= allowed else None

    @cached_property
    def _regions(self) -> Regions:
        return Regions(self._tables, self._rows, self._reader, self.pilot.sites, self.seed)

    def likelihood(self, budget: int) -> tuple[Plan, Scatter] | None:
        """One that sees the scales between the sample's points, where neighbours alone can learn from them."""
        pilot = self.pilot.solver
        if self._centres is not None or isinstance(pilot, LowRank) or getattr(pilot, "rank", 0) > 0:
            return None
        return self._regions.likelihood(budget)

    def posterior(self, sample: Sites, kernel: Kernel, noise: float, targets: list[int] | None = None) -> Posterior:
        """For some `targets`, of which `sample` has those alone."""

        def solve(jitter: float) -> Posterior:
            reader, sites = replace(self._reader, jitter=jitter, targets=targets), replace(sample, jitter=jitter)
            if self._centres is None:
                return self._regions.posterior(reader, sites, kernel, noise, self._named)
            solver = SummedLowRank.of(self._tables.map(partial(_sites, reader)), kernel, noise, self._centres)
            posterior = Posterior(sites, kernel, noise, solver, self.seed)
            factor = posterior._factor
            checked = check(factor, TrendFit.of(factor), self.seed, True, True)
            return posterior.restored(summed_solution(factor, checked))

        tick("solving on all the rows")
        posterior = with_jitter(solve, [sample.jitter * times for times in (1, 1e2, 1e4, 1e6)])
        if (error := posterior.solution.error) > TOLERANCE and not isinstance(self._named, LowRank):
            warn(
                f"The exact mean was out of reach, and the one given is about {error:.2g} predictive sds from it. "
                "To close the gap, allow more noise, use fewer columns, or fit on rows in memory."
            )
        return posterior

    def census(self, posterior: Posterior, scales: Array) -> Census:
        """Rows that are distinct and, to judge by the sample, have no weights need not be read again."""
        rows, sites = self._rows, round(posterior.solver.totals[0])  # type: ignore[attr-defined]
        if sites == rows and (self.pilot.sites.share == 1).all():
            return Census(rows, rows)
        tables = self._regions.own_tables() if self._centres is None else self._tables
        within = tables.sum(partial(_within, self._reader, posterior.noise, scales))
        if self._centres is None:
            return Census(rows, sites, within)
        # A site was counted once in each partition that has it. So rows stand for sites, with the same likelihood.
        each = float(np.log(2 * np.pi * scales[scales > 0] ** 2).sum()) / 2
        return Census(rows, rows, within + (rows - sites) * each)


def _left_out(reader: Reader, features: Features, seed: int, table: Array) -> tuple[float, int]:
    """About how much variance the features miss, summed over the rows, and how many those are."""
    X = reader.points(table)[np.random.default_rng(seed).choice(len(table), _TRIED_ROWS)]
    return np.mean(reader.kernel.gram(X).diagonal() - np.sum(features(X) ** 2, axis=1)) * len(table), len(table)


def _sites(reader: Reader, table: Array) -> Sites:
    return reader.sites(reader.merged(table))


def _within(reader: Reader, noise: float, scales: Array, table: Array) -> float:
    return reader.merged(table).log_likelihood_within(noise, scales)
