"""Conditional simulation: a field given its values at some points."""

from dataclasses import replace
from typing import Any

import numpy as np

from mercer.engine.progress import progress
from mercer.engine.threads import own_threads
from mercer.fields.field import GaussianField
from mercer.fields.places import Places
from mercer.fields.samplers import generator
from mercer.inputs import Array, Schema, as_draw_count, as_row_values, as_targets, warn
from mercer.solvers.posterior import Posterior
from mercer.solvers.sites import JITTERS, Sites, distinct_rows, with_jitter
from mercer.spaces.functions import Function


class ConditionedField:
    """A field given y = u(X) + errors, which is simple kriging. It scales as `GPRegressor` does, on the same solvers.

    Attributes
    ----------
    mean, sd : of the field given the data, as functions.
    method : the solver.
    """

    def __init__(self, prior: GaussianField, X: Array, schema: Schema, y: Any, noise: Any) -> None:
        y, noise = as_targets(y, len(X)), as_row_values(noise, len(X), "noise")
        if not len(X) or y.size != len(X):
            raise ValueError(f"A field is conditioned on one value at each of one or more points, not on {y.shape}.")
        self.prior, self.schema, self._data = prior, schema, (X, y.ravel(), noise)
        self._kernel, self._prior_mean = prior.kernel.bind(schema, X), prior.mean_on(schema).at
        surprise, variance = y.ravel() - self._prior_mean(X), self._kernel.mean_variance(X) or 1.0
        sites, places = _merged(X, surprise, noise, 1e-14 * variance)
        with progress("Conditioning"), own_threads():
            self._posterior = with_jitter(
                lambda jitter: Posterior.solve(
                    replace(sites, jitter=jitter * variance), self._kernel, 0.0, None, 0, True
                ),
                JITTERS,
            )
        self.method = self._posterior.solver.describe()
        self.mean, self.sd = Function(self._mean_at, schema), Function(self._sd_at, schema)
        # What was put down to jitter, or to merging, is missed.
        missed = surprise - (sites.targets - self._posterior.sites.jitter * self._posterior.solution.weights)[places, 0]
        if (miss := np.abs(missed[noise == 0]).max(initial=0.0) / np.sqrt(variance)) > 1e-2:
            warn(
                f"No draw of this field passes through the data, which are missed by up to {miss:.2g} sds. Allow noise."
            )

    def __repr__(self) -> str:
        return f"{self.prior!r} given {len(self._data[0]):,} values, by {self.method}"

    def sample(self, where: Any, n: int | None = None, random_state: Any = None) -> Array:
        """Joint draws, as those of `GaussianField.sample`, that agree with the data."""
        places = Places.of(where, self.schema)
        count, X = places.count(n), places.points
        with progress("Drawing"), own_threads():
            draws = self._posterior.deviations(X, self._kernel, X[:, :0], count, generator(random_state))
            draws += self._mean_at(X)[:, None]
        return places.shaped(draws.T, n)

    def sample_functions(self, n: int | None = None, random_state: Any = None) -> Function:
        """A draw that can be evaluated anywhere, or `n` of them as the columns of one function."""
        with progress("Drawing"), own_threads():
            prior, fit = self._posterior.imagined(as_draw_count(n), generator(random_state))
        columns = 0 if n is None else slice(None)
        return Function(
            lambda X: (self._mean_at(X)[:, None] + prior(X) - fit.mean(X, self._kernel))[:, columns], self.schema
        )

    def condition(self, X: Any, y: Any, noise: Any = 0.0) -> "ConditionedField":
        """The field given these values too."""
        points = Places.of(X, self.schema).points
        more = points, as_targets(y, len(points)).ravel(), as_row_values(noise, len(points), "noise")
        points, y, noise = map(np.concatenate, zip(self._data, more, strict=True))
        return ConditionedField(self.prior, points, self.schema, y, noise)

    def _mean_at(self, X: Array) -> Array:
        return self._prior_mean(X) + self._posterior.mean(X, self._kernel)[:, 0]

    def _sd_at(self, X: Array) -> Array:
        return np.sqrt(self._posterior.moments(X, self._kernel, X[:, :0])[1])


def _merged(X: Array, y: Array, noise: Array, least: float) -> tuple[Sites, Array]:
    """Distinct sites, at which rows are weighed by their precisions, and each row's site."""
    distinct, places = distinct_rows(X)
    precisions = 1 / np.maximum(noise, least)
    totals = np.bincount(places, precisions)
    means = np.bincount(places, precisions * y) / totals
    return Sites(X[distinct], means[:, None], 1, np.zeros(len(distinct)), 1 / totals), places
