"""Learn a kernel's parameters and several noises from readings of any functionals, by restricted likelihood.

Kernels have no pullback through their input derivatives, so this differences the covariance matrix instead, one
parameter at a time.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np

from mercer.engine.progress import tick
from mercer.inference.coordinates import Coordinates
from mercer.inference.optimiser import Minimum, minimise
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.kernels.parameters import Free
from mercer.solvers.conditioning import DenseFit

_STEP, _TOLERANCE, _LEAST_NOISE = 1e-4, 0.01, 1e-9


@dataclass(frozen=True)
class Noises:
    """Reading i has the variance `known[i]`, plus that of `free[groups[i]]` unless its group is −1."""

    known: Array
    groups: Array
    free: Sequence[Free]

    def variances(self, learned: Sequence[float]) -> Array:
        return self.known + np.append(learned, 0.0)[self.groups]


class ReadingEvidence:
    """readings = trend @ β + N(0, covariance(kernel) + noise), with a flat prior on β."""

    def __init__(
        self,
        guess: tuple[Kernel, list[Free]],
        covariance: Callable[[Kernel], Array],
        noises: Noises,
        trend: Array,
        readings: Array,
    ) -> None:
        fixed = guess[0].map_leaves(lambda leaf: leaf.having(learned={}))
        self.parts = [Coordinates(*guess, 0.0), *(Coordinates(fixed, [], one) for one in noises.free)]
        self._ends = np.cumsum([part.size for part in self.parts])
        self._noises, self.trend, self.readings = noises, trend, readings
        self._signal = lru_cache(1)(lambda theta: covariance(self.parts[0].at(np.array(theta))[0]))

    def split(self, theta: Array) -> list[tuple[Coordinates, Array]]:
        return list(zip(self.parts, np.split(theta, self._ends[:-1]), strict=True))

    def at(self, theta: Array) -> tuple[Kernel, list[float]]:
        """The kernel and the learned noises."""
        first, *others = (part.at(own) for part, own in self.split(theta))
        return first[0], [noise for _, noise in others]

    def covariance(self, theta: Array) -> Array:
        signal = self._signal(tuple(theta[: self._ends[0]]))
        return signal + np.diag(self._noises.variances(self.at(theta)[1]) + _LEAST_NOISE * signal.diagonal())

    def __call__(self, theta: Array) -> "Judgement | None":
        tick()
        try:
            judgement = Judgement(self, theta)
        except np.linalg.LinAlgError:
            return None
        return judgement if np.isfinite(judgement.value) else None

    def learn(self) -> Minimum["Judgement"]:
        """Descend from the best of each parameter's trial values."""
        lower, upper = (np.concatenate(side) for side in zip(*(part.bounds for part in self.parts), strict=True))
        if (best := self(np.zeros(len(lower)))) is None:
            raise ValueError("The covariance of the readings is not positive definite. Is the kernel valid?")
        for free, span in self.parts[0].parameters:
            start = best.theta
            for trial in free.trials:
                theta = start.copy()
                theta[span] += trial * free.growth
                if (tried := self(np.clip(theta, lower, upper))) and tried.value < best.value:
                    best = tried
        return minimise(self, best, (lower, upper), _TOLERANCE)


class Judgement:
    """Minus the log of the restricted likelihood and the priors, at one θ."""

    def __init__(self, evidence: ReadingEvidence, theta: Array) -> None:
        self.theta, self._evidence = theta, evidence
        self._fit = fit = DenseFit(evidence.covariance(theta), evidence.readings, evidence.trend)
        prior = sum(part.prior(own) for part, own in evidence.split(theta))
        self.value = float(fit.log_determinant + fit.residual @ fit.residual) / 2 + prior

    def derivatives(self) -> tuple[Array, Array]:
        """The gradient, and the average information."""
        evidence, basis, root = self._evidence, self._fit.basis, self._fit.cholesky.inverse_root
        on_trend, solved = root @ basis, root @ self._fit.residual
        weights = root @ root.T - on_trend @ on_trend.T - np.outer(solved, solved)
        gradient, pushed = np.empty(len(self.theta)), np.empty((len(self.theta), len(solved)))
        here = evidence.covariance(self.theta)
        for at, step in list(enumerate(_STEP * np.eye(len(self.theta))))[::-1]:  # the noises first, which reuse K
            tick()
            change = (evidence.covariance(self.theta + step) - here) / _STEP
            gradient[at], pushed[at] = np.vdot(weights, change) / 2, change @ solved @ root
        pushed -= pushed @ basis @ basis.T
        priors = (part.prior_derivatives(own) for part, own in evidence.split(self.theta))
        slopes, stiffness = map(np.concatenate, zip(*priors, strict=True))
        return gradient + slopes, pushed @ pushed.T / 2 + np.diag(stiffness)
