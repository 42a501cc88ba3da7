"""The columns of a table."""

import difflib
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self, TypeAlias

import numpy as np
from numpy.typing import NDArray

from mercer.objects import Collection, objects_of

Array: TypeAlias = NDArray[Any]
Column: TypeAlias = int | str
KINDS = ("numbers", "dates", "text", "words", "arrays")


@dataclass(frozen=True)
class Schema:
    """The columns of a table: their names, if they have any, and which hold dates or objects."""

    names: tuple[str, ...] | None
    dates: tuple[bool, ...]
    objects: dict[int, Collection] = field(default_factory=dict, hash=False)
    """By position, what the codes in a column stand for."""

    @classmethod
    def numeric(cls, width: int) -> Self:
        """So many columns of numbers, without names."""
        return cls(None, (False,) * width)

    @property
    def width(self) -> int:
        return len(self.dates)

    def label(self, position: int) -> str:
        return self.names[position] if self.names else f"x{position}"

    def kind(self, position: int) -> str:
        return self.objects[position].kind if position in self.objects else KINDS[self.dates[position]]

    def of_kind(self, *kinds: str) -> list[int]:
        return [at for at in range(self.width) if self.kind(at) in kinds]

    def holding(self, points: Array) -> Self:
        """These columns, with the objects of these points in place of their own."""
        held = {at: known.holding(points[:, at]) for at, known in self.objects.items()}
        return replace(self, objects=held) if held else self

    def column(self, values: Array, position: int) -> Array:
        """The numbers of one column as the dates or objects that they stand for, if they stand for any."""
        if position in self.objects:
            return np.fromiter(objects_of(values), object)
        if self.dates[position]:
            return np.rint(values * 86_400e6).astype(np.int64).astype("datetime64[us]")
        return values

    def table(self, points: Array) -> Any:
        """Points in the form in which they came: a pandas frame if the columns have names."""
        import pandas as pd

        columns = [self.column(points[:, at], at) for at in range(self.width)]
        if self.names:
            return pd.DataFrame(dict(zip(self.names, columns, strict=True)))
        return columns[0] if self.objects and self.width == 1 else np.column_stack(columns)

    def shown(self, points: Array) -> Any:
        """Points for a user to read or pass back: as they are if all are numbers, and otherwise as a `table`."""
        return self.table(points) if self.objects or any(self.dates) else points

    def positions(self, columns: Column | Sequence[Column] | None) -> list[int]:
        """Where the columns are, given by position or by name; `None` means all of them."""
        if columns is None:
            return list(range(self.width))
        listed: Any = [columns] if np.isscalar(columns) else columns
        return [self._position(column) for column in listed]

    def _position(self, column: Column) -> int:
        if isinstance(column, bool | np.bool_):
            raise ValueError("Give columns by position or by name, not as True and False.")
        if not isinstance(column, str):
            if not isinstance(column, int | np.integer) or not -self.width <= column < self.width:
                raise ValueError(f"There is no column {column!r}: X has columns 0 to {self.width - 1}.")
            return int(column) % self.width
        if self.names is None:
            raise ValueError(
                f"Column {column!r} was asked for by name, but X has no names. Pass a frame, or use positions."
            )
        if column not in self.names:
            close = difflib.get_close_matches(column, self.names, n=1)
            hint = f"Did you mean {close[0]!r}?" if close else f"It has {', '.join(map(repr, self.names))}."
            raise ValueError(f"X has no column {column!r}. {hint}")
        return self.names.index(column)
