"""Solving and kriging with R, the covariance of noisy readings of Markov processes at sorted times.

The work goes in stretches that fit in the processor's cache. Only the states at their ends are kept, and a stretch is
filtered again when it is needed: that is as fast as fetching it from memory, and takes none.
"""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeVar

import numpy as np

from mercer.engine.kalman import filter_states, propagate, smooth_states, step_gradients
from mercer.engine.threads import own_threads, spans, thread_map
from mercer.inputs import Array
from mercer.solvers.base import Prediction
from mercer.solvers.dynamics import Dynamics, Process, Steps, simulate

Result = TypeVar("Result")

_STRETCH = 16384
_STRETCHES_AT_ONCE = 4
_NUMBERS_HELD = 2**20


class State(NamedTuple):
    """A matrix, and a vector for each column of data; or a stack of each."""

    matrix: Array
    vectors: Array

    def at(self, index: int) -> "State":
        return State(self.matrix[index].copy(), self.vectors[index].copy())

    def opening(self, count: int, index: int) -> "State":
        """An empty stack, but for this state at `index`."""
        stack = State(np.empty((count, *self.matrix.shape)), np.empty((count, *self.vectors.shape)))
        stack.matrix[index], stack.vectors[index] = self
        return stack


@dataclass(frozen=True)
class Stretch:
    """Some consecutive readings. There is one more step than readings, and later one more state."""

    rows: slice
    values: Array
    terms: Steps
    moves: Array
    shocks: Array


@dataclass(frozen=True)
class Filtered(Stretch):
    past: State
    """Row i has the state's covariance and means at the reading before i, given the readings up to there."""
    gains: Array
    variances: Array
    innovations: Array


@dataclass(frozen=True)
class Smoothed(Filtered):
    future: State
    """Row i has the curvature and scores of the readings from i on."""
    solved: Array
    """R⁻¹ times the columns."""
    precisions: Array
    """The diagonal of R⁻¹."""


class Smoother:
    """`times` are sorted, between −∞ and ∞, and `columns` gives the data for a slice of the readings."""

    def __init__(self, dynamics: Dynamics, times: Array, noise: Array, columns: Callable[[slice], Array]) -> None:
        self.dynamics, self.times, self.noise, self.columns = dynamics, times, noise, columns
        width, size = columns(slice(0, 1)).shape[1], dynamics.size
        self._shape = (0,) * size
        self._length = int(np.clip(_NUMBERS_HELD // (size * (size + width)), 64, _STRETCH))
        self._spans = spans(len(noise), self._length)
        self._blank = State(np.zeros((size, size)), np.zeros((width, size)))
        self._pasts = [self._blank]
        self._latest: Smoothed | None = None

    def forward(self, use: Callable[[Filtered], Result]) -> Iterator[Result]:
        """`use` on each stretch. Only the recursion itself keeps to one thread."""
        with own_threads():
            pasts = [self._blank]
            for batch in spans(len(self._spans), _STRETCHES_AT_ONCE):
                filtered = []
                for stretch in thread_map(self._prepare, self._spans[batch]):
                    filtered.append(self._filter(stretch, pasts[-1]))
                    pasts.append(filtered[-1].past.at(-1))
                yield from thread_map(use, filtered)
            self._pasts = pasts

    def backward(self, use: Callable[[Smoothed], Result], mixing: Array | None = None) -> Iterator[Result]:
        """`use` on each stretch, last first, for the columns times `mixing`."""
        if len(self._pasts) < len(self._spans):
            self.summary()
        future, order = _mixed(self._blank, mixing), range(len(self._spans))[::-1]
        with own_threads():
            for batch in spans(len(order), _STRETCHES_AT_ONCE):
                smoothed = []
                for stretch in thread_map(lambda at: self._refilter(at, mixing), order[batch]):
                    smoothed.append(self._smooth(stretch, future))
                    future = smoothed[-1].future.at(0)
                yield from thread_map(use, smoothed)

    def _prepare(self, rows: slice, mixing: Array | None = None) -> Stretch:
        values = self.columns(rows) if mixing is None else self.columns(rows) @ mixing
        terms = self.dynamics.terms(np.diff(self.times[rows.start : rows.stop + 2]))
        return Stretch(rows, np.require(values, float, ["C", "W"]), terms, *self.dynamics.steps(terms))

    def _filter(self, stretch: Stretch, start: State) -> Filtered:
        count, past = len(stretch.values), start.opening(len(stretch.moves), 0)
        gains, variances = np.empty((count, self.dynamics.size)), np.empty(count)
        innovations, given = np.empty(stretch.values.shape), (self.noise[stretch.rows], stretch.values)
        filter_states(self._shape, stretch.moves, stretch.shocks, *given, *past, gains, variances, innovations)
        return Filtered(**vars(stretch), past=past, gains=gains, variances=variances, innovations=innovations)

    def _refilter(self, at: int, mixing: Array | None = None) -> Filtered:
        return self._filter(self._prepare(self._spans[at], mixing), _mixed(self._pasts[at], mixing))

    def _smooth(self, stretch: Filtered, end: State) -> Smoothed:
        future = end.opening(len(stretch.moves), -1)
        solved, precisions = np.empty(stretch.innovations.shape), np.empty(len(stretch.variances))
        filtered = stretch.moves, stretch.gains, stretch.variances, stretch.innovations
        smooth_states(self._shape, *filtered, self.noise[stretch.rows], *future, solved, precisions)
        return Smoothed(**vars(stretch), future=future, solved=solved, precisions=precisions)

    def summary(self) -> tuple[float, Array]:
        """log det R, and columnsᵀ R⁻¹ columns."""

        def share(stretch: Filtered) -> tuple[float, Array]:
            if not stretch.variances.min() > 0:
                raise np.linalg.LinAlgError("A conditional variance is not positive.")
            weighted = np.divide(stretch.innovations.T, stretch.variances, order="C")
            return float(np.log(stretch.variances).sum()), weighted @ stretch.innovations

        log_determinant, gram = 0.0, np.zeros((len(self._blank.vectors),) * 2)
        for logs, products in self.forward(share):
            log_determinant, gram = log_determinant + logs, gram + products
        return log_determinant, (gram + gram.T) / 2

    def pullback(self, stretch: Smoothed, count: float, signs: Array) -> Array:
        """A stretch's share of the gradient of count · log det R + Σ sign · vᵀ R⁻¹ v, in the dynamics' logs."""
        weights = Steps(np.empty(stretch.moves.shape), np.empty(stretch.moves.shape))
        step_gradients(self._shape, float(count), signs, stretch.moves, *stretch.past, *stretch.future, *weights)
        weights.moves[-1] = weights.shocks[-1] = 0.0  # the step out of a stretch belongs to the next
        return self.dynamics.pullback(stretch.terms, weights)

    @cached_property
    def _futures(self) -> list[State]:
        return list(self.backward(lambda stretch: stretch.future.at(-1)))[::-1]

    def _smoothed(self, at: int) -> Smoothed:
        stretch = self._latest
        if stretch is None or stretch.rows != self._spans[at]:
            future = self._futures[at]
            stretch = self._latest = self._smooth(self._refilter(at), future)
        return stretch

    def predict(self, times: Array, part: Sequence[Process]) -> Prediction:
        """Krige the sum of some of the processes. Each time needs only the states at the readings on either side."""
        reader, order = self.dynamics.reader(part), np.argsort(times)
        following = np.searchsorted(self.times[1:-1], times[order], side="right")
        edges = np.append(np.searchsorted(following, [rows.start for rows in self._spans]), len(times))
        columns, variance = np.empty((len(times), len(self._blank.vectors))), np.empty(len(times))

        def within(at: int) -> None:
            stretch = self._smoothed(at)
            for start in range(edges[at], edges[at + 1], self._length):
                some = slice(start, min(start + self._length, edges[at + 1]))
                rows = order[some]
                columns[rows], variance[rows] = self._between(stretch, times[rows], following[some], reader)

        self._futures  # noqa: B018  (found once, before the threads need them)
        thread_map(within, np.flatnonzero(np.diff(edges)).tolist())
        return Prediction(columns, variance)

    def _between(self, stretch: Smoothed, times: Array, following: Array, reader: Array) -> tuple[Array, Array]:
        moves, shocks = self.dynamics.across(times - self.times[following])
        onward = self.dynamics.across(self.times[following + 1] - times).moves
        covariances, means, curvatures, scores = (
            stack.take(following - stretch.rows.start, axis=0) for stack in (*stretch.past, *stretch.future)
        )
        behind = np.einsum("iab,a->ib", moves, reader)
        here = _times(moves, _times(covariances, behind)) + np.einsum("iab,b->ia", shocks, reader)
        ahead = _times(onward, here)
        explained = np.einsum("ia,ia->i", ahead, _times(curvatures, ahead))
        return _times(means, behind) + _times(scores, ahead), here @ reader - explained

    def _with_unread(self, times: Array) -> tuple[Array, Array, Array]:
        """All times and noises once sorted `times` join as readings too noisy to count, and where those stand."""
        before = np.searchsorted(self.times[1:-1], times, side="right")
        useless = 1e60 * sum(process.variance for process in self.dynamics.processes)
        places = before + np.arange(len(times))
        return np.insert(self.times, before + 1, times), np.insert(self.noise, before, useless), places

    def covariance(self, times: Array, part: Sequence[Process]) -> Array:
        """The posterior covariance, from how the filter's error at each time carries to the later ones."""
        reader, order, size = self.dynamics.reader(part), np.argsort(times), self.dynamics.size
        merged, noise, places = self._with_unread(times[order])
        joint = Smoother(self.dynamics, merged, noise, lambda rows: np.empty((len(noise[rows]), 0)))
        carried, lower, done = np.zeros((size, len(times))), np.zeros((len(times), len(times))), 0
        for at, rows in enumerate(joint._spans):
            if rows.stop <= places[0] or rows.start > places[-1]:
                continue
            stretch, start = joint._smoothed(at), 0
            closed = stretch.moves[:-1] - stretch.gains[:, :, None] * stretch.moves[:-1, :1]
            for place in places[(places >= rows.start) & (places < rows.stop)] - rows.start:
                carried = _product(closed[start : place + 1]) @ carried
                carried[:, done] = stretch.past.matrix[place + 1] @ reader
                lower[done] = (reader - stretch.future.matrix[place] @ carried[:, done]) @ carried
                start, done = place + 1, done + 1
            carried = _product(closed[start:]) @ carried
        ranks = np.argsort(order)
        return (lower + np.tril(lower, -1).T)[np.ix_(ranks, ranks)]

    def deviations(self, times: Array, part: Sequence[Process], count: int, rng: np.random.Generator) -> Array:
        """Draws from the prior, less what kriging makes of their own noisy readings (Matheron's rule)."""
        order, deviations = np.argsort(times), np.empty((len(times), count))
        merged, _, places = self._with_unread(times[order])
        gaps, others = np.diff(merged[:-1]), list(self.dynamics.processes)
        for process in part:
            others.remove(process)
        for batch in spans(count, max(8 * _NUMBERS_HELD // len(gaps), 4)):
            draws = _prior_draws(part, gaps, batch.stop - batch.start, rng)
            deviations[order, batch] = draws[places]
            readings = np.delete(draws + _prior_draws(others, gaps, draws.shape[1], rng), places, axis=0)
            readings += np.sqrt(self.noise)[:, None] * rng.standard_normal(readings.shape)
            deviations[:, batch] -= self.of(readings.__getitem__).predict(times, part).columns
        return deviations

    def of(self, columns: Callable[[slice], Array]) -> "Smoother":
        """The same covariance, with other data."""
        return Smoother(self.dynamics, self.times, self.noise, columns)


def _mixed(state: State, mixing: Array | None) -> State:
    return state if mixing is None else State(state.matrix, mixing.T @ state.vectors)


def _times(matrices: Array, vectors: Array) -> Array:
    return np.einsum("iab,ib->ia", matrices, vectors)


def _product(moves: Array) -> Array:
    """The effect of all these moves, made in turn."""
    products, identity = np.zeros(moves.shape), np.eye(moves.shape[1])
    propagate(moves, identity, products)
    return products[-1] if len(moves) else identity


def _prior_draws(processes: Sequence[Process], gaps: Array, count: int, rng: np.random.Generator) -> Array:
    draws = np.zeros((len(gaps), count))
    for process in processes:
        state = np.zeros((process.size, count))
        for rows in spans(len(gaps), max(_NUMBERS_HELD // (16 * count), 64)):
            states = simulate(process, gaps[rows], state, rng)
            draws[rows] += states[:, 0]
            state = states[-1]
    return draws
