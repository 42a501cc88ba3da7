"""Compile a loop on first use, keep it on disk, and say so when that takes time."""

import signal
import sys
import threading
import zlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core import event

from mercer.engine import simd

# Numba watches only a loop's own file. Naming each loop after the vector code retires stale copies too.
_VECTOR_CODE = f"{zlib.crc32(Path(simd.__file__).read_bytes()):x}"
_OPTIONS: dict[str, Any] = {"nogil": True, "error_model": "numpy", "fastmath": {"contract"}}


def compiled(loop: Callable[..., Any]) -> Callable[..., Any]:
    """Compile `loop` lazily, to run without the GIL."""
    loop.__qualname__ += f"_{_VECTOR_CODE}"
    try:
        return numba.njit(loop, cache=True, no_cfunc_wrapper=True, **_OPTIONS)
    except RuntimeError:  # no folder is writable
        return numba.njit(loop, no_cfunc_wrapper=True, **_OPTIONS)


def inlined(helper: Callable[..., Any]) -> Callable[..., Any]:
    """Mark a small function that compiled loops in the same file call."""
    return numba.njit(helper, forceinline=True, no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


class _Watcher(event.Listener):
    """Announces the first compilation, and holds Ctrl-C until each is over, since LLVM's callbacks would swallow it."""

    def __init__(self) -> None:
        self._announced, self._interrupted = False, False
        self._outermost: Any = None

    def on_start(self, started: Any) -> None:
        if not started.data["dispatcher"].py_func.__module__.startswith("mercer."):
            return
        if not self._announced:
            self._announced = True
            print("mercer: compiling its loops for this machine, once; later runs reuse them.", file=sys.stderr)
        if self._outermost is None and threading.current_thread() is threading.main_thread():
            self._outermost, self._interrupted = started.data, False
            self._handler = signal.signal(signal.SIGINT, lambda *_: setattr(self, "_interrupted", True))

    def on_end(self, ended: Any) -> None:
        if ended.data is self._outermost:
            self._outermost = None
            signal.signal(signal.SIGINT, self._handler or signal.default_int_handler)
            if self._interrupted:
                signal.raise_signal(signal.SIGINT)


event.register("numba:compile", _Watcher())
