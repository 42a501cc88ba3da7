from dataclasses import replace
from decimal import Decimal, localcontext

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import gammainc
from threadpoolctl import threadpool_limits

from mercer import GPRegressor
from mercer.engine.kalman import poisson_terms
from mercer.inputs import as_points
from mercer.kernels import RBF, Constant, Cosine, Learn, Linear, Matern, Periodic, Polynomial
from mercer.kernels.parameters import Clues
from mercer.solvers import Dense, StateSpace, smoother, state_space
from mercer.solvers.sites import Sites


def matern(nu, lengthscale=1.0, **settings):
    return Matern(nu=nu, lengthscale=Learn(lengthscale), **{"columns": 1} | settings)


KERNELS = {
    "rough": matern(0.5),
    "middling": matern(1.5, [0.7]),
    "smooth": matern(2.5, 2.0, anisotropy="full"),
    "sum": matern(2.5, 4.0) + matern(0.5, 0.3) + matern(1.5, variance=0.5),
    "scaled": Learn(2.0) * (matern(1.5, 3.0) + matern(0.5, variance=Learn(0.3))) + 0.2 * matern(2.5),
    "twice": matern(1.5, variance=1.0) + matern(1.5, variance=1.0) + matern(1.5, 0.2),
    "features": Constant() + matern(1.5) + Linear(columns=0) + Periodic(period=Learn(2.5), columns=1),
    "tone": matern(1.5, 3.0) * Cosine(period=Learn(2.5), columns=1) + matern(0.5, 9.0),
    "tones": matern(0.5, 4.0) * (Cosine(period=2.4, columns=1) + Cosine(period=Learn(6.0), columns=1))
    + Cosine(period=Learn(1.1), columns=1),
    "shared": Learn(0.5) * (matern(0.5) + Polynomial(degree=2)) + Linear(columns=0) + Linear(columns=1),
}


@pytest.fixture
def short_stretches(monkeypatch):
    monkeypatch.setattr(smoother, "_STRETCH", 64)


def bound(kernel, X):
    return kernel.bind(as_points(X)[1], X)


def factor_of(solver, sites, kernel, noise):
    return solver.plan(sites, kernel, noise, 0)(kernel, noise)


def series(times, values):
    return Sites(times[:, None], values[:, None], 1, np.ones(len(times)), np.zeros(len(times)))


def close(found, expected, tolerance=1e-8):
    assert_allclose(found, expected, rtol=0, atol=tolerance * np.abs(expected).max())


@pytest.fixture(params=KERNELS)
def problem(request, short_stretches):
    """Unsorted and repeated times in the second column, two targets, a trend, and uneven noise."""
    rng = np.random.default_rng(0)
    X = np.column_stack([np.sort(rng.normal(size=193)), rng.uniform(0, 20, 193).round(1)])
    targets = np.sin(X[:, 1:] * [1.0, 2.5]) + 0.3 * rng.normal(size=(193, 2))
    sites = Sites(
        X, np.column_stack([targets, np.ones(193), X[:, 0]]), 2, *rng.uniform(0.1, 1, (2, 193)) * [[1], [0.1]]
    )
    kernel = bound(KERNELS[request.param], X).guess(Clues(X, targets[:, 0]), 1.0)[0]
    new = np.vstack([X[:6], rng.uniform([-1, -3], [1, 23], (20, 2)), [[0.5, X[0, 1]], [0.0, 0.0]]])
    return factor_of(StateSpace(), sites, kernel, 0.1), factor_of(Dense(), sites, kernel, 0.1), new


def parts_of(kernel):
    return [kernel, *getattr(kernel, "parts", ())]


def test_likelihood_and_solves_match_the_dense_solver(problem):
    ours, dense, _ = problem
    vectors = np.random.default_rng(1).normal(size=(len(ours.sites), 3))
    assert ours.size == dense.size
    close(ours.log_determinant, dense.log_determinant)
    close(ours.gram, dense.gram)
    close(ours.solve(vectors), dense.solve(vectors))
    close(ours.precision_diagonal(), dense.precision_diagonal())


def test_gradient_matches_the_dense_solver(problem):
    ours, dense, _ = problem
    mixing = np.random.default_rng(1).normal(size=(4, 4))
    for signs in (1.0, np.array([1.0, -1.0, 0.5, -2.0])):
        assert_allclose(ours.gradient(mixing, signs), dense.gradient(mixing, signs), rtol=1e-6, atol=1e-6)


def test_information_is_near_fisher_s_on_data_from_the_model(problem):
    _, dense, _ = problem
    sites, kernel, rng = dense.sites, dense.kernel, np.random.default_rng(2)
    root = np.linalg.cholesky(kernel.gram(sites.X).dense() + np.diag(sites.noise(0.1)))
    draws = [replace(sites, columns=root @ rng.normal(size=(len(sites), 1)), target_count=1) for _ in range(12)]
    ours, expected = (
        np.mean([factor_of(solver, draw, kernel, 0.1).information(np.eye(1)) for draw in draws], axis=0)
        for solver in (StateSpace(), Dense())
    )
    assert np.linalg.eigvalsh(ours)[0] > -1e-9 * ours.max()
    assert np.abs(np.log(ours.diagonal() / expected.diagonal())).max() < np.log(4)


def test_predictions_of_the_whole_and_each_part_match_the_dense_solver(problem):
    ours, dense, new = problem
    for part in parts_of(ours.kernel):
        found, expected = ours.predict(new, part), dense.predict(new, part)
        close(found.columns, expected.columns)
        close(found.variance, expected.variance)
        close(ours.covariance(new, part), dense.covariance(new, part))
        close(ours.mean(new, part, np.ones((4, 1))), dense.mean(new, part, np.ones((4, 1))))


def test_draws_have_the_posterior_covariance(problem):
    ours, dense, new = problem
    for part in parts_of(ours.kernel)[:2]:
        draws, expected = ours.deviations(new, part, 2000, np.random.default_rng(3)), dense.covariance(new, part)
        sds = np.sqrt(expected.diagonal())
        assert np.abs((draws @ draws.T / 2000 - expected) / np.outer(sds, sds)).max() < 0.13


def test_a_prediction_does_not_depend_on_the_others_or_on_threads(problem):
    ours, _, new = problem
    together = ours.predict(new, ours.kernel)
    with threadpool_limits(1):
        alone = [ours.predict(point[None], ours.kernel) for point in new]
    close(np.vstack([one.columns for one in alone]), together.columns, 1e-12)
    close(np.hstack([one.variance for one in alone]), together.variance, 1e-12)


def test_a_later_prediction_filters_only_its_own_stretch(short_stretches, monkeypatch):
    sites = series(np.arange(3000.0), np.ones(3000))
    kernel = bound(Matern(), sites.X)
    factor, filtered, original = factor_of(StateSpace(), sites, kernel, 0.1), [], smoother.filter_states
    factor.predict(np.array([[5.5]]), kernel)
    monkeypatch.setattr(smoother, "filter_states", lambda *args: (filtered.append(len(args[3])), original(*args)))
    for time in (2000.5, 2001.5):
        factor.predict(np.array([[time]]), kernel)
    assert filtered == [64]


def test_poisson_tails_keep_their_relative_accuracy():
    x = np.append(np.geomspace(1e-30, 1e3, 500), np.linspace(0.5, 3, 101))
    for count in range(2, 7):
        terms = np.empty((count + 1, len(x)))
        poisson_terms(x, 1.0, terms, True)
        assert_allclose(terms[-1], gammainc(count, x), rtol=2e-12)


def in_many_digits(kernel, times, values, noise, new):
    """log det C, yᵀC⁻¹y, and the means and variances at `new`, by elimination in 60 digits."""

    def covariance(a, b):
        total = Decimal(0)
        for leaf in kernel.leaves():
            s = Decimal(2 * leaf.nu).sqrt() * abs(Decimal(a) - Decimal(b)) / Decimal(leaf.lengthscale)
            total += Decimal(leaf.variance) * {0.5: 1, 1.5: 1 + s, 2.5: 1 + s + s * s / 3}[leaf.nu] * (-s).exp()
        return total

    with localcontext(prec=60):
        count, points = len(times), [*times, *new]
        matrix = np.full((len(points) + 1,) * 2, Decimal(0))
        matrix[:-1, :-1] = [[covariance(a, b) for a in points] for b in points]
        matrix[-1, :count] = matrix[:count, -1] = [Decimal(value) for value in values]
        log_determinant = Decimal(0)
        for _ in range(count):
            pivot = matrix[0, 0] + Decimal(noise)
            log_determinant += pivot.ln()
            matrix = matrix[1:, 1:] - np.outer(matrix[1:, 0], matrix[0, 1:] / pivot)
    matrix = matrix.astype(float)
    return float(log_determinant), -matrix[-1, -1], -matrix[-1, :-1], matrix.diagonal()[:-1]


@pytest.mark.parametrize("lengthscale", [1e-4, 1.0, 1e3, 1e6])
@pytest.mark.parametrize("smoothnesses", [[0.5], [1.5], [2.5], [2.5, 1.5, 0.5], [2.5, 2.5]], ids=str)
def test_faint_noise_twins_and_extreme_length_scales(smoothnesses, lengthscale):
    rng = np.random.default_rng(4)
    times = np.sort(rng.uniform(0, 12, 12))
    times = np.sort(np.append(times, times[::2] + 1e-9))
    values = np.sin(times / lengthscale + 1) + 1e-5 * rng.normal(size=len(times))
    new = np.concatenate([times[[0, 7]], times[[0, 7]] - 1e-10, [-1.0, 5.0, 14.0]])
    terms = [Matern(nu=nu, lengthscale=lengthscale * 2**at) for at, nu in enumerate(smoothnesses)]
    kernel = bound(sum(terms[1:], terms[0]), times[:, None])
    factor = factor_of(StateSpace(), series(times, values), kernel, 1e-10)
    log_determinant, squares, means, variances = in_many_digits(kernel, times, values, 1e-10, new)
    prediction = factor.predict(new[:, None], kernel)
    assert_allclose([factor.log_determinant, factor.gram[0, 0]], [log_determinant, squares], rtol=1e-6)
    assert np.abs((prediction.columns[:, 0] - means) / np.sqrt(variances)).max() < 1e-4
    assert_allclose(prediction.variance, variances, rtol=1e-3)
    assert_allclose(factor.covariance(new[:, None], kernel).diagonal(), variances, rtol=1e-3)
    assert np.abs(factor.deviations(new[:, None], kernel, 5, rng) / np.sqrt(variances)[:, None]).max() < 5


@pytest.mark.parametrize("lengthscale", [1.0, 1e3, 1e6])
@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5])
def test_gradient_under_faint_noise(nu, lengthscale):
    rng = np.random.default_rng(5)
    times = np.sort(np.append(np.arange(10.0), [1e-9, 4 + 1e-9]))
    sites = series(times, np.sin(times / lengthscale + 1) + 1e-5 * rng.normal(size=12))
    kernel = bound(Matern(nu=nu, lengthscale=Learn(lengthscale), variance=Learn(1.0)), sites.X)
    kernel = kernel.guess(Clues(sites.X, sites.targets[:, 0]), 1.0)[0]

    def objective(step):
        variance, scale, noise = np.exp(step) * [1.0, lengthscale, 1e-10]
        moved = kernel.having(variance=variance, lengthscale=scale)
        return sum(in_many_digits(moved, times, sites.targets[:, 0], noise, [])[:2])

    expected = [(objective(step) - objective(-step)) / 2e-4 for step in 1e-4 * np.eye(3)]
    close(factor_of(StateSpace(), sites, kernel, 1e-10).gradient(np.eye(1)), expected, 1e-4)


def test_unix_times_lose_nothing():
    rng = np.random.default_rng(6)
    times, values = np.cumsum(rng.integers(1, 9, 300)) / 1024, rng.normal(size=300)
    results = []
    for offset in (0.0, 1.7e9):
        kernel = bound(Matern(nu=2.5, lengthscale=0.02), times[:, None] + offset)
        factor = factor_of(StateSpace(), series(times + offset, values), kernel, 1e-6)
        prediction = factor.predict(times[:, None] + offset + 2.0**-11, kernel)
        results.append([factor.log_determinant, *prediction.columns[:, 0], *prediction.variance])
    assert_allclose(*results, rtol=1e-12)


def test_one_site():
    sites = series(np.array([3.0]), np.array([2.0]))
    kernel = bound(Matern(nu=0.5), sites.X)
    prediction = factor_of(StateSpace(), sites, kernel, 1.0).predict(np.array([[4.0]]), kernel)
    assert_allclose([prediction.columns[0, 0], prediction.variance[0]], [np.exp(-1), 1 - np.exp(-2) / 2])


def test_a_budget_keeps_runs_of_sites_that_span_the_series():
    times = np.random.default_rng(7).permutation(50_000).astype(float)
    sites = series(times, np.sin(times / 9))
    kernel = bound(Matern(lengthscale=10.0), sites.X)
    some, whole = (StateSpace().plan(sites, kernel, 0.1, 0, budget)(kernel, 0.1) for budget in (300, None))
    assert some.size < 5000
    assert np.ptp(some.sites.X) == np.ptp(times)
    assert_allclose(some.log_determinant / some.size, whole.log_determinant / whole.size, rtol=0.01)


@pytest.mark.parametrize(
    ("kernel", "reason"),
    [
        (RBF(columns=0), "RBF is not fixed"),
        (Matern(nu=1.0, columns=0), "Matern is not fixed"),
        (Matern(nu=Learn(1.5), columns=0), "Matern is not fixed"),
        (Matern(), "2 columns"),
        (Matern(columns=0) + Matern(columns=1), "2 columns"),
        (Matern(columns=0) * Periodic(columns=0), "multiplies Matern"),
        (Matern(columns=0) * Linear(columns=1), "multiplies Matern"),
        (Matern(columns=0) * Cosine(columns=1) + Cosine(columns=0), "multiplies Matern"),
        (Matern(columns=0) * Cosine(columns=0) ** 2, "multiplies Matern"),
        (Matern(columns=0) ** 2, "multiplies Matern"),
        (Linear(), "no Matérn term"),
    ],
    ids=repr,
)
def test_other_kernels_are_refused_with_the_reason(kernel, reason):
    sites = replace(series(np.arange(5.0), np.ones(5)), X=np.arange(10.0).reshape(5, 2))
    assert not StateSpace.suits(bound(kernel, sites.X))
    with pytest.raises(ValueError, match=reason):
        StateSpace().plan(sites, bound(kernel, sites.X), 0.1, 0)


@pytest.mark.parametrize("name", KERNELS)
def test_suits(name):
    assert StateSpace.suits(bound(KERNELS[name], np.eye(2)))


@pytest.mark.parametrize("lengthscale", [3.0, 1e4])
def test_information_from_runs_of_a_long_series_is_near_the_whole(lengthscale, monkeypatch):
    rng = np.random.default_rng(8)
    sites = series(np.sort(rng.uniform(0, 20_000, 20_000)), rng.normal(size=20_000))
    kernel = bound(Matern(lengthscale=Learn(lengthscale)), sites.X).guess(Clues(sites.X, sites.targets[:, 0]), 1.0)[0]
    factor = factor_of(StateSpace(), sites, kernel, 1.0)
    from_runs = factor.information(np.eye(1))
    monkeypatch.setattr(state_space, "_INFORMATION_SITES", len(sites))
    assert_allclose(from_runs.diagonal(), factor.information(np.eye(1)).diagonal(), rtol=0.15)


def test_a_regressor_learns_what_it_does_with_the_dense_solver():
    rng = np.random.default_rng(9)
    X = 1.7e9 + rng.uniform(0, 400, (250, 1)).round()
    y = np.sin(X[:, 0] / 10) + 0.1 * rng.normal(size=250)
    ours, dense = (GPRegressor(Matern(), solver=solver).fit(X, y) for solver in (StateSpace(), Dense()))
    assert_allclose(ours.log_marginal_likelihood_, dense.log_marginal_likelihood_, atol=0.01)
    assert_allclose(ours.predict(X + 0.3, return_std=True), dense.predict(X + 0.3, return_std=True), atol=2e-3)
