"""The work of `mercer predict`."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

import pandas as pd

from mercer.cli.models import input_names, load_named, predictions, text_inputs
from mercer.cli.outputs import Outputs
from mercer.cli.selection import Gaps
from mercer.engine.progress import progress
from mercer.inputs import warn
from mercer.io.sources import Dialect
from mercer.io.table_output import Style, extended
from mercer.io.tables import stream_table


def predict_table(
    model_path: Path,
    path: Path,
    dialect: Dialect,
    output: Path,
    latent: bool,
    level: float | None,
    *,
    keep_formulas: bool,
    as_json: bool,
) -> None:
    outputs = Outputs([output], as_json).checked(["table"], model_path, path)
    model = load_named(model_path)
    names = input_names(model)
    tables = stream_table(path, names, dialect)
    first = next(tables)
    text = text_inputs(model, first)

    def pieces() -> Iterator[pd.DataFrame]:
        gaps, added, waiting, categories = Gaps(), None, [], _categories(model)
        with progress("Predicting") as tick:
            for table in chain([first], tables):
                rows = gaps.without(table.values(names, text))
                if len(rows):
                    added = predictions(model, rows, latent, level)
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
