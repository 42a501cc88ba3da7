"""Fit to a folder of Parquet files, whose rows only a cluster's workers read."""

from pathlib import Path
from typing import Any

from mercer.cli.messages import tell
from mercer.cli.options import Recipe
from mercer.cli.settings import per_row_columns
from mercer.cli.training import named_columns, prepare
from mercer.engine.backend import current, using
from mercer.io.sources import Dialect
from mercer.io.tables import stream_table


def fit_folder(folder: Path, dialect: Dialect, recipe: Recipe) -> Any:
    """The start of the first file decides which columns are used, as a whole table would."""
    if recipe.backend != "dask":
        raise ValueError(f"{folder} is a folder. To fit the Parquet files in it, give --backend dask.")
    if (first := min(filter(Path.is_file, folder.rglob("*.parquet")), default=None)) is None:
        raise ValueError(f"{folder} holds no file whose name ends in .parquet.")
    if recipe.transform:
        raise ValueError("--transform needs the rows in one file, and not in a folder.")
    table = next(stream_table(first, named_columns(recipe), dialect))
    training, per_row = prepare(recipe, table), per_row_columns(recipe)
    names = [*training.X.columns, str(recipe.target), *per_row.values()]
    with using("dask"):
        cluster: Any = current.get()
        rows = cluster.complete_rows(folder, {table.column(name).stored.name: name for name in names})
    tell("Any rows with a missing value are left out.")
    arguments = {argument: rows[name] for argument, name in per_row.items()}
    return training.estimator.fit(rows[list(training.X.columns)], rows[recipe.target], **arguments)
