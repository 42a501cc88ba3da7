"""Generalised linear models, by maximum likelihood in an orthonormal basis, where units and offsets cannot matter."""

from dataclasses import dataclass, replace
from functools import partial
from operator import methodcaller
from typing import Any

import numpy as np
from scipy.linalg import block_diag

from mercer.engine.parts import Parts
from mercer.engine.threads import own_threads
from mercer.inference.likelihoods import Dispersed, Likelihood
from mercer.inputs import Array
from mercer.linalg.least_squares import LeastSquares
from mercer.models.linear.fits import Fit, Observed, Rows, fit_partitions, moved, warn_unbounded, weighted_products
from mercer.models.linear.newton import Evaluation, inverse_root, maximize

_NUDGE = 1e-3


@dataclass(frozen=True)
class _Terms:
    """One partition's terms of the likelihood, whose latent values are offset + basis @ step."""

    rows: Rows
    y: Array
    basis: Array
    offset: Array

    def total(self, likelihood: Likelihood, step: Array) -> float:
        return float(self.rows.counts @ likelihood.log_density(self.y, self._latent(step), self.rows.exposure))

    def derivatives(self, likelihood: Likelihood, step: Array) -> tuple[Array, Array]:
        counts = self.rows.counts
        slope, curvature = likelihood.derivatives(self.y, self._latent(step), self.rows.exposure)
        return (counts * slope) @ self.basis, weighted_products(self.basis, counts * curvature)

    def information(self, likelihood: Likelihood, step: Array) -> Array:
        fisher = likelihood.fisher(self._latent(step), self.rows.exposure)
        return weighted_products(self.basis, self.rows.counts * fisher)

    def least_information(self, likelihood: Likelihood) -> float:
        """In any row, were it fitted about as it was observed."""
        exposure = self.rows.exposure
        return float(likelihood.fisher(likelihood.start(self.y, exposure), exposure).min(initial=np.inf))

    def _latent(self, step: Array) -> Array:
        return self.offset + self.basis @ step


def _at_start(likelihood: Likelihood, part: Observed) -> Observed:
    rows, y = part
    return Observed(replace(rows, exposure=np.ones(len(y))), likelihood.start(y, rows.exposure))


def _terms(first: LeastSquares, part: Observed) -> _Terms:
    # Stored by column, the basis takes a weight for each row at full speed however narrow it is.
    return _Terms(*part, part.rows.times(first.basis.transform, "F"), part.rows.times(first.coefficients))


@own_threads()
def fit_generalized(parts: Parts[Observed], likelihood: Likelihood) -> Fit:
    started = fit_partitions(parts.map(partial(_at_start, likelihood)))
    first, count, rank = started.solution, started.count, started.solution.basis.rank
    terms = parts.map(partial(_terms, first)).kept_if_room()
    learned = isinstance(likelihood, Dispersed) and likelihood.dispersion is None

    def likelihood_at(point: Array) -> Likelihood:
        """A point holds the coefficients, then the log of the dispersion if that is learned."""
        if learned and isinstance(likelihood, Dispersed):
            return replace(likelihood, dispersion=float(np.exp(point[-1])))
        return likelihood

    def summed(method: str, point: Array, nudge: float = 0.0) -> Any:
        return terms.sum(methodcaller(method, likelihood_at(point + nudge), point[:rank]))

    def evaluate(point: Array) -> Evaluation:
        def derivatives() -> tuple[Array, Array]:
            gradient, information = summed("derivatives", point)
            if not learned:
                return gradient, information
            # The dispersion is orthogonal to the coefficients, so it needs no cross terms.
            below, above = summed("total", point, -_NUDGE), summed("total", point, _NUDGE)
            rise, bend = (above - below) / (2 * _NUDGE), (2 * value - above - below) / _NUDGE**2
            return np.append(gradient, rise), block_diag(information, max(bend, abs(rise) / 2))

        value = summed("total", point)
        return value, derivatives

    start = np.array([0.0] * rank + [np.log(first.residual_sum / count or 1.0)] * learned)
    peak, (log_likelihood, _) = maximize(evaluate, start)
    fitted, root = likelihood_at(peak), inverse_root(summed("information", peak))
    # Where a coefficient runs off to infinity, the information about it vanishes.
    if np.abs(root).max() * np.sqrt(min(terms.each(methodcaller("least_information", fitted)))) > 1e4:
        warn_unbounded("separate the classes, or pick out a group whose counts are all zero")
    solution = moved(first, peak[:rank], root)
    return Fit("Generalised linear model", solution, fitted, count, log_likelihood, extra_parameters=learned)
