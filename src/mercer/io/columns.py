"""Decide what a column of text holds, and convert it, or name the cell that is wrong."""

import re
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np
import pandas as pd

from mercer.inputs import Array, warn
from mercer.io.dates import ORDERS, has_short_year, is_date, read_dates
from mercer.io.numbers import decimal_marks, read_numbers

_MISSING_WORDS = ("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "missing")
MISSING = {"", "-", "--", "–", "—", ".", "?", "NaN", "NaT"} | {
    spell(word) for word in _MISSING_WORDS for spell in (str.lower, str.upper, str.title)
}
_ALSO_LABELS = {"none", "None", "NONE"}  # as beside Low and High
_SYMBOLS = "%$€£¥"
_SAMPLE_SIZE = 50
_MOST_GRADES = 6  # such as 1 to 5 and "unrated"
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_CORRECT_IT = "Correct the cell, or empty it."


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a file, as stored, indexed by line number."""

    path: str
    name: str
    stored: pd.Series

    @cached_property
    def _stripped(self) -> pd.Series:
        texts = [cell.strip() if type(cell) is str else _spelt(cell) for cell in self.stored.tolist()]
        return pd.Series(texts, self.stored.index, dtype=object)

    @cached_property
    def present(self) -> pd.Series:
        """The cells that are not missing, as text without the spaces around it."""
        return self._stripped[~self._stripped.isin(MISSING)]

    @cached_property
    def labels(self) -> pd.Series:
        """The cells as categories or text, among which `None` is one like any other."""
        if len(self.cells) and self.kind != "text":
            return self.present
        return self._stripped[~self._stripped.isin(MISSING - _ALSO_LABELS)]

    @property
    def cells(self) -> Array:
        return self.present.to_numpy()

    @cached_property
    def kind(self) -> Literal["numbers", "dates", "text"]:
        """What half the cells or more hold, so that a few bad ones don't turn a column into text."""
        if _mostly_numbers(self._figures):
            return "numbers"
        # Most measurements may be one and the same remark, such as <0.5.
        distinct = pd.unique(self._figures)
        if len(distinct) > _MOST_GRADES and _mostly_numbers(distinct):
            return "numbers"
        sample = _sample(self.cells)
        return "dates" if 2 * sum(map(is_date, sample)) >= len(sample) else "text"

    @cached_property
    def _symbol(self) -> str:
        """The sign of a percentage or a currency, which a spreadsheet saves with each number that shows it."""
        sample = _sample(self.cells)
        return next((one for one in _SYMBOLS if 2 * sum(one in cell for cell in sample) > len(sample)), "")

    @cached_property
    def _figures(self) -> Array:
        """The cells without their symbol. One that lacks it may be in other units, so it is no number."""
        if not self._symbol:
            return self.cells
        symbol = re.compile(rf"^(-?)[{self._symbol}]\s*|\s*[{self._symbol}]$")
        return np.array([symbol.sub(r"\1", cell) if self._symbol in cell else "" for cell in self.cells], object)

    @property
    def repeats(self) -> bool:
        """Whether the cells repeat as categories do."""
        return 2 * self.labels.nunique() <= len(self.labels)

    @cached_property
    def decimal_marks(self) -> str:
        return decimal_marks(self._figures)

    def numbers(self, decimal: str) -> pd.Series:
        """The numbers by line."""
        numbers = read_numbers(self._figures, decimal)
        advice = "Its values must be numbers or dates." if self.kind == "text" else _CORRECT_IT
        unit = self._symbol and f" in {self._symbol}"
        self._refuse(~np.isfinite(numbers), f"is not a finite number{unit}. {advice}")
        if self._symbol == "%":
            warn(f"{self.path}: column {self.name!r} is read as a workbook holds it, so 12% is 0.12.")
            numbers /= 100
        return pd.Series(numbers, self.present.index)

    def dates(self, order: str | None) -> tuple[pd.Series, str | None]:
        """The dates by line, in the order of day and month that reads furthest, and that order if no other does."""
        readings = {each: read_dates(self.cells, each) for each in ([order] if order else ORDERS)}
        best = max(readings.values(), key=lambda dates: np.append(np.isnat(dates), True).argmax())
        self._refuse(np.isnat(best), f"is not a {order or 'valid'} date. {_CORRECT_IT}")
        complete = [each for each, dates in readings.items() if not np.isnat(dates).any()]
        for each in complete:
            self._refuse(readings[each] != best, "could be two dates. Give --dates day-first or month-first.")
        if has_short_year(self.cells[0]):
            warn(f"{self.path}: column {self.name!r} has two-digit years, which are read as 1969 to 2068.")
        return pd.Series(best, self.present.index), complete[0] if len(complete) == 1 else None

    def about(self, at: int, remark: str) -> str:
        """A message about one of the `cells`."""
        line, cell = self.present.index[at], self.cells[at]
        return f"{self.path}, line {line}, column {self.name!r}: {cell[:60]!r} {remark}"

    def _refuse(self, wrong: Array, problem: str) -> None:
        if wrong.any():
            raise ValueError(self.about(int(wrong.argmax()), problem))


def _mostly_numbers(cells: Array) -> bool:
    sample = _sample(cells)
    numbers = np.isfinite(read_numbers(sample, ".")) | np.isfinite(read_numbers(sample, ","))
    return bool(2 * numbers.sum() >= len(sample))


def _sample(cells: Array) -> Array:
    return cells[:: 1 + len(cells) // _SAMPLE_SIZE]


def _spelt(cell: Any) -> str:
    """A number or a date that a file stores as such, as text that can be read in only one way."""
    text = "" if cell is None else str(cell)
    return text + "0" if _LIKE_THOUSANDS.fullmatch(text) else text
