"""Gneiting's kernel, in which space and time interact."""

from collections.abc import Callable
from typing import Any, ClassVar, Self

import numpy as np

from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Column, Schema
from mercer.kernels.base import Kernel
from mercer.kernels.calculus import Jet
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.scales import column_scales
from mercer.kernels.spatial.stretched import Modifier, Stretched


class Gneiting(Stretched):
    """k = ψ^−(decay + interaction · d/2) · base(r / ψ^(interaction/2)), with ψ = 1 + (|lag| / timescale)^power.

    The longer the lag in time, the farther the correlation reaches in the d dimensions of space (Gneiting, 2002).

    Parameters
    ----------
    base : a Matérn, RBF or rational quadratic kernel, or `Globe` of one. By default it takes all columns but time.
    time : the column. By default the one with dates, or else the last.
    interaction : from 0, which is separable, to 1.
    power : up to 2, which is smooth in time.
    """

    def __init__(
        self,
        base: Kernel,
        *,
        time: Column | None = None,
        timescale: Value = None,
        interaction: Value = None,
        power: Value = None,
        decay: Value = 1.0,
    ) -> None:
        if np.ndim(time or 0):
            raise ValueError(f"The time of Gneiting is one column, not {time}.")
        lag = TimeLag(columns=time, timescale=timescale, interaction=interaction, power=power, decay=decay)
        super().__init__(base, lag)

    def arguments(self) -> dict[str, Any]:
        lag = self.modifier
        return {"base": self.base, "time": lag.columns} | {name: getattr(lag, name) for name in lag.parameters()}

    def bound_to(self, schema: Schema, X: Array) -> Self:
        (time,), base = self.modifier.bound_to(schema, X).positions, self.base
        space = [at for at in schema.of_kind("numbers") if at != time]
        if isinstance(base, Leaf) and base.columns is None:
            if not space:
                raise ValueError("Gneiting needs a column for time and at least one for space.")
            base = base.having(columns=[schema.label(at) for at in space] if schema.names else space)
        bound = self._bound(base, self.modifier, schema, X)
        if time in bound.base.used_columns():
            raise ValueError(f"Column {schema.label(time)!r} is both time and space in Gneiting. Give time=.")
        return bound

    def _factors(self, pairs: Pairs) -> tuple[Array, Array, Callable[[Array, Array], list[Array]]]:
        lag = self.modifier
        log_lags = np.log(np.maximum(pairs.squared_distances(), 1e-300, dtype=float)) / 2
        grown = np.exp(lag.power * log_lags)
        log_psi, exponent = np.log1p(grown), lag.decay + lag.interaction * self._half_dimension

        def pullback(on_height: Array, on_shrink: Array) -> list[Array]:
            on_log_lag = -(exponent * on_height + lag.interaction * on_shrink) * (lag.power * grown / (1 + grown))
            rows = {
                "timescale": lambda: -pairs.total(on_log_lag, np.ones(pairs.shape)),
                "power": lambda: pairs.total(on_log_lag, log_lags),
                "interaction": lambda: (
                    -lag.interaction * pairs.total(self._half_dimension * on_height + on_shrink, log_psi)
                ),
                "decay": lambda: -lag.decay * pairs.total(on_height, log_psi),
            }
            return [rows[name]() for name in lag.learned]

        return np.exp(-exponent * log_psi), np.exp(-lag.interaction * log_psi), pullback

    def _moving_factors(self, pairs: Pairs, tangents: Pairs) -> tuple[Jet, Jet]:
        """Derivatives are offered in space alone."""
        height, shrink, _ = self._factors(pairs)
        return Jet(height), Jet(shrink)


class TimeLag(Modifier):
    """The parameters that `Gneiting` adds."""

    timescale: Value = None
    interaction: Value = None
    power: Value = None
    decay: Value = 1.0

    title = "Gneiting"
    extremes: ClassVar = {"interaction": 0}
    ceilings: ClassVar = {"interaction": 1, "power": 2}
    stationary = True

    def usual_columns(self, schema: Schema) -> list[int]:
        return (schema.of_kind("dates") or schema.of_kind("numbers"))[-1:]

    def embed(self, X: Array) -> Array:
        return (self.select(X) - self.origin) / self.timescale

    def locate(self, X: Array) -> Array:
        return self.embed(X)

    def first_guess(self, name: str, clues: Clues) -> Free:
        if name != "timescale":
            return Free(0.5, 1e-3, 1.0) if name == "interaction" else Free(1.0, 0.1, 100.0)
        (spread,), (reach,) = column_scales(clues.X)
        return Free(spread, 1e-3 * spread / len(clues.X), 1e3 * reach, trials=(-np.log(4), -np.log(16)))
