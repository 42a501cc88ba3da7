"""Workers that die, clusters that close, and machines without a cluster or without Dask."""

import os
import signal
from itertools import count

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.base import clone

from mercer import GPRegressor
from mercer.engine.cluster.parts import ClusterParts
from mercer.kernels import RBF, Matern
from mercer.solvers import Vecchia

PLACE = ["east", "north"]


@pytest.mark.parametrize(
    ("kernel", "target", "partitioned", "step"),
    [
        (Matern(nu=0.5, anisotropy="none"), "rough", False, 5),
        (RBF(lengthscale=400, variance=1.0), "smooth", True, 3),
        (Matern(nu=0.5, lengthscale=150, variance=1.0), "rough", True, -2),
    ],
    ids=["in memory", "low rank", "regions"],
)
def test_a_worker_is_killed_in_mid_fit(
    kernel, target, partitioned, step, table, frame, new, client, monkeypatch, request
):
    client.wait_for_workers(2)
    if not partitioned:
        request.getfixturevalue("small_jobs_too")
    model = GPRegressor(kernel, solver="auto" if partitioned else Vecchia(10), backend="dask")
    data = frame if partitioned else table
    gather, steps, killed, fatal = ClusterParts._gather, count(), [], None

    def counted(self, tasks):
        if next(steps) == fatal:
            held = client.has_what()
            killed.append(client.run(os.getpid)[max(held, key=lambda worker: len(held[worker]))])
            os.kill(killed[0], signal.SIGKILL)
        return gather(self, tasks)

    monkeypatch.setattr(ClusterParts, "_gather", counted)
    wanted = clone(model).fit(data[PLACE], data[target])
    fatal, steps = (step if step > 0 else next(steps) + step), count()
    model.fit(data[PLACE], data[target])
    assert killed
    (mean, sd), (other, other_sd) = (one.predict(new, return_std=True) for one in (wanted, model))
    assert np.abs((other - mean) / sd).max() < 0.02
    assert_allclose(other_sd, sd, 0.02)


def test_a_script_starts_its_own_cluster_and_its_model_outlives_that(new_process, tmp_path):
    (tmp_path / "unguarded.py").write_text(
        """
import distributed, numpy as np, psutil
from mercer import GPRegressor, kernels, solvers
from mercer.engine import backend

backend._dask().least_pairs = 1e6
X = np.random.default_rng(0).random((3000, 2))
model = GPRegressor(kernels.RBF(lengthscale=0.3, variance=1.0), noise=0.1, solver=solvers.LowRank(30), backend="dask")
before = model.fit(X, X[:, 0]).leave_one_out()
family = [psutil.Process(), *psutil.Process().children(recursive=True)]
print({one.laddr.ip for process in family for one in process.net_connections() if one.status == "LISTEN"})
distributed.get_client().close()
print(np.allclose(model.leave_one_out(), before))
"""
    )
    assert (
        new_process("import os, sys; os.execv(sys.executable, [sys.executable, 'unguarded.py'])")
        == "{'127.0.0.1'}\nTrue\n"
    )


def test_without_dask(new_process):
    printed = new_process(
        """
        import sys
        sys.modules["distributed"] = None
        import mercer
        try:
            mercer.KernelPCA(backend="dask").fit([[0.0], [1.0]])
        except RuntimeError as error:
            print(error)
        """
    )
    assert 'pip install "mercer[dask]"' in printed
