"""Kernels from the spectrum of the Laplacian: Matérn and heat kernels on manifolds, and their use on a box."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from math import gamma
from numbers import Integral
from typing import Any, ClassVar, Self

import numpy as np
from scipy.special import chdtri, fdtri, softmax

from mercer.domains import Box, Domain, Mesh, Sphere, Torus
from mercer.domains.base import Rule
from mercer.domains.manifolds import Eigenpairs, Manifold
from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Schema, warn
from mercer.kernels.base import Term
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Clues, Free, Learn, Value, check_positive, show
from mercer.kernels.weights import Independent

_TERMS_ON_A_LINE, _USUAL_TERMS, _MOST_TERMS = 300, 1000, 2000
_LARGE_MESH, _TERMS_ON_A_LARGE_MESH = 3000, 300
_LOST_SHARE, _SHARE_TO_REGAIN, _ALARMING_SHARE = 1e-3, 0.01, 0.05  # of the variance, in terms that are left out
_LEAST_SHARE = 1e-40


class _Spectral(Leaf):
    """k(x, y) = Σⱼ S(λⱼ) φⱼ(x) φⱼ(y) over the first eigenpairs, scaled so that k(x, x) averages `variance`."""

    n_terms: int | None = None
    domain: Any = None
    lengthscale: Value = None

    settings: ClassVar[tuple[str, ...]] = ("columns", "domain", "n_terms", "nu")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_terms is not None and (not isinstance(self.n_terms, Integral) or self.n_terms < 1):
            raise ValueError(f"n_terms must be a whole number, at least 1, not {self.n_terms!r}.")
        if not (isinstance(self._nu, float) and self._nu == np.inf):
            check_positive(self._nu, f"The nu of {type(self).__name__}")

    @property
    def _nu(self) -> float:
        return getattr(self, "nu", np.inf)

    @property
    @abstractmethod
    def _manifold(self) -> Manifold: ...

    @abstractmethod
    def _eigenfunctions(self, X: Array) -> Array: ...

    @abstractmethod
    def _squares(self) -> Array:
        """lengthscale² · λ for each term, as a sum of rows: one for each length scale."""

    @abstractmethod
    def _volume(self) -> float:
        """The manifold's measure, in length scales."""

    def __getstate__(self) -> dict[str, Any]:
        """Copies may have other parameters, and so leave the spectrum behind."""
        return {name: value for name, value in vars(self).items() if name != "_spectrum"}

    def usual_columns(self, schema: Schema) -> list[int]:
        return named_columns(self.domain, schema) or super().usual_columns(schema)

    @cached_property
    def _spectrum(self) -> tuple[Array, Array]:
        """Each term's variance, and the derivatives of its logarithm in those of the length scales."""
        squares, nu, half = self._squares(), self._nu, self._manifold.dimension / 2
        total = squares.sum(axis=0)
        if nu == np.inf:
            logs, slopes = -total / 2, -squares
        else:
            logs, slopes = -(nu + half) * np.log1p(total / (2 * nu)), -2 * (nu + half) * squares / (2 * nu + total)
        shares = softmax(logs)
        slopes = (slopes - (slopes @ shares)[:, None]) * (shares > _LEAST_SHARE)
        return self.variance * self._manifold.measure * np.maximum(shares, _LEAST_SHARE), slopes

    def _log_slopes(self, name: str, form: str) -> Array:
        variances, slopes = self._spectrum
        if name == "variance":
            return np.ones((1, len(variances)))
        return slopes.sum(axis=0, keepdims=True) if form == "common" else slopes

    def _terms_needed(self, lost: float) -> float:
        """By Weyl's law, to hold all but this share of the variance."""
        width, nu = self._manifold.dimension, self._nu
        squared = chdtri(width, lost) if nu == np.inf else width * fdtri(width, 2 * nu, 1 - lost)
        return self._volume() * (squared / (4 * np.pi)) ** (width / 2) / gamma(width / 2 + 1)

    @property
    def _given(self) -> bool:
        return not isinstance(self.asked["lengthscale"], Learn | None)

    def placed(self, X: Array) -> Self:
        require_domain_width(self, self.domain, self.select(X))
        if self.n_terms:
            return self
        count = _TERMS_ON_A_LINE if self._manifold.dimension == 1 else _USUAL_TERMS
        count = int(np.clip(self._terms_needed(_LOST_SHARE), count, _MOST_TERMS)) if self._given else count
        if isinstance(self.domain, Mesh):
            vertices = len(self.domain.vertices)
            count = min(count, vertices) if vertices <= _LARGE_MESH else _TERMS_ON_A_LARGE_MESH
        self = self.having(n_terms=count)
        if self._given:
            self.doubt(X)
        return self

    def doubt(self, X: Array) -> str | None:
        count, whole = len(self._spectrum[0]), len(getattr(self.domain, "vertices", ()))
        if count != whole and (needed := self._terms_needed(_ALARMING_SHARE)) > count:
            warn(
                f"The {count:,} terms of {type(self).__name__} miss detail at lengthscale={show(self.lengthscale, 4)}: "
                f"it takes about {needed:,.0f} to hold {1 - _ALARMING_SHARE:.0%} of the variance. Raise n_terms, or "
                "use SPDE or Matern, which suit short length scales."
            )
        return None

    def _features(self, X: Array) -> Array:
        return self._eigenfunctions(X) * np.sqrt(self._spectrum[0])

    def embed(self, X: Array) -> tuple[Array, ...]:  # type: ignore[override]
        """The features, and again for each coordinate of a learned length scale, weighted by a lifted slope."""
        features = self._features(X)
        return features, *(features * np.sqrt(slopes - slopes.min()) for slopes in self._learned_slopes)

    @property
    def _learned_slopes(self) -> Any:
        return self._log_slopes("lengthscale", form) if (form := self.learned.get("lengthscale")) else ()

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        values = pairs.part(0).inner_products()

        def derivative(name: str, weights: Array) -> Array:
            lifted = ((pairs.part(at).inner_products(), one.min()) for at, one in enumerate(self._learned_slopes, 1))
            return np.vstack([pairs.total(weights, products + least * values) for products, least in lifted])

        return values, derivative

    def terms(self) -> list[Term]:
        return [Term(self._features)]

    def mean_variance(self, X: Array) -> float:
        return self.variance

    def weight_prior(self, coordinates: list[tuple[str, str]]) -> Independent:
        """`coordinates` names what is learned, each with its form."""
        variances = self._spectrum[0]
        slopes = np.vstack([np.empty((0, len(variances))), *(self._log_slopes(*one) for one in coordinates)])
        return Independent(self._eigenfunctions, variances, slopes)


class _OnManifold(_Spectral):
    def __post_init__(self) -> None:
        super().__post_init__()
        if not isinstance(self.domain, Manifold):
            raise TypeError(
                f"{type(self).__name__} needs domain=, a Circle, Torus, Sphere or Mesh, not {self.domain!r}. "
                "On a box, use ReducedRank; on a polygon, its mesh(resolution)."
            )

    @property
    def _manifold(self) -> Manifold:
        return self.domain

    def _eigenfunctions(self, X: Array) -> Array:
        return _eigenpairs(self.domain, self.n_terms).functions(self.select(X))

    def _squares(self) -> Array:
        return self.lengthscale**2 * _eigenpairs(self.domain, self.n_terms).values[None]

    def _volume(self) -> float:
        return self.domain.measure / self.lengthscale**self.domain.dimension

    def first_guess(self, name: str, clues: Clues) -> Free:
        extent = self.domain.measure ** (1 / self.domain.dimension)
        return Free(extent / 5, extent / (100 * self.n_terms), 100 * extent, trials=(-np.log(4), np.log(4)))  # type: ignore[operator]

    def locate(self, X: Array) -> Array:
        return self.domain.coordinates(self.select(X)) / self.lengthscale

    def eigenpairs(self, domain: Domain, count: int) -> tuple[Array, Rule] | None:
        """Of the covariance operator, on the kernel's own domain."""
        if type(domain) is not type(self.domain) or repr(domain) != repr(self.domain):
            return None
        return self._spectrum[0][:count], lambda X: self._eigenfunctions(X)[:, :count]


class ManifoldMatern(_OnManifold):
    """k(x, y) ∝ Σⱼ (2 nu/lengthscale² + λⱼ)^−(nu + d/2) φⱼ(x) φⱼ(y), on a manifold of dimension d.

    The λⱼ and φⱼ are the eigenpairs of its Laplace–Beltrami operator (Borovitskiy et al. 2020). Over distances at which
    the manifold is about flat, this is `Matern`.

    Parameters
    ----------
    domain : a `Circle`, `Torus`, `Sphere` or `Mesh`.
    nu : the smoothness, which is not learned.
    lengthscale : along the manifold, in its units: radians on the unit sphere.
    variance : the mean of k(x, x) over the manifold.
    n_terms : the number of eigenpairs. By default 300 to 2,000, and more for a shorter length scale, if that is given.
    """

    nu: float = 1.5


class Heat(_OnManifold):
    """k(x, y) ∝ Σⱼ exp(−lengthscale² λⱼ/2) φⱼ(x) φⱼ(y): a manifold's `RBF`. See `ManifoldMatern` for the parameters."""


class ReducedRank(_Spectral):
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

    settings: ClassVar[tuple[str, ...]] = (*_Spectral.settings, "buffer", "aspect")
    dimensions: ClassVar[dict[str, int]] = {"lengthscale": 1}

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("buffer", "aspect"):
            if (value := getattr(self, name)) is not None:
                check_positive(value, f"The {name} of ReducedRank", 1)
        if not isinstance(self.domain, Box | None) or isinstance(self.domain, Torus):
            raise TypeError(f"The domain of ReducedRank must be an Interval or a Box, not {self.domain!r}.")

    def placed(self, X: Array) -> Self:
        if len(self.positions) > 4:
            raise ValueError(
                f"Waves cannot fill {len(self.positions)} columns. Give ReducedRank at most 4, or use Matern."
            )
        self = self.having(domain=self.domain or bounding_box(self, self.select(X)))
        require_domain_width(self, self.domain, self.select(X))
        for name in ("buffer", "aspect"):
            self.require_one_per_column(name, getattr(self, name))
        if self.buffer is None:
            self.buffer = _plain(np.maximum(1.0, 6 * self.lengthscale / self.domain.sides)) if self._given else 1.0
        if self.aspect is None:
            self.aspect = self._best_aspect if self._given else 1.0
        return super().placed(X)

    def refined(self, fitted: Any, X: Array) -> Self:
        """With the waves shared out by the learned length scales, and more of them, if some column is left short."""
        if "lengthscale" not in fitted.learned or fitted._terms_needed(_SHARE_TO_REGAIN) <= fitted.n_terms:
            return self
        # A length scale below that of the shortest wave is known only to be short.
        turns = abs(fitted._manifold.wave_numbers(fitted.n_terms)).max(initial=1)
        fitted = fitted.having(lengthscale=np.maximum(fitted.lengthscale, fitted._periods / (2 * np.pi * turns)))
        best = fitted.having(aspect=fitted._best_aspect if self.aspect is None else self.aspect)
        count = self.n_terms or (_MOST_TERMS if best._terms_needed(_ALARMING_SHARE) > _USUAL_TERMS else fitted.n_terms)
        gain = count / fitted.n_terms * fitted._volume() / best._volume()
        return replace(self, aspect=best.aspect, n_terms=count) if gain > 1.5 else self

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
        return _eigenpairs(self._manifold, self.n_terms).functions(unit / np.add(1, self.buffer) * self.aspect)

    def _squares(self) -> Array:
        return (2 * np.pi * self._manifold.wave_numbers(self.n_terms or 1) * self.lengthscale / self._periods).T ** 2

    def _volume(self) -> float:
        """That of the least box of this aspect which holds the periods."""
        sides = self._manifold.sides
        return float(np.prod(sides * np.max(self._periods / self.lengthscale / sides)))

    def first_guess(self, name: str, clues: Clues) -> Free:
        sides, start = self.domain.sides, getattr(self.asked[name], "start", None)
        common = start is not None and not np.ndim(start)
        sides = sides.mean() if common else sides
        return Free(sides / 5, sides * 1e-4, sides * 100, "common" if common else "each", (-np.log(4),))

    def locate(self, X: Array) -> Array:
        return (self.select(X) - self.origin) / self.lengthscale


@lru_cache(maxsize=8)
def _eigenpairs(manifold: Manifold, count: int) -> Eigenpairs:
    return manifold.eigenpairs(count)


@lru_cache
def _torus(*periods: float) -> Torus:
    return Torus(*periods)


def _plain(values: Array) -> Any:
    """To three digits, and as one number if they agree."""
    rounded = [float(f"{value:.3g}") for value in values]
    return rounded if np.ptp(rounded) else rounded[0]


def bounding_box(kernel: Leaf, points: Array) -> Box:
    """Around the points. A column that does not vary borrows its extent."""
    if not len(points):
        raise ValueError(f"{type(kernel).__name__} needs a domain, or points to put one around.")
    lower, upper = points.min(axis=0), points.max(axis=0)
    margin = (lower == upper) * ((upper - lower).max() or np.max(kernel.lengthscale)) / 2  # type: ignore[attr-defined]
    return Box(*zip(lower - margin, upper + margin, strict=True))


def named_columns(domain: Domain | None, schema: Schema) -> list[int]:
    """Those that a box names, if the points' columns have names."""
    return (
        schema.positions(domain.schema.names)
        if isinstance(domain, Box) and domain.schema.names and schema.names
        else []
    )


def require_domain_width(kernel: Leaf, domain: Domain, points: Array) -> None:
    widths = (2, 3) if isinstance(domain, Sphere) else (domain.schema.width,)
    if points.shape[1] not in widths:
        raise ValueError(
            f"{type(kernel).__name__} acts on {points.shape[1]} columns, but a point of {domain!r} has "
            f"{' or '.join(map(str, widths))}. Choose them with columns=."
        )
