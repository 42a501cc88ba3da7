"""Shuffle rows into regions with halos, and learn and solve on those.

A region's table is a `Reader`'s with one more column, the last, which marks the rows that are its own.
"""

from functools import partial
from math import ceil
from operator import itemgetter
from statistics import mode
from typing import Any

import numpy as np

from mercer.engine.parts import Parts, total
from mercer.engine.progress import tick
from mercer.inference.evidence import Scatter
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.models.row_tables import Reader
from mercer.solvers.base import Plan, Solver
from mercer.solvers.checks import TOLERANCE, Check, beside
from mercer.solvers.posterior import Posterior
from mercer.solvers.regional import Region, Regional, kriged, likelihood_plan, own_blocks
from mercer.solvers.ridge_solves import SolvedFit
from mercer.solvers.shards import Layout, Shard
from mercer.solvers.sites import Sites
from mercer.solvers.summed import summed_solution
from mercer.solvers.territories import Territories
from mercer.solvers.trend_fit import TrendFit

REGION_ROWS, _COARSE_ROWS = 200_000, 2000
_HALO, _WIDE_HALO = 0.1, 0.6  # as a share of a region's own rows: at first, and if regions disagree at their borders
_SEAM_CANDIDATES, _SEAM_PROBES = 4000, 64
_NOISE_LEVELS = 200


class Regions:
    """Of the `rows` in some tables, drawn up in the coordinates of the reader's kernel from a `sample` of them."""

    def __init__(self, tables: Parts[Array], rows: int, reader: Reader, sample: Sites, seed: int) -> None:
        self._tables, self._rows, self._reader, self._sample, self._seed = tables, rows, reader, sample, seed
        self._metric = reader.kernel.bind(reader.trend.schema, sample.X)  # as a loaded model will
        self._divide(_HALO)

    def _divide(self, halo: float) -> None:
        tick("dividing the rows into regions")
        self._halo, count = halo, ceil(self._rows / REGION_ROWS)
        self._territories = Territories.dividing(self._metric.locate(self._sample.X), count, halo)
        split = partial(_split, self._reader, self._metric, self._territories, _COARSE_ROWS / self._rows)
        self._parts = self._tables.regroup(split, len(self._territories)).kept()

    def own_tables(self) -> Parts[Array]:
        return self._parts.map(_own_rows)

    def likelihood(self, budget: int) -> tuple[Plan, Scatter]:
        """From about `budget` sites. The scatter is that of all the rows, scaled down to the sample's sites."""
        layouts = self._parts.map(partial(_layout, self._reader, self._seed, budget / self._rows)).kept()
        sites, scatter = self.own_tables().reduce(partial(_scatter, self._reader), _pooled)
        return likelihood_plan(self._sample, layouts), scatter.scaled(len(self._sample) / sites)

    def posterior(self, reader: Reader, sample: Sites, kernel: Kernel, noise: float, named: Solver | None) -> Posterior:
        """`named` solves each region."""
        probes, askers = self._seams()
        asked = [probes[(askers == at).any(axis=1)] for at in range(len(self._territories))]
        solved = self._parts.map(partial(_solved, reader, kernel, noise, named, self._seed), asked).kept()
        totals, methods, errors, answers = zip(*solved.each(itemgetter(1)), strict=True)
        method, regions = mode(methods), solved.map(itemgetter(0))
        solver = Regional(total(*totals), self._territories, self._metric, reader.trend.schema, regions, method)
        posterior = Posterior(sample, kernel, noise, solver, self._seed)
        seams = _disagreement(posterior, askers, answers)
        if max(seams) > TOLERANCE and self._halo < _WIDE_HALO:
            del self._parts, solved, regions, solver, posterior  # which frees the workers' memory
            self._divide(_WIDE_HALO)
            return self.posterior(reader, sample, kernel, noise, named)
        mean_error, sd_error = np.max([seams, *errors], axis=0).tolist()
        return posterior.restored(summed_solution(posterior._factor, Check(mean_error=mean_error, sd_error=sd_error)))

    def _seams(self) -> tuple[Array, Array]:
        """New points at the borders, where a region errs most, and for each its own region and the one across."""
        X, territories = self._sample.X, self._territories
        rows = np.random.default_rng(self._seed).permutation(len(X))[:_SEAM_CANDIDATES]
        located = self._metric.locate(probes := beside(X, self._metric, rows))
        across, gaps = territories.neighbors(located)
        nearest = np.argsort(gaps)[: _SEAM_PROBES * (len(territories) > 1)]
        return probes[nearest], np.column_stack([territories.owners(located), across])[nearest]


def _disagreement(posterior: Posterior, askers: Array, answers: Any) -> tuple[float, float]:
    """Between the two regions that each probe was put to: of means in predictive sds, and of sds as a share."""
    if not len(askers):
        return 0.0, 0.0
    sample, fit = posterior.sites, TrendFit.of(posterior._factor)
    noise, scales = np.median(sample.noise(posterior.noise)), np.sqrt(fit.squares / max(fit.freedom, 1)) + 1e-300
    means, sds = np.empty((2, len(askers), sample.target_count)), np.empty((2, len(askers), 1))
    for at, (columns, variance) in enumerate(answers):
        rows, sides = np.nonzero(askers == at)
        means[sides, rows], sds[sides, rows, 0] = columns @ fit.residuals, np.sqrt(variance + noise)
    of_means, of_sds = (means[1] - means[0]) / sds[0] / scales, sds[1] / sds[0] - 1
    return float(np.sqrt(np.mean(of_means**2, axis=0).max())), float(np.sqrt(np.mean(of_sds**2)))


# What follows runs on the workers.


def _split(
    reader: Reader, metric: Kernel, territories: Territories, coarse: float, table: Array
) -> tuple[Array, Array]:
    located = metric.locate(np.ascontiguousarray(reader.points(table)))
    rows, places = territories.copies(located, coarse)
    return np.column_stack([table[rows], territories.owners(located)[rows] == places]), places


def _own_rows(table: Array) -> Array:
    return table[table[:, -1] > 0, :-1]


def _sites(reader: Reader, table: Array) -> tuple[Sites, Array]:
    """And which of them are the region's own."""
    merged = reader.merged(table[:, :-1])
    return reader.sites(merged), np.bincount(merged.places, table[:, -1]) > 0


def _layout(reader: Reader, seed: int, share: float, table: Array) -> Layout:
    return own_blocks(*_sites(reader, table), reader.kernel, seed, share)


def _scatter(reader: Reader, table: Array) -> tuple[int, Scatter]:
    merged = reader.merged(table)
    return _pooled((len(merged.X), merged.scatter()))


def _pooled(*counted: tuple[int, Scatter]) -> tuple[int, Scatter]:
    """The sites in all, and their scatter, with rows of much the same known noise taken together."""
    freedom, squares, known = (
        np.concatenate([getattr(one, name) for _, one in counted]) for name in ("freedom", "squares", "known")
    )
    order = np.argsort(known)
    starts = np.arange(0, len(order), len(order) // _NOISE_LEVELS + 1)
    freedom, squares, known = (np.add.reduceat(one[order], starts) for one in (freedom, squares, freedom * known))
    return sum(sites for sites, _ in counted), Scatter(freedom, squares, known / np.maximum(freedom, 1e-300))


def _solved(
    reader: Reader, kernel: Kernel, noise: float, solver: Solver | None, seed: int, table: Array, probes: Array
) -> tuple[Region, Any]:
    """The region; and its terms of the likelihood, its method, its errors, and its predictions at the probes."""
    sites, own = _sites(reader, table)
    totals = Shard(kernel, noise, None, 0, own_blocks(sites, own, kernel, seed)).totals()
    posterior = Posterior.steadily(sites, kernel, noise, solver, seed)
    errors = posterior.solution.error, posterior.solution.check.sd_error
    facts = totals, posterior.solver.describe(), errors, kriged(posterior, probes, kernel)
    return Region(sites, SolvedFit.of(posterior)), facts
