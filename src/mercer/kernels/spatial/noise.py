"""Noise whose variance varies with the input."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any, ClassVar, Self

import numpy as np

from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Schema
from mercer.kernels.base import read_points
from mercer.kernels.levels import variances_by_level
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.spatial.variation import Variation, log_normal

_LOG_SD = 1.5


class VaryingNoise(Variation):
    """For `GPRegressor(noise=...)`: independent noise whose variance at x is `variance` times a learned factor.

    Parameters
    ----------
    columns : those that it varies with: by default all numbers and dates, or the longitude and latitude of a `Globe`.
        One column of text gives each category a noise of its own.
    knots : as in `Nonstationary`.
    factors : one for each knot.
    """

    factors: Value = None

    dimensions: ClassVar = {"factors": 1}

    def check_rows(self, X: Array, schema: Schema) -> None:
        raise TypeError("VaryingNoise is not a part of the kernel. Pass it as GPRegressor(noise=VaryingNoise()).")

    def at(self, X: Any) -> Array:
        """The variance at each point."""
        points, schema = read_points(X, None)
        return self.bound_to(schema, points).variances(points)

    def variances(self, X: Array) -> Array:
        return self.variance * np.exp(self.logs("factors", self.weights(X)))

    def expression(self, digits: int | None = None) -> str:
        given = [name for name in ("variance", "factors", "columns", "knots") if getattr(self, name) is not None]
        shown = [f"{name}={self.shown(name, digits)}" for name in given] + ["lonlat=True"] * bool(self.lonlat)
        return f"VaryingNoise({', '.join(shown)})"

    def guess(self, clues: Clues, amplitude: float | None) -> tuple[Self, list[Free]]:
        if self.coded and self.asked["factors"] is None and self.asked["variance"] is None:
            return self._guess_by_category(clues)
        noise, free = super().guess(clues, amplitude)
        return noise, [
            self.shrunk(one, name, _LOG_SD) if name == "factors" else replace(one, trials=(-np.log(10),))
            for name, one in zip(noise.learned, free, strict=True)
        ]

    def _guess_by_category(self, clues: Clues) -> tuple[Self, list[Free]]:
        """The factors are the variances. Categories may be outputs in units of their own, so each has its own start."""
        start = variances_by_level(clues.y, self.weights(clues.X).argmax(axis=1), len(self.knots)) / 10
        free = Free(start, 1e-8 * start, 1e4 * start, "each", (np.log(5),), 1.0, prior=log_normal(start, 2 * _LOG_SD))
        return self.having(factors=start, learned={"factors": "each"}), [self.shrunk(free, "factors")]

    def locate(self, X: Array) -> Array:
        return np.empty((len(X), 0))

    def embed(self, X: Array) -> Any:
        """X has two more columns than the user's: each row's number, and the inverse of its weight."""
        weights = self.weights(X)
        sds = np.sqrt(X[:, -1] * self.variance * np.exp(self.logs("factors", weights)))
        return sds[:, None], X[:, -2:-1].astype(np.int64), weights

    def values(self, pairs: Pairs) -> Array:
        return np.multiply(*pairs.part(0).sides(0)) * np.equal(*pairs.part(1).sides(0))

    def linearize(self, pairs: Pairs) -> tuple[Array, Callable[[Array], list[Array]]]:
        values = self.values(pairs)

        def pullback(weights: Array) -> list[Array]:
            half = weights * values / 2
            by_knot = pairs.part(2).point_totals(half, half)
            return [by_knot.sum(axis=0, keepdims=True) if name == "variance" else by_knot for name in self.learned]

        return values, pullback
