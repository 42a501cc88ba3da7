"""Folds for cross-validation that hold out whole sites, or whole blocks of space."""

from collections.abc import Iterator
from heapq import heapreplace
from typing import Any

import numpy as np
from scipy.spatial import KDTree
from sklearn.model_selection import BaseCrossValidator

from mercer.inputs import Array, as_count, as_points, as_seed
from mercer.kernels.given import check_positive
from mercer.kernels.spatial.globe import EARTH_RADIUS, in_space
from mercer.solvers.sites import distinct_rows

_BLOCKS_PER_FOLD = 5
_LEAST_SITES_PER_FOLD = 4  # Fewer distinct inputs are the levels of an experiment, which new rows will share.


def site_folds(points: Array, count: int, seed: int, classes: Array | None = None) -> list[Array]:
    """The rows of each random fold. Those with equal inputs stay together, or one would give the other away.

    Each of the `classes` is spread over the folds. One that is found at a single site is in none, so every fit has it.
    """
    first, sites = distinct_rows(points)
    if len(first) < _LEAST_SITES_PER_FOLD * count:
        first = sites = np.arange(len(points))
    # Sorting by first row makes the folds independent of how sites are numbered.
    order = np.random.default_rng(seed).permutation(np.argsort(first))
    if classes is not None:
        codes = np.unique(classes, return_inverse=True)[1]
        class_of, site_of = np.unique([codes, sites], axis=1)
        order = order[~np.isin(order, site_of[np.bincount(class_of)[class_of] == 1])]
        order = order[np.argsort(codes[first[order]], kind="stable")]
    if len(order) < 2:
        raise ValueError("There are too few rows to hold any out.")
    folds = np.full(len(first), -1)
    folds[order] = np.arange(len(order)) % count
    return [np.flatnonzero(folds[sites] == fold) for fold in range(min(count, len(order)))]


class SpatialKFold(BaseCrossValidator):
    """Folds made of square blocks, dealt out at random so that the folds have about equally many rows.

    Random folds leave every test site a close neighbour to copy, and so flatter a model that is to fill gaps.

    Parameters
    ----------
    block_size : the side of a block, or one for each column. By default, that which gives a fold five blocks or more.
    buffer : rows within this distance of a test row are left out of training as well.
    columns : those that hold the coordinates, by position or name; all by default.
    lonlat : the coordinates are longitude and latitude, found as by `Globe`. Sizes are in km, and blocks are cubes.
    """

    def __init__(
        self,
        n_splits: int = 5,
        *,
        block_size: Any = None,
        buffer: float = 0.0,
        columns: Any = None,
        lonlat: bool = False,
        random_state: Any = 0,
    ) -> None:
        as_count(n_splits, "n_splits", least=2)
        if block_size is not None:
            check_positive(block_size, "block_size", most_dimensions=not lonlat)
        if np.ndim(buffer) or not 0 <= buffer < np.inf:
            raise ValueError(f"buffer must be a distance of 0 or more, not {buffer!r}.")
        self.n_splits, self.block_size, self.buffer = n_splits, block_size, buffer
        self.columns, self.lonlat, self.random_state = columns, lonlat, random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Array, Array]]:
        """The positions of each fold's training rows and test rows."""
        points = self._points(X)
        folds = self._dealt(self._blocks(points))
        reach = self.buffer
        if self.lonlat:
            reach = 2 * EARTH_RADIUS * np.sin(min(reach / EARTH_RADIUS, np.pi) / 2)
        for fold in range(self.n_splits):
            train, test = np.flatnonzero(folds != fold), np.flatnonzero(folds == fold)
            if reach:
                train = train[KDTree(points[test]).query(points[train], distance_upper_bound=2 * reach)[0] > reach]
            if not len(train):
                raise ValueError(f"A buffer of {self.buffer:g} leaves fold {fold} no rows to train on. Reduce it.")
            yield train, test

    def _points(self, X: Any) -> Array:
        points, schema = as_points(X, objects=True)
        if self.lonlat:
            return in_space(points, schema, self.columns, "SpatialKFold with lonlat=True")
        positions = schema.positions(self.columns)
        if objects := [at for at in positions if at in schema.objects]:
            raise ValueError(f"Column {schema.label(objects[0])!r} is no coordinate. Name those with columns=.")
        if np.ndim(self.block_size) and len(self.block_size) != len(positions):
            raise ValueError(f"block_size must be one number, or one for each of the {len(positions)} columns.")
        return points[:, positions]

    def _blocks(self, points: Array) -> Array:
        """The block that each row is in."""
        offsets, wanted = points - points.min(axis=0), _BLOCKS_PER_FOLD * self.n_splits

        def of_size(size: Any) -> Array:
            last = np.maximum(np.ceil(offsets.max(axis=0) / size - 1e-9) - 1, 0)
            return distinct_rows(np.minimum(np.floor(offsets / size), last))[1]

        if self.block_size is not None:
            blocks = of_size(np.asarray(self.block_size))
        else:
            wanted, along = min(wanted, len(distinct_rows(points)[0])), 1
            while (blocks := of_size((offsets.max() or 1.0) / along)).max() + 1 < wanted and along < 1e12:
                along = int(1.2 * along) + 1
        if (count := blocks.max() + 1) < self.n_splits:
            raise ValueError(
                f"The rows lie in {count} blocks, too few for {self.n_splits} folds. Use a smaller block_size or "
                "fewer folds."
            )
        return blocks

    def _dealt(self, blocks: Array) -> Array:
        """The fold of each row. Each block in turn goes to the fold with the fewest rows so far."""
        sizes, emptiest = np.bincount(blocks), [(0, fold) for fold in range(self.n_splits)]
        folds = np.empty(len(sizes), int)
        for block in np.random.default_rng(as_seed(self.random_state)).permutation(len(sizes)):
            rows, fold = emptiest[0]
            folds[block] = fold
            heapreplace(emptiest, (rows + sizes[block], fold))
        return folds[blocks]
