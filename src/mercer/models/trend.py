"""The mean of a kriging model: known, or linear in some products of columns."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Any, Self

import numpy as np

from mercer.engine.memory import require_memory
from mercer.inputs import Array, Schema, as_targets
from mercer.kernels import Kernel
from mercer.kernels.levels import level_places, levels_of
from mercer.kernels.spatial.coregional import output_columns
from mercer.kernels.spatial.intrinsic import drift_columns
from mercer.linalg.least_squares import column_basis

_DEGREES = {"constant": 0, "linear": 1, "quadratic": 2}


@dataclass(frozen=True)
class Trend:
    """m(x) = known(x) + basis(x) @ (start + β), where the basis is orthonormal over the sites.

    `start` is the least-squares fit, which leaves solvers only a small β and no large offset to cancel.
    """

    schema: Schema
    asked: Any
    factors: Array
    """Each term is the product of two entries of [1, x − origin, indicators of the levels]."""
    origin: Array
    transform: Array
    start: Array
    levels: dict[int, list[str]] = field(default_factory=dict)
    """The categories in each covariate of text. All but the first get a mean of their own."""

    @classmethod
    def fitted(cls, asked: Any, schema: Schema, X: Array, y: Array) -> tuple[Self, Array]:
        """The trend that the user asked for, and the sites' columns: what it leaves of y, and then its basis."""
        levels = {at: levels_of(X[:, at], True) for at in covariates(asked, schema) if schema.kind(at) == "text"}
        indicators = [(0, 1 + X.shape[1] + at) for at in range(sum(len(each) - 1 for each in levels.values()))]
        factors = np.array([*_parse(asked, schema), *indicators], int).reshape(-1, 2)
        require_memory(24 * len(factors) * (len(X) + len(factors)), f"A trend of {len(factors):,} terms", "Use fewer.")
        origin = np.median(X[:: len(X) // 64 + 1], axis=0)
        terms = _terms(factors, X, origin, levels) if factors.any() else np.ones((len(X), len(factors)))
        transform = column_basis(terms).transform if factors.any() else np.eye(len(factors)) / np.sqrt(len(X))
        basis, residuals = terms @ transform, y - _known(asked, schema, X, y.shape[1])
        start = np.zeros((basis.shape[1], y.shape[1]))
        for _ in range(2 * bool(len(start))):  # the second pass removes the rounding of a large level
            step = basis.T @ residuals
            start, residuals = start + step, residuals - basis @ step
        # What is left of a target that the trend fits exactly is rounding, not signal.
        residuals[:, np.abs(residuals).max(axis=0) <= 1e-14 * np.abs(y).max(axis=0)] = 0.0
        return cls(schema, asked, factors, origin, transform, start, levels), np.hstack([residuals, basis])

    def basis(self, X: Array) -> Array:
        return _terms(self.factors, X, self.origin, self.levels) @ self.transform

    def at(self, X: Array, coefficients: Array) -> Array:
        return _known(self.asked, self.schema, X, self.start.shape[1]) + self.basis(X) @ (self.start + coefficients)

    @property
    def names(self) -> list[str]:
        labels = ["", *map(self.schema.label, range(self.schema.width))]
        labels += [f"{self.schema.label(at)}[{level}]" for at, each in self.levels.items() for level in each[1:]]
        return [
            "intercept" if not b else labels[b] if not a else f"{labels[a]}²" if a == b else f"{labels[a]}·{labels[b]}"
            for a, b in self.factors
        ]

    def in_data_units(self, coefficients: Array) -> Array:
        """Coefficients of the basis, as coefficients of the terms in the columns as they came."""
        shift = np.eye(max(len(self.origin), self.factors.max(initial=0)) + 1)
        shift[1 : 1 + len(self.origin), 0] = -self.origin
        a, b = self.factors.T
        straight, crossed = shift[a][:, a] * shift[b][:, b], shift[a][:, b] * shift[b][:, a]
        return (straight + crossed * (a != b)).T @ (self.transform @ coefficients)


def covariates(asked: Any, schema: Schema) -> list[int]:
    """The columns that a trend names."""
    listed = isinstance(asked, Sequence | np.ndarray) and not isinstance(asked, str)
    return schema.positions(asked) if listed else []


def with_drift(asked: Any, kernel: Kernel | None, schema: Schema) -> Any:
    """The trend that was asked for and, unless it is known, an intrinsic kernel's slopes and each output's mean."""
    named, drift = covariates(asked, schema), drift_columns(kernel, schema) + output_columns(kernel, schema)
    unknown = named or (isinstance(asked, str) and asked == "constant")
    return [*named, *drift] if drift and unknown else asked


def _parse(asked: Any, schema: Schema) -> Array:
    if callable(asked) or (isinstance(asked, Real) and not isinstance(asked, bool) and np.isfinite(float(asked))):
        return np.empty((0, 2), int)
    if isinstance(asked, str) and asked in _DEGREES:
        pairs = itertools.combinations_with_replacement([0, *(at + 1 for at in schema.of_kind("numbers", "dates"))], 2)
        return np.array([pair for pair in pairs if np.count_nonzero(pair) <= _DEGREES[asked]])
    if isinstance(asked, str) or not isinstance(asked, Sequence | np.ndarray):
        raise ValueError(
            'trend must be "constant", "linear", "quadratic", a list of covariate columns, a known mean (such as 0), '
            f"or a function of X, not {asked!r}."
        )
    if objects := [at for at in covariates(asked, schema) if schema.kind(at) in ("words", "arrays")]:
        raise ValueError(
            f"A covariate must hold numbers or text, but {schema.label(objects[0])!r} holds "
            f"{schema.kind(objects[0])}. Leave it out of the trend, and give it a term in the kernel."
        )
    return np.array(
        [(0, 0), *((0, at + 1) for at in dict.fromkeys(covariates(asked, schema)) if at not in schema.objects)]
    )


def _terms(factors: Array, X: Array, origin: Array, levels: dict[int, list[str]]) -> Array:
    places = ((level_places(X[:, at], each, True, "The trend"), len(each)) for at, each in levels.items())
    extended = np.column_stack([np.ones(len(X)), X - origin, *(at[:, None] == np.arange(1, n) for at, n in places)])
    return extended[:, factors[:, 0]] * extended[:, factors[:, 1]]


def _known(known: Any, schema: Schema, X: Array, targets: int) -> Array | float:
    if not callable(known) or not len(X):
        return float(known) if isinstance(known, Real) else 0.0
    values = as_targets(known(schema.table(X)), len(X), "The result of trend(X)").reshape(len(X), -1)
    if values.shape[1] not in (1, targets):
        raise ValueError(f"trend(X) gave {values.shape[1]} columns, but y has {targets}.")
    return values
