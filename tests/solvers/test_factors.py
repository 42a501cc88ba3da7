"""The dense factor against NumPy, and the others, with nothing left out, against it."""

from dataclasses import replace

import numpy as np
import pytest
from reference import Cauchy, assert_close, differences, guessed, hills, rms

from mercer.engine.threads import spans
from mercer.inference.coordinates import Coordinates
from mercer.kernels import Learn, Linear, Matern
from mercer.kernels.parameters import Free
from mercer.solvers import Dense, LowRank, Vecchia, shards, vecchia
from mercer.solvers.sites import Sites, distinct_rows
from mercer.solvers.trend_fit import TrendFit

KERNEL = Matern(lengthscale=Learn([0.3, 0.5])) + Cauchy(tail=Learn(2.0), columns=0) * Linear(columns=1)
NOISE, COUNT = 0.05, 50


def make_sites(count):
    """Two targets, a trend with a covariate, and unequal noise."""
    rng = np.random.default_rng(1)
    X = rng.random((count, 2))
    columns = np.column_stack([hills(X), rng.standard_normal(count), np.ones(count), X[:, 0]])
    return Sites(X, columns, 2, rng.uniform(0.5, 2, count), rng.uniform(0, 0.02, count))


def factorised(solver, sites, kernel=KERNEL):
    kernel = guessed(kernel, sites.X)[0]
    return solver.plan(sites, kernel, NOISE, 0)(kernel, NOISE)


def in_pieces(monkeypatch):
    for module in (vecchia, shards):
        monkeypatch.setattr(module, "cache_budget", lambda: 10_000)
        monkeypatch.setattr(module, "spans", lambda count, size: spans(count, min(size, 21)))


def assert_same(factor, dense, new, tolerance):
    mixing, vectors = TrendFit.of(dense).mixing, dense.sites.columns[::-1].copy()
    assert_close(factor.log_determinant, dense.log_determinant, tolerance)
    assert_close(factor.gram, dense.gram, tolerance)
    assert_close(factor.solve(vectors), dense.solve(vectors), tolerance)
    assert_close(factor.gradient(mixing), dense.gradient(mixing), 100 * tolerance)
    assert_close(factor.precision_diagonal(), dense.precision_diagonal(), tolerance)
    for ours, theirs in zip(*((one.kernel, *one.kernel.parts) for one in (factor, dense)), strict=True):
        assert_close(factor.mean(new, ours, mixing), dense.mean(new, theirs, mixing), tolerance)
        assert_close(factor.predict(new, ours).columns, dense.predict(new, theirs).columns, tolerance)
        assert_close(factor.predict(new, ours).variance, dense.predict(new, theirs).variance, tolerance)
        assert_close(factor.covariance(new, ours), dense.covariance(new, theirs), 100 * tolerance)


@pytest.mark.parametrize("count", [1, COUNT, 530])
def test_dense_against_numpy(count, rng):
    sites, new, mixing = make_sites(count), rng.random((9, 2)), rng.standard_normal((4, 2))
    factor = factorised(Dense(), sites)
    covariance = factor.kernel(sites.X) + np.diag(NOISE * sites.share + sites.known)
    inverse = np.linalg.inv(covariance)
    assert_close(factor.log_determinant, np.linalg.slogdet(covariance)[1], 1e-11)
    assert_close(factor.gram, sites.columns.T @ inverse @ sites.columns, 1e-10)
    assert_close(factor.solve(sites.X), inverse @ sites.X, 1e-9)
    assert_close(factor.precision_diagonal(), inverse.diagonal(), 1e-10)
    for part in (factor.kernel, *factor.kernel.parts):
        cross, prediction = part(new, sites.X), factor.predict(new, part)
        expected = part(new) - cross @ inverse @ cross.T
        assert_close(prediction.columns, cross @ inverse @ sites.columns, 1e-9)
        assert_close(factor.mean(new, part, mixing), prediction.columns @ mixing, 1e-9)
        assert_close(prediction.variance, expected.diagonal(), 1e-8)
        assert_close(factor.covariance(new, part), expected, 1e-8)


@pytest.mark.parametrize("streamed", [False, True])
@pytest.mark.parametrize("solver", [Vecchia(COUNT), Vecchia(COUNT, rank=12), LowRank(COUNT)], ids=str)
def test_full_neighbourhoods_and_full_rank_are_exact(solver, streamed, rng, monkeypatch):
    if streamed:
        in_pieces(monkeypatch)
    sites = make_sites(COUNT)
    factor = factorised(solver, sites)
    assert (len(factor.structure.layout.pieces) > 1) == streamed
    assert_same(factor, factorised(Dense(), sites), rng.random((9, 2)), 1e-8)


@pytest.mark.parametrize("solver", [Vecchia(5, rank=12), LowRank(12)], ids=str)
def test_streaming_does_not_change_an_approximation(solver, rng, monkeypatch):
    sites = make_sites(100)
    whole = factorised(solver, sites)
    in_pieces(monkeypatch)
    assert_same(factorised(solver, sites), whole, rng.random((9, 2)), 1e-9)


def test_low_rank_with_given_centres_is_fitc(rng):
    sites, centres = make_sites(COUNT), rng.random((8, 2))
    factor = factorised(LowRank(centers=centres), sites)
    cross = factor.kernel(sites.X, centres)
    covariance = cross @ np.linalg.solve(factor.kernel(centres), cross.T)
    np.fill_diagonal(covariance, factor.kernel.diag(sites.X) + sites.noise(NOISE))
    assert_close(factor.solve(np.eye(COUNT)), np.linalg.inv(covariance), 1e-9)
    assert_close(factor.log_determinant, np.linalg.slogdet(covariance)[1], 1e-10)


@pytest.mark.parametrize("solver", [Dense(), Vecchia(5), Vecchia(5, rank=12), LowRank(12)], ids=str)
class TestEachFactor:
    def test_it_stands_for_one_matrix(self, solver):
        sites = make_sites(COUNT)
        factor = factorised(solver, sites)
        inverse = factor.solve(np.eye(COUNT))
        assert_close(inverse, inverse.T, 1e-11)
        assert_close(factor.log_determinant, -np.linalg.slogdet(inverse)[1], 1e-10)
        assert_close(factor.gram, sites.columns.T @ inverse @ sites.columns, 1e-10)
        assert_close(factor.precision_diagonal(), inverse.diagonal(), 1e-10)

    def test_its_gradient_is_that_of_its_own_approximation(self, solver, rng):
        sites, mixing = make_sites(COUNT), rng.standard_normal((4, 3))
        coordinates = Coordinates(*guessed(KERNEL, sites.X), Free(NOISE, 1e-9, 1e9))
        start = coordinates.at(np.zeros(coordinates.size))
        plan, signs = solver.plan(sites, *start, 0), np.array([1.0, -1.0, 0.5])

        def objective(theta):
            factor = plan(*coordinates.at(theta))
            return 2 * factor.log_determinant + np.diag(mixing.T @ factor.gram @ mixing) @ signs

        assert_close(plan(*start).gradient(mixing, signs), differences(objective, coordinates.size), 1e-6)

    def test_a_plan_can_be_renewed_for_other_noise_and_kernels(self, solver, rng):
        sites = make_sites(COUNT)
        first, second = (guessed(KERNEL, sites.X)[0], guessed(KERNEL, 2 * sites.X)[0])
        plan = solver.plan(sites, first, NOISE, 0)
        for kernel in (first, first, second, first):
            noisier = replace(sites, known=rng.uniform(0, 0.1, COUNT))
            renewed = solver.replan(plan, noisier, kernel, 0)(kernel, NOISE)
            assert_same(renewed, solver.plan(noisier, first, NOISE, 0)(kernel, NOISE), rng.random((3, 2)), 1e-9)

    def test_its_draws_have_its_covariance(self, solver, rng):
        factor, new = factorised(solver, make_sites(COUNT)), 0.3 * rng.random((6, 2))
        draws = factor.deviations(new, factor.kernel, 20_000, rng)
        assert_close(draws @ draws.T / 20_000, factor.covariance(new, factor.kernel), 0.04)

    def test_it_refuses_an_indefinite_covariance(self, solver):
        sites = make_sites(COUNT)
        with pytest.raises(np.linalg.LinAlgError):
            factorised(solver, replace(sites, known=sites.known - 5, jitter=-np.inf))


@pytest.mark.parametrize("solver", [Dense(), Vecchia(), Vecchia(10, rank=30), LowRank(100)], ids=str)
def test_information_is_near_fisher_s(solver, rng):
    sites = make_sites(400)
    coordinates = Coordinates(*guessed(Matern(nu=2.5), sites.X), Free(NOISE, 1e-9, 1e9))

    def covariance(theta):
        kernel, noise = coordinates.at(theta)
        return kernel(sites.X) + np.diag(sites.noise(noise))

    matrix = covariance(np.zeros(4))
    scaled = np.linalg.inv(matrix) @ differences(covariance, 4)
    fisher = np.einsum("aij,bji->ab", scaled, scaled) / 2
    sites = replace(sites, columns=np.linalg.cholesky(matrix) @ rng.standard_normal((400, 1)), target_count=1)
    found = factorised(solver, sites, Matern(nu=2.5)).information(np.eye(1))
    ratios = np.linalg.eigvals(np.linalg.solve(fisher, found)).real
    assert 0.4 < ratios.min() < ratios.max() < 2


def test_a_sample_of_the_blocks_estimates_the_whole_likelihood():
    sites = make_sites(4000)
    whole = factorised(Vecchia(10), sites)
    samples = [Vecchia(10).plan(sites, whole.kernel, NOISE, seed, 500)(whole.kernel, NOISE) for seed in range(3)]
    assert rms([one.log_determinant / one.size / (whole.log_determinant / 4000) - 1 for one in samples]) < 0.02


@pytest.mark.parametrize("width", [1, 3])
def test_distinct_rows_against_numpy(width, rng):
    for count in (1, 2, 5, 200):
        X = rng.integers(-2, 3, (count, width)) * rng.choice([-1.0, 1.0], (count, width))
        first, places = distinct_rows(X)
        np.testing.assert_array_equal(X[first], np.unique(X, axis=0))
        np.testing.assert_array_equal(X[first][places], X)


@pytest.mark.parametrize(
    ("solver", "settings"),
    [
        (Vecchia, {"neighbors": 0}),
        (Vecchia, {"neighbors": 2.5}),
        (Vecchia, {"rank": -1}),
        (Vecchia, {"prediction_neighbors": 0}),
        (LowRank, {"rank": 0}),
        (LowRank, {"rank": 3, "centers": [[0, 0]]}),
        (LowRank, {"centers": [[0, 0, 0]]}),
        (LowRank, {"centers": np.empty((0, 2))}),
    ],
    ids=str,
)
def test_bad_settings_are_named(solver, settings):
    with pytest.raises(ValueError, match=next(iter(settings))):
        factorised(solver(**settings), make_sites(COUNT))
