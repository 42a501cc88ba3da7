"""What all estimators share."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from functools import cached_property, wraps
from html import escape
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from mercer.inputs import Schema
from mercer.kernels import Kernel
from mercer.objects import compared_once
from mercer.solvers import LowRank, Solver


class Estimator(BaseEstimator):
    """A fit that fails or is interrupted leaves the model as it was.

    Pickles and model files leave out the attributes that are cached properties.
    """

    schema_: Schema

    def __init_subclass__(cls, **options: Any) -> None:
        for name in vars(cls).keys() & {"fit", "fit_transform", "update"}:
            setattr(cls, name, _all_or_nothing(vars(cls)[name]))
        super().__init_subclass__(**options)

    def __getstate__(self) -> dict[str, Any]:
        rebuilt = derived(self)
        return {name: value for name, value in vars(self).items() if name not in rebuilt}

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        """In a notebook, a fitted model shows its summary above scikit-learn's view of its settings."""
        views = super()._repr_mimebundle_(**options)
        if "text/html" in views and hasattr(self, "summary") and hasattr(self, "n_features_in_"):
            views["text/html"] = f"<pre>{escape(self.summary())}</pre>{views['text/html']}"
        return views


def _all_or_nothing(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def guarded(self: Estimator, *arguments: Any, **options: Any) -> Any:
        before = Estimator.__getstate__(self)  # without what is derived, which can be as large as the new fit
        try:
            return method(self, *arguments, **options)
        except BaseException:
            self.__dict__ = before
            raise

    return guarded


def as_kernel(kernel: Any) -> Kernel | None:
    if kernel is not None and not isinstance(kernel, Kernel):
        raise TypeError(f"kernel must be one from mercer.kernels, such as Matern(), or None, not {kernel!r}.")
    return kernel and kernel.afresh()


def as_solver(solver: Any, schema: Schema | None = None) -> Solver | None:
    """`None` stands for the automatic choice. Any points in it are read like those with this schema."""
    if not isinstance(solver, Solver) and solver != "auto":
        raise ValueError(f'solver must be "auto" or one from mercer.solvers, such as solvers.Dense(), not {solver!r}.')
    if schema and isinstance(solver, LowRank):
        return solver.reading(schema)
    return solver if isinstance(solver, Solver) else None


def reusing(schema: Schema, solver: Solver | None, room: float = 5e8) -> AbstractContextManager[None]:
    """While this lasts, each pair of objects is compared only once. Not so under a solver chosen to skip most pairs."""
    return compared_once(schema.objects.values(), room if solver is None or solver.exact else 0.0)


def derived(model: Any) -> set[str]:
    """The attributes that a model rebuilds on demand from its others."""
    return {name for name in vars(model) if isinstance(getattr(type(model), name, None), cached_property)}


def require_fitted(model: Any) -> None:
    """As scikit-learn's `check_is_fitted`, which takes a good part of the time of predicting one row."""
    if not hasattr(model, "schema_"):
        raise NotFittedError(f"This {type(model).__name__} is not fitted yet. Call fit first.")


def forget_fit(model: Any) -> None:
    """Drop all that an earlier fit left."""
    fitted = {name for name in vars(model) if name.endswith("_") and not name.startswith("__")}
    for name in fitted | derived(model):
        delattr(model, name)


def remember_columns(model: Any, schema: Schema) -> None:
    """Record the training columns, in our form and in scikit-learn's."""
    model.schema_, model.n_features_in_ = schema, schema.width
    if schema.names:
        model.feature_names_in_ = np.array(schema.names, object)
