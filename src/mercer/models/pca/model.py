"""Kernel principal component analysis."""

from dataclasses import replace
from functools import partial
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from mercer.engine.progress import progress
from mercer.inference.spread import free_origin, from_spread
from mercer.inputs import Array, Schema, as_count, as_points, as_seed, as_weights
from mercer.kernels import Kernel, Linear
from mercer.kernels.base import read_points
from mercer.linalg.eigen import stable_signs
from mercer.models.backends import on_its_backend
from mercer.models.base import Estimator, forget_fit, remember_columns, require_fitted
from mercer.models.partitions import sampled
from mercer.models.pca.preimages import nearest_points
from mercer.models.summary import Facts, counted, fixed_values, kernel_lines, listed, summarize
from mercer.solvers.components import Components, principal_components
from mercer.spaces.functions import Expansion


@on_its_backend
class KernelPCA(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    """The unit-norm functions f₁, f₂, … of a kernel's RKHS that vary most over the data, each orthogonal to the last.

    Parameters
    ----------
    kernel : by default RBF. Length scales that are left out come from each column's spread.
    n_components : `None` keeps all that have any variance. Those past the rank of the data are zero.
    center : whether to measure from the mean, as a covariance does, or from the origin.
    backend : "cpu", "cuda" for an NVIDIA GPU, or "dask" for a cluster.
    random_state : picks the rows that large problems start from.

    Attributes
    ----------
    components_ : the functions. Each one's largest score on the training rows is positive.
    function_ : all of them less their means, so that `function_(X)` is `transform(X)`.
    eigenvalues_ : of the centred kernel matrix, as in scikit-learn.
    explained_variance_, explained_variance_ratio_ : the mean squared scores, and their share of all components'.
    solver_, eigenvalue_error_ : the method, and an estimate of the largest relative error of an eigenvalue.
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        n_components: int | None = 2,
        center: bool = True,
        backend: str = "cpu",
        random_state: Any = 0,
    ) -> None:
        self.kernel, self.n_components, self.center, self.random_state = kernel, n_components, center, random_state
        self.backend = backend

    def fit(self, X: Any, y: Any = None) -> Self:
        self._fit(X)
        return self

    def fit_transform(self, X: Any, y: Any = None) -> Array:
        scores = self._fit(X)
        return self.transform(X) if scores is None else scores

    def _fit(self, X: Any) -> Array | None:
        """Gives the scores, unless the rows are in partitions."""
        count, center = self.n_components, bool(self.center)
        if count is not None:
            as_count(count, "n_components")
        (in_memory,), partitions = sampled(self.random_state, X)
        points, schema = read_points(in_memory, self.kernel)
        rows = len(as_weights(None, len(points)))
        forget_fit(self)
        kernel, seed = from_spread(self.kernel, schema, points), as_seed(self.random_state)
        origin = free_origin(kernel, schema, points) if center else np.zeros(schema.width)
        points = points - origin
        parts = partitions.map(partial(_points, schema, origin)) if partitions else None
        with progress("Finding components"):
            found, values = principal_components(kernel, points, count or rows, center, seed, parts)
            sums, trace = values.sum(axis=0), kernel.gram(points).diagonal().sum()
            if partitions and parts is not None:
                by_part, traces, ends = zip(*parts.each(partial(_tally, kernel, found)), strict=True)
                rows, sums, trace, values = partitions.rows, sum(by_part), sum(traces), np.vstack(ends)
        kept = slice(count or max(np.count_nonzero(found.eigenvalues), 1))
        means, total = center * sums[kept] / rows, trace / rows - center * found.squared_mean
        signs = stable_signs(scores := values[:, kept] - means)
        if origin.any():
            found = _about_zero(replace(found, weights=found.weights[:, kept]), origin)
            means = means + kernel.gram(origin[None], found.points) @ found.weights[:, kept]

        remember_columns(self, schema)
        self.kernel_, self.solver_, self.eigenvalue_error_ = kernel, found.method, found.error
        self.solution_ = replace(found, weights=found.weights[:, kept] * signs)
        self.eigenvalues_, self.mean_scores_ = found.eigenvalues[kept], means.ravel() * signs
        self.explained_variance_ = self.eigenvalues_ / rows
        self.explained_variance_ratio_ = self.explained_variance_ / max(total, self.explained_variance_.sum(), 1e-300)
        self.centered_, self.n_samples_ = center, rows
        return scores * signs if in_memory is X else None

    def transform(self, X: Any) -> Array:
        require_fitted(self)
        return self.function_.at(as_points(X, self.schema_, type(self).__name__)[0])

    def inverse_transform(self, scores: Any) -> Any:
        """Pre-images: for each row of scores, the point x whose k(·, x) is nearest to the function they describe.

        The search is local, from the best training row. Dates come back as days since 1970. A column
        of objects keeps that row's, and then the points come back in the form in which they were given.
        """
        require_fitted(self)
        scores, found = as_points(scores)[0], self.solution_
        if scores.shape[1] != len(self.eigenvalues_):
            raise ValueError(f"There are {len(self.eigenvalues_)} components, but {scores.shape[1]} columns of scores.")
        functions = self._expansion(np.column_stack([found.weights, self.centered_ * found.mean_weights]))
        mixtures = np.column_stack([scores, np.ones(len(scores))])
        plain = isinstance(self.kernel_, Linear) and self.kernel_.center is None
        if plain and not self.schema_.objects:  # each of its functions is some k(·, x)
            return mixtures @ (functions.weights.T @ functions.points)
        with progress("Finding pre-images"):
            points = nearest_points(functions, mixtures)
        return self.schema_.table(points) if self.schema_.objects else points

    def summary(self) -> str:
        """The kernel, each component's share of the variance, and the method."""
        require_fitted(self)
        error = self.eigenvalue_error_
        facts: Facts = {
            "Kernel": kernel_lines(self.kernel_),
            "Fixed": ", ".join(fixed_values(self.kernel, None)),
            "Variance shares": listed([f"{share:.1%}" for share in self.explained_variance_ratio_]),
            "Solver": f"{self.solver_}: " + (f"eigenvalues within a share of {error:.1g}" if error else "exact"),
        }
        return summarize(self, "Kernel principal components", counted(self.n_samples_, "row"), facts)

    @property
    def function_(self) -> Expansion:
        require_fitted(self)
        return self._expansion(self.solution_.weights, lambda X, means=self.mean_scores_: np.tile(-means, (len(X), 1)))

    @property
    def components_(self) -> list[Expansion]:
        require_fitted(self)
        together = self._expansion(self.solution_.weights)
        return [together[at] for at in range(self._n_features_out)]

    def _expansion(self, weights: Array, offset: Any = None) -> Expansion:
        points = self.solution_.points
        return Expansion(self.kernel_.bind(self.schema_, points), self.schema_, points, weights, offset)

    @property
    def _n_features_out(self) -> int:
        return len(self.eigenvalues_)


def _points(schema: Schema, origin: Array, X: Any) -> Array:
    return as_points(X, schema)[0] - origin


def _tally(kernel: Kernel, found: Components, points: Array) -> tuple[Array, float, Array]:
    """For a partition: the sums of the components' values and of k(x, x), and the least and greatest values."""
    values = kernel.gram(points, found.points) @ found.weights
    return values.sum(axis=0), kernel.gram(points).diagonal().sum(), np.array([values.min(axis=0), values.max(axis=0)])


def _about_zero(found: Components, origin: Array) -> Components:
    """Linear components that were found about `origin`, each as one term k(·, axis), in which nothing cancels."""
    points = np.vstack([found.weights.T @ found.points, origin + found.mean_weights @ found.points])
    weights = np.eye(len(points))
    return replace(found, points=points, weights=weights[:, :-1], mean_weights=weights[:, -1])
