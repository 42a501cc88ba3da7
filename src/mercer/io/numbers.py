"""Read cells of text as numbers, with either decimal mark."""

import math
import re
from collections.abc import Iterable
from itertools import islice

import numpy as np

from mercer.inputs import Array

_SWAP_MARKS = str.maketrans(".,", ",.")
_GROUPED = re.compile(r"[-+]?[1-9]\d{0,2}([,'’\s])\d{3}(\1\d{3})*(\.\d*)?")
_VOTERS = 500


def read_numbers(cells: Iterable[str], decimal: str) -> Array:
    """The cells as floats. One that is not a finite number does not come out finite."""
    if decimal == ",":
        cells = (cell.translate(_SWAP_MARKS) if "." in cell else cell.replace(",", ".") for cell in cells)
    return np.fromiter(map(_number, cells), float)


def decimal_marks(cells: Iterable[str]) -> str:
    """The decimal marks under which most cells are numbers: none for 12, "," for 1,5 and both for 1,234."""
    voters = list(islice((cell for cell in cells if "." in cell or "," in cell), _VOTERS))
    votes = {mark: np.isfinite(read_numbers(voters, mark)).sum() for mark in ".,"}
    return "".join(mark for mark, count in votes.items() if 0 < count == max(votes.values()))


def _number(cell: str) -> float:
    try:
        return math.nan if "_" in cell else float(cell)  # Python would take the label 2024_01 for 202401.
    except ValueError:
        if "−" in cell:
            return _number(cell.replace("−", "-"))
        grouped = _GROUPED.fullmatch(cell)
        return float(cell.replace(grouped[1], "")) if grouped else math.nan
