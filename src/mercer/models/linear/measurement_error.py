"""Linear regression when the inputs are noisy too."""

from typing import Any, Self

import numpy as np
import pandas as pd

from mercer.inputs import Array, Schema, as_points, as_weights, target_names, warn
from mercer.linalg.least_squares import least_squares
from mercer.models.linear import error_sources
from mercer.models.linear.base import LinearEstimator, require_rows
from mercer.models.linear.design import Design, as_response, plain_design
from mercer.models.linear.errors_in_variables import Cloud, Standardiser, fit_likelihood, fit_moments, shared_shape_fit
from mercer.models.linear.estimates import JointTest
from mercer.models.linear.report import coefficient_text, report
from mercer.models.summary import counted, title

_UNIDENTIFIED = """\
The data alone cannot tell the slope. Say how noisy the inputs are, in exactly one of these ways{given}.
  fit(X, y, x_noise=...)                  the variances of X's errors, with y_noise=... if y's are known too
  MeasurementErrorModel(noise_ratio=...)  the variance of y's error over that of X's
  MeasurementErrorModel(reliability=...)  the share of X's variance that is real
  fit(X, y, groups=...)                   labels for rows that are repeated measurements of one unit
On the command line, these are --set NAME=VALUE and --per-row NAME=COLUMN. If X is exact, use LinearModel."""
_TOO_SCATTERED = (
    "The points scatter more than their errors allow, so the slope may be biased and its standard error too "
    "small. If the true values do not lie exactly on a plane, leave y_noise out, and it will be estimated."
)


class MeasurementErrorModel(LinearEstimator):
    """y = β₀ + ξ · β + e, where only x = ξ + u is observed. Least squares on x would bias β towards zero.

    The size of u comes from one of `noise_ratio` = var(e) / var(u), `reliability` = var(ξ) / var(x), or the
    arguments of `fit`. The first two are a number, one per column, or a dict that names the noisy columns.

    A fit sets `coef_`, `intercept_` and `standard_errors_`, and also:

    - `naive_coef_`, `naive_intercept_`: ordinary least squares, for comparison;
    - `true_inputs_`: the estimate of ξ for each row;
    - `x_noise_`, `y_noise_`: the mean variances of u and e, as given or as estimated;
    - `goodness_of_fit_`: a test of the scatter against the errors, or None if they do not fix its size;
    - `york_standard_errors_`: York's formula, to compare with published fits, if both noises are given.
    """

    def __init__(self, *, noise_ratio: Any = None, reliability: Any = None, fit_intercept: bool = True) -> None:
        self.noise_ratio = noise_ratio
        self.reliability = reliability
        self.fit_intercept = fit_intercept

    def __getstate__(self) -> dict[str, Any]:
        """A model file holds no series, and a dict by column means the same."""
        return {
            name: one.to_dict() if isinstance(one, pd.Series) else one for name, one in super().__getstate__().items()
        }

    def fit(
        self,
        X: Any,
        y: Any,
        sample_weight: Any = None,
        *,
        x_noise: Any = None,
        y_noise: Any = None,
        correlation: Any = None,
        groups: Any = None,
    ) -> Self:
        """Fit the plane. `sample_weight` counts repeats of a row.

        `x_noise` is a variance: a number, one per column, row or cell, a dict by column, or a covariance
        matrix for all rows or for each. `y_noise` is all the variance of y about the true plane, and is
        learned if left out. `correlation` is between the errors of X and of y. `groups` labels the unit that
        each row measures.
        """
        columns, schema = as_points(X)
        response, counts = as_response(y, len(columns)), as_weights(sample_weight, len(columns))
        values = np.vstack([columns.T, response]).T  # Column by column in memory, as they are used.
        readings = self._readings(values, counts, schema, x_noise, y_noise, correlation, groups)
        design, counts = plain_design(schema, bool(self.fit_intercept)), readings.counts
        naive = _naive_fit(readings, design)
        standard = Standardiser.of(readings.values, counts, design.intercept)
        cloud = Cloud(standard.points(readings.values), counts, standard.covariances(readings.covariances))
        scale, dof, test = 1.0, cloud.dof, None
        if y_noise is not None:
            plane = fit_likelihood(cloud)
            test, dof = JointTest(cloud.chi_square(plane.coefficients) / dof, (dof, np.inf)), np.inf
        elif self.noise_ratio is not None:
            plane = fit_likelihood(cloud)
            scale = cloud.chi_square(plane.coefficients) / dof
        else:
            plane = fit_moments(cloud, None if readings.shares is None else standard.covariances(readings.shares))
            if readings.covariances[-1, -1].any():
                test = JointTest(shared_shape_fit(cloud)[1] / dof, (dof, readings.within_dof))

        mean_covariance = scale * readings.replicates * cloud.summed_covariance(counts / counts.sum())
        variances = mean_covariance.diagonal()[design.intercept :]
        self.x_noise_ = variances[:-1] * standard.scales[:-1] ** 2
        self.y_noise_ = float((variances[-1] + plane.scatter) * standard.scales[-1] ** 2)
        true_inputs = standard.inputs(plane.true_points)
        self.true_inputs_ = true_inputs if readings.units is None else true_inputs[readings.units]
        self.naive_coef_, self.naive_intercept_ = naive[design.intercept :], float(naive[0]) * design.intercept
        self.goodness_of_fit_, self.york_standard_errors_ = test, None
        if y_noise is not None and plane.york_root is not None:
            self.york_standard_errors_ = standard.estimates(plane.coefficients, plane.york_root, dof).errors
        self._method, self._source = readings.method, counted(counts.sum(), "row" if groups is None else "unit")
        self._design, self.target_names_ = design, target_names(y)
        self._estimates = standard.estimates(plane.coefficients, plane.root * np.sqrt(scale), min(dof, plane.dof))
        if y_noise is not None and test and test.pvalue < 1e-4:
            warn(_TOO_SCATTERED)
        return self

    def predict(self, X: Any, return_std: bool = False) -> Any:
        """The plane at true inputs X, or a functional of it, and on request its standard error.

        For new inputs as noisy as the old, the naive fit predicts y better.
        """
        return self._predict_line(X, return_std)

    def confidence_band(self, X: Any, level: float = 0.95) -> tuple[Array, Array]:
        """The interval for the plane at each row of true inputs."""
        return self._fitted().combined(self._rows(X)).interval(level)

    def summary(self, level: float = 0.95) -> str:
        """The corrected coefficients beside the naive ones, the errors, and the goodness of fit."""
        table, intercept, test = self.coefficients(level), self._design.intercept, self.goodness_of_fit_
        table.insert(0, "naive", np.append([self.naive_intercept_] * intercept, self.naive_coef_))
        noises = zip([*self.names_[intercept:], "y"], [*self.x_noise_, self.y_noise_], strict=True)
        facts = {
            "Fitted by": self._method,
            "Mean error variances": ", ".join(f"{name}: {noise:.4g}" for name, noise in noises),
            "Goodness of fit": str(test or "no test, as the scatter about the plane was not known beforehand"),
        }
        notes = ["'naive' is ordinary least squares, which takes X to be exact."]
        if (york := self.york_standard_errors_) is not None and test:
            facts["York's std. errors"] = ", ".join(f"{error:.6g}" for error in york)
            facts["  times √(χ² / dof)"] = ", ".join(f"{error:.6g}" for error in york * np.sqrt(test.statistic))
            notes[0] += " York's standard errors run low when X is very noisy; those in the table allow for that."
            notes += [_TOO_SCATTERED] * (test.pvalue < 0.01)
        heading = title(self, "Linear model with errors in X", self._source)
        return report(heading, coefficient_text(table, self._estimates.dof, level), facts, notes)

    def _readings(
        self, values: Array, counts: Array, schema: Schema, x_noise: Any, y_noise: Any, correlation: Any, groups: Any
    ) -> error_sources.Readings:
        sources = {
            "x_noise": x_noise,
            "noise_ratio": self.noise_ratio,
            "reliability": self.reliability,
            "groups": groups,
        }
        given = [name for name, source in sources.items() if source is not None]
        if len(given) != 1:
            raise ValueError(_UNIDENTIFIED.format(given=f" (not both {given[0]} and {given[1]})" if given else ""))
        if y_noise is not None and x_noise is None:
            raise ValueError(f"y_noise goes with x_noise. With {given[0]} it is estimated, so leave it out.")
        if correlation is not None and y_noise is None:
            raise ValueError("correlation needs both x_noise and y_noise.")
        if groups is not None:
            return error_sources.from_replicates(values, counts, groups)
        if self.reliability is not None:
            return error_sources.with_reliability(values, counts, schema, self.reliability)
        if self.noise_ratio is not None:
            return error_sources.with_noise_ratio(values, counts, schema, self.noise_ratio)
        return error_sources.with_known_errors(values, counts, schema, x_noise, y_noise, correlation)


def _naive_fit(readings: error_sources.Readings, design: Design) -> Array:
    values, counts = readings.values, readings.counts
    require_rows(counts.sum(), len(design.names), weighted=(counts != 1).any())
    solution = least_squares(values[:, :-1], values[:, -1], counts, intercept=design.intercept)
    if dependent := [design.names[position] for position in solution.basis.dependent]:
        raise ValueError(
            f"These columns are constant, or linear combinations of earlier ones: {', '.join(dependent)}. "
            "Their effects cannot be told apart, so remove them."
        )
    return solution.coefficients
