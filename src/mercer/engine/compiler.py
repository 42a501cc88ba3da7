"""Compile a loop on first use, keep it on disk, and say so when that takes time."""

import sys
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


class _Notice(event.Listener):
    given = False

    def on_start(self, started: Any) -> None:
        if not self.given and started.data["dispatcher"].py_func.__module__.startswith("mercer."):
            self.given = True
            print("mercer: compiling its loops for this machine, once; later runs reuse them.", file=sys.stderr)

    def on_end(self, ended: Any) -> None:
        pass


event.register("numba:compile", _Notice())
