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
_SAMPLE_SIZE = 50
_LIKE_THOUSANDS = re.compile(r"-?[1-9]\d{0,2}\.\d{3}")
_CORRECT_IT = "Correct the cell, or empty it."


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a file, as stored, indexed by line number."""

    path: str
    name: str
    stored: pd.Series

    @cached_property
    def present(self) -> pd.Series:
        """The cells that are not missing, as text without the spaces around it."""
        texts = [cell.strip() if type(cell) is str else _spelt(cell) for cell in self.stored.tolist()]
        stripped = pd.Series(texts, self.stored.index, dtype=object)
        return stripped[~stripped.isin(MISSING)]

    @property
    def cells(self) -> Array:
        return self.present.to_numpy()

    @cached_property
    def kind(self) -> Literal["numbers", "dates", "text"]:
        """What half the cells or more hold, so that a few bad ones don't turn a column into text."""
        sample = self.cells[:: 1 + len(self.cells) // _SAMPLE_SIZE]
        numbers = np.isfinite(read_numbers(sample, ".")) | np.isfinite(read_numbers(sample, ","))
        if 2 * numbers.sum() >= len(sample):
            return "numbers"
        return "dates" if 2 * sum(map(is_date, sample)) >= len(sample) else "text"

    @property
    def repeats(self) -> bool:
        """Whether the cells repeat as categories do."""
        return 2 * len(set(self.cells)) <= len(self.cells)

    @cached_property
    def decimal_marks(self) -> str:
        return decimal_marks(self.cells)

    def numbers(self, decimal: str) -> pd.Series:
        """The numbers by line."""
        numbers = read_numbers(self.cells, decimal)
        advice = "Its values must be numbers or dates." if self.kind == "text" else _CORRECT_IT
        self._refuse(~np.isfinite(numbers), f"is not a finite number. {advice}")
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


def _spelt(cell: Any) -> str:
    """A number or a date that a file stores as such, as text that can be read in only one way."""
    text = str(cell)
    return text + "0" if _LIKE_THOUSANDS.fullmatch(text) else text
