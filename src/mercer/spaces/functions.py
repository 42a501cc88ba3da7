"""Functions as objects: they can be called, added, scaled, differentiated and integrated."""

from collections.abc import Sequence
from contextlib import suppress
from numbers import Number, Real
from typing import Any

import numpy as np

from mercer.domains import Box, as_domain
from mercer.domains.base import Rule, as_columns, column_order, describe_columns
from mercer.engine.gram import Gram
from mercer.inputs import Array, Schema
from mercer.kernels import Kernel
from mercer.objects import is_sequence
from mercer.spaces.derivatives import derivative_gram, radial_gradient, require_smooth
from mercer.spaces.differences import differences, settled_differences, step_along

_MOST_EXACT_PAIRS = 2e9  # of an inner product, where a function has a faster route


class Function:
    """A function of points with the columns `schema`. On a line it also takes a number or a flat sequence."""

    __array_ufunc__ = None  # so that a NumPy number times a function reaches __rmul__

    def __init__(self, rule: Rule, schema: Schema) -> None:
        self._rule, self.schema = rule, schema

    def __repr__(self) -> str:
        return f"a function of {describe_columns(self.schema)}"

    def __call__(self, X: Any) -> Any:
        values = self.at(as_columns(X, self.schema)[0])
        return values if is_sequence(X) or np.ndim(X) else values[0]

    def at(self, X: Array) -> Array:
        """The values at points that are already a float array."""
        return self._rule(X)

    def gradient(self, X: Any) -> Array:
        """The partial derivatives, as (points, columns), and then targets if there are several."""
        points = as_columns(X, self.schema)[0]
        return np.stack([self.slope_at(points, column) for column in range(self.schema.width)], axis=1)

    def slope_at(self, X: Array, column: int) -> Array:
        """One partial derivative. A function that is known only by its values gets it from differences."""
        return settled_differences(self.at, X, column)

    def integral(self, domain: Any) -> Any:
        """∫ f over a domain, or its expectation under a distribution or samples."""
        domain = as_domain(domain)
        return domain.integrate(as_function(self, domain.schema, repr(domain)).at)

    def __add__(self, other: Any) -> Any:
        return self._combined([1.0, 1.0], [self, other])

    def __sub__(self, other: Any) -> Any:
        return self._combined([1.0, -1.0], [self, other])

    def __rsub__(self, other: Any) -> Any:
        return self._combined([-1.0, 1.0], [self, other])

    def __mul__(self, scale: Any) -> Any:
        """By a number, or point by point by a function. Such a product is known only by its values."""
        if not callable(scale):
            return self._combined([scale], [self]) if isinstance(scale, Number) else NotImplemented
        other = as_function(scale, self.schema, repr(self))
        return Function(lambda X: (self.at(X).T * other.at(X).T).T, self.schema)

    def __pow__(self, power: float) -> "Function":
        return Function(lambda X: self.at(X) ** power, self.schema)

    def __truediv__(self, scale: float) -> Any:
        return self * (1 / scale)

    def __neg__(self) -> Any:
        return self * -1.0

    __radd__, __rmul__ = __add__, __mul__

    def _combined(self, scales: Sequence[Any], functions: Sequence[Any]) -> "Function":
        parts = [as_function(f, self.schema, repr(self)).at for f in functions]
        return Function(sum_of_rules(scales, parts), self.schema)


class Expansion(Function):
    """f(x) = offset(x) + Σⱼ weightsⱼ k(x, pointsⱼ), a member of the kernel's RKHS but for the offset.

    Parameters
    ----------
    kernel : bound to `schema`, the columns that f takes.
    weights : (points,), or (points, targets) for several functions at once, of which `f[t]` is one.
    offset : a trend or intercept. It counts in values, gradients and integrals, but not in norms or inner products.
    evaluate : a faster route to the sum over the points, without the offset.
    directions : where a row is not zero, that term is the derivative of k(x, ·) along it.
    """

    def __init__(
        self,
        kernel: Kernel,
        schema: Schema,
        points: Array,
        weights: Array,
        offset: Rule | None = None,
        evaluate: Rule | None = None,
        directions: Array | None = None,
    ) -> None:
        self.kernel, self.schema, self.points, self.weights = kernel, schema.holding(points), points, weights
        self.offset, self.evaluate, self.directions = offset, evaluate, directions

    def __repr__(self) -> str:
        return f"a function of {describe_columns(self.schema)} in RKHS({self.kernel})"

    def __getitem__(self, target: Any) -> "Expansion":
        if self.weights.ndim == 1:
            raise TypeError("This is a single function, with no targets to choose from.")

        def chosen(rule: Rule | None) -> Rule | None:
            return rule and (lambda X: self._by_target(rule(X), len(X))[:, target])

        parts = self.weights[:, target], chosen(self.offset), chosen(self.evaluate), self.directions
        return Expansion(self.kernel, self.schema, self.points, *parts)

    def at(self, X: Array) -> Array:
        return self.sum_at(X) + self.offset_at(X)

    def sum_at(self, X: Array) -> Array:
        """The values without the offset, which are the inner products ⟨f, k(·, x)⟩."""
        if self.evaluate:
            return self._by_target(self.evaluate(X), len(X))
        return self.gram(X) @ self.weights

    def gram(self, X: Array, directions: Array | None = None) -> Gram:
        """Each term at each point, or its derivative there along that row of `directions`."""
        return derivative_gram(self.kernel, X, directions, self.points, self.directions)

    def gradient(self, X: Any) -> Array:
        points, columns = as_columns(X, self.schema)[0], range(self.schema.width)
        for column in columns:
            require_smooth(self.kernel, self.schema, column, 0.5)
        slopes = radial_gradient(self.kernel, points, self.points, self.weights) if self.directions is None else None
        if slopes is None:
            return super().gradient(X)
        for column in columns:
            slopes[:, column] += self._offset_slope(points, column)
        return slopes

    def slope_at(self, X: Array, column: int) -> Array:
        require_smooth(self.kernel, self.schema, column, 0.5)
        along = np.broadcast_to(np.eye(X.shape[1])[column], X.shape)
        return self.gram(X, along) @ self.weights + self._offset_slope(X, column)

    def _offset_slope(self, X: Array, column: int) -> Any:
        return differences(self.offset_at, X, column, step_along(self.points, column)) if self.offset else 0.0

    def integral(self, domain: Any) -> Any:
        exact = getattr(self.kernel, "box_integrals", None) if self.directions is None else None
        if exact and isinstance(domain, Box) and domain.schema.width == self.schema.width:
            order = column_order(domain.schema, self.schema)
            if order and (terms := exact(self.points, domain.lower[order], domain.upper[order])) is not None:
                offset = Function(self.offset_at, self.schema).integral(domain) if self.offset else 0.0
                return terms @ self.weights + offset
        return super().integral(domain)

    def inner(self, other: "Expansion") -> Any:
        """⟨f, g⟩ in the RKHS, with one number for each target."""
        require_same_space([self, other])
        large = len(self.points) * len(other.points) > _MOST_EXACT_PAIRS
        if large and other.evaluate and self.directions is None:
            values = other.sum_at(self.points)
        else:
            values = other.gram(self.points, self.directions) @ other.weights
        return np.sum(self.weights.T * values.T, axis=-1)

    def norm(self) -> Any:
        return np.sqrt(np.maximum(self.inner(self), 0.0))

    def _by_target(self, values: Array, rows: int) -> Array:
        """A rule's values in the shape of this function's, whether or not it kept an axis for the targets."""
        values = np.asarray(values)
        if values.ndim:
            values = values.reshape(rows, *(values.shape[1:] or (1,))[: self.weights.ndim - 1])
        return np.broadcast_to(values, (rows, *self.weights.shape[1:])).copy()

    def offset_at(self, X: Array) -> Any:
        return self._by_target(self.offset(X), len(X)) if self.offset else 0.0

    def _combined(self, scales: Sequence[Any], functions: Sequence[Any]) -> Function:
        terms = [self._constant(f) if isinstance(f, Real) else f for f in functions]
        if all(isinstance(f, Expansion) for f in terms) and np.isrealobj(scales):
            return combine(scales, terms)
        return super()._combined(scales, functions)

    def _constant(self, level: Any) -> "Expansion":
        return Expansion(self.kernel, self.schema, self.points[:0], self.weights[:0], lambda X: np.full(len(X), level))


def as_function(f: Any, schema: Schema, where: str) -> Function:
    """A function, a number or a plain callable, as a function of these columns, which belong to `where`.

    A plain callable is given a (points, columns) array, or a flat one on a line. One that takes only
    numbers, such as `math.sin` or `lambda x, y: x * y`, is called point by point.
    """
    if isinstance(f, Function):
        if (order := column_order(schema, f.schema)) is None:
            raise ValueError(f"Cannot mix {f!r} with {where}, whose columns are {describe_columns(schema)}.")
        return f if order == list(range(schema.width)) else Function(lambda X: f.at(X[:, order]), schema)
    if not callable(f) and not isinstance(f, Number):
        raise TypeError(f"Cannot mix a value of type {type(f).__name__} with {where}, which needs a function.")

    def rule(X: Array) -> Array:
        values = np.asarray(_called(f, X) if callable(f) else f)
        if values.dtype.kind in "US":
            raise ValueError(f"A function must give numbers, not text such as {str(values.flat[0])!r}.")
        values = values * 1.0
        if values.ndim and values.shape not in ((len(X),), (len(X), 1)):
            raise ValueError(f"A function must give one value for each of {len(X)} points, not shape {values.shape}.")
        values = np.broadcast_to(values.ravel(), len(X))
        if not (finite := np.isfinite(values)).all():
            raise ValueError(f"A function is {values[~finite][0]} at {X[~finite][0].tolist()}, and must be finite.")
        return values

    return Function(rule, schema)


def _called(f: Any, X: Array) -> Any:
    try:
        return f(X[:, 0] if X.shape[1] == 1 else X)
    except (TypeError, ValueError):
        with suppress(TypeError, ValueError):
            return [f(*row) for row in X]
        raise


def sum_of_rules(scales: Sequence[Any], rules: Sequence[Rule]) -> Rule:
    """Σ scaleᵢ ruleᵢ, where a rule without targets counts for every target."""
    return lambda X: np.transpose(sum(scale * rule(X).T for scale, rule in zip(scales, rules, strict=True)))


def require_same_space(functions: Sequence[Any]) -> None:
    if not isinstance(first := functions[0], Expansion):
        raise TypeError(f"This needs a kernel expansion, such as a model's function_, not {first!r}.")
    for other in functions[1:]:
        same = isinstance(other, Expansion) and (other.kernel is first.kernel or other.kernel == first.kernel)
        if not same or column_order(other.schema, first.schema) != list(range(other.schema.width)):
            raise ValueError(
                f"Cannot mix functions of different spaces: {first!r}, and {other!r}. Use one kernel for both, as in "
                "KernelRidge(first.kernel_), or compare their values in Lp(domain)."
            )


def stack(functions: Sequence[Expansion]) -> Expansion:
    """The RKHS parts of these functions as the targets of one. Functions with the same points share them, which
    saves work and lets the difference of two close ones keep its digits."""
    require_same_space(functions)
    sets: list[Expansion] = []
    places = []
    for f in functions:
        places.append(next((at for at, one in enumerate(sets) if _same_terms(f, one)), len(sets)))
        if places[-1] == len(sets):
            sets.append(f)
    starts = np.cumsum([0, *(len(f.points) for f in sets)])
    columns = [f.weights if f.weights.ndim == 2 else f.weights[:, None] for f in functions]
    weights = [
        np.pad(w, ((starts[at], starts[-1] - starts[at + 1]), (0, 0))) for w, at in zip(columns, places, strict=True)
    ]
    directions = None
    if any(f.directions is not None for f in sets):
        directions = np.concatenate([np.zeros(f.points.shape) if f.directions is None else f.directions for f in sets])
    points = np.concatenate([f.points for f in sets])
    return Expansion(sets[0].kernel, sets[0].schema, points, np.hstack(weights), directions=directions)


def combine(scales: Any, functions: Sequence[Expansion]) -> Expansion:
    """Σ scaleᵢ fᵢ."""
    targets = functions[0].weights.shape[1:]
    if other := next((f for f in functions if f.weights.shape[1:] != targets), None):
        raise ValueError(f"Cannot add functions with {targets} and {other.weights.shape[1:]} targets. Pick one: f[0].")
    total = stack(functions)
    by_function = total.weights.reshape(len(total.points), len(functions), *targets)
    total.weights = np.tensordot(by_function, np.asarray(scales, float), (1, 0))
    if shifted := [at for at, f in enumerate(functions) if f.offset]:
        total.offset = sum_of_rules([scales[at] for at in shifted], [functions[at].offset_at for at in shifted])
    if any(f.evaluate for f in functions):
        total.evaluate = sum_of_rules(scales, [f.sum_at for f in functions])
    return total


def _same_terms(f: Expansion, g: Expansion) -> bool:
    return np.array_equal(f.points, g.points) and np.array_equal(f.directions, g.directions)  # type: ignore[arg-type]
