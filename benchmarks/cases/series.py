"""A long series at uneven times."""

import numpy as np

from benchmarks.common import timed_gp
from benchmarks.harness import case, compare, race, run, run_peer, timed
from benchmarks.synthetic import uneven_series
from mercer.stats.scores import rmse


def mercer_series(rows):
    from mercer import GPRegressor, kernels

    return timed_gp(GPRegressor(kernels.Matern(nu=1.5)), uneven_series(rows))


def celerite_series(rows):
    """Means only: each of celerite2's variances costs a pass over all the rows."""
    from celerite2 import GaussianProcess
    from celerite2.terms import Matern32Term
    from scipy.optimize import minimize

    X, y, X_test, y_test = uneven_series(rows)

    def model(logs):
        sd, lengthscale, noise_sd = np.exp(logs)
        return GaussianProcess(Matern32Term(sigma=sd, rho=lengthscale), X[:, 0], mean=y.mean(), yerr=noise_sd)

    def work():
        start = np.log([y.std(), 30 * np.ptp(X) / rows, np.diff(y).std() / np.sqrt(2)])
        best = minimize(lambda logs: -model(logs).log_likelihood(y) / rows, start, method="L-BFGS-B")
        return model(best.x).predict(y, X_test[:, 0])

    mean, cost = timed(work)
    return cost | {"rmse": rmse(y_test, mean)}


@case("series-million", rows=1_000_000)
def long_series(rows):
    ours, peer = run(mercer_series, rows), run_peer("celerite2", celerite_series, rows)
    yield from race(ours, peer, speedup=2)
    yield compare("rmse", ours, peer, ratio_at_least=0.99)
    yield compare("coverage", ours, at_least=0.93, at_most=0.97)
