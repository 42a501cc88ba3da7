"""A process that stays up to time many small pieces of work for one library, and is stopped if one takes too long."""

import multiprocessing
import os
import signal
import time
import traceback
import warnings
from contextlib import suppress
from math import inf

import psutil

REPEAT_SECONDS = 0.1
LONG_SECONDS = 1  # work that takes longer runs once
PREPARING_SECONDS = 90


class Standing:
    """`preload` names the modules that every such process shares, which are then imported only once."""

    def __init__(self, preload, one_core=False):
        self._context, self._one_core, self._process = multiprocessing.get_context("forkserver"), one_core, None
        self._context.set_forkserver_preload(preload)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._stop()

    def measure(self, prepare, *args, cap, deadline=inf):
        """Time the `work` from `work, judge = prepare(*args)`. It gives `seconds`, and `figure` or else `problem`.

        Work that is still running after `cap` seconds is stopped, and has `capped` set. Whatever is still going on
        at the `deadline`, by `time.monotonic`, raises `TimeoutError`.
        """
        if not self._process:
            self._start()
        try:
            self._pipe.send((prepare, args))
            message = self._receive(PREPARING_SECONDS, deadline) or {"problem": "took too long to prepare"}
            if message == "started":
                message = self._receive(cap, deadline) or {"seconds": cap, "capped": True}
            return self._receive(inf, deadline) if message == "finished" else message
        except (EOFError, psutil.NoSuchProcess):
            self._stop()
            return {"problem": "crashed"}

    def _receive(self, seconds, deadline):
        """The next message. If that takes longer, there is none, and the process is stopped."""
        start = self._clock()
        while not self._pipe.poll(0.05):
            if time.monotonic() > deadline:
                raise TimeoutError
            if self._clock() - start > seconds:
                return self._stop()
        return self._pipe.recv()

    def _clock(self):
        return sum(self._process.cpu_times()[:4]) if self._one_core else time.perf_counter()

    def _start(self):
        self._pipe, theirs = self._context.Pipe()
        child = self._context.Process(target=_serve, args=(theirs, self._one_core))
        child.start()
        theirs.close()
        self._process = psutil.Process(child.pid)

    def _stop(self):
        if self._process:
            with suppress(psutil.NoSuchProcess):
                for process in [*self._process.children(recursive=True), self._process]:
                    process.kill()
            self._pipe.close()
        self._process = None


def _serve(pipe, one_core):
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # the parent gets Ctrl-C too, and stops this process
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # some peers print from C
    warnings.simplefilter("ignore")
    with suppress(EOFError):
        while True:
            prepare, args = pipe.recv()
            try:
                result = _time(*prepare(*args), pipe, _processor_time if one_core else time.perf_counter)
            except Exception as error:
                traceback.print_exc(limit=-3)
                result = {"problem": f"{type(error).__name__}: {error}".splitlines()[0][:60]}
            pipe.send(result)


def _time(work, judge, pipe, clock):
    from numba.core.event import install_timer

    pipe.send("started")
    compiling = []
    with install_timer("numba:compile", compiling.append):
        start = clock()
        outcome = work()
        best = clock() - start
    pipe.send("finished")
    if best < LONG_SECONDS or sum(compiling) > best / 20:
        spent = 0.0
        while spent < REPEAT_SECONDS:
            start = clock()
            work()
            taken = clock() - start
            best, spent = min(best, taken), spent + taken
    return {"seconds": best, "figure": float(judge(outcome))}


def _processor_time():
    """That of this process, and of the children that it has waited for."""
    return time.process_time() + sum(os.times()[2:4])
