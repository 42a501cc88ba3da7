"""Draws of a Gaussian process as functions, which can be called anywhere and any number of times."""

import threading
from collections.abc import Callable
from functools import reduce
from operator import mul
from typing import TypeAlias

import numpy as np
from scipy.linalg import solve_triangular

from mercer.engine.memory import require_memory
from mercer.engine.threads import spans
from mercer.engine.waves import wave_sums
from mercer.inputs import Array
from mercer.kernels.algebra import Product, Sum
from mercer.kernels.base import Kernel, Term
from mercer.kernels.derived import Pullback
from mercer.kernels.features.dot_product import Constant
from mercer.kernels.spectra import Spectrum, convolved
from mercer.kernels.transforms import SpectrumOutOfReach
from mercer.linalg.cholesky import semidefinite_root
from mercer.objects import holders

Draws: TypeAlias = Callable[[Array], Array]
"""From (points, all columns) to (points, draws)."""

FREQUENCIES = 2048
_MOST_MODULATED = 32


def prior_draws(kernel: Kernel, X: Array, count: int, rng: np.random.Generator, waves: int = FREQUENCIES) -> Draws:
    """`count` draws with mean 0 and the covariance of a bound kernel. X holds a few points near those of interest.

    Finitely many features give exact draws, and so does a kernel's own `draw(count, rng)`. A spectrum gives sums of
    `waves` random waves. Any other kernel is drawn exactly, given all the points that were asked for before.
    """
    if isinstance(kernel, Sum):
        return _added([prior_draws(part, X, count, rng, waves) for part in kernel.parts])
    if isinstance(kernel, Pullback):
        inner = prior_draws(kernel.base, kernel.features.embed(X), count, rng, waves)
        return lambda points: inner(kernel.features.embed(points))
    if isinstance(kernel, Product) and isinstance(size := kernel.parts[0], Constant) and kernel.parts[1:]:
        plain = prior_draws(reduce(mul, kernel.parts[1:]), X, count, rng, waves)
        return lambda points: np.sqrt(size.variance) * plain(points)
    if own := getattr(kernel, "draw", None):
        return own(count, rng)
    terms, spectrum = kernel.terms(), kernel.spectrum()
    try:
        if terms and not any(term.radials for term in terms):
            return _added([_term(term, X, count, rng, waves) for term in terms])
        if spectrum:
            return _waves(spectrum, X, count, rng, waves)
        if terms and all(not term.features or term.features(X[:1]).shape[1] <= _MOST_MODULATED for term in terms):
            return _added([_term(term, X, count, rng, waves) for term in terms])
    except SpectrumOutOfReach:
        pass
    return _Remembered(kernel, X.shape[1], count, rng)


def _added(parts: list[Draws]) -> Draws:
    return lambda X: sum(part(X) for part in parts)  # type: ignore[return-value]


def _waves(spectrum: Spectrum, X: Array, count: int, rng: np.random.Generator, waves: int) -> Draws:
    require_memory(32 * waves * count, f"Making {count:,} draws from {waves:,} waves", "Ask for fewer.")
    frequencies, masses = spectrum.draw_with_tails(waves, X.shape[1], rng)
    used, origin = spectrum.columns, X[len(X) // 2].copy()
    coefficients = np.tile(np.sqrt(masses), 2)[:, None] * rng.standard_normal((2 * waves, count))
    return lambda points: wave_sums((points - origin)[:, used], frequencies[:, used], coefficients)


def _term(term: Term, X: Array, count: int, rng: np.random.Generator, waves: int) -> Draws:
    """Each feature gets a coefficient of its own: a normal number, or a draw of the radial factors."""
    features = term.features or (lambda points: np.ones((len(points), 1)))
    width = features(X[:1]).shape[1]
    if not term.radials:
        normals = rng.standard_normal((width, count))
        return lambda points: features(points) @ normals
    varying = _waves(convolved([radial.spectrum() for radial in term.radials]), X, width * count, rng, waves)
    return lambda points: np.einsum("pf,pfd->pd", features(points), varying(points).reshape(-1, width, count))


class _Remembered:
    """Extends a Cholesky factor by each new point that those before it do not determine."""

    def __init__(self, kernel: Kernel, width: int, count: int, rng: np.random.Generator) -> None:
        self._kernel, self._rng, self._lock = kernel, rng.spawn(1)[0], threading.Lock()
        self._points, self._root, self._normals = np.empty((0, width)), np.empty((0, 0)), np.empty((0, count))
        self._objects: list[object] = []  # only held, so that the points' codes can still be looked up

    def __call__(self, X: Array) -> Array:
        with self._lock:
            return np.vstack([self._normals[:0], *(self._extended(X[rows]) for rows in spans(len(X), 1024))])

    def _extended(self, X: Array) -> Array:
        known = len(self._points)
        what = f"Remembering a draw of {self._kernel.expression(4)} at {known + len(X):,} points"
        require_memory(24 * (known + len(X)) ** 2, what, "Use sample, which draws at given points.")
        loadings = np.empty((len(X), 0))
        if known:
            loadings = solve_triangular(self._root, self._kernel.gram(self._points, X).dense(), lower=True).T
        prior = self._kernel.gram(X).dense()
        left, floor = prior - loadings @ loadings.T, 1e-11 * prior.diagonal().max()
        if (largest := left.diagonal().max()) <= floor:
            return loadings @ self._normals
        root, kept = semidefinite_root(left, floor / largest)
        loadings = np.hstack([loadings, root])
        self._root = np.vstack([np.pad(self._root, ((0, 0), (0, len(kept)))), loadings[kept]])
        self._points = np.vstack([self._points, X[kept]])
        self._objects += holders(X[kept][:, self._kernel.discrete_columns()])
        self._normals = np.vstack([self._normals, self._rng.standard_normal((len(kept), self._normals.shape[1]))])
        return loadings @ self._normals
