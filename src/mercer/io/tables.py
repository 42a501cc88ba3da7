"""Read CSV and TSV files as people save them, keeping the text of every cell."""

import gzip
import io
import re
import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from mercer.inputs import warn
from mercer.io.columns import Column
from mercer.io.header import Header, find_column, find_header

_BYTE_ORDER_MARK = "\ufeff"
_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    """What the user says about a file. Whatever is `None` is found from the file."""

    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header_row: int | None = None
    encoding: str = "utf-8"


@dataclass(frozen=True)
class Table:
    """A file's cells as text, under the names in its header, indexed by line number."""

    path: Path
    cells: pd.DataFrame
    separator: str
    dialect: Dialect
    has_byte_order_mark: bool

    @cached_property
    def columns(self) -> list[Column]:
        return [Column(str(self.path), name.strip(), text) for name, text in self.cells.items()]

    @cached_property
    def decimal(self) -> str | None:
        """The file's decimal mark, if the user gave it or all the columns that show one agree."""
        if self.dialect.decimal:
            return self.dialect.decimal
        shown = {column.decimal_marks for column in self.columns if column.kind == "numbers"} & {".", ","}
        return shown.pop() if len(shown) == 1 else None

    def column(self, name: str) -> Column:
        try:
            return self.columns[find_column(list(self.cells.columns), name)]
        except ValueError as error:
            raise ValueError(f"{self.path}: {error}") from None

    def values(self, names: Sequence[str], text: Sequence[str] = ()) -> pd.DataFrame:
        """The named columns by line: as numbers or dates, but for those in `text`. Missing cells are NaN or NaT."""
        columns = [self.column(name) for name in names]
        for at, column in enumerate(columns):
            if column in columns[:at]:
                raise ValueError(f"{self.path}: column {column.name!r} is asked for twice.")
        values = {
            name: column.present if name in text else self._convert(column)
            for name, column in zip(names, columns, strict=True)
        }
        return pd.DataFrame(values, index=self.cells.index)

    def _convert(self, column: Column) -> pd.Series:
        if column.kind == "dates":
            return column.dates(self.dialect.date_order)
        return column.numbers(self.dialect.decimal or self._decimal_for(column))

    def _decimal_for(self, column: Column) -> str:
        if len(column.decimal_marks) < 2:
            return column.decimal_marks or "."
        at = next(at for at, cell in enumerate(column.cells) if "." in cell or "," in cell)
        cell = column.cells[at]
        if self.decimal:
            if self.decimal not in cell:
                warn(column.about(at, f"is read as thousands, as the file's decimal mark is {self.decimal!r}."))
            return self.decimal
        if self.separator == "," and "." in cell:
            return "."
        raise ValueError(column.about(at, "could be decimals or thousands. Give --decimal '.' or ','."))


def read_table(path: Path, expected: Sequence[str], dialect: Dialect) -> Table:
    """Read the table whose header holds the `expected` names, leaving out titles, empty rows and totals."""
    text = _read_text(path, dialect.encoding)
    body = text.removeprefix(_BYTE_ORDER_MARK)
    header = find_header(body, expected, dialect.separator, dialect.header_row)
    if header is None:
        raise ValueError(f"{path} has no header: {'that row' if dialect.header_row else 'it'} is empty.")
    cells = _without_total(path, _split(path, body, header))
    if cells.empty:
        raise ValueError(f"{path} has no rows below its header.")
    return Table(path, cells, header.separator, dialect, text.startswith(_BYTE_ORDER_MARK))


def open_text(path: Path, mode: str, encoding: str, newline: str | None = None) -> IO[str]:
    """Open a text file, through gzip if its name says so."""
    opener: Any = gzip.open if path.suffix.lower() == ".gz" else open
    return opener(path, mode + "t", encoding=encoding, newline=newline)


def _read_text(path: Path, encoding: str) -> str:
    try:
        with open_text(path, "r", encoding) as file:
            text = file.read()
    except UnicodeError:
        text = None
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is not known. Common ones are cp1252 and utf-16.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a complete gzip file: {error}.") from None
    if text is None or "\0" in text:  # pandas would silently cut a cell short at a NUL.
        raise ValueError(
            f"{path} is not {encoding} text. Save it as CSV in UTF-8, or give its --encoding, such as cp1252 or utf-16."
        )
    return text


def _split(path: Path, text: str, header: Header) -> pd.DataFrame:
    """The rows below the header that are not empty."""
    width = len(header.names)
    advice = "Check its quotes, or give --separator or --header-row."
    try:
        rows = pd.read_csv(
            io.BytesIO(text.encode()),
            sep=header.separator,
            skiprows=header.row - 1,
            names=range(width + 1),  # One to spare, for rows that end with a separator.
            skipinitialspace=header.padded,
            dtype=object,
            na_filter=False,
            skip_blank_lines=False,
            low_memory=False,
        )
    except pd.errors.ParserError as error:
        reason = str(error).rpartition("error: ")[2].strip()
        raise ValueError(f"{path} is not a regular table ({reason}). {advice}") from None
    rows.index += header.line
    if text.count("\n", 0, -1) >= rows.index[-1]:  # Quoted cells hold line breaks.
        breaks = rows.map(lambda cell: cell.count("\n")).sum(axis=1).to_numpy()
        rows.index += breaks.cumsum() - breaks
    if len(overlong := rows.index[_filled(rows[[width]])]):
        raise ValueError(f"{path}, line {overlong[0]} has more cells than the header's {width}. {advice}")
    names, rows = rows.iloc[0], rows.iloc[1:]
    used = [at for at in range(width) if names[at].strip() or _filled(rows[[at]]).any()]
    return rows.loc[_filled(rows), used].set_axis(list(names[used]), axis=1)


def _filled(rows: pd.DataFrame) -> np.ndarray:
    """Which rows hold anything but spaces."""
    filled = np.zeros(len(rows), bool)
    for _, column in rows.items():
        filled[~filled] = [bool(cell.strip()) for cell in column.to_numpy()[~filled]]
    return filled


def _without_total(path: Path, cells: pd.DataFrame) -> pd.DataFrame:
    """The rows without a last one of sums, which would pass for a measurement."""
    for at, label in enumerate(cells.iloc[-1] if len(cells) > 1 else []):
        if _TOTAL.fullmatch(label.strip()) and (cells.iloc[:, at] == label).sum() == 1:
            warn(f"{path}: left out line {cells.index[-1]}, which is labelled {label!r}.")
            return cells.iloc[:-1]
    return cells
