"""The design matrix of a linear model: its columns' names and terms, and how to build it for new rows."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import column_or_1d

from mercer.inputs import Array, Schema, as_points, as_targets, require_finite
from mercer.models.linear.formula import Formula

INTERCEPT = "Intercept"


@dataclass(frozen=True)
class Design:
    """For each coefficient, a name and the factors of its term. The intercept is first, and has none."""

    names: tuple[str, ...]
    terms: tuple[tuple[str, ...], ...]
    source: Schema | Formula

    @property
    def intercept(self) -> bool:
        return not self.terms[0]

    def matrix(self, X: Any, owner: str) -> Array:
        if isinstance(self.source, Formula):
            return self.source.columns(as_frame(X), self.names)
        return with_ones(as_points(X, self.source, owner)[0], self.intercept)

    def columns(self, X: Any, owner: str) -> Array:
        """The matrix without the intercept's column."""
        if isinstance(self.source, Formula):
            return self.matrix(X, owner)[:, self.intercept :]
        return as_points(X, self.source, owner)[0]

    def constant_term(self, columns: Array) -> list[int]:
        """The positions of a term that does an intercept's work, as a column of ones or a full set of levels."""
        if self.intercept:
            return [0]
        for term in dict.fromkeys(self.terms):
            positions = [position for position, other in enumerate(self.terms) if other == term]
            # A few rows rule out most terms.
            sums = (part[:, positions].sum(axis=1) for part in (columns[:16], columns))
            if all(total[0] and (total == total[0]).all() for total in sums):
                return positions
        return []

    def response(self, X: Any, y: Any, rows: int) -> Array:
        """y, or the formula's left side. Given both, they must agree, or scores would mislead."""
        left = self.source.response(as_frame(X)) if isinstance(self.source, Formula) else None
        response = as_response(left if y is None else y, rows)
        if left is not None and not np.allclose(left, response, rtol=1e-6, atol=0):
            raise ValueError("y differs from the left side of the formula. Leave out one of the two.")
        return response

    def rounding(self, X: Any, columns: Array, used: Array | slice) -> Array | None:
        """What rounding took from the used rows of `columns`, where the formula tells."""
        if isinstance(self.source, Formula):
            return self.source.rounding(as_frame(X), self.names[self.intercept :], columns)[used]
        return None


def learn_design(X: Any, formula: str | None, intercept: bool) -> tuple[Design, Array]:
    """The design, and its columns for X apart from the intercept's. A float array is not copied."""
    if formula is None:
        columns, schema = as_points(X)
        return plain_design(schema, intercept), columns
    if not isinstance(formula, str):
        raise TypeError(f"formula must be text such as 'y ~ x', not {type(formula).__name__}. Data go to fit.")
    frame = as_frame(X)
    source = Formula(formula, intercept, tuple(frame.columns))
    matrix, terms = source.learn(frame)
    if not terms:
        raise ValueError(f"The formula {formula!r} has no terms to fit. Write '~ 1' for a mean alone.")
    design = Design(tuple(terms), tuple(terms.values()), source)
    return design, matrix[:, design.intercept :]


def plain_design(schema: Schema, intercept: bool) -> Design:
    labels = [schema.label(position) for position in range(schema.width)]
    return Design((INTERCEPT,) * intercept + tuple(labels), ((),) * intercept + tuple(zip(labels)), schema)


def with_ones(columns: Array, intercept: bool) -> Array:
    return np.column_stack([np.ones(len(columns)), columns]) if intercept else columns


def as_frame(X: Any) -> Any:
    """X with named columns. Those of an array are x0, x1 and so on."""
    if isinstance(X, dict):
        return pd.DataFrame(X if any(map(np.ndim, X.values())) else [X])
    if isinstance(X, pd.Series) and X.index.inferred_type == "string":  # one row of a frame
        return as_frame(X.to_dict())
    if hasattr(X, "columns") and all(isinstance(name, str) for name in X.columns):
        return X
    points, schema = as_points(X)
    return pd.DataFrame(points, columns=[schema.label(position) for position in range(schema.width)])


def as_response(y: Any, rows: int) -> Array:
    response = as_targets(y, rows)
    if response.ndim == 1:
        return response
    if response.shape[1] > 1:
        raise ValueError(f"y has {response.shape[1]} columns, but a linear model has one response. Fit each in turn.")
    return column_or_1d(response, warn=True)


def as_intervals(lower: Any, upper: Any, rows: int) -> tuple[Array, Array]:
    """The ends of one interval for each row. An end may be infinite."""
    ends = []
    for name, given in (("lower", lower), ("upper", upper)):
        end = np.asarray(given, float)
        if end.shape not in ((), (rows,)):
            raise ValueError(f"The {name} end must be a number or one per row ({rows}), not of shape {end.shape}.")
        ends.append(np.broadcast_to(end, rows))
        require_finite(np.nan_to_num(ends[-1], nan=np.nan), f"The {name} end (use ±inf for an open one)")
    if (reverse := ends[0] > ends[1]).any():
        row = reverse.argmax()
        raise ValueError(f"The lower end is above the upper at row {row}: {ends[0][row]:g} > {ends[1][row]:g}.")
    return ends[0], ends[1]
