"""Draws from the posterior of the parameters. With few rows, intervals from the best values alone are too narrow."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from mercer.inference.evidence import Evaluation
from mercer.inference.learning import FINAL_BUDGET, ROUGH, Learner
from mercer.kernels import Kernel
from mercer.solvers.dense import Dense

_FULL_ROWS, _NO_ROWS = 100, 150
_TIMES_FOR_A_PERIOD = 5
_PROPOSALS, _KEPT = 32, 12
_WIDENING = 1.3
_LARGEST_SD = 2.5


def share_of_averaging(sites: int, learned: Iterable[str]) -> float:
    """How much of the widening applies. It fades, so that nothing jumps with one more row.

    It lasts longer if a period is among the `learned`, since a forecast adds up that one's error with every cycle.
    """
    rows = sites / _TIMES_FOR_A_PERIOD if any("period" in name for name in learned) else sites
    return float(np.clip((_NO_ROWS - rows) / (_NO_ROWS - _FULL_ROWS), 0.0, 1.0))


def parameter_draws(learner: Learner, best: Evaluation) -> list[tuple[float, Kernel, float]]:
    """Weights, kernels and σ², by importance sampling about the mode under a weak prior."""
    learner, coordinates = replace(learner, cautious=True), best.evidence.coordinates
    stage = learner.stage(Dense(), best.kernel, best.noise, FINAL_BUDGET)
    mode = learner.descend(coordinates, stage, best.theta, ROUGH)
    precisions, axes = np.linalg.eigh(mode.curvature)
    root = (axes * _WIDENING / np.sqrt(np.maximum(precisions, _LARGEST_SD**-2))) @ axes.T
    rng, evidence = np.random.default_rng(learner.seed), learner.evidence(coordinates, stage)
    shocks = rng.standard_normal((_PROPOSALS // 2, coordinates.size))
    shocks /= np.sqrt(np.mean(shocks**2, axis=0))
    found = [(0.0, mode.point)]
    for shock in (*shocks, *-shocks):
        if at := evidence(coordinates.clip(mode.point.theta + root @ shock)):
            found.append((mode.point.value - at.value + shock @ shock / 2, at))
    logs = np.array([log for log, _ in found])
    weights = np.exp(logs - logs.max())
    # Truncation (Ionides, 2008) keeps one lucky proposal from being the whole posterior.
    weights = np.cumsum(np.minimum(weights, weights.mean() * np.sqrt(len(weights))))
    counts = np.bincount(np.searchsorted(weights / weights[-1], (np.arange(_KEPT) + 0.5) / _KEPT), minlength=len(found))
    return [(n / _KEPT, at.kernel, at.noise) for n, (_, at) in zip(counts.tolist(), found, strict=True) if n]
