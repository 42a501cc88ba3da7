"""Slow, obvious answers and small data sets, which the tests of the core share."""

import numpy as np

from mercer.inputs import as_points
from mercer.kernels import Radial
from mercer.kernels.parameters import Clues


class Cauchy(Radial):
    """A user's own kernel."""

    tail: float | None = None

    def profile(self, r):
        return (1 + r**2) ** -self.tail


def bound(kernel, X):
    return kernel.bind(as_points(X)[1], X)


def guessed(kernel, X):
    """A kernel at its first guesses, and its free parameters."""
    return bound(kernel, X).guess(Clues(X, np.sin(3 * X[:, 0])), 1.0)


def differences(function, size, step=1e-5):
    """The derivatives of a function at 0, by central differences."""
    return np.array([(function(shift) - function(-shift)) / (2 * step) for shift in step * np.eye(size)])


def rms(values):
    return float(np.sqrt(np.mean(np.square(values))))


def assert_close(found, expected, tolerance):
    """Equal shapes, and entries that agree to a share of the largest one."""
    assert np.shape(found) == np.shape(expected)
    np.testing.assert_allclose(found, expected, 0, tolerance * np.abs(expected).max(initial=0.0), equal_nan=False)


def layout(kind, count, width, rng):
    """About `count` distinct points in the unit cube."""
    if kind == "gridded":
        side = round((1.25 * count) ** (1 / width))
        nodes = np.indices((side,) * width).reshape(width, -1).T / side
        return rng.permutation(nodes)[:count]
    points = rng.random((count, width))
    if kind == "clustered":
        points[: count // 2] = 0.3 + 1e-3 * rng.standard_normal((count // 2, width))
        points[: count // 4] = 0.7 + 1e-6 * rng.standard_normal((count // 4, width))
    return points


def hills(X):
    return np.sin(5 * X[:, 0]) * np.cos(3 * X[:, -1]) + X[:, -1]


def survey(count, width=2, sd=0.1, seed=0):
    """Noisy readings of a smooth surface, and 25 new points."""
    rng = np.random.default_rng(seed)
    X = rng.random((count, width))
    return X, hills(X) + sd * rng.standard_normal(count), rng.random((25, width))


def kriging(kernel, noise, X, y, new, trend=lambda X: np.ones((len(X), 1))):
    """Universal kriging by its bordered system: the mean, the function's covariance, β and β's covariance."""
    F, count = trend(X), len(X)
    system = np.block([[kernel(X) + noise * np.eye(count), F], [F.T, np.zeros((F.shape[1],) * 2)]])
    cross, inverse = np.hstack([kernel(new, X), trend(new)]), np.linalg.inv(system)
    solution = inverse[:, :count] @ y
    return cross @ solution, kernel(new) - cross @ inverse @ cross.T, solution[count:], -inverse[count:, count:]
