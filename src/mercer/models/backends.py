"""Run an estimator's methods on the back end that it names."""

import copy
import inspect
from collections.abc import Callable
from functools import partial, wraps
from typing import Any, TypeVar

from mercer.engine.backend import current, using
from mercer.inputs import on_host
from mercer.models.partitions import by_partition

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
            if current.get() and method.__name__ in _ROW_BY_ROW:
                asked = inspect.signature(method).bind(self, *arguments, **options).arguments
                if (results := _by_partition(method.__name__, **asked)) is not None:
                    return results
            return method(self, *arguments, **options)

    return routed


def _by_partition(name: str, /, self: Any, X: Any, **options: Any) -> Any:
    if options.get("return_cov"):
        return None
    model, here = copy.copy(self), getattr(getattr(self, "solver_", None), "sends_tasks", False)
    model.backend = "cpu"
    by_row = {key: options.pop(key) for key in _ONE_PER_ROW & options.keys()}
    work = partial(_called, partial(getattr(type(model), name), model, **options), list(by_row))
    return by_partition(work, X, list(by_row.values()), list(getattr(self, "feature_names_in_", ())), here)


def _called(method: Callable[..., Any], keys: list[str], X: Any, *values: Any) -> Any:
    return method(X=X, **dict(zip(keys, values, strict=True)))
