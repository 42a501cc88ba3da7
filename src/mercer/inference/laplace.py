"""The Laplace approximation, on any solver.

Near a latent value f, a response with slope g and curvature W acts as the Gaussian reading z = f + g / W with noise
1 / W. Kriging those readings is a Newton step towards the mode, and at the mode it is the approximate posterior.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from mercer.engine.progress import tick
from mercer.inference.likelihoods import Dispersed
from mercer.inference.responses import Responses
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.solvers.base import Factor, Solver
from mercer.solvers.sites import Sites
from mercer.solvers.trend_fit import TrendFit
from mercer.solvers.vecchia import Vecchia

_MOST_FACTORS, _MOST_SOLVES = 60, 12
_EXACT_TOLERANCE, _ROUGH_TOLERANCE = 1e-5, 1e-3  # of a Newton step, in sds of a reading or in `Responses.unit`
LEAST_RANK = 64
"""Beside neighbours. A count or a label says little, and they alone cannot average so much noise."""
LOOSE = 0.1
"""The tolerance for a mode from which more Newton steps will follow."""
_SLIGHT_PULL = 0.05
_NUDGE = 1e-4


class Laplace:
    """One solver's plan for some sites, whose latent values are `offset` + trend @ β + the process."""

    def __init__(self, sites: Sites, offset: Array, solver: Solver, kernel: Kernel, seed: int) -> None:
        if isinstance(solver, Vecchia):
            solver = replace(solver, rank=max(solver.rank, LEAST_RANK))
        self.sites, self.offset, self.solver, self._seed = sites, offset, solver, seed
        self.plan = solver.plan(sites, kernel, 0.0, seed)

    def factor(self, kernel: Kernel, readings: Array, weights: Array) -> Factor:
        columns = np.column_stack([readings - self.offset, self.sites.trend])
        return self.factor_at(replace(self.sites, columns=columns, known=1 / weights), kernel)

    def factor_at(self, sites: Sites, kernel: Kernel) -> Factor:
        return self.solver.replan(self.plan, sites, kernel, self._seed)(kernel, 0.0)

    def mode(self, kernel: Kernel, responses: Responses, latent: Array, tolerance: float = 0.0) -> "Mode":
        """Climb from `latent`. Each factor serves several steps, since solving is cheaper than factorising."""
        tolerance = max(tolerance, _ROUGH_TOLERANCE if self.solver.refines else _EXACT_TOLERANCE)
        share, previous = 1.0, np.inf
        for _ in range(_MOST_FACTORS):
            tick()
            slope, curvature = responses.derivatives(latent)
            smoother = _Smoother(self.factor(kernel, latent + slope / curvature, curvature), self.offset)
            moved, size = _relaxed(smoother, responses, latent, tolerance)
            if size < tolerance:
                break
            # Steps stop shrinking at the level of rounding, or where neighbours answer to each change in the noise.
            if (stalled := size > 0.9 * previous) and size < 1:
                tolerance = min(2 * tolerance, LOOSE)
            share = max(share / 2, 0.25) if stalled and self.solver.refines else min(1.3 * share, 1.0)
            previous, latent = size, latent + share * (moved - latent)
            del smoother  # so that only one factor is alive at a time
        else:
            raise np.linalg.LinAlgError("The mode was not found.")
        if responses.likelihood.additive:
            smoother = _Smoother(self.factor(kernel, *responses.readings(moved)), self.offset)
        return Mode(self, responses, moved, smoother)


class _Smoother:
    """Universal kriging at the sites, for any readings with a factor's noise N."""

    def __init__(self, factor: Factor, offset: Array) -> None:
        self.factor, self.fit, self.noise, self._offset = factor, TrendFit.of(factor), factor.sites.known, offset
        trend = factor.sites.trend
        self._on_trend = factor.solve(trend @ self.fit.root) if trend.size else trend

    def weights(self, vector: Array) -> Array:
        """P times a vector, where P is C⁻¹ with the trend projected out."""
        return self.factor.solve(vector[:, None])[:, 0] - self._on_trend @ (vector @ self._on_trend)

    def step(self, latent: Array, slope: Array) -> Array:
        return self.noise * (slope - self.weights(latent + self.noise * slope - self._offset))

    def variances(self) -> Array:
        diagonal = self.factor.precision_diagonal() - np.sum(self._on_trend**2, axis=1)
        return self.noise * (1 - self.noise * diagonal)


def _relaxed(smoother: _Smoother, responses: Responses, latent: Array, tolerance: float) -> tuple[Array, float]:
    """Steps with one factor, mixed by Anderson's method, for as long as they shrink. Also the size of the first."""
    scale = np.sqrt((1 / smoother.noise + 1 / (responses.unit**2 + np.var(latent))) / len(latent))
    ends: list[Array] = []
    errors: list[Array] = []
    sizes: list[float] = []
    for _ in range(_MOST_SOLVES):
        step = smoother.step(latent, responses.derivatives(latent)[0])
        size = float(np.linalg.norm(scale * step))
        if sizes and not size < sizes[-1]:
            break
        if not np.isfinite(size):
            raise np.linalg.LinAlgError("The latent values have overflowed.")
        trusted = _trusted(responses, latent, step)
        ends.append(latent + trusted)
        errors.append(scale * step)
        sizes.append(size)
        if (trusted != step).any() or size < (tolerance if len(sizes) == 1 else tolerance / 10):
            break
        latent = ends[-1]
        if len(ends) > 1:
            changes = np.diff(errors, axis=0)
            mixture = np.linalg.lstsq(changes @ changes.T, changes @ errors[-1])[0]
            latent = latent + _trusted(responses, latent, -mixture @ np.diff(ends, axis=0))
    return ends[-1], sizes[0]


def _trusted(responses: Responses, latent: Array, step: Array) -> Array:
    """The step, cut short at each site where the response would pull back far harder than its parabola says."""
    if responses.likelihood.additive or not len(far := np.flatnonzero(np.abs(step) > 1)):
        return step
    some, start, whole = responses.subset(far), latent[far], step[far]
    slope, curvature = some.derivatives(start)

    def holds(shares: Array) -> Array:
        with np.errstate(all="ignore"):
            excess = (slope - curvature * shares * whole - some.derivatives(start + shares * whole)[0]) * np.sign(whole)
        return excess <= np.abs(slope) + curvature * np.abs(shares * whole) + _SLIGHT_PULL

    if (held := holds(np.ones(len(far)))).all():
        return step
    low, high, step = np.where(held, 1.0, 1 / np.abs(whole)), np.ones(len(far)), step.copy()
    for _ in range(12):
        held = holds(middle := np.sqrt(low * high))
        low, high = np.where(held, middle, low), np.where(held, high, middle)
    step[far] *= low
    return step


@dataclass(frozen=True)
class Mode:
    """The peak of the posterior, and the normal distribution about it."""

    laplace: Laplace
    responses: Responses
    latent: Array
    _smoother: _Smoother

    @property
    def factor(self) -> Factor:
        return self._smoother.factor

    @cached_property
    def log_evidence(self) -> float:
        """log p(y), under a flat prior on the coefficients of the trend's orthonormal columns."""
        smoother, sites = self._smoother, self.factor.sites
        weights = smoother.weights(sites.targets[:, 0])
        # At this value the weights and the latent values agree, so that what is left of the climb counts squared.
        centred = sites.targets[:, 0] - smoother.noise * weights
        determinant = smoother.fit.log_determinant - np.log(smoother.noise).sum()
        fit = self.responses.log_densities(centred + self.laplace.offset).sum()
        return float(fit - (weights @ centred + determinant - sites.trend.shape[1] * np.log(2 * np.pi)) / 2)

    def variances(self) -> Array:
        """Of the latent values. Neighbours give them evenly only as predictions."""
        factor = self.factor
        if not self.laplace.solver.refines:
            return np.maximum(self._smoother.variances(), 0.0)
        found = factor.predict(factor.sites.X, factor.kernel)
        loadings = (factor.sites.trend - found.columns[:, 1:]) @ self._smoother.fit.root
        return np.maximum(found.variance, 0.0) + np.sum(loadings**2, axis=1)

    def derivatives(self) -> tuple[Array, Array]:
        """The gradient of minus the log evidence, and roughly its information: for the kernel, and then log φ.

        Beyond the gradient of Gaussian readings, the determinant changes because the mode moves. That adds bᵀ ∂K α,
        where α = P z, b = P N s, and s is the slope of half the log determinant in the latent values.
        """
        responses, latent, smoother = self.responses, self.latent, self._smoother
        variances, noise = smoother.variances(), smoother.noise
        skew = variances / 2 * _slope(lambda by: responses.weights(latent + by * responses.unit)) / responses.unit
        sites, kernel = self.factor.sites, self.factor.kernel
        columns = np.column_stack([sites.columns, noise * skew])
        factor = self.factor.with_columns(columns) or self.laplace.factor_at(replace(sites, columns=columns), kernel)
        mixing = np.pad(smoother.fit.mixing, ((0, 1), (0, 0)))
        of_skew, root = np.zeros(mixing.shape), smoother.fit.root
        of_skew[1:, 0] = np.append(-root @ (root.T @ factor.gram[1:-1, -1]), 1.0)
        # A factor differentiates squares only. In this difference of two, the squares of b cancel.
        signs = np.append(np.ones(mixing.shape[1]), -1.0)
        gradient = factor.gradient(np.column_stack([mixing - of_skew, of_skew[:, 0]]), signs) / 2
        information = factor.information(mixing)
        if isinstance(responses.likelihood, Dispersed):
            pull = noise * (skew - smoother.weights(noise * skew))
            gradient[-1], information[-1, -1] = self._in_dispersion(responses.likelihood.phi, variances, pull)
        return gradient, information

    def _in_dispersion(self, dispersion: float, variances: Array, pull: Array) -> tuple[float, float]:
        def slope_of(quantity: Callable[[Responses], Array]) -> Array:
            return _slope(lambda by: quantity(self.responses.with_dispersion(dispersion * np.exp(by))))

        slopes = (
            variances / 2 * slope_of(lambda responses: responses.weights(self.latent))
            + pull * slope_of(lambda responses: responses.derivatives(self.latent)[0])
            - slope_of(lambda responses: responses.log_densities(self.latent))
        )
        return float(slopes.sum()), float(slopes @ slopes)


def _slope(row_by_row: Callable[[float], Array]) -> Array:
    """At 0, by central differences, which spares each likelihood its third and mixed derivatives."""
    return (row_by_row(_NUDGE) - row_by_row(-_NUDGE)) / (2 * _NUDGE)
