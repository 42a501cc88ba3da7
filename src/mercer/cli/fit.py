"""The work of `mercer fit`."""

import csv
import re
from dataclasses import replace
from pathlib import Path

import mercer
from mercer.cli.checks import check_output, complete_rows
from mercer.cli.messages import tell
from mercer.inputs import warn
from mercer.io.columns import Column
from mercer.io.tables import Dialect, Table, read_table
from mercer.kernels import Constant, Kernel

_IDENTIFIER = re.compile(r"(?i:(.*[ _.-])?id|fid|objectid|unnamed: \d+)|.*[a-z]I[Dd]")


def fit_table(
    path: Path,
    dialect: Dialect,
    output: Path | None,
    *,
    target: str,
    inputs: str | None,
    kernel: str | None,
    noise: float | None,
    trend: str,
) -> None:
    check_output(output, path)
    parsed_kernel = None if kernel is None else mercer.kernels.parse(kernel)
    parsed_trend = _parse_trend(trend)
    covariates = parsed_trend if isinstance(parsed_trend, list) else []
    names = _split_names(inputs or "")

    table = read_table(path, [target, *names, *covariates], dialect)
    names = names or _default_inputs(table, target, parsed_kernel)
    # A covariate is an input too, whether or not it was listed, and however it was spelt there.
    in_trend = {table.column(name): name for name in covariates}
    for_kernel = [
        in_trend.get(table.column(name), name) for name in names if inputs or table.column(name) not in in_trend
    ]
    names = list(dict.fromkeys(for_kernel + covariates))
    if parsed_kernel and 0 < len(for_kernel) < len(names):
        parsed_kernel = parsed_kernel.map_leaves(
            lambda leaf: replace(leaf, columns=for_kernel) if leaf.columns is None else leaf
        )
    if table.column(target) in map(table.column, names):
        raise ValueError(f"The target {target!r} cannot also be an input.")
    text = [name for name in names if table.column(name).kind == "text"]
    rows = complete_rows(table, [*names, target], text, "Dropped")

    model = mercer.GPRegressor(parsed_kernel, noise=noise, trend=parsed_trend).fit(rows[names], rows[target])
    if output:
        mercer.save(model, output)
    print(model.summary(), flush=True)
    tell(f"Saved the model to {output}." if output else "The model was not saved. Give -o FILE to keep it.")


def _split_names(text: str) -> list[str]:
    """Names between commas. One that holds a comma is quoted, as in a file."""
    rows = csv.reader(text.splitlines(), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def _parse_trend(text: str) -> str | float | list[str]:
    if text.lower() in ("constant", "linear", "quadratic"):
        return text.lower()
    try:
        return float(text)
    except ValueError:
        return _split_names(text)


def _default_inputs(table: Table, target: str, kernel: Kernel | None) -> list[str]:
    """Every column but the target that can safely be an input. Notices list both kinds."""
    target_column = table.column(target)
    wants_text = kernel and any("text" in leaf.takes and not isinstance(leaf, Constant) for leaf in kernel.leaves())
    objections = {
        column: _objection(column, kernel is None, bool(wants_text))
        for column in table.columns
        if column is not target_column
    }
    if unused := [f"{column.name!r} ({why})" for column, why in objections.items() if why]:
        warn(f"Not used as inputs: {', '.join(unused)}.")
    names = [column.name for column, why in objections.items() if not why]
    if not names:
        raise ValueError(f"{table.path} has no other column to predict {target!r} from. Give --inputs.")
    warn(f"The inputs are {', '.join(map(repr, names))}. Give --inputs to choose others.")
    return names


def _objection(column: Column, categories: bool, any_text: bool) -> str | None:
    if not column.name or _IDENTIFIER.fullmatch(column.name):
        return "row labels"
    if 2 * len(column.cells) < len(column.text):
        return "mostly missing"
    if column.kind != "text" or any_text:
        return None
    # Text that does not repeat is more often a name or a remark than an input.
    return None if categories and 2 * len(set(column.cells)) <= len(column.cells) else "text"
