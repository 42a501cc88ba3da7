"""Refuse work that cannot fit, before it allocates."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache

import psutil

_limit: ContextVar[float | None] = ContextVar("memory limit", default=None)


@cache
def total_memory() -> int:
    return psutil.virtual_memory().total


def require_memory(size: float, what: str, remedy: str) -> None:
    if size > 0.8 * total_memory():
        raise MemoryError(
            f"{what} needs {size / 1e9:,.1f} GB, and this machine has {total_memory() / 1e9:.1f} GB. {remedy}"
        )


def cache_budget() -> float:
    """The bytes that one fit may spend on keeping what it could compute again."""
    return min((_limit.get() or total_memory()) / 6, 2.7e9)


@contextmanager
def limited_to(size: float | None) -> Iterator[None]:
    """Budget as if the machine had this many bytes, for a task that shares it with others."""
    token = _limit.set(size)
    try:
        yield
    finally:
        _limit.reset(token)
