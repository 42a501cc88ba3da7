"""The leading eigenfunctions of a sample's covariance in an RKHS, at any number of rows."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from scipy.linalg import lapack

from mercer.engine.gram import Gram
from mercer.engine.memory import require_memory
from mercer.engine.parts import Parts, divided
from mercer.engine.progress import tick
from mercer.engine.symmetric import SymmetricProduct
from mercer.engine.threads import own_threads, spans, thread_sum
from mercer.inputs import Array, warn
from mercer.kernels import Kernel
from mercer.linalg.eigen import Nystrom, leading_eigenpairs
from mercer.solvers.inducing import Features, choose_centres

_MOST_DENSE_ROWS, _MOST_CHEAP_ROWS, _MOST_EXACT_ROWS = 600, 5000, 50_000
_MOST_ROWS_OF_LAST_RESORT, _MOST_LAPACK_ROWS = 150_000, 10_000
_PROBE_ROWS = 12_000
_FEW_CENTRES, _CENTRES, _MORE_CENTRES = 500, 1500, 2500
_PASSES = 4  # over the rows, typically
_GOAL, _ACCEPTABLE = 1e-4, 1e-3


@dataclass(frozen=True)
class Components:
    """The orthonormal functions Σᵢ weightsᵢⱼ k(·, pointsᵢ). Past the rank of the data they are zero."""

    points: Array
    weights: Array
    eigenvalues: Array
    """The sums of squared scores."""
    mean_weights: Array
    """Of the mean embedding, on the same points."""
    squared_mean: float
    method: str
    error: float = 0.0
    """An estimate of the largest relative error of an eigenvalue."""


def principal_components(
    kernel: Kernel, X: Array, count: int, center: bool, seed: int, whole: Parts[Array] | None = None
) -> tuple[Components, Array]:
    """The components, and their values at X. They are those of the `whole`, if X is only a sample of that."""
    with own_threads():
        _require_definite(kernel, X)
        if len(X) <= _MOST_DENSE_ROWS and whole is None:
            return _dense(kernel, X, count, center)
        if count <= len(X) / 12:
            return _few_of_many(kernel, X, count, center, seed, whole)
    if whole is not None:
        raise ValueError(f"Rows in partitions give at most {len(X) // 12:,} components. Set n_components.")
    return _dense(kernel, X, count, center)  # large enough for LAPACK's own threads


def _few_of_many(
    kernel: Kernel, X: Array, count: int, center: bool, seed: int, whole: Parts[Array] | None
) -> tuple[Components, Array]:
    size = 8 * min(len(X), _MOST_ROWS_OF_LAST_RESORT) * (600 + 20 * count) + 32 * len(X) * count
    require_memory(size, f"Finding {count:,} components of {len(X):,} rows", "Ask for fewer components.")
    if len(X) <= _MOST_EXACT_ROWS and whole is None:
        found = _exact(kernel, X, count, center, seed)
    else:
        features, start, error = _probe(kernel, X, count, center, seed)
        if error > _ACCEPTABLE and len(X) <= _MOST_ROWS_OF_LAST_RESORT and whole is None:
            found = _exact(kernel, X, count, center, seed)
        else:
            parts = whole or divided(X, len(X), _PASSES * len(X) * features.rank)
            streamed = _streamed(features, parts.map(kernel.embed), start, count, center, error)
            found = streamed, kernel.gram(X, streamed.points) @ streamed.weights
    if (error := found[0].error) > _ACCEPTABLE:
        warn(
            f"The eigenvalues are only good to about {error:.2%}, as this kernel spreads the variance over very many "
            "components. Use a longer length scale, a smoother kernel, fewer components or fewer rows."
        )
    return found


def _require_definite(kernel: Kernel, X: Array) -> None:
    matrix = kernel.gram(X[:: len(X) // 200 + 1]).dense()
    if not np.isfinite(matrix).all():
        raise ValueError(f"{kernel} is not finite on these points. Rescale them, or lower the degree.")
    doubtful = lapack.dpotrf(matrix + 1e-8 * matrix.diagonal().max() * np.eye(len(matrix)))[1]  # far quicker to tell
    if doubtful and (values := np.linalg.eigvalsh(matrix))[0] < -1e-8 * abs(values[-1]):
        raise ValueError(
            f"{kernel} is not positive definite on these points: its matrix has the eigenvalue {values[0]:.3g}, "
            f"beside {values[-1]:.3g}. Kernel PCA needs a valid kernel."
        )


def _dense(kernel: Kernel, X: Array, count: int, center: bool) -> tuple[Components, Array]:
    what, rows = f"Finding {count:,} components of {len(X):,} rows", len(X)
    if rows > _MOST_LAPACK_ROWS:
        raise MemoryError(f"{what} needs their whole kernel matrix. Ask for at most {rows // 12:,}.")
    require_memory(32 * rows**2, what, "Ask for fewer components.")
    matrix = kernel.gram(X).dense()
    means = matrix.mean(axis=0)
    centred = matrix - means - means[:, None] + means.mean() if center else matrix
    values, vectors = leading_eigenpairs(centred, count, 1e-12 * np.trace(matrix))
    weights = (vectors - center * vectors.mean(axis=0)) / np.sqrt(np.where(values > 0, values, 1.0))
    return Components(X, weights, values, np.full(rows, 1 / rows), means.mean(), "dense"), matrix @ weights


def _exact(kernel: Kernel, X: Array, count: int, center: bool, seed: int) -> tuple[Components, Array]:
    """A low-rank start, then products with the whole kernel matrix, which is never stored."""
    rows = len(X)
    features = Features(kernel, choose_centres(X, kernel, min(max(rows // 50, 100), 400) + count, 0.0, seed)[0])
    bound = _approximation(features, X, center)
    error = bound.refine(
        count, 1e-13 if rows <= _MOST_CHEAP_ROWS else 1e-5, np.ones((rows, 1)), np.random.default_rng(seed)
    )
    values, axes = bound.axes(count)
    by_feature, by_row = bound.sources(axes)
    weights = np.vstack([by_row, features.by_centre(by_feature)])
    mean_weights = np.append(np.full(rows, 1 / rows), np.zeros(features.rank))
    facts = mean_weights, bound.means @ bound.means, "exact products", error
    found = Components(np.concatenate([X, features.centres]), weights, values, *facts)
    return found, bound.scores(axes) + center * (bound.means @ axes)


def _approximation(features: Features, X: Array, center: bool) -> Nystrom:
    product = SymmetricProduct(features.kernel, features.kernel.embed(X), keep=len(X) <= _MOST_CHEAP_ROWS)
    return Nystrom(features(X), product.__matmul__, center, features.kernel.gram(X).diagonal())


def _probe(kernel: Kernel, X: Array, count: int, center: bool, seed: int) -> tuple[Features, Array, float]:
    """Enough centres, a start for the axes, and the error: the share of a sample's components outside their span."""
    rng = np.random.default_rng([seed, 1])
    sample = X[rng.choice(len(X), min(_PROBE_ROWS, len(X)), replace=False)]
    features = Features(kernel, choose_centres(X, kernel, _FEW_CENTRES + count, 0.0, seed)[0])
    bound = _approximation(features, sample, center)
    bound.absorb(bound.scores(bound.axes(count)[1]))
    values, axes = bound.axes(2 * count + 10)
    vectors = bound.scores(axes[:, values > 0]) / np.sqrt(values[values > 0])
    leading = vectors[:, :count]
    norms = np.sum(leading * (kernel.gram(sample) @ leading), axis=0)

    def error_of(features: Features) -> float:
        tick(f"trying {features.rank} centres")
        missed = norms - np.sum(features.transpose_times(sample, leading) ** 2, axis=0)
        return float(np.max(missed / (norms + 1e-9 * values[0]), initial=0.0))

    if (error := error_of(features)) > _GOAL:
        error = error_of(features := Features(kernel, choose_centres(X, kernel, _CENTRES + count, 0.0, seed)[0]))
    if error > _ACCEPTABLE:
        # Pivoting has found the outlying rows. In the bulk, rows at random serve as well, and cost nothing to choose.
        more = X[rng.choice(len(X), min(_MORE_CENTRES, len(X)), replace=False)]
        error = error_of(features := Features(kernel, np.concatenate([features.centres, more])))
    return features, features.transpose_times(sample, vectors), error


def _streamed(
    features: Features, parts: Parts[Any], start: Array, count: int, center: bool, error: float
) -> Components:
    """Within the span of the centres, by passes over the embedded points that keep nothing of them."""
    kernel, by_centre = features.kernel, np.pad(features.inverse.T, ((0, 0), (0, features.width - features.rank)))
    centres = kernel.embed(features.centres)
    rows, sums = parts.sum(partial(_kernel_sums, kernel, centres))
    mean_row = sums / rows

    def scatter(axes: Array) -> Array:
        weights = by_centre @ axes
        return by_centre.T @ parts.sum(partial(_scatter, kernel, centres, weights, center * (mean_row @ weights)))

    bound = Nystrom(np.empty((features.width, 0)), scatter, center=False)
    gain = bound.refine(count, max(1e-5, error / 10), start, np.random.default_rng(0)) if start.size else 0.0
    values, axes = bound.axes(count)
    weights = by_centre @ (bound.scores(axes) / np.sqrt(np.where(values > 0, values, 1.0)))
    mean = mean_row @ by_centre
    facts = by_centre @ mean, mean @ mean, f"{features.rank} centres", error + gain
    return Components(features.centres, weights, values, *facts)


def _kernel_sums(kernel: Kernel, centres: Any, points: Any) -> tuple[int, Array]:
    gram = Gram(kernel, centres, points)
    return gram.shape[1], gram @ np.ones(gram.shape[1])


def _scatter(kernel: Kernel, centres: Any, weights: Array, means: Array, points: Any) -> Array:
    """Kᵀ (K weights − means), for the kernel matrix K of the points and the centres."""
    gram = Gram(kernel, points, centres, compiled=True)

    def part(rows: slice) -> Array:
        cross = kernel.values(gram.tile(rows, slice(None)))
        return cross.T @ (cross @ weights - means)

    return thread_sum(part, spans(gram.shape[0], max(2**18 // (gram.shape[1] + 1), 64)))
