"""All that is learned in a kernel and its noise, as one vector θ without units."""

from dataclasses import replace
from functools import cached_property

import numpy as np

from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.kernels.parameters import Free

_STEP = 1e-3
_CAUTION_SCALE, _COLUMN_SCALE = 2.0, 1.5
_FEW_COLUMNS = 3


class Coordinates:
    def __init__(self, kernel: Kernel, free: list[Free], noise: Free | float) -> None:
        """`kernel` and `free` come from `Kernel.guess`."""
        self._kernel, self._noise = kernel, noise
        self.parameters: list[tuple[Free, slice]] = []
        self._uses = [self._place(one) for one in (*free, noise) if isinstance(one, Free)]
        self.size = sum(one.size for one, _ in self.parameters)
        lower, upper = zip((np.empty(0), np.empty(0)), *(one.box() for one, _ in self.parameters), strict=True)
        self.bounds = np.concatenate(lower), np.concatenate(upper)
        self.amplitude = np.concatenate([np.empty(0), *(one.amplitude * one.growth for one, _ in self.parameters)])
        """The change in θ that multiplies the whole covariance by e, if any does."""
        self.has_priors = any(one.prior is not None for one, _ in self.parameters)

    def _place(self, free: Free) -> int:
        for at, (earlier, span) in enumerate(self.parameters):
            if free.name is not None and earlier.name == free.name:
                if (earlier.form, np.shape(earlier.start)) != (free.form, np.shape(free.start)):
                    raise ValueError(
                        f"The name {free.name!r} ties {earlier.label} to {free.label}, but their shapes differ. "
                        "Give both the same start."
                    )
                lower, upper = np.maximum(earlier.lower, free.lower), np.minimum(earlier.upper, free.upper)
                if np.any(lower > upper):
                    raise ValueError(f"The name {free.name!r} ties parameters whose bounds do not overlap.")
                start = earlier.start if np.ndim(earlier.start) == 2 else np.clip(earlier.start, lower, upper)
                tied = replace(earlier, start=start, lower=lower, upper=upper, prior=earlier.prior or free.prior)
                self.parameters[at] = tied, span
                return at
        start = self.parameters[-1][1].stop if self.parameters else 0
        self.parameters.append((free, slice(start, start + free.size)))
        return len(self.parameters) - 1

    @property
    def noise_place(self) -> slice | None:
        return self.parameters[self._uses[-1]][1] if isinstance(self._noise, Free) else None

    @cached_property
    def linear(self) -> Array:
        """Marks the log of the noise, to which the covariance answers as to the noise itself."""
        marks = np.zeros(self.size, bool)
        marks[self.noise_place or slice(0)] = True
        return marks

    def clip(self, theta: Array) -> Array:
        return np.clip(theta, *self.bounds)

    def at(self, theta: Array) -> tuple[Kernel, float]:
        """The kernel and σ²."""
        distinct = [free.value(theta[span]) for free, span in self.parameters]
        values = (distinct[at] for at in self._uses)
        kernel = self._kernel.map_leaves(lambda leaf: leaf.having(**{name: next(values) for name in leaf.learned}))
        return kernel, next(values) if isinstance(self._noise, Free) else self._noise

    def jacobian(self, theta: Array) -> Array:
        """Maps derivatives in a factor's coordinates to derivatives in θ."""
        blocks = []
        for free, span in (self.parameters[at] for at in self._uses):
            blocks.append(np.zeros((self.size, free.size)))
            blocks[-1][span] = free.jacobian(theta[span])
        return np.hstack([*blocks, np.zeros((self.size, int(self.noise_place is None)))])

    def scales_everything(self, X: Array) -> bool:
        """Whether `amplitude` does multiply the whole covariance: it does not if any variance was given."""
        (before, noise), (after, raised) = self.at(np.zeros(self.size)), self.at(self.amplitude)
        sizes = np.array([[before.mean_variance(X), noise], [after.mean_variance(X), raised]])
        return bool(self.amplitude.any()) and np.allclose(sizes[1], np.exp(1) * sizes[0], 1e-9, 0)

    def prior(self, theta: Array) -> float:
        """Minus the log density of the user's priors."""
        return -sum(free.log_prior(theta[span]) for free, span in self.parameters if free.prior is not None)

    def prior_derivatives(self, theta: Array) -> tuple[Array, Array]:
        """Its gradient, and the positive part of its Hessian's diagonal, by differences."""
        if not self.has_priors:
            return np.zeros(self.size), np.zeros(self.size)
        steps = _STEP * np.eye(self.size)
        sides = np.array([[self.prior(theta + step), self.prior(theta - step)] for step in steps]) - self.prior(theta)
        # At the edge of a prior's support, the side that exists stands for both.
        above, below = np.where(np.isfinite(sides), sides, -sides[:, ::-1]).T
        return (above - below) / (2 * _STEP), np.maximum(above + below, 0.0) / _STEP**2

    def caution(self, theta: Array) -> tuple[float, Array, Array]:
        """The same, with a whole Hessian, for a weak, heavy-tailed prior that only few rows feel.

        It is about the first guesses. Length scales for many columns are held to each other instead, and only their
        mean to the guess, so that a nearly linear function does not pay once for each column.
        """
        contrasts, scales = self._contrasts
        offset = contrasts @ (theta - self._usual)
        stiffness = 3 / (scales**2 + offset**2)
        value = 1.5 * float(np.log1p((offset / scales) ** 2).sum())
        return value, (stiffness * offset) @ contrasts, (contrasts.T * stiffness) @ contrasts

    @cached_property
    def _usual(self) -> Array:
        return np.concatenate([np.empty(0), *(free.usual_theta() for free, _ in self.parameters)])

    @cached_property
    def _contrasts(self) -> tuple[Array, Array]:
        """The combinations of θ that caution holds near 0, and how loosely."""
        rows, scales = [np.empty((0, self.size))], []
        for free, span in self.parameters:
            if free.prior is not None:
                continue
            own, own_scales = np.eye(self.size)[span], [_CAUTION_SCALE] * free.size
            if free.form == "each" and free.size > _FEW_COLUMNS:
                mean = own.mean(axis=0)
                own, own_scales = np.vstack([mean, own - mean]), [_CAUTION_SCALE] + [_COLUMN_SCALE] * free.size
            rows.append(own)
            scales += own_scales
        return np.vstack(rows), np.array(scales)
