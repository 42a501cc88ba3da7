"""Variograms, kriging with one, and a point pattern, against GSTools, PyKrige, gstat and spatstat."""

import numpy as np

from benchmarks.data import read
from benchmarks.harness import case, check, compare, race, run, run_peer, timed

EDGES = np.linspace(0, np.sqrt(2) / 3, 16)  # the default, on the unit square
GSTAT = {"nugget": 0.05066243, "partial sill": 0.59060780, "range": 897.0209}
SPATSTAT = [-8.56355, 0.021440, 5.84647]


def _sites(count):
    rng = np.random.default_rng(0)
    X = rng.random((count, 2))
    return X, np.sin(9 * X[:, 0]) * np.cos(7 * X[:, 1]) + 0.3 * rng.standard_normal(count)


def mercer_variogram(count):
    from mercer import variogram

    X, y = _sites(count)
    found, cost = timed(lambda: variogram(X, y, bins=EDGES))
    return cost | {"mean semivariance": found.semivariances.mean()}


def gstools_variogram(count):
    import gstools
    import gstools_core  # noqa: F401  (its quicker back end, which it takes when that is installed)

    X, y = _sites(count)
    (_, semivariances), cost = timed(lambda: gstools.vario_estimate(X.T, y, EDGES))
    return cost | {"mean semivariance": semivariances.mean()}


def mercer_meuse():
    from pykrige import OrdinaryKriging

    from mercer import GPRegressor, kernels, variogram

    soil, grid = read("meuse.csv"), read("meuse_grid.csv")[["x", "y"]].astype(float)
    kernel, noise = variogram(soil[["x", "y"]], zinc := np.log(soil.zinc)).fit(kernels.Spherical())
    mean, sd = GPRegressor(kernel, noise=noise).fit(soil[["x", "y"]], zinc).predict(grid, return_std=True)
    model = {"nugget": noise, "psill": kernel.variance, "range": kernel.lengthscale}
    expected = OrdinaryKriging(soil.x, soil.y, zinc, "spherical", model).execute("points", grid.x, grid.y)
    return {
        "from gstat": np.abs(np.divide(list(model.values()), list(GSTAT.values())) - 1).max(),
        "from PyKrige": np.abs(np.array([mean, sd**2]) - expected).max(),
    }


def mercer_trees(field):
    from mercer import Box, CoxProcess

    trees, land = read("bei_trees.csv"), read("bei_covariates.csv.gz")
    cox, cost = timed(lambda: CoxProcess(window=Box(x=(0, 1000), y=(0, 500)), covariates=land, field=field).fit(trees))
    return cost | {
        "expected count over the trees": cox.expected_count() / len(trees),
        "from spatstat": np.abs(np.append(cox.intercept_, cox.coef_) / SPATSTAT - 1).max(),
    }


@case("variogram-20000", 20_000)
def against_gstools(count):
    ours, peer = run(mercer_variogram, count), run_peer("GSTools", gstools_variogram, count)
    yield from race(ours, peer, speedup=5)
    yield compare("mean semivariance", ours, peer)


@case("variogram-memory", 200_000)
def many_sites(count):
    yield from race(run(mercer_variogram, count), None, most_mb=1000)


@case("variogram-meuse")
def meuse():
    ours = run(mercer_meuse)
    yield check("largest relative difference from gstat's fit", ours["from gstat"], at_most=0.01)
    yield check("largest difference from PyKrige's means and variances", ours["from PyKrige"], at_most=1e-6)


@case("cox-bei")
def trees():
    plain, ours = run(mercer_trees, False), run(mercer_trees, True)
    yield check("no field: largest relative difference from spatstat", plain["from spatstat"], at_most=0.03)
    yield from race(ours, None)
    yield compare("expected count over the trees", ours, at_least=0.97, at_most=1.03)
