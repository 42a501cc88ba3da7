"""What all estimators share."""

from functools import cached_property
from typing import Any

import numpy as np

from mercer.inputs import Schema


def derived(model: Any) -> set[str]:
    """The attributes that a model rebuilds on demand from its others."""
    return {name for name in vars(model) if isinstance(getattr(type(model), name, None), cached_property)}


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
