"""The automatic choice of solver: the cheapest whose predictions are about as sharp as the exact ones."""

import numpy as np

from mercer.engine.backend import reach
from mercer.engine.simd import padded
from mercer.engine.tree import Tree
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.kernels.weights import weight_priors
from mercer.solvers.base import Solver
from mercer.solvers.conditionals import Conditionals, Piece
from mercer.solvers.dense import Dense
from mercer.solvers.inducing import Features, choose_centres
from mercer.solvers.neighborhoods import principal_coordinates
from mercer.solvers.products import is_near_linear, lattice_of
from mercer.solvers.sites import Sites
from mercer.solvers.state_space import StateSpace
from mercer.solvers.vecchia import MOST_RANK, LowRank, Vecchia, negligible
from mercer.solvers.weight_space import SparsePrecision, WeightSpace

# The most sites for the dense solver: for many evaluations; for a few; and for one, where products are slow.
_SMALL, _MEDIUM, _LARGE = 1000, 2500, 6000
_SHORT_SERIES = 300  # sites, up to which the dense solver needs no compiled loop
_PROBES, _MANY_NEIGHBORS = 128, 120
# An excess in log predictive variance of 0.01 is an error in the mean of 0.1 sd.
_EXCESS = 0.01
_FEW_CENTRES, LEARNING_RANK, _JOINT_RANKS = 32, 128, (0, 64, 128, 256, 512, 1024)
_MANY = 50_000  # sites, from which a low-rank part alone may go to a higher rank
_MODEST_RANK, _VERY_MANY = 512, 300_000  # the most beside neighbours, past so many sites


def for_pilot(sites: Sites, kernel: Kernel) -> Solver:
    """For parameters that are still far off."""
    return _exact(sites, kernel, _SMALL) or Vecchia()


def for_polish(sites: Sites, kernel: Kernel) -> Solver | None:
    """An exact solver for the last few steps of learning, if one is affordable."""
    return _exact(sites, kernel, _MEDIUM * reach(kernel))


def for_learning(sites: Sites, kernel: Kernel, noise: float, seed: int) -> Solver:
    return for_polish(sites, kernel) or approximate(sites, kernel, noise, seed, 2 * LEARNING_RANK)


def for_prediction(sites: Sites, kernel: Kernel, noise: float, seed: int, sds: bool = True) -> Solver:
    """`sds` says whether variances and the likelihood will matter."""
    on_mesh, many = is_near_linear(kernel, sites.X), len(sites) > _MANY
    if exact := _exact(sites, kernel, (_MEDIUM if on_mesh else _LARGE) * reach(kernel)):
        return exact
    # On a mesh the mean is exact at any rank, and sds are levelled, so a high one does not repay its cost.
    most_rank = (_MODEST_RANK if on_mesh else MOST_RANK) if many else _JOINT_RANKS[-1]
    solver = approximate(sites, kernel, noise, seed, most_rank)
    if many and on_mesh and isinstance(solver, LowRank) and solver.rank == _MODEST_RANK:
        # With no neighbours there is no levelling, and sds need all the rank that the data resolves.
        return approximate(sites, kernel, noise, seed, MOST_RANK)
    if not (many and isinstance(solver, Vecchia) and solver.rank):
        return solver
    rough = any(kernel.smoothness(column) < np.inf for column in kernel.used_columns())
    if len(sites) > _VERY_MANY and rough and lattice_of(kernel, sites.X):
        return Vecchia()  # features that are too many to keep would cost several times the FFT at each step
    # Without sds the factor only has to estimate the low-rank part. It is predictions that need many neighbours.
    return solver if sds or on_mesh else Vecchia(solver.neighbors // 3, solver.rank, 2 * solver.neighbors)


def _exact(sites: Sites, kernel: Kernel, most: float) -> Solver | None:
    priors = weight_priors(kernel, sites.X) or []
    if any(prior.sparse_basis for prior in priors):
        return SparsePrecision()
    if priors and len(sites) > _SMALL and sum(prior.size for prior in priors) < min(len(sites), _LARGE):
        return WeightSpace()
    if len(sites) > _SHORT_SERIES and StateSpace.suits(kernel):
        return StateSpace()
    # Where features outnumber the sites, neighbours would save little and cost a long inner product for each pair.
    return Dense() if len(sites) <= (max(most, _LARGE) if priors else most) else None


def approximate(sites: Sites, kernel: Kernel, noise: float, seed: int, most_rank: int) -> Solver:
    """Neighbours, a low-rank part, or both: whichever is cheapest and predicts some sites as well as any."""

    def centres(most: int) -> Array:
        return choose_centres(sites.X, kernel, min(most, len(sites) // 4), negligible(sites, noise), seed)[0]

    # A rank that suffices leaves the mean so little to gain that it is only worth cheap products.
    exact_mean = len(sites) <= _MANY or is_near_linear(kernel, sites.X)
    if len(few := centres(_FEW_CENTRES)) < _FEW_CENTRES:
        return LowRank(len(few), exact_mean=exact_mean)
    trial, plain = _Trial(sites, kernel, noise, seed), Vecchia()
    if trial.log_variance(plain.neighbors) - trial.log_variance(_MANY_NEIGHBORS) < _EXCESS:
        return plain
    rank = trial.take_centres(centres(most_rank))
    if trial.log_variance(0, rank) - trial.log_variance(plain.neighbors, rank) < _EXCESS / 4:
        return LowRank(rank, exact_mean=exact_mean)
    most = _MODEST_RANK if len(sites) > _VERY_MANY else _JOINT_RANKS[-1]
    ranks = [one for one in _JOINT_RANKS if one < min(rank, most)] + [min(rank, most)]
    # The values at the centres are not known but estimated, which costs about a site each.
    logs = np.array([trial.log_variance(plain.neighbors, one) + one / len(sites) for one in ranks])
    return Vecchia(rank=ranks[int(np.argmax(logs < logs.min() + _EXCESS / 2))])


class _Trial:
    """How well some sites can be predicted from the others, by various means."""

    def __init__(self, sites: Sites, kernel: Kernel, noise: float, seed: int) -> None:
        self._sites, self._kernel, self._noise = sites, kernel, noise
        probes = np.random.default_rng(seed).choice(len(sites), min(_PROBES, len(sites)), replace=False)
        points, self._probes = principal_coordinates(sites.X, kernel)(sites.X), probes.astype(np.int32)[:, None]
        self._nearest = Tree(points).nearest(points[probes], min(_MANY_NEIGHBORS, len(sites) - 1), besides=self._probes)

    def _piece(self, neighbors: int) -> Piece:
        return Piece.of(np.hstack([self._nearest[:, :neighbors], self._probes]), len(self._sites), compact=True)

    def take_centres(self, centres: Array) -> int:
        features, self._rows = Features(self._kernel, centres), np.asarray(self._piece(Vecchia().neighbors).rows)
        self._features = features(self._sites.X[self._rows])
        return features.rank

    def log_variance(self, neighbors: int, rank: int = 0) -> float:
        """The mean log variance of a probe, given its neighbours and the function's values at the first centres."""
        piece = self._piece(neighbors)
        near = self._sites.subset(piece.rows)
        places = np.searchsorted(self._rows, np.asarray(piece.rows)) if rank else None
        features = np.ascontiguousarray(self._features[places, : padded(rank)]) if rank else None
        _, variances = Conditionals(self._kernel, near.X, near.noise(self._noise), piece.members, features).regress()
        # Without noise, rounding may leave nothing of a variance.
        return float(np.log(np.fmax(variances, near.noise(self._noise).min())).mean())
