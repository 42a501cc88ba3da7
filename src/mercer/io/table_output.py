"""Write tables as text, Excel, Parquet or JSON, a piece at a time."""

import gzip
import json
import re
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass
from datetime import date
from pathlib import Path
from typing import IO, Any, Self

import numpy as np
import pandas as pd

from mercer.inputs import warn
from mercer.io.atomic import atomic_path
from mercer.io.columns import MISSING
from mercer.io.sources import STREAM
from mercer.io.tables import Table

# After a sign or an @, only calls and links count, so that -3, +44 (20) 7946 and @name stay as they are.
_FORMULA = re.compile(r"\s*(=.|[-+@].*[a-z][\w.]*\s*[(|!])", re.IGNORECASE | re.DOTALL)
# Codes such as 007, and those too long for a float, are not numbers.
_NUMBER = {mark: re.compile(rf"-?(0|[1-9]\d{{0,14}})([{mark}]\d+([eE][-+]?\d\d?)?|e-\d\d)?") for mark in ".,"}


@dataclass(frozen=True)
class Style:
    """How to write. With a `separator`, the cells came from text, in which numbers had the `decimal` mark."""

    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8"
    keep_formulas: bool = False
    as_json: bool = False

    @classmethod
    def of(cls, table: Table, **choices: bool) -> Self:
        return cls(table.separator, (table.separator and table.decimal) or ".", table.encoding, **choices)


def extended(table: Table, added: pd.DataFrame) -> pd.DataFrame:
    """The table's own cells and the `added` columns, aligned by line."""
    added = added.rename(columns=lambda name: _unused(name, table)).reindex(table.cells.index)
    return pd.concat([table.cells, added], axis=1)


def write_table(pieces: Iterable[pd.DataFrame], path: Path, style: Style) -> None:
    """Write in the format that the path's ending names, whole or not at all. The path `-` is standard output."""
    name = path.name.lower().removesuffix(".gz")
    write = _write_json if name.endswith(".jsonl") or (style.as_json and path == STREAM) else _write_text
    if path == STREAM:
        return write(pieces, sys.stdout, name, style)
    with atomic_path(path) as temporary:
        if path.suffix.lower() == ".xlsx":
            return _write_workbook(pieces, temporary, style)
        if path.suffix.lower() == ".parquet":
            return _write_parquet(pieces, temporary, style)
        opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
        with opener(temporary, "wt", encoding=style.encoding if write is _write_text else "utf-8") as file:
            write(pieces, file, name, style)


def _write_text(pieces: Iterable[pd.DataFrame], file: IO[str], name: str, style: Style) -> None:
    """A column at a time, which is twice as fast as `to_csv`, since few columns need any quotes."""
    separator = _separator(style.separator, name)
    guarded: list[str] = []
    for at, piece in enumerate(pieces):
        columns = [[str(label)] * (not at) + _texts(cells, style.decimal) for label, cells in piece.items()]
        if not style.keep_formulas:
            for column in columns:
                formulas = _guard_formulas(column)
                guarded = guarded or formulas
        rows = zip(*(_quoted(column, separator) for column in columns), strict=True)
        file.write("\n".join([*map(separator.join, rows), ""]))
    if guarded:
        warn(
            f"Put ' before cells that a spreadsheet would run as formulas, such as {guarded[0][:40]!r}. "
            "An .xlsx output leaves them as they are, and so does mercer predict --keep-formulas."
        )


def _texts(cells: pd.Series, decimal: str) -> list[str]:
    texts = list(map(str, (cells.astype(str) if cells.dtype.kind in "mM" else cells).tolist()))
    if cells.dtype.kind == "f" and decimal != ".":
        texts = [text.replace(".", decimal) for text in texts]
    for at in np.flatnonzero(cells.isna()):
        texts[at] = ""
    return texts


def _guard_formulas(texts: list[str]) -> list[str]:
    """Put an apostrophe before each text that a spreadsheet would run, and return those."""
    places = [at for at, text in enumerate(texts) if _FORMULA.match(text)] if _holds("".join(texts), "=(|!") else []
    formulas = [texts[at] for at in places]
    for at in places:
        texts[at] = f"'{texts[at]}"
    return formulas


def _quoted(texts: list[str], separator: str) -> list[str]:
    if not _holds("".join(texts), marks := f'{separator}"\r\n'):
        return texts
    return ['"' + text.replace('"', '""') + '"' if _holds(text, marks) else text for text in texts]


def _holds(text: str, marks: str) -> bool:
    return any(map(text.__contains__, marks))


def _write_json(pieces: Iterable[pd.DataFrame], file: IO[str], name: str, style: Style) -> None:
    for piece in pieces:
        if piece.columns.has_duplicates:
            raise ValueError(f"JSON cannot hold two columns named {piece.columns[piece.columns.duplicated()][0]!r}.")
        names = list(piece.columns)
        for row in _values(piece, style):
            print(json.dumps(dict(zip(names, row, strict=True)), default=str), file=file)


def _write_workbook(pieces: Iterable[pd.DataFrame], path: Path, style: Style) -> None:
    from xlsxwriter import Workbook

    options = {"constant_memory": True, "strings_to_urls": False, "remove_timezone": True, "nan_inf_to_errors": True}
    with Workbook(path, options | {"default_date_format": "yyyy-mm-dd hh:mm:ss"}) as book:
        sheet, line = book.add_worksheet(), 0
        sheet.add_write_handler(str, type(sheet).write_string)  # never as a formula
        for piece in pieces:
            sheet.set_column(0, piece.shape[1] - 1, 18)
            for row in [tuple(piece.columns)] * (not line) + list(_values(piece, style)):
                if sheet.write_row(line, 0, row):
                    raise ValueError(
                        f"Row {line + 1:,} does not fit: a sheet holds 1,048,576 rows of 16,384 cells, each of at "
                        "most 32,767 characters. Write CSV or Parquet."
                    )
                line += 1


def _write_parquet(pieces: Iterable[pd.DataFrame], path: Path, style: Style) -> None:
    """Columns that have no type of their own take one from the first piece: numbers, dates or else text."""
    import pyarrow
    import pyarrow.parquet

    def array(cells: pd.Series, kind: Any) -> Any:
        if cells.dtype != object:
            return pyarrow.array(cells, kind)
        values = [None if isinstance(cell, str) and cell in MISSING else cell for cell in _typed(cells, style)]
        found = {type(value) for value in values} - {type(None)}
        if kind is None and found and found <= {int, float}:
            kind = pyarrow.float64()
        if kind == pyarrow.string() or (kind is None and (len(found) != 1 or str in found)):
            return pyarrow.array(cells.astype("string"), pyarrow.string())
        try:
            return pyarrow.array(values, kind)
        except pyarrow.ArrowException:
            raise ValueError(
                f"Column {cells.name!r} changes its type after line {cells.index[0]}, which Parquet cannot hold. "
                "Write CSV."
            ) from None

    with ExitStack() as files:
        writer = None
        for piece in pieces:
            kinds = writer.schema.types if writer else [None] * piece.shape[1]
            arrays = [array(cells, kind) for (_, cells), kind in zip(piece.items(), kinds, strict=True)]
            table = pyarrow.table(arrays, names=list(piece.columns))
            writer = writer or files.enter_context(pyarrow.parquet.ParquetWriter(path, table.schema))
            writer.write_table(table)


def _values(piece: pd.DataFrame, style: Style) -> Iterator[tuple[Any, ...]]:
    return zip(*(_typed(cells, style) for _, cells in piece.items()), strict=True)


def _typed(cells: pd.Series, style: Style) -> list[Any]:
    """The cells, for formats that tell numbers from text."""

    def value(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell if cell is None or isinstance(cell, int | float | date) else str(cell)
        if style.separator and cells.dtype == object and _NUMBER[style.decimal].fullmatch(cell):
            return json.loads(cell.replace(",", "."))
        return cell or None

    return [value(cell) for cell in cells.astype(object).where(cells.notna(), None)]


def _separator(own: str | None, name: str) -> str:
    """The table's own separator, unless the output's name promises another."""
    if name.endswith(".csv"):
        return ";" if own == ";" else ","
    # Between spaces, an empty cell would vanish.
    return "\t" if name.endswith(".tsv") or own == " " else own or ","


def _unused(name: str, table: Table) -> str:
    taken = {column.name for column in table.columns}
    numbered = (f"{name}_{number}" for number in range(2, len(taken) + 2))
    unused = next(each for each in (name, *numbered) if each not in taken)
    if unused != name:
        warn(f"{table.path} already has a column {name!r}, so the new one is {unused!r}.")
    return unused
