"""What the commands ask of a fitted model of any kind: its columns, its predictions and its summary."""

from collections.abc import Iterable
from inspect import signature
from numbers import Real
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mercer
from mercer.cli.messages import print_result
from mercer.cli.selection import holding_text
from mercer.engine.backend import using
from mercer.inputs import Array
from mercer.io.tables import Table
from mercer.kernels import Kernel
from mercer.stats.intervals import central_intervals

_REPORTED = (
    *["kernel_", "noise_", "trend_coef_", "trend_se_", "power_", "alpha_", "C_", "classes_", "intercept_", "coef_"],
    *["standard_errors_", "explained_variance_ratio_", "log_marginal_likelihood_"],
)


def load_named(path: Path, backend: str | None = None) -> Any:
    """A saved model whose inputs have names."""
    model = mercer.load(path)
    if not input_names(model):
        raise ValueError(f"{path} has no column names to match. Fit the model to a data frame before saving it.")
    use_backend(getattr(model, "regressor_", model), backend)
    return model


def use_backend(model: Any, backend: str | None) -> None:
    """Set the back end, if one is named. It must be there, since a fitted model would quietly use the CPU."""
    if backend and "backend" in model.get_params(deep=False):
        with using(backend := str(backend)):
            model.set_params(backend=backend)
    elif backend not in (None, "cpu"):
        raise ValueError(f"{type(model).__name__} runs only on the CPU. Leave out --backend.")


def require_arguments(model: Any, method: str, names: Iterable[str]) -> None:
    """Refuse values for each row that the model's method has no use for."""
    known = signature(getattr(model, method, model.fit)).parameters
    for name in names:
        if name not in known or name in ("X", "y"):
            raise ValueError(f"{type(model).__name__}.{method} takes no {name} for each row.")


def input_names(model: Any) -> list[str]:
    if getattr(model, "formula", None) and hasattr(model, "feature_names_in_") and model.kernel is None:
        return list(model.function_.schema.names)
    return list(getattr(model, "feature_names_in_", []))


def text_inputs(model: Any, table: Table) -> list[str]:
    names = input_names(model)
    return [names[at] for at in model.schema_.objects] if hasattr(model, "schema_") else holding_text(table, names)


def gives_sd(model: Any) -> bool:
    """Whether it gives the sd of a new measurement, as well as that of its function."""
    return hasattr(model, "predict_interval")


def predictions(
    model: Any, X: pd.DataFrame, latent: bool = False, level: float | None = None, **per_row: pd.Series
) -> pd.DataFrame:
    """All that the model says about each row, under names for a table."""
    from sklearn.base import is_classifier, is_outlier_detector  # which is slow to import, and some commands never do

    if (latent or level) and not gives_sd(model):
        raise ValueError(f"{type(model).__name__} predicts no sd, so it takes neither --latent nor --level.")
    targets = ["intensity"] if hasattr(model, "window_") else getattr(model, "target_names_", None)
    if is_outlier_detector(model):
        margin = model.decision_function(X)
        columns = {"outlier": (margin < 0).astype(int), "margin": margin}
    elif is_classifier(model):
        columns = _classes(model, X, (targets or ["y"])[0])
    elif hasattr(model, "predict"):
        moments = _moments(model, X, level, latent=latent, **per_row)
        parts = {name: np.reshape(part, (len(X), -1)).T for name, part in moments.items()}
        targets = targets or [f"y{at}" if len(parts["mean"]) > 1 else "y" for at in range(len(parts["mean"]))]
        columns = {f"{target}_{name}": part[at] for at, target in enumerate(targets) for name, part in parts.items()}
    else:
        columns = {f"component_{at}": scores for at, scores in enumerate(model.transform(X).T, 1)}
    # Nullable types keep whole numbers whole beside rows that have no prediction.
    return pd.DataFrame(
        {name: values if values.dtype.kind == "f" else pd.array(values) for name, values in columns.items()}, X.index
    )


def summary(model: Any) -> str:
    return model.summary() if hasattr(model, "n_features_in_") else f"{model!r}, not yet fitted"


def print_model(model: Any, as_json: bool) -> None:
    """Its summary, or as JSON its columns and what it has learned too."""
    text = summary(model)
    facts: dict[str, Any] = {"model": type(model).__name__, "inputs": input_names(model)}
    if as_json:
        facts |= {"targets": getattr(model, "target_names_", None), **_fitted(model), "summary": text}
    print_result(text, facts, as_json)


def _fitted(model: Any) -> dict[str, Any]:
    return {
        name.removesuffix("_"): value.expression() if isinstance(value, Kernel) else value
        for owner in (getattr(model, "regressor_", None), model)
        for name in _REPORTED
        if isinstance(value := getattr(owner, name, None), Real | Kernel | np.ndarray)
    }


def _classes(model: Any, X: pd.DataFrame, target: str) -> dict[str, Array]:
    if not hasattr(model, "predict_proba"):
        return {f"{target}_predicted": model.predict(X)}
    chances = model.predict_proba(X)
    by_class = {f"{target}_p_{label}": chance for label, chance in zip(model.classes_, chances.T, strict=True)}
    return {f"{target}_predicted": model.classes_[chances.argmax(axis=1)]} | by_class


def _moments(model: Any, X: pd.DataFrame, level: float | None, **options: Any) -> dict[str, Array]:
    if not gives_sd(model):
        return {"mean": model.predict(X)}
    mean, sd = model.predict(X, return_std=True, **options)
    if not level:
        return {"mean": mean, "sd": sd}
    lower, upper = central_intervals(model, X, [level], (mean, sd), **options)[0]
    return {"mean": mean, "sd": sd, "lower": lower, "upper": upper}
