import numpy as np
import pandas as pd
import pytest
from threadpoolctl import threadpool_limits

from mercer import hsic_test, mmd_test
from mercer.kernels import RBF, Linear, Matern
from mercer.spaces import cross_covariance, mean_embedding
from mercer.stats import hsic, mmd
from mercer.stats.permutations import Permutations

KERNEL = Matern(lengthscale=1.5)


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


def orders(rows, count):
    return Permutations(rows, count, None, np.random.default_rng(0)).map(lambda orders: orders)


@pytest.fixture
def low_rank(monkeypatch):
    monkeypatch.setattr(mmd, "_MOST_WORK", 0)
    monkeypatch.setattr(mmd, "_LEAST_RANK", 10)
    monkeypatch.setattr(hsic, "_MOST_PAIRS", 0)
    monkeypatch.setattr(hsic, "_MOST_WORK", 0)
    monkeypatch.setattr(hsic, "_FEW_ROWS", 0)


def plain_mmd(K, n):
    m, K = len(K) - n, K - np.diag(np.diag(K))
    return K[:n, :n].sum() / (n * (n - 1)) + K[n:, n:].sum() / (m * (m - 1)) - 2 * K[:n, n:].mean()


@pytest.mark.parametrize(("n", "m"), [(20, 35), (401, 150)])
def test_mmd_matches_a_plain_permutation_test(n, m):
    X, Y = normal(n, 2), normal(m, 2, seed=1)
    K = KERNEL(np.vstack([X, Y]))
    plain = np.array([plain_mmd(K[np.ix_(order, order)], n) for order in np.argsort(orders(n + m, 39), axis=1)])
    result = mmd_test(X, Y, kernel=KERNEL, n_permutations=39)
    assert result.statistic == pytest.approx(plain[0], abs=1e-13)
    assert result.pvalue == np.mean(plain >= plain[0])
    assert (result.witness - (mean_embedding(KERNEL, X) - mean_embedding(KERNEL, Y))).norm() < 1e-7


@pytest.mark.parametrize(("rows", "stored"), [(40, 2000), (523, 2000), (523, 0)])
def test_hsic_matches_a_plain_permutation_test(monkeypatch, rows, stored):
    monkeypatch.setattr(hsic, "_MOST_STORED_ROWS", stored)
    X, Y, H = normal(rows, 2), normal(rows, 1, seed=1), np.eye(rows) - 1 / rows
    K, L = H @ KERNEL(X) @ H, RBF(lengthscale=1.0)(Y)
    plain = np.array([np.sum(K * L[np.ix_(order, order)]) / rows**2 for order in orders(rows, 39)])
    result = hsic_test(X, Y, kernel=(KERNEL, RBF(lengthscale=1.0)), n_permutations=39)
    assert result.statistic == pytest.approx(plain[0], rel=1e-10)
    assert result.pvalue == np.mean(plain >= plain[0])
    assert result.statistic == pytest.approx(cross_covariance(KERNEL, X, RBF(), Y).hilbert_schmidt_norm() ** 2)


@pytest.mark.parametrize("test", [mmd_test, hsic_test])
def test_low_rank_is_exact_for_a_kernel_of_low_rank(test, request):
    X, Y = normal(2, 700, 3)
    exact = test(X, Y, kernel=Linear(), n_permutations=99)
    request.getfixturevalue("low_rank")
    result = test(X, Y, kernel=Linear(), n_permutations=99)
    assert "low rank" in result.method and exact.method == "all pairs"
    assert (result.statistic, result.pvalue) == (pytest.approx(exact.statistic), exact.pvalue)


def test_the_extremes():
    X = normal(50, 2)
    assert mmd_test(X, X + 100, n_permutations=99).pvalue == 0.01
    assert hsic_test(X, X, n_permutations=99).pvalue == 0.01
    assert mmd_test(np.full(50, 3.7), np.full(30, 3.7)).pvalue == 1
    assert hsic_test(X, np.full(50, 3.7)).pvalue == hsic_test(np.full(50, 3.7), X).pvalue == 1


def null_pvalues(test, draw, trials, **options):
    return np.array(
        [test(*draw(seed), n_permutations=19, random_state=seed, **options).pvalue for seed in range(trials)]
    )


@pytest.mark.parametrize("test", [mmd_test, hsic_test])
def test_the_level(test):
    pvalues = null_pvalues(test, lambda seed: normal(2, 15, 2, seed=seed), 400)
    assert np.mean(pvalues <= 0.05) == pytest.approx(0.05, abs=0.03)
    assert pvalues.mean() == pytest.approx(0.525, abs=0.04)
    binary = null_pvalues(test, lambda seed: normal(2, 12, 1, seed=seed) > 0, 200)
    assert np.mean(binary <= 0.05) < 0.08


@pytest.mark.parametrize("test", [mmd_test, hsic_test])
def test_the_level_at_low_rank(test, low_rank):
    pvalues = null_pvalues(test, lambda seed: normal(2, 40, 3, seed=seed), 200, kernel=RBF())
    assert np.mean(pvalues <= 0.05) < 0.09 and pvalues.mean() == pytest.approx(0.525, abs=0.06)


def test_the_default_finds_fine_structure_that_one_wide_kernel_misses():
    x = np.random.default_rng(0).uniform(0, 10, 600)
    combed = np.floor(x[300:]) + x[300:] % 1 / 2 + 0.25
    assert mmd_test(x[:300], combed, n_permutations=99).pvalue == 0.01
    assert mmd_test(x[:300], combed, n_permutations=99, kernel=RBF()).pvalue > 0.05
    wave = np.cos(2 * np.pi * x[:300]) + 0.5 * normal(300)
    assert hsic_test(x[:300], wave, n_permutations=99).pvalue == 0.01
    assert hsic_test(x[:300], wave, n_permutations=99, kernel=RBF()).pvalue > 0.05


def test_blocks_take_out_a_confounder():
    site = np.repeat(["north", "south"], 40)
    X, Y = normal(2, 80) + 3 * (site == "north")
    assert hsic_test(X, Y).pvalue == 0.001 and hsic_test(X, Y, blocks=site).pvalue > 0.05
    first = np.r_[0:32, 40:48]
    rest = np.setdiff1d(np.arange(80), first)
    assert mmd_test(X[first], X[rest]).pvalue < 0.01
    assert mmd_test(X[first], X[rest], blocks=site[np.r_[first, rest]]).pvalue > 0.05


def test_permutations_stay_in_their_blocks_and_are_uniform_there():
    blocks = np.array([2, 0, 2, 1, 0, 2])
    drawn = Permutations(6, 2400, blocks, np.random.default_rng(0)).map(lambda orders: orders)
    assert (blocks[drawn] == blocks).all() and (drawn[0] == np.arange(6)).all()
    counts = np.unique(drawn, axis=0, return_counts=True)[1]
    assert len(counts) == 12 and counts.min() > 150


@pytest.mark.parametrize("test", [mmd_test, hsic_test])
def test_units_frames_and_threads_do_not_matter(test):
    X, Y = normal(2, 60, 2)
    usual = test(X, Y, n_permutations=99)
    frames = (pd.DataFrame(side * [1e-6, 1e3] + [0, 7e6], columns=["a", "b"]) for side in (X, Y))
    with threadpool_limits(1):
        other = test(*frames, n_permutations=99)
    assert (other.statistic, other.pvalue) == (pytest.approx(usual.statistic), usual.pvalue)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: mmd_test(normal(1, 2), normal(5, 2)), "at least 2 rows"),
        (lambda: mmd_test(normal(5, 2), normal(5, 3)), "3 features"),
        (lambda: mmd_test(normal(5), normal(5), n_permutations=0), "n_permutations"),
        (lambda: mmd_test(normal(5), normal(5), blocks=[0] * 5), "each of the 10 rows"),
        (lambda: mmd_test(normal(5), normal(5), blocks=[0] * 5 + [1] * 5), "nothing to exchange"),
        (lambda: hsic_test(normal(5), normal(6)), "5 and 6"),
        (lambda: hsic_test(normal(5), [1, 2, np.nan, 4, 5]), "NaN"),
        (lambda: hsic_test(normal(5), normal(5), blocks=np.arange(5)), "nothing to exchange"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


def test_the_linear_kernel_sees_through_unix_times():
    x, noise = np.random.default_rng(0).normal(0, 30, (2, 100))
    for test, y in (mmd_test, noise + 20), (hsic_test, x + noise):
        near, far = (test(x + origin, y + origin, kernel=Linear()) for origin in (0, 1.7e9))
        assert far.pvalue == near.pvalue < 0.01
        assert np.isclose(far.statistic, near.statistic)
