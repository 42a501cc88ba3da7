"""Leading eigenpairs of a positive semidefinite matrix, from a low-rank approximation and a few exact products."""

from collections.abc import Callable

import numpy as np
from scipy.linalg import eigh, svd

from mercer.engine.progress import tick
from mercer.inputs import Array
from mercer.linalg.interruptible import interruptibly
from mercer.linalg.products import inner_products, tall_product

_MOST_PRODUCTS, _LEAST_SEARCH, _CHAINS = 40, 15, 4


class Nystrom:
    """F Fᵀ ≤ A, which each product with A makes exact in more directions.

    Taking the directions from its own leading eigenvectors is a preconditioned block Krylov method: each step cuts
    their error by the size of A − F Fᵀ against their eigenvalue, and the eigenvalues rise to A's from below.
    With `center`, the eigenpairs are those of H A H, where H removes the mean.
    """

    def __init__(
        self, factor: Array, multiply: Callable[[Array], Array], center: bool, diagonal: Array | None = None
    ) -> None:
        """With the `diagonal` of A, it knows how much the factor leaves out, and where."""
        self._blocks, self._multiply, self._center = [factor], multiply, center
        self._gram, self.means = inner_products(factor, factor), factor.mean(axis=0)
        self._exact_on = np.empty((len(factor), 0))
        self._steps: list[tuple[Array, Array]] = []
        self._trace, self._open_rows = 0.0, np.ones(len(factor), bool)
        if diagonal is not None:
            self._trace = diagonal.sum()
            self._open_rows = np.einsum("ij,ij->i", factor, factor) < (1 - 1e-11) * diagonal

    def axes(self, count: int) -> tuple[Array, Array]:
        """The leading eigenvalues, and unit vectors u such that `scores(u)` are the eigenvectors times their roots.

        Past the rank, both are zero.
        """
        gram = self._gram - self._center * len(self._exact_on) * np.outer(self.means, self.means)
        return leading_eigenpairs(gram, count, 1e-12 * np.trace(self._gram))

    def scores(self, axes: Array) -> Array:
        return self._times(axes) - self._center * (self.means @ axes)

    def absorb(self, given: Array) -> Array:
        """Make F Fᵀ exact on these directions, and return what it missed of A times them."""
        # This is a step of Cholesky's method on A − F Fᵀ, which small pivots would make unstable. So the parts of the
        # directions on which that is known to vanish go first, and any small pivots that are left are dropped.
        directions = given / (np.linalg.norm(given, axis=0) + 1e-300) * self._open_rows[:, None]
        for least in (1e-10, 0.5):
            basis, lengths, _ = svd(directions - self._exact_on @ (self._exact_on.T @ directions), full_matrices=False)
            directions = basis[:, lengths > least] * self._open_rows[:, None]
        product = self._multiply(directions) if directions.size else directions
        known = self._transpose_times(directions)
        missed = product - self._times(known)
        sizes, turn = eigh(directions.T @ missed)
        rounding = 1e-13 * max(np.trace(self._gram), np.vdot(directions, product))
        kept = sizes > max(1e-7 * sizes.max(initial=0.0), rounding)
        scaling = turn[:, kept] / np.sqrt(sizes[kept])
        self._steps.append((directions @ scaling, known @ scaling))
        self._exact_on = np.hstack([self._exact_on, directions])
        self._blocks.append(new := missed @ scaling)
        cross = self._transpose_times(new)
        self._gram = np.block([[self._gram, cross[: len(self._gram)]], [cross.T]])
        self.means = np.append(self.means, new.mean(axis=0))
        return missed @ (directions.T @ given)

    def refine(self, count: int, tolerance: float, first: Array, rng: np.random.Generator) -> float:
        """Absorb `first`, then leading eigenvectors, until the eigenvalues' relative error is about `tolerance`.

        Gives that error: the last step's gain, cut by what it saw of A − F Fᵀ against the eigenvalue. If enough of
        the trace is left out to hide a leading eigenvalue, a few Lanczos chains from random starts go looking for it.
        """
        block, rows = count + max(5, count // 4), len(first)
        values, axes = self.axes(block)
        hidden = self._trace - np.trace(self._gram) > max(values[count - 1], 1e-10 * self._trace)
        chains = rng.standard_normal((rows, _CHAINS * int(hidden)))
        for step in range(1, _MOST_PRODUCTS + 1):
            tick()
            chains = self.absorb(np.hstack([chains, first, self.scores(axes[:, values > 0])]))[:, : chains.shape[1]]
            chains /= np.linalg.norm(chains, axis=0) + 1e-300
            before, (values, axes), first = values, self.axes(block), first[:, :0]
            sizes, new = values[:count] + 1e-300, self._blocks[-1]
            shares = np.minimum(np.linalg.eigvalsh(new.T @ new).max(initial=0.0), sizes) / sizes
            # Eigenvalues near rounding error cannot settle to many digits of their own.
            gains = (values - before - 1e-14 * np.trace(self._gram))[:count].clip(0) / sizes
            error = np.max(gains * shares)
            # A hidden eigenvector gains on the rest by that share at each step. Failing that, wait for a standstill.
            excluded = not hidden or 100 * rows * shares[-1] ** (2 * step - 1) < 1
            if error <= tolerance and (excluded or (step >= _LEAST_SEARCH and error <= 1e-12)):
                break
        return float(error)

    def sources(self, axes: Array) -> tuple[Array, Array]:
        """c and w with F @ axes = (the first factor) @ c + A @ w."""
        weights = np.zeros((len(self._exact_on), axes.shape[1]))
        for directions, known in self._steps[::-1]:
            earlier, own = np.split(axes, [len(known)])
            weights += directions @ own
            axes = earlier - known @ own
        return axes, weights

    def _times(self, coefficients: Array) -> Array:
        pieces = np.split(coefficients, np.cumsum([block.shape[1] for block in self._blocks])[:-1])
        return np.sum([tall_product(block, piece) for block, piece in zip(self._blocks, pieces, strict=True)], axis=0)

    def _transpose_times(self, vectors: Array) -> Array:
        return np.vstack([inner_products(block, vectors) for block in self._blocks])


def leading_eigenpairs(matrix: Array, count: int, floor: float) -> tuple[Array, Array]:
    """Of a symmetric matrix, largest first. Those below `floor`, or past its size, are zero."""
    size = len(matrix)
    values, vectors = np.zeros(count), np.zeros((size, count))
    if size:
        found = np.empty(0)
        if 8 * count < size:
            found, axes = eigh(matrix, subset_by_index=(size - count, size - 1))
        if len(found) < count:  # LAPACK may not split a cluster of equal eigenvalues
            found, axes = interruptibly(np.linalg.eigh, matrix)
        kept = np.flatnonzero(found > floor)[::-1][:count]
        values[: len(kept)], vectors[:, : len(kept)] = found[kept], axes[:, kept]
    return values, vectors


def stable_signs(values: Array) -> Array:
    """The sign that makes each column's largest entry positive. Of entries that tie to rounding, the first counts."""
    sizes = np.abs(values)
    leading = np.argmax(sizes >= (1 - 1e-6) * sizes.max(axis=0), axis=0)
    return np.where(values[leading, np.arange(values.shape[1])] < 0, -1.0, 1.0)
