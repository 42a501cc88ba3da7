"""The spatial prediction competition of Heaton et al. (2019): 105,569 cells, with gaps to fill."""

import numpy as np

from benchmarks.common import exponential_gp, gpboost_map, linear_trend, mercer_defaults, timed_gp
from benchmarks.data import heaton
from benchmarks.exact import refined_mean
from benchmarks.harness import case, compare, race, run, run_peer

JITTER = 0.002  # the cells are 0.0093 apart


def mercer_exponential(name, jitter):
    from mercer import GPRegressor

    gp, split = exponential_gp(), heaton(name, jitter)
    figures = timed_gp(gp, split)
    X, y, X_test, _ = split.sorted()

    def solve(targets):
        fixed = GPRegressor(gp.kernel_, noise=gp.noise_, trend="linear").fit(X, targets)
        return fixed.dual_coef_, fixed.trend_coef_

    exact = refined_mean(gp.kernel_, gp.noise_, X, y, X_test, solve, linear_trend)
    return figures | {"largest error of the mean, in sds": np.max(abs(figures["mean"] - exact) / figures["sd"])}


@case("heaton-defaults")
def defaults():
    ours, peer = run(mercer_defaults, heaton, "satellite"), _gpboost("satellite")
    yield from race(ours, peer, speedup=8, most_mb=1000)
    for score, bound in {"mae": 1.10, "rmse": 1.48, "crps": 0.79, "interval_score": 6.6}.items():
        yield compare(score, ours, peer, at_most=bound)
    yield compare("coverage", ours, peer, at_least=0.93, at_most=0.975)


@case("heaton-exponential-satellite-grid", "satellite", speedup=30)
@case("heaton-exponential-simulated-grid", "simulated", speedup=30, most_rmse=0.835)
@case("heaton-exponential-satellite-jittered", "satellite", JITTER, speedup=20)
@case("heaton-exponential-simulated-jittered", "simulated", JITTER, speedup=20, most_rmse=0.835)
def exponential(name, jitter=0.0, *, speedup, most_rmse=None):
    ours, peer = run(mercer_exponential, name, jitter), _gpboost(name, jitter)
    yield from race(ours, peer, speedup=speedup)
    yield compare("rmse", ours, peer, at_most=most_rmse)
    yield compare("largest error of the mean, in sds", ours, at_most=0.01)


def _gpboost(name, jitter=0.0):
    return run_peer("GPBoost", gpboost_map, heaton, name, jitter)
