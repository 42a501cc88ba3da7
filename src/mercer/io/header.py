"""Find a table's header, and its columns by name."""

import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import islice
from statistics import median
from typing import Any

SEPARATORS = ",;\t|"
SEARCHED_CHARACTERS = 130_000  # Just under the longest cell that the csv module accepts.
_SEARCHED_ROWS = 200
_IGNORED = re.compile(r'[\s_#"]')


@dataclass(frozen=True)
class Header:
    """The column names, in a `row` that counts from 1. `splits` is whether most rows hold the separator."""

    names: list[str]
    separator: str
    row: int
    splits: bool

    @property
    def padded(self) -> bool:
        """Whether a space follows each separator, and so belongs to no cell."""
        return self.separator == " " or {name[:1] for name in self.names[1:]} == {" "}

    def matches(self, expected: Sequence[str]) -> int:
        return len({_key(name) for name in expected}.intersection(map(_key, self.names)))


def find_header(text: str, expected: Sequence[str], separator: str | None, row: int | None) -> Header | None:
    """The first of the rows that hold the most expected names, and then the most words.

    Looking for names settles the separator too, and passes over titles and comments of any shape.
    """
    headers = []
    for each in separator or SEPARATORS:
        rows = csv.reader(io.StringIO(text[:SEARCHED_CHARACTERS]), delimiter=each, skipinitialspace=each == " ")
        headers += _candidates(rows, each, row)
    return _likeliest(headers, expected)


def find_sheet_header(rows: Iterable[list[Any]], expected: Sequence[str], row: int | None) -> Header | None:
    return _likeliest(_candidates(([str(cell) for cell in cells] for cells in rows), "", row), expected)


def find_column(names: Sequence[str], wanted: str) -> int:
    """The position of a column. Letter case, spaces and underscores count only if they must."""
    matches = [at for at, name in enumerate(names) if name.strip() == wanted] or [
        at for at, name in enumerate(names) if _key(name) == _key(wanted)
    ]
    if len(matches) > 1:
        raise ValueError(f"columns {matches[0] + 1} and {matches[1] + 1} are both {wanted!r}. Rename one.")
    if not matches:
        raise ValueError(f"there is no column {wanted!r}. {_suggestion(names, wanted)}")
    return matches[0]


def _candidates(rows: Iterable[list[str]], separator: str, only: int | None) -> list[Header]:
    filled = {row: names for row, names in enumerate(islice(rows, only or _SEARCHED_ROWS), 1) if "".join(names).strip()}
    splits = bool(filled) and median(map(len, filled.values())) > 1
    return [Header(names, separator, row, splits) for row, names in filled.items() if only in (None, row)]


def _likeliest(headers: list[Header], expected: Sequence[str]) -> Header | None:
    wanted = set(map(_key, expected))

    def evidence(header: Header) -> tuple[int, bool, int, int]:
        keys = list(map(_key, header.names))
        return len(wanted.intersection(keys)), header.splits, sum(key[:1].isalpha() for key in keys), -header.row

    return max(headers, key=evidence, default=None)


def _key(name: str) -> str:
    return _IGNORED.sub("", unicodedata.normalize("NFKC", name).casefold())


def _suggestion(names: Sequence[str], wanted: str) -> str:
    by_key = {_key(name): name.strip() for name in names}
    if len(names) > 1 and (close := difflib.get_close_matches(_key(wanted), by_key, n=1)):
        return f"Did you mean {by_key[close[0]]!r}?"
    listed = ", ".join(repr(name[:40]) for name in names[:20]) + ", ..." * (len(names) > 20)
    return f"The header has {listed}. If that is wrong, give --header-row or --separator."
