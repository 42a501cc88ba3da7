"""Kernels that are a function of scaled distance."""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, ClassVar, Literal

import numpy as np

from mercer.engine.formulas import Formula
from mercer.engine.pairs import Pairs
from mercer.engine.simd import exp
from mercer.engine.tiles import CompiledTile
from mercer.inputs import Array
from mercer.kernels.base import Term
from mercer.kernels.calculus import bend_from_slope, is_differentiable, radial_rule, slope_and_bend
from mercer.kernels.given import Learn, show
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Clues, Free, Value, whitening
from mercer.kernels.scales import column_scales, log_crowding
from mercer.kernels.spectra import Isotropic, Spectrum
from mercer.kernels.transforms import hankel_density, hankel_mass, inverted
from mercer.kernels.validity import kept_valid

_STEP = 1e-5  # of central differences in a logarithm


class Scaled(Leaf):
    """A kernel that measures its columns in length scales. `Radial` describes the parameters."""

    anisotropy: Literal["none", "axes", "full"] = "axes"
    lengthscale: Value = None

    settings: ClassVar[tuple[str, ...]] = ("anisotropy",)
    dimensions: ClassVar = {"lengthscale": 1}

    def __post_init__(self) -> None:
        super().__post_init__()
        rotates = self.dimensions.get("lengthscale") == 2
        if self.anisotropy not in ("none", "axes", "full")[: 2 + rotates]:
            allowed = '"none", "axes" or "full"' if rotates else f'"none" or "axes" in {type(self).__name__}'
            raise ValueError(f"anisotropy must be {allowed}, not {self.anisotropy!r}.")

    def expression(self, digits: int | None = None) -> str:
        """In a summary, a length scale that is known speaks for itself."""
        settled = digits and not isinstance(self.lengthscale, Learn | None)
        return Leaf.expression(self.having(anisotropy=type(self).anisotropy) if settled else self, digits)

    @property
    def whitening(self) -> Array:
        """The upper triangular A with r = |A d|."""
        if np.ndim(self.lengthscale) == 2:
            return whitening(self.lengthscale)
        return np.eye(len(self.positions)) / self.lengthscale

    def locate(self, X: Array) -> Array:
        centred = self.select(X) - self.origin
        return centred @ self.whitening.T if np.ndim(self.lengthscale) == 2 else centred / self.lengthscale

    def embed(self, X: Array) -> Array:
        return self.locate(X)

    def _spreads_at_first(self, width: int) -> float:
        """How many times a column's spread its length scale starts at."""
        return np.sqrt(width)

    def first_guess(self, name: str, clues: Clues) -> Free:
        if name != "lengthscale":
            return super().first_guess(name, clues)
        rows, width = clues.X.shape
        spread, reach = column_scales(clues.X)
        crowding = log_crowding(clues.X)
        given = self.given_start(name)
        dimensions = {"none": 0, "axes": 1, "full": 2}[self.anisotropy]
        form: Any = ("common", "each", "matrix")[dimensions]
        if given is not None and self.anisotropy != "full":
            dimensions = np.ndim(given)
            form = "common" if self.anisotropy == "none" else ("common", "each", "matrix")[dimensions]
        if not dimensions:
            varies = np.ptp(clues.X, axis=0) > 0
            spread, reach = (np.linalg.norm(size[varies]) / np.sqrt(width) or size[0] for size in (spread, reach))
        start = spread * self._spreads_at_first(width) * (clues.fineness or 1.0)
        finest = int(np.log(rows) / (width * np.log(4)) + 0.5)
        trials = tuple(np.log(4) * step for step in ((1, -1) if clues.fineness else range(-1, -finest - 1, -1)))
        if crowding.any():
            trials += tuple(
                (crowding if dimensions else crowding.min()) - np.log(4) * step for step in range(finest + 1)
            )
        least = spread * np.exp(crowding.min()) * 1e-3 / rows
        return Free(np.diag(start) if dimensions == 2 else start, least, reach * 1e3, form, trials)

    def doubt(self, X: Array) -> str | None:
        if "lengthscale" in self.learned or len(X) < 10:
            return None
        points = np.asfortranarray(self.locate(X))  # NumPy is slow down the columns of a narrow table in rows
        reach = np.ptp(points, axis=0).max()
        said = f"lengthscale={show(self.lengthscale, 4)} in {type(self).__name__}"
        if 0 < reach < 1e-3:
            return f"{said} is {1 / reach:,.0f} times the extent of the data"
        if reach > 10:
            gaps = [np.sum((points - probe) ** 2, axis=1) for probe in points[:: len(points) // 7]]
            gap = np.sqrt(np.median([r2.min(where=r2 > 0, initial=np.inf) for r2 in gaps]))
            if gap > 10:
                return f"{said} is {gap:,.0f} times shorter than the distance between neighbouring points"
        return None


class Radial(Scaled):
    """k(x, y) = variance · profile(r), with r² = dᵀ L⁻² d for the difference d and the length scale L.

    Subclass it with a `profile` in NumPy that is 1 at r = 0. Annotated attributes are positive parameters:

        class Cauchy(Radial):
            tail: float | None = None

            def profile(self, r):
                return (1 + r**2) ** -self.tail

    Parameters
    ----------
    lengthscale : a number, one per column, or a positive definite matrix.
    anisotropy : the length scale to learn when it is left out: one number ("none"), one per column ("axes"), or a
        matrix, which adds a rotation ("full").
    variance : k(x, x).
    columns : the columns that the kernel acts on, by position or name; all of them by default.
    """

    dimensions: ClassVar = {"lengthscale": 2}
    stationary = True

    @property
    def formula(self) -> Formula | None:
        """The profile and its slope as arithmetic on r², for the engine to compile, if there is one."""
        return None

    @property
    def portable(self) -> bool:
        return self.formula is not None and set(self.learned) <= {"variance", "lengthscale"}

    @property
    def markov_order(self) -> int | None:
        """On a line, how many numbers (the value and its derivatives) make the past irrelevant, if any do."""
        return None

    def profile(self, r: Array) -> Array:
        if self.formula is None:
            raise TypeError(f"{type(self).__name__} needs a method profile(self, r).")
        return self.formula(r**2)[0]

    def limited(self, name: str, free: Free) -> Free:
        """Where neither the class nor the user has bounded a parameter of the profile, trial shows how far it goes."""
        bounded = name in self.ceilings or getattr(self.asked[name], "bounds", None) is not None
        if bounded or name in ("variance", "lengthscale") or type(self).first_guess is not Radial.first_guess:
            return super().limited(name, free)
        return kept_valid(free, lambda value: self.having(**{name: value}).profile, len(self.positions))

    def correlation(self, r2: Array) -> Array:
        """The profile as a function of r²."""
        return self.profile(np.sqrt(r2))

    def slope(self, r2: Array) -> Array:
        """The derivative of the correlation in r²."""
        change = self.correlation(r2 * np.exp(_STEP)) - self.correlation(r2 * np.exp(-_STEP))
        return change / (2 * _STEP * r2 + 1e-300)

    def sensitivity(self, name: str, r2: Array) -> Array:
        """The derivative of the correlation in the logarithm of a parameter."""
        above, below = (self.having(**{name: getattr(self, name) * np.exp(step)}) for step in (_STEP, -_STEP))
        return (above.correlation(r2) - below.correlation(r2)) / (2 * _STEP)

    def at(self, r2: Array, pairs: Pairs | type[Pairs] = CompiledTile) -> Array:
        """The kernel at squared scaled distances, which may be overwritten."""
        if self.formula:
            return pairs.values(self.formula, r2, self.variance)
        return self.variance * self.correlation(r2)

    def slope_at(self, pairs: Pairs, r2: Array) -> Array:
        """The `slope`, from the formula if there is one. `r2` may be overwritten."""
        return pairs.values_and_slopes(self.formula, r2, 1.0)[1] if self.formula else self.slope(r2)

    def values(self, pairs: Pairs) -> Array:
        return self.at(pairs.squared_distances(), pairs)

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        r2 = pairs.squared_distances()
        shapes = {name: self.sensitivity(name, r2) for name in self.learned if name not in ("variance", "lengthscale")}
        if self.formula:
            values, slopes = pairs.values_and_slopes(self.formula, r2, self.variance)
        else:
            values, slopes = self.at(r2), self.variance * self.slope(r2)

        def derivative(name: str, weights: Array) -> Array:
            if name in shapes:
                return self.variance * pairs.total(weights, shapes[name])
            return -2 * pairs.moments(weights, slopes, _entries(pairs.width, self.learned[name] == "matrix"))

        return values, derivative

    @property
    def derivative_order(self) -> float:
        """A profile of one's own is examined near 0, as far as the first derivative."""
        return int(is_differentiable(self.profile))

    def tangents(self, X: Array, directions: Array) -> Array:
        return self.select(directions) @ self.whitening.T

    def slope_along(self, pairs: Pairs, tangents: Pairs, left: bool, right: bool) -> Array:
        r2, bends, exact_slope = pairs.squared_distances(), None, partial(self.slope_at, pairs)
        if self.formula or type(self).slope is not Radial.slope:
            bends = bend_from_slope(exact_slope, r2) if left and right else None
            slopes = exact_slope(r2)
        else:  # the default slope is too noisy near 0 for anything but a pullback, which weighs it by r²
            slopes, bends = slope_and_bend(self.profile, r2)
        return self.variance * radial_rule(pairs, tangents, left, right, slopes, bends)

    def terms(self) -> list[Term]:
        return [Term(radials=(self,))]

    def spectrum(self) -> Spectrum:
        return Isotropic(self)

    def frequency_density(self, sizes: Array, width: int) -> Array:
        """The profile's spectral density in `width` dimensions, at frequencies of these sizes."""
        return hankel_density(self.profile, sizes, width)

    def frequency_quantile(self, shares: Array, width: int) -> Array:
        """The sizes of frequency within which these shares of the profile's spectrum lie."""
        return inverted(partial(hankel_mass, self.profile, width=width), shares)


@cache
def _entries(width: int, full: bool) -> Array:
    return np.column_stack(np.triu_indices(width) if full else np.diag_indices(width))


def gaussian(r2: Any) -> tuple[Any, Any]:
    value = exp(-0.5 * r2)
    return value, -0.5 * value
