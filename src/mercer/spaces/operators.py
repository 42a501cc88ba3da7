"""Operators between reproducing kernel Hilbert spaces, estimated from samples and never stored as matrices.

Moments are plain means over the n rows, so a covariance divides by n.
"""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np
from scipy.linalg import eigh
from scipy.sparse import eye_array
from scipy.sparse.linalg import LinearOperator, aslinearoperator, eigs

from mercer.domains.base import as_columns
from mercer.engine.gram import Gram
from mercer.engine.memory import cache_budget
from mercer.engine.progress import progress, watched_map
from mercer.engine.threads import spans
from mercer.inputs import Array, as_count
from mercer.kernels import Kernel
from mercer.linalg.cholesky import semidefinite_root
from mercer.linalg.eigen import stable_signs
from mercer.spaces.functions import Expansion, require_same_space, stack
from mercer.spaces.rkhs import RKHS

_BLOCK = 128
_MOST_DENSE = 400


class Operator:
    """A = Σᵢⱼ coreᵢⱼ aᵢ ⊗ bⱼ, where (a ⊗ b) g = ⟨g, b⟩ a.

    The aᵢ are the terms of the expansion `outputs`, and the bⱼ those of `inputs`; their weights play no part.
    `A(g)` applies it, `A @ B` composes, and operators between the same spaces add and scale.
    """

    __array_ufunc__ = None  # so that a NumPy number times an operator reaches __rmul__

    def __init__(self, outputs: Expansion, core: LinearOperator, inputs: Expansion) -> None:
        self.outputs, self.core, self.inputs = outputs, core, inputs

    def __repr__(self) -> str:
        return f"an operator from RKHS({self.inputs.kernel}) to RKHS({self.outputs.kernel})"

    def __call__(self, g: Expansion) -> Expansion:
        products = _between(self.inputs, g) @ g.weights
        return _with_weights(self.outputs, self.core @ products)

    def __matmul__(self, other: Any) -> Any:
        if not isinstance(other, Operator):
            return self(other)
        forward, back = _between(self.inputs, other.outputs), _between(other.outputs, self.inputs)
        link = _matrix_free(forward.shape, forward.__matmul__, back.__matmul__)
        return Operator(self.outputs, self.core @ link @ other.core, other.inputs)

    def __add__(self, other: "Operator") -> "Operator":
        if not isinstance(other, Operator):
            return NotImplemented
        outputs, (ours_out, theirs_out) = _united(self.outputs, other.outputs)
        inputs, (ours_in, theirs_in) = _united(self.inputs, other.inputs)
        return Operator(outputs, ours_out @ self.core @ ours_in.T + theirs_out @ other.core @ theirs_in.T, inputs)

    def __sub__(self, other: "Operator") -> "Operator":
        return self + -1.0 * other

    def __mul__(self, scale: Any) -> "Operator":
        return Operator(self.outputs, scale * self.core, self.inputs) if isinstance(scale, Real) else NotImplemented

    __rmul__ = __mul__

    @property
    def adjoint(self) -> "Operator":
        """A*, with ⟨f, A g⟩ = ⟨A* f, g⟩."""
        return type(self)(self.inputs, self.core.T, self.outputs)

    def matrix(self, basis: Sequence[Expansion], output_basis: Sequence[Expansion] | None = None) -> Array:
        """Column j holds the coordinates of A basisⱼ in the output basis, which is the same one by default.

        For orthonormal bases, that is ⟨eᵢ, A eⱼ⟩.
        """
        onto = list(basis if output_basis is None else output_basis)
        images = self(stack(list(basis)))
        return RKHS(self.outputs.kernel).coordinates([images[at] for at in range(len(basis))], onto)

    def trace(self) -> float:
        def diagonal_sum(block: slice) -> float:
            return np.trace((self.core @ _between(self.inputs, _some(self.outputs, block)).dense())[block])

        return _total(diagonal_sum, len(self.outputs.points), "Taking a trace")

    def hilbert_schmidt_norm(self) -> float:
        """The root of trace(A* A)."""
        return float(np.sqrt(max((self.adjoint @ self).trace(), 0.0)))

    def eigenpairs(self, count: int) -> tuple[Array, list[Expansion]]:
        """The eigenvalues of largest size, and orthonormal eigenfunctions, of an operator that is its own adjoint.

        There are fewer than `count` if the others are 0.
        """
        count = as_count(count, "count")
        self._require_self_adjoint()
        size, own_terms = len(self.outputs.points), _stored_if_room(_between(self.outputs, self.outputs))
        cross = own_terms if self.inputs is self.outputs else _stored_if_room(_between(self.inputs, self.outputs))
        if size <= max(_MOST_DENSE, 2 * count + 2):
            span = np.eye(size)
        else:
            action = LinearOperator((size, size), lambda w: self.core @ (cross @ w), dtype=float)
            vectors = eigs(action, count, v0=np.random.default_rng(0).standard_normal(size), tol=1e-10)[1]
            span = np.hstack([vectors.real, vectors.imag])
        # Solve in an orthonormal basis of that span, which separates the eigenfunctions of equal eigenvalues too.
        own = own_terms @ span
        root, kept = semidefinite_root(span.T @ own, 1e-13)
        whiten = np.linalg.inv(root[kept]).T
        images = self.core @ (cross @ (span[:, kept] @ whiten))
        values, turn = eigh((own[:, kept] @ whiten).T @ images)
        order = np.argsort(-np.abs(values))[:count]
        order = order[np.abs(values[order]) > 1e-10 * np.abs(values).max(initial=0.0)]
        weights = span[:, kept] @ whiten @ turn[:, order]
        weights *= stable_signs(own[:, kept] @ whiten @ turn[:, order])
        return values[order], [_with_weights(self.outputs, column) for column in weights.T]

    def _require_self_adjoint(self) -> None:
        probe = _with_weights(self.outputs, np.random.default_rng(0).standard_normal(len(self.outputs.points)))
        image = self(probe)
        if (image - self.adjoint(probe)).norm() > 1e-4 * image.norm():
            raise ValueError("Eigenpairs need an operator that is its own adjoint. A.adjoint @ A always is.")


class _Moment(Operator):
    """One whose core is symmetric and cheap, so that its norm takes one pass over the pairs."""

    def _require_self_adjoint(self) -> None:
        if self.inputs is not self.outputs:
            super()._require_self_adjoint()

    def hilbert_schmidt_norm(self) -> float:
        def products(block: slice) -> float:
            left, right = (_between(side, _some(side, block)).dense() for side in (self.outputs, self.inputs))
            return np.vdot(self.core @ left, right - means[:, None]) / len(left)

        # The core is (I − c 11ᵀ/n)/n, and so the rows of the right matrix lose c times their means.
        size = len(self.inputs.points)
        means = _between(self.inputs, self.inputs) @ (1 / size - self.core @ np.ones(size))
        return float(np.sqrt(max(_total(products, size, "Taking a norm"), 0.0)))


def mean_embedding(kernel: Kernel, X: Any) -> Expansion:
    """The function μ with ⟨f, μ⟩ = the mean of f(X)."""
    if not (rows := len(as_columns(X)[0])):
        raise ValueError("X has no rows, and a mean needs at least one.")
    return RKHS(kernel).function(X, np.full(rows, 1 / rows))


def tensor_product(f: Expansion, g: Expansion) -> Operator:
    """f ⊗ g, which takes h to ⟨h, g⟩ f."""
    for one in (f, g):
        require_same_space([one])
    left, right = (aslinearoperator(one.weights.reshape(len(one.points), -1)) for one in (f, g))
    return Operator(f, left @ right.T, g)


def cross_moment(kernel: Kernel, X: Any, other: Kernel, Y: Any) -> Operator:
    """C with ⟨f, C g⟩ = the mean of f(X) g(Y), for f in the RKHS of `kernel` and g in that of `other`."""
    return _moment(mean_embedding(kernel, X), mean_embedding(other, Y), centre=False)


def cross_covariance(kernel: Kernel, X: Any, other: Kernel, Y: Any) -> Operator:
    """Σ with ⟨f, Σ g⟩ = Cov(f(X), g(Y)), for f in the RKHS of `kernel` and g in that of `other`."""
    return _moment(mean_embedding(kernel, X), mean_embedding(other, Y), centre=True)


def second_moment(kernel: Kernel, X: Any) -> Operator:
    """C with ⟨f, C g⟩ = the mean of f(X) g(X)."""
    terms = mean_embedding(kernel, X)
    return _moment(terms, terms, centre=False)


def covariance(kernel: Kernel, X: Any) -> Operator:
    """Σ with ⟨f, Σ g⟩ = Cov(f(X), g(X))."""
    terms = mean_embedding(kernel, X)
    return _moment(terms, terms, centre=True)


def _moment(outputs: Expansion, inputs: Expansion, centre: bool) -> Operator:
    if (rows := len(outputs.points)) != len(inputs.points):
        raise ValueError(f"X and Y must be paired row by row, but have {rows} and {len(inputs.points)} rows.")

    def core(values: Array) -> Array:
        return (values - centre * values.mean(axis=0)) / rows

    return _Moment(outputs, _matrix_free((rows, rows), core, core), inputs)


def _matrix_free(shape: tuple[int, int], forward: Any, back: Any) -> LinearOperator:
    return LinearOperator(shape, matvec=forward, matmat=forward, rmatvec=back, rmatmat=back, dtype=float)


def _between(left: Expansion, right: Expansion) -> Gram:
    """The inner products of their terms."""
    require_same_space([left, right])
    if left is right and left.directions is None:
        return left.kernel.gram(left.points)
    return right.gram(left.points, left.directions)


def _stored_if_room(gram: Gram) -> Gram | Array:
    """For many products with the same matrix."""
    return gram.dense() if 16 * gram.shape[0] * gram.shape[1] <= cache_budget() else gram


def _with_weights(terms: Expansion, weights: Array) -> Expansion:
    return Expansion(terms.kernel, terms.schema, terms.points, weights, directions=terms.directions)


def _some(terms: Expansion, block: slice) -> Expansion:
    directions = None if terms.directions is None else terms.directions[block]
    return Expansion(terms.kernel, terms.schema, terms.points[block], terms.weights[block], directions=directions)


def _united(first: Expansion, second: Expansion) -> tuple[Expansion, list[LinearOperator]]:
    """The terms of both, and the maps that put each one's weights in their place."""
    united = stack([first, second])
    total, sizes = len(united.points), (len(first.points), len(second.points))
    places = eye_array(total, sizes[0]), eye_array(total, sizes[1], k=sizes[1] - total)
    return united, [aslinearoperator(place) for place in places]


def _total(work: Any, count: int, what: str) -> float:
    with progress(what):
        return float(sum(watched_map(work, spans(count, _BLOCK))))
