"""The reproducing kernel Hilbert space of a kernel."""

from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy.linalg import cho_solve, solve_triangular

from mercer.domains.base import on_line
from mercer.engine.memory import require_memory
from mercer.engine.threads import spans
from mercer.inputs import Array, Schema, as_targets
from mercer.kernels import Kernel
from mercer.kernels.base import read_points
from mercer.linalg.cholesky import Cholesky, semidefinite_root
from mercer.spaces.base import Space
from mercer.spaces.functionals import Evaluation, Functional
from mercer.spaces.functions import Expansion, Function, combine, stack

_MOST_NODES = 12_000  # of one factorisation by LAPACK


class RKHS(Space):
    """The space in which ⟨f, k(·, x)⟩ = f(x). Parameters that the kernel leaves out are 1.

    Its members are kernel expansions, such as a fitted model's `function_` in `RKHS(model.kernel_)`.
    """

    def __init__(self, kernel: Kernel) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(f"RKHS needs a kernel, such as mercer.kernels.RBF(), not {kernel!r}.")
        self.kernel = kernel

    def __repr__(self) -> str:
        return f"RKHS({self.kernel})"

    def function(self, X: Any, weights: Any) -> Expansion:
        """Σⱼ weightsⱼ k(·, Xⱼ)."""
        points, schema = read_points(on_line(X), self.kernel)
        weights = as_targets(np.atleast_1d(weights), len(points), "weights")
        return Expansion(self.kernel.bind(schema, points), schema, points, weights)

    def section(self, x: Any) -> Expansion:
        """k(·, x), for a number or one row."""
        return self.representer(Evaluation(x))

    def representer(self, functional: Functional) -> Expansion:
        """The function r with L(f) = ⟨f, r⟩ for every f. Several functionals give one target each."""
        schema, anchor = functional.anchor()
        kernel = self.kernel.bind(schema, anchor)
        atoms = functional.atoms(kernel, schema)
        weights = atoms.matrix.T.toarray()
        weights = weights[:, 0] if len(atoms) == 1 else weights
        return Expansion(kernel, schema, atoms.points, weights, directions=atoms.directions)

    def interpolate(self, X: Any, y: Any) -> Expansion:
        """The function of least norm that takes the values y at X."""
        points, schema = read_points(on_line(X), self.kernel)
        targets = as_targets(y, len(points))
        kernel, kept, triangle = self._factorised(points, schema)
        s = Expansion(kernel, schema, points[kept], cho_solve((triangle.T, False), targets[kept], check_finite=False))
        if (miss := np.abs(s.at(points) - targets).max()) > 1e-4 * np.abs(targets).max():
            raise ValueError(
                f"No function in {self!r} takes these values to working precision: the best misses by {miss:.3g}. "
                "Use a shorter length scale or a rougher kernel, or KernelRidge if the values are noisy."
            )
        return s

    def power_function(self, X: Any) -> Function:
        """The P with |f(x) − s(x)| ≤ ‖f‖ P(x), where s interpolates f at X: the distance from k(·, x) to their span."""
        points, schema = read_points(on_line(X), self.kernel)
        kernel, kept, triangle = self._factorised(points, schema)

        def some(new: Array) -> Array:
            cross = kernel.gram(new, points[kept])
            explained = np.sum(solve_triangular(triangle, cross.dense().T, lower=True, check_finite=False) ** 2, axis=0)
            return np.sqrt(np.maximum(cross.diagonal() - explained, 0.0))

        return Function(lambda new: np.concatenate([[], *(some(new[rows]) for rows in spans(len(new), 1024))]), schema)

    def inner(self, f: Expansion, g: Expansion) -> Any:
        return self._member(f).inner(self._member(g))

    def norm(self, f: Expansion) -> Any:
        return self._member(f).norm()

    def combine(self, scales: Any, vectors: Sequence[Expansion]) -> Expansion:
        return combine(scales, [self._member(f) for f in vectors])

    def images(self, vectors: Sequence[Expansion]) -> Array:
        together = stack([self._member(f) for f in vectors])
        if together.weights.shape[1] != len(vectors):
            raise ValueError(f"This takes single functions of {self!r}, but one has several targets. Pick one: f[0].")
        gram = together.weights.T @ (together.gram(together.points, together.directions) @ together.weights)
        sizes = np.sqrt(np.maximum(gram.diagonal(), 0.0))
        unit = np.where(sizes > 0, sizes, np.inf)
        return semidefinite_root(gram / np.outer(unit, unit))[0].T * sizes

    def _member(self, f: Any) -> Expansion:
        if not isinstance(f, Expansion):
            raise TypeError(
                f"{self!r} holds kernel expansions, and {f!r} is known only by its values. Make one with "
                "interpolate(X, f(X)), or use Lp(domain)."
            )
        try:
            same = f.kernel == self.kernel.bind(f.schema, f.points)
        except ValueError:  # this space's kernel does not even fit the function's columns
            same = False
        if not same:
            raise ValueError(f"Cannot mix spaces: {f!r} is no member of {self!r}. For a fit, use RKHS(model.kernel_).")
        return f

    def _factorised(self, points: Array, schema: Schema) -> tuple[Kernel, Array, Array]:
        """The bound kernel, the points that the others do not explain to rounding, and their lower factor."""
        way_out = "Use GPRegressor(kernel, noise=0), whose sd is the power function."
        if not 0 < len(points) <= _MOST_NODES:
            raise ValueError(f"This takes 1 to {_MOST_NODES:,} points, not {len(points):,}. {way_out}")
        require_memory(32 * len(points) ** 2, f"Interpolating at {len(points):,} points", way_out)
        kernel = self.kernel.bind(schema, points)
        with suppress(np.linalg.LinAlgError):  # pivoting is several times slower, and rough kernels do without
            Cholesky(root := kernel.gram(points).dense(lower=True))
            if root.diagonal().min() > 1e-4 * root.diagonal().max():
                return kernel, np.arange(len(points)), root
        root, kept = semidefinite_root(kernel.gram(points).dense())
        return kernel, kept, root[kept]
