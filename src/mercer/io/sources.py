"""Open a text, Excel or Parquet file as its header and then its cells, a piece at a time."""

import csv
import gzip
import io
import sys
import zlib
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from mercer.io.header import SEARCHED_CHARACTERS, Header, find_header, find_sheet_header

STREAM = Path("-")
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PIECE_BYTES = 30e6
CELL_BYTES = 70  # beside its text
_LONGEST_LINE = 10_000_000
_ROWS_HELD_BACK = 100  # so that the last piece has enough to judge its columns by
_BYTE_ORDER_MARK = "\ufeff"
_ADVICE = "Check its quotes, or give --separator or --header-row."


@dataclass(frozen=True)
class Dialect:
    """What the user says about a file. Whatever is `None` is found from the file."""

    separator: str | None = None
    decimal: str | None = None
    date_order: str | None = None
    header_row: int | None = None
    encoding: str | None = None
    sheet: str | None = None


class Piece(NamedTuple):
    """Cells under the names in the header, indexed by line number. They are text if there is a `separator`."""

    cells: pd.DataFrame
    separator: str | None = None
    encoding: str = "utf-8"


def read_pieces(path: Path, expected: Sequence[str], dialect: Dialect) -> Iterator[Piece]:
    """The rows that are not empty, below the header that holds the `expected` names."""
    if path.suffix.lower() in WORKBOOKS:
        return _workbook(path, expected, dialect)
    return _parquet(path) if path.suffix.lower() == ".parquet" else _text(path, expected, dialect)


def _text(path: Path, expected: Sequence[str], dialect: Dialect) -> Iterator[Piece]:
    encoding = dialect.encoding or "utf-8"
    blocks = _blocks(path, encoding)
    if (start := next(blocks, "")).startswith(_BYTE_ORDER_MARK):
        encoding, start = "utf-8-sig", start[1:]  # so that the output has one too, for Excel
    header = _required(find_header(start, expected, dialect.separator, dialect.header_row), path, dialect)
    lines = chain.from_iterable(map(io.StringIO, chain([start], blocks)))
    for cells in _gathered(path, _split(path, lines, header), header.row):
        yield Piece(cells, header.separator, encoding)


def _blocks(path: Path, encoding: str) -> Iterator[str]:
    """The text, some whole lines at a time."""
    try:
        with _opened(path) as source, io.TextIOWrapper(source, encoding) as file:
            while block := file.read(SEARCHED_CHARACTERS) + file.readline(_LONGEST_LINE):
                if "\0" in block:
                    raise UnicodeError
                if len(block) - block.rfind("\n", 0, -1) > _LONGEST_LINE:
                    raise ValueError(f"{path} has a line of {_LONGEST_LINE:,} characters or more, which is the limit.")
                yield block
    except UnicodeError:
        raise ValueError(
            f"{path} is not {encoding} text. Save it as CSV in UTF-8, or give its --encoding: Windows uses cp1252 for "
            "western European languages, and utf-16 for Unicode Text. If it is no text, name a workbook .xlsx, "
            "Parquet .parquet and gzip .gz."
        ) from None
    except LookupError:
        raise ValueError(f"--encoding {encoding!r} is not known. Common ones are cp1252 and utf-16.") from None
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise ValueError(f"{path} is not a complete gzip file: {error}.") from None


def _opened(path: Path) -> Any:
    if path == STREAM:
        return sys.stdin.buffer
    return gzip.open(path) if path.suffix.lower() == ".gz" else open(path, "rb")


def _split(path: Path, lines: Iterable[str], header: Header) -> Iterator[tuple[int, list[str], str]]:
    # The empty line at the end comes back as an empty row, unless an open quote swallows it.
    rows = csv.reader(chain(lines, ["\n"]), delimiter=header.separator, skipinitialspace=header.padded)
    line = following = 1
    row: list[str] = []
    try:
        for row in rows:
            line, following = following, rows.line_num + 1
            yield line, row, "".join(row)
    except csv.Error as error:
        raise ValueError(f"{path}, line {following} is not a regular row: {error}. {_ADVICE}") from None
    if row:
        raise ValueError(f"{path}, line {line} opens quotes that are never closed.")


def _workbook(path: Path, expected: Sequence[str], dialect: Dialect) -> Iterator[Piece]:
    from python_calamine import CalamineError, CalamineWorkbook

    try:
        with open(path, "rb") as file, CalamineWorkbook.from_filelike(file) as book:
            if dialect.sheet and dialect.sheet not in book.sheet_names:
                raise ValueError(f"{path} has no sheet {dialect.sheet!r}. It has {_listed(book.sheet_names)}.")
            sheets = {
                name: book.get_sheet_by_name(name, load_merged_cells=False).to_python(skip_empty_area=False)
                for name in ([dialect.sheet] if dialect.sheet else book.sheet_names)
            }
    except CalamineError as error:
        raise ValueError(f"{path} is not a workbook, or it is damaged or has a password ({error}).") from None
    headers = {name: find_sheet_header(rows, expected, dialect.header_row) for name, rows in sheets.items()}
    matches = {name: header.matches(expected) for name, header in headers.items() if header}
    best = [name for name, count in matches.items() if count == max(matches.values())]
    if len(best) > 1:
        raise ValueError(f"{path} has several sheets that could be meant: {_listed(best)}. Give --sheet.")
    header = _required(headers[best[0]] if best else None, path, dialect)
    rows = (
        (line, [_whole(cell) for cell in row], "".join(map(str, row))) for line, row in enumerate(sheets[best[0]], 1)
    )
    yield from map(Piece, _gathered(path, rows, header.row))


def _parquet(path: Path) -> Iterator[Piece]:
    import pyarrow
    import pyarrow.parquet

    try:
        with open(path, "rb") as file:
            table, done = pyarrow.parquet.ParquetFile(file, buffer_size=2**20, pre_buffer=False), 0
            for batch in table.iter_batches(1 + int(PIECE_BYTES / CELL_BYTES / (1 + table.metadata.num_columns))):
                cells = batch.to_pandas(types_mapper=pd.ArrowDtype, ignore_metadata=True)
                yield Piece(cells.set_axis(cells.index + done + 1))
                done += len(cells)
    except pyarrow.ArrowException as error:
        raise ValueError(f"{path} is not a Parquet file, or it is damaged ({error}).") from None


def _gathered(path: Path, rows: Iterator[tuple[int, list[Any], str]], header_row: int) -> Iterator[pd.DataFrame]:
    """Frames of about `PIECE_BYTES`, from each row's line, cells and whole text."""
    names = [str(name) for name in [next(rows) for _ in range(header_row)][-1][1]]
    width, size = len(names), 0
    lines: list[int] = []
    cells: list[Any] = []

    def take(count: int) -> pd.DataFrame:
        columns = {at: cells[at : count * width : width] for at in range(width)}
        frame = pd.DataFrame(columns, lines[:count], dtype=object).set_axis(names, axis=1)
        del lines[:count], cells[: count * width]
        return frame

    for line, row, text in rows:
        if not text.strip():
            continue
        if len(row) != width:
            if "".join(row[width:]).strip():
                raise ValueError(f"{path}, line {line} has more cells than the header's {width}. {_ADVICE}")
            row = (row + [""] * width)[:width]
        lines.append(line)
        cells += row
        size += len(text) + CELL_BYTES * width
        if size > PIECE_BYTES and len(lines) > 2 * _ROWS_HELD_BACK:
            size = 0
            yield take(len(lines) - _ROWS_HELD_BACK)
    if lines:
        yield take(len(lines))


def _required(header: Header | None, path: Path, dialect: Dialect) -> Header:
    if header is None:
        raise ValueError(f"{path} has no header: {'that row' if dialect.header_row else 'it'} is empty.")
    return header


def _whole(cell: Any) -> Any:
    """A workbook stores 7 as 7.0."""
    return int(cell) if isinstance(cell, float) and cell.is_integer() and abs(cell) < 1e15 else cell


def _listed(names: Iterable[str]) -> str:
    return ", ".join(map(repr, names))
