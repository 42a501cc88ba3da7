"""Formulas of distance by way of r² = ‖x‖² + ‖y‖² − 2 x·y, which halves the arithmetic of differences but can cancel.

One loop goes from the points to the values, or to their weighted sum, in registers. That beats tiles, whose values
pass through memory several times and whose threads wait for the GIL in between.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import numpy as np

from mercer.engine.formulas import Formula, compiled_for
from mercer.engine.simd import LANES, aligned, load, maximum, store, zeros
from mercer.engine.threads import spans, thread_map
from mercer.inputs import Array

_TERMS = 64  # that are added in the points' own precision
_TASK_WORK, _TASK_ROWS = 8_000_000, 256
_SPARSE_WIDTH = 24


def is_lone_formula(kernel: Any) -> bool:
    terms = kernel.terms() if getattr(kernel, "formula", None) else None
    return bool(terms and len(terms) == 1 and terms[0].radials == (kernel,))


def fused_formula(kernel: Any, points: Any) -> Any:
    """The kernel, if it is nothing but a formula of distance, and one that loses at most three digits on these points.

    For that they must be near enough the origin, and the formula flat enough at 0.
    """
    lone = is_lone_formula(kernel)
    return kernel if lone and _steepest(kernel.formula) * _squares(points).max(initial=0.0) < 1e3 else None


def radial_product(formula: Formula, left: Array, right: Array, weights: Array) -> Array:
    """Σⱼ weightⱼ formula(‖leftᵢ − rightⱼ‖²), for each i, and for each column of `weights` if it has any."""
    if weights.size == len(weights):
        return _sums(formula, left, right, weights.ravel()).reshape(len(left), *weights.shape[1:])
    out = np.zeros((len(left), weights.shape[1]))

    def add(rows: slice) -> None:
        for columns in spans(len(right), _TASK_ROWS):
            out[rows] += radial_values(formula, right[columns], left[rows], 1.0).T @ weights[columns]

    thread_map(add, spans(len(left), 2 * _TASK_ROWS))
    return out


def _sums(formula: Formula, left: Array, right: Array, weights: Array) -> Array:
    terms, places = _terms(right, weights)
    loop, sums = _loop(formula, left.dtype == np.float32, places.size > 0, True), np.zeros((1, len(left)))

    def add(rows: slice) -> None:
        loop(np.ascontiguousarray(left[rows]), terms, places, _panel(left), sums[0, rows][None])

    thread_map(add, spans(len(left), LANES * (_TASK_WORK // ((len(terms) + 8) * (terms.shape[1] + 6) * LANES) + 4)))
    return sums[0]


def radial_values(formula: Formula, left: Array, right: Array, scale: float) -> Array:
    """The matrix of scale · formula(‖leftᵢ − rightⱼ‖²)."""
    terms, places = _terms(left, np.full(len(left), scale))
    loop, right = _loop(formula, left.dtype == np.float32, places.size > 0, False), np.ascontiguousarray(right)
    out = aligned((len(terms), len(right)), left.dtype)
    thread_map(
        lambda rows: loop(right, terms[rows], places[rows], _panel(right), out[rows]), spans(len(terms), _TASK_ROWS)
    )
    return out[: len(left)]


def _terms(points: Array, weights: Array) -> tuple[Array, Array]:
    """A row of −2y, ‖y‖² and the weight for each point y, padded with zeros to a multiple of four rows.

    Points are measured from a median, so indicator columns are mostly 0. If those prevail, the rows hold only the
    other coordinates, and the second array says which they are.
    """
    rows, width = -(-len(points) // 4) * 4, points.shape[1]
    used = int(np.count_nonzero(points, axis=1).max(initial=1)) if width >= _SPARSE_WIDTH else width
    places = np.zeros((rows, used if 3 * used < width else 0), np.uint32)
    if places.size:
        places[: len(points)] = np.argsort(points == 0, axis=1, kind="stable")[:, :used]
        points = np.take_along_axis(points, places[: len(points)], axis=1)
    terms = np.zeros((rows, points.shape[1] + 2), points.dtype)
    terms[: len(points), :-2], terms[: len(points), -2], terms[: len(points), -1] = (
        -2 * points,
        _squares(points),
        weights,
    )
    return terms, places


def _panel(points: Array) -> Array:
    """Room for a vector of points by coordinate, and in a last row, for their partial sums."""
    return aligned((points.shape[1] + 1, LANES), points.dtype)


def _squares(points: Array) -> Array:
    return np.einsum("ij,ij->i", points, points)


@cache
def _steepest(formula: Formula) -> float:
    return abs(float(formula(np.array([1e-12]))[1][0]))


@cache
def _loop(formula: Formula, single: bool, sparse: bool, summed: bool) -> Callable[..., None]:
    # Four vectors of doubles would not fit in the registers of a processor without AVX-512.
    at_once = 4 if single else 2

    def loop(points: Array, terms: Array, places: Array, panel: Array, out: Array) -> None:
        """`out` has a column for each point, and a row for each term or one for their sum."""
        width, used = np.uint64(points.shape[1]), np.uint64(terms.shape[1] - 2)
        for first in range(0, len(points), LANES):
            lanes = min(LANES, len(points) - first)
            for lane in range(LANES):
                point = points[first + min(lane, lanes - 1)]
                for c in range(width):
                    panel[c, lane] = point[c]
            total = squares = zeros(panel)
            for c in range(width):
                squares += load(panel, (c, 0)) * load(panel, (c, 0))
            for j in range(0, len(terms), at_once):
                y, at = terms[j:], places[j:]
                s0, s1 = squares + y[0, -2], squares + y[1, -2]
                if single:
                    s2, s3 = squares + y[2, -2], squares + y[3, -2]
                for c in range(used):
                    s0 += load(panel, (at[0, c] if sparse else c, 0)) * y[0, c]
                    s1 += load(panel, (at[1, c] if sparse else c, 0)) * y[1, c]
                    if single:
                        s2 += load(panel, (at[2, c] if sparse else c, 0)) * y[2, c]
                        s3 += load(panel, (at[3, c] if sparse else c, 0)) * y[3, c]
                k0, k1 = y[0, -1] * formula(maximum(s0, 0.0))[0], y[1, -1] * formula(maximum(s1, 0.0))[0]
                if single:
                    k2, k3 = y[2, -1] * formula(maximum(s2, 0.0))[0], y[3, -1] * formula(maximum(s3, 0.0))[0]
                if not summed:
                    store(out, (j, first), k0)
                    store(out, (j + 1, first), k1)
                    if single:
                        store(out, (j + 2, first), k2)
                        store(out, (j + 3, first), k3)
                    continue
                total += k0 + k1
                if single:
                    total += k2 + k3
                if (j + at_once) % _TERMS == 0 or j + at_once == len(terms):
                    store(panel, (width, 0), total)
                    total, sums = zeros(panel), out[0, first:]
                    for lane in range(lanes):
                        sums[lane] += panel[width, lane]

    return compiled_for(formula, loop, f"{single:d}{sparse:d}{summed:d}")
