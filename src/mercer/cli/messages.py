"""Notices and errors, each as one plain line on standard error."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NoReturn

import typer

import mercer

# Typer itself exits with 2 on wrong usage, and with 130 on Ctrl-C.
BAD_INPUT, FILE_ERROR, TOO_LARGE = 1, 3, 4


def tell(message: object) -> None:
    print(message, file=sys.stderr)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Show warnings without their source lines, and the user's errors without a traceback."""
    with warnings.catch_warnings():
        warnings.simplefilter("default", mercer.MercerWarning)
        warnings.showwarning = lambda message, *_, **__: tell(f"Note: {message}")
        try:
            yield
        except BrokenPipeError:
            raise  # The reader, such as `head`, has had enough. Typer leaves quietly.
        except OSError as error:
            _fail(f"{error.filename}: {error.strerror}." if error.filename else error, FILE_ERROR)
        except MemoryError as error:
            _fail(str(error) or "There is not enough memory.", TOO_LARGE)
        except (ValueError, TypeError) as error:
            _fail(error, BAD_INPUT)


def _fail(message: object, code: int) -> NoReturn:
    tell(f"Error: {message}")
    raise typer.Exit(code)
