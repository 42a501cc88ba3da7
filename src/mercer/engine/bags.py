"""Points that are each a run of items of any length, and compiled sums over the items of two such points."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from mercer.engine.compiler import compiled, inlined
from mercer.engine.pairs import Pairs
from mercer.engine.simd import LANES, aligned, exp, lane_sum, load, load_clipped, maximum, store, zeros
from mercer.engine.tiles import Tile
from mercer.inputs import Array

_FEW_ROWS = 8  # of a tile, for which an index of its columns does not pay
_SCATTER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class Bags:
    """Point i has the items from `spans[i, 0]` up to `spans[i, 1]`, along the last axis. Subsets share the items."""

    spans: Array
    items: Array
    weights: Array
    """One for each item, if they have any."""
    sizes: Array
    """A row of whatever the kernel knows about each point alone."""

    @classmethod
    def of(cls, lengths: Array, items: Array, weights: Array | None = None) -> Self:
        stops = np.cumsum(lengths, dtype=np.int64)
        spans = np.column_stack([stops - lengths, stops]).astype(np.int64)
        return cls(spans, items, np.empty(0) if weights is None else weights, np.empty((len(spans), 0)))

    def __len__(self) -> int:
        return len(self.spans)

    def __getitem__(self, rows: slice | Array) -> Self:
        return replace(self, spans=self.spans[rows], sizes=self.sizes[rows])


def sparse_products(pairs: Pairs) -> Array:
    """Σ weight · weight over the items that both points have. Each point's items are sorted, distinct integers."""
    if isinstance(pairs, Tile) and min(pairs.shape) > _FEW_ROWS:
        left, right, out = pairs.left, pairs.right, np.zeros(pairs.shape)
        _join(np.array(left.spans), left.items, left.weights, np.array(right.spans), right.items, right.weights, out)
        return out
    left, right, spans = _listed(pairs)
    out = np.empty(len(spans))
    _merge(spans, left.items, left.weights, right.items, right.weights, out)
    return out.reshape(pairs.shape)


def gapped_matches(pairs: Pairs, length: int, decay: float) -> Array:
    """Σ decay^gaps over the pairs of equal subsequences of this length. Items are whole numbers, as floats, from 0."""
    left, right, spans = _listed(pairs)
    lengths = spans[:, 1::2] - spans[:, ::2]
    # Pairs that share a vector are padded to its longest, so like ones go together.
    order = np.argsort((np.log1p(lengths[:, 0]) * 8).astype(np.int64) << 32 | lengths[:, 1])
    longest, out = int(lengths[:, 1].max(initial=0)), np.empty(len(spans))
    scratch = aligned((length + 1, longest + 1, LANES))
    _subsequences(spans, order, left.items, right.items, float(decay), scratch, np.empty(LANES), out)
    return out.reshape(pairs.shape)


def gaussian_means(pairs: Pairs) -> tuple[Array, Array]:
    """The means of exp(−r²/2) and of r² exp(−r²/2) over all pairs of items, which are columns of coordinates."""
    left, right, spans = _listed(pairs)
    if len(spans) and len(left.items) != len(right.items):
        raise ValueError(f"Items of {len(left.items)} and of {len(right.items)} coordinates cannot be compared.")
    out = np.empty((2, len(spans)))
    _gaussians(spans, left.items, right.items, np.ones(LANES), out)
    return out[0].reshape(pairs.shape), out[1].reshape(pairs.shape)


def _listed(pairs: Pairs) -> tuple[Bags, Bags, Array]:
    """The two sides, and a row for each pair with the start and stop of its left point and of its right."""
    (left, i), (right, j) = pairs.members_by_side()
    spans = np.empty((*pairs.shape, 4), np.int64)
    spans[..., :2], spans[..., 2:] = left.spans[i], right.spans[j]
    return left, right, spans.reshape(-1, 4)


@compiled
def _merge(spans: Array, left: Array, left_weights: Array, right: Array, right_weights: Array, out: Array) -> None:
    for pair in range(len(spans)):
        a, b, total = spans[pair, 0], spans[pair, 2], 0.0
        while a < spans[pair, 1] and b < spans[pair, 3]:
            x, y = left[a], right[b]
            total += (x == y) * left_weights[a] * right_weights[b]
            a, b = a + (x <= y), b + (y <= x)
        out[pair] = total


@inlined
def _slot(keys: Array, counts: Array, key: int, bits: int) -> int:
    """Where a hash table has this key, or has room for it."""
    slot = np.int64((np.uint64(key) * _SCATTER) >> np.uint64(64 - bits))
    while counts[slot] and keys[slot] != key:
        slot = (slot + 1) & (len(keys) - 1)
    return slot  # type: ignore[return-value]


@compiled
def _join(
    rows: Array, left: Array, left_weights: Array, columns: Array, right: Array, right_weights: Array, out: Array
) -> None:
    """List the columns that have each item, so that a row meets only those it shares something with."""
    total, bits = 0, 1
    for j in range(len(columns)):
        total += columns[j, 1] - columns[j, 0]
    while 1 << bits < total + total // 4 + 1:
        bits += 1
    keys, counts, slots = np.empty(1 << bits, np.int64), np.zeros(1 << bits, np.int32), np.empty(total, np.int64)
    at = 0
    for j in range(len(columns)):
        for b in range(columns[j, 0], columns[j, 1]):
            slots[at] = slot = _slot(keys, counts, right[b], bits)
            keys[slot], counts[slot], at = right[b], counts[slot] + 1, at + 1
    starts, owners, weights = np.cumsum(counts), np.empty(total, np.uint32), np.empty(total)
    at = 0
    for j in range(len(columns)):
        for b in range(columns[j, 0], columns[j, 1]):
            starts[slots[at]] = place = starts[slots[at]] - 1
            owners[place], weights[place], at = j, right_weights[b], at + 1
    for i in range(len(rows)):
        sums = out[i]
        for a in range(rows[i, 0], rows[i, 1]):
            slot, weight = _slot(keys, counts, left[a], bits), left_weights[a]
            for place in range(np.uint64(starts[slot]), np.uint64(starts[slot] + counts[slot])):
                sums[owners[place]] += weight * weights[place]


@compiled
def _subsequences(
    spans: Array, order: Array, left: Array, right: Array, decay: float, scratch: Array, lanes: Array, out: Array
) -> None:
    """The recursion of Lodhi et al. (2002), for a pair in each lane.

    `scratch[n, b]` weighs the common subsequences of length n in the left string so far and the first b items of
    the right, by their gaps up to those ends. The last layer holds the right strings.
    """
    length = len(scratch) - 1
    for first in range(0, len(order), LANES):
        count, height, width = min(LANES, len(order) - first), 0, 0
        for pair in order[first : first + count]:
            height, width = max(height, spans[pair, 1] - spans[pair, 0]), max(width, spans[pair, 3] - spans[pair, 2])
        scratch[0, : width + 1], scratch[1:length, : width + 1], scratch[length, : width + 1] = 1.0, 0.0, -1.0
        for lane, pair in enumerate(order[first : first + count]):
            for b in range(spans[pair, 3] - spans[pair, 2]):
                scratch[length, b, lane] = right[spans[pair, 2] + b]
        total = zeros(out)
        for a in range(height):
            lanes[:] = -2.0
            for lane, pair in enumerate(order[first : first + count]):
                if spans[pair, 0] + a < spans[pair, 1]:
                    lanes[lane] = left[spans[pair, 0] + a]
            item = load(lanes, (0,))
            for n in range(length, 0, -1):
                run = zeros(out)
                for b in range(width):
                    difference = item - load(scratch, (length, b, 0))
                    ending = maximum(1.0 - difference * difference, 0.0) * load(scratch, (n - 1, b, 0))
                    if n == length:
                        total = total + ending
                    else:
                        run = decay * run + ending
                        store(scratch, (n, b + 1, 0), decay * load(scratch, (n, b + 1, 0)) + run)
        store(lanes, (0,), total)
        for lane, pair in enumerate(order[first : first + count]):
            out[pair] = lanes[lane]


@compiled
def _gaussians(spans: Array, left: Array, right: Array, ones: Array, out: Array) -> None:
    for pair in range(len(spans)):
        start, stop, first, last = spans[pair, 0], spans[pair, 1], spans[pair, 2], spans[pair, 3]
        total = moment = zeros(out)
        for b in range(first, last, LANES):
            present = load_clipped(ones, (max(b + LANES - last, 0),))
            for a in range(start, stop):
                r2 = zeros(out)
                for c in range(len(left)):
                    difference = load_clipped(right, (c, b)) - left[c, a]
                    r2 = r2 + difference * difference
                value = present * exp(-0.5 * r2)
                total, moment = total + value, moment + r2 * value
        count = (stop - start) * (last - first)
        out[0, pair], out[1, pair] = lane_sum(total) / count, lane_sum(moment) / count
