"""The default kernel for tables that hold more than numbers."""

import re
from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from operator import add, mul
from typing import Any

import numpy as np

from mercer.inputs import Schema
from mercer.kernels.base import Kernel
from mercer.kernels.leaf import Leaf
from mercer.kernels.objects.categorical import Categorical
from mercer.kernels.objects.strings import Substring
from mercer.objects import Collection

_LONGEST_LABEL, _FEW_LABELS = 30, 20
_QUANTITY = re.compile(r"\s*([-+]?[\d.,]*\d[.,]\d+([eE][-+]?\d+)?|[-+]?\d+|\d{4}-\d\d-\d\d.*|\d+/\d+/\d+.*)\s*")


def mixed_kernel(schema: Schema, on_numbers: Leaf, offsets: bool = False, skip: Sequence[int] = ()) -> Kernel | None:
    """`on_numbers` times a kernel for the categories, plus one for each column of free text. `None` if all are numbers.

    `offsets` gives each category a level of its own too, for a model that can learn how much that matters.
    """
    if not schema.objects:
        return None

    def named(positions: list[int]) -> Any:
        return [schema.names[at] for at in positions] if schema.names else positions

    for at, known in schema.objects.items():
        _require_default(known, schema.label(at))
    texts = [at for at, known in schema.objects.items() if is_free_text(known)]
    labels = [at for at in schema.objects if at not in texts]
    numbers = [at for at in range(schema.width) if at not in schema.objects and at not in skip]
    factors: list[Kernel] = [replace(on_numbers, columns=named(numbers))] if numbers else []
    factors += [Categorical(columns=named(labels))] if labels else []
    parts = [reduce(mul, factors)] if factors else []
    parts += [Categorical(columns=named(labels))] if offsets and len(factors) == 2 else []
    return reduce(add, parts + [Substring(columns=named([at]) if schema.width > 1 else None) for at in texts])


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
