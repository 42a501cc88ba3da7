"""What simulation spends its time on: normal numbers, and drawing each point given its earlier neighbours."""

import numpy as np

from mercer.engine.compiler import compiled
from mercer.engine.simd import LANES, load_clipped, store
from mercer.engine.threads import spans, thread_map
from mercer.inputs import Array

_NUMBERS_PER_TASK = 1 << 18


def normals(rng: np.random.Generator, *shape: int) -> Array:
    """Standard normal numbers, which are the same on any number of threads."""
    out = np.empty(shape)
    tasks = spans(out.size, _NUMBERS_PER_TASK)
    streams = rng.spawn(len(tasks))
    thread_map(lambda at: streams[at].standard_normal(out=out.reshape(-1)[tasks[at]]), range(len(tasks)))
    return out


def substitute(members: Array, contrasts: Array, table: Array, transpose: bool = False) -> Array:
    """Overwrite the table with R⁻¹ or R⁻ᵀ times it, for an R that is triangular in some order.

    Block i gives R a row, with the entries `contrasts[i]` at `members[i]`, of which the last is a 1 on the diagonal.
    It is quickest when consecutive blocks lie close together.
    """
    order, loop = _members_first(members, np.argsort(members[:, -1])), _backward if transpose else _forward
    tasks = spans(table.shape[1], 4 * LANES)
    thread_map(lambda span: loop(members, contrasts, order, span.start, span.stop, table), tasks)
    return table


@compiled
def _members_first(members: Array, block_of: Array) -> Array:
    """An order in which each block follows its members' blocks. A depth-first search keeps it local, and in cache."""
    order, stack, seen = np.empty_like(block_of), np.empty_like(block_of), np.zeros_like(block_of)
    done = 0
    for start in range(len(members)):
        depth, stack[0] = int(seen[start] == 0), start
        while depth:
            i = stack[depth - 1]
            seen[i] += 1
            if seen[i] == members.shape[1]:
                order[done], done, depth = i, done + 1, depth - 1
                continue
            following = block_of[members[i, seen[i] - 1]]
            if not seen[following]:
                stack[depth], depth = following, depth + 1
    return order


@compiled
def _forward(members: Array, contrasts: Array, order: Array, start: int, stop: int, table: Array) -> None:
    last = members.shape[1] - 1
    for i in order:
        for j in range(start, stop, LANES):
            total = load_clipped(table, (members[i, last], j))
            for k in range(last):
                total -= contrasts[i, k] * load_clipped(table, (members[i, k], j))
            store(table, (members[i, last], j), total)


@compiled
def _backward(members: Array, contrasts: Array, order: Array, start: int, stop: int, table: Array) -> None:
    last = members.shape[1] - 1
    for i in order[::-1]:
        for j in range(start, stop, LANES):
            own = load_clipped(table, (members[i, last], j))
            for k in range(last):
                at = (members[i, k], j)
                store(table, at, load_clipped(table, at) - contrasts[i, k] * own)
