"""Matérn processes on a line as linear stochastic differential equations (Hartikainen and Särkkä, 2010).

Across a gap, the state is multiplied by a *move* and gains a *shock*. Both are fixed matrices weighted by the Poisson
terms e⁻ˣ xᵏ/k! of the scaled gap, so that no entry is a small difference of large numbers, however short the gap.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache, cached_property
from math import comb
from typing import NamedTuple

import numpy as np

from mercer.engine.kalman import poisson_terms, propagate
from mercer.inputs import Array

_QUARTER_TURN = np.array([[0.0, -1.0], [1.0, 0.0]])
_FORGOTTEN = 400.0  # a scaled gap across which nothing is left of the state


@dataclass(frozen=True)
class Process:
    """A Matérn process of smoothness `order` − ½. Its state is its value and derivatives in rate · time.

    With a `frequency`, its covariance is multiplied by cos(frequency · gap). The state then holds two independent
    copies, which turn into one another at that speed (Solin and Särkkä, 2014).
    """

    order: int
    rate: float
    variance: float
    frequency: float = 0.0

    @property
    def size(self) -> int:
        return self.order * (2 if self.frequency else 1)


class Steps(NamedTuple):
    """One of each kind for every gap: matrices, or the terms that weight them, or derivatives in either."""

    moves: Array
    shocks: Array


class Dynamics:
    """Independent processes in one state, whose first entry is their sum in place of the first one's value.

    The sum is what the data pin down, so it gets an entry in which a tiny variance keeps all its digits.
    """

    def __init__(self, processes: Sequence[Process]) -> None:
        self.processes = tuple(processes)
        *self._starts, self.size = np.cumsum([0, *(process.size for process in processes)]).tolist()
        self._summing = np.eye(self.size)
        self._summing[0, self._starts] = 1.0
        self._separating = 2 * np.eye(self.size) - self._summing
        self._values = self._placed(0)
        self._tables = Steps(*map(np.concatenate, zip(*self._values, strict=True)))

    def _placed(self, kind: int) -> list[Steps]:
        """One kind of each process's `_tables`, as they act on the whole state."""
        placed = []
        for process, start in zip(self.processes, self._starts, strict=True):
            own, unit = slice(start, start + process.size), _tables(process.order, bool(process.frequency))[kind]
            into, back = self._summing[:, own], self._separating[own]
            placed.append(Steps(into @ unit.moves @ back, process.variance * into @ unit.shocks @ into.T))
        return placed

    @cached_property
    def _derivatives(self) -> tuple[list[Steps], list[Steps]]:
        return self._placed(1), self._placed(2)

    def reader(self, processes: Sequence[Process]) -> Array:
        """The vector that takes the sum of some of the processes out of the state."""
        left, reader = dict(zip(self._starts, self.processes, strict=True)), np.zeros(self.size)
        for process in processes:
            start = next(start for start, candidate in left.items() if candidate == process)
            reader += self._separating[start]
            del left[start]
        return reader

    def terms(self, gaps: Array) -> Steps:
        """The weights of the fixed matrices, a column for each gap."""
        terms = Steps(*(np.empty((len(table), len(gaps))) for table in self._tables))
        for kind, rows in enumerate(terms):
            for process, tables in zip(self.processes, self._values, strict=True):
                own, rows = rows[: len(tables[kind])], rows[len(tables[kind]) :]
                if kind == 0 and process.frequency:
                    _turning_terms(process, gaps, *np.split(own, 2))
                else:
                    poisson_terms(gaps, (1 + kind) * process.rate, own, kind == 1)
        return terms

    def steps(self, terms: Steps) -> Steps:
        pairs = zip(terms, self._tables, strict=True)
        return Steps(*((rows.T @ table.reshape(len(table), -1)).reshape(-1, *table.shape[1:]) for rows, table in pairs))

    def across(self, gaps: Array) -> Steps:
        return self.steps(self.terms(gaps))

    def pullback(self, terms: Steps, weights: Steps) -> Array:
        """From derivatives in each step's matrices, those in each process's log variance, rate and frequency."""
        gradient = np.zeros((len(self.processes), 3))
        for kind, (rows, weight) in enumerate(zip(terms, weights, strict=True)):
            moments = rows @ weight.reshape(len(weight), -1)
            for row, values, slopes, turns in zip(gradient, self._values, *self._derivatives, strict=True):
                own, moments = moments[: len(values[kind])], moments[len(values[kind]) :]
                row += kind * np.vdot(own, values[kind]), np.vdot(own, slopes[kind]), np.vdot(own, turns[kind])
        gradient[:, 2] *= [process.frequency / process.rate for process in self.processes]
        return gradient.ravel()


def simulate(process: Process, gaps: Array, start: Array, rng: np.random.Generator) -> Array:
    """The states that follow each column of `start` across these gaps."""
    moves, shocks = Dynamics([replace(process, variance=1.0)]).across(gaps)
    roots = np.linalg.cholesky(shocks + 1e-200 * np.eye(process.size))  # a repeated time has no shock
    states = np.sqrt(process.variance) * roots @ rng.standard_normal((len(gaps), *start.shape))
    propagate(moves, start, states)
    return states


def _turning_terms(process: Process, gaps: Array, cosines: Array, sines: Array) -> None:
    """The Poisson terms, times the cosine and times the sine of the angle that each gap turns by."""
    poisson_terms(gaps, process.rate, cosines, False)
    angles = process.frequency * np.minimum(gaps, _FORGOTTEN / process.rate)
    np.multiply(cosines, np.sin(angles), out=sines)
    cosines *= np.cos(angles)


@cache
def _tables(order: int, turning: bool) -> tuple[Steps, Steps, Steps]:
    """The matrices that go with a process's terms at variance 1, and those for derivatives in log rate and in
    frequency / rate."""
    values, slopes = _unit_tables(order)
    if not turning:
        return values, slopes, Steps(*map(np.zeros_like, values))

    def paired(unit: Steps, start: Array) -> Steps:
        moves = np.concatenate([np.kron(start, unit.moves), np.kron(_QUARTER_TURN @ start, unit.moves)])
        return Steps(moves, np.kron(np.eye(2), unit.shocks))

    # The derivative is a quarter turn further and grows with the gap, and x times term k − 1 is k times term k.
    later = np.arange(order + 1)[:, None, None] * np.roll(values.moves, 1, axis=0)
    turns = Steps(later, np.zeros_like(values.shocks))
    return paired(values, np.eye(2)), paired(slopes, np.eye(2)), paired(turns, _QUARTER_TURN)


def _unit_tables(order: int) -> tuple[Steps, Steps]:
    """The matrices that go with the Poisson terms, at variance 1, and those that give derivatives in log rate.

    The drift is N − I with N nilpotent, so the move across z is Σ Nᵏ e⁻ᶻ zᵏ/k!. The shock is the integral of the
    square of its last column: a sum of incomplete gamma functions, each of which is a tail of the terms at 2z.
    """
    nilpotent = np.eye(order, k=1) + np.eye(order)
    nilpotent[-1] -= [comb(order, k) for k in range(order)]
    moves = np.array([np.linalg.matrix_power(nilpotent, k) for k in range(order + 1)])
    tails = np.zeros((2 * order + 1, order, order))
    for j, k in np.ndindex(order, order):
        ways = comb(j + k, k) / 2 ** (j + k)
        tails[j + k + 1] += ways * np.outer(moves[j, :, -1], moves[k, :, -1])
    tails /= tails[:, 0, 0].sum()
    counts = np.arange(2 * order + 1)[:, None, None]
    slopes = Steps(counts[: order + 1] * np.diff(moves, axis=0, prepend=0), counts * tails)
    return Steps(moves, np.cumsum(tails, axis=0)), slopes
