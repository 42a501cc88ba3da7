"""Ways to draw a field of mean 0 at a fixed set of points. Each is prepared once, and then draws cheaply."""

from abc import ABC, abstractmethod
from functools import partial
from typing import Any

import numpy as np

from mercer.engine.draws import normals, substitute
from mercer.engine.memory import require_memory
from mercer.engine.progress import tick
from mercer.engine.threads import spans
from mercer.inputs import Array, as_seed
from mercer.kernels import Kernel
from mercer.kernels.draws import prior_draws
from mercer.linalg.cholesky import semidefinite_root
from mercer.solvers.conditionals import Conditionals
from mercer.solvers.inducing import Features, choose_centres
from mercer.solvers.neighborhoods import Neighborhoods
from mercer.solvers.sites import JITTERS, with_jitter

EXACT = 1e-8
"""The largest error in a covariance, as a share of the variance, that counts as rounding."""

_NUMBERS_AT_ONCE, _POINTS_AT_ONCE = 1 << 24, 1 << 14
_FIRST_CENTRES, _MOST_CENTRES, _LOW_RANK_ERROR = 200, 1500, 1e-6
_NEIGHBORS, _MOST_PAIRS, _PROBES = (30, 60, 120), 4e9, 16
_GOAL = 0.02


class Sampler(ABC):
    method: str
    """What it does, in a few words."""
    error: float = 0.0
    """The largest error in a covariance, as a share of the variance: a bound, or measured at some probes."""

    @abstractmethod
    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """A row for each draw, and a column for each point."""

    def __repr__(self) -> str:
        accuracy = "exact" if self.error <= EXACT else f"covariances within {self.error:.1g} of the variance"
        return f"{self.method} ({accuracy})"


class Root(Sampler):
    """A linear map from `size` independent normal numbers to the values at `points` points."""

    size: int
    points: int

    @abstractmethod
    def colour(self, white: Array) -> Array:
        """The draw for each row of white noise, which may be overwritten."""

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        out = np.empty((count, self.points))
        for rows in spans(count, max(_NUMBERS_AT_ONCE // max(self.size, self.points), 1)):
            tick()
            out[rows] = self.colour(normals(rng, rows.stop - rows.start, self.size))
        return out


class Superposition(Sampler):
    """A sum of independent fields, at some `places` among their points."""

    def __init__(self, parts: list[Sampler], places: Any = slice(None)) -> None:
        self.parts, self.places = parts, places
        self.method = " + ".join(dict.fromkeys(part.method for part in parts))
        self.error = max(part.error for part in parts)

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        total = self.parts[0].draw(count, rng)
        for part in self.parts[1:]:
            total += part.draw(count, rng)
        return total[:, self.places]


class Weights(Sampler):
    """For a kernel with finitely many features, or with draws of its own, as from a sparse precision matrix."""

    method = "random weights of the kernel's basis"

    def __init__(self, kernel: Kernel, X: Array) -> None:
        self._kernel, self._X = kernel, X

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        functions, out = prior_draws(self._kernel, self._X, count, rng), np.empty((count, len(self._X)))
        for rows in spans(len(self._X), _POINTS_AT_ONCE):
            tick()
            out[:, rows] = functions(self._X[rows]).T
        return out


class DenseRoot(Root):
    """Pivoting copes with the singular matrices of smooth kernels, with no noise added."""

    method = "dense Cholesky"

    def __init__(self, kernel: Kernel, X: Array) -> None:
        matrix = kernel.gram(X).dense()
        self._root = semidefinite_root(matrix)[0]
        self.points, self.size = self._root.shape
        probes = slice(None, None, len(X) // 64 + 1)
        missed = np.abs(self._root[probes] @ self._root.T - matrix[probes]).max()
        self.error = float(missed / (matrix.diagonal().max() or 1.0))
        if not self.error <= _LOW_RANK_ERROR:
            raise ValueError(
                f"{kernel} is not positive definite at these points, so no field has it as its covariance. If the "
                f"kernel is your own, check that it is valid in {X.shape[1]} dimensions."
            )

    def colour(self, white: Array) -> Array:
        return white @ self._root.T


class LowRankRoot(Root):
    """For smooth fields, whose values at some centres decide the rest."""

    def __init__(self, kernel: Kernel, X: Array) -> None:
        variance = kernel.mean_variance(X)
        self._features, self._X = Features(kernel, choose_centres(X, kernel, _MOST_CENTRES, 1e-14 * variance, 0)[0]), X
        self.size, self.points, self.method = self._features.rank, len(X), f"rank {self._features.rank}"
        probes = X[np.concatenate([np.arange(0, len(X), len(X) // 1000 + 1), X.argmin(axis=0), X.argmax(axis=0)])]
        missed = kernel.gram(probes).diagonal() - np.sum(self._features(probes) ** 2, axis=1)
        self.error = float(np.abs(missed).max() / variance)

    def colour(self, white: Array) -> Array:
        return self._features.times(self._X, white.T).T


class VecchiaRoot(Root):
    """From coarse to fine, each point is drawn given its nearest earlier ones."""

    def __init__(self, kernel: Kernel, X: Array, among: Neighborhoods, neighbors: int, jitter: float) -> None:
        self.size = self.points = len(X)
        self.method = f"Vecchia with {neighbors} neighbours"
        require_memory(20 * neighbors * len(X), f"Drawing at {len(X):,} scattered points", "Use a regular Grid.")
        rows, variance = among.tree.order, kernel.mean_variance(X)
        self._members = among.earlier(rows, neighbors)
        noise, self._sds = np.full(len(X), jitter * variance), np.empty((len(X), 1))
        self._contrasts, variances = Conditionals(kernel, X, noise, self._members, None).regress()
        if not (variances > 0).all():
            raise np.linalg.LinAlgError("A conditional variance is not positive.")
        self._sds[rows, 0] = np.sqrt(variances)

        probes, units = np.random.default_rng(0).choice(len(X), _PROBES), np.zeros((len(X), _PROBES))
        units[probes, np.arange(_PROBES)] = 1.0
        covariances = self._solve(self._sds**2 * self._solve(units, transpose=True))
        self.error = float(np.abs(covariances - kernel.gram(X, X[probes]).dense()).max() / variance)

    def _solve(self, table: Array, transpose: bool = False) -> Array:
        return substitute(self._members, self._contrasts, table, transpose)

    def colour(self, white: Array) -> Array:
        return self._solve(np.multiply(white.T, self._sds, order="C")).T


def approximate(kernel: Kernel, X: Array) -> Sampler:
    """For more distinct points than a dense matrix can take: the cheapest method that is measured to be accurate."""
    tick("trying a low rank")
    low_rank = LowRankRoot(kernel, X) if _may_have_low_rank(kernel, X) else None
    if low_rank and low_rank.error <= _LOW_RANK_ERROR:
        return low_rank
    tried: list[Sampler] = []
    among = Neighborhoods(X, kernel, 0)
    for neighbors in _NEIGHBORS:
        if not tried or (tried[-1].error > _GOAL and len(X) * neighbors**2 <= _MOST_PAIRS):
            tick(f"trying {neighbors} neighbours")
            tried.append(with_jitter(partial(VecchiaRoot, kernel, X, among, min(neighbors, len(X) - 1)), JITTERS))
    if low_rank or tried[-1].error > _GOAL:
        tried.append(low_rank or LowRankRoot(kernel, X))
    return min(tried, key=lambda one: one.error)


def _may_have_low_rank(kernel: Kernel, X: Array) -> bool:
    """With at most s + 1 derivatives in d columns, what m centres leave out falls no faster than m^(−2 (s + 1) / d)."""
    used = kernel.used_columns()
    if (rate := 2 * (min(map(kernel.smoothness, used)) + 1) / len(used)) == np.inf:
        return True
    left = choose_centres(X, kernel, _FIRST_CENTRES, 0.0, 0)[1] / kernel.mean_variance(X)
    return bool(left * (_FIRST_CENTRES / _MOST_CENTRES) ** rate <= _LOW_RANK_ERROR)


def generator(random_state: Any) -> np.random.Generator:
    return np.random.default_rng(as_seed(random_state))
