"""The kernel of a feature map of the user's own."""

from dataclasses import field
from typing import Any, Self

import numpy as np
from scipy.sparse import issparse

from mercer.engine.memory import require_memory
from mercer.engine.pairs import Pairs
from mercer.engine.progress import tick
from mercer.engine.threads import spans
from mercer.inputs import KINDS, Array, Schema, as_targets
from mercer.kernels.base import Term, read_points
from mercer.kernels.calculus import dot_product_rule
from mercer.kernels.defaults import is_free_text
from mercer.kernels.features.memo import RowMemo
from mercer.kernels.leaf import Leaf
from mercer.kernels.scales import column_scales
from mercer.linalg.least_squares import column_basis
from mercer.objects import code_of

_ROWS_PER_CALL = 1 << 14
_STEP = 1e-4  # of a column's spread, in central differences


class Feature(Leaf):
    """k(x, y) = variance · φ(x)·φ(y): a linear model in the features, with independent weights.

    Parameters
    ----------
    phi : a function from points to a row of numbers for each, a scikit-learn transformer, a `Basis`, or a list of
        functions. It gets the kernel's columns in the form in which they came, and a fit asks it about each point
        once. A transformer that is not fitted is fitted to the training rows. `None` stands for the columns themselves.
    whiten : make the features orthonormal over the training rows, so that the RKHS inner product is the mean of f g.
        Once fitted, this is the matrix that φ(x) is multiplied by.
    categories : without `phi`, the labels of each column of text, which get an indicator each. By default, those seen.
    """

    categories: Any = None
    whiten: Any = False
    phi: Any = field(default=None, kw_only=False)

    settings = ("categories", "whiten", "phi")
    takes = KINDS

    def __post_init__(self) -> None:
        super().__post_init__()
        each = self.phi if isinstance(self.phi, list | tuple) and self.phi else [self.phi]
        if self.phi is not None and not all(callable(getattr(one, "transform", one)) for one in each):
            raise TypeError(f"phi must be a function, a transformer or a list of functions, not {self.phi!r:.60}.")
        if not isinstance(self.whiten, bool | np.bool_) and np.ndim(self.whiten) != 2:
            raise ValueError(f"whiten must be True, False or a matrix, not {self.whiten!r:.60}.")
        self._memo: RowMemo | None = None

    def whitened(self, X: Any) -> Self:
        """This kernel with its features made orthonormal over these points, and not over a later fit's."""
        points, schema = read_points(X, self)
        bound = self.having(whiten=True).bind(schema, points)
        return self.having(phi=bound.phi, whiten=bound.whiten)

    def afresh(self) -> Self:
        return self.having(_memo=RowMemo())

    def usual_columns(self, schema: Schema) -> list[int]:
        return schema.of_kind("numbers", "dates", "text") if self.phi is None else super().usual_columns(schema)

    def bound_to(self, schema: Schema, X: Array) -> Self:
        self = super().bound_to(schema, X)
        chosen = self.positions
        objects = {c: schema.objects[at] for c, at in enumerate(chosen) if at in schema.objects}
        if objects and self.phi is None:
            self = self.having(
                categories=self.categories or [_labels(schema, at) for at in chosen if at in schema.objects]
            )
        names = schema.names and tuple(schema.names[at] for at in chosen)
        own = Schema(names, tuple(schema.dates[at] for at in chosen), objects)
        # The user's own kernel never remembers: phi may have changed by its next fit.
        self._memo, self._schema = self._memo or RowMemo(), own
        self._size, self._steps = 1.0, np.full(len(chosen), _STEP)
        return self._fitted_to(X) if len(X) else self

    def _fitted_to(self, X: Array) -> Self:
        if hasattr(self.phi, "fit") and _is_unfitted(self.phi):
            from sklearn.base import clone
            from sklearn.utils import get_tags

            if get_tags(self.phi).target_tags.required:
                raise ValueError(
                    f"{type(self.phi).__name__} learns from the target, which a kernel does not see. Fit it first, "
                    "or put it before the model in a Pipeline."
                )
            self = self.having(phi=clone(self.phi).fit(self._as_given(self.select(X)))).afresh()
        if not np.ndim(self.whiten) and self.whiten:
            self = self.having(whiten=column_basis(self.raw(X)).transform * np.sqrt(len(X)))
        if self.phi is not None:
            self.raw(X)  # all at once, so that the memo holds them together
        sample = X[:: len(X) // 1024 + 1]
        size = np.sqrt(np.mean(np.sum(self.embed(sample) ** 2, axis=1))) or 1.0
        return self.having(_size=float(size), _steps=_STEP * column_scales(self.select(sample))[0])

    def raw(self, X: Array) -> Array:
        """φ(X), before any whitening."""
        assert self._memo
        return self._computed(self.select(X)) if self.phi is None else self._memo(self._computed, self.select(X))

    def column_names(self) -> list[str]:
        """Without `phi`, what each feature is: the numbers, and then the indicators."""
        schema = self._schema
        labels = zip(schema.objects, self.categories or (), strict=True)
        indicators = [f"{schema.label(at)}[{one}]" for at, known in labels for one in known]
        return [*map(schema.label, schema.of_kind("numbers", "dates")), *indicators]

    def _with_indicators(self, selected: Array) -> Array:
        width = selected.shape[1] + sum(map(len, self.categories))
        require_memory(
            16 * width * len(selected), f"Keeping {width:,} features", "Use Categorical() in a kernel model."
        )
        labels = zip(self._schema.objects, self.categories, strict=True)
        indicators = [selected[:, [at]] == [code_of(one) for one in known] for at, known in labels]
        return np.hstack([selected[:, self._schema.of_kind("numbers", "dates")], *indicators])

    def result_schema(self, mapped: Array) -> Schema:
        return Schema.numeric(mapped.shape[1])

    def _as_given(self, selected: Array) -> Any:
        table = self._schema.table(selected)
        lone_arrays = not self._schema.names and self._schema.width == 1 and self._schema.kind(0) == "arrays"
        return np.stack(table) if lone_arrays and len({cell.shape for cell in table}) == 1 else table

    def _computed(self, selected: Array) -> Array:
        if self.phi is None:
            return self._with_indicators(selected) if self._schema.objects else selected
        pieces = []
        for rows in spans(len(selected), _ROWS_PER_CALL):
            tick()
            each: Any = self.phi if isinstance(self.phi, list | tuple) else [self.phi]
            results = [getattr(one, "transform", one)(self._as_given(selected[rows])) for one in each]
            width = sum(np.shape(result)[-1] if np.ndim(result) > 1 else 1 for result in results)
            what = f"Keeping {width:,} features of {len(selected):,} points"
            require_memory(24 * width * len(selected), what, "Use fewer features.")
            pieces.append(np.column_stack([_checked(result, rows.stop - rows.start) for result in results]))
        return np.vstack(pieces)

    def _whitened(self, features: Array) -> Array:
        if not np.ndim(self.whiten):
            return features
        if len(features) and features.shape[1] != len(self.whiten):
            raise ValueError(f"phi gives {features.shape[1]} features, but whiten has {len(self.whiten)} rows.")
        return features.reshape(-1, len(self.whiten)) @ np.asarray(self.whiten)

    def embed(self, X: Array) -> Array:
        return self._whitened(self.raw(X))

    def locate(self, X: Array) -> Array:
        return self.embed(X) / self._size

    def typical_value(self, selected: Array) -> float:
        return self.variance * self._size**2

    def derivatives(self, pairs: Pairs) -> tuple[Array, Any]:
        return self.variance * pairs.inner_products(), None

    @property
    def takes_any_row(self) -> bool:
        return self.phi is None and not self._schema.objects

    def terms(self) -> list[Term]:
        return [Term(lambda X: np.sqrt(self.variance) * self.embed(X))]

    @property
    def derivative_order(self) -> float:
        """φ is taken to have one derivative in numbers, which comes from differences."""
        return 0 if self._schema.objects else 1

    def tangents(self, X: Array, directions: Array) -> Array:
        selected, moves, out = self.select(X), self.select(directions), np.zeros(self.raw(X).shape)
        for c in np.flatnonzero(moves.any(axis=0)):
            rows = np.flatnonzero(moves[:, c])
            above, below = (selected[rows] + sign * self._steps * np.eye(moves.shape[1])[c] for sign in (1, -1))
            speeds = moves[rows, c] / (above - below)[:, c]
            out[rows] += (self._computed(above) - self._computed(below)) * speeds[:, None]
        return self._whitened(out)

    def slope_along(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        return self.variance * dot_product_rule(pairs, tangents, left, right)


def _labels(schema: Schema, at: int) -> list[str]:
    if schema.kind(at) != "text" or is_free_text(schema.objects[at]):
        raise ValueError(
            f"Column {schema.label(at)!r} holds neither numbers nor short labels that repeat, so its entries are not "
            "features as they are. Give a function of them, or leave the column out."
        )
    return sorted(schema.objects[at].values)


def _checked(result: Any, rows: int) -> Array:
    return as_targets(result.toarray() if issparse(result) else result, rows, "The result of phi(X)")


def _is_unfitted(phi: Any) -> bool:
    from sklearn.base import BaseEstimator
    from sklearn.exceptions import NotFittedError
    from sklearn.utils.validation import check_is_fitted

    try:
        return isinstance(phi, BaseEstimator) and bool(check_is_fitted(phi))
    except NotFittedError:
        return True
