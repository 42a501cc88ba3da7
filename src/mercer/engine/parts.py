"""Work on the partitions of a job, wherever they are: here, or on the workers of a cluster."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from math import ceil
from operator import getitem
from typing import Any, Generic, TypeVar

import numpy as np

from mercer.engine.backend import replaceable
from mercer.engine.threads import spans

Part = TypeVar("Part")
Result = TypeVar("Result")


class Parts(Generic[Part]):
    """Partitions in this process. On a cluster, `work` travels to them, so it should hold little but parameters."""

    def __init__(self, items: Iterable[Part]) -> None:
        self.items = list(items)

    def __len__(self) -> int:
        return len(self.items)

    def map(self, work: Callable[..., Result], *beside: Sequence[Any]) -> "Parts[Result]":
        """Results that stay where they are. A cluster works them out for each use, unless they are `kept`."""
        return Parts(map(work, self.items, *beside))

    def only(self, places: Sequence[int]) -> "Parts[Part]":
        return Parts(self.items[at] for at in places)

    def kept(self) -> "Parts[Part]":
        return self

    def kept_if_room(self) -> "Parts[Part]":
        """If they fit in memory with plenty to spare."""
        return self

    def ask(self, work: Callable[[Part, Any], Result], questions: Mapping[int, Any]) -> list[Result]:
        """`work(part, question)` for the parts that have a question, by their place."""
        return [work(self.items[at], question) for at, question in questions.items()]

    def each(self, work: Callable[[Part], Result]) -> list[Result]:
        return [work(item) for item in self.items]

    def sum(self, work: Callable[[Part], Any]) -> Any:
        """Tuples are summed entry by entry."""
        return self.reduce(work, total)

    def reduce(self, work: Callable[[Part], Result], combine: Callable[..., Result]) -> Result:
        """`combine` takes a few results, or its own, in the order of the parts. That is fixed, so the result is too."""
        return combine(*self.each(work))

    def regroup(self, split: Callable[[Part], tuple[Any, Any]], count: int) -> "Parts[Any]":
        """`count` arrays of rows, in no set order. `split` gives a part's rows, and the place that each goes to."""
        rows, places = map(np.concatenate, zip(*self.each(split), strict=True))
        return Parts(rows[places == at] for at in range(count))


def total(*terms: Any) -> Any:
    if isinstance(first := terms[0], tuple):
        sums = [total(*entries) for entries in zip(*terms, strict=True)]
        return first._make(sums) if hasattr(first, "_make") else tuple(sums)
    return sum(terms[1:], first)


@replaceable("part_count")
def part_count(pairs: float) -> int:
    """How many partitions suit a job that takes as long as so many kernel values. With 0, it stays here."""
    return 0


@replaceable("spread")
def spread(items: list[Part]) -> Parts[Part]:
    """Send each partition to where it will be worked on, once."""
    return Parts(items)


def divided(rows: Any, size: int, pairs: float, take: Callable[[Any, slice], Any] = getitem) -> Parts[Any]:
    """`size` rows as one partition here, or as many as a back end likes for a job of so many `pairs`."""
    if not (count := part_count(pairs)):
        return Parts([rows])
    return spread([take(rows, span) for span in spans(size, ceil(size / count))])
