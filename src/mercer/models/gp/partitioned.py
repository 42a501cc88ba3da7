"""Carry a Gaussian process from the sample that it was learned on to all the rows of its partitions."""

from dataclasses import replace
from typing import Any

import numpy as np

from mercer.engine.progress import tick
from mercer.inference.errors import standard_errors
from mercer.inference.evidence import Scatter
from mercer.inference.learning import FINAL_BUDGET, ROUGH, Learner, Stage
from mercer.kernels import Kernel, Learn
from mercer.models.gp.fitting import Parameters
from mercer.models.whole import Whole
from mercer.solvers.posterior import Posterior
from mercer.solvers.vecchia import Vecchia


def on_all_rows(whole: Whole, found: Parameters, noise: float | Learn | None) -> tuple[Parameters, Posterior]:
    """`noise` is what was asked for."""
    learns = not isinstance(noise, float) or any(leaf.learned for leaf in found.kernel.leaves())
    if learns and whole.pilot.sites.target_count == 1:
        found = _polished(whole, found, noise)
    sample = whole.pilot.sites
    posterior = whole.posterior(sample, found.kernel.bind(whole.schema, sample.X), found.noise)
    return replace(found, kernel=posterior.kernel, jitter=posterior.sites.jitter, draws=[]), posterior


def _polished(whole: Whole, found: Parameters, noise: float | Learn | None) -> Parameters:
    if (plan := whole.likelihood()) is None:
        return found
    tick("polishing the parameters on all the rows")
    sample, no_scatter = whole.pilot.sites, Scatter(np.empty(0), np.empty((0, 1)), np.empty(0))
    learner = Learner(sample, no_scatter, whole.schema, float(sample.targets.var()), noise, None, whole.seed)
    coordinates = learner.coordinates(found.kernel.map_leaves(_reopened), found.noise)
    stage = Stage(Vecchia(), plan, FINAL_BUDGET, found.kernel)
    best = learner.descend(coordinates, stage, coordinates.clip(np.zeros(coordinates.size)), ROUGH / 2)
    errors = standard_errors(coordinates, best.point.theta, best.curvature)
    return replace(found, kernel=best.point.kernel, noise=best.point.noise, errors=errors)


def _reopened(leaf: Any) -> Kernel:
    """With what was learned open again, from where it ended, and under the same bounds, priors and ties."""

    def reopened(value: Any, asked: Learn | None) -> Learn:
        asked = asked or Learn()
        start = np.clip(value, *asked.bounds) if asked.bounds is not None and np.ndim(value) < 2 else value
        return Learn(start, bounds=asked.bounds, prior=asked.prior, name=asked.name)

    return leaf.having(**{name: reopened(getattr(leaf, name), leaf.asked[name]) for name in leaf.learned})
