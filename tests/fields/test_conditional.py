"""Conditional simulation against dense simple kriging."""

import numpy as np
import pytest

from mercer import GaussianField, Grid, MercerWarning
from mercer.kernels import RBF, Matern


def kriging(kernel, X, y, noise, new):
    weights = np.linalg.solve(kernel(X) + np.diag(np.broadcast_to(noise, len(X))), kernel(X, new))
    return weights.T @ y, kernel(new) - kernel(new, X) @ weights


def test_moments_and_draws_match_simple_kriging_with_repeated_sites(rng):
    kernel, X, new = Matern(lengthscale=0.3, variance=2.0), rng.random((30, 2)), rng.random((8, 2))
    X[1], y, noise = X[0], rng.standard_normal(30), rng.uniform(0.05, 0.5, 30)
    given = GaussianField(kernel, 3.0).condition(X[:20], y[:20], noise[:20]).condition(X[20:], y[20:], noise[20:])
    mean, covariance = kriging(kernel, X, y - 3.0, noise, new)
    np.testing.assert_allclose(given.mean(new), mean + 3.0, atol=1e-8)
    np.testing.assert_allclose(given.sd(new) ** 2, covariance.diagonal(), atol=1e-8)
    for draws in (given.sample(new, 3000, random_state=0), given.sample_functions(3000, random_state=0)(new).T):
        np.testing.assert_allclose(draws.mean(axis=0), mean + 3.0, atol=0.08)
        np.testing.assert_allclose(np.cov(draws.T), covariance, atol=0.1 * covariance.max())


def test_draws_pass_through_exact_data():
    t = np.linspace(0, 1, 11)
    given = GaussianField(Matern(nu=2.5, lengthscale=0.1), mean=np.cos).condition(t, np.sin(5 * t))
    draws = given.sample(Grid(np.linspace(0, 1, 501)), 5, random_state=0)
    assert np.abs(draws[:, ::50] - np.sin(5 * t)).max() < 1e-3 < draws[:, 25::50].std(axis=0).min()
    np.testing.assert_allclose(given.sample_functions(random_state=0)(t), np.sin(5 * t), atol=1e-3)


@pytest.mark.parametrize(("nu", "noise"), [(0.5, 1e-4), (1.5, 0.05)])
def test_many_draws_around_a_gap_have_the_exact_spread_and_dependence(nu, noise):
    kernel, grid = Matern(nu=nu, lengthscale=0.15), Grid(np.linspace(0, 1, 58), np.linspace(0, 1, 52))
    points, field = grid.points, GaussianField(kernel)
    gap = np.linalg.norm(points - 0.5, axis=1) < 0.2
    X, y = points[~gap], field.sample(grid, random_state=0).ravel()[~gap]
    given = field.condition(X, y, noise)
    draws = given.sample(grid, 1000, random_state=1).reshape(1000, -1)
    chosen = gap | (np.arange(len(points)) % 20 == 0)
    mean, covariance = kriging(kernel, X, y, noise, points[chosen])
    sds, inside = np.sqrt(covariance.diagonal()), gap[chosen]
    assert "Vecchia" in given.method
    assert np.abs((draws[:, chosen].mean(axis=0) - mean) / sds).max() < 0.15
    for part in (inside, ~inside):
        assert np.mean(draws[:, chosen].std(axis=0)[part] / sds[part]) == pytest.approx(1, abs=0.04)
    assert draws[:, gap].sum(axis=1).std() == pytest.approx(np.sqrt(covariance[inside][:, inside].sum()), rel=0.1)


def test_data_that_no_draw_can_meet_draw_a_warning(rng):
    with pytest.warns(MercerWarning, match="Allow noise"):
        GaussianField(RBF()).condition([0.0, 0.0, 1.0], [0.0, 1.0, 0.5])
    with pytest.warns(MercerWarning, match="Allow noise"):
        GaussianField(RBF(lengthscale=0.5)).condition(np.linspace(0, 1, 200), rng.standard_normal(200))
    with pytest.raises(ValueError, match="one row for each"):
        GaussianField(RBF()).condition([0.0, 1.0], [1.0])
