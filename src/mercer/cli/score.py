"""The work of `mercer score`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import typer
from sklearn.base import is_classifier

import mercer
from mercer.cli.messages import print_result
from mercer.cli.models import gives_sd, input_names, load_named, require_arguments, text_inputs
from mercer.cli.options import Recipe
from mercer.cli.selection import complete_rows, split_names
from mercer.cli.settings import parameters, per_row_columns
from mercer.cli.training import Training, prepare, read_for
from mercer.engine.progress import progress
from mercer.inputs import Array, as_points
from mercer.io.header import find_column
from mercer.io.sources import Dialect
from mercer.io.tables import read_table
from mercer.models.summary import tabulate
from mercer.stats.folds import site_folds
from mercer.stats.intervals import central_intervals, for_prediction
from mercer.stats.scorers import all_scores

_LEVELS = (0.5, 0.8, 0.95, 0.99)
_CHANCES = (0.6, 0.8, 0.95)  # the edges between bins of confidence
_LABELS = {"mae": "MAE", "rmse": "RMSE", "crps": "CRPS", "r_squared": "R²"}

Trial = tuple[Any, pd.DataFrame, pd.Series, dict[str, Any]]
"""A fitted model, and rows that it has not seen, with their exposures or noises."""


@dataclass(frozen=True)
class Folds:
    count: int
    blocks: str | None
    block_size: float | None
    seed: int

    def split(self, training: Training) -> Iterable[tuple[Array, Array]]:
        X, y = training.X, training.y
        if self.blocks or self.block_size:
            columns = [_input_at(X, name) for name in split_names(self.blocks)] or None
            folds = mercer.SpatialKFold(self.count, block_size=self.block_size, columns=columns, random_state=self.seed)
            return folds.split(X)
        if len(X) < self.count:
            raise ValueError(f"{len(X)} rows are too few for {self.count} folds. Give fewer --folds.")
        classes = np.asarray(y) if is_classifier(training.estimator) else None
        tests = site_folds(as_points(X, objects=True)[0], self.count, self.seed, classes)
        return [(np.setdiff1d(np.arange(len(X)), test), test) for test in tests]


def score_table(path: Path, dialect: Dialect, recipe: Recipe, folds: Folds, as_json: bool) -> None:
    if not recipe.target:
        raise typer.BadParameter("give --target, the column to predict.")
    training = prepare(recipe, read_for(recipe, path, dialect))
    X, y = training.X, training.y
    assert y is not None

    splits = list(folds.split(training))

    def trials() -> Iterator[Trial]:
        for number, (kept, held_out) in enumerate(splits, 1):
            with progress(f"Fold {number} of {folds.count}"):
                model = training.fit(kept)
            yield model, X.iloc[held_out], y.iloc[held_out], for_prediction(model, training.arguments(held_out))

    how = f"{folds.count} folds" + " of whole blocks" * bool(folds.blocks or folds.block_size)
    tested = y.iloc[np.concatenate([held_out for _, held_out in splits])]
    _report(training.estimator, trials(), tested, f"each held out once in {how}", as_json)


def score_saved(model_path: Path, path: Path, dialect: Dialect, recipe: Recipe, as_json: bool) -> None:
    per_row = per_row_columns(recipe)
    if parameters(recipe) or recipe.inputs or recipe.model or recipe.transform or recipe.classify:
        raise typer.BadParameter("a --saved model is scored as it is, so leave out the options that describe one.")
    model = load_named(model_path, recipe.backend)
    require_arguments(model, "predict", per_row)
    names, targets = input_names(model), [recipe.target] if recipe.target else getattr(model, "target_names_", None)
    if not targets or len(targets) > 1 or not hasattr(model, "score"):
        raise ValueError(f"To be scored, {model_path} must predict one column. Name that with --target.")
    needed = list(dict.fromkeys([*names, *targets, *per_row.values()]))
    table = read_table(path, needed, dialect)
    labels = is_classifier(model) and isinstance(model.classes_[0], str)
    rows = complete_rows(table, needed, text_inputs(model, table) + targets * labels)
    y, arguments = rows[targets[0]], {name: rows[column] for name, column in per_row.items()}
    _report(model, [(model, rows[names], y, arguments)], y, f"of {path}", as_json)


def _input_at(X: pd.DataFrame, name: str) -> int:
    try:
        return find_column(list(X.columns), name)
    except ValueError:
        raise ValueError(f"--blocks names {name!r}, which is not among the inputs: {', '.join(X.columns)}.") from None


def _report(estimator: Any, trials: Iterable[Trial], y: pd.Series, source: str, as_json: bool) -> None:
    scores, calibration = (_of_classes if is_classifier(estimator) else _of_numbers)(trials, y)
    facts = {_LABELS.get(name, name.replace("_", " ").capitalize()): [f"{value:.4g}"] for name, value in scores.items()}
    facts["Calibration"] = [
        f"classes predicted with {row['expected']:.1%} were right in {row['observed']:.1%} of {row['rows']:,} rows"
        if "rows" in row
        else f"{row['expected']:.0%} intervals hold {row['observed']:.1%} of the rows"
        for row in calibration
    ]
    name = type(estimator).__name__
    text = tabulate(f"{name} for {y.name}, on {len(y):,} rows {source}", facts)
    print_result(text, {"model": name, "rows": len(y), **scores, "calibration": calibration}, as_json)


def _of_numbers(trials: Iterable[Trial], y: pd.Series) -> tuple[dict[str, float], list[dict[str, Any]]]:
    errors, covered = [], []
    proper: dict[str, float] = {}
    for model, X, truth, per_row in trials:
        mean, sd = model.predict(X, return_std=True, **per_row) if gives_sd(model) else (model.predict(X), None)
        errors.append(truth - np.ravel(mean))
        if sd is not None:
            ends = central_intervals(model, X, _LEVELS, (mean, sd), **per_row)
            covered.append([truth.between(np.ravel(lower), np.ravel(upper)).sum() for lower, upper in ends])
            signed = all_scores(model, X, truth.to_numpy().reshape(np.shape(mean)), **per_row)
            for name in ("crps", "interval_score", "log_score"):
                proper[name] = proper.get(name, 0.0) - signed[f"neg_{name}"] * len(X) / len(y)
    error, spread = np.concatenate(errors), y.var(ddof=0)
    scores = {"rmse": np.sqrt(np.mean(error**2)), "mae": np.mean(abs(error))}
    scores["r_squared"] = 1 - np.mean(error**2) / spread if spread else np.nan
    shares = zip(_LEVELS, np.sum(covered, axis=0) / len(y), strict=True) if covered else ()
    return scores | proper, [{"expected": level, "observed": share} for level, share in shares]


def _of_classes(trials: Iterable[Trial], y: pd.Series) -> tuple[dict[str, float], list[dict[str, Any]]]:
    parts = []
    for model, X, truth, _ in trials:
        actual = truth.to_numpy()[:, None] == model.classes_
        if hasattr(model, "predict_proba"):
            chances = model.predict_proba(X)
            right = actual[np.arange(len(X)), chances.argmax(axis=1)]
            parts.append(
                pd.DataFrame({"right": right, "sure": chances.max(axis=1), "given": (chances * actual).sum(1)})
            )
        else:
            parts.append(pd.DataFrame({"right": model.predict(X) == truth}))
    rows = pd.concat(parts)
    scores = {"accuracy": rows.right.mean(), "commonest_class": y.value_counts(normalize=True).max()}
    if "sure" not in rows:
        return scores, []
    scores["log_loss"] = -np.log(rows.given.clip(lower=1e-15)).mean()
    bins = [part for _, part in rows.groupby(np.digitize(rows.sure, _CHANCES))]
    return scores, [{"expected": part.sure.mean(), "observed": part.right.mean(), "rows": len(part)} for part in bins]
