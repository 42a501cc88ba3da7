"""The work of `mercer predict`."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from mercer.cli.models import input_names, predictions, require_arguments, text_inputs
from mercer.cli.outputs import Outputs
from mercer.cli.selection import Gaps
from mercer.engine.progress import progress
from mercer.inputs import warn
from mercer.io.sources import Dialect
from mercer.io.table_output import Style, extended
from mercer.io.tables import stream_table


def predict_table(
    model: Any,
    path: Path,
    dialect: Dialect,
    outputs: Outputs,
    latent: bool,
    level: float | None,
    per_row: dict[str, str],
    keep_formulas: bool,
) -> None:
    """`per_row` names the column for each further argument of the model's `predict`."""
    require_arguments(model, "predict", per_row)
    names = input_names(model)
    needed = list(dict.fromkeys([*names, *per_row.values()]))
    tables = stream_table(path, needed, dialect)
    first = next(tables)
    text = text_inputs(model, first)

    def pieces() -> Iterator[pd.DataFrame]:
        gaps, added, waiting, categories = Gaps(), None, [], _categories(model)
        with progress("Predicting") as tick:
            for table in chain([first], tables):
                rows = gaps.without(table.values(needed, text))
                if len(rows):
                    arguments = {name: rows[column] for name, column in per_row.items()}
                    added = predictions(model, rows[names], latent, level, **arguments)
                for name, known in list(categories.items()):
                    if len(new := rows[name][~rows[name].isin(known)]):
                        warn(f"The model has not seen every {name!r}, such as {new.iloc[0]!r} on line {new.index[0]}.")
                        del categories[name]
                # Only a prediction tells the new columns, so pieces at the start that have none wait for one.
                waiting.append(table)
                while added is not None and waiting:
                    yield extended(waiting.pop(0), added)
                tick(f"{gaps.rows:,} rows")
        gaps.announce(first, "No prediction in")

    outputs.table(pieces(), Style.of(first, keep_formulas=keep_formulas))


def _categories(model: Any) -> dict[str, list[str]]:
    """The values of each input whose text repeated. A new one is often a slip of spelling."""
    schema = getattr(getattr(model, "regressor_", model), "schema_", None)
    if schema is None or hasattr(model, "support_vectors_"):  # An SVM forgets most of its rows.
        return {}
    return {
        schema.label(at): seen.values
        for at, seen in schema.objects.items()
        if seen.kind == "text" and 2 * len(seen.values) <= seen.rows
    }
