"""Inputs that are known to trouble kriging, and the rules that hold for every fit."""

import tracemalloc

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close, hills, rms, survey
from threadpoolctl import threadpool_limits

from mercer import GPRegressor, MercerWarning, variogram
from mercer.engine import memory
from mercer.kernels import RBF, Matern, Polynomial, Radial
from mercer.solvers import Dense, LowRank, Vecchia

pytestmark = pytest.mark.filterwarnings("error")

X, y, NEW = survey(60)
UTM = np.array([7.4e5, 7.2e6])
FIXED = Matern(lengthscale=0.3, variance=1)
SOLVERS = pytest.mark.parametrize("solver", ["auto", Vecchia(10), LowRank(30)], ids=str)


def answers(X, y, new, kernel=None, weights=None, **settings):
    return np.array(GPRegressor(kernel, **settings).fit(X, y, weights).predict(new, return_std=True))


def test_a_bump_in_utm_metres_is_recovered_and_shuffled_values_are_flat(rng):
    def bump(points):
        return np.exp(-np.sum((points - 0.5) ** 2, axis=1) / 0.08)

    assert rms(answers(UTM + 1000 * X, bump(X), UTM + 1000 * NEW)[0] - bump(NEW)) < 0.01
    with pytest.warns(MercerWarning, match="No spatial structure"):
        flat = answers(UTM + 1000 * X, rng.permutation(bump(X)), UTM + 1000 * NEW)[0]
    assert flat.std() < 0.05 * bump(X).std()


@SOLVERS
@pytest.mark.parametrize(("scale", "shift"), [(1e-6, 0), (1e6, 0), ([1e3, -1e-3], 0), ([1e3, 1e7], [7.2e6, 1.7e9])])
def test_units_and_origins_of_columns_do_not_matter(solver, scale, shift):
    plain, moved = (GPRegressor(solver=solver, trend="linear").fit(points, y) for points in (X, X * scale + shift))
    assert_close(moved.predict(NEW * scale + shift, True), plain.predict(NEW, True), 1e-6)
    assert_allclose(moved.kernel_.lengthscale, plain.kernel_.lengthscale * np.abs(scale), 1e-6)


def test_units_do_not_matter_to_a_rotated_kernel():
    X, y, new = survey(200)
    y, scale = np.sin(9 * (X[:, 0] + X[:, 1])) + y - hills(X), [1e4, 1e-3]
    assert np.ndim(GPRegressor().fit(X, y).kernel_.lengthscale) == 2
    assert_close(answers(X * scale, y, new * scale), answers(X, y, new), 1e-6)


@SOLVERS
@pytest.mark.parametrize(("scale", "shift"), [(5000, 1e6), (-1e-30, 0), (1e30, 0)])
def test_units_and_origin_of_the_target_do_not_matter(solver, scale, shift):
    plain, moved = (GPRegressor(solver=solver).fit(X, v).predict(NEW, return_cov=True) for v in (y, scale * y + shift))
    assert_close((moved[0] - shift) / scale, plain[0], 1e-6)
    assert_close(moved[1] / scale**2, plain[1], 1e-6)


@SOLVERS
def test_weights_equal_repeated_rows(solver, rng):
    weights = rng.integers(4, size=60)
    rows = rng.permutation(np.repeat(np.arange(60), weights))
    assert_close(
        answers(X, y, NEW, weights=weights, solver=solver), answers(X[rows], y[rows], NEW, solver=solver), 1e-8
    )


@SOLVERS
def test_integers_in_any_order(solver, rng):
    whole, order = np.rint(1000 * X), rng.permutation(60)
    shuffled = answers(whole[order].astype(np.uint16), y[order], 1000 * NEW, solver=solver)
    assert_close(shuffled, answers(whole, y, 1000 * NEW, solver=solver), 1e-9)


def test_every_point_inducing_is_the_exact_fit_and_the_gradient_follows_predict():
    t, new = np.linspace(0, 6, 30)[:, None], np.linspace(0.1, 5.9, 9)[:, None]
    kernel, values = Matern(nu=2.5, lengthscale=2, variance=2500), 300 + 50 * np.sin(t[:, 0])
    gp = GPRegressor(kernel, noise=1, solver=LowRank(centers=t)).fit(t, values)
    assert_allclose(gp.predict(new, True), answers(t, values, new, kernel, noise=1), 1e-7)
    assert_close(gp.function_.gradient(new)[:, 0], (gp.predict(new + 1e-4) - gp.predict(new - 1e-4)) / 2e-4, 1e-5)


@pytest.mark.parametrize("solver", ["auto", Vecchia(), LowRank()], ids=str)
def test_a_smooth_kernel_without_noise(solver, rng):
    t = np.linspace(0, 1, 200)[:, None]
    gp = GPRegressor(RBF(lengthscale=0.5), noise=0, solver=solver).fit(t, np.sin(3 * t[:, 0]))
    assert_allclose(gp.predict(t), np.sin(3 * t[:, 0]), atol=1e-4)
    assert gp.jitter_ > 0 and "jitter" in gp.summary()
    with pytest.warns(MercerWarning) as caught:
        gp.fit(t, np.sin(3 * t[:, 0]) + 0.1 * rng.standard_normal(200))
    assert any("cannot be interpolated" in str(one.message) for one in caught)


@pytest.mark.parametrize("noise", [None, 0])
def test_a_straight_line_and_twin_sites(noise, rng):
    gp = GPRegressor(Matern(nu=2.5), noise=noise).fit(X, X @ [2, -1])
    assert np.isfinite(gp.log_marginal_likelihood_) and rms(gp.predict(NEW) - NEW @ [2, -1]) < 1e-3
    times = (rng.random(250) + np.array([[0], [1e-9]])).reshape(-1, 1)
    gp.fit(times, hills(times))
    assert np.isfinite(gp.log_marginal_likelihood_) and rms(gp.predict(NEW[:, :1]) - hills(NEW[:, :1])) < 1e-3


@pytest.mark.parametrize("solver", ["auto", Vecchia()], ids=str)
@pytest.mark.parametrize("kernel", [None, FIXED], ids=str)
def test_no_noise_leaves_no_doubt_at_the_sites(kernel, solver):
    gp, new = GPRegressor(kernel, noise=0, solver=solver).fit(X, hills(X)), np.vstack([X, X + 1e-10])
    sd = gp.predict(new, return_std=True)[1]
    assert ((sd >= 0) & (sd < 1e-4 * np.sqrt(gp.kernel_.diag(new)))).all()
    assert_allclose(np.sqrt(gp.predict(new, return_cov=True)[1].diagonal()), sd)


@SOLVERS
def test_draws_at_close_repeated_and_training_points(solver):
    t = X[:8, :1]
    gp = GPRegressor(RBF(lengthscale=0.15, variance=1), noise=0, solver=solver).fit(t, hills(t))
    new = np.vstack([np.linspace(0, 1, 490)[:, None], t, [[0.5], [0.5]]])
    draws = gp.sample(new, 3000, 0)
    assert_array_equal(draws[:, -1], draws[:, -2])
    assert_allclose(draws[:, 490:498] - hills(t), 0, atol=1e-3)
    assert_close(np.cov(draws.T), gp.predict(new, return_cov=True)[1], 0.1)


def test_an_indefinite_kernel_is_said_to_be():
    class Box(Radial):
        def profile(self, r):
            return 1.0 * (r < 1)

    with pytest.raises(ValueError, match=r"not positive definite.*your own"):
        GPRegressor(Box(lengthscale=0.4), noise=0).fit(X, y)


def test_a_cubic_kernel_on_a_column_near_1e5():
    points = X[:20] * [1, 1e4] + [0, 1e5]
    assert rms(GPRegressor(Polynomial(degree=3)).fit(points, X[:20, 1] ** 2).predict(points) - X[:20, 1] ** 2) < 0.01


@SOLVERS
def test_a_prediction_does_not_depend_on_what_else_is_asked(solver, rng):
    gp, new = GPRegressor(solver=solver).fit(X, y), np.vstack([NEW[:4], [[1e6, -1e6]], rng.random((1500, 2))])
    alone = np.hstack([gp.predict(point[None], return_std=True) for point in new[:5]])
    assert_allclose(np.array(gp.predict(new, return_std=True))[:, :5], alone, 1e-9)
    assert [part.shape for part in gp.predict(new[:0], return_cov=True)] == [(0,), (0, 0)]


@pytest.mark.parametrize("solver", ["auto", Vecchia(10, rank=16)], ids=str)
def test_threads_and_the_global_generator_do_not_matter(solver):
    X, y, new = survey(600)
    state = np.random.get_state()[1:3]  # noqa: NPY002
    first = answers(X, y, new, Matern(), solver=solver)
    np.testing.assert_equal(np.random.get_state()[1:3], state)  # noqa: NPY002
    np.random.random()  # noqa: NPY002
    with threadpool_limits(1):
        assert_close(answers(X, y, new, Matern(), solver=solver), first, 1e-9)


def peak_bytes(work):
    tracemalloc.start()
    try:
        work()
        return tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()


def test_many_targets_need_little_memory(rng):
    gp, new = GPRegressor(FIXED, noise=0.01).fit(*survey(500)[:2]), rng.random((50_000, 2))
    with threadpool_limits(1):
        assert peak_bytes(lambda: gp.predict(new, return_std=True)) < 300 * len(new)


def test_many_sites_need_memory_in_proportion():
    gp, (X, y, _) = GPRegressor(Matern(nu=0.5, lengthscale=0.3, variance=1), noise=0.01), survey(20_000)
    gp.fit(X[:5000], y[:5000])  # loads the compiled loops
    with threadpool_limits(1):
        assert peak_bytes(lambda: gp.fit(X, y)) < 5000 * len(X)


def test_a_variogram_needs_memory_in_proportion():
    X, y, _ = survey(20_000)
    variogram(X[:5000], y[:5000])  # loads the compiled loops
    assert peak_bytes(lambda: variogram(X, y)) < 1000 * len(X)


def test_work_that_cannot_fit_is_refused_with_its_size(monkeypatch):
    monkeypatch.setattr(memory, "total_memory", lambda: 16e9)
    many, values, _ = survey(50_000)
    with pytest.raises(MemoryError, match=r"50,000.*GB.*Vecchia"):
        GPRegressor(solver=Dense()).fit(many, values)
    gp = GPRegressor(FIXED, noise=0.01).fit(X, y)
    with pytest.raises(MemoryError, match=r"50,000.*GB.*sds"):
        gp.predict(many, return_cov=True)
    with pytest.raises(MemoryError, match="fewer"):
        gp.sample(NEW, 10**9)


@pytest.mark.parametrize("solver", ["auto", Vecchia(), Vecchia(rank=4), LowRank()], ids=str)
class TestDegenerateData:
    def test_a_constant_target(self, solver):
        for level in (0.0, 0.1, 1e9):
            assert_allclose(
                answers(X, np.full(60, level), NEW, solver=solver) - [[level], [0]], 0, atol=1e-8 * level + 1e-8
            )

    @pytest.mark.parametrize("trend", ["constant", "quadratic"])
    def test_one_or_two_rows(self, solver, trend):
        mean, sd = answers(X[:1], [4.0], NEW, solver=solver, trend=trend)
        assert_allclose(mean, 4)
        assert (sd > 0).all() and np.isfinite(answers(X[:2], y[:2], NEW, solver=solver, trend=trend)).all()

    def test_one_site_many_times(self, solver):
        mean, sd = answers(np.ones((60, 2)), y, np.ones((1, 2)), solver=solver)
        assert_allclose([mean[0], sd[0]], [y.mean(), y.std(ddof=1)], 0.05)

    def test_a_constant_column(self, solver):
        wider, new = (np.insert(points, 1, 7.0, axis=1) for points in (X, NEW))
        settings = {"solver": solver, "trend": "linear"}
        assert_close(answers(wider, y, new, **settings), answers(X, y, NEW, **settings), 1e-6)

    def test_repeats_that_disagree_though_there_is_no_noise(self, solver):
        gp = GPRegressor(FIXED, noise=0, solver=solver).fit(np.vstack([X, X]), np.append(y - 1, y + 1))
        assert_allclose(gp.predict(X), y, atol=1e-4)
