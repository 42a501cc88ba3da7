"""Sums over all pairs of points, by distance and direction, in linear memory."""

import numpy as np

from mercer.engine.compiler import compiled, inlined
from mercer.engine.progress import watched_map
from mercer.engine.threads import spans
from mercer.inputs import Array

_PAIRS_PER_TASK = 1 << 22
_SLOTS = 2048


def binned_pairs(
    points: Array, values: Array, edges: Array, axes: Array, cosine: float, roots: bool, sphere: bool
) -> Array:
    """The number of pairs, and the sums of their distances and squared differences, as (axes, bins, 3).

    Bins are closed on the right, and one that starts at 0 holds 0 too. A pair counts for each of the unit `axes` with
    which its absolute cosine is at least `cosine`; without any, it counts once. `roots` sums √|difference| instead.
    On the unit `sphere`, distances are angles, and axes are (east, north) midway between the two points.
    """
    longest = int(np.argmax(np.ptp(points, axis=0)))
    order = np.argsort(points[:, longest], kind="stable")
    columns, values = np.ascontiguousarray(points[order].T), values[order]
    # On a grid many pairs lie on an edge, and rounding must not scatter them to both sides.
    reach = (2 * np.sin(np.minimum(edges, np.pi) / 2) if sphere else edges) * (1 + 1e-9)
    reach[0] = reach[0] or -1.0
    stops = np.searchsorted(columns[longest], columns[longest] + reach[-1], "right")
    first_bins = np.searchsorted(reach, np.linspace(0, reach[-1], _SLOTS + 1) * (1 - 1e-12))

    def some(rows: slice) -> Array:
        sums = np.zeros((max(len(axes), 1), len(edges), 3))
        _accumulate(columns, values, rows.start, stops[rows], reach, first_bins, axes, cosine, roots, sphere, sums)
        return sums[:, 1:]

    return sum(watched_map(some, spans(len(values), _PAIRS_PER_TASK // len(values) + 1)))  # type: ignore[return-value]


@inlined
def _is_along(columns: Array, i: int, j: int, axis: Array, cosine: float, sphere: bool) -> bool:
    along = size = 0.0
    if sphere:
        x, y, z = columns[0, i] + columns[0, j], columns[1, i] + columns[1, j], columns[2, i] + columns[2, j]
        east = x * (columns[1, j] - columns[1, i]) - y * (columns[0, j] - columns[0, i])
        north = (columns[2, j] - columns[2, i]) * np.sqrt(x * x + y * y + z * z)
        along, size = east * axis[0] + north * axis[1], east * east + north * north
    else:
        for c in range(len(columns)):
            step = columns[c, j] - columns[c, i]
            along, size = along + step * axis[c], size + step * step
    return along * along >= cosine * cosine * size * (1 - 1e-9)


@compiled
def _accumulate(
    columns: Array, values: Array, start: int, stops: Array, reach: Array, first_bins: Array,
    axes: Array, cosine: float, roots: bool, sphere: bool, sums: Array,
) -> None:  # fmt: skip
    squares, near = np.empty(len(values)), np.empty(len(values), np.uint32)
    limit, per_slot = reach[-1] ** 2, _SLOTS / reach[-1]
    for i in range(start, start + len(stops)):
        count, later = stops[i - start] - i - 1, values[i + 1 :]
        squares[:count] = 0.0
        for c in range(len(columns)):
            own, others = columns[c, i], columns[c, i + 1 :]
            for j in range(count):
                squares[j] += (others[j] - own) ** 2
        # Listing the pairs in reach takes no branch, which would be mispredicted half of the time.
        found = 0
        for j in range(count):
            near[found] = j
            found += squares[j] <= limit
        for j in near[:found]:
            distance, change = min(np.sqrt(squares[j]), reach[-1]), later[j] - values[i]
            at = np.uint32(first_bins[np.uint32(distance * per_slot)])
            while distance > reach[at]:
                at = np.uint32(at + 1)
            if sphere:
                distance = 2 * np.arcsin(min(distance / 2, 1.0))
            term = np.sqrt(abs(change)) if roots else change * change
            for a in range(len(sums)):
                if not len(axes) or _is_along(columns, i, i + 1 + j, axes[a], cosine, sphere):
                    sums[a, at, 0] += 1.0
                    sums[a, at, 1] += distance
                    sums[a, at, 2] += term
