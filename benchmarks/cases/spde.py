"""SPDE models on the satellite set of Heaton et al. (2019), whose SPDE entry scored an RMSE of 1.53."""

import numpy as np

from benchmarks.common import gpboost_map, timed_gp
from benchmarks.data import heaton
from benchmarks.harness import case, compare, race, run, run_peer


def mercer_spde(*scales):
    """A field for each scale, on a mesh whose cells are that many of the image's. All else is learned."""
    from mercer import GPRegressor
    from mercer.kernels import SPDE, Sum

    split = heaton("satellite")
    pixel = np.median(np.diff(np.unique(split.X[:, 0])))
    gp = GPRegressor(Sum(*(SPDE(resolution=scale * pixel, anisotropy="full") for scale in scales)), trend="linear")
    return timed_gp(gp, split) | {"training log likelihood": gp.log_marginal_likelihood_}


# Compare the two models by their training likelihood, which owes nothing to the test cells.
@case("spde-heaton-one-scale", 1)
@case("spde-heaton-two-scales", 1, 8, most_rmse=1.53)
def on_heaton(*scales, most_rmse=None):
    ours, peer = run(mercer_spde, *scales), run_peer("GPBoost", gpboost_map, heaton, "satellite", 0.0)
    yield from race(ours, peer, speedup=2)
    yield compare("training log likelihood", ours)
    yield compare("rmse", ours, peer, at_most=most_rmse)
    for score in ("mae", "crps", "coverage"):
        yield compare(score, ours, peer)
