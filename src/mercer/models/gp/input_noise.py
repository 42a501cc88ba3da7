"""Gaussian processes whose inputs are off by independent errors u ~ N(0, x_noise).

Both the fit and its predictions need the mean and the variance of f(x + u) over u. They come from quadrature on the
model's own predictions, so any kernel, trend and solver will do, smooth or not.
"""

import itertools
from collections.abc import Callable
from dataclasses import replace
from typing import Any, TypeAlias

import numpy as np
from scipy.special import ndtri, roots_hermitenorm

from mercer.engine.progress import tick
from mercer.inputs import Array, Schema, quietly, warn
from mercer.models.cells import input_variances
from mercer.models.observations import Observations

Moments: TypeAlias = Callable[[Array], tuple[Array, Any]]
"""A function's mean and variance at points, with a column for each target. The variance may be 0."""

_FIT_NODES, _PREDICTION_NODES = 16, 64
_MOST_ON_AXIS = 24
_POINTS_AT_ONCE = 2**20
_PILOT_FITS = 2
_LARGEST_FLATTENING = 0.3  # of the sd of y


def as_input_sds(x_noise: Any, rows: int, schema: Schema) -> Array:
    """The sd of each cell's error. Objects have none."""
    variances = input_variances(0.0 if x_noise is None else x_noise, rows, schema)
    return np.broadcast_to(
        np.sqrt(variances).T * [at not in schema.objects for at in range(schema.width)], (rows, schema.width)
    )


def averaged(moments: Moments, X: Array, sds: Array, budget: int = _PREDICTION_NODES) -> tuple[Array, Array]:
    """The mean and the whole variance of the function at X + u, from about `budget` points around each row."""
    mean, variance = (np.empty((len(X), moments(X[:0])[0].shape[1])) for _ in range(2))
    # A row's rule depends on its own noisy columns alone, so that what else is asked cannot change its answer.
    flags = np.ascontiguousarray(np.packbits(sds > 0, axis=1))
    patterns = np.unique(flags.view(f"V{flags.shape[1]}")[:, 0], return_inverse=True)[1]
    for pattern in range(patterns.max(initial=-1) + 1):
        alike = np.flatnonzero(patterns == pattern)
        nodes, weights = _normal_rule(sds[alike[0]] > 0, budget)
        for rows in np.array_split(alike, len(alike) * len(nodes) // _POINTS_AT_ONCE + 1):
            tick("averaging over the errors of X")
            means, variances = moments((X[rows, None] + sds[rows, None] * nodes).reshape(-1, X.shape[1]))
            around = means.reshape(len(rows), len(nodes), -1)
            mean[rows] = weights @ around
            squares = (around - mean[rows, None]) ** 2
            variance[rows] = weights @ (squares.reshape(means.shape) + variances).reshape(around.shape)
    return mean, variance


def effects_on(rows: Observations, sds: Array, mean: Callable[[Array], Array]) -> Array:
    """How far the errors of X move each row's expected y from f(x), and the variance that they add: two columns."""
    if not _has_effects(rows, sds):
        return np.zeros((len(rows), 2))
    blurred, variance = averaged(lambda X: (mean(X), 0.0), rows.X, sds, _FIT_NODES)
    return np.hstack([blurred - mean(rows.X), variance])


def corrected(rows: Observations, effects: Array) -> Observations:
    """Rows with exact inputs that say as much about f."""
    return replace(rows, y=rows.y - effects[:, :1], noise=rows.noise + effects[:, 1])


def learn_effects(rows: Observations, sds: Array, fit: Callable[[Observations], Callable[[Array], Array]]) -> Array:
    """The effects depend on f, so they come from pilot fits, each corrected by the one before."""
    effects = np.zeros((len(rows), 2))
    for _ in range(_PILOT_FITS if _has_effects(rows, sds) else 0):
        with quietly():  # the last fit repeats any that still apply
            mean = fit(corrected(rows, effects))
        effects = effects_on(rows, sds, mean)
    if effects[:, 0].std() > _LARGEST_FLATTENING * rows.y.std() > 0:
        warn(
            "x_noise is too large beside the function's length scale for its effects to be undone, so the fit may "
            "overshoot. Check that x_noise is a variance in X's units, or leave it out to model y given the noisy X."
        )
    return effects


def _has_effects(rows: Observations, sds: Array) -> bool:
    if sds.any() and rows.y.shape[1] > 1:
        raise ValueError("x_noise affects each target through its own slopes, so fit one target at a time.")
    return bool(sds.any())


def _normal_rule(noisy: Array, budget: int) -> tuple[Array, Array]:
    """Nodes and weights for a standard normal in the noisy columns, exact for cubics at least."""
    count = int(noisy.sum())
    on_axis = min(int(budget ** (1 / max(count, 1)) + 1e-9), _MOST_ON_AXIS)
    if on_axis >= 3:
        line, shares = roots_hermitenorm(on_axis)
        picks = np.array(list(itertools.product(range(on_axis), repeat=count)), int)
        points, weights = line[picks], shares[picks].prod(axis=1)
    else:
        from scipy.stats import qmc

        # Mirrored quasi-random points, stretched to have exactly the right covariance.
        half = ndtri(qmc.Halton(count, seed=0).random(max(budget // 2, count)))
        left, _, right = np.linalg.svd(half, full_matrices=False)
        half = np.sqrt(len(half)) * left @ right
        points, weights = np.vstack([half, -half]), np.ones(2 * len(half))
    nodes = np.zeros((len(points), len(noisy)))
    nodes[:, noisy] = points
    return nodes, weights / weights.sum()
