"""Read the text of the options that describe a model."""

import difflib
from contextlib import suppress
from inspect import isabstract
from typing import Any

import mercer
from mercer.cli.options import Recipe
from mercer.cli.selection import split_names
from mercer.kernels.expression import parse, parse_value

_CONSTANTS = {"true": True, "false": False, "none": None, "inf": float("inf")}


def parameters(recipe: Recipe) -> dict[str, Any]:
    """The estimator's parameters, as far as the user gave them."""
    given = {
        "kernel": recipe.kernel and parse(recipe.kernel),
        "noise": _number(recipe.noise),
        "trend": _trend(recipe.trend),
        "likelihood": recipe.likelihood and _likelihood(recipe.likelihood),
    }
    others = {name: _value(text) for name, text in _pairs(recipe.settings, "--set takes NAME=VALUE, as in C=10")}
    return {name: value for name, value in given.items() if value is not None} | others


def per_row_columns(recipe: Recipe) -> dict[str, str]:
    """The column for each argument of the fit that has a value for each row."""
    noise = recipe.noise if _number(recipe.noise) is None else None
    given = {"sample_weight": recipe.weights, "exposure": recipe.exposure, "noise": noise}
    others = dict(_pairs(recipe.per_row, "--per-row takes NAME=COLUMN, as in x_noise=var_x"))
    return {name: column for name, column in given.items() if column} | others


def covariates(recipe: Recipe) -> list[str]:
    return trend if isinstance(trend := _trend(recipe.trend), list) else []


def _number(text: str | None) -> float | None:
    with suppress(ValueError):
        return float(text or "")
    return None


def _trend(text: str | None) -> str | float | list[str] | None:
    if text and text.lower() in ("constant", "linear", "quadratic"):
        return text.lower()
    return split_names(text) if text and _number(text) is None else _number(text)


def _likelihood(text: str) -> Any:
    exported = {name.lower(): getattr(mercer.likelihoods, name) for name in mercer.likelihoods.__all__}
    by_key = {key: kind for key, kind in exported.items() if hasattr(kind, "log_density") and not isabstract(kind)}
    if (key := text.lower().replace("-", "")) not in by_key:
        close = difflib.get_close_matches(key, by_key, n=1)
        hint = f"Did you mean {close[0]}?" if close else f"There are {', '.join(by_key)}."
        raise ValueError(f"There is no likelihood {text!r}. {hint}")
    return by_key[key]()


def _pairs(texts: list[str] | None, usage: str) -> list[tuple[str, str]]:
    pairs = []
    for text in texts or []:
        name, _, value = (part.strip() for part in text.partition("="))
        if not value:
            raise ValueError(f"{usage}, not {text!r}.")
        pairs.append((name, value))
    return pairs


def _value(text: str) -> Any:
    """A formula or a plain word stays text. Anything else is a number, a list, a kernel, a solver or the like."""
    if "~" in text or (text.isidentifier() and text not in (*mercer.solvers.__all__, *mercer.kernels.__all__)):
        return _CONSTANTS.get(text.lower(), text)
    return parse_value(text, [getattr(mercer.solvers, solver) for solver in mercer.solvers.__all__])
