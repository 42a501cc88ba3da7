"""With a GPU these tests run on it. Without one, the same device code runs in Numba's simulator."""

import os
import sys
import threading
from functools import cache
from importlib import import_module
from shutil import which
from types import SimpleNamespace

import cupy_stand_in
import numba
import pytest

from mercer.engine import backend

ON_CARD = bool(which("nvidia-smi")) and not isinstance(backend._cuda(), str)


@cache
def simulated():
    with pytest.MonkeyPatch.context() as patch:
        for name, module in cupy_stand_in.MODULES.items():
            patch.setitem(sys.modules, name, module)
        os.environ["NUMBA_ENABLE_CUDASIM"] = "1"
        numba.config.reload_config()
        operations = import_module("mercer.engine.cuda.operations")
    operations.loops.THREADS = 4  # the simulator starts a Python thread for each
    operations.loops.launch = cupy_stand_in.on_card(operations.loops.launch)
    # The simulator's threads race to allocate a block's shared array, and may each get their own.
    shared, lock = import_module("numba.cuda.simulator.kernelapi").FakeCUDAShared, threading.Lock()
    allocate = shared.array

    def allocate_once(*arguments):
        with lock:
            return allocate(*arguments)

    shared.array = allocate_once
    return operations


@pytest.fixture
def card(monkeypatch):
    """`backend="cuda"` takes work of any size, in tiles so small that every edge between them is met."""
    operations = import_module("mercer.engine.cuda.operations") if ON_CARD else simulated()
    small = operations.Cuda(side=8, least_pairs=1, least_rank=1)
    monkeypatch.setattr(backend, "_cuda", lambda: small)
    monkeypatch.setattr(operations, "_FUSED_SIDE", 16)
    launched, launch = set(), operations.loops.launch

    def recorded(loop, *arguments):
        launched.add(loop.py_func.__name__)
        launch(loop, *arguments)

    monkeypatch.setattr(operations.loops, "launch", recorded)
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)  # the simulator waits for its threads by spinning
    yield SimpleNamespace(launched=launched)
    sys.setswitchinterval(interval)


@pytest.fixture
def real_card():
    if not ON_CARD:
        pytest.skip("there is no GPU")
