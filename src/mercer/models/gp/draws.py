"""Posterior draws as functions, by Matheron's rule: a prior draw, corrected by the fit to its own errors."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mercer.engine.progress import progress
from mercer.engine.threads import own_threads
from mercer.inputs import Array, as_draw_count, as_seed
from mercer.spaces.functions import Function

if TYPE_CHECKING:
    from mercer.models.gp.regressor import GPRegressor


def sample_functions(gp: "GPRegressor", n: int | None, random_state: Any) -> Function:
    """What `GPRegressor.sample_functions` does."""
    posterior, trend, mean, scales = gp._posterior, gp._trend, gp.function_, gp.target_scale_
    count, kernel = as_draw_count(n) * len(scales), posterior.kernel
    with progress("Sampling"), own_threads():
        prior, fit = posterior.imagined(count, np.random.default_rng(as_seed(random_state)))

    def at(X: Array) -> Array:
        with own_threads():
            errors = prior(X) - fit.mean(X, kernel) - trend.basis(X) @ fit.solution.coefficients
            values = mean.at(X).reshape(len(X), 1, len(scales)) + errors.reshape(len(X), n or 1, len(scales)) * scales
        return values.reshape(len(X), *([n] if n else []), *mean.weights.shape[1:])

    return Function(at, gp.schema_)
