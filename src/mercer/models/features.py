"""Finitely many features whose inner products approximate a kernel, as scikit-learn transformers."""

from abc import abstractmethod
from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import ClassNamePrefixFeaturesOutMixin, TransformerMixin

from mercer.engine.memory import require_memory
from mercer.engine.progress import progress
from mercer.engine.threads import own_threads
from mercer.engine.waves import waves
from mercer.inference.spread import from_spread
from mercer.inputs import Array, as_count, as_points, as_seed, as_weights
from mercer.kernels import Kernel
from mercer.kernels.base import read_points
from mercer.models.base import Estimator, forget_fit, remember_columns, require_fitted
from mercer.models.summary import Facts, kernel_lines, summarize
from mercer.solvers.inducing import Features, choose_centres
from mercer.spaces.functions import Expansion, Function


class _Approximation(ClassNamePrefixFeaturesOutMixin, TransformerMixin, Estimator):
    kernel: Kernel | None
    kernel_: Kernel
    n_components: int
    _n_features_out: int

    def _start(self, X: Any) -> tuple[Array, Kernel]:
        as_count(self.n_components, "n_components")
        points, schema = read_points(X, self.kernel)
        as_weights(None, len(points))
        kernel = from_spread(self.kernel, schema, points)
        forget_fit(self)
        remember_columns(self, schema)
        return points, kernel

    @abstractmethod
    def _at(self, points: Array) -> Array: ...

    def transform(self, X: Any) -> Array:
        require_fitted(self)
        points = as_points(X, self.schema_, type(self).__name__)[0]
        what = f"Making {self._n_features_out:,} features of {len(points):,} rows"
        require_memory(8 * len(points) * self._n_features_out, what, "Transform fewer rows at a time.")
        return self._at(points)

    def summary(self) -> str:
        """The kernel, and the number of features."""
        require_fitted(self)
        facts: Facts = {"Kernel": kernel_lines(self.kernel_), "Features": f"{self._n_features_out:,}"}
        return summarize(self, type(self).__name__, "", facts)


class RandomFourierFeatures(_Approximation):
    """Cosines and sines at frequencies from a stationary kernel's spectrum, so that z(x)·z(y) ≈ k(x, y).

    Parameters
    ----------
    kernel : by default RBF. Length scales that are left out come from each column's spread.
    n_components : the number of features, two for each frequency.
    quasi : take the frequencies from a scrambled Sobol sequence, which is more accurate than independent draws.

    Attributes
    ----------
    kernel_
    frequencies_ : angular, with a row for each. The features are all their cosines, and then their sines.
    """

    def __init__(
        self, kernel: Kernel | None = None, *, n_components: int = 512, quasi: bool = True, random_state: Any = 0
    ) -> None:
        self.kernel, self.n_components, self.quasi, self.random_state = kernel, n_components, quasi, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        (points, kernel), count = self._start(X), int(self.n_components)
        spectrum, rng = kernel.require_spectrum(), np.random.default_rng(as_seed(self.random_state))
        self.frequencies_ = spectrum.draw(-(-count // 2), points.shape[1], rng, bool(self.quasi))
        self._origin, self._scale = points.mean(axis=0), float(np.sqrt(2 * spectrum.variance / count))
        self.kernel_, self._n_features_out = kernel, count
        return self

    @property
    def function_(self) -> Function:
        """All the features, as one function with a column for each."""
        return Function(self._at, self.schema_)

    def _at(self, points: Array) -> Array:
        centred, (pairs, odd) = points - self._origin, divmod(self._n_features_out, 2)
        out = np.empty((len(centred), self._n_features_out))
        if pairs:
            waves(centred, self.frequencies_[:pairs], self._scale, out[:, : 2 * pairs])
        if odd:  # the spectrum is symmetric, so at this phase one feature has half the expectation of a pair
            out[:, -1] = self._scale * np.cos(centred @ self.frequencies_[-1] - np.pi / 4)
        return out


class NystroemFeatures(_Approximation):
    """The projection of k(·, x) on the span of some training rows, so that z(x)·z(y) ≈ k(x, y), for any kernel.

    The rows are chosen by randomly pivoted Cholesky, each where those before it approximate the kernel worst.

    Parameters
    ----------
    kernel : by default RBF. Length scales that are left out come from each column's spread.
    n_components : the most features. There are fewer if fewer reproduce the kernel on the training rows.

    Attributes
    ----------
    kernel_
    centers_ : the chosen rows, as numbers.
    """

    def __init__(self, kernel: Kernel | None = None, *, n_components: int = 512, random_state: Any = 0) -> None:
        self.kernel, self.n_components, self.random_state = kernel, n_components, random_state

    def fit(self, X: Any, y: Any = None) -> Self:
        points, kernel = self._start(X)
        most = min(int(self.n_components), len(points))
        require_memory(64 * most**2, f"Choosing {most:,} centres", "Ask for fewer components.")
        with progress("Choosing centres"), own_threads():
            self.centers_ = choose_centres(points, kernel, most, 0.0, as_seed(self.random_state))[0]
            if not len(self.centers_):
                raise ValueError(f"{kernel} is 0 at all of these points, so it has no features.")
            self.kernel_ = kernel
            self._n_features_out = self._features.rank
        return self

    @cached_property
    def _features(self) -> Features:
        return Features(self.kernel_.bind(self.schema_, self.centers_), self.centers_)

    @property
    def function_(self) -> Expansion:
        """All the features, which are orthonormal in the RKHS, as one function with a column for each."""
        features = self._features
        return Expansion(features.kernel, self.schema_, features.centres, features.by_centre(np.eye(features.rank)))

    def _at(self, points: Array) -> Array:
        with own_threads():
            return self._features(points)[:, : self._n_features_out]
