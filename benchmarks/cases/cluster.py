"""The Dask back end on this machine: two workers of one thread, against one worker and against two threads."""

from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd
import psutil

from benchmarks.harness import case, check, run, timed
from benchmarks.synthetic import friedman, friedman_function, rough_map
from mercer.stats.scores import rmse

ROWS, PARTITION_ROWS = 2_000_000, 125_000
MANY_ROWS, WORKER_BYTES = 20_000_000, 800e6


@contextmanager
def cluster(workers, **limits):
    """Gives the name of the back end. With no workers, that is the CPU."""
    from distributed import Client

    if not workers:
        yield "cpu"
        return
    with Client(n_workers=workers, threads_per_worker=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", **limits):
        yield "dask"


def model_for(job, backend):
    import mercer
    from mercer.kernels import RBF, Matern
    from mercer.solvers import LowRank

    smooth = RBF(lengthscale=[1.0, 1.0, 1.5, 10.0, 10.0] + [1e3] * 5, variance=1000.0)
    return {
        "ridge": mercer.KernelRidge(smooth, alpha=1.0, solver=LowRank(500)),
        "gp": mercer.GPRegressor(RBF(), solver=LowRank(500)),
        "pca": mercer.KernelPCA(RBF(lengthscale=1.0), n_components=10),
        "linear": mercer.LinearModel(),
        "map": mercer.GPRegressor(Matern(nu=0.5, anisotropy="none")),
    }[job].set_params(backend=backend)


def fit_side(job, workers):
    """The rows start where each back end keeps them. A smaller fit first loads the libraries there."""
    import dask.array as da
    from distributed import wait

    X, y, X_test, y_test = rough_map(ROWS) if job == "map" else friedman(ROWS)
    with cluster(workers) as backend:
        if workers:
            X, y = (da.from_array(one, (PARTITION_ROWS, -1)[: one.ndim], name=False).persist() for one in (X, y))
            wait([X, y])
        model_for(job, backend).fit(X[: PARTITION_ROWS + 1000], y[: PARTITION_ROWS + 1000])
        model, cost = timed(lambda: model_for(job, backend).fit(X, y))
        if job == "pca":
            return cost | {"answer": model.eigenvalues_, "scale": model.eigenvalues_}
        mean, sd = model.predict(X_test, return_std=True) if job != "ridge" else (model.predict(X_test), 1.0)
        return cost | {"answer": mean, "scale": sd, "rmse": rmse(y_test, mean)}


def iteration_side(workers):
    """The Vecchia likelihood of all the rows and its gradient, as in one step of the optimiser."""
    from mercer.engine.backend import using
    from mercer.inputs import Schema
    from mercer.kernels import Matern
    from mercer.kernels.parameters import Clues
    from mercer.solvers import Vecchia
    from mercer.solvers.sites import Sites
    from mercer.solvers.trend_fit import TrendFit

    X, y, *_ = rough_map(ROWS)
    sites = Sites(X, np.column_stack([y, np.ones(ROWS)]), 1, np.ones(ROWS), np.zeros(ROWS))
    kernel = Matern(nu=0.5).bind(Schema.numeric(2), X).guess(Clues(X, y), 1.0)[0]

    def step():
        factor = plan(kernel, 0.01)
        return factor.gradient(TrendFit.of(factor).mixing)

    with cluster(workers) as backend, using(backend):
        plan = Vecchia().plan(sites, kernel, 0.01, 0)
        step()
        gradient, cost = timed(step)
        with loopback() as sent:
            step()
    return cost | sent | {"answer": gradient, "scale": np.abs(gradient)}


@contextmanager
def loopback():
    """All that crosses it meanwhile, Dask's own reports included."""

    def sent():
        return psutil.net_io_counters(pernic=True)["lo"].bytes_sent

    figures, before = {}, sent()
    yield figures
    figures["kB sent"] = (sent() - before) / 1e3


@case("cluster-ridge", side=(fit_side, "ridge"))
@case("cluster-gp", side=(fit_side, "gp"))
@case("cluster-pca", side=(fit_side, "pca"))
@case("cluster-linear", side=(fit_side, "linear"))
@case("cluster-map", side=(fit_side, "map"))
@case("cluster-iteration", side=(iteration_side,))
def scaling(side):
    threads, one, two = (run(*side, workers) for workers in (0, 1, 2))
    for name, figures in ("two threads", threads), ("one worker", one), ("two workers", two):
        yield check(f"seconds on {name}", figures["seconds"])
    yield check("one worker's time over two workers'", one["seconds"] / two["seconds"], at_least=1.7)
    yield check("two workers' time over two threads'", two["seconds"] / threads["seconds"], at_most=1.3)
    gap = rmse((two["answer"] - threads["answer"]) / threads["scale"], 0)
    yield check("gap to the CPU's answer, in sds or as a share", gap, at_most=0.1)
    yield from (check(name, two[name]) for name in ("rmse", "kB sent") if name in two)


def parquet_side():
    from distributed import get_client

    from benchmarks.harness.worker import peak_megabytes

    *_, X_test, y_test = friedman(0)
    names = [f"x{at}" for at in range(10)]
    with TemporaryDirectory() as folder, cluster(2, memory_limit=WORKER_BYTES) as backend:
        for at in range(MANY_ROWS // PARTITION_ROWS):
            X = (rng := np.random.default_rng([7, at])).random((PARTITION_ROWS, 10))
            rows = pd.DataFrame(X, columns=names).assign(y=rng.normal(friedman_function(X), 1))
            rows.to_parquet(Path(folder, f"{at}.parquet"), compression=None, use_dictionary=False)
        first, start = set(get_client().run(lambda: psutil.Process().pid).values()), perf_counter()
        with loopback() as sent:
            model = model_for("gp", backend).fit(folder, "y")
        seconds, last = perf_counter() - start, set(get_client().run(lambda: psutil.Process().pid).values())
        return sent | {
            "seconds": seconds,
            "rmse": rmse(y_test, model.predict(pd.DataFrame(X_test, columns=names))),
            "MB of data": MANY_ROWS * 11 * 8 / 1e6,
            "peak MB of a worker": max(get_client().run(peak_megabytes).values()),
            "peak MB of the client": peak_megabytes(),
            "workers restarted": len(last - first),
        }


@case("cluster-parquet")
def from_parquet():
    targets = {"peak MB of a worker": {"at_most": WORKER_BYTES / 1e6}, "workers restarted": {"at_most": 0}}
    for name, figure in run(parquet_side).items():
        yield check(name, figure, **targets.get(name, {}))
