"""Work on the rows of a table that each block's members pick out."""

import numpy as np

from mercer.engine.compiler import compiled
from mercer.engine.simd import LANES, lane_sum, load, load_clipped, store, zeros
from mercer.engine.threads import spans, thread_map
from mercer.inputs import Array

_BLOCKS_PER_TASK = 2048


def combine(members: Array, coefficients: Array, table: Array) -> Array:
    """Row i is Σₖ coefficients[i, k] · table[members[i, k]]: a sparse matrix times the table."""
    table, out = np.ascontiguousarray(table), np.empty((len(members), table.shape[1]))
    tasks = spans(len(members), _BLOCKS_PER_TASK * (1 if table.shape[1] > LANES else 16))
    thread_map(lambda span: _combine(members[span], coefficients[span], table, out[span]), tasks)
    return out


def distribute(members: Array, coefficients: Array, rows: Array, table: Array) -> Array:
    """Add the transpose of that sparse matrix, times `rows`, into the table."""
    rows = np.ascontiguousarray(rows)
    tasks = spans(table.shape[1], 4 * LANES)
    thread_map(lambda span: _distribute(members, coefficients, rows, span.start, span.stop, table), tasks)
    return table


def member_products(members: Array, table: Array, rows: Array) -> Array:
    """Entry (i, k) is table[members[i, k]] · rows[i]."""
    out = np.empty(members.shape)
    _member_products(members, table, rows, out)
    return out


@compiled
def _combine(members: Array, coefficients: Array, table: Array, out: Array) -> None:
    for i in range(len(members)):
        if table.shape[1] == 1:
            value = 0.0
            for k in range(members.shape[1]):
                value += coefficients[i, k] * table[np.uint32(members[i, k]), 0]
            out[i, 0] = value
            continue
        for j in range(0, table.shape[1], LANES):
            total = zeros(out)
            for k in range(members.shape[1]):
                total += coefficients[i, k] * load_clipped(table, (members[i, k], j))
            store(out, (i, j), total)


@compiled
def _distribute(members: Array, coefficients: Array, rows: Array, start: int, stop: int, table: Array) -> None:
    for i in range(len(members)):
        if table.shape[1] == 1:
            value = rows[i, 0]
            for k in range(members.shape[1]):
                table[np.uint32(members[i, k]), 0] += coefficients[i, k] * value
            continue
        for k in range(members.shape[1]):
            for j in range(start, stop, LANES):
                at = (members[i, k], j)
                store(table, at, load_clipped(table, at) + coefficients[i, k] * load_clipped(rows, (i, j)))


@compiled
def _member_products(members: Array, table: Array, rows: Array, out: Array) -> None:
    for i in range(len(members)):
        for k in range(members.shape[1]):
            if table.shape[1] < LANES:
                value = 0.0
                for j in range(table.shape[1]):
                    value += table[np.uint32(members[i, k]), j] * rows[i, j]
            else:
                total = zeros(out)
                for j in range(0, table.shape[1], LANES):
                    total += load_clipped(table, (members[i, k], j)) * load_clipped(rows, (i, j))
                value = lane_sum(total)
            out[i, k] = value


@compiled
def subtract_inner_products(members: Array, table: Array, values: Array) -> None:
    """Take the inner products of each block's rows of the table, whose width is whole vectors, off its values."""
    last = members.shape[1] - 1
    for block in range(len(values) * LANES):
        g, lane = divmod(block, LANES)
        own = members[min(block, len(members) - 1)]
        # Three rows by three share their loads. Past the end, the last row stands in and is not stored.
        for i in range(0, last + 1, 3):
            i0, i1, i2 = own[i], own[min(i + 1, last)], own[min(i + 2, last)]
            for j in range(0, i + 1, 3):
                j0, j1, j2 = own[j], own[min(j + 1, last)], own[min(j + 2, last)]
                s00 = s01 = s02 = s10 = s11 = s12 = s20 = s21 = s22 = zeros(values)
                for c in range(0, table.shape[1], LANES):
                    a0, a1, a2 = load(table, (i0, c)), load(table, (i1, c)), load(table, (i2, c))
                    b = load(table, (j0, c))
                    s00, s10, s20 = s00 + a0 * b, s10 + a1 * b, s20 + a2 * b
                    b = load(table, (j1, c))
                    s01, s11, s21 = s01 + a0 * b, s11 + a1 * b, s21 + a2 * b
                    b = load(table, (j2, c))
                    s02, s12, s22 = s02 + a0 * b, s12 + a1 * b, s22 + a2 * b
                sums = (
                    lane_sum(s00), lane_sum(s01), lane_sum(s02),
                    lane_sum(s10), lane_sum(s11), lane_sum(s12),
                    lane_sum(s20), lane_sum(s21), lane_sum(s22),
                )  # fmt: skip
                for at in range(9):
                    row, column = i + at // 3, j + at % 3
                    if column <= row <= last:
                        values[g, np.uint64((row * (row + 1) >> 1) + column), np.uint64(lane)] -= sums[at]
