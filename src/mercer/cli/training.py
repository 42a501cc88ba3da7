"""From a recipe and a table to an estimator and the rows that it learns from."""

import difflib
from dataclasses import dataclass, replace
from inspect import isabstract
from pathlib import Path
from typing import Any

import pandas as pd
import typer
from sklearn.base import clone

import mercer
from mercer.cli.options import Family, Recipe, Transform
from mercer.cli.selection import complete_rows, default_inputs, holding_text, split_names
from mercer.inputs import warn
from mercer.io.sources import Dialect
from mercer.io.tables import Table, read_table
from mercer.kernels import Kernel
from mercer.kernels.expression import parse, parse_value

_FOR_NUMBERS = {
    Family.GP: "GPRegressor",
    Family.RIDGE: "KernelRidge",
    Family.SVM: "SVR",
    Family.LINEAR: "LinearModel",
    Family.BAYESIAN: "BayesianLinearModel",
    Family.MEASUREMENT_ERROR: "MeasurementErrorModel",
    Family.OUTLIERS: "OneClassSVM",
    Family.COX: "CoxProcess",
}
_FOR_CLASSES = {Family.GP: "GPClassifier", Family.SVM: "SVC"}
_NUMBERS_ONLY = (Family.BAYESIAN, Family.MEASUREMENT_ERROR, Family.COX)
# Where a table's reader expects another default than scikit-learn's, whose nu calls half of all rows outliers.
_DEFAULTS: dict[str, dict[str, Any]] = {"SVC": {"probability": True}, "OneClassSVM": {"nu": 0.05}}


@dataclass(frozen=True)
class Training:
    """An unfitted estimator, with its inputs and its target by line."""

    estimator: Any
    X: pd.DataFrame
    y: pd.Series | None

    @property
    def core(self) -> Any:
        """The estimator, without any transform of its target."""
        return getattr(self.estimator, "regressor", self.estimator)

    def fit(self, rows: Any = slice(None)) -> Any:
        model = clone(self.estimator).fit(self.X.iloc[rows], None if self.y is None else self.y.iloc[rows])
        if self.y is not None:
            model.target_names_ = [self.y.name]  # It names the columns of predictions.
        return model


def read_for(recipe: Recipe, path: Path, dialect: Dialect) -> Table:
    """The table that holds the recipe's columns. Faults of the recipe alone are found before it is read."""
    if (recipe.target is None) != (recipe.model in (Family.OUTLIERS, Family.COX)):
        raise typer.BadParameter("give --target, the column to predict. Only the models outliers and cox take none.")
    _settings(recipe)
    return read_table(path, [*_targets(recipe), *split_names(recipe.inputs), *_covariates(recipe)], dialect)


def prepare(recipe: Recipe, table: Table, inputs: list[str] | None = None) -> Training:
    """`inputs` takes the place of the recipe's."""
    settings, targets, covariates = _settings(recipe), _targets(recipe), _covariates(recipe)
    classes = [name for name in targets if _holds_classes(table, name, recipe)]
    listed = inputs or split_names(recipe.inputs)
    names = listed or default_inputs(table, targets, settings.get("kernel"), recipe.model not in _NUMBERS_ONLY)
    # A covariate is an input too, whether or not it was listed, and however it was spelt there.
    in_trend = {table.column(name): name for name in covariates}
    own = [in_trend.get(table.column(name), name) for name in names if listed or table.column(name) not in in_trend]
    names = list(dict.fromkeys(own + covariates))
    if "kernel" in settings and 0 < len(own) < len(names):
        settings["kernel"] = _confined(settings["kernel"], own)
    if targets and table.column(targets[0]) in map(table.column, names):
        raise ValueError(f"The target {recipe.target!r} cannot also be an input.")
    text = holding_text(table, names)
    if text and recipe.model == Family.LINEAR:
        settings.setdefault("formula", "~ .")  # which turns categories into columns
    estimator = _estimator(recipe, settings, bool(classes))
    rows = complete_rows(table, names + targets, text + classes)
    return Training(estimator, rows[names], rows[targets[0]] if targets else None)


def _targets(recipe: Recipe) -> list[str]:
    return [] if recipe.target is None else [recipe.target]


def _covariates(recipe: Recipe) -> list[str]:
    trend = recipe.trend and _parse_trend(recipe.trend)
    return trend if isinstance(trend, list) else []


def _holds_classes(table: Table, target: str, recipe: Recipe) -> bool:
    column = table.column(target)
    distinct = column.labels.nunique()
    if column.kind != "text" and not recipe.classify:
        if distinct == 2 and column.repeats and not recipe.likelihood:
            warn(f"{target!r} has only two values. If they are classes, give --classify.")
        return False
    if not column.repeats:
        raise ValueError(
            f"{table.path}: the target {target!r} must be numbers, or classes that repeat, but it has {distinct:,} "
            f"values in {len(column.labels):,} rows, such as {column.labels.iloc[0][:40]!r}."
        )
    return True


def _confined(kernel: Kernel, columns: list[str]) -> Kernel:
    if isinstance(kernel, mercer.kernels.Globe):
        return kernel
    return kernel.map_leaves(lambda leaf: replace(leaf, columns=columns) if leaf.columns is None else leaf)


def _estimator(recipe: Recipe, settings: dict[str, Any], classify: bool) -> Any:
    family = recipe.model or (Family.SVM if classify else Family.GP)
    if classify and family not in _FOR_CLASSES:
        raise ValueError(f"{recipe.target!r} holds classes, which --model {family} cannot predict. Use svm or gp.")
    kind = getattr(mercer, (_FOR_CLASSES if classify else _FOR_NUMBERS)[family])
    known = kind().get_params(deep=False)
    for name in settings.keys() - known.keys():
        raise ValueError(f"--model {family} ({kind.__name__}) takes no {name}. It takes {', '.join(known)}.")
    estimator = kind(**_DEFAULTS.get(kind.__name__, {}) | settings)
    if recipe.transform is None:
        return estimator
    if kind is not mercer.GPRegressor:
        raise ValueError("--transform goes with --model gp and a target of numbers.")
    return mercer.BoxCoxGP(estimator, power=0 if recipe.transform == Transform.LOG else None)


def _settings(recipe: Recipe) -> dict[str, Any]:
    """The estimator's parameters, as far as the user gave them."""
    given = {
        "kernel": recipe.kernel and parse(recipe.kernel),
        "noise": recipe.noise,
        "trend": recipe.trend and _parse_trend(recipe.trend),
        "likelihood": recipe.likelihood and _parse_likelihood(recipe.likelihood),
    }
    others = dict(map(_parse_setting, recipe.settings or []))
    return {name: value for name, value in given.items() if value is not None} | others


def _parse_trend(text: str) -> str | float | list[str]:
    if text.lower() in ("constant", "linear", "quadratic"):
        return text.lower()
    try:
        return float(text)
    except ValueError:
        return split_names(text)


def _parse_likelihood(text: str) -> Any:
    exported = {name.lower(): getattr(mercer.likelihoods, name) for name in mercer.likelihoods.__all__}
    by_key = {key: kind for key, kind in exported.items() if hasattr(kind, "log_density") and not isabstract(kind)}
    if (key := text.lower().replace("-", "")) not in by_key:
        close = difflib.get_close_matches(key, by_key, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"There are {', '.join(by_key)}."
        raise ValueError(f"There is no likelihood {text!r}. {hint}")
    return by_key[key]()


def _parse_setting(text: str) -> tuple[str, Any]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not value:
        raise ValueError(f"--set takes NAME=VALUE, as in C=10, not {text!r}.")
    constants = {"true": True, "false": False, "none": None, "inf": float("inf")}
    if "~" in value or (value.isidentifier() and value not in (*mercer.solvers.__all__, *mercer.kernels.__all__)):
        return name, constants.get(value.lower(), value)
    return name, parse_value(value, [getattr(mercer.solvers, solver) for solver in mercer.solvers.__all__])
