"""Orthonormal bases for the columns of a design, and least squares on them."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from mercer.engine.progress import tick
from mercer.engine.threads import spans, thread_map, thread_sum
from mercer.inputs import Array
from mercer.linalg.double_double import exact_product, precise_sum
from mercer.linalg.interruptible import interruptibly

Rounding: TypeAlias = Callable[[], Array | None]

# A combination of unit columns this much smaller than its coefficients is rounding error, not information.
_ROUNDING = 1e-12
# Inner products square the condition number, so up to this one they keep at least ten digits.
_WELL_CONDITIONED = 1e3
_BLOCK_CELLS = 1 << 16
_MOST_REFINEMENTS = 8


@dataclass(frozen=True)
class ColumnBasis:
    """`design @ transform` has orthonormal columns that span the design's.

    So `transform @ transform.T` inverts `design.T @ design`. `dependent` lists the columns that earlier ones
    already span; their rows of `transform` are zero.
    """

    transform: Array
    dependent: tuple[int, ...]

    @property
    def rank(self) -> int:
        return self.transform.shape[1]


@dataclass(frozen=True)
class LeastSquares:
    """A solution. `factor` holds the weighted design's columns as coordinates in the basis."""

    coefficients: Array
    residual_sum: float
    factor: Array
    basis: ColumnBasis

    def estimable(self, rows: Array) -> Array:
        """Whether each `row @ b` is the same for all solutions b, whichever columns are dropped."""
        transform, dependent = self.basis.transform, list(self.basis.dependent)
        null = transform @ self.factor[:, dependent]
        null[dependent, range(len(dependent))] = -1.0
        slack = 1e3 * _ROUNDING * np.outer(_lengths((rows @ transform).T), _lengths(self.factor) @ np.abs(null))
        return (np.abs(rows @ null) <= slack).all(axis=1)


def column_basis(design: Array) -> ColumnBasis:
    """The basis that Gram–Schmidt gives from left to right, whatever the columns' units."""
    return _basis(_triangle(design))[0]


def least_squares(
    X: Array,
    y: Array,
    weights: Array | None = None,
    *,
    intercept: bool = False,
    rounding: Rounding | None = None,
) -> LeastSquares:
    """The b that minimises Σ wᵢ (yᵢ − aᵢ·b)², where aᵢ is row i of X, after a 1 if there is an intercept.

    Dependent columns get zero. X is read in blocks and never copied. Where cancellation costs digits, they
    are won back with residuals in double-double precision; `rounding()` then gives the true X minus this one.
    """
    rows = _Rows(X, y, weights, intercept)
    triangle = rows.triangle()
    basis, directions = _basis(triangle[:, :-1])
    coordinates = directions @ triangle[: directions.shape[1]]
    factor, coefficients = coordinates[:, :-1], basis.transform @ coordinates[:, -1]
    # The intercept's row holds the means, which would drown the variation about them.
    centred = triangle[intercept:]
    residual = _lengths(centred[:, -1] - centred[:, :-1] @ coefficients)
    sizes = _lengths(centred[:, :-1])
    condition = (sizes @ np.abs(basis.transform)).max(initial=1.0)
    # A sum over n rows loses √n roundings anyway, so only a loss well above that is worth another pass.
    if sizes @ np.abs(coefficients) + condition * residual > 32 * len(X) ** 0.5 * residual:
        lost = rounding() if rounding else None
        return LeastSquares(*_refined(rows, coefficients, basis.transform, condition, lost), factor, basis)
    return LeastSquares(coefficients, float(residual**2), factor, basis)


def triangle_of(X: Array, y: Array, weights: Array, intercept: bool) -> Array:
    """R of √w [1 X y] = QR. Its few rows can stand for all of these in any least squares."""
    return _Rows(X, y, weights, intercept).triangle() if len(X) else np.empty((0, intercept + X.shape[1] + 1))


def centred_triangle(X: Array, y: Array, weights: Array, intercept: bool) -> tuple[Array, Array]:
    """R of √w [X y] = QR, with a last row of zeros, and the means that an intercept takes from the columns first."""
    triangle = np.pad(triangle_of(X, y, weights, intercept), ((0, 1), (0, 0)))
    if intercept:
        return triangle[1:, 1:], triangle[0, 1:] / triangle[0, 0]
    return triangle, np.zeros(triangle.shape[1])


def streamed_triangle(block_at: Callable[[slice], Array], blocks: list[slice], at_once: int) -> Array:
    """R of A = QR, for a tall A that exists only a block of rows at a time. So many blocks are held `at_once`."""
    found: list[Array] = []
    for group in spans(len(blocks), at_once):
        tick()
        found += thread_map(lambda rows: interruptibly(np.linalg.qr, block_at(rows), mode="r"), blocks[group])
        found = [interruptibly(np.linalg.qr, np.vstack(found), mode="r")]
    return found[0]


def row_blocks(X: Array) -> list[slice]:
    """Spans of rows that stay in cache, yet are taller than they are wide."""
    width = X.shape[1] + 2
    return spans(len(X), max(_BLOCK_CELLS // width, 4 * width))


@dataclass(frozen=True)
class _Rows:
    """The matrix [1 X y], which exists only a block at a time."""

    X: Array
    y: Array
    weights: Array | None
    intercept: bool

    def block(self, span: slice) -> Array:
        block = np.empty((span.stop - span.start, self.intercept + self.X.shape[1] + 1))
        block[:, 0], block[:, self.intercept : -1], block[:, -1] = 1.0, self.X[span], self.y[span]
        return block

    def triangle(self) -> Array:
        """R of √w [1 X y] = QR."""
        blocks = row_blocks(self.X)
        # Measured from a typical row, columns such as Unix times lose nothing to their offsets.
        origin = np.zeros(self.intercept + self.X.shape[1] + 1)
        if self.intercept:
            typical = len(self.X) // 2 if self.weights is None else self.weights.argmax()
            origin[1:-1], origin[-1] = self.X[typical], self.y[typical]

        def weighted(span: slice) -> Array:
            block = self.block(span)
            block -= origin
            if self.weights is not None:
                block *= np.sqrt(self.weights[span, None])
            return block

        if len(blocks) == 1:
            triangle = _triangle(weighted(blocks[0]))
        elif (cholesky := _triangle_from_inner_products(weighted, blocks)) is not None:
            triangle = cholesky
        else:
            triangle = streamed_triangle(weighted, blocks, at_once=16)
        triangle[0] += triangle[0, 0] * origin
        return triangle


def _triangle_from_inner_products(block_at: Callable[[slice], Array], blocks: list[slice]) -> Array | None:
    """The Cholesky factor of the inner products, which is many times quicker than QR, where it is as good."""

    def inner_products(span: slice) -> Array:
        block = block_at(span)
        with np.errstate(over="ignore", invalid="ignore"):
            return block.T @ block

    triangle, failed = lapack.dpotrf(thread_sum(inner_products, blocks))
    if failed or not np.isfinite(triangle).all():
        return None
    inverse = lapack.dtrtri(triangle / _lengths(triangle))[0]
    return triangle if _lengths(inverse).max() < _WELL_CONDITIONED else None


def _refined(
    rows: _Rows, start: Array, transform: Array, condition: float, rounding: Array | None
) -> tuple[Array, float]:
    """Newton's method on the sum of squares, whose gradient Aᵀ W (y − A b) is found in double-double."""
    combination = np.append(-start, 1.0)
    correction = np.zeros_like(combination)  # Kept apart from the start, so that b has extra digits too.

    def gradient_and_squares(span: slice) -> tuple[Array, Array, float]:
        block = rows.block(span)
        lost = np.zeros_like(block)
        if rounding is not None:
            lost[:, rows.intercept : -1] = rounding[span]
        high, low = exact_product(block, combination)
        residuals, tails = precise_sum(high, low + lost * combination - block * correction, axis=1)
        weights = np.ones(1) if rows.weights is None else rows.weights[span]
        pull, pull_tails = exact_product(residuals, weights)
        high, low = exact_product(block, pull[:, None])
        low += block * (pull_tails + tails * weights)[:, None] + lost * pull[:, None]
        return *precise_sum(high, low, axis=0), float(pull @ residuals)

    for _ in range(_MOST_REFINEMENTS):
        highs, lows, squares = zip(*thread_map(gradient_and_squares, row_blocks(rows.X)), strict=True)
        in_basis = precise_sum(np.array(highs), np.array(lows), axis=0)[0][:-1] @ transform
        correction[:-1] += transform @ in_basis
        residual_sum = max(float(sum(squares) - in_basis @ in_basis), 0.0)
        # A step leaves `condition` roundings of itself undone. Stop once that is below one rounding of b.
        if (condition * _lengths(in_basis) * _lengths(transform.T) <= np.abs(start + correction[:-1])).all():
            break
    return start + correction[:-1], residual_sum


def _lengths(columns: Array) -> Array:
    return np.hypot.reduce(columns, axis=0, initial=0.0)


def _triangle(matrix: Array) -> Array:
    """R of `matrix = QR`: the same inner products between columns, in at most as many rows as columns."""
    if not matrix.size:
        return np.zeros((0, matrix.shape[1]))
    packed = interruptibly(lapack.dgeqrf, matrix)[0][: matrix.shape[1]]
    index = np.arange(matrix.shape[1])
    return packed * (index[: len(packed), None] <= index)


def _basis(triangle: Array) -> tuple[ColumnBasis, Array]:
    """The basis, and as rows its vectors, which are orthonormal however ill-conditioned the triangle is."""
    width = triangle.shape[1]
    sizes = _lengths(triangle)
    sizes[sizes == 0] = 1.0
    unit = triangle[:width] / sizes
    height = len(unit)
    if 0 < height == width:
        inverse, singular = lapack.dtrtri(unit)
        if not singular and np.abs(inverse).sum(axis=0).max() < 1 / _ROUNDING:
            signs = np.sign(unit.diagonal())
            return ColumnBasis(inverse * signs / sizes[:, None], ()), np.diag(signs)
    # Each row holds an orthonormal vector, then the combination of columns that makes it.
    found, rank, dependent = np.empty((height, height + width)), 0, []
    for position, candidate in enumerate(np.hstack([unit.T, np.eye(width)])):
        for _ in range(2):  # The second pass removes what rounding left of the first.
            candidate -= (found[:rank, :height] @ candidate[:height]) @ found[:rank]
        length = np.linalg.norm(candidate[:height])
        if length > _ROUNDING * np.abs(candidate[height:]).sum():
            found[rank] = candidate / length
            rank += 1
        else:
            dependent.append(position)
    return ColumnBasis(found[:rank, height:].T / sizes[:, None], tuple(dependent)), found[:rank, :height]
