"""Functional principal components: the Karhunen–Loève expansion of a field that is known by some of its draws."""

from typing import Any

import numpy as np
from scipy.interpolate import BSpline, make_interp_spline
from scipy.linalg import eigh, svd

from mercer.domains import Domain, Grid, Interval
from mercer.domains.base import Quadrature, as_columns
from mercer.engine.progress import progress, tick
from mercer.engine.threads import own_threads
from mercer.fields.eigenfunctions import Eigenfunctions, Splines
from mercer.fields.eigenpairs import FLOOR, Eigenpairs, signs
from mercer.fields.karhunen_loeve import KarhunenLoeve
from mercer.fields.mixed_model import MixedModel
from mercer.fields.operator import require_terms_or_share, terms_for
from mercer.inputs import Array, Schema, as_targets, require_finite

_SIZES = (4, 5, 6, 8, 10, 13, 16, 20, 25, 32)  # of the spline bases to try


class CurveComponents(KarhunenLoeve):
    """An expansion that was estimated from curves. `mean` is a function.

    Attributes
    ----------
    scores : the `coordinates` of each curve, as a row.
    noise : the variance of the errors in the values. It is estimated only from curves with gaps or times of their own.
    """

    scores: Array
    noise: float


def functional_pca(
    curves: Any, where: Any, n_terms: int | None = None, *, share: float | None = None
) -> CurveComponents:
    """The leading principal components in L²: `n_terms`, or enough for a `share` of the variance, by default 0.99.

    Parameters
    ----------
    curves : an array whose first axis counts curves, images or volumes, in which NaN marks a gap in a curve. Or a
        list of curves of any lengths.
    where : the `Grid` or the ordered times that they share, or a list with each curve's own times.
    """
    share = 0.99 if n_terms is None and share is None else share
    require_terms_or_share(n_terms, share)
    if len(curves) < 2:
        raise ValueError(f"Principal components need two or more curves, not {len(curves)}.")
    if not isinstance(where, Grid) and np.ndim(next(iter(where), 0)):
        if len(where) != len(curves):
            raise ValueError(f"There are {len(curves)} curves, but times for {len(where)}.")
        read = [as_columns(times) for times in where]
        values = [
            as_targets(y, len(t), f"Curve {at}", "its times")
            for at, (y, (t, _)) in enumerate(zip(curves, read, strict=True))
        ]
        return _from_scattered([t[:, 0] for t, _ in read], values, read[0][1], n_terms, share)
    if isinstance(curves, list | tuple) and len(set(map(np.shape, curves))) > 1:
        raise ValueError("The curves differ in length. Give a list with each one's own times, or mark gaps with NaN.")
    grid, table = where if isinstance(where, Grid) else Grid(where), np.asarray(curves, float)
    if table.shape[1:] != grid.shape or min(grid.shape) < 2:
        raise ValueError(
            f"Each curve needs a value at each point of {grid!r}, whose axes need two or more, but the curves have "
            f"the shape {table.shape}. The first axis counts them."
        )
    if table.ndim == 2 and (gaps := np.isnan(table)).any():
        require_finite(np.where(gaps, 0.0, table), "curves")
        times, values = (
            [row[~gap] for row, gap in zip(rows, gaps, strict=True)]
            for rows in (np.broadcast_to(grid.axes[0], table.shape), table)
        )
        return _from_scattered(times, values, grid.schema, n_terms, share)
    require_finite(table := table.reshape(len(table), -1), "curves")
    return _from_grid(table, grid, n_terms, share)


def _from_grid(table: Array, grid: Grid, n_terms: int | None, share: float | None) -> CurveComponents:
    rule, mean = grid.quadrature(), table.mean(axis=0)
    roots, centred = np.sqrt(rule.weights), table - mean
    centred *= roots
    if len(table) > len(roots):
        squares, axes = (part[..., ::-1].T for part in eigh(centred.T @ centred))
    else:
        _, sizes, axes = svd(centred, full_matrices=False)
        squares = sizes**2
    variances = np.maximum(squares, 0.0) / (len(table) - 1)
    at_nodes = (axes[: _count(variances, n_terms, share)] / roots).T
    at_nodes *= signs(at_nodes)
    coefficients = np.column_stack([at_nodes, mean]).reshape(*grid.shape, -1)[grid.rising]
    knots: list[Array] = []
    degrees = [min(size - 1, 3) for size in grid.shape]
    for at, (axis, degree) in enumerate(zip(grid.axes, degrees, strict=True)):
        spline = make_interp_spline(np.sort(axis), coefficients, degree, axis=at)
        coefficients, knots = np.moveaxis(spline.c, 0, at), [*knots, spline.t]
    splines = Splines(knots, degrees, np.ascontiguousarray(coefficients))
    return _components(splines, grid, rule, variances, centred @ (roots[:, None] * at_nodes), 0.0)


def _from_scattered(
    times: list[Array], values: list[Array], schema: Schema, n_terms: int | None, share: float | None
) -> CurveComponents:
    """Each curve is a cubic spline with normal coefficients, plus noise (Rice and Wu, 2001). AIC picks the knots."""
    pooled = np.concatenate(times)
    distinct = np.unique(pooled)
    if len(distinct) < _SIZES[0] or max(map(len, times)) < 2:
        raise ValueError(f"Curves with gaps need {_SIZES[0]} distinct times in all, and some curve with two values.")
    fits: list[MixedModel] = []
    with progress("Fitting curves"), own_threads():
        for size in (size for size in _SIZES if size <= max(len(distinct) // 2, _SIZES[0])):
            tick(f"{size} splines")
            knots = np.pad(np.quantile(distinct, np.linspace(0, 1, size - 2)), 3, "edge")
            fits.append(MixedModel(knots, times, values))
            if len(fits) - np.argmin([fit.criterion for fit in fits]) > 2:
                break
    fit, interval = min(fits, key=lambda one: one.criterion), Interval(distinct[0], distinct[-1])
    interval.schema = schema
    rule = interval.quadrature(2048)
    design = BSpline.design_matrix(rule.points[:, 0], fit.knots, 3).toarray()
    gram = (rule.weights * design.T) @ design
    variances, axes = (part[..., ::-1] for part in eigh(gram @ fit.covariance @ gram, gram))
    axes = axes[:, : _count(variances, n_terms, share)]
    axes = axes * signs(design @ axes)
    splines = Splines([fit.knots], [3], np.column_stack([axes, fit.mean]))
    return _components(splines, interval, rule, variances, fit.effects @ gram @ axes, fit.noise)


def _count(variances: Array, n_terms: int | None, share: float | None) -> int:
    if not (positive := int(np.sum(variances > FLOOR * variances.sum()))):
        raise ValueError("The curves are all the same, and so have no principal components.")
    return min(n_terms or terms_for(variances, (share or 1.0) * variances.sum()), positive)


def _components(
    splines: Splines, domain: Domain, rule: Quadrature, variances: Array, scores: Array, noise: float
) -> CurveComponents:
    """The last of the splines is the mean."""
    at_nodes = splines(rule.points)
    functions: Any = Eigenfunctions.of(splines, domain.schema, at_nodes)
    pairs = Eigenpairs(variances[: scores.shape[1]], functions[:-1], rule, at_nodes[:, :-1])
    found = CurveComponents(pairs, domain, functions[-1], variances.sum())
    found.scores, found.noise = scores, noise
    return found
