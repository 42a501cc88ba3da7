"""How a response y is distributed about a latent value f.

`exposure` is how much was observed in each row: the trials of a binomial, the time or area behind a count, or
the precision of a measurement. `dispersion` scales the variance; left out, it is learned with the model.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Any, ClassVar, Protocol

import numpy as np
from scipy import stats
from scipy.special import betaln, gammaln, log_ndtr, logit, ndtri

from mercer.inputs import Array

__all__ = [
    "Bernoulli",
    "Binomial",
    "Dispersed",
    "Gamma",
    "Gaussian",
    "Likelihood",
    "Logit",
    "NegativeBinomial",
    "Poisson",
    "Probit",
    "StudentT",
]


class Likelihood(ABC):
    """p(y | f), row by row."""

    additive: ClassVar[bool] = False
    """Whether y is f plus a symmetric error."""
    tilt: ClassVar[int] = 0
    """If not 0, averaging `derivatives` over a normal error in f, of variance v, is moving f by tilt · v / 2."""

    @abstractmethod
    def log_density(self, y: Array, latent: Array, exposure: Array) -> Array:
        """log p(y | f), constants included."""

    @abstractmethod
    def derivatives(self, y: Array, latent: Array, exposure: Array) -> tuple[Array, Array]:
        """∂ log p / ∂f, and the curvature −∂² log p / ∂f², or a positive bound if that can be negative."""

    @abstractmethod
    def fisher(self, latent: Array, exposure: Array) -> Array:
        """E[(∂ log p / ∂f)²], the information in a row."""

    @abstractmethod
    def mean(self, latent: Array, exposure: Array) -> Array:
        """E[y | f], which rises with f."""

    @abstractmethod
    def distribution(self, latent: Array, exposure: Array) -> Any:
        """y | f as a frozen SciPy distribution."""

    @abstractmethod
    def start(self, y: Array, exposure: Array) -> Array:
        """A finite latent value that suits each response, or an error that names an impossible one."""

    def moments(self, latent: Array, variance: Array, exposure: Array) -> tuple[Array, Array]:
        """The mean and variance of y when f is normal, with this mean and variance. These are for an additive error."""
        return latent, variance + np.nan_to_num(self.distribution(latent, exposure).var(), nan=np.inf, posinf=np.inf)


@dataclass(frozen=True)
class Dispersed(Likelihood):
    """A likelihood with a variance parameter φ."""

    dispersion: float | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        if self.dispersion is not None and not 0 < self.dispersion < np.inf:
            raise ValueError(f"dispersion must be positive and finite, but it is {self.dispersion}.")

    @property
    def phi(self) -> float:
        if self.dispersion is None:
            raise ValueError(f"{self} has no dispersion yet. Give one, or use a fitted model's likelihood_.")
        return self.dispersion


@dataclass(frozen=True)
class Gaussian(Dispersed):
    """y ~ N(f, φ / exposure)."""

    additive: ClassVar[bool] = True

    def log_density(self, y: Array, latent: Array, exposure: Array) -> Array:
        precision = exposure / self.phi
        return (np.log(precision / (2 * np.pi)) - precision * (y - latent) ** 2) / 2

    def derivatives(self, y: Array, latent: Array, exposure: Array) -> tuple[Array, Array]:
        precision = self.fisher(latent, exposure)
        return precision * (y - latent), precision

    def fisher(self, latent: Array, exposure: Array) -> Array:
        return np.broadcast_to(exposure / self.phi, latent.shape)

    def mean(self, latent: Array, exposure: Array) -> Array:
        return latent

    def distribution(self, latent: Array, exposure: Array) -> Any:
        return stats.norm(latent, np.sqrt(self.phi / exposure))

    def start(self, y: Array, exposure: Array) -> Array:
        return y


@dataclass(frozen=True)
class StudentT(Dispersed):
    """y = f + √(φ / exposure) t, where t has `dof` degrees of freedom. Outliers barely move the fit."""

    dof: float = 4.0
    additive: ClassVar[bool] = True

    def __post_init__(self) -> None:
        super().__post_init__()
        if not 0 < self.dof < np.inf:
            raise ValueError(f"dof must be positive and finite, but it is {self.dof}.")

    def log_density(self, y: Array, latent: Array, exposure: Array) -> Array:
        width = self.dof * self.phi / exposure
        tails = (self.dof + 1) * np.log1p((y - latent) ** 2 / width)
        return -(tails + np.log(width)) / 2 - betaln(self.dof / 2, 0.5)

    def derivatives(self, y: Array, latent: Array, exposure: Array) -> tuple[Array, Array]:
        bound = (self.dof + 1) / (self.dof * self.phi / exposure + (y - latent) ** 2)
        return bound * (y - latent), bound

    def fisher(self, latent: Array, exposure: Array) -> Array:
        return np.broadcast_to((self.dof + 1) / (self.dof + 3) * exposure / self.phi, latent.shape)

    def mean(self, latent: Array, exposure: Array) -> Array:
        return latent

    def distribution(self, latent: Array, exposure: Array) -> Any:
        return stats.t(self.dof, latent, np.sqrt(self.phi / exposure))

    def start(self, y: Array, exposure: Array) -> Array:
        return y


class Link(Protocol):
    """A probability F(f), with F(−f) = 1 − F(f)."""

    def log_probability(self, latent: Array) -> Array: ...

    def derivatives(self, latent: Array) -> tuple[Array, Array]:
        """∂ log F / ∂f and −∂² log F / ∂f²."""

    def latent(self, probability: Array) -> Array: ...


@dataclass(frozen=True)
class Logit:
    """F(f) = 1 / (1 + exp(−f))."""

    def log_probability(self, latent: Array) -> Array:
        return np.minimum(latent, 0) - np.log1p(np.exp(-np.abs(latent)))

    def derivatives(self, latent: Array) -> tuple[Array, Array]:
        odds = np.exp(-np.abs(latent))  # Of the less likely outcome, so that nothing overflows.
        likelier = 1 / (1 + odds)
        return np.maximum(odds, latent < 0) * likelier, odds * likelier**2

    def latent(self, probability: Array) -> Array:
        return logit(probability)


@dataclass(frozen=True)
class Probit:
    """F(f) = Φ(f), the standard normal distribution function."""

    def log_probability(self, latent: Array) -> Array:
        return log_ndtr(latent)

    def derivatives(self, latent: Array) -> tuple[Array, Array]:
        slope = np.exp(-(latent**2) / 2 - log_ndtr(latent)) / np.sqrt(2 * np.pi)
        return slope, slope * (slope + latent)

    def latent(self, probability: Array) -> Array:
        return ndtri(probability)


@dataclass(frozen=True)
class Binomial(Likelihood):
    """y successes in `exposure` trials, each with probability F(f)."""

    link: Link = field(default_factory=Logit)

    def __post_init__(self) -> None:
        if isinstance(self.link, str | type):
            raise TypeError(f"link must be an object such as Logit() or Probit(), but it is {self.link!r}.")

    def log_density(self, y: Array, latent: Array, exposure: Array) -> Array:
        failures = exposure - y
        orders = _log_factorial(exposure) - _log_factorial(y) - _log_factorial(failures)
        return orders + y * self.link.log_probability(latent) + failures * self.link.log_probability(-latent)

    def derivatives(self, y: Array, latent: Array, exposure: Array) -> tuple[Array, Array]:
        (rise, rise_bend), (fall, fall_bend) = self.link.derivatives(latent), self.link.derivatives(-latent)
        return y * rise - (exposure - y) * fall, y * rise_bend + (exposure - y) * fall_bend

    def fisher(self, latent: Array, exposure: Array) -> Array:
        return exposure * self.link.derivatives(latent)[0] * self.link.derivatives(-latent)[0]

    def mean(self, latent: Array, exposure: Array) -> Array:
        return exposure * np.exp(self.link.log_probability(latent))

    def distribution(self, latent: Array, exposure: Array) -> Any:
        return stats.binom(np.asarray(exposure, int), np.exp(self.link.log_probability(latent)))

    def start(self, y: Array, exposure: Array) -> Array:
        _require(_is_count(exposure), exposure, "exposure, the number of trials, must be whole")
        _require(_is_count(y) & (y <= exposure), y, "y must count successes, from 0 to exposure (the trials)")
        return self.link.latent((y + 0.5) / (exposure + 1))

    def moments(self, latent: Array, variance: Array, exposure: Array) -> tuple[Array, Array]:
        sd, chance, square = np.sqrt(variance), np.zeros(latent.shape), np.zeros(latent.shape)
        for node, weight in zip(*normal_nodes(0.1, 7.0), strict=True):
            given = np.exp(self.link.log_probability(latent + node * sd))
            chance, square = chance + weight * given, square + weight * given**2
        return exposure * chance, np.maximum(exposure * (chance - square) + exposure**2 * (square - chance**2), 0.0)


@dataclass(frozen=True)
class Bernoulli(Binomial):
    """y is 1 with probability F(f), and otherwise 0."""

    def log_density(self, y: Array, latent: Array, exposure: Array) -> Array:
        return self.link.log_probability((2 * y - 1) * latent)

    def derivatives(self, y: Array, latent: Array, exposure: Array) -> tuple[Array, Array]:
        side = 2 * y - 1
        slope, curvature = self.link.derivatives(side * latent)
        return side * slope, curvature

    def start(self, y: Array, exposure: Array) -> Array:
        _require(exposure == 1, exposure, "exposure must be 1 (Binomial takes more trials)")
        _require((y == 0) | (y == 1), y, "y must be 0 or 1")
        return (2 * y - 1) * self.link.latent(np.array(0.75))


class _LogLink(Likelihood):
    def mean(self, latent: Array, exposure: Array) -> Array:
        return exposure * np.exp(latent)

    def moments(self, latent: Array, variance: Array, exposure: Array) -> tuple[Array, Array]:
        mean = self.mean(latent + variance / 2, exposure)
        spread = self.mean(latent + variance, exposure) ** 2 * -np.expm1(-variance)
        return mean, spread + self._mean_variance(mean, mean**2 + spread)

    @abstractmethod
    def _mean_variance(self, mean: Array, square: Array) -> Array:
        """E[Var(y | f)], from E[μ] and E[μ²]."""


class _Counts(_LogLink):
    def start(self, y: Array, exposure: Array) -> Array:
        _require(_is_count(y), y, "y must be a whole count of 0 or more (for rates, give exposure=)")
        return np.log((y + 0.5) / exposure)


@dataclass(frozen=True)
class Poisson(_Counts):
    """Counts with mean and variance μ = exposure · exp(f)."""

    tilt: ClassVar[int] = 1

    def log_density(self, y: Array, latent: Array, exposure: Array) -> Array:
        return y * (latent + np.log(exposure)) - self.mean(latent, exposure) - _log_factorial(y)

    def derivatives(self, y: Array, latent: Array, exposure: Array) -> tuple[Array, Array]:
        mean = self.mean(latent, exposure)
        return y - mean, mean

    def fisher(self, latent: Array, exposure: Array) -> Array:
        return self.mean(latent, exposure)

    def distribution(self, latent: Array, exposure: Array) -> Any:
        return stats.poisson(self.mean(latent, exposure))

    def _mean_variance(self, mean: Array, square: Array) -> Array:
        return mean


@dataclass(frozen=True)
class NegativeBinomial(Dispersed, _Counts):
    """Counts with mean μ = exposure · exp(f) and variance μ + φ μ²."""

    def log_density(self, y: Array, latent: Array, exposure: Array) -> Array:
        size, log_excess = 1 / self.phi, latent + np.log(exposure * self.phi)
        orders = -betaln(size, y + 1) - np.log(size + y)
        return orders + y * log_excess - (y + size) * np.log1p(np.exp(log_excess))

    def derivatives(self, y: Array, latent: Array, exposure: Array) -> tuple[Array, Array]:
        mean = self.mean(latent, exposure)
        inflation = 1 + self.phi * mean
        return (y - mean) / inflation, mean * (1 + self.phi * y) / inflation**2

    def fisher(self, latent: Array, exposure: Array) -> Array:
        mean = self.mean(latent, exposure)
        return mean / (1 + self.phi * mean)

    def distribution(self, latent: Array, exposure: Array) -> Any:
        return stats.nbinom(1 / self.phi, 1 / (1 + self.phi * self.mean(latent, exposure)))

    def _mean_variance(self, mean: Array, square: Array) -> Array:
        return mean + self.phi * square


@dataclass(frozen=True)
class Gamma(Dispersed, _LogLink):
    """Positive amounts with mean μ = exposure · exp(f) and variance φ μ². The shape is 1 / φ."""

    tilt: ClassVar[int] = -1

    def log_density(self, y: Array, latent: Array, exposure: Array) -> Array:
        shape, ratio = 1 / self.phi, y / self.mean(latent, exposure)
        return shape * (np.log(shape * ratio) - ratio) - np.log(y) - gammaln(shape)

    def derivatives(self, y: Array, latent: Array, exposure: Array) -> tuple[Array, Array]:
        ratio = y / self.mean(latent, exposure)
        return (ratio - 1) / self.phi, ratio / self.phi

    def fisher(self, latent: Array, exposure: Array) -> Array:
        return np.full(latent.shape, 1 / self.phi)

    def distribution(self, latent: Array, exposure: Array) -> Any:
        return stats.gamma(1 / self.phi, scale=self.phi * self.mean(latent, exposure))

    def start(self, y: Array, exposure: Array) -> Array:
        _require(y > 0, y, "y must be positive")
        return np.log(y / exposure)

    def _mean_variance(self, mean: Array, square: Array) -> Array:
        return self.phi * square


def normal_nodes(step: float, reach: float) -> tuple[Array, Array]:
    """The trapezoidal rule for a standard normal. Unlike Gauss's, it stays accurate for steep sigmoids."""
    nodes = step * np.arange(-int(reach / step), int(reach / step) + 1)
    weights = np.exp(-(nodes**2) / 2)
    return nodes, weights / weights.sum()


def _log_factorial(count: Array) -> Array:
    return gammaln(count + 1)


def _is_count(y: Array) -> Array:
    return (y >= 0) & (y == np.floor(y))


def _require(holds: Array, values: Array, rule: str) -> None:
    if not holds.all():
        row = int(np.argmin(holds))
        raise ValueError(f"Under this likelihood {rule}, but it is {values[row]:g} at row {row}.")
