"""Choose a table's columns and rows, and say what was chosen and what was left out."""

import csv
import re
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

import pandas as pd

from mercer.inputs import warn
from mercer.io.columns import Column
from mercer.io.tables import Table
from mercer.kernels import Constant, Kernel

LONGITUDE, LATITUDE = re.compile(r"(?i)lon|long|lng|longitude"), re.compile(r"(?i)lat|latitude")
_COORDINATES = (re.compile(r"(?i)x|east|easting"), re.compile(r"(?i)y|north|northing")), (LONGITUDE, LATITUDE)
_IDENTIFIER = re.compile(r"(?i:(.*[ _.-])?id|fid|objectid|unnamed: \d+)|.*[a-z]I[Dd]")


@dataclass
class Gaps:
    """A count of the rows that lack a value, over all the pieces of a table."""

    rows: int = 0
    incomplete: int = 0
    first: int | None = None
    by_column: Counter[str] = field(default_factory=Counter)

    def without(self, values: pd.DataFrame) -> pd.DataFrame:
        missing = values.isna()
        incomplete = missing.any(axis=1)
        self.rows, self.incomplete = self.rows + len(values), self.incomplete + int(incomplete.sum())
        self.first = self.first or (incomplete.idxmax() if incomplete.any() else None)
        self.by_column.update(missing.sum().to_dict())
        return values[~incomplete]

    def announce(self, table: Table, fate: str) -> None:
        counts = ", ".join(f"{count:,} in {name!r}" for name, count in self.by_column.items() if count)
        if self.incomplete == self.rows:
            raise ValueError(f"{table.path}: every row has a missing value ({counts}).")
        if self.incomplete:
            rows = f"{self.incomplete:,} of {self.rows:,} rows"
            warn(f"{fate} {rows} for missing values ({counts}; first on line {self.first}).")


def complete_rows(table: Table, names: Sequence[str], text: Sequence[str]) -> pd.DataFrame:
    """The named values of the rows that lack none. A notice counts the other rows."""
    gaps = Gaps()
    rows = gaps.without(table.values(names, text))
    gaps.announce(table, "Dropped")
    for name in text:
        spellings: dict[str, str] = {}
        for label in rows[name].unique() if table.column(name).repeats else []:
            if (other := spellings.setdefault(label.casefold(), label)) != label:
                warn(f"{other!r} and {label!r} in {name!r} are taken as two classes.")
                break
    return rows


def holding_text(table: Table, names: Sequence[str]) -> list[str]:
    return [name for name in names if table.column(name).kind == "text"]


def split_names(text: str | None) -> list[str]:
    """Names between commas. One that holds a comma is quoted, as in a file."""
    rows = csv.reader((text or "").splitlines(), skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def split_numbers(text: str, option: str) -> list[float]:
    try:
        return [float(number) for number in text.split(",")]
    except ValueError:
        raise ValueError(f"{option} takes numbers between commas, not {text!r}.") from None


def default_inputs(table: Table, reserved: Sequence[str], kernel: Kernel | None, categories: bool = True) -> list[str]:
    """Every column but the `reserved` ones that can safely be an input. Notices list both kinds."""
    taken = list(map(table.column, reserved))
    others = [column for column in table.columns if column not in taken]
    wants_text = kernel and any("text" in leaf.takes and not isinstance(leaf, Constant) for leaf in kernel.leaves())
    any_text = bool(wants_text) or (kernel is None and len(others) == 1)
    objections = {column: _objection(column, categories and kernel is None, any_text) for column in others}
    if unused := [f"{column.name!r} ({why})" for column, why in objections.items() if why]:
        warn(f"Not used as inputs: {', '.join(unused)}.")
    names = [column.name for column, why in objections.items() if not why]
    if not names:
        raise ValueError(f"{table.path} has no column that suits as an input. Give --inputs.")
    warn(f"The inputs are {', '.join(map(repr, names))}. Give --inputs to choose others.")
    return names


def coordinates(table: Table, target: str | None) -> list[str]:
    """The columns that are named as coordinates usually are."""
    names = [column.name for column in table.columns if not target or column is not table.column(target)]
    for patterns in _COORDINATES:
        found = [[name for name in names if pattern.fullmatch(name)] for pattern in patterns]
        if all(len(matches) == 1 for matches in found):
            return [matches[0] for matches in found]
    raise ValueError(f"{table.path} has no columns x and y, or lon and lat. Name its coordinates with --inputs.")


def east_first(names: list[str]) -> list[str]:
    """The names, with a leading latitude and longitude (or y and x) turned round."""
    turned = len(names) > 1 and any(y.fullmatch(names[0]) and x.fullmatch(names[1]) for x, y in _COORDINATES)
    return [names[1], names[0], *names[2:]] if turned else names


def in_degrees(names: Sequence[str]) -> bool:
    return len(names) == 2 and bool(LONGITUDE.fullmatch(names[0]) and LATITUDE.fullmatch(names[1]))


def _objection(column: Column, categories: bool, any_text: bool) -> str | None:
    if not column.name or _IDENTIFIER.fullmatch(column.name):
        return "row labels"
    if not len(column.cells) or 2 * len(column.labels) < len(column.stored):
        return "mostly missing"
    if column.kind != "text" or any_text:
        return None
    # Text that does not repeat is more often a name or a remark than an input.
    return None if categories and column.repeats else "text"
