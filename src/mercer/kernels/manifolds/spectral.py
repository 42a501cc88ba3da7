"""Kernels from the spectrum of the Laplacian: Matérn and heat kernels on manifolds."""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import replace
from functools import cached_property, lru_cache
from math import gamma
from typing import Any, Self

import numpy as np
from scipy.special import chdtrc, chdtri, fdtrc, fdtri, softmax

from mercer.domains import Domain, Mesh
from mercer.domains.base import Rule
from mercer.domains.manifolds import Eigenpairs, Manifold
from mercer.engine.pairs import Pairs
from mercer.inputs import Array, Schema, as_count, warn
from mercer.kernels.base import Term
from mercer.kernels.given import check_positive, show
from mercer.kernels.manifolds.base import OnDomain
from mercer.kernels.parameters import Clues, Free
from mercer.kernels.scales import site_spacing
from mercer.kernels.weights import Independent

# Numbers of terms: at first, the most that are taken for the last digits' sake, and the most that are taken unasked.
_TERMS_ON_A_LINE, _USUAL_TERMS, _CHEAP_TERMS, _MOST_TERMS = 300, 1000, 2000, 4000
_LARGE_MESH, _USUAL_ON_A_LARGE_MESH, _MOST_ON_A_LARGE_MESH = 3000, 300, 1000
# Shares of the variance that lie in the terms left out.
_NEGLIGIBLE, _TOLERABLE, _TOO_MUCH = 1e-3, 0.01, 0.05
_LEAST_SHARE = 1e-40


class Spectral(OnDomain):
    """k(x, y) = Σⱼ S(λⱼ) φⱼ(x) φⱼ(y) over the first eigenpairs, scaled so that k(x, x) averages `variance`."""

    n_terms: int | None = None

    settings = ("n_terms", "nu")
    _chose_terms = False
    """Whether `n_terms` was left out, which makes too few an error of ours and not the user's choice."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.n_terms is not None:
            as_count(self.n_terms, "n_terms")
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

    def unresolved_variance(self) -> float:
        width, nu, count = self._manifold.dimension, self._nu, len(self._spectrum[0])
        squared = 4 * np.pi * (count * gamma(width / 2 + 1) / self._volume()) ** (2 / width)
        lost = chdtrc(width, squared) if nu == np.inf else fdtrc(width, 2 * nu, squared / width)
        return float(self.variance * lost / max(1 - lost, _NEGLIGIBLE))

    def _laid_out(self) -> Self:
        """With whatever the manifold depends on settled."""
        return self

    def bound_to(self, schema: Schema, X: Array) -> Self:
        self = super().bound_to(schema, X)._laid_out()
        if self.n_terms:
            return self
        usual = _TERMS_ON_A_LINE if self._manifold.dimension == 1 else _USUAL_TERMS
        if self._vertices > _LARGE_MESH:
            usual = _USUAL_ON_A_LARGE_MESH
        elif self.is_fixed("lengthscale"):
            usual = int(np.clip(self._terms_needed(_NEGLIGIBLE), usual, _CHEAP_TERMS))
        self.n_terms, self._chose_terms = min(usual, self._most_terms), True
        if self.is_fixed("lengthscale"):
            self.n_terms = self._more_terms() if self._loses(_TOO_MUCH) else self.n_terms
            self.doubt(X)
        return self

    def refined(self, fitted: Self, X: Array) -> Self:
        """With more terms, if the learned length scale needs them."""
        if self.n_terms or not fitted._falls_short(X):
            return self
        return replace(self, n_terms=fitted._more_terms()).having(_chose_terms=True)

    @property
    def _vertices(self) -> int:
        return len(self.domain.vertices) if isinstance(self.domain, Mesh) else 0

    @property
    def _most_terms(self) -> int:
        return _MOST_ON_A_LARGE_MESH if self._vertices > _LARGE_MESH else self._vertices or _MOST_TERMS

    @property
    def _tolerance(self) -> float:
        """On a line, a few more terms hold far more of the variance."""
        return _NEGLIGIBLE if self._manifold.dimension == 1 else _TOLERABLE

    def _more_terms(self) -> int:
        """With room to spare, as each try costs a whole fit."""
        wanted = max(1.3 * self._terms_needed(self._tolerance), 2 * (self.n_terms or 0))
        return int(min(wanted, self._most_terms))

    def _loses(self, share: float) -> bool:
        """Whether the terms leave out more than this share of the variance. A mesh has only one for each vertex."""
        return not 0 < self._vertices <= (self.n_terms or 0) and self._terms_needed(share) > (self.n_terms or 0)

    def _falls_short(self, X: Array) -> bool:
        """Whether a fit would gain from more terms."""
        learned = "lengthscale" in self.learned
        return learned and (self._loses(_TOO_MUCH) or (self._loses(self._tolerance) and self._hides_detail(X)))

    def _hides_detail(self, X: Array) -> bool:
        """Whether sites are closer than the terms resolve. If not, what is left out is only noise to them."""
        resolved = (self._volume() / (self.n_terms or 1)) ** (1 / self._manifold.dimension)
        return site_spacing(self.locate(X)) < resolved / 2

    def doubt(self, X: Array) -> str | None:
        if not self._loses(_TOO_MUCH):
            return None
        message = (
            f"The {self.n_terms:,} terms of {self.title} miss detail at lengthscale={show(self.lengthscale, 4)}: it "
            f"takes about {self._terms_needed(_TOO_MUCH):,.0f} to hold {1 - _TOO_MUCH:.0%} of the variance. Raise "
            "n_terms, or use SPDE or Matern, which suit short length scales."
        )
        if not self._chose_terms:
            warn(message)
        elif "lengthscale" not in self.learned or self._hides_detail(X):
            raise ValueError(message)
        return None

    def _features(self, X: Array) -> Array:
        # Outside a fit, nothing replaces the 1 that stands for a length scale left out.
        if self._chose_terms and self.asked["lengthscale"] is None and np.array_equal(self.lengthscale, 1.0):
            self.doubt(X)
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


class _OnManifold(Spectral):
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
        return laplacian_eigenpairs(self.domain, self.n_terms).functions(self.select(X))

    def _squares(self) -> Array:
        return self.lengthscale**2 * laplacian_eigenpairs(self.domain, self.n_terms).values[None]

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
    n_terms : the number of eigenpairs. By default as many as the length scale needs, from 300 to 4,000.
    """

    nu: float = 1.5


class Heat(_OnManifold):
    """k(x, y) ∝ Σⱼ exp(−lengthscale² λⱼ/2) φⱼ(x) φⱼ(y): a manifold's `RBF`. See `ManifoldMatern` for the parameters."""


@lru_cache(maxsize=8)
def laplacian_eigenpairs(manifold: Manifold, count: int) -> Eigenpairs:
    return manifold.eigenpairs(count)
