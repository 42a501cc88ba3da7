"""The ways to say how noisy the inputs are."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from mercer.inputs import Array, Schema, as_row_values, require_finite
from mercer.models.cells import input_variances, per_cell, require_within
from mercer.models.linear.base import require_rows


@dataclass(frozen=True)
class Readings:
    """Rows of (x, y), how often each occurs, and their errors' covariances, stacked as in a `Cloud`.

    Where those are estimated, `shares` holds each row's part in the estimate. Where the rows are means of
    replicates, `units` gives each replicate's row, `within_dof` is what is left to estimate the errors, and
    `replicates` is the harmonic mean of their numbers.
    """

    values: Array
    counts: Array
    covariances: Array
    method: str
    shares: Array | None = None
    units: Array | None = None
    within_dof: float = 0.0
    replicates: float = 1.0


def with_known_errors(
    values: Array, counts: Array, schema: Schema, x_noise: Any, y_noise: Any, correlation: Any
) -> Readings:
    """From variances or covariance matrices, and the correlation of each input's error with y's."""
    rows, width = len(values), schema.width
    require_rows(rows, width, weighted=False)  # Otherwise one value per row could be read as one per column.
    if not isinstance(x_noise, dict) and np.shape(x_noise)[-2:] == (width, width):
        if np.shape(x_noise)[:-2] not in ((), (rows,)):
            raise ValueError(f"x_noise must hold one matrix or {rows}, but its shape is {np.shape(x_noise)}.")
        if schema.names and hasattr(x_noise, "loc") and set(x_noise.index) == set(x_noise.columns) == set(schema.names):
            x_noise = x_noise.loc[list(schema.names), list(schema.names)]
        in_x = np.asarray(x_noise, float).reshape(-1, width, width).transpose(1, 2, 0)
        require_finite(in_x.reshape(width**2, -1).T, "x_noise")
        checked = False
    else:
        in_x, checked = np.eye(width)[:, :, None] * input_variances(x_noise, rows, schema), True
    in_y = as_row_values(0.0 if y_noise is None else y_noise, rows if np.ndim(y_noise) else 1, "y_noise")
    shared = per_cell(0.0 if correlation is None else correlation, rows, schema, "correlation")
    require_within(shared, -1, 1, "correlation must lie between -1 and 1", schema)
    covariances = np.zeros((width + 1, width + 1, max(in_x.shape[-1], len(in_y), shared.shape[-1])))
    covariances[:-1, :-1], covariances[-1, -1] = in_x, in_y
    if correlation is not None:
        covariances[-1, :-1] = covariances[:-1, -1] = shared * np.sqrt(np.abs(in_x.diagonal().T) * in_y)
    if not checked or (correlation is not None and width > 1):
        _require_covariances(covariances.transpose(2, 0, 1))
    if y_noise is None:
        return Readings(values, counts, covariances, "Method of moments, for known errors in X")
    return Readings(values, counts, covariances, "York regression, for known errors in X and y")


def with_noise_ratio(values: Array, counts: Array, schema: Schema, noise_ratio: Any) -> Readings:
    """Covariances in units of the variance of y's error."""
    ratios = per_cell(noise_ratio, None, schema, "noise_ratio", np.inf)
    require_within(ratios, np.finfo(float).tiny, np.inf, "noise_ratio must be positive", schema)
    covariances = np.diag(np.append(1 / ratios, 1.0))[:, :, None]
    return Readings(values, counts, covariances, "Deming regression, for a known ratio of error variances")


def with_reliability(values: Array, counts: Array, schema: Schema, reliability: Any) -> Readings:
    """V = (1 − reliability) var(x)."""
    ratios = per_cell(reliability, None, schema, "reliability", 1.0)
    require_within(ratios, np.finfo(float).tiny, 1, "reliability must be above 0 and at most 1", schema)
    squares = (values - np.average(values, axis=0, weights=counts)).T ** 2
    shares = np.diag(np.append(1 - ratios, 0.0))[:, :, None] * squares
    covariances = np.average(shares, axis=2, weights=counts, keepdims=True)
    return Readings(values, counts, covariances, "Method of moments, for a known reliability", shares)


def from_replicates(values: Array, counts: Array, groups: Any) -> Readings:
    """Each unit's mean reading, with errors estimated from the scatter within all units."""
    if np.shape(groups) != counts.shape:
        raise ValueError(f"groups must hold one label per row ({len(counts)}), but its shape is {np.shape(groups)}.")
    units = pd.factorize(np.asarray(groups))[0]
    require_finite(np.where(units < 0, np.nan, 0.0), "groups")
    sizes = np.bincount(units, counts)
    if (sizes < 1).any():
        raise ValueError(f"The unit of row {(sizes[units] < 1).argmax()} has a sample_weight below 1 in all. Drop it.")
    if not (within_dof := float((sizes - 1).sum())):
        raise ValueError("No unit in groups has more than one row, so there are no replicates to learn from.")
    # Measured from each unit's first reading, a value that is repeated exactly has exactly no scatter.
    first = values[np.unique(units, return_index=True)[1]]
    offsets = (values - first[units]).T
    means = np.array([np.bincount(units, counts * column) for column in offsets]) / sizes
    deviations = offsets - means[:, units]
    within = np.array([[np.bincount(units, counts * a * b) for a in deviations] for b in deviations])
    pooled = within.sum(axis=2, keepdims=True) / within_dof
    shares = pooled / sizes + (within - (sizes - 1) * pooled) * (1 / sizes).sum() / within_dof
    method = "Method of moments, with errors estimated from replicates"
    return Readings(
        first + means.T, np.ones(len(sizes)), pooled / sizes, method, shares, units, within_dof, 1 / np.mean(1 / sizes)
    )


def _require_covariances(stack: Array) -> None:
    sds = np.sqrt(np.abs(stack.diagonal(axis1=1, axis2=2)))
    sds[sds == 0] = 1.0
    correlations = stack / sds[:, :, None] / sds[:, None, :]
    lopsided = np.abs(correlations - correlations.mT).max(axis=(1, 2)) > 1e-8
    if (invalid := lopsided | (np.linalg.eigvalsh(correlations)[:, 0] < -1e-8)).any():
        raise ValueError(
            f"x_noise and correlation do not make a covariance matrix (first at row {invalid.argmax()}): "
            "it must be symmetric, with no negative variance in any direction. For variances alone, pass one "
            "per column."
        )
