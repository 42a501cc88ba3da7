"""The work of `mercer predict`."""

from pathlib import Path

import numpy as np
import pandas as pd

import mercer
from mercer.cli.checks import check_output, complete_rows
from mercer.cli.messages import tell
from mercer.io.table_output import write_table
from mercer.io.tables import Dialect, read_table


def predict_table(
    model_path: Path, path: Path, dialect: Dialect, output: Path | None, *, latent: bool, keep_formulas: bool
) -> None:
    check_output(output, model_path, path)
    model = mercer.load(model_path)
    names = model.schema_.names
    if names is None:
        raise ValueError(f"{model_path} has no column names to match. Fit it to a data frame, not an array.")
    table = read_table(path, names, dialect)
    rows = complete_rows(table, names, [names[at] for at in model.schema_.objects], "No prediction in")

    means, sds = (np.reshape(part, (len(rows), -1)).T for part in model.predict(rows, return_std=True, latent=latent))
    targets = model.target_names_ or [f"y{at}" if len(means) > 1 else "y" for at in range(len(means))]
    predictions = pd.DataFrame(index=rows.index)
    for target, mean, sd in zip(targets, means, sds, strict=True):
        predictions[f"{target}_mean"], predictions[f"{target}_sd"] = mean, sd

    write_table(table, predictions, output, keep_formulas=keep_formulas)
    if output:
        tell(f"Wrote {len(table.cells):,} rows to {output}.")
