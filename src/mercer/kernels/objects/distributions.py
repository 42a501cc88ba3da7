"""Kernels on distributions, given as samples or histograms, and on images, as samples of their patches."""

from abc import abstractmethod
from collections.abc import Callable
from typing import Any, Self

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from mercer.engine.bags import Bags, gaussian_means
from mercer.engine.comparisons import chi_squared, weighted_sums
from mercer.engine.memory import require_memory
from mercer.engine.pairs import Pairs
from mercer.engine.tiles import Tile
from mercer.inputs import Array, Schema, as_count
from mercer.kernels.leaf import Leaf
from mercer.kernels.objects.base import ObjectKernel
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.radial import gaussian
from mercer.objects import objects_of


class _MeanOfGaussians(ObjectKernel):
    lengthscale: Value = None

    takes = ("arrays",)

    @abstractmethod
    def items(self, array: Array) -> Array:
        """The vectors that an object is a sample of, along the last axis."""

    def _pooled(self, objects: list[Array]) -> tuple[Array, Array]:
        """The number of vectors in each object, and all of them as columns."""
        each = [self.items(one) for one in objects]
        require_memory(24 * sum(one.size for one in each), f"{self} on {len(each):,} objects", "Make them smaller.")
        if len(widths := sorted({one.shape[1] for one in each})) > 1:
            raise ValueError(f"{type(self).__name__} cannot compare vectors of {widths[0]} and {widths[1]} numbers.")
        return np.array([len(one) for one in each], int), np.concatenate(each or [np.empty((0, 1))]).T

    def bags(self, objects: list[Any]) -> Bags:
        counts, vectors = self._pooled(objects)
        return Bags.of(counts, np.ascontiguousarray(vectors / self.lengthscale))

    def compare(self, pairs: Pairs, slope: bool) -> tuple[Array, Any]:
        return gaussian_means(pairs)

    def first_guess(self, name: str, clues: Clues) -> Free:
        codes = np.unique(clues.X)
        vectors = self._pooled(objects_of(codes[:: len(codes) // 256 + 1]))[1]
        # The mean over pairs is a smoothing of its own, so the vectors' kernel can be sharper than their spread.
        start = float(np.sqrt(vectors.var(axis=1).sum())) / 2 or 1.0
        return Free(start, start * 1e-3, start * 1e3)


class MeanEmbedding(_MeanOfGaussians):
    """k(P, Q) = variance · mean of exp(−|x − y|²/2ℓ²) over x in P and y in Q: the inner product of mean embeddings.

    A point is a sample of any size: a flat array, or one with a row for each draw (Muandet et al., 2012).

    Parameters
    ----------
    lengthscale : ℓ, one number in the units of the draws.
    normalize : scale k(P, P) to the variance. Without it, k(P, P) + k(Q, Q) − 2 k(P, Q) is the squared MMD.
    """

    normalize: bool = False

    def items(self, array: Array) -> Array:
        if array.ndim > 2:
            raise ValueError(f"A sample has a row for each draw, not shape {array.shape}. For images, use Patch.")
        return array.reshape(len(array), -1)


class Patch(_MeanOfGaussians):
    """k(x, y) = variance · mean of exp(−|p − q|²/2ℓ²) over the square patches p of x and q of y, wherever they lie.

    A point is an image of any size, as (height, width) or (height, width, channels). Moving a shape across a plain
    background changes nothing (van der Wilk, Rasmussen and Hensman, 2017).

    Parameters
    ----------
    lengthscale : ℓ, in the units of the pixels.
    size : the side of a patch.
    stride : the step between patches. A pair of images costs the product of their numbers of patches.
    normalize : scale k(x, x) to the variance.
    """

    size: int = 5
    stride: int = 1

    settings = ("size", "stride")

    def __post_init__(self) -> None:
        super().__post_init__()
        as_count(self.size, "The size of Patch")
        as_count(self.stride, "The stride of Patch")

    def items(self, array: Array) -> Array:
        if array.ndim not in (2, 3) or min(array.shape[:2]) < self.size:
            raise ValueError(
                f"Patch(size={self.size}) needs images of (height, width) or (height, width, channels), at least "
                f"{self.size} pixels a side, but one has shape {array.shape}. Reshape it, or give a smaller size."
            )
        windows = sliding_window_view(array, (self.size, self.size), (0, 1))[:: self.stride, :: self.stride]
        return windows.reshape(windows.shape[0] * windows.shape[1], -1)


class ChiSquared(Leaf):
    """k(x, y) = variance · exp(−χ²/2ℓ²), with χ² = Σ (xᵢ − yᵢ)² / (xᵢ + yᵢ) over the bins of two histograms.

    A histogram is a row of a table, or an array in one cell. scikit-learn's `chi2_kernel` has gamma = 1/2ℓ².

    Parameters
    ----------
    lengthscale : ℓ.
    normalize : divide each histogram by its total, so that counts from samples of different sizes compare.
    """

    lengthscale: Value = None
    normalize: bool = True

    takes = ("numbers", "arrays")
    prefers = ("arrays",)
    settings = ("normalize",)

    def bound_to(self, schema: Schema, X: Array) -> Self:
        self = super().bound_to(schema, X)
        known = [schema.objects.get(at) for at in self.positions]
        self.bins = [one.values[0].size if one and one.values else None for one in known]
        """For each column that holds arrays, their size."""
        return self

    def _histograms(self, selected: Array) -> Array:
        columns = [_stacked(one, bins) if bins else one for one, bins in zip(selected.T, self.bins, strict=True)]
        counts = np.column_stack(columns)
        if (counts < 0).any():
            raise ValueError(f"ChiSquared needs histograms, which cannot be negative, but a bin is {counts.min():g}.")
        totals = counts.sum(axis=1, keepdims=True)
        return counts / np.where(totals > 0, totals, 1.0) if self.normalize else counts

    def embed(self, X: Array) -> Array:
        return self._histograms(self.select(X)) / self.lengthscale**2

    def locate(self, X: Array) -> Array:
        return np.sqrt(2 * self.embed(X))  # Hellinger's distance, which is χ for near histograms

    def values(self, pairs: Pairs) -> Array:
        return pairs.values(gaussian, _distances(pairs), self.variance)

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        r2 = _distances(pairs)
        values = pairs.values(gaussian, r2.copy(), self.variance)
        return values, lambda _, weights: pairs.total(weights, r2 * values)

    def first_guess(self, name: str, clues: Clues) -> Free:
        sample = self._histograms(clues.X[:: len(clues.X) // 128 + 1])
        start = float(np.sqrt(_distances(Tile(sample, sample)).mean() / 2)) or 1.0
        return Free(start, start * 1e-3, start * 1e3)


def _distances(pairs: Pairs) -> Array:
    return weighted_sums(chi_squared, pairs, np.ones(pairs.width))


def _stacked(codes: Array, bins: int) -> Array:
    histograms = objects_of(codes)
    if other := next((one.size for one in histograms if one.size != bins), None):
        raise ValueError(f"ChiSquared needs histograms with the same bins, but they have {bins} and {other}.")
    return np.reshape([one.ravel() for one in histograms], (len(codes), bins))
