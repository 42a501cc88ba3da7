"""Declare the sweep's jobs, and find them."""

import pkgutil
from collections.abc import Callable
from dataclasses import dataclass
from fnmatch import fnmatch
from functools import cache, partial
from importlib import import_module
from math import inf

from benchmarks.sweep import jobs

MERCER = "Mercer"

SMALL = (100, 10_000)
USUAL = (*SMALL, 1_000_000)
STEPPED = (*SMALL, 100_000, 1_000_000)  # where the method changes past 10,000, which would hide the growth
SQUARE = (100, 1_000, 10_000)

_JOBS = {}


@dataclass(frozen=True)
class Side:
    """`run(data)` does the work. If it returns a `partial`, it has only prepared, and that call is the work."""

    library: str
    run: Callable
    most_rows: float = inf


@dataclass(frozen=True)
class Job:
    data: Callable
    judge: Callable
    sides: dict[str, Side]
    sizes: tuple[int, ...]
    growth: float
    slow_from: float


def job(name, data, judge, ours, *peers, sizes=USUAL, growth=1, slow_from=inf):
    """`data(rows)` goes to each side, whose result `judge(data, result)` scores. The job needs time ∝ rows^growth.

    From `slow_from` rows it takes about a minute or more, and so runs after all others.
    """
    sides = {side.library: side for side in (Side(MERCER, ours), *peers)}
    _JOBS[name] = Job(data, judge, sides, sizes, growth, slow_from)


def job_modules():
    return [module.name for module in pkgutil.iter_modules(jobs.__path__, f"{jobs.__name__}.")]


@cache
def all_jobs():
    for module in job_modules():
        import_module(module)
    return _JOBS


def find_rows(patterns):
    """The (name, rows) that match any `NAME@ROWS`. Either half may be left out, or hold wildcards."""
    halves = [pattern.partition("@")[::2] for pattern in patterns or [""]]
    return [
        (name, rows)
        for name, found in all_jobs().items()
        for rows in found.sizes
        if any(fnmatch(name, names or "*") and fnmatch(str(rows), sizes or "*") for names, sizes in halves)
    ]


def prepare(name, library, rows):
    """The work of one side, and what scores its result."""
    found, prepares = all_jobs()[name], _warm_up(name, library)
    data, run = found.data(rows), found.sides[library].run
    return run(data) if prepares else partial(run, data), partial(found.judge, data)


@cache
def _warm_up(name, library):
    """Get a side's imports and compilation done, at the smallest size. Says whether it only prepares its work."""
    found = all_jobs()[name]
    result = found.sides[library].run(found.data(found.sizes[0]))
    if prepares := isinstance(result, partial):
        result()
    return prepares
