"""Find a table's header, and its columns by name."""

import csv
import difflib
import io
import re
import unicodedata
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

SEPARATORS = ",;\t|"
_SEARCHED_ROWS = 200
_SEARCHED_CHARACTERS = 130_000  # Just under the longest cell that the csv module accepts.


@dataclass(frozen=True)
class Header:
    """The row of column names. `row` and `line` count from 1, and differ if a title holds line breaks."""

    names: list[str]
    separator: str
    row: int
    line: int

    @property
    def padded(self) -> bool:
        """Whether a space follows each separator, and so belongs to no cell."""
        return self.separator == " " or {name[:1] for name in self.names[1:]} == {" "}


def find_header(text: str, expected: Sequence[str], separator: str | None, row: int | None) -> Header | None:
    """The first of the rows that hold the most expected names, and then the most words.

    Looking for names settles the separator too, and passes over titles and comments of any shape.
    """
    keys = {_key(name) for name in expected}

    def evidence(header: Header) -> tuple[int, int, int]:
        found = [_key(name) for name in header.names]
        return len(keys.intersection(found)), sum(key[:1].isalpha() for key in found), -header.row

    candidates = (header for each in separator or SEPARATORS for header in _first_rows(text, each, row))
    return max(candidates, key=evidence, default=None)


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


def _first_rows(text: str, separator: str, only: int | None) -> Iterator[Header]:
    head = io.StringIO(text[:_SEARCHED_CHARACTERS])
    rows = csv.reader(head, delimiter=separator, skipinitialspace=separator == " ")
    for row, names in enumerate(islice(rows, only or _SEARCHED_ROWS), start=1):
        if any(map(str.strip, names)) and only in (None, row):
            yield Header(names, separator, row, rows.line_num - "".join(names).count("\n"))


def _key(name: str) -> str:
    return re.sub(r'[\s_#"]', "", unicodedata.normalize("NFKC", name).casefold())


def _suggestion(names: Sequence[str], wanted: str) -> str:
    by_key = {_key(name): name.strip() for name in names}
    if len(names) > 1 and (close := difflib.get_close_matches(_key(wanted), by_key, n=1)):
        return f"Did you mean {by_key[close[0]]!r}?"
    listed = ", ".join(repr(name[:40]) for name in names[:20]) + ", ..." * (len(names) > 20)
    return f"The header has {listed}. If that is wrong, give --header-row or --separator."
