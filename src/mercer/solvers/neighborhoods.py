"""Which neighbours each site, and each new point, is conditioned on."""

from collections.abc import Callable

import numpy as np

from mercer.engine.tree import Tree
from mercer.inputs import Array
from mercer.kernels import Kernel

# With more dimensions, a random order is as good as maximin, and far cheaper.
_MAXIMIN_DIMENSIONS = 4
_SCALE_RATIO = 4


class Neighborhoods:
    """The sites in coarse-to-fine order, searchable in the kernel's own metric."""

    def __init__(self, X: Array, kernel: Kernel, seed: int) -> None:
        self.locate = principal_coordinates(X, kernel)
        rng = np.random.default_rng(seed)
        points = self.locate(X)
        # On a grid, rounding would otherwise break ties, and differently in other units.
        self.points = points + rng.uniform(-1, 1, points.shape) * 1e-5 * len(X) ** (-1 / min(points.shape[1], 2))
        self.tree = Tree(self.points)
        self.ranks = self.tree.maximin_ranks() if points.shape[1] <= _MAXIMIN_DIMENSIONS else rng.permutation(len(X))
        self.tree.rank_by(self.ranks)

    def earlier(self, rows: Array, count: int) -> Array:
        """For some sites, the nearest `count` that come earlier in the order, and then the site itself."""
        return with_own(self.tree.nearest(self.points[rows], count, self.ranks[rows]), rows)

    def around(self, X: Array, count: int) -> Array:
        """For new points, `count` sites: the nearest, and in few dimensions the nearest at each coarser scale too.

        In a gap the nearest sites all lie on one side. The coarser ones surround it.
        """
        points, total = self.locate(X), len(self.points)
        scales = (
            0 if points.shape[1] > _MAXIMIN_DIMENSIONS else int(np.log(max(total / count, 1)) / np.log(_SCALE_RATIO))
        )
        scales = min(scales, count // 8)
        each = 2 * count // (3 * scales) if scales else 0
        limits = [total / _SCALE_RATIO**scale for scale in range(1, scales + 1)]
        found = [self.tree.nearest(points, count - each * scales)]
        for limit in limits:
            found.append(self.tree.nearest(points, each, limit, besides=np.hstack(found)))
        return np.hstack(found)

    def visiting_order(self, X: Array) -> Array:
        """An order for new points that keeps near ones together, and so their neighbours in cache."""
        return Tree(self.locate(X)).order if len(X) > 1000 else np.arange(len(X))


def with_own(neighbors: Array, own: Array) -> Array:
    """Blocks' members, in the engine's form, from neighbours in which -1 marks an empty place."""
    members = np.column_stack([neighbors, own.astype(np.int32)])
    short = np.flatnonzero((neighbors < 0).any(axis=1))
    members[short] = np.where(members[short] < 0, own[short, None], members[short])
    return members


def principal_coordinates(X: Array, kernel: Kernel) -> Callable[[Array], Array]:
    """A map to the kernel's coordinates, turned to their principal axes, without idle ones, at unit spread."""
    located = kernel.locate(X)
    centre = located.mean(axis=0)
    variances, axes = np.linalg.eigh((located - centre).T @ (located - centre) / len(X))
    if not variances.any():
        return lambda points: np.zeros((len(points), 1))
    if len(variances) <= 2 or (len(variances) == 3 and variances[0] > 1e-12 * variances[-1]):
        axes = np.eye(len(variances))  # few axes need no turning, and round data has no stable principal ones
    else:
        axes = axes[:, variances > 1e-12 * variances[-1]]
    return lambda points: (kernel.locate(points) - centre) @ (axes / np.sqrt(variances[-1]))
