"""Smooth functions under heavy noise, which a few neighbours cannot average away."""

from benchmarks.common import timed_gp
from benchmarks.exact import smooth_posterior
from benchmarks.harness import case, check, compare, race, run
from benchmarks.synthetic import smooth_and_noisy
from mercer.stats.scores import rmse, scores


def mercer_noisy(columns):
    from mercer import GPRegressor

    gp, split = GPRegressor(), smooth_and_noisy(200_000, columns)
    X, y, X_test, truth = split
    figures = timed_gp(gp, split) | scores(truth, *gp.predict(X_test, return_std=True, latent=True))
    coarse, (mean, sd) = (smooth_posterior(gp.kernel_, gp.noise_, X, y, X_test, m) for m in (1000, 2000))
    exact = scores(truth, mean, sd) | {"name": "exact posterior", "doubt": rmse(mean, coarse[0])}
    return figures | {"exact": exact}


@case("noisy-1d", columns=1)
@case("noisy-2d", columns=2)
@case("noisy-3d", columns=3)
def heavy_noise(columns):
    ours = run(mercer_noisy, columns)
    exact = ours["exact"]
    yield from race(ours, None)
    yield compare("rmse", ours, exact, ratio_at_least=1 / 1.1)
    # One function gives only some tens of independent errors, so coverage strays far from 0.95 by chance.
    yield compare("coverage", ours, exact, at_least=0.9)
    yield check("reference's own error, over its rmse", exact["doubt"] / exact["rmse"], at_most=0.05)
