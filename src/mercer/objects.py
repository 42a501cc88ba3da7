"""Points that are not numbers: texts, sequences of words, and arrays such as samples and images.

Everywhere else a point is a row of floats. There an object stands as its *code*, a 53-bit hash of its content, so
equal objects have equal codes in every model and process, and rows can be sorted, merged and copied like any others.
A kernel gets the objects back with `objects_of`. A code can be looked up for as long as some `Collection` holds its
object: a model's schema holds those it was fitted to, and freshly read points hold their own.
"""

import hashlib
import threading
from collections.abc import Iterable, Iterator, Sequence, ValuesView
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self
from weakref import WeakValueDictionary

import numpy as np
from numpy.typing import NDArray

_FOREIGN = "Pass the objects themselves, not the codes that stand for them in a model's arrays."


@dataclass(frozen=True, eq=False)
class _Entry:
    code: float
    value: Any


_entries: WeakValueDictionary[float, _Entry] = WeakValueDictionary()
_lock = threading.Lock()


@dataclass(eq=False)
class Memo:
    """What kernels have worked out about a collection during one fit. At other times it is empty, and has no room."""

    room: float = 0.0
    """In bytes."""
    codes: NDArray[Any] = field(default_factory=lambda: np.empty(0))
    tables: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, eq=False, repr=False)
class Collection:
    """The distinct objects of one column, which it keeps available to `objects_of`."""

    kind: str
    """Each value is a string ("text"), a tuple of strings ("words"), or a float array ("arrays")."""
    values: list[Any]
    rows: int
    """How many rows they came from."""

    def __post_init__(self) -> None:
        entries = [_Entry(code_of(value), value) for value in self.values]
        with _lock:
            vars(self)["_held"] = [_entries.setdefault(entry.code, entry) for entry in entries]

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.kind, self.values, self.rows)

    def __repr__(self) -> str:
        return f"<{self.kind}, {len(self.values):,} distinct>"

    @cached_property
    def memo(self) -> Memo:
        return Memo()

    @property
    def codes(self) -> NDArray[Any]:
        return np.array([entry.code for entry in vars(self)["_held"]], float)

    @classmethod
    def read(cls, cells: Sequence[Any], kind: str, name: str) -> tuple[NDArray[Any], Self]:
        """Each cell's code, or NaN for `None`, and the collection that holds them."""
        distinct: dict[Any, Any] = {}
        keys = []
        for row, cell in enumerate(cells):
            if (value := None if cell is None else _as_kind(cell, kind)) is not None:
                keys.append(code_of(value) if kind == "arrays" else value)
                distinct[keys[-1]] = value
            elif cell is None:
                keys.append(None)
            else:
                raise ValueError(f"{name} must hold {_WANTED[kind]}, but row {row} is {cell!r:.60}.")
        collection = cls(kind, list(distinct.values()), len(keys))
        codes = dict(zip(distinct, collection.codes.tolist(), strict=True)) | {None: np.nan}
        return np.array([codes[key] for key in keys], float), collection

    def holding(self, codes: NDArray[Any]) -> Self:
        """A collection of this kind for the objects with these codes."""
        return type(self)(self.kind, [entry.value for entry in holders(codes)], len(codes))


_WANTED = {"text": "strings", "words": "lists of strings", "arrays": "arrays of finite numbers, none of them empty"}


@contextmanager
def compared_once(collections: ValuesView[Collection], room: float) -> Iterator[None]:
    """Let kernels keep, in this many bytes, their values on all pairs of the objects, for a fit that revisits them."""
    for known in collections:
        known.memo.room, known.memo.codes = room / len(collections), np.sort(known.codes)
    try:
        yield
    finally:
        for known in collections:
            vars(known.memo).update(vars(Memo()))


def code_of(value: Any) -> float:
    if isinstance(value, np.ndarray):
        content = repr(value.shape).encode() + value.astype("<f8").tobytes()
    else:
        marked = f"\0{value}" if isinstance(value, str) else "".join(f"\1{len(word)} {word}" for word in value)
        content = marked.encode(errors="surrogatepass")
    return float(int.from_bytes(hashlib.blake2b(content, digest_size=8).digest()) >> 11)


def objects_of(codes: NDArray[Any]) -> list[Any]:
    try:
        return [_entries[code].value for code in codes.tolist()]
    except KeyError:
        raise ValueError(f"These points refer to objects that are no longer held. {_FOREIGN}") from None


def holders(codes: NDArray[Any]) -> list[_Entry]:
    """The objects behind any codes among these numbers stay available for as long as the result is kept."""
    return [entry for code in np.unique(codes).tolist() if (entry := _entries.get(code))]


def all_objects() -> Collection:
    """Those that can be looked up now. Where this is unpickled, they can be too."""
    with _lock:
        values = [entry.value for entry in _entries.values()]
    return Collection("any", values, len(values))


def is_sequence(cell: Any) -> bool:
    return isinstance(cell, list | tuple) or bool(getattr(cell, "shape", ()))


def is_table(X: Any) -> bool:
    """Whether rows hold text but are no sequences of words: each is a single string, or mixes strings with others."""
    if hasattr(X, "columns") or not is_sequence(X) or not all(map(is_sequence, X)):
        return False
    strings = [isinstance(cell, str) for cell in next(iter(X), ())]
    return any(strings) and (not all(strings) or all(len(row) == 1 for row in X))


def kind_of(cells: Iterable[Any]) -> str | None:
    """The kind of the first cell that shows one, or `None` if that is no object."""
    for cell in cells:
        if isinstance(cell, str):
            return "text"
        if is_sequence(cell):
            if len(cell):
                return "words" if isinstance(next(iter(cell)), str) else "arrays"
        elif cell is not None:
            return None
    return None


def _as_kind(cell: Any, kind: str) -> Any:
    """A copy that cannot change, or `None` if the cell is not of this kind."""
    if kind == "text":
        return str(cell) if isinstance(cell, str) else None
    if not is_sequence(cell):
        return None
    if kind == "words":
        return tuple(map(str, cell)) if all(isinstance(word, str) for word in cell) else None
    try:
        array = np.asarray(cell).astype(float, casting="same_kind") + 0.0  # so that −0 is 0
    except (TypeError, ValueError):
        return None
    array.flags.writeable = False
    return array if array.size and np.isfinite(array).all() else None
