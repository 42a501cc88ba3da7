import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from distributed import Client

from mercer.engine import backend
from mercer.models import partitions, regions, whole


@pytest.fixture(scope="package")
def cluster():
    """Two worker processes on loopback."""
    addresses = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0"}
    with Client(n_workers=2, threads_per_worker=1, set_as_default=False, **addresses) as client:
        yield client


@pytest.fixture
def client(cluster, monkeypatch):
    """With the sizes shrunk at which rows are left in their partitions, and regions are split."""
    monkeypatch.setattr(partitions, "SAMPLE_ROWS", 1200)
    monkeypatch.setattr(whole, "MOST_RANK", 300)
    monkeypatch.setattr(regions, "REGION_ROWS", 1200)
    monkeypatch.setattr(regions, "_COARSE_ROWS", 200)
    with cluster.as_current():
        yield cluster


@pytest.fixture
def small_jobs_too(monkeypatch):
    monkeypatch.setattr(backend._dask(), "least_pairs", 1e6)
    monkeypatch.setattr(backend._dask(), "least_side", 200)


@pytest.fixture(scope="module")
def table():
    """In raw units, with a smooth target, a rough one, and a category that is too rare for a sample."""
    rng, count = np.random.default_rng(0), 4800
    unit = rng.random((count, 2))
    waves = rng.standard_cauchy((2, 400)) * 4
    soil = rng.choice(["clay", "sand"], count)
    soil[3000] = "peat"
    return pd.DataFrame(
        {
            "east": 7.4e5 + 1e3 * unit[:, 0],
            "north": 7.2e6 + 1e3 * unit[:, 1],
            "soil": soil,
            "weight": rng.integers(0, 3, count) + (soil == "peat"),
            "smooth": 300 + np.sin(4 * unit[:, 0]) * unit[:, 1] + 0.1 * rng.standard_normal(count),
            "rough": np.cos(unit @ waves + rng.uniform(0, 7, 400)).sum(axis=1) / 14 + 0.05 * rng.standard_normal(count),
        }
    )


@pytest.fixture
def frame(table, client):
    return dd.from_pandas(table, npartitions=5)


@pytest.fixture
def new(rng):
    return pd.DataFrame(rng.uniform(-0.02, 1.02, (300, 2)) * 1e3 + [7.4e5, 7.2e6], columns=["east", "north"])
