"""Decide what a column of text holds, and convert it, or name the cell that is wrong."""

from dataclasses import dataclass
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from mercer.inputs import Array, warn
from mercer.io.dates import ORDERS, has_short_year, is_date, read_dates
from mercer.io.numbers import decimal_marks, read_numbers

_MISSING_WORDS = ("na", "n/a", "n.a.", "#n/a", "#na", "<na>", "nan", "-nan", "nat", "null", "none", "missing")
_MISSING = {"", "-", "--", "–", "—", ".", "?", "NaN", "NaT"} | {
    spell(word) for word in _MISSING_WORDS for spell in (str.lower, str.upper, str.title)
}
_SAMPLE_SIZE = 50
_CORRECT_IT = "Correct the cell, or empty it."


@dataclass(frozen=True, eq=False)
class Column:
    """One column of a file, as text indexed by line number."""

    path: str
    name: str
    text: pd.Series

    @cached_property
    def present(self) -> pd.Series:
        """The cells that are not missing, without the spaces around them."""
        stripped = pd.Series([cell.strip() for cell in self.text.to_numpy()], self.text.index, dtype=object)
        return stripped[~stripped.isin(_MISSING)]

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

    @cached_property
    def decimal_marks(self) -> str:
        return decimal_marks(self.cells)

    def numbers(self, decimal: str) -> pd.Series:
        """The numbers by line."""
        numbers = read_numbers(self.cells, decimal)
        advice = "Its values must be numbers or dates." if self.kind == "text" else _CORRECT_IT
        self._refuse(~np.isfinite(numbers), f"is not a finite number. {advice}")
        return pd.Series(numbers, self.present.index)

    def dates(self, order: str | None) -> pd.Series:
        """The dates by line, in the order of day and month that reads furthest down the column."""
        readings = [read_dates(self.cells, each) for each in ([order] if order else ORDERS)]
        best = max(readings, key=lambda dates: np.append(np.isnat(dates), True).argmax())
        self._refuse(np.isnat(best), f"is not a {order or 'valid'} date. {_CORRECT_IT}")
        for other in readings:
            if not np.isnat(other).any():
                self._refuse(other != best, "could be two dates. Give --dates day-first or month-first.")
        if has_short_year(self.cells[0]):
            warn(self.about(0, "has a two-digit year. Such years are read as 1969 to 2068."))
        return pd.Series(best, self.present.index)

    def about(self, at: int, remark: str) -> str:
        """A message about one of the `cells`."""
        line, cell = self.present.index[at], self.cells[at]
        return f"{self.path}, line {line}, column {self.name!r}: {cell[:60]!r} {remark}"

    def _refuse(self, wrong: Array, problem: str) -> None:
        if wrong.any():
            raise ValueError(self.about(int(wrong.argmax()), problem))
