"""Fits in threads, in forked children and in joblib's workers, and a compile cache that processes share."""

import _thread
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from every_model import ESTIMATORS, answers, assert_alike, fitted, large_answers, made, usual_answers
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

from mercer.linalg.interruptible import interruptibly

pytestmark = pytest.mark.filterwarnings("ignore::mercer.MercerWarning")
needs_fork = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")

JOBS = [(large_answers,), (large_answers,), *((usual_answers, kind) for kind in ESTIMATORS)]
LOOPS = """
import os, signal, threading
import numpy as np
from numba.extending import overload
from mercer.engine.compiler import compiled

started, proceed = threading.Event(), threading.Event()

def pause(): ...

@overload(pause)
def _():
    started.set()
    assert proceed.wait(60)
    return lambda: None

@compiled
def slow_to_compile(x):
    pause()
    return x + 1

@compiled
def total(values):
    found = 0.0
    for value in values:
        found += value
    return found
"""


@pytest.fixture(scope="module")
def alone():
    with threadpool_limits(1):
        return [work(*arguments) for work, *arguments in JOBS]


@pytest.mark.parametrize("backend", ["threading", "loky"])
def test_fits_at_once_are_those_on_one_thread(backend, alone):
    found = Parallel(2 if backend == "loky" else 4, backend)(delayed(work)(*arguments) for work, *arguments in JOBS)
    for ours, expected in zip(found, alone, strict=True):
        assert_alike(ours, expected, 1e-7)


def test_threads_may_share_one_fitted_model():
    for kind in ESTIMATORS:
        model = fitted(made(kind))
        with ThreadPoolExecutor(3) as pool:
            for found in list(pool.map(answers, [model] * 3)):
                assert_alike(found, answers(model), 1e-12)


@needs_fork
def test_a_forked_child_and_a_thread_that_outlives_the_main_one_can_fit(new_process):
    script = """
        import os, signal, threading
        from every_model import assert_alike, large_answers

        expected = large_answers()
        if not os.fork():
            signal.alarm(200)
            assert_alike(large_answers(), expected, 1e-9)
            os._exit(0)
        print(os.wait()[1])

        def late():
            threading.main_thread().join()
            assert_alike(large_answers(), expected, 1e-9)
            print("late")

        threading.Thread(target=late).start()
    """
    assert new_process(script).split() == ["0", "late"]


@needs_fork
def test_ctrl_c_does_not_wait_for_a_compilation_and_a_fork_does(tmp_path, new_process):
    (tmp_path / "loops.py").write_text(LOOPS)
    script = """
        from loops import *
        from mercer.engine.threads import thread_map

        def interrupt():
            started.wait()
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

        signal.signal(signal.SIGINT, signal.default_int_handler)
        threading.Thread(target=interrupt).start()
        try:
            thread_map(slow_to_compile, range(8))
        except KeyboardInterrupt:
            print("stopped", len(slow_to_compile.signatures), flush=True)
        threading.Timer(0.1, proceed.set).start()
        if not os.fork():
            signal.alarm(60)
            os._exit(int(total(np.ones(3)) != 3))
        print(os.wait()[1], thread_map(slow_to_compile, range(2)))
    """
    assert new_process(script) == "stopped 0\n0 [1, 2]\n"


def test_processes_fill_an_empty_cache_at_once_and_mend_a_damaged_one(tmp_path):
    (tmp_path / "loops.py").write_text(LOOPS)
    kinds = ["float32", "float64", "int64"]
    # Each says when it is ready, and waits for the end of its input.
    script = "from loops import *; import sys; print(flush=True); sys.stdin.read(); "
    script += "print([total(np.arange(9, dtype=kind)) for kind in sys.argv[1:]])"

    def run(*groups):
        """Whether each process compiled."""
        pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
        settings = {"cwd": tmp_path, "env": os.environ | {"NUMBA_CACHE_DIR": str(tmp_path)}, "text": True, **pipes}
        processes = [subprocess.Popen([sys.executable, "-c", script, *group], **settings) for group in groups]
        for process in processes:
            process.stdout.readline()
        with ThreadPoolExecutor(len(groups)) as pool:
            printed = list(pool.map(lambda process: process.communicate("", 200), processes))
        assert [eval(out or repr(errors)) for out, errors in printed] == [[36.0] * len(group) for group in groups]
        return ["compiling" in errors for _, errors in printed]

    assert all(run(*([kind] for kind in kinds)))
    assert run(kinds) == [False]
    files = list(tmp_path.rglob("*.nbc"))
    assert len(files) == len(kinds)
    for file, size in zip(files, np.linspace(0, 500, len(files), dtype=int), strict=True):
        file.write_bytes(file.read_bytes()[:size])
    assert run(kinds) == [True]


def test_ctrl_c_does_not_wait_for_a_large_decomposition():
    proceed = threading.Event()

    def decompose(_):
        _thread.interrupt_main()
        proceed.wait(60)
        proceed.set()

    with pytest.raises(KeyboardInterrupt):
        interruptibly(decompose, np.broadcast_to(0.0, (2000, 2000)))
    assert not proceed.is_set()
    proceed.set()
