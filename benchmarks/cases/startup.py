"""How long a new user waits: for the command line, and for the compiler."""

import os
import subprocess
import sysconfig
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

from benchmarks.data import path
from benchmarks.harness import case, check, in_process
from benchmarks.synthetic import rough_map


def command_line(*arguments):
    start = perf_counter()
    subprocess.run([Path(sysconfig.get_path("scripts"), "mercer"), *arguments], check=True)
    return {"seconds": perf_counter() - start}


def large_fit():
    from numba.core import event

    from mercer import GPRegressor

    X, y, X_test, _ = rough_map(50_000)
    seconds = []
    with event.install_timer("numba:compile", seconds.append):  # loading from the cache is no such event
        GPRegressor().fit(X, y).predict(X_test, return_std=True)
    return {"seconds compiling": sum(seconds)}


@case("startup-command-line")
def first_commands():
    with _fresh_install() as (folder, env):
        fit = ("fit", path("meuse.csv"), "--target", "zinc", "--inputs", "x,y", "-o", folder / "zinc.mercer")
        first_fit, _ = in_process(command_line, *fit, env=env)
    yield check("seconds for the first `mercer fit`", first_fit["seconds"], at_most=5)
    best = min(in_process(command_line, "--help")[0]["seconds"] for _ in range(3))
    yield check("seconds for `mercer --help`", best, at_most=0.3)


@case("startup-compile")
def first_large_fit():
    with _fresh_install() as (_, env):
        (first, messages), (second, _) = (in_process(large_fit, env=env) for _ in range(2))
    yield check("seconds compiling, first process", first["seconds compiling"], at_most=30)
    yield check("messages that say so", messages.lower().count("compiling"), at_least=1)
    yield check("seconds compiling, second process", second["seconds compiling"], at_most=0)


@contextmanager
def _fresh_install():
    """A scratch folder, and an environment in which nothing has been compiled yet."""
    with TemporaryDirectory() as folder:
        yield Path(folder), os.environ | {"NUMBA_CACHE_DIR": folder}
