"""The index work of a multifrontal Cholesky factorisation. Rows and columns are numbered in elimination order."""

from mercer.engine.compiler import compiled
from mercer.inputs import Array

# Columns share a front while that stores no more zeros than this, plus this share of its entries.
_FREE_ZEROS, _ZERO_SHARE = 2500, 0.1


@compiled
def eliminate(starts: Array, columns: Array, parents: Array, below: Array, marks: Array) -> None:
    """From a symmetric pattern in CSR form: the elimination tree, and each column's entries below the diagonal."""
    for row in range(len(parents)):
        parents[row], below[row], marks[row] = -1, 0, row
        for at in range(starts[row], starts[row + 1]):
            column = columns[at]
            while column < row and marks[column] != row:
                if parents[column] < 0:
                    parents[column] = row
                below[column] += 1
                marks[column] = row
                column = parents[column]


@compiled
def group(parents: Array, below: Array, widths: Array, zeros: Array, tops: Array) -> None:
    """Join columns to their parents into fronts, and put the last column of each one's front in `tops`."""
    for column in range(len(parents)):
        parent, tops[column] = parents[column], column
        if parent >= 0:
            added = widths[column] * (widths[parent] + below[parent] - below[column])
            width, stored = widths[column] + widths[parent], zeros[column] + zeros[parent] + added
            if stored <= _FREE_ZEROS + _ZERO_SHARE * width * (width / 2 + below[parent]):
                widths[parent], zeros[parent], tops[column] = width, stored, parent
    for column in range(len(parents) - 1, -1, -1):
        tops[column] = tops[tops[column]]


@compiled
def find(
    rows: Array, columns: Array, owners: Array, firsts: Array, starts: Array, below: Array, offsets: Array, out: Array
) -> None:
    """Where entries lie in the panels, or −1 if they are not stored. See `front_algebra.Fronts` for the arrays."""
    for at in range(len(rows)):
        row, column = max(rows[at], columns[at]), min(rows[at], columns[at])
        front = owners[column]
        width, place = firsts[front + 1] - firsts[front], row - firsts[front]
        if place >= width:
            low, high = starts[front], starts[front + 1]
            while low < high:
                middle = (low + high) >> 1
                low, high = (middle + 1, high) if below[middle] < row else (low, middle)
            place = width + low - starts[front] if low < starts[front + 1] and below[low] == row else -1
        out[at] = offsets[front] + place * width + column - firsts[front] if place >= 0 else -1
