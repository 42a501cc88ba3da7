"""The finite-element solution of (1 − ∇·H∇)^(α/2) u = W, as a prior on its values at a mesh's vertices.

With the lumped masses C and L = C + the stiffness, the covariance is (C⁻¹L)^−α C⁻¹ (Lindgren, Rue and Lindström
2011). A fractional part of α is approximated by a sum of simple fractions, each of which is an independent field
with a sparse precision (Bolin, Simas and Xiong 2024).
"""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache, cached_property
from math import gamma
from typing import ClassVar, Self

import numpy as np
from scipy import sparse
from scipy.optimize import least_squares

from mercer.domains.meshes import Mesh
from mercer.domains.ordering import dissected
from mercer.engine.memory import cache_budget
from mercer.engine.threads import spans
from mercer.inputs import Array
from mercer.kernels.weights import Slope, WeightPrior
from mercer.linalg.sparse import block_diagonal, ones_like
from mercer.linalg.sparse_cholesky import Elimination, SparseCholesky

_FEW_POINTS = 8
_FLOATS_AT_ONCE = 1 << 24


@dataclass(frozen=True)
class Fraction:
    """weight · λ^−power / (λ + shift), for the eigenvalues λ ≥ 1 of C⁻¹L. A power of −1 with no shift is a constant."""

    weight: float
    power: int
    shift: float = 0.0


@cache
def fractions(alpha: float, poles: int) -> tuple[Fraction, ...]:
    """Terms that add up to λ^−α. The fit is of the relative error, with most weight where most of the variance is."""
    whole, part = divmod(round(alpha, 9), 1)
    if not part:
        return (Fraction(1.0, int(whole) - 1),)
    at = np.geomspace(1, 10.0 ** (2 + poles), 200)

    def errors(logs: Array) -> Array:
        weights, shifts, constant = np.split(np.exp(logs), [poles, 2 * poles])
        return ((constant + np.sum(weights / (at[:, None] + shifts), axis=1)) * at**part - 1) * at**-0.3

    shifts = np.linspace(0, np.log(at[-1]), poles + 1)[:-1]
    start = np.concatenate([(1 - part) * shifts, shifts, [-part * np.log(at[-1])]])
    found = np.exp(least_squares(errors, start, bounds=(-30, 30)).x)
    simple = (Fraction(found[at], int(whole), found[poles + at]) for at in range(poles))
    return *simple, Fraction(found[-1], int(whole) - 1)


@dataclass(frozen=True, eq=False)
class Elements:
    """What a mesh contributes, whatever the parameters."""

    mesh: Mesh
    stretch: Array
    """The relative length scale on each face. It acts as a change of metric, which keeps the variance."""
    _stiffness: dict[bytes, sparse.csr_array] = field(default_factory=dict)

    @cached_property
    def masses(self) -> Array:
        return self.mesh.masses(self.stretch**-self.mesh.dimension)

    def stiffness(self, tensor: Array) -> sparse.csr_array:
        """For any symmetric H, from a few matrices that are assembled once."""
        unit = np.eye(len(tensor))
        parts = [(tensor[0, 0], unit)]
        if len(tensor) == 2:
            parts += [(tensor[1, 1] - tensor[0, 0], np.diag([0.0, 1.0])), (tensor[0, 1], 1 - unit)]
        return sum(size * self._assembled(shape) for size, shape in parts if size or shape is unit)

    def _assembled(self, tensor: Array) -> sparse.csr_array:
        if (key := tensor.tobytes()) not in self._stiffness:
            self._stiffness[key] = self.mesh.stiffness(tensor, self.stretch ** (2 - self.mesh.dimension))
        return self._stiffness[key]

    @cached_property
    def pattern(self) -> sparse.csr_array:
        corners = self.mesh.hat_functions(self.mesh.faces, np.ones(self.mesh.faces.shape))
        return ones_like((corners.T @ corners).tocsr())

    @cached_property
    def plan(self) -> Elimination:
        return dissected(self.pattern)


@dataclass(frozen=True, eq=False)
class Elliptic:
    """The operator L for one H, with its factorisations."""

    elements: Elements
    tensor: Array
    _factors: dict[float, SparseCholesky] = field(default_factory=dict)

    @cached_property
    def matrix(self) -> sparse.csr_array:
        return self.elements.stiffness(self.tensor) + sparse.diags_array(self.elements.masses)

    def shifted(self, shift: float) -> sparse.csr_array:
        return self.matrix + sparse.diags_array(shift * self.elements.masses) if shift else self.matrix

    def factor(self, shift: float = 0.0) -> SparseCholesky:
        if shift not in self._factors:
            self._factors[shift] = SparseCholesky(self.elements.plan, self.shifted(shift))
        return self._factors[shift]


@dataclass(frozen=True, eq=False)
class Whittle(WeightPrior):
    """The weights are the vertex values of each fraction's field in turn.

    Only L and its shifts are factorised for the prior: they are sparser and far better conditioned than Q.
    """

    operator: Elliptic
    alpha: float
    poles: int
    variance: float
    hats: Callable[[Array], sparse.csr_array]
    moves: list[Array | None]
    """For each coordinate of the pullback, the derivative of H, or `None` if it is the log of the variance."""
    _solved: dict[bytes, Array] = field(default_factory=dict, init=False)
    _moved: dict[bytes, Self] = field(default_factory=dict, init=False)

    sparse_basis: ClassVar[bool] = True

    @property
    def _fractions(self) -> tuple[Fraction, ...]:
        return fractions(self.alpha, self.poles)

    @property
    def _masses(self) -> Array:
        return self.operator.elements.masses

    @cached_property
    def _scale(self) -> float:
        """Gives the field `variance` far from any boundary."""
        tensor, half = self.operator.tensor, len(self.operator.tensor) / 2
        spread = gamma(self.alpha) / gamma(self.alpha - half) * (4 * np.pi) ** half * np.sqrt(np.linalg.det(tensor))
        return self.variance * spread

    @property
    def size(self) -> int:
        return len(self._masses) * len(self._fractions)

    def basis(self, X: Array) -> sparse.csr_array:
        return self._repeated(self.hats(X))

    def _repeated(self, hats: sparse.csr_array) -> sparse.csr_array:
        return sparse.hstack([hats] * len(self._fractions), format="csr")

    def _shifts(self, term: Fraction) -> list[float]:
        """The shifts of the matrices whose product, with C⁻¹ between them, is a fraction's precision."""
        return [term.shift] * (term.power >= 0) + [0.0] * term.power

    def _product(self, matrices: list[sparse.csr_array]) -> sparse.csr_array:
        product = matrices[0] if matrices else sparse.diags_array(self._masses, format="csr")
        for matrix in matrices[1:]:
            product = product @ sparse.diags_array(1 / self._masses, format="csr") @ matrix
        return product

    def _joined(self, blocks: list[sparse.csr_array]) -> sparse.csr_array:
        return block_diagonal(
            [one / (self._scale * term.weight) for one, term in zip(blocks, self._fractions, strict=True)]
        )

    @cached_property
    def precision(self) -> sparse.csr_array:
        chains = ([self.operator.shifted(shift) for shift in self._shifts(term)] for term in self._fractions)
        return self._joined([self._product(chain) for chain in chains])

    @property
    def pattern(self) -> sparse.csr_array:
        near = self.operator.elements.pattern
        return ones_like(self._joined([self._product([near] * (term.power + 1)) for term in self._fractions]))

    @cached_property
    def log_determinant(self) -> float:
        masses = np.log(self._masses).sum()
        return sum(
            sum(self.operator.factor(shift).log_determinant for shift in self._shifts(term))
            - term.power * masses
            - len(self._masses) * np.log(self._scale * term.weight)
            for term in self._fractions
        )

    def slopes(self) -> list[Slope]:
        shifts = [shift for term in self._fractions for shift in self._shifts(term)]
        near, inverse = (
            self.operator.elements.pattern,
            cache(lambda shift: self.operator.factor(shift).inverse_on(near)),
        )

        def slope(move: Array) -> Slope:
            change, blocks = self.operator.elements.stiffness(move), []
            for term in self._fractions:
                chain = [self.operator.shifted(shift) for shift in self._shifts(term)]
                each = (self._product([*chain[:at], change, *chain[at + 1 :]]) for at in range(len(chain)))
                blocks.append(sum(each, sparse.csr_array(change.shape)))
            growth = np.trace(np.linalg.solve(self.operator.tensor, move)) / 2  # of the log of the scale
            trace = sum((inverse(shift) * change).sum() for shift in shifts)
            return Slope(self._joined(blocks) - growth * self.precision, trace - growth * self.size)

        return [self.scale_slope() if move is None else slope(move) for move in self.moves]

    def covary(self, vectors: Array) -> Array:
        blocks = np.split(vectors, len(self._fractions))
        return np.vstack([self._covary(term, block) for term, block in zip(self._fractions, blocks, strict=True)])

    def _covary(self, term: Fraction, vectors: Array) -> Array:
        return self._smoothed(self._shifts(term), vectors * (self._scale * term.weight / self._masses[:, None]))

    def _smoothed(self, shifts: list[float], values: Array) -> Array:
        for shift in shifts:
            values = self.operator.factor(shift).solve(self._masses[:, None] * values)
        return values

    def vertex_product(self, vectors: Array) -> Array:
        """The covariance of the whole field's vertex values, times a matrix."""
        return sum(self._covary(term, vectors) for term in self._fractions)  # type: ignore[return-value]

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        """Columns of vertex values. A solve with L squares the covariance's factor, and so stands for two powers."""
        total = np.zeros((len(self._masses), count))
        for term in self._fractions:
            shifts, white = self._shifts(term), rng.standard_normal(total.shape)
            if len(shifts) % 2:
                rough = self.operator.factor(shifts.pop(0)).colour(white)
            elif term.shift:  # 1 / (λ (λ + s)) = (1 + s/λ) / (λ + s)²
                other = self.operator.factor().colour(np.sqrt(term.shift) * rng.standard_normal(total.shape))
                rough = white / np.sqrt(self._masses)[:, None] + other
            else:
                rough = white / np.sqrt(self._masses)[:, None]
            total += np.sqrt(self._scale * term.weight) * self._smoothed(shifts[::2], rough)
        return total

    def moved(self, change: Array) -> Self:
        """With H + change, for differences. It is kept, with its solves, as every tile asks for the same ones."""
        operator = Elliptic(self.operator.elements, self.operator.tensor + change)
        return self._moved.setdefault(change.tobytes(), replace(self, operator=operator))

    def covariances(self, left: sparse.csr_array, right: sparse.csr_array) -> Array:
        """Between two sets of points, given as hat functions. Tiles share sides, so solves are kept for a while."""
        if left.shape[0] < right.shape[0]:
            return self.covariances(right, left).T
        pieces = spans(right.shape[0], _FLOATS_AT_ONCE // len(self._masses) + 1)
        return np.hstack([np.empty((left.shape[0], 0)), *(left @ self._columns(right[span]) for span in pieces)])

    def _columns(self, hats: sparse.csr_array) -> Array:
        if (columns := self._solved.get(key := hats.indices.tobytes() + hats.data.tobytes())) is None:
            columns = self.vertex_product(hats.T.toarray())
            if sum(kept.nbytes for kept in list(self._solved.values())) < cache_budget() / 8:
                self._solved[key] = columns
        return columns

    def variances(self, hats: sparse.csr_array) -> Array:
        if hats.shape[0] <= _FEW_POINTS:
            return self.covariances(hats, hats).diagonal().copy()
        return np.sum([factor.inverse_forms(hats) for factor in self._precision_factors], axis=0)

    @cached_property
    def _precision_factors(self) -> list[SparseCholesky]:
        pattern, near = self.pattern, self.operator.elements.pattern
        blocks = spans(self.size, len(self._masses))
        return [SparseCholesky(dissected(pattern[at, at] + near), self.precision[at, at]) for at in blocks]
