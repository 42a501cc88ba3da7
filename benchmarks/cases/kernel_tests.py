"""Two-sample and independence tests on protein, and their level."""

import numpy as np

from benchmarks.data import table
from benchmarks.harness import case, check, compare, race, run, run_peer, timed

PERMUTATIONS = 200
LENGTHSCALE = np.sqrt(9 / 2)


def two_samples(rows):
    return np.split(table("protein", 2 * rows).X, 2)


def paired_samples(rows):
    X = table("protein", rows).X
    return X[:, :5], X[:, 5:]


def mercer_test(name, rows):
    import mercer

    X, Y = two_samples(rows) if name == "mmd_test" else paired_samples(rows)
    test, kernel = getattr(mercer, name), mercer.kernels.RBF(lengthscale=LENGTHSCALE)
    result, cost = timed(lambda: test(X, Y, kernel=kernel, n_permutations=PERMUTATIONS))
    return cost | {"pvalue": result.pvalue}


def numpy_mmd(rows):
    from sklearn.metrics.pairwise import rbf_kernel

    pooled = np.vstack(two_samples(rows))

    def test():
        signs = np.tile(np.repeat([1.0, -1.0], rows), (PERMUTATIONS + 1, 1))
        signs[1:] = np.random.default_rng(0).permuted(signs[1:], axis=1)
        statistics = np.einsum("bi,bi->b", signs @ rbf_kernel(pooled, gamma=0.5 / LENGTHSCALE**2), signs)
        return np.mean(statistics >= statistics[0])

    pvalue, cost = timed(test)
    return cost | {"pvalue": pvalue}


def hyppo_test(name, rows):
    from hyppo.independence import Hsic
    from hyppo.ksample import MMD

    test, (X, Y) = (MMD, two_samples(rows)) if name == "mmd_test" else (Hsic, paired_samples(rows))
    test = test(compute_kernel="rbf", gamma=0.5 / LENGTHSCALE**2)
    # One worker is its fastest setting on two cores: with two, Hsic takes ten times as long.
    test.test(X[:30], Y[:30], reps=2, auto=False)  # compiles its loops
    result, cost = timed(lambda: test.test(X, Y, reps=PERMUTATIONS, auto=False))
    return cost | {"pvalue": result.pvalue}


def null_rejections(name, trials):
    import mercer

    test, rng = getattr(mercer, name), np.random.default_rng(0)
    pvalues = [
        test(*rng.standard_normal((2, 40, 3)), n_permutations=99, random_state=seed).pvalue for seed in range(trials)
    ]
    return {"rate": np.mean(np.array(pvalues) <= 0.05)}


@case("mmd-10000")
def against_numpy():
    ours, peer = run(mercer_test, "mmd_test", 10_000), run_peer("NumPy", numpy_mmd, 10_000)
    yield from race(ours, peer, speedup=6, most_mb=500)
    yield compare("pvalue", ours, peer)


@case("mmd-500", "mmd_test")
@case("hsic-500", "hsic_test")
def against_hyppo(name):
    ours, peer = run(mercer_test, name, 500), run_peer("hyppo", hyppo_test, name, 500)
    yield from race(ours, peer, speedup=100)
    yield compare("pvalue", ours, peer)


@case("mmd-level", "mmd_test")
@case("hsic-level", "hsic_test")
def level(name, trials=2000):
    """With the default kernels. The margin is 2.5 standard errors."""
    rate, margin = run(null_rejections, name, trials)["rate"], 2.5 * np.sqrt(0.05 * 0.95 / trials)
    yield check("rejections at 0.05 under the null", rate, at_least=0.05 - margin, at_most=0.05 + margin)
