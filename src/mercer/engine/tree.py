"""A k-d tree for maximin ordering, nearest neighbours among earlier points, and neighbours within a radius."""

from typing import Any

import numpy as np
from numba.cpython.unsafe.numbers import trailing_zeros

from mercer.engine.compiler import compiled, inlined
from mercer.engine.simd import (
    LANES,
    aligned,
    lane_max,
    lanes_below,
    load,
    maximum,
    minimum,
    padded,
    store,
    zeros,
)
from mercer.engine.threads import spans, thread_map
from mercer.inputs import Array

# A search key is a squared distance whose low bits hold an index, so that one comparison orders both.
_INDEX_MASK = (1 << 28) - 1
# A search ends after about this many candidates. Only with many columns does that come before the exact answer.
_CANDIDATES = 4096
_QUERIES_PER_TASK = 1024


class Tree:
    """A complete binary tree. Node 1 is the root, and node k has children 2k and 2k + 1."""

    def __init__(self, points: Array) -> None:
        count, width = points.shape
        leaves = 1 << (max(count - 1, 0) // (32 if width <= 4 else 128)).bit_length()
        self.order = np.arange(count, dtype=np.int32)
        """The points leaf by leaf, which keeps near ones together."""
        self._boxes = np.zeros((2 * leaves, 2, width))
        sorted_points = np.array(points, float, order="C")
        depth = min(leaves.bit_length() - 1, 3)

        def split(nodes: tuple[int, int]) -> None:
            _split(sorted_points, self.order, self._boxes, *nodes)

        split((1, depth))
        thread_map(split, [(node, leaves.bit_length() - depth) for node in range(1 << depth, 2 << depth)])
        self._points = points
        self._ids = np.full((leaves, padded(-(-count // leaves))), -1, np.int32)
        self._ids[np.arange(self._ids.shape[1]) < np.diff(np.arange(leaves + 1) * count // leaves)[:, None]] = (
            self.order
        )
        self._lay_out(np.zeros(count))

    def _lay_out(self, ranks: Array) -> None:
        self._ranks = np.where(self._ids < 0, np.inf, ranks[self._ids])
        self._coordinates = aligned((len(self._ids), self._points.shape[1], self._ids.shape[1]))
        self._coordinates[...] = self._points.take(self._ids, axis=0).transpose(0, 2, 1)
        levels = [self._ranks.min(axis=1)]
        while len(levels[0]) > 1:
            levels.insert(0, np.minimum(levels[0][::2], levels[0][1::2]))
        self._first_ranks = np.concatenate([[0.0], *levels])

    def rank_by(self, ranks: Array) -> None:
        """Give the points the ranks that `nearest` compares with its limits."""
        by_rank = np.argsort(np.where(self._ids < 0, len(ranks), ranks[self._ids]), axis=1)
        self._ids = np.take_along_axis(self._ids, by_rank, axis=1)
        self._lay_out(ranks)

    def maximin_ranks(self) -> Array:
        """Each point's place in the order that starts at the centre and always takes the farthest point next."""
        ranks = np.empty(len(self.order), np.int32)
        gaps = np.where(self._ids < 0, -1.0, np.inf)
        widest = np.full(len(self._boxes), np.inf)
        centre = int(np.argmin(np.sum((self._points - self._points.mean(axis=0)) ** 2, axis=1)))
        slot = int(np.argmax(self._ids == centre))
        for span in spans(len(ranks), 200_000):  # returning to Python lets Ctrl-C through
            slot = _take_farthest(
                self._coordinates, self._boxes, self._ids, gaps, widest, slot, span.start, span.stop, ranks
            )
        return ranks

    def nearest(
        self, queries: Array, count: int, limits: Array | float = np.inf, besides: Array | None = None
    ) -> Array:
        """For each query, the nearest `count` points ranked below its limit, nearest first; -1 fills the rest.

        `besides` lists, for each query, points to pass over. Consecutive queries are quickest when close together.
        """
        out = np.empty((len(queries), count), np.int32)
        queries, limits = np.ascontiguousarray(queries), np.full(len(queries), limits, float)
        tree = (self._coordinates, self._boxes, self._ids, self._ranks, self._first_ranks)
        skipped = np.empty((len(queries), 0), np.int32) if besides is None else besides
        if count:
            thread_map(
                lambda span: _nearest(*tree, queries[span], limits[span], skipped[span], out[span]),
                spans(len(queries), _QUERIES_PER_TASK),
            )
        return out

    def within(self, queries: Array, radius: float) -> tuple[Array, Array, Array]:
        """The points within `radius` of each query, in compressed rows: squared distances, points, row starts."""
        starts, capacity = np.zeros(len(queries) + 1, np.int32), 64 * len(queries)
        while True:
            r2, found = np.empty(capacity), np.empty(capacity, np.int32)
            _within(self._coordinates, self._boxes, self._ids, queries, radius**2, r2, found, starts)
            if starts[-1] <= capacity:
                return r2[: starts[-1]], found[: starts[-1]].copy(), starts
            capacity = starts[-1]


@compiled
def _split(points: Array, order: Array, boxes: Array, root: int, levels: int) -> None:
    """Bound the nodes of `levels` levels from `root` down, and halve each along its longest side."""
    count, width = points.shape
    for level in range(levels):
        for node in range(root << level, (root + 1) << level):
            siblings = 1
            while 2 * siblings <= node:
                siblings *= 2
            start, stop = (node - siblings) * count // siblings, (node - siblings + 1) * count // siblings
            axis, longest = 0, -1.0
            for c in range(width):
                low, high = np.inf, -np.inf
                for i in range(start, stop):
                    x = points[np.uint64(i), c]
                    low, high = x if x < low else low, x if x > high else high
                boxes[node, 0, c], boxes[node, 1, c] = low, high
                if high - low > longest:
                    axis, longest = c, high - low
            if 2 * node < len(boxes):
                _select(points, order, axis, start, stop, (2 * (node - siblings) + 1) * count // (2 * siblings))


@inlined
def _select(points: Array, order: Array, axis: int, start: int, stop: int, middle: int) -> None:
    """Quickselect: rearrange rows so that none before `middle` lies beyond one after it."""
    low, high = start, stop - 1
    while low < high:
        pivot, i, j = points[low + (low * 7919 + high * 104729) % (high - low + 1), axis], low, high
        while i <= j:
            while points[np.uint64(i), axis] < pivot:
                i += 1
            while points[np.uint64(j), axis] > pivot:
                j -= 1
            if i <= j:
                a, b = np.uint64(i), np.uint64(j)
                order[a], order[b] = order[b], order[a]
                for c in range(points.shape[1]):
                    points[a, c], points[b, c] = points[b, c], points[a, c]
                i, j = i + 1, j - 1
        if middle <= j:
            high = j
        elif middle >= i:
            low = i
        else:
            break


@inlined
def _box_distance(boxes: Array, node: int, points: Array, at: int) -> float:
    total = 0.0
    for c in range(points.shape[1]):
        x = points[np.uint64(at), c]
        below, above = boxes[np.uint64(node), 0, c] - x, x - boxes[np.uint64(node), 1, c]
        gap = below if below > above else above
        gap = gap if gap > 0.0 else 0.0
        total += gap * gap
    return total


@inlined
def _leaf_distances(coordinates: Array, leaf: int, slot: int, points: Array, at: int) -> Any:
    total = zeros(coordinates)
    for c in range(points.shape[1]):
        difference = load(coordinates, (leaf, c, slot)) - points[np.uint64(at), c]
        total += difference * difference
    return total


@compiled
def _take_farthest(
    coordinates: Array, boxes: Array, ids: Array, gaps: Array, widest: Array, slot: int, start: int, stop: int,
    ranks: Array,
) -> int:  # fmt: skip
    """Rank the point in `slot`, shrink the others' `gaps` to the ranked points, move to the widest, and repeat."""
    leaves, size = ids.shape
    stack, point = np.empty(64, np.int64), np.empty((1, coordinates.shape[1]))
    for rank in range(start, stop):
        home, place = divmod(slot, size)
        ranks[ids[home, place]] = rank
        gaps[home, place] = -1.0
        for c in range(point.shape[1]):
            point[0, c] = coordinates[home, c, place]
        stack[0], depth = 1, 1
        while depth:
            depth -= 1
            node = stack[depth]
            if node < leaves:
                for child in (2 * node, 2 * node + 1):
                    stack[depth] = child
                    depth += _box_distance(boxes, child, point, 0) <= widest[child]
                continue
            largest = zeros(gaps) - 1.0
            for j in range(0, size, LANES):
                gap = minimum(load(gaps, (node - leaves, j)), _leaf_distances(coordinates, node - leaves, j, point, 0))
                store(gaps, (node - leaves, j), gap)
                largest = maximum(largest, gap)
            value = lane_max(largest)
            while node and widest[node] != value:
                widest[node] = value
                value = value if value > widest[node ^ 1] else widest[node ^ 1]
                node >>= 1
        node, place = 1, 0
        while node < leaves:
            node = 2 * node + (widest[2 * node + 1] > widest[2 * node])
        while gaps[node - leaves, place] != widest[node]:
            place += 1
        slot = (node - leaves) * size + place
    return slot


@inlined
def _key(distance: float, index: int) -> float:
    # The offset keeps a zero distance from making the key a slow subnormal number.
    return np.int64(np.float64(distance + 1e-300).view(np.int64) & ~_INDEX_MASK | index).view(np.float64)


@inlined
def _index(key: float) -> int:
    return np.float64(key).view(np.int64) & _INDEX_MASK  # type: ignore[return-value]


@inlined
def _push(heap: Array, size: int, key: float) -> None:
    at = size + 1
    while at > 1 and heap[at >> 1] > key:
        heap[at] = heap[at >> 1]
        at >>= 1
    heap[at] = key


@inlined
def _pop(heap: Array, size: int) -> float:
    least, key, at = heap[1], heap[size], 1
    while 2 * at < size:
        child = 2 * at + (heap[2 * at + 1] < heap[2 * at])
        if heap[child] >= key:
            break
        heap[at], at = heap[child], child
    heap[at] = key
    return least


@compiled
def _nearest(
    coordinates: Array, boxes: Array, ids: Array, ranks: Array, first_ranks: Array, queries: Array, limits: Array,
    besides: Array, out: Array,
) -> None:  # fmt: skip
    """Best-first search. `best[1:]` stays sorted, and a key is inserted without a branch."""
    leaves, size = ids.shape
    count = out.shape[1]
    top = (count - 1) // LANES * LANES
    heap, best, r2 = np.empty(2 * leaves + 2), np.empty(top + LANES + 1), np.empty(LANES)
    for q in range(len(queries)):
        best.fill(np.inf)
        best[0], heap[1], waiting, seen, limit = -np.inf, _key(0.0, 1), 1, 0, limits[q]
        while waiting and heap[1] < best[count] and (seen < _CANDIDATES or best[count] == np.inf):
            node = _index(_pop(heap, waiting))
            waiting -= 1
            while node < leaves:
                near, far = 2 * node, 2 * node + 1
                to_near = _box_distance(boxes, near, queries, q) if first_ranks[near] < limit else np.inf
                to_far = _box_distance(boxes, far, queries, q) if first_ranks[far] < limit else np.inf
                if to_far < to_near:
                    near, far, to_near, to_far = far, near, to_far, to_near
                if to_far < best[count]:
                    _push(heap, waiting, _key(to_far, far))
                    waiting += 1
                if to_near >= best[count]:
                    break
                node = near
            if node < leaves:
                continue
            leaf = node - leaves
            for j in range(0, size, LANES):
                allowed = lanes_below(load(ranks, (leaf, j)), limit)
                if not allowed:
                    break
                seen += LANES
                distances = _leaf_distances(coordinates, leaf, j, queries, q)
                hits = allowed & lanes_below(distances, best[count])
                store(r2, (0,), distances)
                while hits:
                    lane = trailing_zeros(hits)
                    hits &= hits - 1
                    point, listed = ids[leaf, j + lane], False
                    for k in range(besides.shape[1]):
                        listed |= besides[q, k] == point
                    if listed:
                        continue
                    key = _key(r2[lane], point)
                    for at in range(top, -1, -LANES):
                        store(best, (at + 1,), maximum(load(best, (at,)), minimum(load(best, (at + 1,)), key)))
        for k in range(count):
            out[q, k] = _index(best[k + 1]) if best[k + 1] < np.inf else -1


@compiled
def _within(
    coordinates: Array, boxes: Array, ids: Array, queries: Array, limit: float, r2: Array, found: Array,
    starts: Array,
) -> None:  # fmt: skip
    """Fill `r2` and `found` as far as they reach, and count in full."""
    leaves, size = ids.shape
    stack, lanes, total = np.empty(64, np.int64), np.empty(LANES), 0
    for q in range(len(queries)):
        stack[0], depth = 1, 1
        while depth:
            depth -= 1
            node = stack[depth]
            if node < leaves:
                for child in (2 * node + 1, 2 * node):
                    stack[depth] = child
                    depth += _box_distance(boxes, child, queries, q) < limit
                continue
            for j in range(0, size, LANES):
                distances = _leaf_distances(coordinates, node - leaves, j, queries, q)
                hits = lanes_below(distances, limit)
                store(lanes, (0,), distances)
                while hits:
                    lane = trailing_zeros(hits)
                    hits &= hits - 1
                    point = ids[node - leaves, j + lane]
                    if total < len(r2):
                        r2[total], found[total] = lanes[lane], point
                    total += point >= 0
        starts[q + 1] = total
