"""The estimator: events become counts in cells, and a Poisson `GPRegressor` does the rest."""

from functools import cached_property
from typing import Any, Self

import numpy as np
import pandas as pd
from scipy.special import ndtr

from mercer.domains import Box, Grid
from mercer.domains.base import as_columns, describe_columns
from mercer.engine.progress import progress
from mercer.engine.threads import spans
from mercer.inference.likelihoods import Poisson
from mercer.inputs import Array, Schema, as_draw_count, as_points, as_row_values, as_seed, as_weights, warn
from mercer.kernels import Constant, Kernel, Matern
from mercer.kernels.given import check_positive, show
from mercer.models.base import Estimator, as_kernel, forget_fit, remember_columns, require_fitted
from mercer.models.confinement import confined
from mercer.models.cox.covariates import as_covariates, covariate_at
from mercer.models.cox.windows import Cells, Window, box_around
from mercer.models.gp import GPRegressor
from mercer.models.gp.summary import describe_solver, describe_trend
from mercer.models.summary import counted, kernel_lines, summarize
from mercer.solvers import Solver
from mercer.spaces.functions import Function

_CELLS_PER_EVENT, _MOST_CELLS = 2, 100_000
_FEWEST_CELLS, _FEWEST_ON_A_LINE, _FEWEST_WITHOUT_FIELD = 900, 200, 20_000
_DRAWS, _VALUES_AT_ONCE = 400, 20_000_000


class CoxProcess(Estimator):
    """Events of a Poisson process whose intensity λ has log λ(x) = intercept + β · covariates(x) + f(x).

    f is a Gaussian process with covariance `kernel`. λ is in events for each unit of length, area or volume, and
    for each day if there are dates.

    Parameters
    ----------
    kernel : by default, Matérn 3/2 with a length scale for each coordinate.
    window : the `Interval`, `Box` or `Polygon` in which events were looked for. By default, the box around them.
    times : an `Interval`, if events have a time in a last column besides their place in the window.
    covariates : a dict of functions of X and rasters `(Grid, values)`, or a frame of values at the nodes of a grid.
    field : `False` leaves f out, which gives a Poisson process.
    resolution : the side of the cells in which events are counted, or one for each column. By default there are two
        cells for each event, and more while events cluster within them.
    solver, random_state : as in `GPRegressor`.

    Attributes
    ----------
    coef_, intercept_ : the effects on log λ.
    names_, standard_errors_ : of all coefficients, intercept first.
    function_ : the posterior mean of log λ.
    regressor_ : the model of the cells' counts.
    kernel_, window_, resolution_
    """

    def __init__(
        self,
        kernel: Kernel | None = None,
        *,
        window: Any = None,
        times: Box | None = None,
        covariates: Any = None,
        field: bool = True,
        resolution: Any = None,
        solver: Solver | str = "auto",
        random_state: Any = 0,
    ) -> None:
        self.kernel = kernel
        self.window = window
        self.times = times
        self.covariates = covariates
        self.field = field
        self.resolution = resolution
        self.solver = solver
        self.random_state = random_state

    def fit(self, X: Any, y: None = None) -> Self:
        """X has a row for each event."""
        window = None if self.window is None else Window(self.window, self.times)
        events, schema = _read_events(X, window)
        window = window or Window(box_around(events, schema, self.times), self.times)
        window.require_inside(events, schema)
        covariates = as_covariates(self.covariates, schema)
        with progress("Fitting"):
            cells = self._cells_for(window, events)
            regressor = self._fit_counts(cells, events, covariates, schema)
        forget_fit(self)
        remember_columns(self, schema)
        self.regressor_, self.window_, self.resolution_ = regressor, window.place, cells.sides
        self._times, self._covariates, self._events = window.times, covariates, len(events)
        return self

    def _cells_for(self, window: Window, events: Array) -> Cells:
        cells = Cells.over(window, self._first_shape(window, len(events)))
        while self.field and cells.hide_clusters(events):
            if self.resolution is not None or len(cells.sizes) * 2 ** len(cells.shape) > _MOST_CELLS:
                warn("Events cluster within the cells, so the intensity's peaks are blurred. Give a finer resolution.")
                break
            cells = cells.halved
        return cells

    def _first_shape(self, window: Window, events: int) -> Array:
        width = window.schema.width
        if self.resolution is None:
            fewest = _FEWEST_WITHOUT_FIELD if not self.field else _FEWEST_CELLS if width > 1 else _FEWEST_ON_A_LINE
            return window.shape_for(np.clip(_CELLS_PER_EVENT * events, fewest, _MOST_CELLS))
        check_positive(self.resolution, "resolution", most_dimensions=1)
        if np.shape(self.resolution) != (width,) and (np.ndim(self.resolution) or window.times is not None):
            raise ValueError(f"resolution must have a length for each of the {width} columns, with time's last.")
        return window.shape_of(np.asarray(self.resolution))

    def _fit_counts(self, cells: Cells, events: Array, covariates: dict[str, Any], schema: Schema) -> GPRegressor:
        if not self.field and self.kernel is not None:
            raise ValueError("field=False leaves out the Gaussian process, and so goes with no kernel.")
        kernel = (as_kernel(self.kernel) or Matern()) if self.field else Constant(variance=1e-12)
        table = _table(cells.points, {}, schema)
        if covariates:
            kernel = confined(kernel, list(table.columns))
            # A value at the middle of a cell stands for it with an error, which would shrink the effects.
            parts = cells.halved
            sizes = cells.totals(parts.points, parts.sizes)
            for name, covariate in covariates.items():
                totals = cells.totals(parts.points, parts.sizes * covariate_at(covariate, name, parts.points, schema))
                table[name] = totals / sizes
                if np.ptp(table[name]) <= 1e-12 * np.abs(table[name]).max():
                    raise ValueError(f"Covariate {name!r} is the same all over the window. Leave it out.")
        settings = {"solver": self.solver, "random_state": self.random_state}
        regressor = GPRegressor(kernel, trend=list(covariates) or "constant", likelihood=Poisson(), **settings)
        return regressor.fit(table, cells.totals(events), exposure=cells.sizes)

    @cached_property
    def _cells(self) -> Cells:
        window = Window(self.window_, self._times)
        return Cells.over(window, window.shape_of(self.resolution_))

    @property
    def _fitted(self) -> GPRegressor:
        require_fitted(self)
        return self.regressor_

    @property
    def kernel_(self) -> Kernel:
        return self._fitted.kernel_

    @property
    def intercept_(self) -> float:
        return float(self._fitted.trend_coef_[0])

    @property
    def coef_(self) -> Array:
        return self._fitted.trend_coef_[1:]

    @property
    def standard_errors_(self) -> Array:
        return self._fitted.trend_se_

    @property
    def names_(self) -> list[str]:
        require_fitted(self)
        return ["Intercept", *self._covariates]

    @property
    def function_(self) -> Function:
        mean, covariates, schema = self._fitted.function_, self._covariates, self.schema_
        return Function(lambda X: mean(_table(X, covariates, schema)), schema)

    def predict(self, X: Any, return_std: bool = False, *, latent: bool = False) -> Any:
        """The posterior mean of λ at points or on a `Grid`, and on request its sd. With `latent`, those of log λ."""
        if latent:
            return self._fitted.predict(self._at(X), return_std, latent=True)
        centre, spread = self.predict(X, return_std=True, latent=True)
        mean = np.exp(centre + spread**2 / 2)
        return (mean, mean * np.sqrt(np.expm1(spread**2))) if return_std else mean

    def predict_interval(self, X: Any, level: float = 0.95, *, latent: bool = False) -> tuple[Array, Array]:
        """The ends of the central interval of λ, or with `latent`, of log λ."""
        lower, upper = self._fitted.predict_interval(self._at(X), level, latent=True)
        return (lower, upper) if latent else (np.exp(lower), np.exp(upper))

    def exceedance(self, X: Any, threshold: Any) -> Array:
        """The probability that λ is above a threshold, or one for each point."""
        centre, spread = self.predict(X, return_std=True, latent=True)
        with np.errstate(divide="ignore"):
            return ndtr((centre - np.log(as_row_values(threshold, len(centre), "threshold"))) / spread)

    def expected_count(self, region: Any = None, times: Box | None = None, *, return_std: bool = False) -> Any:
        """The posterior mean of ∫ λ over a region and a span of time, which are the fitted ones unless given.

        They may reach outside those. The sd is that of the integral, from draws. A new count has its mean as well as
        this variance.
        """
        cells = self._cells_over(region, times)
        table = _table(cells.points, self._covariates, self.schema_)
        mean = float(self.regressor_.predict(table, exposure=cells.sizes).sum())
        if not return_std:
            return mean
        rng = np.random.default_rng(as_seed(self.random_state))
        batches = spans(_DRAWS, _VALUES_AT_ONCE // len(table) + 1)
        totals = [np.exp(self.regressor_.sample(table, some.stop - some.start, rng)) @ cells.sizes for some in batches]
        return mean, float(np.concatenate(totals).std(ddof=1))

    def sample(self, X: Any, n: int | None = None, random_state: Any = None) -> Array:
        """Joint posterior draws of λ, one in each of `n` rows."""
        return np.exp(self._fitted.sample(self._at(X), n, random_state))

    def simulate(
        self, n: int | None = None, random_state: Any = None, *, region: Any = None, times: Box | None = None
    ) -> Any:
        """A new pattern in the form of the events, or a list of `n`, each from a posterior draw of λ."""
        cells, rng = self._cells_over(region, times), np.random.default_rng(as_seed(random_state))
        logs = self.regressor_.sample(_table(cells.points, self._covariates, self.schema_), as_draw_count(n), rng)
        patterns = [self.schema_.table(cells.scatter(np.exp(one), rng)) for one in logs]
        return patterns[0] if n is None else patterns

    def score(self, X: Any, y: None = None) -> float:
        """Σ log λ(xᵢ) − ∫ λ at the posterior mean: the log likelihood of another pattern in the same window."""
        require_fitted(self)
        self._cells.window.require_inside(as_columns(X, self.schema_, "CoxProcess")[0], self.schema_)
        return float(np.log(self.predict(X)).sum()) - self.expected_count()

    def summary(self) -> str:
        """The window, cells, field, effects and solver."""
        gp, cells = self._fitted, self._cells
        field = not isinstance(gp.kernel_, Constant)
        facts = {
            "Window": [repr(cells.window)],
            "Cells": [f"{len(cells.sizes):,}, with sides {show(self.resolution_, 4)}"],
            "Field": kernel_lines(gp.kernel_) if field else ["none"],
            "Log intensity": describe_trend(gp, gp._trend.names),
            "Expected count": [f"{self.expected_count():,.1f}"],
            "Solver": describe_solver(gp._posterior, sds=True) * field,
        }
        kind = "Log-Gaussian Cox" if field else "Poisson"
        return summarize(self, f"{kind} process", counted(self._events, "event"), facts)

    def _at(self, X: Any) -> pd.DataFrame:
        if isinstance(X, Grid):
            X = X.schema.table(X.points)
        return _table(as_columns(X, self.schema_, "CoxProcess")[0], self._covariates, self.schema_)

    def _cells_over(self, region: Any, times: Box | None) -> Cells:
        """As fine as the fitted cells, and finer in a small region."""
        require_fitted(self)
        if region is None and times is None:
            return self._cells
        window = Window(self.window_ if region is None else region, self._times if times is None else times)
        wanted, given = self.schema_, window.place.schema.names
        swapped = given and wanted.names and set(given) <= set(wanted.names) and given != wanted.names[: len(given)]
        if window.schema.dates != wanted.dates or swapped:
            raise ValueError(f"The region, {window!r}, must have the events' columns, {describe_columns(wanted)}.")
        return Cells.over(window, np.maximum(window.shape_of(self.resolution_), window.shape_for(_FEWEST_ON_A_LINE)))


def _read_events(X: Any, window: Window | None) -> tuple[Array, Schema]:
    events, schema = as_columns(X, window.schema, "the window") if window else as_points(X)
    as_weights(None, len(events))
    return events, schema if schema.names else as_columns(X)[1]


def _table(X: Array, covariates: dict[str, Any], schema: Schema) -> pd.DataFrame:
    """What the regressor takes: the coordinates, with dates in days, and then the covariates."""
    coordinates = {schema.label(at): X[:, at] for at in range(schema.width)}
    return pd.DataFrame(coordinates | {name: covariate_at(one, name, X, schema) for name, one in covariates.items()})
