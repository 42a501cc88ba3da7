"""The seam between the few operations that carry the cost and the hardware that runs them.

Such an operation is marked `replaceable`. While a back end is in use, its method of that name gets the first refusal.
Points and vectors cross the seam as NumPy arrays. What is large stays behind it, inside objects such as a factor.
"""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from functools import cache, wraps
from importlib import import_module
from typing import Any, Protocol, TypeVar, cast

Operation = TypeVar("Operation", bound=Callable[..., Any])


class Backend(Protocol):
    """It also has a method for each operation that it may take, which returns `None` to leave a call to the CPU."""

    def active(self) -> AbstractContextManager[Any]: ...

    def reach(self, kernel: Any) -> float: ...


class MissingBackend(RuntimeError):
    """This machine lacks a back end's packages or its hardware."""


current: ContextVar[Backend | None] = ContextVar("backend", default=None)


def replaceable(name: str) -> Callable[[Operation], Operation]:
    def mark(on_cpu: Operation) -> Operation:
        @wraps(on_cpu)
        def operation(*arguments: Any) -> Any:
            own = getattr(current.get(), name, None)
            result = own(*arguments) if own else None
            return on_cpu(*arguments) if result is None else result

        return cast(Operation, operation)

    return mark


def reach(kernel: Any) -> float:
    """How many times the CPU's number of points the exact methods can afford with this kernel."""
    backend = current.get()
    return backend.reach(kernel) if backend else 1


@contextmanager
def using(name: str, required: bool = True) -> Iterator[None]:
    """Run on a back end. One that is missing and not `required` gives way to the CPU."""
    if name not in ("cpu", "cuda", "dask"):
        raise ValueError(f'backend must be "cpu", "cuda" or "dask", not {name!r}.')
    backend = _cuda() if name == "cuda" else _dask() if name == "dask" else None
    if isinstance(backend, str):
        if required:
            raise MissingBackend(backend)
        backend = None
    token = current.set(backend)
    try:
        with backend.active() if backend else nullcontext():
            yield
    finally:
        current.reset(token)


@cache
def _cuda() -> Backend | str:
    """The back end, or why there is none."""
    try:
        module = import_module("mercer.engine.cuda.operations")
    except ImportError as error:
        return f'backend="cuda" needs CuPy and numba-cuda ({error}). Install them with: pip install "mercer[cuda]"'
    if not module.has_card():
        return 'backend="cuda" found no NVIDIA GPU. Check that nvidia-smi lists one, or use backend="cpu".'
    return module.Cuda()


@cache
def _dask() -> Backend | str:
    try:
        return import_module("mercer.engine.cluster.operations").Cluster()
    except ImportError as error:
        return f'backend="dask" needs Dask ({error}). Install it with: pip install "mercer[dask]"'
