"""The Kalman filter and its reverse pass, for a state whose first entry is observed with noise.

Step i multiplies the state by `moves[i]` and adds a shock of covariance `shocks[i]`. Many columns of data share one
pass. `shape` is any tuple as long as the state: its length is part of its type, so the small loops are unrolled.
"""

import numpy as np

from mercer.engine.compiler import compiled, inlined
from mercer.engine.simd import LANES, exp, lanes_below, load_clipped, maximum, minimum, store, zeros
from mercer.inputs import Array


@compiled
def poisson_terms(gaps: Array, rate: float, out: Array, with_tail: bool) -> None:
    """Row k gets e⁻ˣ xᵏ/k! at x = rate · gaps. A tail in the last row is all later terms, accurate however small."""
    count = len(out) - with_tail
    for at in range(0, len(gaps), LANES):
        x = minimum(load_clipped(gaps, (at,)) * rate, 400.0)
        term, head, tail = exp(-x), zeros(gaps), zeros(gaps)
        for k in range(count):
            store(out, (k, at), term)
            head += term
            term *= x * (1.0 / (k + 1))
        if with_tail:
            for k in range(count, count + 22):
                tail += term
                term *= x * (1.0 / (k + 1))
                if not lanes_below(1e-17 * tail - term, 0.0):
                    break
            # The series is complete up to x = 2 and too low after it; the subtraction cancels only below x = 1.
            store(out, (count, at), maximum(tail, minimum(1.0 - head, x - 1.0)))


@inlined
def _moved(size: int, moves: Array, covariances: Array, i: int, out: Array) -> None:
    """`moves[i] @ covariances[i]`."""
    for a in range(size):
        for b in range(size):
            total = 0.0
            for k in range(size):
                total += moves[i, a, k] * covariances[i, k, b]
            out[a, b] = total


@compiled
def filter_states(
    shape: tuple[int, ...],
    moves: Array,
    shocks: Array,
    noise: Array,
    values: Array,
    covariances: Array,
    means: Array,
    gains: Array,
    variances: Array,
    innovations: Array,
) -> None:
    """From the state before the first step, in row 0, fill row i + 1 with the state given readings up to i."""
    size = len(shape)
    moved, ahead = np.empty((size, size)), np.empty((size, size))
    gain, mean = np.empty(size), np.empty(size)
    for i in range(len(noise)):
        _moved(size, moves, covariances, i, moved)
        for a in range(size):
            for b in range(size):
                total = shocks[i, a, b]
                for k in range(size):
                    total += moved[a, k] * moves[i, b, k]
                ahead[a, b] = total
        own = noise[i]
        variances[i] = variance = ahead[0, 0] + own
        for a in range(size):
            gains[i, a] = gain[a] = ahead[a, 0] / variance
            # A product, where the usual difference would cancel under faint noise.
            covariances[i + 1, a, 0] = covariances[i + 1, 0, a] = gain[a] * own
            for b in range(1, size):
                if b <= a:
                    covariances[i + 1, a, b] = covariances[i + 1, b, a] = ahead[a, b] - gain[a] * ahead[b, 0]
        for c in range(values.shape[1]):
            for a in range(size):
                total = 0.0
                for k in range(size):
                    total += moves[i, a, k] * means[i, c, k]
                mean[a] = total
            innovations[i, c] = innovation = values[i, c] - mean[0]
            for a in range(size):
                means[i + 1, c, a] = mean[a] + gain[a] * innovation


@compiled
def smooth_states(
    shape: tuple[int, ...],
    moves: Array,
    gains: Array,
    variances: Array,
    innovations: Array,
    noise: Array,
    curvatures: Array,
    scores: Array,
    solved: Array,
    precisions: Array,
) -> None:
    """From the last row back, fill row i with what readings from i on say about the state that was forecast for i.

    `scores` and `curvatures` are the first and minus the second derivative of their log density in that forecast
    (Bryson and Frazier's smoother). `solved` gets C⁻¹ times the values, and `precisions` the diagonal of C⁻¹.
    """
    size = len(shape)
    moved, later = np.empty((size, size)), np.empty((size, size))
    kept, score = np.empty(size), np.empty(size)
    for done in range(len(noise)):
        i = len(noise) - 1 - done
        for a in range(size):
            for b in range(size):
                total = 0.0
                for k in range(size):
                    total += moves[i + 1, k, a] * curvatures[i + 1, k, b]
                moved[a, b] = total
        for a in range(size):
            kept[a] = -gains[i, a]
            for b in range(size):
                total = 0.0
                for k in range(size):
                    total += moved[a, k] * moves[i + 1, k, b]
                later[a, b] = total
        first = precision = inverse = 1.0 / variances[i]
        kept[0] = noise[i] * inverse  # 1 − gain, without cancellation
        for a in range(size):
            total = 0.0
            for b in range(size):
                total += later[a, b] * kept[b]
                precision += gains[i, a] * later[a, b] * gains[i, b]
                curvatures[i, a, b] = later[max(a, b), min(a, b)]
            score[a] = total
            first += kept[a] * total
        for a in range(1, size):
            curvatures[i, a, 0] = curvatures[i, 0, a] = score[a]
        curvatures[i, 0, 0], precisions[i] = first, precision
        for c in range(innovations.shape[1]):
            first = weight = innovations[i, c] * inverse
            for a in range(size):
                total = 0.0
                for k in range(size):
                    total += moves[i + 1, k, a] * scores[i + 1, c, k]
                score[a] = total
                first += kept[a] * total
                weight -= gains[i, a] * total
            for a in range(1, size):
                scores[i, c, a] = score[a]
            scores[i, c, 0], solved[i, c] = first, weight


@compiled
def step_gradients(
    shape: tuple[int, ...],
    count: float,
    signs: Array,
    moves: Array,
    covariances: Array,
    means: Array,
    curvatures: Array,
    scores: Array,
    by_move: Array,
    by_shock: Array,
) -> None:
    """The derivatives of count · log det C + Σ sign · vᵀ C⁻¹ v, over the columns v, in each step's two matrices."""
    size = len(shape)
    moved = np.empty((size, size))
    for i in range(len(by_move)):
        _moved(size, moves, covariances, i, moved)
        for a in range(size):
            for b in range(size):
                weight, total = count * curvatures[i, a, b], 0.0
                for c in range(scores.shape[1]):
                    weight -= signs[c] * scores[i, c, a] * scores[i, c, b]
                    total -= signs[c] * scores[i, c, a] * means[i, c, b]
                by_shock[i, a, b], by_move[i, a, b] = weight, 2.0 * total
        for a in range(size):
            for b in range(size):
                total = 0.0
                for k in range(size):
                    total += by_shock[i, a, k] * moved[k, b]
                by_move[i, a, b] += 2.0 * total


@compiled
def propagate(moves: Array, start: Array, states: Array) -> None:
    """Add to each row of `states` its move times the row before it, which for the first is `start`."""
    for i in range(len(states)):
        before = states[i - 1] if i else start
        for a in range(moves.shape[1]):
            for k in range(moves.shape[1]):
                move = moves[i, a, k]
                for c in range(states.shape[2]):
                    states[i, a, c] += move * before[k, c]
