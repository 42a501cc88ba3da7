"""Write a table back with new columns, in the style that it came in."""

import re
import sys
from pathlib import Path

import pandas as pd

from mercer.inputs import warn
from mercer.io.atomic import atomic_path
from mercer.io.tables import Table, open_text

# After a sign or an @, only calls and links count, so that -3, +44 (20) 7946 and @name stay as they are.
_FORMULA = re.compile(r"\s*(=.|[-+@].*[a-z][\w.]*\s*[(|!])", re.IGNORECASE | re.DOTALL)


def write_table(table: Table, added: pd.DataFrame, path: Path | None, *, keep_formulas: bool = False) -> None:
    """Write the table's own cells and the `added` columns, aligned by line, to `path` or standard output."""
    cells = table.cells
    added = added.rename(columns=lambda name: _unused(name, table)).reindex(cells.index)
    header = pd.DataFrame([[*cells.columns, *added.columns]], dtype=object)
    if not keep_formulas:
        header, cells = _formulas_as_text(header), _formulas_as_text(cells)
    style = {"sep": _separator(table, path), "decimal": table.decimal or ".", "lineterminator": "\n"}
    text = pd.concat([cells, added], axis=1).to_csv(index=False, header=list(header.iloc[0]), **style)
    if path is None:
        sys.stdout.write(text)
        return
    encoding = "utf-8-sig" if table.has_byte_order_mark else table.dialect.encoding
    with atomic_path(path) as temporary, open_text(temporary, "w", encoding) as file:
        file.write(text)


def _separator(table: Table, path: Path | None) -> str:
    """The table's own separator, unless the output's name promises another."""
    name = path.name.lower().removesuffix(".gz") if path else ""
    if name.endswith(".csv"):
        return ";" if table.separator == ";" else ","
    # Between spaces, an empty cell would vanish.
    return "\t" if name.endswith(".tsv") or table.separator == " " else table.separator


def _unused(name: str, table: Table) -> str:
    taken = {column.name for column in table.columns}
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 2))
    unused = next(each for each in (name, *numbered) if each not in taken)
    if unused != name:
        warn(f"{table.path} already has a column {name!r}, so the new one is {unused!r}.")
    return unused


def _formulas_as_text(cells: pd.DataFrame) -> pd.DataFrame:
    """The cells with an apostrophe before each that a spreadsheet would run."""
    formulas = list(filter(_FORMULA.match, cells.to_numpy().flat))
    if not formulas:
        return cells
    warn(
        f"Put ' before cells that a spreadsheet would run as formulas, such as {formulas[0][:40]!r} "
        f"({len(formulas):,} in all). --keep-formulas leaves them as they are."
    )
    return cells.map(lambda cell: f"'{cell}" if _FORMULA.match(cell) else cell)
