"""Predictions of a model's training rows that did not see them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone, is_classifier
from sklearn.utils import _safe_indexing

from mercer.engine.progress import tick
from mercer.inputs import Array, quietly
from mercer.models.linear.measurement_error import MeasurementErrorModel
from mercer.plot.checks import LEVELS
from mercer.plot.sections import read
from mercer.stats.folds import site_folds
from mercer.stats.intervals import central_intervals, for_prediction, normal_intervals, predicts_sd

_FOLDS = 5
_MOST_ROWS = 2000  # to predict: beyond this, one fold tells enough


@dataclass(frozen=True)
class HeldOut:
    """The predictions for some `rows`, with whatever else the model gives."""

    method: str
    rows: Array
    predicted: Array
    sd: Array | None = None
    ends: Array | None = None
    """Of the intervals, as (LEVELS, 2, rows)."""
    probabilities: Array | None = None


def hold_out(model: Any, X: Any, y: Array, per_row: dict[str, Array]) -> HeldOut:
    """`per_row` holds the other arguments of the fit, such as weights and exposures."""
    if _can_leave_one_out(model, X, y):
        mean, sd = map(np.ravel, model.leave_one_out())
        if len(rows := np.flatnonzero(np.isfinite(mean + sd))):
            method = "Each site was predicted from all the others, with the kernel and noise as fitted."
            return HeldOut(method, rows, mean[rows], sd[rows], normal_intervals(mean[rows], sd[rows], LEVELS))
    try:
        with quietly():  # The user's own fit has given any warnings.
            return _by_folds(model, X, y, per_row)
    except ValueError as error:
        method = (
            "These are the model's own training rows, so the checks flatter it. It could not be checked on rows left "
            f"out of the fit: {error}"
        )
        return HeldOut(method, np.arange(len(y)), **_predictions(model, X, getattr(model, "classes_", None), per_row))


def _can_leave_one_out(model: Any, X: Any, y: Array) -> bool:
    if not hasattr(model, "leave_one_out") or getattr(model, "likelihood", None) or is_classifier(model):
        return False
    return np.array_equal(model._rows.X, read(model, X)[0]) and len(model._train) > 1


def _by_folds(model: Any, X: Any, y: Array, per_row: dict[str, Array]) -> HeldOut:
    classes = getattr(model, "classes_", None)
    count = max(min(_FOLDS, len(y)), len(y) // _MOST_ROWS)
    folds = site_folds(read(model, X)[0], count, 0, None if classes is None else y)
    folds = folds if len(y) <= _MOST_ROWS else folds[:1]
    found = []
    for fold in folds:
        tick("checking on rows left out")
        rest = np.setdiff1d(np.arange(len(y)), fold)
        fitted = clone(model).fit(_safe_indexing(X, rest), y[rest], **_at(per_row, rest))
        found.append(_predictions(fitted, _safe_indexing(X, fold), classes, _at(per_row, fold)))
    joined = {name: np.concatenate([one[name] for one in found], -1 if name == "ends" else 0) for name in found[0]}
    method = (
        f"The rows were dealt at random into {len(folds)} folds, and each was predicted by a new fit to the others."
    )
    if len(folds) == 1:
        method = f"{len(folds[0]):,} rows were chosen at random, and predicted by a new fit to the others."
    return HeldOut(method, np.concatenate(folds), **joined)


def _at(per_row: dict[str, Array], rows: Array) -> dict[str, Array]:
    return {name: values[rows] for name, values in per_row.items()}


def _predictions(model: Any, X: Any, classes: Array | None, per_row: dict[str, Array]) -> dict[str, Array]:
    if classes is not None:
        found = {"predicted": model.predict(X)}
        if hasattr(model, "predict_proba"):
            found["probabilities"] = model.predict_proba(X) @ (model.classes_[:, None] == classes)
        return found
    if not predicts_sd(model) or isinstance(model, MeasurementErrorModel):  # whose sd is only that of its plane
        return {"predicted": np.ravel(model.predict(X))}
    known = for_prediction(model, per_row)
    mean, sd = map(np.ravel, model.predict(X, return_std=True, **known))
    ends = central_intervals(model, X, LEVELS, (mean, sd), **known).reshape(len(LEVELS), 2, -1)
    return {"predicted": mean, "sd": sd, "ends": ends}
