"""From a recipe and a table to an estimator and the rows that it learns from."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
import typer
from sklearn.base import clone

import mercer
from mercer.cli.models import require_arguments, use_backend
from mercer.cli.options import Family, Recipe, Transform
from mercer.cli.selection import complete_rows, default_inputs, holding_text, split_names
from mercer.cli.settings import covariates, parameters, per_row_columns
from mercer.inputs import warn
from mercer.io.sources import Dialect
from mercer.io.tables import Table, read_table
from mercer.models.confinement import confined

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
    per_row: pd.DataFrame
    """A column for each further argument of the fit, such as `sample_weight`."""

    @property
    def core(self) -> Any:
        """The estimator, without any transform of its target."""
        return getattr(self.estimator, "regressor", self.estimator)

    def arguments(self, rows: Any = slice(None)) -> dict[str, Any]:
        return {str(name): values.to_numpy()[rows] for name, values in self.per_row.items()}

    def fit(self, rows: Any = slice(None)) -> Any:
        y = None if self.y is None else self.y.iloc[rows]
        return clone(self.estimator).fit(self.X.iloc[rows], y, **self.arguments(rows))


def read_for(recipe: Recipe, path: Path, dialect: Dialect) -> Table:
    return read_table(path, named_columns(recipe), dialect)


def named_columns(recipe: Recipe) -> list[str]:
    """Those that the table must hold. Faults of the recipe alone are found here, before that is read."""
    if (recipe.target is None) != (recipe.model in (Family.OUTLIERS, Family.COX)):
        raise typer.BadParameter("give --target, the column to predict. Only the models outliers and cox take none.")
    parameters(recipe)
    return [*_targets(recipe), *split_names(recipe.inputs), *covariates(recipe), *per_row_columns(recipe).values()]


def prepare(recipe: Recipe, table: Table, inputs: list[str] | None = None) -> Training:
    """`inputs` takes the place of the recipe's."""
    settings, targets, per_row = parameters(recipe), _targets(recipe), per_row_columns(recipe)
    classes = [name for name in targets if _holds_classes(table, name, recipe)]
    listed, reserved = inputs or split_names(recipe.inputs), [*targets, *per_row.values()]
    names = listed or default_inputs(table, reserved, settings.get("kernel"), recipe.model not in _NUMBERS_ONLY)
    # A covariate is an input too, whether or not it was listed, and however it was spelt there.
    in_trend = {table.column(name): name for name in covariates(recipe)}
    own = [in_trend.get(table.column(name), name) for name in names if listed or table.column(name) not in in_trend]
    names = list(dict.fromkeys([*own, *in_trend.values()]))
    if "kernel" in settings and 0 < len(own) < len(names):
        settings["kernel"] = confined(settings["kernel"], own)
    if targets and table.column(targets[0]) in map(table.column, names):
        raise ValueError(f"The target {recipe.target!r} cannot also be an input.")
    text = holding_text(table, names)
    if text and recipe.model == Family.LINEAR:
        settings.setdefault("formula", "~ .")  # which turns categories into columns
    estimator = _estimator(recipe, settings, bool(classes))
    require_arguments(estimator, "fit", per_row)
    labels = holding_text(table, [per_row["groups"]]) if "groups" in per_row else []
    rows = complete_rows(table, list(dict.fromkeys(names + reserved)), text + classes + labels)
    arguments = pd.DataFrame({name: rows[column] for name, column in per_row.items()})
    return Training(estimator, rows[names], rows[targets[0]] if targets else None, arguments)


def _targets(recipe: Recipe) -> list[str]:
    return [] if recipe.target is None else [recipe.target]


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


def _estimator(recipe: Recipe, settings: dict[str, Any], classify: bool) -> Any:
    family = recipe.model or (Family.SVM if classify else Family.GP)
    if classify and family not in _FOR_CLASSES:
        raise ValueError(f"{recipe.target!r} holds classes, which --model {family} cannot predict. Use svm or gp.")
    kind = getattr(mercer, (_FOR_CLASSES if classify else _FOR_NUMBERS)[family])
    known = kind().get_params(deep=False)
    for name in settings.keys() - known.keys():
        raise ValueError(f"--model {family} ({kind.__name__}) takes no {name}. It takes {', '.join(known)}.")
    estimator = kind(**_DEFAULTS.get(kind.__name__, {}) | settings)
    use_backend(estimator, recipe.backend)
    if recipe.transform is None:
        return estimator
    if kind is not mercer.GPRegressor:
        raise ValueError("--transform goes with --model gp and a target of numbers.")
    return mercer.BoxCoxGP(estimator, power=0 if recipe.transform == Transform.LOG else None)
