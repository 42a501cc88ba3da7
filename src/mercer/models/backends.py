"""Run an estimator's methods on the back end that it names."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Any, TypeVar

from mercer.engine.backend import using
from mercer.inputs import on_host

Model = TypeVar("Model", bound=type)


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
        with using(self.backend, required):
            return method(self, *map(on_host, arguments), **{name: on_host(one) for name, one in options.items()})

    return routed
