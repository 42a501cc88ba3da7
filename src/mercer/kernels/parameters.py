"""Parameters as they are learned: the data for a first guess (`Clues`), and how each then moves (`Free`)."""

from dataclasses import dataclass, replace
from typing import Any, Literal, TypeAlias

import numpy as np

from mercer.inputs import Array
from mercer.kernels.given import Learn

Value: TypeAlias = Any
"""A positive number, one per column, or a matrix; `Learn(...)`; or `None`, to leave it to the data."""

_MOST_SHEAR = 100.0


def whitening(lengthscale: Array) -> Array:
    """The upper triangular A with positive diagonal and AᵀA = L⁻², for a matrix length scale L."""
    triangle = np.linalg.qr(np.linalg.inv(lengthscale), mode="r")
    return triangle * np.sign(np.diag(triangle))[:, None]


def _lengthscale(unwhitening: Array) -> Array:
    """The symmetric L with L² = BBᵀ, for B = A⁻¹."""
    left, _, right = np.linalg.svd(unwhitening)
    root = unwhitening @ (left @ right).T
    # Each row is accurate relative to its own size, so the smaller row gives a shared entry.
    size = np.argsort(np.argsort(np.abs(root).max(axis=1)))
    return np.where(size[:, None] <= size, root, root.T)


@dataclass(frozen=True)
class Free:
    """A parameter being learned, in coordinates θ that are 0 at `start` and carry no units.

    "common" scales the whole value by exp θ, and "each" scales each entry. "matrix" writes a length scale's
    whitening as U diag(1/ℓ), and moves log ℓ and the entries above the unit diagonal of U.
    """

    start: Any
    lower: Any
    upper: Any
    form: Literal["common", "each", "matrix"] = "common"
    trials: tuple[Any, ...] = ()
    """Other values of log(value / start), common or by entry, that are worth a look before the search begins."""
    amplitude: float = 0.0
    """How far θ moves when the whole covariance is multiplied by e."""
    usual: Any = None
    """The first guess, if the start is not it."""
    prior: Any = None
    name: str | None = None
    label: str = ""

    def told(self, learn: Learn | None) -> "Free":
        """This guess, overruled by whatever the user said."""
        if learn is None:
            return self
        free = replace(self, prior=learn.prior, name=learn.name)
        if learn.start is not None:
            unit = np.eye(len(self.start)) if np.ndim(self.start) > np.ndim(learn.start) else 1.0
            free = replace(free, start=np.multiply(learn.start, unit), usual=self.start)
            # A start that is the first guess itself says nothing against the other trials.
            free = free if np.allclose(free.start, self.start, 1e-9, 0) else replace(free, trials=())
        scales = free._scales
        bounds = learn.bounds
        if bounds is None and hasattr(learn.prior, "support"):
            low, high = learn.prior.support()
            bounds = (max(low, 0) * (1 + 1e-9), high * (1 - 1e-9)) if low > 0 or high < np.inf else None
        if bounds is None:
            return replace(free, lower=np.minimum(free.lower, scales / 10), upper=np.maximum(free.upper, scales * 10))
        lower, upper = (np.asarray(bound, float) for bound in bounds)
        lower = np.where(lower > 0, lower, np.minimum(free.lower, np.minimum(scales, upper) / 10))
        upper = np.where(upper < np.inf, upper, np.maximum(free.upper, np.maximum(scales, lower) * 10))
        start = free.start if learn.start is not None else np.clip(scales, lower, upper)
        return replace(free, start=np.diag(start) if np.ndim(start) < np.ndim(free.start) else start, lower=lower,
                       upper=upper)  # fmt: skip

    @property
    def size(self) -> int:
        width = len(np.atleast_1d(self.start))
        return {"common": 1, "each": width, "matrix": width * (width + 1) // 2}[self.form]

    @property
    def growth(self) -> Array:
        """The direction in θ that multiplies the value by e."""
        return (np.arange(self.size) < np.size(self._scales)).astype(float)

    def stretch(self, logs: Any) -> Array:
        """The change in θ that multiplies the value by exp(logs), or comes nearest."""
        if self.form == "common":
            return np.array([np.mean(logs)])
        return np.pad(np.broadcast_to(logs, np.size(self._scales)), (0, self.size - np.size(self._scales)))

    def box(self) -> tuple[Array, Array]:
        """The bounds on θ."""
        lower, upper = (np.atleast_1d(np.log(bound / self._scales)) for bound in (self.lower, self.upper))
        if self.form == "common":
            return lower.max(keepdims=True), upper.min(keepdims=True)
        shears = np.full(self.size - len(lower), _MOST_SHEAR)
        return np.append(lower, -shears), np.append(upper, shears)

    def usual_theta(self) -> Array:
        """Where the first guess is."""
        logs = np.atleast_1d(np.log(replace(self, start=self.start if self.usual is None else self.usual)._scales))
        logs = logs - np.log(self._scales)
        if self.form == "matrix":
            return np.append(logs, -self._shear(np.zeros(self.size))[np.triu_indices(len(logs), 1)])
        return logs if self.form == "each" else logs.mean(keepdims=True)

    def value(self, theta: Array) -> Any:
        if self.form == "matrix":
            scales = self._scales * np.exp(theta[: len(self.start)])
            return _lengthscale(scales[:, None] * np.linalg.inv(self._shear(theta)))
        value = self.start * np.exp(theta if self.form == "each" else theta[0])
        return value if np.ndim(value) else float(value)

    def jacobian(self, theta: Array) -> Array:
        """Maps a kernel's pullback to derivatives in θ.

        Kernels differentiate in the log of a value. For a matrix, whose whitening A becomes (I − G) A, they
        differentiate in the upper triangle of G.
        """
        if self.form != "matrix":
            return np.eye(self.size)
        shear = self._shear(theta)
        inverse, upper = np.linalg.inv(shear), np.triu_indices(len(shear))
        stretches = [np.outer(shear[:, c], inverse[c])[upper] for c in range(len(shear))]
        unit = np.eye(len(shear))
        shears = [-np.outer(unit[a], inverse[b])[upper] for a, b in zip(*np.triu_indices(len(shear), 1), strict=True)]
        return np.array(stretches + shears)

    def log_prior(self, theta: Array) -> float:
        return float(np.sum(getattr(self.prior, "logpdf", self.prior)(self.value(theta))))

    @property
    def _scales(self) -> Any:
        return 1 / np.diag(whitening(self.start)) if np.ndim(self.start) == 2 else self.start

    def _shear(self, theta: Array) -> Array:
        shear = whitening(self.start) * self._scales
        shear[np.triu_indices(len(shear), 1)] += theta[len(shear) :]
        return shear


@dataclass(frozen=True)
class Clues:
    """The data, as far as first guesses need it. `y` has its trend removed."""

    X: Array
    y: Array
    fineness: float | None = None
    """If like parts of a sum share out the scales: this one's length scale, relative to the spread of the data."""
    largest: float = np.inf
    """The most that a learned term may add to the variance, unless the user gives bounds or a prior."""
