"""One pool of threads, and the one map through which all work on rows goes."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor, wait
from contextlib import contextmanager, suppress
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
_GLANCE = 0.05  # seconds


class _Membership(threading.local):
    failures: list[BaseException] | None = None
    """Those of the map that this thread works for, if it works for one."""

    def __bool__(self) -> bool:
        return self.failures is not None


class _Pool:
    """Worker threads. While they work, BLAS is held to one thread, since its own would compete with them."""

    def __init__(self) -> None:
        self.executor = ThreadPoolExecutor(os.cpu_count(), thread_name_prefix="mercer")
        self.inside = _Membership()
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
        if library.num_threads != count:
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
        yield 1 if pool.inside else threads


def thread_map(work: Callable[[Task], Result], tasks: Sequence[Task]) -> list[Result]:
    """`[work(task) for task in tasks]` on all allowed threads. An error or Ctrl-C stops it after the current tasks."""
    pool = _pool()
    if len(tasks) < 2 or pool.inside:
        return [work(task) for task in tasks]
    results: list[Any] = [None] * len(tasks)
    waiting = list(range(len(tasks)))[::-1]
    failures: list[BaseException] = []
    callers = backend.current.get()

    def drain() -> None:
        backend.current.set(callers)
        try:
            pool.inside.failures = failures
            while not failures:
                try:
                    at = waiting.pop()
                except IndexError:
                    return
                results[at] = work(tasks[at])
        except BaseException as failure:
            failures.append(failure)
        finally:
            pool.inside.failures = None

    helpers: list[Future[None]] = []
    with pool.claimed() as threads:
        try:
            with suppress(RuntimeError):  # once the main thread has ended, the pool takes no work
                helpers.extend(pool.executor.submit(drain) for _ in range(min(threads, len(tasks)) - 1))
            drain()
            _finish(helpers)
        except KeyboardInterrupt as interrupt:
            failures.append(interrupt)
            _finish(helpers)
    if failures:
        # Nothing may keep the error alive, since its traceback holds the arrays of the failed work.
        failures[:] = [next((one for one in failures if isinstance(one, KeyboardInterrupt)), failures[0])]
        raise failures.pop()
    return results


def _finish(helpers: list[Future[None]]) -> None:
    wait([helper for helper in helpers if not helper.cancel()])


def aside(work: Callable[[], Result]) -> Result:
    """Do work that must not be cut short on a thread of its own. Ctrl-C, or the failure of the map that the caller
    works for, ends only the wait for it."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(work())
        except BaseException as failure:
            outcome.set_exception(failure)

    threading.Thread(target=run, name="mercer-aside").start()
    while not wait([outcome], _GLANCE).done:
        if _pool().inside.failures:
            raise CancelledError
    return outcome.result()


def thread_sum(work: Callable[[Task], Any], tasks: Sequence[Task]) -> Any:
    """The sum of `work(task)` in task order, so that it is the same on any number of threads."""
    total: Any = 0.0
    for span in spans(len(tasks), _RESULTS_HELD):
        total = sum(thread_map(work, tasks[span]), total)
    return total


def spans(count: int, size: int) -> list[slice]:
    """`range(count)` in consecutive slices of at most `size`."""
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]
