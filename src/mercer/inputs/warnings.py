"""Warnings that point at the user's own line."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from pathlib import Path
from sys import _getframe


class MercerWarning(UserWarning):
    """A result was returned, but the user should know something about it."""


_quiet = ContextVar("quiet", default=False)


@contextmanager
def quietly() -> Iterator[None]:
    """Drop our warnings, as for a trial fit. `warnings.catch_warnings` would drop those of other threads too."""
    token = _quiet.set(True)
    try:
        yield
    finally:
        _quiet.reset(token)


def warn(message: str) -> None:
    """Issue a `MercerWarning` that points at the user's own line."""
    if _quiet.get():
        return
    package, frame, level = str(Path(__file__).parents[1]), _getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(package):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MercerWarning, stacklevel=level)
