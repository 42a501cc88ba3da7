"""What all kernels with a formula and parameters of their own share."""

import copy
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

from mercer.engine.gram import Pullback
from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Column, Schema
from mercer.kernels.base import SUITED, Kernel
from mercer.kernels.parameters import Clues, Free, Learn, Value, check_positive, show


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
@dataclass(kw_only=True, repr=False, eq=False)
class Leaf(Kernel):
    """A kernel with a formula of its own. Each annotated attribute of a subclass is a positive parameter."""

    variance: Value = None
    columns: Column | Sequence[Column] | None = None

    settings: ClassVar[tuple[str, ...]] = ("columns",)
    """Attributes that are not parameters."""
    dimensions: ClassVar[dict[str, int]] = {}
    """Parameters that may be vectors (1) or matrices too (2)."""
    stationary: ClassVar[bool] = False
    takes: ClassVar[tuple[str, ...]] = ("numbers", "dates")
    """The kinds of column that it can act on."""

    def __init_subclass__(cls) -> None:
        dataclass(cls, kw_only=True, repr=False, eq=False)

    def __post_init__(self) -> None:
        self.learned: dict[str, str] = {}
        """The form in which each learned parameter moves."""
        for name in self.parameters():
            value = getattr(self, name)
            if (value := value.start if isinstance(value, Learn) else value) is not None:
                self.check(name, value)
        if self.columns is not None and not np.size(self.columns):
            raise ValueError("columns must name at least one column, or be None for all of them.")

    def check(self, name: str, value: Any) -> None:
        check_positive(value, f"The {name} of {type(self).__name__}", self.dimensions.get(name, 0))

    def parameters(self) -> list[str]:
        return [entry.name for entry in fields(self) if entry.name not in self.settings]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    def expression(self, digits: int | None = None) -> str:
        shown = []
        for entry in reversed(fields(self)):
            value = getattr(self, entry.name)
            if entry.name in self.settings and show(value) == show(entry.default):
                continue
            if value is not None or entry.default is not None:
                text = f"{entry.name}=" * entry.kw_only + show(value, digits)
                shown.append((bool(entry.kw_only) + (entry.kw_only and entry.name in self.settings), text))
        return f"{type(self).__name__}({', '.join(text for _, text in sorted(shown, key=lambda item: item[0]))})"

    def leaves(self) -> Iterator["Leaf"]:
        yield self

    def map_leaves(self, change: Callable[["Leaf"], Any]) -> Self:
        return change(self)

    def having(self, **attributes: Any) -> Self:
        """A copy with other values, unchecked, that stays bound."""
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def bound(self, schema: Schema, origin: Array) -> Self:
        positions = self._chosen_columns(schema)
        asked = {name: getattr(self, name) for name in self.parameters()}
        numbers = {}
        for name, value in asked.items():
            value = value.start if isinstance(value, Learn) else value
            numbers[name] = 1.0 if value is None else np.array(value, float) if np.ndim(value) else float(value)
        self = self.having(**numbers, learned={})
        self.positions, self.origin, self.asked = positions, origin[positions], asked
        self.coded = [at for at in positions if at in schema.objects]
        for name, value in numbers.items():
            self.require_one_per_column(name, value)
        return self

    def placed(self, X: Array) -> Self:
        """This bound leaf, with whatever else it takes from the points that it is bound to."""
        return self

    def require_one_per_column(self, name: str, value: Any) -> None:
        if np.ndim(value) and len(value) != len(self.positions):
            raise ValueError(
                f"The {name} of {type(self).__name__} is for {len(value)} columns, but the kernel acts on "
                f"{len(self.positions)}. Give one number or one per column, or choose columns with columns=."
            )

    def usual_columns(self, schema: Schema) -> list[int]:
        """Those that it acts on when `columns` is left out."""
        return schema.of_kind(*self.takes)

    def _chosen_columns(self, schema: Schema) -> list[int]:
        positions = (self.columns is None and self.usual_columns(schema)) or schema.positions(self.columns)
        for at in positions:
            if (kind := schema.kind(at)) not in self.takes:
                raise ValueError(
                    f"{type(self).__name__} acts on {' or '.join(self.takes)}, but column {schema.label(at)!r} holds "
                    f"{kind}, which needs {SUITED[kind]}."
                    + " A table of numbers must have rows of equal length."
                    * (kind == "arrays")
                )
        return positions

    def used_columns(self) -> list[int]:
        return self.positions

    def discrete_columns(self) -> list[int]:
        return self.coded

    def select(self, X: Array) -> Array:
        return X.take(self.positions, axis=1)

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        clues = replace(clues, X=self.select(clues.X))
        kernel, free = self.having(variance=1.0), {}
        wanted = [name for name, value in self.asked.items() if value is None or isinstance(value, Learn)]
        for name in reversed(wanted):  # the variance is last, since it makes up for the rest
            if name != "variance":
                guess = self.first_guess(name, clues)
            elif amplitude is not None or self.asked[name]:
                start = (amplitude or 1.0) / (kernel.typical_value(clues.X) or 1.0)
                capped = getattr(self.asked[name], "prior", None) is None
                room = np.clip(clues.largest / amplitude, 1.0, 1e8) if amplitude and capped else 1e8
                guess = Free(start, start * 1e-10, start * room, amplitude=1.0)
            else:
                continue
            free[name] = replace(guess.told(self.asked[name]), label=f"the {name} of {type(self).__name__}")
            kernel = kernel.having(**{name: free[name].value(np.zeros(free[name].size))})
        learned = {name: free[name].form for name in wanted if name in free}
        variance = kernel.variance if "variance" in free else self.variance
        return kernel.having(variance=variance, learned=learned), [free[name] for name in learned]

    def first_guess(self, name: str, clues: Clues) -> Free:
        """A start and bounds for a parameter, from this kernel's own columns."""
        return Free(1.0, 1e-2, 1e2)

    def typical_value(self, selected: Array) -> float:
        """About the mean of k(x, x)."""
        return self.variance

    def doubt(self, X: Array) -> str | None:
        """What is absurd about a given parameter for these points, if anything."""
        return None

    @property
    def derivative_order(self) -> float:
        """The `smoothness` in its own columns. A leaf that raises it from 0 needs `moved`, and perhaps `tangents`."""
        return 0

    def embed(self, X: Array) -> Array:
        return self.select(X)

    def tangents(self, X: Array, directions: Array) -> Array:
        return self.select(directions)

    def input_derivative(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        if not (left or right):
            return self.values(pairs)
        # A rough leaf is only ever asked about directions outside its own columns.
        return self.moved(pairs, tangents, left, right) if self.derivative_order else np.zeros(pairs.shape)

    def moved(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        """The `input_derivative` in one point or in both."""
        raise TypeError(f"{type(self).__name__} has a derivative_order, and so needs a method `moved`.")

    def values(self, pairs: Pairs) -> Array:
        return self.derivatives(pairs)[0]

    def linearize(self, pairs: Pairs) -> tuple[Array, Pullback]:
        values, others = self.derivatives(pairs)

        def pullback(weights: Array) -> list[Array]:
            return [
                pairs.total(weights, values) if name == "variance" else others(name, weights) for name in self.learned
            ]

        return values, pullback

    @abstractmethod
    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        """The values, and a function that gives Σ w ∂k/∂log p by lane from the name of p and the weights."""
