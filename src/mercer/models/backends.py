"""Run an estimator's methods on the back end that it names."""

import copy
import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar

import numpy as np

from mercer.engine.backend import current, using
from mercer.inputs import Array, as_row_values, as_targets, on_host
from mercer.models.partitions import by_partition, summaries

Model = TypeVar("Model", bound=type)

_ROW_BY_ROW = {"predict", "predict_interval", "predict_quantiles", "log_density", "confidence_band", "transform"}
_ONE_PER_ROW = {"y", "noise", "exposure", "relative_noise"}


def on_its_backend(model: Model) -> Model:
    """Public methods then use `self.backend`, and take CuPy and PyTorch arrays. Only a fit insists on the back end."""
    model.backend = "cpu"  # type: ignore[attr-defined]  # for a model file that names none
    for name, method in inspect.getmembers(model, inspect.isfunction):
        if name == "score" or (method.__module__.startswith("mercer.") and not name.startswith("_")):
            setattr(model, name, _routed(method, required=name.startswith("fit")))
    return model


def _routed(method: Callable[..., Any], required: bool) -> Callable[..., Any]:
    @wraps(method)
    def routed(self: Any, *arguments: Any, **options: Any) -> Any:
        arguments, options = tuple(map(on_host, arguments)), {key: on_host(one) for key, one in options.items()}
        if self.backend == "cpu" and not current.get():  # small models cannot spare the few microseconds
            return method(self, *arguments, **options)
        with using(self.backend, required):
            if current.get() and (name := method.__name__) in {"score", *_ROW_BY_ROW}:
                asked = inspect.signature(method).bind(self, *arguments, **options).arguments
                if (results := _score(**asked) if name == "score" else _by_partition(name, **asked)) is not None:
                    return results
            return method(self, *arguments, **options)

    return routed


def _by_partition(name: str, /, self: Any, X: Any, **options: Any) -> Any:
    if options.get("return_cov"):
        return None
    model, here = _to_send(self)
    by_row = {key: options.pop(key) for key in _ONE_PER_ROW & options.keys()}
    work = partial(_called, partial(getattr(type(model), name), model, **options), list(by_row))
    return by_partition(work, X, list(by_row.values()), list(getattr(self, "feature_names_in_", ())), here)


def _to_send(fitted: Any) -> tuple[Any, bool]:
    """A copy for rows in memory, and whether it has to stay here after all."""
    model = copy.copy(fitted)
    model.backend = "cpu"
    return model, getattr(getattr(fitted, "solver_", None), "sends_tasks", False)


def _score(self: Any, X: Any, y: Any, sample_weight: Any = None) -> float | None:
    """R², averaged over the targets, from a few sums for each partition."""
    model, here = _to_send(self)
    if (found := summaries(partial(_squares, model), X, [y, sample_weight], here)) is None:
        return None
    if not any(weight.any() for weight, *_ in found):
        raise ValueError("X has no rows with any weight to score.")
    weights, means, squares, errors = np.swapaxes(found, 0, 1)
    total = np.sum(squares + weights * (means - np.average(means, 0, weights)) ** 2, axis=0)
    # As in scikit-learn, a flat target scores 1 if it is met, and otherwise 0.
    return float(np.mean(1 - np.divide(errors.sum(axis=0), total, out=errors.any(axis=0) * 1.0, where=total > 0)))


def _squares(model: Any, X: Any, y: Any, sample_weight: Any) -> Array:
    """For each target: the weight, the mean, and the sums of squares about that and about the predictions."""
    predicted = model.predict(X).reshape(len(X), -1)
    targets = as_targets(y, len(X)).reshape(predicted.shape)
    weights = as_row_values(1.0 if sample_weight is None else sample_weight, len(X), "sample_weight")
    mean = weights @ targets / (weights.sum() or 1.0)
    squares = weights @ (targets - mean) ** 2, weights @ (targets - predicted) ** 2
    return np.array([np.full(len(mean), weights.sum()), mean, *squares])


def _called(method: Callable[..., Any], keys: list[str], X: Any, *values: Any) -> Any:
    return method(X=X, **dict(zip(keys, values, strict=True)))
