"""First guesses at periods, from the spectrum of unevenly spaced data."""

import numpy as np

from mercer.inputs import Array

_LEAST_POINTS, _PADDING = 8, 8
_DRIFT = 1.5  # cycles over the range, below which a peak is no sign of a period


def strongest_periods(x: Array, y: Array) -> Array:
    """The three periods at which the periodogram stands highest above its surroundings."""
    reach, distinct = np.ptp(x), len(np.unique(x))
    if distinct < _LEAST_POINTS:
        return np.full(3, reach or 1.0)
    position = (x - x.min()) / reach
    cycles, power = _peaks(position, y - np.polynomial.Polynomial.fit(position, y, 2)(position), distinct)
    # Slow drifts fill the lowest frequencies, so a peak counts for more the more cycles it spans.
    strength = np.where((power > 0) & (cycles >= _DRIFT), power * np.sqrt(cycles), -cycles)
    return reach / cycles[np.argsort(-strength)[:3]]


def strongest_lines(x: Array, y: Array, count: int) -> list[float]:
    """The sinusoids that explain most of y, each after the last was taken out, in cycles over the range of x.

    Once none stands out from the noise, slow ones make up the count.
    """
    distinct, found = len(np.unique(x)), list[float]()
    position, y = (x - x.min()) / (np.ptp(x) or 1.0), y - y.mean()
    while len(found) < count and distinct >= _LEAST_POINTS:
        cycles, power = _peaks(position, y, distinct)
        for earlier in found:  # what is left beside a line belongs to it, and slow drifts are all one
            power[np.abs(cycles - earlier) < (4.0 if earlier < _DRIFT else max(1.5, 0.05 * earlier))] = 0.0
        if power.max() <= (np.log(distinct) + 4) * (y @ y):
            break
        found.append(float(cycles[np.argmax(power)]))
        angles = 2 * np.pi * found[-1] * position
        drift = np.polynomial.legendre.legvander(2 * position - 1, 6 if found[-1] < _DRIFT else 0)
        wave = np.column_stack([drift, np.cos(angles), np.sin(angles)])
        y = y - wave @ np.linalg.lstsq(wave, y)[0]
    return found + [0.25 * (1 + at) for at in range(count - len(found))]


def _peaks(position: Array, y: Array, distinct: int) -> tuple[Array, Array]:
    """Cycles over [0, 1], and the periodogram there: 0 except at the peaks that so many points can resolve."""
    cells = min(8 * distinct, 1 << 20)
    power = np.abs(np.fft.rfft(np.bincount(np.rint(position * cells).astype(int), y), _PADDING * cells)) ** 2
    cycles, inner = np.arange(1, len(power) - 1) / _PADDING, power[1:-1]
    return cycles, inner * ((inner > power[:-2]) & (inner >= power[2:]) & (cycles < distinct / 2))
