"""The kernel contract.

In a fit, a kernel passes through three states. As the user wrote it, its parameters are numbers, `Learn` or left out.
`bind` gives a copy for one table, whose columns are positions and whose parameters are all numbers. `guess` moves
that copy to its starting values, and says which parameters are learned.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from html import escape
from numbers import Real
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from mercer.engine.backend import using
from mercer.engine.gram import Gram, Pullback
from mercer.engine.pairs import Pairs, as_precision
from mercer.inputs import Array, Schema, as_draw_count, as_points, as_seed, as_targets, on_host, one_each
from mercer.kernels.given import Learn
from mercer.kernels.parameters import Clues, Free
from mercer.kernels.spectra import Spectrum
from mercer.kernels.transforms import fourier_coefficients
from mercer.objects import is_table

if TYPE_CHECKING:
    from mercer.kernels.leaf import Leaf

SUITED = {
    "numbers": "a kernel such as RBF()",
    "dates": "a kernel such as RBF()",
    "text": "Categorical() or Substring()",
    "words": "Substring() or Subsequence()",
    "arrays": "MeanEmbedding(), ChiSquared() or Patch()",
}


@dataclass(frozen=True)
class Term:
    """One term of a kernel: ⟨φ(x), φ(y)⟩ times radial kernels. Fast products work on terms."""

    features: Callable[[Array], Array] | None = None
    radials: tuple[Any, ...] = ()


class Kernel(ABC):
    """A positive definite function of two points.

    Solvers work with a *bound* kernel, whose parameters are all numbers and whose columns are known. It embeds
    points once, and then gives values and pullbacks on batches of pairs. The rest are optional capabilities.
    """

    __array_ufunc__ = None  # so that a NumPy number times a kernel reaches __rmul__

    def __call__(self, X: Any, Y: Any = None) -> Array:
        """The matrix k(Xᵢ, Yⱼ). Parameters that were left out are 1."""
        return self._gram(X, Y).dense()

    def diag(self, X: Any) -> Array:
        """The values k(Xᵢ, Xᵢ)."""
        return self._gram(X, None).diagonal()

    def matvec(self, X: Any, Y: Any, v: Any, *, dtype: type = np.float64, backend: str = "cpu") -> Array:
        """`k(X, Y) @ v` without storing the matrix. `dtype=np.float32` is faster, and good to about six digits."""
        if dtype not in (np.float32, np.float64):
            raise ValueError(f"dtype must be np.float64 or np.float32, not {dtype!r}.")
        with using(backend):
            gram = self._gram(on_host(X), on_host(Y))
            if dtype == np.float32 and gram.kernel.portable:
                gram = Gram(gram.kernel, as_precision(gram.left, dtype), as_precision(gram.right, dtype))
            return gram @ as_targets(on_host(v), gram.shape[1], "v", "Y")

    def variogram(self, lags: Any) -> Array:
        """γ(h) = ½ Var(f(x + h) − f(x)), at distances, or at rows of lags with an entry for each column."""
        points, schema = _as_rows(lags)
        bound = self.bind(schema, points[:0])
        bound.require_variogram()
        return bound.semivariance(np.zeros(schema.width), points)

    def spectral_density(self, frequencies: Any) -> Array:
        """The S with k(d) = ∫ cos(ω·d) S(ω) dω, at rows of angular frequencies ω, over the columns that k acts on."""
        points, schema = _as_rows(frequencies)
        spectrum = self.bind(schema, points[:0]).require_spectrum()
        if not (spectrum.continuous and spectrum.columns):
            raise ValueError(
                f"{self} has no spectral density: its spectrum has mass on single frequencies or axes, as constant, "
                "periodic and additive kernels do. Use sample_frequencies or fourier_coefficients."
            )
        return spectrum.density(points)

    def fourier_coefficients(self, interval: Any, n: int = 64) -> Array:
        """The first n of the aⱼ with k(d) = Σ aⱼ cos(2πj d / L) for |d| ≤ L/2, where L is the interval's length.

        None is negative if and only if that piece of k, repeated with period L, is a kernel.
        """
        return fourier_coefficients(self, interval, n)

    def sample_frequencies(self, n: int, width: int = 1, *, quasi: bool = True, random_state: Any = 0) -> Array:
        """n angular frequencies ω for `width` columns, such that the mean of cos(ω·d) tends to k(d) / k(0)."""
        bound = self.bind(Schema.numeric(width), np.empty((0, width)))
        return bound.require_spectrum().draw(as_draw_count(n), width, as_seed(random_state), quasi)

    def _gram(self, X: Any, Y: Any) -> Gram:
        left, schema = read_points(X, self)
        right = None if Y is None else as_points(Y, schema, "the kernel")[0]
        return self.bind(schema, left if right is None else right).gram(left, right)

    def __add__(self, other: "Kernel") -> "Kernel":
        from mercer.kernels.algebra import Sum

        return Sum(self, other) if isinstance(other, Kernel) else NotImplemented

    def __mul__(self, other: "Kernel | float | Learn") -> "Kernel":
        from mercer.kernels.algebra import Product

        return Product(self, other) if isinstance(other, Kernel) else self.__rmul__(other)

    def __rmul__(self, scale: float | Learn) -> "Kernel":
        from mercer.kernels.features.dot_product import Constant

        return Constant(variance=scale) * self if isinstance(scale, Real | Learn) else NotImplemented

    def __pow__(self, exponent: int) -> "Kernel":
        from mercer.kernels.algebra import Power

        return Power(self, exponent)

    def __eq__(self, other: object) -> bool:
        return type(other) is type(self) and repr(other) == repr(self)

    def __repr__(self) -> str:
        return self.expression()

    def _repr_html_(self) -> str:
        """In a notebook: a line for each term, and what each kind of kernel in it is."""
        kinds = {
            type(leaf).__name__: (leaf.__doc__ or "").partition("\n")[0].replace("`", "") for leaf in self.leaves()
        }
        notes = "".join(
            f"<div><code>{escape(name)}</code>: {escape(line)}</div>" for name, line in kinds.items() if line
        )
        terms = escape(self.expression(4)).replace(" + ", "\n+ ")
        return f"<pre>{terms}</pre><small>{notes}</small>"

    def __sklearn_clone__(self) -> Self:
        return self.map_leaves(lambda leaf: replace(leaf))

    def set_params(self, **params: Any) -> Self:
        """Change parameters in place, as scikit-learn's searches do."""
        for key, value in params.items():
            name, _, rest = key.partition("__")
            own = self.get_params(deep=False)
            if name not in own:
                raise ValueError(f"{type(self).__name__} has no parameter {name!r}. It has {', '.join(own)}.")
            if rest:
                own[name].set_params(**{rest: value})
            else:
                vars(self).update(vars(self.from_params(own | {name: value})))
        return self

    @classmethod
    def from_params(cls, params: dict[str, Any]) -> Self:
        """The inverse of `get_params(deep=False)`."""
        return cls(**params)

    @abstractmethod
    def get_params(self, deep: bool = True) -> dict[str, Any]: ...

    @abstractmethod
    def expression(self, digits: int | None = None) -> str:
        """Python text that evaluates to this kernel."""

    @abstractmethod
    def leaves(self) -> Iterator["Leaf"]: ...

    @abstractmethod
    def map_leaves(self, change: Callable[["Leaf"], "Leaf"]) -> Self: ...

    def map_readers(self, change: Callable[["Leaf"], Any]) -> Self:
        """As `map_leaves`, for the leaves that read the data's own columns and not some map's results."""
        return self.map_leaves(change)

    def afresh(self) -> Self:
        """The kernel for one fit, which may remember what it computes from one binding to the next."""
        return self

    def bind(self, schema: Schema, X: Array) -> Self:
        """A copy for points with these columns, which measures from the middle of X so that offsets cost nothing."""
        bound = self.bound_to(schema, X)
        if schema.objects:
            bound._require_no_column_lost(schema)
        return bound

    def bound_to(self, schema: Schema, X: Array) -> Self:
        """`bind`, for a part of a kernel."""
        return self.map_leaves(lambda leaf: leaf.bound_to(schema, X))

    def _require_no_column_lost(self, schema: Schema) -> None:
        """A leaf without `columns` passes over the kinds that it cannot take, which another must then take."""
        lost = [at for at in range(schema.width) if at not in self.used_columns()]
        if lost and any(leaf.columns is None and leaf.used_columns() for leaf in self.leaves()):
            raise ValueError(
                f"No part of the kernel acts on column {schema.label(lost[0])!r}, which holds {schema.kind(lost[0])}. "
                f"Multiply by or add {SUITED[schema.kind(lost[0])]}, or leave the column out with columns=."
            )

    def gram(self, X: Array, Y: Array | None = None) -> Gram:
        return Gram(self, self.embed(X), None if Y is None else self.embed(Y))

    @abstractmethod
    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        """This bound kernel at its first guesses, and the parameters to learn, in the order of its pullback.

        `amplitude` is the variance to aim for, or `None` if an overall variance that was left out stays 1.
        """

    @abstractmethod
    def embed(self, X: Array) -> Any:
        """The points in the form that this kernel computes on."""

    @abstractmethod
    def values(self, pairs: Pairs) -> Array:
        """k on each pair, in a new array."""

    @abstractmethod
    def linearize(self, pairs: Pairs) -> tuple[Array, Pullback]:
        """The values, which the caller must leave alone, and their pullback."""

    @abstractmethod
    def locate(self, X: Array) -> Array:
        """Coordinates in which near points are strongly correlated."""

    def terms(self) -> list[Term] | None:
        """The kernel as a sum of terms, if it is one."""
        return None

    def spectrum(self) -> Spectrum | None:
        """The measure of Bochner's theorem, if the kernel is stationary and knows it."""
        return None

    def require_spectrum(self) -> Spectrum:
        if (spectrum := self.spectrum()) is None:
            raise ValueError(
                f"{self.expression(4)} has no spectrum: only stationary kernels on numbers do. Use NystroemFeatures."
            )
        return spectrum

    def smoothness(self, column: int) -> float:
        """How many derivatives in a column the process is known to have, which are the bounded ones in its RKHS.

        A half means that it has none, but that a sum of kernels, such as a fit, has a slope all the same.
        """
        return min((leaf.derivative_order for leaf in self.leaves() if column in leaf.used_columns()), default=np.inf)

    def tangents(self, X: Array, directions: Array) -> Any:
        """The derivative of `embed(X)` as each point moves along its row of `directions`."""
        raise TypeError(f"{type(self).__name__} has no derivatives in its inputs.")

    def input_derivative(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        """k, differentiated along the tangent of its left point, its right point, both or neither, in a new array.

        `tangents` pairs up the points' tangents as `pairs` does the points.
        """
        raise TypeError(f"{type(self).__name__} has no derivatives in its inputs.")

    @property
    def stationary(self) -> bool:
        """Whether k depends on the difference of its points alone."""
        return all(leaf.stationary for leaf in self.leaves())

    @property
    def portable(self) -> bool:
        """Whether values and pullbacks need only the batch's operations and NumPy's ufuncs, and so run on a GPU."""
        return False

    @property
    def has_variogram(self) -> bool:
        """Whether the variance of an increment depends on its step alone."""
        return self.stationary

    def require_variogram(self) -> None:
        if not self.has_variogram:
            raise ValueError(f"{self} has no variogram: only stationary kernels, PowerVariogram and their sums do.")

    def semivariance(self, start: Array, X: Array) -> Array:
        """½ Var(f(x) − f(start)) at each point."""
        across = self.gram(X, start[None]).dense()[:, 0]
        return (self.gram(X).diagonal() + self.gram(start[None]).diagonal()) / 2 - across

    @property
    def takes_any_row(self) -> bool:
        """Whether it may be evaluated at made-up points, as a user's own function may not."""
        return True

    def doubts(self, X: Array) -> list[str]:
        """What is absurd about its given parameters for these points."""
        return [doubt for leaf in self.leaves() if (doubt := leaf.doubt(X))]

    def check_rows(self, X: Array, schema: Schema) -> None:  # noqa: B027
        """Refuse by its row any point that the kernel cannot take, while X is still in the user's order."""

    @abstractmethod
    def used_columns(self) -> list[int]: ...

    @abstractmethod
    def discrete_columns(self) -> list[int]:
        """Those whose values are labels or codes, with nothing between them."""

    def unresolved_variance(self) -> float:
        """What a truncated kernel leaves out of the process that it stands for, as detail too fine for its terms."""
        return 0.0

    def mean_variance(self, X: Array) -> float:
        return float(self.gram(X[:: len(X) // 256 + 1]).diagonal().mean())


def _as_rows(values: Any) -> tuple[Array, Schema]:
    return as_points(np.reshape(values, (-1, 1)) if np.ndim(values) < 2 else values)


def read_points(X: Any, kernel: Any) -> tuple[Array, Schema]:
    """The points of a fit, which may be objects. Under a kernel that takes nothing else, each entry of X is one."""
    kernels = [one for one in (kernel if isinstance(kernel, list) else [kernel]) if isinstance(one, Kernel)]
    whole = any(leaf.columns is None and "numbers" not in leaf.takes for one in kernels for leaf in one.leaves())
    points, schema = as_points(one_each(X) if whole and not is_table(X) else X, objects=True)
    if isinstance(kernel, Kernel):
        kernel.check_rows(points, schema)
    return points, schema
