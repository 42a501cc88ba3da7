"""Scattered points in the plane: accuracy in gaps, and growth with size."""

import numpy as np

from benchmarks.common import exponential_gp, gpboost_map, timed_gp
from benchmarks.harness import case, check, compare, race, run, run_peer
from benchmarks.synthetic import map_with_holes, rough_map
from mercer.stats.scores import rmse


def vecchia_against_dense(nu):
    from mercer import GPRegressor, kernels, solvers

    split = map_with_holes(10_000, nu)
    gp = GPRegressor(kernels.Matern(nu=nu, anisotropy="none"), solver=solvers.Vecchia())
    figures = timed_gp(gp, split)
    dense = GPRegressor(gp.kernel_, noise=gp.noise_, solver=solvers.Dense()).fit(split.X, split.y)
    mean, sd = dense.predict(split.X_test, return_std=True)
    return figures | {
        "largest error of the mean, in sds": np.max(abs(figures["mean"] - mean) / sd),
        "relative error of the sd, rms": rmse(figures["sd"] / sd, 1),
    }


def mercer_map(rows):
    return timed_gp(exponential_gp(), rough_map(rows))


@case("map-holes-rough", nu=0.5)
@case("map-holes-smooth", nu=1.5)
def holes(nu):
    ours = run(vecchia_against_dense, nu)
    yield compare("seconds", ours)
    yield compare("largest error of the mean, in sds", ours, at_most=0.01)
    yield compare("relative error of the sd, rms", ours, at_most=0.05)


@case("map-million")
def million():
    ours, tenth = run(mercer_map, 1_000_000), run(mercer_map, 100_000)
    peer = run_peer("GPBoost on a tenth", gpboost_map, rough_map, 100_000)
    yield from race(ours, peer, speedup=1)
    yield compare("rmse", ours, peer)
    for cost in ("seconds", "peak_mb"):
        yield check(f"{cost} over ours on a tenth", ours[cost] / tenth[cost], at_most=13)
