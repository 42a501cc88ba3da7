"""Compile a loop on first use, keep it on disk, and say so when that takes time."""

import hashlib
import os
import pickle
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

import numba
from numba.core.caching import FunctionCache, IndexDataCacheFile
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from mercer.engine import simd
from mercer.engine.threads import aside

# Numba watches only a loop's own file, but a change to the vector code must retire its copies too.
_VECTOR_CODE = hashlib.sha256(Path(simd.__file__).read_bytes()).hexdigest()
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}, "no_cfunc_wrapper": True}


def compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `loop` lazily, to run without the GIL."""
    dispatcher = _Loop(loop, targetoptions={"nopython": True, **_OPTIONS})
    with suppress(RuntimeError):  # no folder is writable
        dispatcher._cache = _Cache(loop)
    return dispatcher


def inlined(helper: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a small function that compiled loops in the same file call."""
    return numba.njit(helper, forceinline=True, no_cpython_wrapper=True, **_OPTIONS)


class _Loop(CPUDispatcher):
    def compile(self, signature: Any) -> Any:
        """Off the caller's thread, where Ctrl-C would be swallowed by LLVM's callbacks or leave Numba half set up."""
        work = partial(super().compile, signature)
        return work() if global_compiler_lock.is_locked() else aside(work)  # locked: on behalf of another loop


class _Entries(IndexDataCacheFile):
    """Files that are named after all that their code depends on.

    Numba numbers them through a shared index. Processes that compile different signatures at once can then take the
    same number, and from then on one signature runs the other's machine code.
    """

    def load(self, key: Any) -> Any:
        return self._load_data(self._name(key))

    def save(self, key: Any, code: Any) -> None:
        self._save_data(self._name(key), code)

    def _name(self, key: Any) -> str:
        origin = repr((key, self._source_stamp, self._version, _VECTOR_CODE, _OPTIONS))
        return self._data_name(int.from_bytes(hashlib.sha256(origin.encode()).digest()[:8]))


class _Cache(FunctionCache):
    def __init__(self, loop: Callable[..., Any]) -> None:
        super().__init__(loop)
        self._cache_file = _Entries(self.cache_path, self._impl.filename_base, self._impl.locator.get_source_stamp())

    def load_overload(self, signature: Any, context: Any) -> Any:
        if (code := super().load_overload(signature, context)) is None:
            _announce()
        return code

    def _guard_against_spurious_io_errors(self) -> AbstractContextManager[None]:
        """A file that is missing or cut short, or a full disk, costs only a compilation."""
        return suppress(OSError, EOFError, pickle.UnpicklingError)


@cache
def _announce() -> None:
    print("mercer: compiling its loops for this machine, once; later runs reuse them.", file=sys.stderr)


if hasattr(os, "register_at_fork"):
    # A child would wait for ever for a compilation whose thread it does not inherit.
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )
