"""The Matérn kernel on a box, as a sum of waves."""

from dataclasses import replace
from functools import lru_cache
from typing import Any, ClassVar, Self

import numpy as np

from mercer.domains import Box, Torus
from mercer.inputs import Array
from mercer.kernels.given import check_positive
from mercer.kernels.manifolds.spectral import Spectral, laplacian_eigenpairs
from mercer.kernels.parameters import Clues, Free


class ReducedRank(Spectral):
    """`Matern` on a box, as a sum of a fixed number of waves, for smooth functions of many rows in a few columns.

    The waves are the Laplacian's eigenfunctions on a larger box (Solin and Särkkä 2020). That box wraps round, which
    keeps the kernel stationary.

    Parameters
    ----------
    domain : an `Interval` or a `Box`. By default, the box around the points that the kernel first meets.
    nu : the smoothness, which is not learned. Infinity gives `RBF`.
    lengthscale : a number, or one per column, which is what is learned.
    buffer : how much longer the larger box is, in sides of the domain: a number, or one per column. Points may lie a
        quarter of that outside.
    aspect : how many waves each column gets, in proportion. By default it follows the length scales.
    n_terms : the number of waves; see `ManifoldMatern`.
    """

    aspect: Any = None
    buffer: Any = None
    nu: float = 1.5

    settings = ("buffer", "aspect")
    by_column = ("lengthscale", "buffer", "aspect")
    dimensions: ClassVar = {"lengthscale": 1}

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("buffer", "aspect"):
            if (value := getattr(self, name)) is not None:
                check_positive(value, f"The {name} of ReducedRank", 1)
        if not isinstance(self.domain, Box | None) or isinstance(self.domain, Torus):
            raise TypeError(f"The domain of ReducedRank must be an Interval or a Box, not {self.domain!r}.")

    def _laid_out(self) -> Self:
        if len(self.positions) > 4:
            raise ValueError(
                f"Waves cannot fill {len(self.positions)} columns. Give ReducedRank at most 4, or use Matern."
            )
        if self.buffer is None:
            self.buffer = (
                _plain(np.maximum(1.0, 6 * self.lengthscale / self.domain.sides))
                if self.is_fixed("lengthscale")
                else 1.0
            )
        if self.aspect is None:
            self.aspect = self._best_aspect if self.is_fixed("lengthscale") else 1.0
        return self

    def refined(self, fitted: Any, X: Array) -> Self:
        """With the waves shared out by the learned length scales, and more of them, if some column is left short."""
        if not fitted._falls_short(X):
            return self
        # A length scale below that of the shortest wave is known only to be short.
        turns = abs(fitted._manifold.wave_numbers(fitted.n_terms)).max(initial=1)
        fitted = fitted.having(lengthscale=np.maximum(fitted.lengthscale, fitted._periods / (2 * np.pi * turns)))
        best = fitted.having(aspect=fitted._best_aspect if self.aspect is None else self.aspect)
        count = self.n_terms or (best._more_terms() if best._falls_short(X) else fitted.n_terms)
        gain = count / fitted.n_terms * fitted._volume() / best._volume()
        finer = replace(self, aspect=best.aspect, n_terms=count).having(_chose_terms=not self.n_terms)
        return finer if gain > 1.5 or count > fitted.n_terms else self

    @property
    def _best_aspect(self) -> Any:
        lengths = self._periods / self.lengthscale
        return _plain(lengths / lengths.max())

    @property
    def _manifold(self) -> Torus:
        return _torus(*np.broadcast_to(self.aspect, len(self.positions)).tolist())

    @property
    def _periods(self) -> Array:
        return self.domain.sides * np.add(1, self.buffer)

    def _eigenfunctions(self, X: Array) -> Array:
        unit = (self.select(X) - self.domain.lower) / self.domain.sides
        if (outside := (np.abs(unit - 0.5) > 0.5 + np.divide(self.buffer, 4)).any(axis=1)).any():
            raise ValueError(
                f"The point {self.select(X)[outside][0].tolist()} is outside the domain (points affected: "
                f"{outside.sum():,}). Leave it out, or give ReducedRank a domain that holds it: "
                f"this one has {self.domain!r}."
            )
        return laplacian_eigenpairs(self._manifold, self.n_terms).functions(unit / np.add(1, self.buffer) * self.aspect)

    def _squares(self) -> Array:
        return (2 * np.pi * self._manifold.wave_numbers(self.n_terms or 1) * self.lengthscale / self._periods).T ** 2

    def _volume(self) -> float:
        """That of the least box of this aspect which holds the periods."""
        sides = self._manifold.sides
        return float(np.prod(sides * np.max(self._periods / self.lengthscale / sides)))

    def first_guess(self, name: str, clues: Clues) -> Free:
        sides, start = self.domain.sides, self.given_start(name)
        common = start is not None and not np.ndim(start)
        sides = sides.mean() if common else sides
        return Free(sides / 5, sides * 1e-4, sides * 100, "common" if common else "each", (-np.log(4),))

    def locate(self, X: Array) -> Array:
        return (self.select(X) - self.origin) / self.lengthscale


@lru_cache
def _torus(*periods: float) -> Torus:
    return Torus(*periods)


def _plain(values: Array) -> Any:
    """To three digits, and as one number if they agree."""
    rounded = [float(f"{value:.3g}") for value in values]
    return rounded if np.ptp(rounded) else rounded[0]
