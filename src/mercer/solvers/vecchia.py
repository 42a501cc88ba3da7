"""The solvers that combine neighbours with a low-rank part, and how they divide up the sites."""

from dataclasses import dataclass, field, replace
from functools import partial
from math import ceil
from numbers import Integral
from typing import Any

import numpy as np

from mercer.engine.memory import cache_budget, require_memory
from mercer.engine.parts import part_count, spread
from mercer.engine.threads import spans
from mercer.engine.tree import Tree
from mercer.inputs import Array, Schema, as_points
from mercer.kernels import Kernel
from mercer.solvers.base import Plan, Solver
from mercer.solvers.conditionals import Piece
from mercer.solvers.inducing import choose_centres
from mercer.solvers.neighborhoods import Neighborhoods, principal_coordinates
from mercer.solvers.shards import Layout
from mercer.solvers.sites import Sites
from mercer.solvers.vecchia_factor import Structure, VecchiaFactor

MOST_RANK = 2000
_CLUMP = 32
_PAIRS_PER_ROW = 3500  # kernel values that take as long as a row of a plain Vecchia approximation


@dataclass(frozen=True)
class _Structured(Solver):
    def replan(self, plan: Any, sites: Sites, kernel: Kernel, seed: int) -> Plan:
        structure = plan.args[0]
        layout = replace(structure.layout, sites=sites, remembers=True)
        return partial(VecchiaFactor, replace(structure, layout=layout, shards=None))


@dataclass(frozen=True)
class Vecchia(_Structured):
    """Each site is conditioned on its nearest earlier ones (Vecchia, 1988), after taking out a low-rank part.

    That gives the likelihood, the variances and a preconditioner. The mean is exact, by conjugate gradients,
    wherever products with the kernel matrix are affordable.

    Parameters
    ----------
    neighbors : per site. Predictive variances use `prediction_neighbors`, by default twice as many.
    rank : of the low-rank part, which helps with many columns or heavy noise.
    """

    neighbors: int = 30
    rank: int = 0
    prediction_neighbors: int | None = None

    def __post_init__(self) -> None:
        _require_count("neighbors", self.neighbors, 1)
        _require_count("rank", self.rank, 0)
        _require_count("prediction_neighbors", 1 if self.prediction_neighbors is None else self.prediction_neighbors, 1)

    def plan(self, sites: Sites, kernel: Kernel, noise: float, seed: int, budget: int | None = None) -> Plan:
        if self.rank:
            sites = sites.subset(mixed_rows(sites.X, kernel, _rows_for(budget, self.rank), seed))
        count, total = min(self.neighbors, len(sites) - 1), len(sites)
        size = 24 * count * total + 1000 * count**2
        require_memory(size, f"Conditioning {total:,} rows on {count:,} neighbours each", "Use fewer neighbors.")
        neighborhoods = Neighborhoods(sites.X, kernel, seed)
        rows, weights = sampled_blocks(neighborhoods, None if self.rank else budget, seed)
        members = neighborhoods.earlier(rows, count)
        centres = choose_centres(sites.X, kernel, self.rank, 0.0, seed)[0] if self.rank else None
        # The features of a piece, and of the sites around it, have to fit in memory.
        fitting = int(cache_budget() / (32 * self.rank)) if self.rank else total
        shards = part_count(len(rows) * _PAIRS_PER_ROW * _cost(self.rank))
        # In the tree's order, each piece is a region. The sites that it touches are its halo and the coarse ones.
        tasks = spans(len(rows), min(total if total <= fitting else fitting // 2, ceil(len(rows) / (shards or 1))))
        pieces = [Piece.of(members[span], total, weights[span]) for span in tasks]
        around = min(self.prediction_neighbors or 2 * self.neighbors, total)
        structure = Structure(Layout(sites, pieces), centres, neighborhoods, around)
        if shards:
            layouts = [Layout(sites.subset(piece.rows), [replace(piece, rows=slice(None))]) for piece in pieces]
            structure = replace(structure, shards=spread(layouts), shard_rows=tuple(piece.rows for piece in pieces))
        return partial(VecchiaFactor, structure)

    @property
    def refines(self) -> bool:
        return True

    def describe(self) -> str:
        return f"Vecchia with {self.neighbors} neighbours" + (f" and a part of rank {self.rank}" if self.rank else "")


@dataclass(frozen=True)
class LowRank(_Structured):
    """The kernel's projection onto some centres, with the variance that it misses added to the noise (FITC).

    It streams over the rows, in time n · rank², and suits smooth functions under noise.

    Parameters
    ----------
    rank : the number of centres, which randomly pivoted Cholesky picks. By default it grows, up to 2,000, until
        the variance left out is negligible against the noise.
    centers : points to use as the centres instead.
    exact_mean : whether to go on to the exact mean by conjugate gradients, where that is affordable.
    """

    rank: int | None = None
    centers: Any = field(default=None, repr=False)
    exact_mean: bool = False
    _columns: Schema | None = field(default=None, repr=False, compare=False)
    """Once the centres have been read: their columns, which hold any objects among them."""

    def __post_init__(self) -> None:
        _require_count("rank", 1 if self.rank is None else self.rank, 1)
        if self.rank is not None and self.centers is not None:
            raise ValueError("Give LowRank a rank or centers, not both.")
        if self.centers is not None and not len(self.centers):
            raise ValueError("centers must hold at least one point.")

    def reading(self, schema: Schema) -> "LowRank":
        """With the centres as points of a model that has these columns."""
        if self.centers is None or self._columns:
            return self
        centres = as_points(self.centers, schema, "LowRank, for its centers,")[0]
        return replace(self, centers=centres, _columns=schema.holding(centres))

    def centres(self, X: Array, kernel: Kernel, negligible: float, seed: int) -> Array:
        rank = min(self.rank or MOST_RANK, len(X)) if self.centers is None else len(self.centers)
        require_memory(80 * rank**2, f"A rank of {rank:,}", "Use a lower rank.")
        if self.centers is None:
            return choose_centres(X, kernel, rank, 0.0 if self.rank else negligible, seed)[0]
        centres = as_points(self.centers)[0]
        if centres.shape[1] != X.shape[1]:
            raise ValueError(f"The centers have {centres.shape[1]} columns, but X has {X.shape[1]}.")
        return centres

    def plan(self, sites: Sites, kernel: Kernel, noise: float, seed: int, budget: int | None = None) -> Plan:
        rank = len(centres := self.centres(sites.X, kernel, negligible(sites, noise), seed))
        sites = sites.sample(_rows_for(budget, rank, neighbors=False), seed)
        structure = Structure(Layout.without_neighbors(sites, rank), centres, None, 0)
        if shards := part_count(len(sites) * _PAIRS_PER_ROW * _cost(rank, neighbors=False)):
            rows = tuple(spans(len(sites), ceil(len(sites) / shards)))
            layouts = [Layout.without_neighbors(sites.subset(span), rank) for span in rows]
            structure = replace(structure, shards=spread(layouts), shard_rows=rows)
        return partial(VecchiaFactor, structure)

    @property
    def refines(self) -> bool:
        return self.exact_mean

    def describe(self) -> str:
        rank = self.rank if self.centers is None else len(self.centers)
        return f"low rank, with {rank} centres" if rank else "low rank"


def negligible(sites: Sites, noise: float) -> float:
    """The variance that a low-rank part may miss for each centre that it has: too little for the data to resolve."""
    return 0.05 / float(np.sum(1 / sites.noise(noise)))


def _rows_for(budget: int | None, rank: int, neighbors: bool = True) -> int | None:
    """How many rows with a low-rank part cost what `budget` plain ones do."""
    return budget and max(int(budget / _cost(rank, neighbors)), 4 * rank)


def _cost(rank: int, neighbors: bool = True) -> float:
    return (1 + rank / 60 if neighbors else 0.1) + (rank / 200) ** 2


def mixed_rows(X: Array, kernel: Kernel, size: int | None, seed: int) -> Array | slice:
    """About `size` sites: some at random, and some in clumps, which show the finest scale that all sites would."""
    if size is None or len(X) <= 1.2 * size:
        return slice(None)
    rng, order = np.random.default_rng(seed), Tree(principal_coordinates(X, kernel)(X)).order
    clumps = rng.choice(len(X) // _CLUMP, size // (3 * _CLUMP), replace=False)
    clumped = order[(_CLUMP * clumps[:, None] + np.arange(_CLUMP)).ravel()]
    return np.union1d(clumped, rng.choice(len(X), size - len(clumped), replace=False))


def sampled_blocks(neighborhoods: Neighborhoods, budget: int | None, seed: int) -> tuple[Array, Array]:
    """About `budget` sites, near ones together, and how many each stands for.

    Early sites alone tell of long ranges, and there are few of them, so they are the likeliest.
    """
    rows = neighborhoods.tree.order
    if budget is None or len(rows) <= 1.5 * budget:
        return rows, np.ones(len(rows))
    appeal = (neighborhoods.ranks[rows] + 1.0) ** -0.5
    chances = np.minimum(appeal * budget / appeal.sum(), 1.0)
    drawn = np.random.default_rng([seed, 1]).random(len(rows))[rows] < chances
    return rows[drawn], 1 / chances[drawn]


def _require_count(name: str, value: Any, least: int) -> None:
    if not isinstance(value, Integral) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}.")
