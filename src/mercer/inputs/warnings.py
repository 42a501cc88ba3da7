"""Warnings that point at the user's own line."""

import contextlib
import warnings
from collections.abc import Iterator
from contextvars import ContextVar
from pathlib import Path
from sys import _getframe


class MercerWarning(UserWarning):
    """A result was returned, but the user should know something about it."""


_quiet = ContextVar("quiet", default=False)


@contextlib.contextmanager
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
    # A context manager that decorates one of our functions puts a frame of contextlib's among ours.
    ours, frame, level = (str(Path(__file__).parents[1]), contextlib.__file__), _getframe(), 1
    while frame.f_back and frame.f_code.co_filename.startswith(ours):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, MercerWarning, stacklevel=level)
