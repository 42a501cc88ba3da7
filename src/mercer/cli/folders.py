"""Fit to a folder of Parquet files, whose rows only a cluster's workers read."""

import warnings
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd

from mercer.cli.messages import tell
from mercer.cli.options import Recipe
from mercer.cli.selection import holding_text
from mercer.cli.settings import per_row_columns
from mercer.cli.training import named_columns, prepare
from mercer.engine.backend import current, using
from mercer.io.sources import Dialect
from mercer.io.tables import Table


def fit_folder(folder: Path, dialect: Dialect, recipe: Recipe) -> Any:
    """Rows from all through the folder decide which columns are used, and how, as a whole table would."""
    if recipe.backend != "dask":
        raise ValueError(f"{folder} is a folder. To fit the Parquet files in it, give --backend dask.")
    if recipe.transform:
        raise ValueError("--transform needs the rows in one file, and not in a folder.")
    named_columns(recipe)
    with using("dask"):
        cluster: Any = current.get()
        frame, glimpse = cluster.glimpsed(folder)
    if not len(glimpse):
        raise ValueError(f"{folder} holds no rows, or mostly empty files.")
    table = Table(folder, _numbered(glimpse), None, "", dialect)
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Dropped .* for missing values")  # which would count only these few rows
        training, per_row = prepare(recipe, table), per_row_columns(recipe)
    labels = {name: table.column(name).stored.name for name in [*training.X, str(recipe.target), *per_row.values()]}
    read = partial(_values, replace(table, cells=table.cells[:0]), labels, holding_text(table, list(labels)))
    rows = frame[list(dict.fromkeys(labels.values()))]
    rows = rows.map_partitions(read, meta=read(glimpse)[:0], enforce_metadata=False, clear_divisions=True)
    tell("Any rows with a missing value are left out.")
    arguments = {argument: rows[name] for argument, name in per_row.items()}
    return training.estimator.fit(rows[list(training.X.columns)], rows[recipe.target], **arguments)


def _numbered(cells: pd.DataFrame) -> pd.DataFrame:
    return cells.set_axis(range(1, len(cells) + 1))


def _values(like: Table, labels: dict[str, Any], text: list[str], cells: pd.DataFrame) -> pd.DataFrame:
    """A partition's complete rows. Numbers and dates that are stored as such need no reading, which is slow."""
    table = replace(like, cells=_numbered(cells))
    stored = pd.DataFrame({name: table.cells[label] for name, label in labels.items()})
    spelt = [name for name in stored if stored[name].dtype.kind not in "iufM" and len(cells)]
    return stored.assign(**table.values(spelt, text)).dropna()
