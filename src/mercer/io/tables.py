"""Read tables as people save them, whole or in pieces, keeping every cell as it was."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import chain, pairwise
from pathlib import Path

import pandas as pd

from mercer.engine.memory import require_memory
from mercer.engine.progress import progress
from mercer.inputs import warn
from mercer.io.columns import MISSING, Column
from mercer.io.dates import is_date
from mercer.io.header import find_column
from mercer.io.sources import CELL_BYTES, Dialect, read_pieces

_TOTAL = re.compile(r"(grand )?(totals?|sum):?", re.IGNORECASE)
_MEAN = re.compile(r"(mean|average|avg):?", re.IGNORECASE)
_UNIT = re.compile(r"[(\[]\D.*[)\]]|(1/)?([^\W\d_]|[%‰°$€£¥])(?![\d.,]+$).{0,19}")  # but not $12
_ROWS_TO_JUDGE_UNITS = 200
_BYTES_HELD_PER_BYTE = 5


@dataclass(frozen=True)
class Table:
    """A file's cells under the names in its header, indexed by line number. They are text if there is a `separator`."""

    path: Path
    cells: pd.DataFrame
    separator: str | None
    encoding: str
    dialect: Dialect
    settled: dict[tuple[str, str], str | None] = field(default_factory=dict)
    """The decimal mark or date order that each column has shown, which holds for the file's later pieces."""

    @cached_property
    def columns(self) -> list[Column]:
        return [Column(str(self.path), name.strip(), stored) for name, stored in self.cells.items()]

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
            name: column.labels if name in text else self._convert(column)
            for name, column in zip(names, columns, strict=True)
        }
        return pd.DataFrame(values, index=self.cells.index)

    def _convert(self, column: Column) -> pd.Series:
        key = column.name, column.kind
        if column.kind == "dates":
            dates, self.settled[key] = column.dates(self.dialect.date_order or self.settled.get(key))
            return dates
        decimal = self.settled[key] = self.dialect.decimal or self.settled.get(key) or self._decimal_for(column)
        return column.numbers(decimal or ".")

    def _decimal_for(self, column: Column) -> str:
        if len(column.decimal_marks) < 2:
            return column.decimal_marks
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
    """The whole table whose header holds the `expected` names, leaving out titles, units, empty rows and totals."""
    what, remedy = f"Holding {path}", "Keep fewer of its rows or columns."
    require_memory(_BYTES_HELD_PER_BYTE * path.stat().st_size if path.is_file() else 0, what, remedy)
    pieces = []
    with progress(f"Reading {path.name}") as tick:
        for table in stream_table(path, expected, dialect):
            pieces.append(table.cells)
            require_memory(3 * CELL_BYTES * sum(piece.size for piece in pieces), what, remedy)
            tick()
    return replace(table, cells=pd.concat(pieces))


def stream_table(path: Path, expected: Sequence[str], dialect: Dialect) -> Iterator[Table]:
    """The same table in pieces, of which only two are in memory at once."""
    settled: dict[tuple[str, str], str | None] = {}
    used = None
    for piece, following in pairwise(chain(read_pieces(path, expected, dialect), [None])):
        assert piece is not None
        cells = piece.cells if used else _without_units(path, piece.cells)
        cells = cells if following else _without_totals(path, cells)
        # A separator at the end of each line makes a column with neither name nor cells.
        filled = [bool(name.strip() or "".join(map(str, stored)).strip()) for name, stored in cells.items()]
        used = used or filled
        if any(now > before for now, before in zip(filled, used, strict=True)):
            raise ValueError(f"{path}: a column without a name has cells only after line {cells.index[0]}. Name it.")
        yield Table(path, cells.loc[:, used], piece.separator, piece.encoding, dialect, settled)
    if used is None:
        raise ValueError(f"{path} has no rows below its header.")


def _without_units(path: Path, cells: pd.DataFrame) -> pd.DataFrame:
    """The rows without a first one that has no number or date, but units above the columns of those."""
    units = []
    for (name, stored), top in zip(cells.iloc[1:_ROWS_TO_JUDGE_UNITS].items(), cells.iloc[0], strict=True):
        below = Column(str(path), name, stored)
        if (unit := str(top).strip()) in MISSING or not len(below.cells) or below.kind == "text":
            continue
        if not _UNIT.fullmatch(unit) or is_date(unit) or unit in below.cells:
            return cells
        units.append(unit)
    # A lone word may as well be a bad cell, which is for the user to correct.
    if len(units) < 2 and not any(unit[0] in "([" for unit in units):
        return cells
    warn(f"{path}: left out line {cells.index[0]}, which holds units such as {units[0]!r}.")
    return cells.iloc[1:]


def _without_totals(path: Path, cells: pd.DataFrame) -> pd.DataFrame:
    """The rows without any last ones of sums or means, which would pass for measurements."""
    labels = [str(cell).strip() for cell in cells.iloc[-1]] if len(cells) > 1 else []
    for at, label in enumerate(labels):
        # Further along a row, Average is more likely a grade.
        named = _TOTAL.fullmatch(label) or (_MEAN.fullmatch(label) and not any(labels[:at]))
        if named and (cells.iloc[:, at] == cells.iloc[-1, at]).sum() == 1:
            warn(f"{path}: left out line {cells.index[-1]}, which is labelled {label!r}.")
            return _without_totals(path, cells.iloc[:-1])
    return cells
