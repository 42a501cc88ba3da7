"""Read cells of text as dates, with the day or the month first."""

import re
from contextlib import suppress
from datetime import datetime

import numpy as np
import pandas as pd

from mercer.inputs import Array

_YEAR_FIRST = re.compile(r"\d{4}([-/]\d\d?|[-/.]\d\d?[-/.]\d\d?([ T].*)?)")
_COULD_BE_DATE = re.compile(r"(\w+ ){1,2}\d")
_PUNCTUATION = re.compile(r"[-/.,\s]+")
_NUMBERED_MONTHS = {"day-first": ("%d %m %Y", "%d %m %y"), "month-first": ("%m %d %Y", "%m %d %y")}
_NAMED_MONTHS = ("%d %b %Y", "%d %B %Y", "%d %b %y", "%b %d %Y", "%B %d %Y", "%b %Y", "%B %Y")
_TIMES = ("", " %H:%M", " %H:%M:%S", " %H:%M:%S %f", " %I:%M %p", " %I:%M:%S %p")
ORDERS = tuple(_NUMBERED_MONTHS)


def is_date(cell: str) -> bool:
    return any(_format(cell, order) for order in ORDERS)


def has_short_year(cell: str) -> bool:
    return any("%y" in (_format(cell, order) or "") for order in ORDERS)


def read_dates(cells: Array, order: str) -> Array:
    """The cells as UTC times, right up to the first that is not a date, which is NaT.

    Each pass takes the format of the first unread cell and tries it on all the others. That is fast, and
    unlike a parser that guesses cell by cell, it never swaps day and month to make a date valid.
    """
    codes, spellings = pd.factorize(cells)
    dates = np.full(len(spellings), "NaT", "datetime64[us]")
    # pandas would read these two words off the clock.
    unread = np.flatnonzero(~pd.Index(spellings).isin(["now", "today"]))
    while len(unread) and (form := _format(spellings[unread[0]], order)):
        texts = spellings[unread] if form == "ISO8601" else [_plain(cell) for cell in spellings[unread]]
        dates[unread] = pd.to_datetime(texts, format=form, errors="coerce", utc=True).tz_localize(None)
        if np.isnat(dates[unread[0]]):
            break
        unread = unread[np.isnat(dates[unread])]
    return dates[codes]


def _format(cell: str, order: str) -> str | None:
    if _YEAR_FIRST.fullmatch(cell):
        return "ISO8601"
    plain = _plain(cell)
    if not _COULD_BE_DATE.match(plain):  # Spares ordinary text the slow search below.
        return None
    for date in _NUMBERED_MONTHS[order] + _NAMED_MONTHS:
        for time in _TIMES[1:] if ":" in cell else _TIMES[:1]:
            with suppress(ValueError):
                datetime.strptime(plain, date + time)
                return date + time
    return None


def _plain(cell: str) -> str:
    return _PUNCTUATION.sub(" ", cell)
