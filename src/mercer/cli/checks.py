"""The checks that both commands make before their work starts."""

import os
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from mercer.inputs import warn
from mercer.io.tables import Table


def check_output(output: Path | None, *sources: Path) -> None:
    """Refuse an output that would replace an input, or that would fail only after a long fit."""
    if output is None:
        return
    if output.is_dir():
        raise IsADirectoryError(f"The output {output} is a folder. Give a file name.")
    if not output.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {output}: there is no folder {output.parent}.")
    if not os.access(output if output.exists() else output.parent, os.W_OK):
        raise PermissionError(f"Cannot write {output}: permission denied.")
    if output.exists() and any(map(output.samefile, sources)):
        raise FileExistsError(f"The output {output} is also an input. Give another name.")


def complete_rows(table: Table, names: Sequence[str], text: Sequence[str], fate: str) -> pd.DataFrame:
    """The named values of the rows that lack none. A notice counts the other rows and tells their `fate`."""
    values = table.values(names, text)
    missing = values.isna()
    incomplete = missing.any(axis=1)
    counts = ", ".join(f"{count:,} in {name!r}" for name, count in missing.sum().items() if count)
    if incomplete.all():
        raise ValueError(f"{table.path}: every row has a missing value ({counts}).")
    if incomplete.any():
        warn(
            f"{fate} {incomplete.sum():,} of {len(values):,} rows for missing values "
            f"({counts}; first on line {incomplete.idxmax()})."
        )
    return values[~incomplete]
