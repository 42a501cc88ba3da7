"""Each sampler's covariance against the kernel's: exactly where it is a linear map, and over an ensemble."""

import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from mercer import Box, GaussianField, Grid, Interval
from mercer.engine.draws import substitute
from mercer.fields.samplers import Superposition
from mercer.kernels import RBF, Brownian, Constant, Linear, Matern, Periodic, Radial, RationalQuadratic

TURN = np.array([[0.8, 0.6], [-0.6, 0.8]])


def unit_grid(*shape):
    return Grid(*(np.linspace(0, 1, size) for size in shape))


def exact_covariance(sampler):
    if isinstance(sampler, Superposition):
        return sum(map(exact_covariance, sampler.parts))[sampler.places][:, sampler.places]
    total = 0.0
    for start in range(0, sampler.size, 1024):
        rows = sampler.colour(np.eye(min(1024, sampler.size - start), sampler.size, start))
        total += rows.T @ rows
    return total


def assert_ensemble(draws, covariance, slack=0.0):
    """Within five standard errors everywhere."""
    variances = covariance.diagonal()
    errors = np.sqrt((np.outer(variances, variances) + covariance**2) / len(draws))
    assert np.all(np.abs(draws.T @ draws / len(draws) - covariance) <= 5 * errors + slack + 1e-9)


@pytest.mark.parametrize(
    ("kernel", "shape", "method"),
    [
        (Matern(nu=0.5, lengthscale=0.3, variance=2.0), (500,), "circulant"),
        (Matern(nu=0.5, lengthscale=0.004), (451,), "circulant"),
        (3.0 * Matern(nu=2.5, lengthscale=4.0), (1100,), "long waves"),
        (Matern(nu=0.3, lengthscale=0.2) + RBF(lengthscale=2.0), (500,), "long waves"),
        (RationalQuadratic(lengthscale=0.5, alpha=0.7), (450,), "long waves"),
        (Matern(lengthscale=TURN @ np.diag([0.1, 0.03]) @ TURN.T), (23, 19), "circulant"),
        (RBF(lengthscale=TURN @ np.diag([2.0, 0.7]) @ TURN.T), (23, 19), "long waves"),
        (RBF(lengthscale=[2.0, 0.5], columns=[1, 0]), (23, 19), "long waves"),
        (Matern(nu=0.5, lengthscale=0.02, columns=0) * RBF(lengthscale=0.35, columns=1), (21, 20), "circulant"),
        (Matern(nu=0.5, lengthscale=0.1), (8, 9, 7), "circulant"),
        (Matern(lengthscale=0.1), (21, 1, 20), "circulant"),
    ],
    ids=str,
)
def test_a_grid_gets_the_exact_covariance(kernel, shape, method):
    simulator = GaussianField(kernel).simulator(grid := unit_grid(*shape))
    assert method in simulator.method and simulator.error <= 1e-8
    np.testing.assert_allclose(exact_covariance(simulator.sampler), kernel(grid.points), rtol=0, atol=3e-8)


@pytest.mark.parametrize("turn", [np.eye(2), TURN], ids=["aligned", "rotated"])
def test_a_long_range_and_strong_anisotropy_hold_at_every_lag(turn):
    kernel, grid = Matern(nu=0.5, lengthscale=turn @ np.diag([1.0, 0.01]) @ turn.T), unit_grid(128, 128)
    simulator = GaussianField(kernel).simulator(grid)
    draws = simulator.sample(24, random_state=0)
    assert simulator.error <= 1e-8
    for i, j in [(1, 0), (0, 1), (1, 1), (4, -3), (1, -1), (40, 0), (0, 60), (40, -30)]:
        first, second = draws[:, : 128 - i, max(-j, 0) : 128 - max(j, 0)], draws[:, i:, max(j, 0) : 128 - max(-j, 0)]
        semivariances = np.mean((first - second) ** 2, axis=(1, 2)) / 2
        expected = 1 - kernel([[0, 0]], [[i / 127, j / 127]])[0, 0]
        assert abs(semivariances.mean() - expected) < 5 * semivariances.std() / np.sqrt(24)


def test_one_draw_with_a_long_range_has_no_stripes():
    draw = GaussianField(Matern(nu=0.5, lengthscale=1.0)).sample(unit_grid(128, 128), random_state=0)
    for axis in (0, 1):
        squares = np.mean(np.diff(draw, axis=axis) ** 2, axis=1 - axis) / (2 * (1 - np.exp(-1 / 127)))
        assert 0.95 < squares.mean() < 1.05 and squares.min() > 0.5 and squares.max() < 1.6


@pytest.mark.parametrize(
    ("kernel", "rows", "method", "slack"),
    [
        (Matern(nu=0.5, lengthscale=0.3) + 2.0 * Linear() + Constant(), 50, "dense", 0.0),
        (2.0 * (Periodic(period=0.4) + Matern()) ** 2, 50, "dense", 0.0),
        (RBF(lengthscale=0.4), 4100, "rank", 0.0),
        (Matern(nu=2.5, lengthscale=1.5), 4100, "rank", 0.0),
        (Matern(nu=0.5, lengthscale=0.2, variance=3.0), 4100, "Vecchia", 0.06),
    ],
    ids=str,
)
def test_scattered_points_have_the_ensemble_covariance(kernel, rows, method, slack, rng):
    X = rng.random((rows, 2))
    X[1] = X[0]
    simulator = GaussianField(kernel, mean=5.0).simulator(X)
    draws = simulator.sample(1500, random_state=1)[:, :50] - 5.0
    assert method in simulator.method and simulator.error <= max(slack / 3, 1e-6)
    np.testing.assert_allclose(draws[:, 0], draws[:, 1], atol=1e-12)
    assert_ensemble(draws, kernel(X[:50]), slack)


def test_shuffled_cells_of_a_grid_with_gaps_are_drawn_by_fft(rng):
    X, kernel = rng.permutation(unit_grid(80, 70).points)[:4500] + np.array([7.4e5, 7.2e6]), Matern(lengthscale=0.1)
    simulator = GaussianField(kernel).simulator(X)
    assert "circulant" in simulator.method
    assert_ensemble(simulator.sample(400, random_state=0)[:, :80], kernel(X[:80]))


def test_brownian_increments_are_independent_on_a_long_line():
    steps = np.diff(GaussianField(Brownian()).sample(np.linspace(0, 1, 5001), 20, random_state=0)) * np.sqrt(5000)
    assert abs(steps.var() - 1) < 0.02 and abs(np.mean(steps[:, 1:] * steps[:, :-1])) < 0.015


@pytest.mark.parametrize("transpose", [False, True])
def test_substitution_solves_in_any_order(transpose, rng):
    order = rng.permutation(60)
    members = np.array([[*rng.choice(order[:at], 4), own] if at else [own] * 5 for at, own in enumerate(order)])
    contrasts = np.column_stack([rng.normal(0, 0.3, (60, 4)) * (np.arange(60) > 0)[:, None], np.ones(60)])
    matrix, table, shuffle = np.zeros((60, 60)), rng.standard_normal((60, 70)), rng.permutation(60)
    np.add.at(matrix, (members[:, -1:], members), contrasts)
    solved = substitute(members[shuffle].astype(np.int32), contrasts[shuffle], table.copy(), transpose)
    np.testing.assert_allclose((matrix.T if transpose else matrix) @ solved, table, atol=1e-10)


def test_draws_as_functions_are_fixed_and_have_the_covariance(rng):
    kernel, X = Matern(nu=2.5, lengthscale=0.3, variance=2.0), rng.random((12, 2))
    field = GaussianField(kernel, mean=lambda X: X[:, 0])
    assert_ensemble(field.sample_functions(Box((0, 1), (0, 1)), 800, random_state=0)(X).T - X[:, 0], kernel(X), 0.03)
    one = field.sample_functions(X, random_state=0)
    np.testing.assert_allclose(one(X)[3:5], one(X[3:5]), atol=1e-10)


def test_shapes_means_and_named_columns():
    grid = Grid(x=np.arange(30.0), day=pd.date_range("2020-01-01", periods=20))
    field = GaussianField(Matern(lengthscale=5.0, variance=1e-12, columns="day"), mean=lambda X: X[:, 0])
    assert field.sample(grid, 3).shape == (3, 30, 20)
    draw = field.sample(grid) - np.arange(30.0)[:, None]
    assert 0 < np.abs(draw).max() < 1e-5 and np.ptp(draw, axis=0).max() < 1e-13
    assert GaussianField(RBF()).sample([0.0, 0.5], 4).shape == (4, 2)


def test_a_seed_gives_one_draw_on_any_threads_and_in_any_units():
    axis, draw = np.linspace(0, 1, 400), None
    for threads, scale, shift in [(2, 1.0, 0.0), (1, 1.0, 0.0), (2, 1e3, 7.2e6)]:
        with threadpool_limits(threads):
            field, grid = GaussianField(Matern(nu=0.5, lengthscale=0.05 * scale)), Grid(*[axis * scale + shift] * 2)
            before, draw = draw, field.sample(grid, random_state=3)
        if before is not None:
            np.testing.assert_allclose(draw, before, atol=1e-8)


def test_bad_requests_are_named():
    class Step(Radial):
        def profile(self, r):
            return 1.0 * (r < 0.3)

    field = GaussianField(Matern())
    with pytest.raises(MemoryError, match="100,000 by 100,000 by 1,000 points"):
        field.sample(unit_grid(100_000, 100_000, 1000))
    with pytest.raises(TypeError, match="sample_functions"):
        field.sample(Interval(0, 1))
    with pytest.raises(ValueError, match="number of draws, must be a positive whole"):
        field.sample([0.0], 0)
    with pytest.raises(TypeError, match="mean of a field"):
        GaussianField(Matern(), mean=[1, 2])
    with pytest.raises(ValueError, match="not positive definite"):
        GaussianField(Step()).sample(np.linspace(0, 1, 100))


@pytest.mark.parametrize(("side", "method"), [(21, "dense"), (64, "rank")])
def test_a_long_range_product_on_a_grid_falls_back(side, method):
    kernel, grid = Matern(nu=2.5, lengthscale=30.0) * RBF(lengthscale=50.0), unit_grid(side, side)
    simulator, some = GaussianField(kernel).simulator(grid), slice(None, None, side + 8)
    assert method in simulator.method
    root = simulator.sampler.parts[0].parts[0]
    rows = root.colour(np.eye(root.size))[:, simulator.sampler.parts[0].places][:, some]
    np.testing.assert_allclose(rows.T @ rows, kernel(grid.points[some]), rtol=0, atol=1e-7)


def test_falling_axes_keep_the_direction_of_the_anisotropy():
    grid = Grid(np.linspace(0, 1, 23), np.linspace(1, 0, 19))
    kernel = Matern(lengthscale=TURN @ np.diag([0.1, 0.03]) @ TURN.T)
    simulator = GaussianField(kernel).simulator(grid)
    assert "circulant" in simulator.method
    np.testing.assert_allclose(exact_covariance(simulator.sampler), kernel(grid.points), atol=1e-8)
    assert grid.integrate(lambda X: X[:, 1]) == pytest.approx(0.5)
