"""Carry a Gaussian process from the sample that it was learned on to all the rows of its partitions."""

from dataclasses import replace
from itertools import repeat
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


def on_all_rows(
    whole: Whole, found: Parameters, kernel: Kernel | None, noise: float | Learn | None
) -> tuple[Parameters, Posterior]:
    """`kernel` and `noise` are what was asked for."""
    if found.errors and whole.pilot.sites.target_count == 1:  # they are those of what was learned
        found = _polished(whole, found, _reopened(found.kernel, kernel), noise)
    sample = whole.pilot.sites
    posterior = whole.posterior(sample, found.kernel.bind(whole.schema, sample.X), found.noise)
    return replace(found, kernel=posterior.kernel, jitter=posterior.sites.jitter, draws=[]), posterior


def _polished(whole: Whole, found: Parameters, kernel: Kernel, noise: float | Learn | None) -> Parameters:
    if (likelihood := whole.likelihood(FINAL_BUDGET)) is None:
        return found
    tick("polishing the parameters on all the rows")
    sample, (plan, scatter) = whole.pilot.sites, likelihood
    scatter = Scatter.none() if isinstance(noise, float) else scatter
    learner = Learner(sample, scatter, whole.schema, float(sample.targets.var()), noise, None, whole.seed)
    coordinates = learner.coordinates(kernel, found.noise)
    stage = Stage(Vecchia(), plan, FINAL_BUDGET, found.kernel)
    best = learner.descend(coordinates, stage, coordinates.clip(np.zeros(coordinates.size)), ROUGH / 2)
    errors = standard_errors(coordinates, best.point.theta, best.curvature)
    return replace(found, kernel=best.point.kernel, noise=best.point.noise, errors=errors)


def _reopened(fitted: Kernel, asked: Kernel | None) -> Kernel:
    """With what was learned open again, from where it ended, and under the same bounds, priors and ties."""
    settings = (
        (leaf.get_params() for leaf in asked.leaves()) if asked else repeat({"lengthscale": None, "variance": None})
    )

    def restarted(value: Any, given: Learn) -> Learn:
        start = np.clip(value, *given.bounds) if given.bounds is not None and np.ndim(value) < 2 else value
        return Learn(start, bounds=given.bounds, prior=given.prior, name=given.name)

    def reopened(leaf: Any) -> Any:
        given = next(settings)
        names = [name for name in leaf.parameters() if isinstance(given.get(name, "fixed"), Learn | None)]
        # Of the variances in a product that were left out, only one was learned, and the others are 1.
        names = [name for name in names if given[name] or name != "variance" or leaf.variance != 1.0]
        return leaf.having(**{name: restarted(getattr(leaf, name), given[name] or Learn()) for name in names})

    return fitted.map_leaves(reopened)
