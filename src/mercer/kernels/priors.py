"""Penalised-complexity priors (Fuglstad, Simpson, Lindgren and Rue, 2019), for `Learn(prior=...)`.

Each gives the density of its parameter's logarithm, so that the mode does not depend on whether one speaks of a
variance or an sd. The density of the variance itself is infinite at 0, and would always have a mode there.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mercer.inputs import Array
from mercer.kernels.given import check_positive


@dataclass(frozen=True)
class RangePrior:
    """For a length scale: P(range < `below`) = `probability`, for a field in `dimension` dimensions.

    The range is twice the length scale, where a Matérn correlation is near 0.13. It shrinks towards infinity.
    """

    below: float
    probability: float = 0.05
    dimension: int = 2

    def __post_init__(self) -> None:
        _check("RangePrior", self.probability, below=self.below, dimension=self.dimension)

    def __call__(self, lengthscale: Any) -> Array:
        ranges = 2 * (np.linalg.eigvalsh(lengthscale) if np.ndim(lengthscale) == 2 else np.asarray(lengthscale))
        return _log_density(self.below / ranges, self.dimension / 2, self.probability)


@dataclass(frozen=True)
class SdPrior:
    """For a variance or the noise: its root has P(sd > `above`) = `probability`. It shrinks towards 0."""

    above: float
    probability: float = 0.05

    def __post_init__(self) -> None:
        _check("SdPrior", self.probability, above=self.above)

    def __call__(self, variance: Any) -> Array:
        return _log_density(np.asarray(variance) / self.above**2, 0.5, self.probability)


def _log_density(ratio: Array, power: float, probability: float) -> Array:
    """Of log ratio, where ratio^power is exponential and exceeds 1 with this probability."""
    distance = -np.log(probability) * ratio**power
    return np.log(power * distance) - distance


def _check(owner: str, probability: float, **positive: float) -> None:
    for name, value in positive.items():
        check_positive(value, f"`{name}` in {owner}")
    if not 0 < probability < 1:
        raise ValueError(f"The probability of {owner} must lie between 0 and 1, not {probability!r}.")
