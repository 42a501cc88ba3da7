"""From a fit to a sample, to the fit to all the rows of its partitions.

Where a low rank will do, each partition is reduced to a few sums. Otherwise the rows are shuffled into regions.
"""

from dataclasses import dataclass, replace
from functools import cached_property, partial
from math import ceil
from operator import itemgetter
from typing import Any, Self, TypeAlias

import numpy as np

from mercer.engine.parts import Parts, total
from mercer.engine.progress import tick
from mercer.inference.learning import FINAL_BUDGET
from mercer.inputs import Array, as_points, as_row_values, as_targets, warn
from mercer.kernels import Kernel
from mercer.models.observations import Merged, Observations
from mercer.models.partitions import MOST_LEVELS, Partitions
from mercer.models.trend import Trend
from mercer.solvers.base import Plan, Solver
from mercer.solvers.checks import TOLERANCE, Check, beside, check
from mercer.solvers.inducing import choose_centres
from mercer.solvers.posterior import Posterior
from mercer.solvers.regional import Region, Regional, kriged, likelihood_plan, own_blocks
from mercer.solvers.ridge_solves import SolvedFit
from mercer.solvers.shards import Shard
from mercer.solvers.sites import Sites, with_jitter
from mercer.solvers.summed import ROWS_ELSEWHERE, SummedLowRank, summed_solution
from mercer.solvers.territories import Territories
from mercer.solvers.trend_fit import TrendFit
from mercer.solvers.vecchia import MOST_RANK, LowRank, negligible

REGION_ROWS, _COARSE_ROWS = 200_000, 2000
_HALOS = (0.1, 0.6)  # as a share of a region's own rows: at first, and if regions disagree at their borders
_SEAM_CANDIDATES, _SEAM_PROBES = 4000, 64
_MAP_DIMENSIONS = 3

Targets: TypeAlias = slice | list[int]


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


@dataclass(frozen=True)
class _Reader:
    """Turns rows into sites on a worker, as was done for the sample."""

    trend: Trend
    kernel: Kernel
    merging: float | None

    def table(self, X: Any, y: Any, sample_weight: Any = None, noise: Any = None, exposure: None = None) -> Array:
        """The rows that count, as one array: a weight, a noise, the point, and the targets."""
        points = as_points(X, self.trend.schema)[0]
        self.kernel.check_rows(points, self.trend.schema)
        weights = as_row_values(1.0 if sample_weight is None else sample_weight, len(points), "sample_weight")
        known = as_row_values(0.0 if noise is None else noise, len(points), "noise")
        table = np.column_stack([weights, known, points, as_targets(y, len(points))])
        return table if weights.all() else table[weights > 0]

    def points(self, table: Array) -> Array:
        return table[:, 2 : 2 + self.trend.schema.width]

    def merged(self, table: Array) -> Merged:
        targets = table[:, 2 + self.trend.schema.width :]
        return Merged(Observations(self.points(table), targets, table[:, 0], table[:, 1]), self.merging)

    def sites(self, merged: Merged, targets: Targets, jitter: float) -> Sites:
        residuals = (merged.y - self.trend.at(merged.X, np.zeros(self.trend.start.shape)))[:, targets]
        columns = np.hstack([residuals, self.trend.basis(merged.X)])
        return Sites(merged.X, columns, residuals.shape[1], merged.share, merged.known, jitter)


@dataclass(frozen=True)
class _Division:
    """A region's table has one more column, the last, which marks the rows that are its own."""

    reader: _Reader
    territories: Territories
    coarse_share: float

    def split(self, table: Array) -> tuple[Array, Array]:
        located = self.reader.kernel.locate(np.ascontiguousarray(self.reader.points(table)))
        rows, places = self.territories.copies(located, self.coarse_share)
        return np.column_stack([table[rows], self.territories.owners(located)[rows] == places]), places

    def sites(self, table: Array, targets: Targets, jitter: float) -> tuple[Sites, Array]:
        merged = self.reader.merged(table[:, :-1])
        return self.reader.sites(merged, targets, jitter), np.bincount(merged.places, table[:, -1]) > 0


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
        self._halos = _HALOS
        self._reader, self._rows = _Reader(trend, pilot.kernel, merging), partitions.rows
        self._tables, self._named, self.seed = partitions.map(self._reader.table), named, seed
        self.pilot, self._sample, self._kernel, self._noise = pilot, pilot.sites, pilot.kernel, pilot.noise

    @cached_property
    def _centres(self) -> Array | None:
        """For a low rank, if that will do."""
        sample, kernel, named = self._sample, self._kernel, self._named
        enough = negligible(sample, self._noise) * len(sample) / self._rows
        if named:
            return named.centres(sample.X, kernel, enough, self.seed) if isinstance(named, LowRank) else None
        centres, left = choose_centres(sample.X, kernel, MOST_RANK, enough, self.seed)
        # No number of rows can teach more than the variance that is left. In many columns, they hardly teach that.
        unresolved = isinstance(self.pilot.solver, LowRank) and len(kernel.used_columns()) > _MAP_DIMENSIONS
        return centres if unresolved or left <= TOLERANCE**2 * np.median(sample.noise(self._noise)) else None

    @cached_property
    def _division(self) -> _Division:
        territories = Territories.dividing(
            self._kernel.locate(self._sample.X), ceil(self._rows / REGION_ROWS), self._halos[0]
        )
        return _Division(self._reader, territories, _COARSE_ROWS / self._rows)

    @cached_property
    def _regions(self) -> Parts[Array]:
        tick("dividing the rows into regions")
        return self._tables.regroup(self._division.split, len(self._division.territories)).kept()

    def likelihood(self) -> Plan | None:
        """One that sees the scales between the sample's points, where neighbours alone can learn from them."""
        pilot = self.pilot.solver
        if self._centres is not None or isinstance(pilot, LowRank) or getattr(pilot, "rank", 0):
            return None
        settings = self._division, self._sample.jitter, self._kernel, self.seed, FINAL_BUDGET / self._rows
        return likelihood_plan(self._sample, self._regions.map(partial(_sampled_layout, *settings)).kept())

    def posterior(self, sample: Sites, kernel: Kernel, noise: float, targets: Targets = slice(None)) -> Posterior:
        """For some `targets`, of which `sample` has those alone."""
        tick("solving on all the rows")
        solve = self._by_regions if self._centres is None else self._by_low_rank
        jitters = [sample.jitter * times for times in (1, 1e2, 1e4, 1e6)]
        posterior = with_jitter(lambda jitter: solve(replace(sample, jitter=jitter), kernel, noise, targets), jitters)
        if (error := posterior.solution.error) > TOLERANCE and not isinstance(self._named, LowRank):
            warn(
                f"The exact mean was out of reach, and the one given is about {error:.2g} predictive sds from it. "
                "To close the gap, allow more noise, use fewer columns, or fit on rows in memory."
            )
        return posterior

    def census(self, posterior: Posterior, scales: Array) -> Census:
        """Rows that are distinct and, to judge by the sample, have no weights need not be read again."""
        sites = round(posterior.solver.totals[0])  # type: ignore[attr-defined]
        if sites == self._rows and (self._sample.share == 1).all():
            return Census(sites, sites, 0.0)
        tables = self._tables if self._centres is not None else self._regions.map(_own_rows)
        rows, within = tables.sum(partial(_within, self._reader, posterior.noise, scales))
        return Census(rows, sites, within)

    def _by_low_rank(self, sample: Sites, kernel: Kernel, noise: float, targets: Targets) -> Posterior:
        assert self._centres is not None
        parts = self._tables.map(partial(_sites, self._reader, targets, sample.jitter))
        posterior = Posterior(sample, kernel, noise, SummedLowRank.of(parts, kernel, noise, self._centres), self.seed)
        factor = posterior._factor
        return posterior.restored(summed_solution(factor, check(factor, TrendFit.of(factor), self.seed, True, True)))

    def _by_regions(self, sample: Sites, kernel: Kernel, noise: float, targets: Targets) -> Posterior:
        territories, (probes, askers) = self._division.territories, self._seams()
        solve = partial(_solved, self._division, targets, sample.jitter, kernel, noise, self._named, self.seed)
        solved = self._regions.map(solve, [probes[(askers == at).any(axis=1)] for at in range(len(territories))]).kept()
        totals, fits, answers = zip(*solved.each(itemgetter(1)), strict=True)
        regions = solved.map(itemgetter(0))
        solver = Regional(total(*totals), territories, self._kernel, self.schema, regions, fits[0][0])
        posterior = Posterior(sample, kernel, noise, solver, self.seed)
        fit, noises = TrendFit.of(posterior._factor), np.median(sample.noise(noise))
        means, sds = np.zeros((2, len(probes), sample.target_count)), np.ones((2, len(probes)))
        for at, (columns, variance) in enumerate(answers):
            rows, sides = np.nonzero(askers == at)
            means[sides, rows], sds[sides, rows] = columns @ fit.residuals, np.sqrt(variance + noises)
        scales = np.sqrt(fit.squares / max(fit.freedom, 1)) + 1e-300
        seams = (
            _root_mean_square((means[1] - means[0]) / sds[0, :, None] / scales),
            _root_mean_square(sds[1] / sds[0] - 1),
        )
        if max(seams) > TOLERANCE and len(self._halos) > 1:
            self._halos = self._halos[1:]
            del self._division, self._regions, solved, regions, solver, posterior
            return self._by_regions(sample, kernel, noise, targets)
        mean_error, sd_error = np.max([seams, *(one[1:] for one in fits)], axis=0).tolist()
        return posterior.restored(summed_solution(posterior._factor, Check(mean_error=mean_error, sd_error=sd_error)))

    def _seams(self) -> tuple[Array, Array]:
        """New points at the borders, where a region errs most, and for each its own region and the one across."""
        X, territories = self._sample.X, self._division.territories
        rows = np.random.default_rng(self.seed).permutation(len(X))[: _SEAM_CANDIDATES * (len(territories) > 1)]
        located = self._kernel.locate(probes := beside(X, self._kernel, rows))
        across, gaps = territories.neighbors(located)
        nearest = np.argsort(gaps)[:_SEAM_PROBES]
        return probes[nearest], np.column_stack([territories.owners(located), across])[nearest]


def _sites(reader: _Reader, targets: Targets, jitter: float, table: Array) -> Sites:
    return reader.sites(reader.merged(table), targets, jitter)


def _sampled_layout(division: _Division, jitter: float, kernel: Kernel, seed: int, share: float, table: Array) -> Any:
    return own_blocks(*division.sites(table, slice(None), jitter), kernel, seed, share)


def _solved(
    division: _Division,
    targets: Targets,
    jitter: float,
    kernel: Kernel,
    noise: float,
    solver: Solver | None,
    seed: int,
    table: Array,
    probes: Array,
) -> tuple[Region, Any]:
    """The region; and its terms of the likelihood, its method and errors, and its predictions at the probes."""
    sites, own = division.sites(table, targets, jitter)
    totals = Shard(kernel, noise, None, 0, own_blocks(sites, own, kernel, seed)).totals()
    posterior = Posterior.steadily(sites, kernel, noise, solver, seed)
    facts = posterior.solver.describe(), posterior.solution.error, posterior.solution.check.sd_error
    return Region(sites, SolvedFit.of(posterior)), (totals, facts, kriged(posterior, probes, kernel))


def _own_rows(table: Array) -> Array:
    return table[table[:, -1] > 0, :-1]


def _within(reader: _Reader, noise: float, scales: Array, table: Array) -> tuple[int, float]:
    return len(table), reader.merged(table).log_likelihood_within(noise, scales)


def _root_mean_square(errors: Array) -> float:
    return float(np.sqrt(np.sum(errors**2, axis=0) / max(len(errors), 1)).max())
