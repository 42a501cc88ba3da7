"""Partitions on Dask workers. Each is a task in Dask's graph, so that what a lost worker held is made again."""

import ctypes
import platform
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import cache, lru_cache, partial
from typing import Any
from uuid import uuid4

import cloudpickle
import dask.array as da
import dask.dataframe as dd
import numpy as np
import pandas as pd
from dask import delayed
from dask.delayed import Delayed
from dask.highlevelgraph import HighLevelGraph
from dask.task_spec import Task, TaskRef
from dask.utils import ensure_dict
from distributed import Client, get_worker, wait

from mercer.engine.backend import using
from mercer.engine.memory import limited_to
from mercer.engine.parts import Part, Parts, Result
from mercer.engine.progress import tick
from mercer.engine.threads import own_threads, spans
from mercer.inputs import Array
from mercer.objects import all_objects

_SMALL_PARCEL = 100_000  # bytes, up to which each task carries its own copy
_KEPT_SHARE = 0.2  # of the workers' memory
_WEIGHED_PARTS = 3
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3  # from malloc.h
_TERMS_PER_SUM, _GLANCE = 4, 0.25


class Box:
    """Keeps Dask from taking a value apart in search of tasks, and tells it how dear the value is to move."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __sizeof__(self) -> int:
        return size_of(self.value)


class _Unfactorised(Box):
    """An optimiser expects some steps to fail so. Raised in a task, each would fill the workers' logs."""

    def __init__(self) -> None:
        pass

    @property
    def value(self) -> Any:
        raise np.linalg.LinAlgError("A covariance is not positive definite.")

    def __sizeof__(self) -> int:
        return 0


def size_of(value: Any, depth: int = 6) -> int:
    if isinstance(value, pd.DataFrame):
        return int(value.memory_usage().sum())
    if isinstance(value, bytes) or hasattr(value, "nbytes"):
        return len(value) if isinstance(value, bytes) else int(value.nbytes)
    inside = value if isinstance(value, tuple | list) else getattr(value, "__dict__", {}).values()
    return 64 + sum(size_of(one, depth - 1) for one in inside if depth)


def parcel(work: Callable[..., Any]) -> Any:
    """The work, with the objects that the codes in any points stand for. A large one reaches each worker once."""
    packed = cloudpickle.dumps((all_objects(), work))
    return Box(packed) if len(packed) <= _SMALL_PARCEL else delayed(Box(packed), traverse=False)


@lru_cache(maxsize=2)
def _opened(packed: bytes) -> Any:
    """Tasks in a row then share what a model rebuilds on demand."""
    return cloudpickle.loads(packed)


def run(packed: Box, *boxes: Box) -> Box:
    _keep_freed_tiles()
    opened = _opened(packed.value)
    with using("cpu"), own_threads(), limited_to(_memory_for_a_task()):
        try:
            return Box(opened[1](*(box.value for box in boxes)))
        except np.linalg.LinAlgError:
            return _Unfactorised()


@cache
def _keep_freed_tiles() -> None:
    """Dask has glibc hand every freed tile back to the system, and faulting them in again takes a quarter of the time.

    These are the largest thresholds that glibc reaches when it is left alone.
    """
    if platform.libc_ver()[0] == "glibc":
        for option, size in (_M_MMAP_THRESHOLD, 32 << 20), (_M_TRIM_THRESHOLD, 64 << 20):
            ctypes.CDLL(None).mallopt(option, size)


def _memory_for_a_task() -> float | None:
    try:
        worker = get_worker()
    except ValueError:  # a lazy result is being computed without the cluster
        return None
    return worker.memory_manager.memory_limit and worker.memory_manager.memory_limit / worker.state.nthreads


class ClusterParts(Parts[Part]):
    def __init__(self, client: Client, tasks: Iterable[Any]) -> None:
        """Each task gives a `Box`."""
        self._client, self.tasks = client, list(tasks)

    @classmethod
    def sending(cls, client: Client, items: Iterable[Part]) -> "ClusterParts[Part]":
        return cls(client, (delayed(Box(item), traverse=False) for item in items))

    @property
    def items(self) -> list[Part]:  # type: ignore[override]
        """Brought here, for a pickle or a model file."""
        return self._gather(self.tasks)

    def __reduce__(self) -> tuple[Any, ...]:
        return Parts, (self.items,)

    def __len__(self) -> int:
        return len(self.tasks)

    def __bool__(self) -> bool:
        return self._client.status == "running"

    def map(self, work: Callable[..., Result], *beside: Sequence[Any]) -> "ClusterParts[Result]":
        packed, rows = parcel(work), zip(self.tasks, *beside, strict=True)
        return ClusterParts(self._client, (delayed(run)(packed, task, *map(Box, more)) for task, *more in rows))

    def only(self, places: Sequence[int]) -> "ClusterParts[Part]":
        return ClusterParts(self._client, (self.tasks[at] for at in places))

    def kept(self) -> "ClusterParts[Part]":
        return ClusterParts(self._client, self._running().persist(self.tasks, optimize_graph=False))

    def kept_if_room(self) -> "ClusterParts[Part]":
        """Judged by a few from end to end, since the first file is often empty."""
        places = np.unique(np.linspace(0, len(self) - 1, _WEIGHED_PARTS, dtype=int)).tolist()
        weighed = self.only(places).kept()
        room = sum(one["memory_limit"] or np.inf for one in self._client.scheduler_info(-1)["workers"].values())
        if max(weighed.each(size_of)) * len(self) > _KEPT_SHARE * room:
            return self
        tasks = dict(enumerate(self.tasks)) | dict(zip(places, weighed.tasks, strict=True))
        return ClusterParts(self._client, tasks.values()).kept()

    def ask(self, work: Callable[[Part, Any], Result], questions: Mapping[int, Any]) -> list[Result]:
        packed = parcel(work)
        return self._gather([delayed(run)(packed, self.tasks[at], Box(one)) for at, one in questions.items()])

    def each(self, work: Callable[[Part], Result]) -> list[Result]:
        return self.map(work).items

    def reduce(self, work: Callable[[Part], Result], combine: Callable[..., Result]) -> Result:
        terms, add = self.map(work).tasks, parcel(combine)
        while len(terms) > _TERMS_PER_SUM:
            terms = [delayed(run)(add, *terms[span]) for span in spans(len(terms), _TERMS_PER_SUM)]
        return combine(*self._gather(terms))

    def regroup(self, split: Callable[[Part], tuple[Any, Any]], count: int) -> "ClusterParts[Any]":
        graph, name = self.map(split)._followed_by(_labelled)
        frames = [Delayed((name, at), graph, layer=name) for at in range(len(self))]
        meta = self._gather([delayed(_no_rows)(self.only([0]).map(split).tasks[0])])[0]
        grouped = dd.from_delayed(frames, meta, verify_meta=False).set_index("place", divisions=[*range(count), count])
        return ClusterParts(self._client, (delayed(_rows)(task) for task in grouped.to_delayed()))

    def as_array(self, lengths: Sequence[float], like: Array, at: int | None = None) -> da.Array:
        """The arrays that the parts hold, or hold `at` a place in a tuple, end to end."""
        graph, name = self._followed_by(partial(_unboxed, at), *[0] * (like.ndim - 1))
        return da.Array(graph, name, (tuple(lengths), *((size,) for size in like.shape[1:])), like.dtype)

    def _followed_by(self, finish: Callable[[Box], Any], *index: int) -> tuple[HighLevelGraph, str]:
        """A graph of one layer, and its name. With a layer for each task, Dask's time goes with their square."""
        tasks, name = ensure_dict(HighLevelGraph.merge(*(task.dask for task in self.tasks))), f"rows-{uuid4().hex}"
        for place, task in enumerate(self.tasks):
            key: Any = (name, place, *index)
            tasks[key] = Task(key, finish, TaskRef(task.key))
        return HighLevelGraph.from_collections(name, tasks), name

    def _running(self) -> Client:
        if not self:
            raise RuntimeError(
                "This model's rows were on a Dask cluster that has closed. Fit it again, and to keep it, call "
                "mercer.save while the cluster runs."
            )
        return self._client

    def _gather(self, tasks: list[Any]) -> list[Any]:
        futures = self._running().compute(tasks, optimize_graph=False)
        try:
            while not all(future.done() for future in futures):
                with suppress(TimeoutError):
                    wait(futures, _GLANCE)
                tick()
                if any(future.status == "error" for future in futures):
                    break
            return [box.value for box in self._client.gather(futures)]
        finally:
            for future in futures:  # after an error or Ctrl-C, this cancels the rest
                future.release()


def _labelled(box: Box) -> pd.DataFrame:
    rows, places = box.value
    return pd.DataFrame(rows, columns=list(map(str, range(rows.shape[1])))).assign(place=places.astype(np.int64))


def _no_rows(box: Box) -> Box:
    return Box(_labelled(box).head(0))


def _unboxed(at: int | None, box: Box) -> Any:
    return box.value if at is None else box.value[at]


def _rows(frame: pd.DataFrame) -> Box:
    return Box(np.array(frame, float, order="C"))
