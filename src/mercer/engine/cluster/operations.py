"""The operations that a Dask cluster takes over."""

import atexit
import logging
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from math import ceil
from operator import methodcaller
from pathlib import Path
from typing import Any
from weakref import WeakKeyDictionary

import dask
import numpy as np
from distributed import Client, get_client, get_worker
from joblib import cpu_count

from mercer.engine.cluster import sources
from mercer.engine.cluster.parts import ClusterParts
from mercer.engine.gram import Gram
from mercer.engine.pairs import count, take
from mercer.engine.parts import Parts
from mercer.engine.symmetric import SymmetricProduct
from mercer.engine.threads import spans
from mercer.inputs import Array

_starting = threading.Lock()


def client() -> Client:
    """The current one. Failing that, one for the scheduler that Dask's settings name, or for a new local cluster."""
    with _starting:
        try:
            return get_client()
        except ValueError:
            return _start()


def _start() -> Client:
    if dask.config.get("scheduler-address", None):
        return Client()
    import joblib.externals.loky.backend.context  # noqa: F401  (registers the start method)

    # Unlike Python's own methods, loky does not run the user's script again in each worker.
    dask.config.set({"distributed.worker.multiprocessing-method": "loky"})
    local = {"host": "127.0.0.1", "dashboard_address": "127.0.0.1:0", "scheduler_kwargs": {"dashboard": False}}
    started = Client(n_workers=cpu_count(), threads_per_worker=1, silence_logs=logging.CRITICAL, **local)
    atexit.register(started.close)
    return started


def _in_a_task() -> bool:
    try:
        return bool(get_worker())
    except ValueError:
        return False


@dataclass
class Cluster:
    least_pairs: float = 2e8
    """Below this many kernel values, this machine is done before a cluster has answered."""
    least_side: int = 2000
    """Of a kernel matrix. With fewer rows or columns, its product takes less time than sending its points."""
    _strips: WeakKeyDictionary[SymmetricProduct, Parts[SymmetricProduct]] = field(default_factory=WeakKeyDictionary)

    @contextmanager
    def active(self) -> Iterator[None]:
        # Rows from memory are in the graph on purpose: that is how they outlive a worker.
        with dask.config.set({"distributed.admin.large-graph-warning-threshold": "1PB"}):
            yield

    def reach(self, kernel: Any) -> float:
        """The same as without a cluster, so that results do not depend on its size."""
        return 1

    def part_count(self, pairs: float) -> int | None:
        """One for each of the workers' threads. A task that waited for others could starve them, so it stays whole."""
        if pairs < self.least_pairs or _in_a_task():
            return None
        client().wait_for_workers(1)
        return min(sum(client().nthreads().values()), ceil(4 * pairs / self.least_pairs))

    def spread(self, items: list[Any]) -> Parts[Any]:
        return ClusterParts.sending(client(), items).kept()

    def product(self, gram: Gram, vectors: Array) -> Array | None:
        rows, columns = gram.shape
        if (
            type(gram) is not Gram
            or min(gram.shape) < self.least_side
            or not (parts := self.part_count(rows * columns))
        ):
            return None
        strips = ClusterParts.sending(client(), (take(gram.left, span) for span in spans(rows, ceil(rows / parts))))
        return np.concatenate(strips.each(partial(_times, gram.kernel, gram.right, vectors)))

    def symmetric_product(self, product: SymmetricProduct, vectors: Array) -> Array | None:
        if not self._strips.get(product):
            if not (parts := self.part_count(count(product.points) ** 2)):
                return None
            shares = ClusterParts.sending(client(), (slice(at, None, parts) for at in range(parts)))
            made = partial(
                SymmetricProduct, product.kernel, product.points, product.dtype, product.keep, features=product.features
            )
            self._strips[product] = shares.map(made).kept()
        return self._strips[product].sum(methodcaller("__matmul__", vectors))

    def partitions(self, X: Any, others: Sequence[Any], names: Sequence[str]) -> Parts[Any] | None:
        return sources.partitions(client(), X, others, names) if sources.is_partitioned(X) else None

    def glimpsed(self, folder: Path) -> tuple[Any, Any]:
        return sources.glimpsed(client(), folder)

    collected = staticmethod(sources.joined)


def _times(kernel: Any, right: Any, vectors: Array, left: Any) -> Array:
    return Gram(kernel, left, right) @ vectors
