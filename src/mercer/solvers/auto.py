"""The automatic choice of solver: the cheapest whose predictions are about as sharp as the exact ones."""

import numpy as np

from mercer.engine.tree import Tree
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.solvers.base import Solver
from mercer.solvers.conditionals import Conditionals, Piece
from mercer.solvers.dense import Dense
from mercer.solvers.inducing import Features, choose_centres
from mercer.solvers.neighborhoods import principal_coordinates
from mercer.solvers.products import is_near_linear
from mercer.solvers.sites import Sites
from mercer.solvers.state_space import StateSpace
from mercer.solvers.vecchia import MOST_RANK, LowRank, Vecchia, negligible

# The most sites for the dense solver: for many evaluations; for a few; and for one, where products are slow.
_SMALL, _MEDIUM, _LARGE = 1000, 2500, 6000
_PROBES = 256
# An excess in log predictive variance of 0.01 is an error in the mean of 0.1 sd.
_EXCESS = 0.01
_LEARNING_RANK, _FINAL_RANK = 256, 1024


def for_pilot(sites: Sites, kernel: Kernel) -> Solver:
    """For parameters that are still far off."""
    return _exact(sites, kernel, _SMALL) or Vecchia()


def for_learning(sites: Sites, kernel: Kernel, noise: float, seed: int) -> Solver:
    return _exact(sites, kernel, _MEDIUM) or _approximate(_Trial(sites, kernel, noise, seed), _LEARNING_RANK)


def for_prediction(sites: Sites, kernel: Kernel, noise: float, seed: int) -> Solver:
    exact = _exact(sites, kernel, _MEDIUM if is_near_linear(kernel, sites.X) else _LARGE)
    return exact or _approximate(_Trial(sites, kernel, noise, seed), _FINAL_RANK)


def neighbours_suffice(sites: Sites, kernel: Kernel, noise: float, seed: int) -> bool:
    return _Trial(sites, kernel, noise, seed).neighbours_suffice()


def _exact(sites: Sites, kernel: Kernel, most: int) -> Solver | None:
    if len(sites) > _SMALL and StateSpace.suits(kernel):
        return StateSpace()
    return Dense() if len(sites) <= most else None


def _approximate(trial: "_Trial", most_with_neighbours: int) -> Solver:
    sites, neighbors = trial.sites, Vecchia().neighbors
    most = min(MOST_RANK, 2 * most_with_neighbours, len(sites) // 4)
    few = trial.centres(32)
    if len(few) < 32:
        return LowRank(len(few), exact_mean=True)
    if trial.neighbours_suffice():
        return Vecchia()
    centres = trial.centres(most)
    if trial.log_variance(0, centres) - trial.log_variance(neighbors, centres) < _EXCESS / 4:
        return LowRank(len(centres), exact_mean=True)
    ranks = [rank for rank in (0, 64, 128, 256, 512, 1024) if rank <= min(most_with_neighbours, len(centres))]
    logs = np.array([trial.log_variance(neighbors, centres[:rank]) for rank in ranks])
    return Vecchia(rank=ranks[int(np.argmax(logs < logs.min() + _EXCESS / 2))])


class _Trial:
    """How well some sites can be predicted from the others, by various means."""

    def __init__(self, sites: Sites, kernel: Kernel, noise: float, seed: int) -> None:
        self.sites, self._kernel, self._noise, self._seed = sites, kernel, noise, seed
        probes = np.random.default_rng(seed).choice(len(sites), min(_PROBES, len(sites)), replace=False)
        points, self._probes = principal_coordinates(sites.X, kernel)(sites.X), probes.astype(np.int32)[:, None]
        self._nearest = Tree(points).nearest(points[probes], min(120, len(sites) - 1), besides=self._probes)

    def centres(self, most: int) -> Array:
        return choose_centres(self.sites.X, self._kernel, most, negligible(self.sites, self._noise), self._seed)[0]

    def neighbours_suffice(self) -> bool:
        return self.log_variance(Vecchia().neighbors) - self.log_variance(120) < _EXCESS

    def log_variance(self, neighbors: int, centres: Array | None = None) -> float:
        """The mean log variance of a probe given its neighbours, and given the function's value at the centres."""
        piece = Piece.of(np.hstack([self._nearest[:, :neighbors], self._probes]), len(self.sites), compact=True)
        near = self.sites.subset(piece.rows)
        features = Features(self._kernel, centres)(near.X) if centres is not None and len(centres) else None
        _, variances = Conditionals(self._kernel, near.X, near.noise(self._noise), piece.members, features).regress()
        if not (variances > 0).all():
            raise np.linalg.LinAlgError("A conditional variance is not positive.")
        return float(np.log(variances).mean())
