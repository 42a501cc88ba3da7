"""What all kernels with a formula and parameters of their own share."""

import copy
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, fields, replace
from typing import Any, ClassVar, Self, dataclass_transform

import numpy as np

from mercer.engine.gram import Pullback
from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Column, Schema
from mercer.kernels.base import SUITED, Kernel
from mercer.kernels.given import Learn, check_positive, show
from mercer.kernels.parameters import Clues, Free, Value


@dataclass_transform(kw_only_default=True, eq_default=False, field_specifiers=(field,))
@dataclass(kw_only=True, repr=False, eq=False)
class Leaf(Kernel):
    """A kernel with a formula of its own. Each annotated attribute of a subclass is a positive parameter."""

    variance: Value = None
    columns: Column | Sequence[Column] | None = None

    settings: ClassVar[tuple[str, ...]] = ("columns",)
    """Attributes that are not parameters. A subclass lists those that it adds."""
    locations: ClassVar[tuple[str, ...]] = ()
    """Settings that are a place in its columns: any number, or one for each."""
    dimensions: ClassVar[dict[str, int]] = {}
    """Parameters that may be vectors (1) or matrices too (2)."""
    extremes: ClassVar[dict[str, float]] = {}
    """The 0 or infinity that a parameter may be fixed at."""
    ceilings: ClassVar[dict[str, float]] = {}
    """The most that a parameter may be, whether it is given or learned."""
    takes: ClassVar[tuple[str, ...]] = ("numbers", "dates")
    """The kinds of column that it can act on."""
    prefers: ClassVar[tuple[str, ...]] = ()
    """Without `columns`, it takes these kinds alone if there are any."""
    discrete: ClassVar[bool] = False
    """Whether even numbers are only labels to it."""
    stationary: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.settings = tuple({name: None for kind in cls.__mro__ for name in vars(kind).get("settings", ())})
        dataclass(cls, kw_only=True, repr=False, eq=False)

    def __post_init__(self) -> None:
        self.learned: dict[str, str] = {}
        """The form in which each learned parameter moves."""
        for name in self.parameters():
            if (value := _start(getattr(self, name))) is not None:
                self.check(name, value)
        for name in self.locations:
            self._check_location(name, getattr(self, name))
        listed = np.ravel(np.array(self.columns, object))
        if self.columns is not None and not (len(listed) and all(map(np.isscalar, listed))):
            raise ValueError(
                f"columns must name at least one column, or be None for all of them, not {self.columns!r:.60}."
            )

    @property
    def title(self) -> str:
        """The name that users know it by."""
        return type(self).__name__

    def check(self, name: str, value: Any) -> None:
        if name in self.extremes and not np.ndim(value) and value == self.extremes[name]:
            return
        check_positive(value, f"The {name} of {self.title}", self.dimensions.get(name, 0))
        if name in self.ceilings and value > self.ceilings[name]:
            raise ValueError(f"The {name} of {self.title} must be at most {self.ceilings[name]:g}, not {value!r}.")

    def _check_location(self, name: str, value: Any) -> None:
        place = np.asarray(0 if value is None and getattr(type(self), name) is None else value)
        if place.dtype.kind not in "iuf" or place.ndim > 1 or not np.isfinite(place).all():
            raise ValueError(
                f"The {name} of {self.title} must be a number or one per column, not {value!r}. "
                "Dates count in days since 1970."
            )

    def parameters(self) -> list[str]:
        return [entry.name for entry in fields(self) if entry.name not in self.settings]

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {entry.name: getattr(self, entry.name) for entry in fields(self)}

    def expression(self, digits: int | None = None) -> str:
        """Positional arguments, then parameters, then the settings that differ from their defaults."""
        positional, parameters, settings = [], [], []
        for entry in reversed(fields(self)):
            value = getattr(self, entry.name)
            if value is entry.default is None:
                continue
            if not entry.kw_only:
                positional.append(show(value, digits))
            elif entry.name not in self.settings:
                parameters.append(f"{entry.name}={show(value, digits)}")
            elif show(value) != show(entry.default):
                settings.append(f"{entry.name}={show(value, digits)}")
        return f"{type(self).__name__}({', '.join(positional + parameters + settings)})"

    def leaves(self) -> Iterator["Leaf"]:
        yield self

    def map_leaves(self, change: Callable[["Leaf"], Any]) -> Self:
        return change(self)

    def having(self, **attributes: Any) -> Self:
        """A copy with other values, unchecked, that stays bound."""
        changed = copy.copy(self)
        vars(changed).update(attributes)
        return changed

    def bound_to(self, schema: Schema, X: Array) -> Self:
        """Subclasses go on from this copy, with whatever else they take from the columns or the points."""
        positions = self.chosen_columns(schema)
        asked = {name: getattr(self, name) for name in self.parameters()}
        self = self.having(**{name: _as_floats(_start(value)) for name, value in asked.items()}, learned={})
        self.asked = asked
        """Each parameter as the user gave it."""
        self.positions, self.coded = positions, [at for at in positions if at in schema.objects]
        """Its columns, and those of them in which codes stand for objects."""
        self.origin = _medians(self.select(X[:: len(X) // 64 + 1]))
        for name in self.by_column:
            if np.ndim(value := getattr(self, name)) and (count := len(list(value))) != len(positions):
                raise ValueError(
                    f"The {name} of {self.title} is for {count} columns, but the kernel acts on "
                    f"{len(positions)}. Give one number or one per column, or choose columns with columns=."
                )
        return self

    @property
    def by_column(self) -> tuple[str, ...]:
        """The attributes whose entries, if they have several, are one for each column."""
        return *self.dimensions, *self.locations

    def is_fixed(self, name: str) -> bool:
        return not isinstance(self.asked[name], Learn | None)

    def given_start(self, name: str) -> Any:
        """The start in the user's `Learn`, if there is one."""
        return getattr(self.asked[name], "start", None)

    def usual_columns(self, schema: Schema) -> list[int]:
        """Those that it acts on when `columns` is left out."""
        return (self.prefers and schema.of_kind(*self.prefers)) or schema.of_kind(*self.takes)

    def chosen_columns(self, schema: Schema) -> list[int]:
        positions = (self.columns is None and self.usual_columns(schema)) or schema.positions(self.columns)
        for at in positions:
            if (kind := schema.kind(at)) not in self.takes:
                ragged = " A table of numbers must have rows of equal length." if kind == "arrays" else ""
                raise ValueError(
                    f"{self.title} acts on {' or '.join(self.takes)}, but column {schema.label(at)!r} holds "
                    f"{kind}, which needs {SUITED[kind]}.{ragged}"
                )
        return positions

    def used_columns(self) -> list[int]:
        return self.positions

    def discrete_columns(self) -> list[int]:
        return self.positions if self.discrete else self.coded

    def select(self, X: Array) -> Array:
        return X.copy() if self.positions == list(range(X.shape[1])) else X.take(self.positions, axis=1)

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        clues = replace(clues, X=self.select(clues.X))
        kernel, free = self.having(variance=1.0), {}
        wanted = [name for name in self.parameters() if not self.is_fixed(name)]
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
            free[name] = replace(guess.told(self.asked[name]), label=f"the {name} of {self.title}")
            free[name] = kernel.limited(name, free[name])
            kernel = kernel.having(**{name: free[name].value(np.zeros(free[name].size))})
        learned = {name: free[name].form for name in wanted if name in free}
        variance = kernel.variance if "variance" in free else self.variance
        return kernel.having(variance=variance, learned=learned), [free[name] for name in learned]

    def first_guess(self, name: str, clues: Clues) -> Free:
        """A start and bounds for a parameter, from this kernel's own columns."""
        return Free(1.0, 1e-2, 1e2)

    def limited(self, name: str, free: Free) -> Free:
        """The parameter, kept to values for which this is a kernel."""
        return replace(free, upper=np.minimum(free.upper, self.ceilings[name])) if name in self.ceilings else free

    def typical_value(self, selected: Array) -> float:
        """About the mean of k(x, x)."""
        return self.variance

    def doubt(self, X: Array) -> str | None:
        """What is absurd about a given parameter for these points, if anything."""
        return None

    @property
    def derivative_order(self) -> float:
        """The `smoothness` in its own columns. Above 0, a leaf needs `slope_along`, and maybe `tangents`."""
        return 0

    def embed(self, X: Array) -> Array:
        return self.select(X)

    def tangents(self, X: Array, directions: Array) -> Array:
        return self.select(directions)

    def input_derivative(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        if not (left or right):
            return self.values(pairs)
        # A rough leaf is only ever asked about directions outside its own columns.
        return self.slope_along(pairs, tangents, left, right) if self.derivative_order else np.zeros(pairs.shape)

    def slope_along(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        """The `input_derivative` in one point or in both."""
        raise TypeError(f"{type(self).__name__} has a derivative_order, and so needs a method `slope_along`.")

    def values(self, pairs: Pairs) -> Array:
        return self.derivatives(pairs)[0]

    def linearize(self, pairs: Pairs) -> tuple[Array, Pullback]:
        values, others = self.derivatives(pairs)

        def rows(name: str, weights: Array) -> Array:
            found = pairs.total(weights, values) if name == "variance" else others(name, weights)
            return found.sum(axis=0, keepdims=True) if self.learned[name] == "common" and len(found) > 1 else found

        return values, lambda weights: [rows(name, weights) for name in self.learned]

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        """The values, and a function that gives Σ w ∂k/∂log p by lane from the name of p and the weights.

        It gives a row for each entry of p, and is never asked about the variance.
        """
        raise TypeError(f"{self.title} needs a method `derivatives` to be a kernel on its own.")


def _medians(X: Array) -> Array:
    """Of each column, or 0 without rows. `np.median` would take as long as all the rest of a small kernel matrix."""
    ordered = np.sort(X, axis=0)
    return (ordered[(len(X) - 1) // 2] + ordered[len(X) // 2]) / 2 if len(X) else np.zeros(X.shape[1])


def _start(value: Any) -> Any:
    return value.start if isinstance(value, Learn) else value


def _as_floats(value: Any) -> Any:
    return 1.0 if value is None else np.array(value, float) if np.iterable(value) else float(value)
