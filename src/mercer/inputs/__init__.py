"""Turn what users pass into checked float arrays, or say what is wrong with it."""

from mercer.inputs.points import as_points, one_each
from mercer.inputs.schema import KINDS, Array, Column, Schema
from mercer.inputs.values import (
    as_count,
    as_draw_count,
    as_row_values,
    as_seed,
    as_targets,
    as_weights,
    on_host,
    require_finite,
    target_names,
)
from mercer.inputs.warnings import MercerWarning, quietly, warn

__all__ = [
    "KINDS",
    "Array",
    "Column",
    "MercerWarning",
    "Schema",
    "as_count",
    "as_draw_count",
    "as_points",
    "as_row_values",
    "as_seed",
    "as_targets",
    "as_weights",
    "on_host",
    "one_each",
    "quietly",
    "require_finite",
    "target_names",
    "warn",
]
