"""One pool of threads, and the one map through which all work on rows goes."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
import scipy.linalg  # noqa: F401  (loads SciPy's BLAS, so that the controller finds it)
from joblib import cpu_count
from threadpoolctl import ThreadpoolController

from mercer.engine import backend

Task = TypeVar("Task")
Result = TypeVar("Result")

_RESULTS_HELD = 64


class _Pool:
    """Worker threads. While they work, BLAS is held to one thread, since its own would compete with them."""

    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="mercer")
        self.inside = threading.local()
        self._lock = threading.Lock()
        self._before: list[int] = []
        self._users = 0
        self._threads = 1

    @contextmanager
    def claimed(self) -> Iterator[int]:
        with self._lock:
            if not self._users:
                # joblib and threadpoolctl state their limits through BLAS, so its count is ours too.
                self._before = [library.num_threads for library in _blas().lib_controllers]
                self._threads = min([_cores(), *self._before])
                _set_blas([1] * len(self._before))
            self._users += 1
        try:
            yield self._threads
        finally:
            with self._lock:
                self._users -= 1
                if not self._users:
                    _set_blas(self._before)


@cache
def _cores() -> int:
    return cpu_count()


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def _set_blas(counts: list[int]) -> None:
    for library, count in zip(_blas().lib_controllers, counts, strict=True):
        library.set_num_threads(count)
        # Newer threadpoolctl lets only the thread that set a limit lift it, and ours may be lifted by another.
        getattr(library, "clear_controlling_thread", lambda: None)()


@cache
def _pool() -> _Pool:
    # glibc hands freed tiles back to the system, to fault them in again, until it has seen a large block freed.
    np.empty(30 << 20, np.uint8)
    return _Pool()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_pool.cache_clear)


@contextmanager
def own_threads() -> Iterator[int]:
    """Hold BLAS to one thread across many maps, and give the number of threads that they will use."""
    pool = _pool()
    with pool.claimed() as threads:
        yield 1 if getattr(pool.inside, "active", False) else threads


def thread_map(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`[work(task) for task in tasks]` on all allowed threads. An error or Ctrl-C stops it after the current tasks."""
    pool = _pool()
    if len(tasks) < 2 or getattr(pool.inside, "active", False):
        return [work(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting = list(range(len(tasks)))[::-1]
    callers = backend.current.get()

    def drain() -> None:
        backend.current.set(callers)
        pool.inside.active = True
        try:
            while True:
                try:
                    at = waiting.pop()
                except IndexError:
                    return
                results[at] = work(tasks[at])
        finally:
            waiting.clear()
            pool.inside.active = False

    with pool.claimed() as threads:
        helpers = [pool.executor.submit(drain) for _ in range(min(threads, len(tasks)) - 1)]
        try:
            drain()
        finally:
            started = [helper for helper in helpers if not helper.cancel()]
            wait(started)
    for helper in started:
        helper.result()
    return results


def thread_sum(work: Callable[[Task], Any], tasks: Sequence[Task]) -> Any:
    """The sum of `work(task)` in task order, so that it is the same on any number of threads."""
    total: Any = 0.0
    for span in spans(len(tasks), _RESULTS_HELD):
        total = sum(thread_map(work, tasks[span]), total)
    return total


def spans(count: int, size: int) -> list[slice]:
    """`range(count)` in consecutive slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
