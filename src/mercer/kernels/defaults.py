"""Which kernel each column of a table gets by default."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add, mul
from typing import Any, NamedTuple, Self

import numpy as np

from mercer.inputs import Schema
from mercer.kernels.base import Kernel
from mercer.kernels.leaf import Leaf
from mercer.kernels.objects.categorical import Categorical
from mercer.kernels.objects.strings import Substring
from mercer.objects import Collection

_LONGEST_LABEL, _FEW_LABELS = 30, 20
_QUANTITY = re.compile(r"\s*([-+]?[\d.,]*\d[.,]\d+([eE][-+]?\d+)?|[-+]?\d+|\d{4}-\d\d-\d\d.*|\d+/\d+/\d+.*)\s*")


class ColumnKinds(NamedTuple):
    """The positions of the columns that need different kernels."""

    numbers: list[int]
    labels: list[int]
    texts: list[int]

    @classmethod
    def of(cls, schema: Schema, positions: Sequence[int] | None = None) -> Self:
        for at, known in schema.objects.items():
            _require_default(known, schema.label(at))
        used = range(schema.width) if positions is None else positions
        texts = [at for at in used if at in schema.objects and is_free_text(schema.objects[at])]
        labels = [at for at in used if at in schema.objects and at not in texts]
        return cls([at for at in used if at not in schema.objects], labels, texts)


def named(schema: Schema, positions: list[int]) -> Any:
    """What a kernel's `columns` says for these."""
    if len(positions) == schema.width:
        return None
    return [schema.names[at] for at in positions] if schema.names else positions


def plain_kernel(schema: Schema, on_numbers: Leaf, positions: Sequence[int] | None = None) -> Kernel:
    """`on_numbers` times a kernel for the categories, plus one for each column of free text."""
    numbers, labels, texts = ColumnKinds.of(schema, positions)
    factors: list[Kernel] = [replace(on_numbers, columns=named(schema, numbers))] if numbers else []
    factors += [Categorical(columns=named(schema, labels))] if labels else []
    parts = [reduce(mul, factors)] if factors else []
    return reduce(add, parts + [Substring(columns=named(schema, [at])) for at in texts])


def is_free_text(known: Collection) -> bool:
    """Categories are short, and repeat."""
    if known.kind == "words" or 2 * len(known.values) > known.rows:
        return True
    return bool(np.mean([len(text) for text in known.values]) > _LONGEST_LABEL)


def _require_default(known: Collection, label: str) -> None:
    if known.kind == "arrays":
        raise ValueError(
            f"The entries of {label!r} are arrays, which have no default kernel. Give MeanEmbedding() for samples, "
            "ChiSquared() for histograms or Patch() for images. A table of numbers must have rows of equal length."
        )
    if known.kind != "text" or len(known.values) <= min(_FEW_LABELS, known.rows / 2):
        return
    # Digits that repeat, such as postcodes, were made text on purpose.
    if is_free_text(known) or not all(map(str.isdigit, known.values)):
        others = [text for text in known.values if not _QUANTITY.fullmatch(text)]
        if len(others) <= len(known.values) / 10:
            raise ValueError(
                f"Column {label!r} holds numbers or dates as text{f', and {others[0]!r:.40}' if others else ''}. "
                f"Convert it, or give a kernel with Categorical(columns={label!r}) if they are labels."
            )
