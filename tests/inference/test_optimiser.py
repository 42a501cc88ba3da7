import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import lsq_linear

from mercer.inference.optimiser import minimise

WIDE = np.full(2, -50.0), np.full(2, 50.0)


def descend(residuals, start, bounds=WIDE, misjudged=1.0, **settings):
    """Least squares. `residuals` gives them and their Jacobian, or None. Also returns the places tried."""
    tried = []

    class Point:
        def __init__(self, theta):
            self.theta, (self.errors, self.jacobian) = theta, residuals(theta)
            self.value = self.errors @ self.errors / 2

        def derivatives(self):
            return self.jacobian.T @ self.errors, misjudged * self.jacobian.T @ self.jacobian

    def objective(theta):
        tried.append(theta)
        return residuals(theta) and Point(theta)

    return minimise(objective, Point(np.array(start, float)), bounds, 1e-10, **settings), np.array(tried)


def rosenbrock(theta):
    x, y = theta
    return np.array([10 * (y - x**2), 1 - x]), np.array([[-20 * x, 10], [-1, 0]])


@pytest.mark.parametrize("misjudged", [1.0, 0.2, 5.0])
def test_a_curved_valley_with_right_and_wrong_curvature(misjudged):
    found, tried = descend(rosenbrock, [-1.2, 1], misjudged=misjudged)
    assert found.converged and len(tried) < 80
    assert_allclose(found.point.theta, 1, atol=1e-3)


def test_bounded_quadratics_against_scipy(rng):
    for size in rng.integers(1, 8, 40):
        A, b = rng.standard_normal((size + 1, size)), 3 * rng.standard_normal(size + 1)
        bounds = -rng.random(size) * rng.integers(2, size=size), 3 * rng.random(size)
        found, tried = descend(lambda theta, A=A, b=b: (A @ theta - b, A), np.zeros(size), bounds)
        assert found.point.value == pytest.approx(lsq_linear(A, b, bounds, "bvls").cost, abs=1e-7)
        assert all((bounds[0] - 1e-12 <= theta).all() and (theta <= bounds[1] + 1e-12).all() for theta in tried)


def test_it_backs_away_from_where_the_objective_fails():
    found, _ = descend(lambda theta: None if theta[0] > 1 else (theta - [3, 0], np.eye(2)), [0, 0])
    assert_allclose(found.point.theta, [1, 0], atol=1e-4)


def test_a_parameter_without_effect_stays_put():
    found, _ = descend(lambda theta: (theta[:1] - 9, np.eye(1, 2)), [0, 0.5])
    assert_allclose(found.point.theta, [9, 0.5], atol=1e-4)


def test_it_gives_up_early_on_a_rival_that_is_out_of_reach():
    assert len(descend(rosenbrock, [0, 0], rival=-1e3)[1]) < len(descend(rosenbrock, [0, 0])[1])


def test_it_says_when_it_has_not_converged():
    endless = np.full(1, -np.inf), np.full(1, np.inf)
    assert not descend(lambda theta: (theta - 1e6, np.eye(1)), [0], endless)[0].converged
