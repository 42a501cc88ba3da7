"""Declare cases, and find them."""

import pkgutil
from fnmatch import fnmatch
from functools import partial
from importlib import import_module

from benchmarks import cases

_CASES = {}


def case(name, *args, **kwargs):
    """Register a generator of rows, to be called with these arguments. Stack it for variants."""

    def register(rows):
        _CASES[name] = partial(rows, *args, **kwargs)
        return rows

    return register


def find_cases(patterns):
    """The cases whose names contain any of the shell-style patterns, or all of them if there is none."""
    for module in pkgutil.iter_modules(cases.__path__):
        import_module(f"{cases.__name__}.{module.name}")
    return {
        name: rows
        for name, rows in sorted(_CASES.items())
        if any(fnmatch(name, f"*{pattern}*") for pattern in patterns or [""])
    }
