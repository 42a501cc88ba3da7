"""Central intervals for new observations, from a model of any kind."""

from collections.abc import Sequence
from inspect import signature
from typing import Any

import numpy as np
from scipy.special import ndtri

from mercer.inputs import Array
from mercer.stats.scores import require_level


def predicts_sd(model: Any) -> bool:
    return "return_std" in signature(model.predict).parameters


def is_gaussian(model: Any) -> bool:
    """Whether the mean and sd are all that the model has to say of a new observation."""
    return not hasattr(model, "predict_interval") or getattr(model, "likelihood_", True) is None


def central_intervals(model: Any, X: Any, levels: Sequence[float], moments: Any = None, **options: Any) -> Array:
    """The ends, as (levels, 2, rows). `moments` is the mean and sd at X, if those have been predicted already."""
    if is_gaussian(model):
        mean, sd = moments or model.predict(X, return_std=True, **options)
        return normal_intervals(mean, sd, levels)
    if hasattr(model, "predict_quantiles"):  # which finds all the ends in one pass
        quantiles = np.moveaxis(model.predict_quantiles(X, _tails(levels).ravel(), **options), -1, 0)
        return quantiles.reshape(len(levels), 2, *quantiles.shape[1:])
    return np.array([model.predict_interval(X, level, **options) for level in levels])


def normal_intervals(mean: Array, sd: Array, levels: Sequence[float]) -> Array:
    return mean + np.multiply.outer(ndtri(_tails(levels)), sd)


def for_prediction(model: Any, per_row: dict[str, Any]) -> dict[str, Any]:
    """Those of a fit's arguments for each row that say how a new row is measured, such as its exposure."""
    return {name: values for name, values in per_row.items() if name in signature(model.predict).parameters}


def _tails(levels: Sequence[float]) -> Array:
    for level in levels:
        require_level(level)
    return (1 + np.outer(levels, [-1, 1])) / 2
