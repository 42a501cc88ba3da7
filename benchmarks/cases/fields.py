"""Simulation: exact fields on large grids, and conditional draws at the scale of a fit."""

import numpy as np

from benchmarks.common import exponential_gp
from benchmarks.data import heaton, read
from benchmarks.harness import case, check, compare, race, run, run_peer, timed

LENGTH = 0.02  # of a Matérn 3/2 field on the unit square


def mercer_grid(side):
    from mercer import GaussianField, Grid, kernels

    axis, field = np.linspace(0, 1, side), GaussianField(kernels.Matern(nu=1.5, lengthscale=LENGTH))
    draw, cost = timed(lambda: field.sample(Grid(axis, axis), random_state=0))
    return cost | _roughness(draw) | {"error of the covariance": field.simulator(Grid(axis, axis)).error}


def gstools_grid(side):
    import gstools
    import gstools_core  # noqa: F401  (its quicker back end, which it takes when that is installed)

    # GSTools scales distance by √ν where Mercer does by √(2ν).
    axis, model = np.linspace(0, 1, side), gstools.Matern(dim=2, nu=1.5, len_scale=LENGTH / np.sqrt(2))
    draw, cost = timed(lambda: gstools.SRF(model, seed=0).structured([axis, axis]))
    return cost | _roughness(draw)


def _roughness(draw):
    lag = np.sqrt(3) / (LENGTH * (len(draw) - 1))
    return {
        "semivariance at one cell, over the model's": np.mean(np.diff(draw) ** 2) / 2 / (1 - (1 + lag) * np.exp(-lag))
    }


def mercer_conditional(name):
    split, cells = heaton(name), read(f"heaton_{name}.csv.gz")[["lon", "lat"]].to_numpy()
    gp, fit = timed(lambda: exponential_gp().fit(split.X, split.y))
    draws, cost = timed(lambda: gp.sample(cells, 100, random_state=0))
    sd = gp.predict(cells, return_std=True, latent=True)[1]
    return cost | {"fit": fit["seconds"], "variance over the predicted": np.mean(draws.var(axis=0, ddof=1) / sd**2)}


@case("field-grid-1024")
def grid():
    ours, peer = run(mercer_grid, 1024), run_peer("GSTools", gstools_grid, 1024)
    yield from race(ours, peer, speedup=50)
    yield compare("error of the covariance", ours, at_most=1e-8)
    yield compare("semivariance at one cell, over the model's", ours, peer, at_least=0.95, at_most=1.05)


@case("field-grid-4096")
def large_grid():
    ours = run(mercer_grid, 4096)
    yield from race(ours, None, most_mb=4000)
    yield compare("error of the covariance", ours, at_most=1e-8)


@case("field-conditional-satellite", "satellite")
@case("field-conditional-simulated", "simulated")
def conditional(name):
    ours = run(mercer_conditional, name)
    yield from race(ours, None)
    yield check("100 draws over the fit, in time", ours["seconds"] / ours["fit"], at_most=1)
    yield compare("variance over the predicted", ours, at_least=0.97, at_most=1.03)
