"""Draws from the posterior of the parameters. With few rows, intervals from the best values alone are too narrow."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mercer.inference.evidence import Evaluation
from mercer.inference.learning import FINAL_BUDGET, ROUGH, Learner
from mercer.inference.optimiser import Minimum
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.solvers import auto

_FULL_ROWS, _NO_ROWS = 100, 150
_TIMES_FOR_A_PERIOD = 5
_PROPOSALS, _KEPT = 32, 12
_WIDENING = 1.3
_LARGEST_SD = 2.5
_LEAST_FALL, _MOST_FALL = 0.5, 2.5  # of the log density, in units of a normal one's


def share_of_averaging(sites: int, learned: Iterable[str]) -> float:
    """How much of the widening applies. It fades, so that nothing jumps with one more row.

    It lasts longer if a period is among the `learned`, since a forecast adds up that one's error with every cycle.
    """
    rows = sites / _TIMES_FOR_A_PERIOD if any("period" in name for name in learned) else sites
    return float(np.clip((_NO_ROWS - rows) / (_NO_ROWS - _FULL_ROWS), 0.0, 1.0))


def parameter_draws(learner: Learner, best: Evaluation) -> list[tuple[float, Kernel, float]]:
    """Weights, kernels and σ² that stand for the posterior under a weak prior."""
    learner, coordinates = replace(learner, cautious=True), best.evidence.coordinates
    stage = learner.stage(auto.for_pilot(learner.sites, best.kernel), best.kernel, best.noise, FINAL_BUDGET)
    mode = learner.descend(coordinates, stage, best.theta, ROUGH)
    normal = _Normal(mode)
    weighted = _by_quadrature(normal) or _by_sampling(normal, np.random.default_rng(learner.seed))
    # Each has the likeliest overall size for its shape, and the mean size is larger than that.
    freedom = len(learner.sites) - learner.sites.trend.shape[1] + learner.scatter.freedom.sum()
    growth = np.log1p(2 / max(freedom, 1)) * mode.point.evidence.scalable * coordinates.amplitude
    return [(weight, *coordinates.at(coordinates.clip(at.theta + growth))) for weight, at in weighted]


class _Normal:
    """The normal approximation about the mode, in the directions that an evaluation does not settle by itself."""

    def __init__(self, mode: Minimum[Evaluation]) -> None:
        self.mode, evidence = mode.point, mode.point.evidence
        precisions, axes = np.linalg.eigh(mode.curvature)
        sds = np.maximum(precisions, _LARGEST_SD**-2) ** -0.5
        self._root = (axes * sds) @ axes.T
        if evidence.scalable:
            size = (axes / sds) @ (axes.T @ evidence.coordinates.amplitude)
            self._root = self._root @ np.linalg.qr(size[:, None], "complete").Q[:, 1:]
        self.size = self._root.shape[1]

    def at(self, shock: Array) -> tuple[float, Evaluation]:
        """So many sds away: the log of the posterior density over that at the mode, and the evaluation."""
        evidence = self.mode.evidence
        found = evidence(evidence.coordinates.clip(self.mode.theta + self._root @ shock))
        return (self.mode.value - found.value, found) if found else (-np.inf, self.mode)


def _by_quadrature(normal: _Normal) -> list[tuple[float, Evaluation]] | None:
    """The mode and two points on each axis, by the unscented rule, if those show the posterior to be near normal."""
    if 2 * normal.size >= _KEPT:
        return None
    square, found = normal.size + 2, [(4.0, normal.mode)]
    for shock in np.sqrt(square) * np.vstack([np.eye(normal.size), -np.eye(normal.size)]):
        log, at = normal.at(shock)
        if not _LEAST_FALL < -2 * log / square < _MOST_FALL:
            return None
        found.append((np.exp(log + square / 2), at))
    total = sum(weight for weight, _ in found)
    return [(float(weight / total), at) for weight, at in found]


def _by_sampling(normal: _Normal, rng: np.random.Generator) -> list[tuple[float, Evaluation]]:
    """Importance sampling, thinned to a few draws."""
    shocks = rng.standard_normal((_PROPOSALS // 2, normal.size))
    shocks /= np.sqrt(np.mean(shocks**2, axis=0))
    shocks = np.vstack([shocks, -shocks])
    densities, found = zip((0.0, normal.mode), *map(normal.at, _WIDENING * shocks), strict=True)
    logs = densities + np.append(0.0, np.sum(shocks**2, axis=1) / 2)
    weights = np.exp(logs - logs.max())
    # Truncation (Ionides, 2008) keeps one lucky proposal from being the whole posterior.
    weights = np.cumsum(np.minimum(weights, weights.mean() * np.sqrt(len(weights))))
    counts = np.bincount(np.searchsorted(weights / weights[-1], (np.arange(_KEPT) + 0.5) / _KEPT), minlength=len(found))
    return [(n / _KEPT, at) for n, at in zip(counts.tolist(), found, strict=True) if n]
