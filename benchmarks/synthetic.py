"""Simulated data sets of any size. The function and the test rows stay the same as `rows` grows."""

import numpy as np

from benchmarks.data import Split

TEST_ROWS = 10_000


def rough_map(rows, nu=0.5):
    """Scattered readings of a Matérn-like field on the unit square."""
    X, X_test = _uniform(rows, 2)
    return _observe(lambda points: _waves(points, nu, lengthscale=0.2), X, X_test, noise_sd=0.1)


def map_with_holes(rows, nu):
    """The same, less any training site in three large discs. The test sites fall everywhere."""
    X, y, X_test, y_test = rough_map(2 * rows, nu)
    holes = {(0.25, 0.3): 0.15, (0.7, 0.65): 0.2, (0.0, 1.0): 0.25}
    outside = np.all([np.hypot(*(X - centre).T) > radius for centre, radius in holes.items()], axis=0)
    return Split(X[outside][:rows], y[outside][:rows], X_test, y_test)


def uneven_series(rows):
    """A Matérn-3/2-like series at sorted random times, with 50 readings to a length scale."""
    times, test_times = (np.sort(part, axis=0) * rows for part in _uniform(rows, 1))
    return _observe(lambda points: _waves(points, nu=1.5, lengthscale=50), times, test_times, noise_sd=0.1)


def smooth_and_noisy(rows, columns):
    """A smooth function under noise as large as itself. The test targets are free of noise."""

    def function(points):
        return np.sin(5 * points.sum(axis=1) / np.sqrt(columns)) + np.cos(7 * points.prod(axis=1))

    X, X_test = _uniform(rows, columns)
    truth = function(X_test)
    return _observe(function, X, X_test, noise_sd=truth.std())._replace(y_test=truth)


def friedman(rows):
    """Friedman's (1991) first function: ten columns, five idle. The test targets are free of noise."""
    X, X_test = _uniform(rows, 10)
    return _observe(friedman_function, X, X_test, noise_sd=1)._replace(y_test=friedman_function(X_test))


def friedman_function(points):
    a, b, c, d, e = points.T[:5]
    return 10 * np.sin(np.pi * a * b) + 20 * (c - 0.5) ** 2 + 10 * d + 5 * e


def _uniform(rows, columns):
    points = np.random.default_rng(0).random((TEST_ROWS + rows, columns))
    return points[TEST_ROWS:], points[:TEST_ROWS]


def _observe(function, X, X_test, noise_sd):
    rng = np.random.default_rng(1)
    y_test = rng.normal(function(X_test), noise_sd)
    return Split(X, rng.normal(function(X), noise_sd), X_test, y_test)


def _waves(points, nu, lengthscale, count=200):
    """Random waves with a Matérn spectrum and unit variance, down to scales far below the sites' spacing."""
    rng, columns = np.random.default_rng(2), points.shape[1]
    frequencies = np.geomspace(0.03, 3000, count)
    power = frequencies**columns / (2 * nu + frequencies**2) ** (nu + columns / 2)
    total = np.zeros(len(points))
    for frequency, amplitude in zip(frequencies / lengthscale, np.sqrt(2 * power / power.sum()), strict=True):
        direction = rng.normal(size=columns)
        direction /= np.linalg.norm(direction)
        total += amplitude * np.cos(points @ (frequency * direction) + rng.uniform(0, 2 * np.pi))
    return total
