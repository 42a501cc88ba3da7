"""Ways to multiply by a kernel matrix, from the quickest to the exact one."""

from collections.abc import Callable, Iterator
from functools import cached_property
from typing import Protocol, TypeAlias

import numpy as np

from mercer.engine.lattice import Lattice
from mercer.engine.mesh import Charges, ParticleMesh, Targets
from mercer.engine.symmetric import SymmetricProduct
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.kernels.base import Term
from mercer.solvers.inducing import Features, choose_centres
from mercer.solvers.sites import distinct_rows

Expansion: TypeAlias = Callable[[Array], Array]
"""The function x ↦ Σⱼ k(x, xⱼ) vⱼ. Its value at a point does not depend on what other points are asked."""

FEW_SITES = 4000
MOST_DIRECT_SITES = 120_000
_MESH_ORDERS = (4, 6, 8)
_MOST_MESH_FEATURES = 64
_DEFLATED_RANK = 32
_PAIRS_PER_CELL = 30  # that take as long as a cell's share of two FFTs


class Multiplier(Protocol):
    name: str

    def __matmul__(self, vectors: Array) -> Array: ...


class Product(Multiplier, Protocol):
    def expansion(self, vectors: Array, elsewhere: Expansion) -> Expansion:
        """`elsewhere` serves any points that this product cannot."""


def fast_products(kernel: Kernel, X: Array) -> Iterator[Product]:
    """The near-linear products that suit this kernel and these points, each more accurate than the last."""
    if len(X) <= FEW_SITES:
        return
    if grid := lattice_of(kernel, X):
        yield _LatticeProduct(kernel, X, kernel.used_columns(), grid)
    terms = kernel.terms()
    if terms is not None and all(_suits_mesh(term, X) for term in terms):
        for order in _MESH_ORDERS:
            product = _TermProduct([_MeshTerm(term, X, order) for term in terms])
            if _PAIRS_PER_CELL * product.cells > len(X) ** 2 / 2:
                return
            yield product


def lattice_of(kernel: Kernel, X: Array) -> Lattice | None:
    """The grid through the points, if an FFT on it can do the products."""
    used = kernel.used_columns()
    return Lattice.through(X[:, used]) if kernel.stationary and 0 < len(used) <= 3 else None


def direct_product(kernel: Kernel, X: Array, dtype: type, keep: bool) -> SymmetricProduct:
    return SymmetricProduct(kernel, kernel.embed(X), dtype, keep)


def deflated_product(kernel: Kernel, X: Array, seed: int) -> SymmetricProduct:
    """Tiles that are worked out in double precision, and kept in single once their smooth part is taken out."""
    features = Features(kernel, choose_centres(X, kernel, _DEFLATED_RANK, 0.0, seed)[0])(X)
    return SymmetricProduct(kernel, kernel.embed(X), np.float32, features=features)


def accurate_product(kernel: Kernel, X: Array, way_out: str) -> Product | SymmetricProduct:
    """The most accurate product with k(X, X) that is affordable. `way_out` advises the user if none is."""
    best = None
    for best in fast_products(kernel, X):
        if best.name != "particle-mesh":  # the others are exact
            break
    if best is None and len(X) > MOST_DIRECT_SITES:
        raise ValueError(
            f"This needs exact products with {kernel.expression(4)}, which are out of reach on {len(X):,} points "
            f"(at most {MOST_DIRECT_SITES:,}). {way_out}"
        )
    return best or direct_product(kernel, X, np.float64, True)


def is_near_linear(kernel: Kernel, X: Array) -> bool:
    """Whether a mesh can do the products."""
    terms = kernel.terms()
    return terms is not None and all(_suits_mesh(term, X) for term in terms)


class _LatticeProduct:
    name = "FFT on the grid"

    def __init__(self, kernel: Kernel, X: Array, used: list[int], lattice: Lattice) -> None:
        def at_differences(differences: Array) -> Array:
            points = np.tile(X[0], (len(differences), 1))
            points[:, used] += differences
            return kernel.gram(X[:1], points).dense()[0]

        self._used, self._lattice, self._cells = used, lattice, lattice.cells(X[:, used])
        self._convolve = lattice.convolution(at_differences)

    def _on_grid(self, vectors: Array) -> Array:
        shape = self._lattice.shape
        spread = (np.bincount(self._cells, vector, np.prod(shape)).reshape(shape) for vector in vectors.T)
        return np.column_stack([self._convolve(weights).ravel() for weights in spread])

    def __matmul__(self, vectors: Array) -> Array:
        return self._on_grid(vectors).take(self._cells, axis=0)

    def expansion(self, vectors: Array, elsewhere: Expansion) -> Expansion:
        on_grid = self._on_grid(vectors)

        def at(X: Array) -> Array:
            cells = self._lattice.cells(X[:, self._used])
            values = on_grid[cells]
            if (cells < 0).any():
                values[cells < 0] = elsewhere(X[cells < 0])
            return values

        return at


def _stretches(term: Term) -> list[float] | None:
    """How many times the first radial factor's r² each one's is, if they all measure the same distance."""
    first, stretches = term.radials[0], []
    for radial in term.radials:
        ratio = radial.whitening[0, 0] / first.whitening[0, 0]
        if radial.positions != first.positions or not np.allclose(radial.whitening, ratio * first.whitening, 1e-12, 0):
            return None
        stretches.append(ratio**2)
    return stretches


def _suits_mesh(term: Term, X: Array) -> bool:
    if not term.radials:
        return True
    few_features = term.features is None or term.features(X[:1]).shape[1] <= _MOST_MESH_FEATURES
    return few_features and len(term.radials[0].positions) <= 3 and _stretches(term) is not None


class _MeshTerm:
    """Σ_f φ_f(x) Σⱼ radial(x, xⱼ) φ_f(xⱼ) vⱼ, with one product on the mesh for each feature f."""

    def __init__(self, term: Term, X: Array, order: int) -> None:
        self._term, self._X, self._mesh = term, X, None
        self._features = self._features_at(X)
        if term.radials:
            stretches, points = _stretches(term) or [], term.radials[0].embed(X)

            def profile(r2: Array) -> Array:
                return np.prod([one.at(by * r2) for one, by in zip(term.radials, stretches, strict=True)], axis=0)

            # Turning the points to their principal axes makes the mesh around them small.
            axes = np.linalg.eigh(np.atleast_2d(np.cov(points.T)))[1]
            boxes = [np.prod(np.ptp(points @ turn, axis=0)) for turn in (axes, np.eye(len(axes)))]
            self._turn = axes if boxes[0] < 0.8 * boxes[1] else np.eye(len(axes))
            distinct, self._places = distinct_rows(points)
            self._points = points[distinct] @ self._turn
            self._mesh = ParticleMesh(self._points, profile, order)

    @property
    def cells(self) -> int:
        return self._mesh.cells * self._features.shape[1] if self._mesh else 0

    def _features_at(self, X: Array) -> Array:
        return self._term.features(X) if self._term.features else np.ones((len(X), 1))

    @cached_property
    def _own_targets(self) -> Targets:
        assert self._mesh
        return self._mesh.at(self._points)

    def _charges(self, vector: Array) -> list[Charges]:
        return [Charges(np.bincount(self._places, feature * vector)) for feature in self._features.T]

    def __matmul__(self, vectors: Array) -> Array:
        if not self._mesh:
            return self._features @ (self._features.T @ vectors)
        out = np.zeros(vectors.shape)
        for column, vector in zip(out.T, vectors.T, strict=True):
            for feature, charges in zip(self._features.T, self._charges(vector), strict=True):
                column += feature * self._own_targets.sums(charges)[self._places]
        return out

    def expansion(self, vectors: Array) -> Expansion:
        if not (mesh := self._mesh):
            coefficients = self._features.T @ vectors
            return lambda X: self._features_at(X) @ coefficients
        charges = [self._charges(vector) for vector in vectors.T]
        vars(self).pop("_own_targets", None)  # the products are over, and their near pairs are large

        def at(X: Array) -> Array:
            targets = mesh.at(self._term.radials[0].embed(X) @ self._turn)
            sums = np.array([[targets.sums(one) for one in by_feature] for by_feature in charges])
            return np.einsum("vfn,nf->nv", sums, self._features_at(X))

        return at


class _TermProduct:
    def __init__(self, terms: list[_MeshTerm]) -> None:
        self._terms, self.cells = terms, sum(term.cells for term in terms)
        self.name = "particle-mesh" if self.cells else "features"

    def __matmul__(self, vectors: Array) -> Array:
        return np.sum([term @ vectors for term in self._terms], axis=0)

    def expansion(self, vectors: Array, elsewhere: Expansion) -> Expansion:
        expansions = [term.expansion(vectors) for term in self._terms]
        return lambda X: np.sum([expansion(X) for expansion in expansions], axis=0)
