"""Results on standard output, and notices and errors as plain lines on standard error."""

import io
import json
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn

import typer

import mercer
from mercer.engine.backend import MissingBackend

# Typer itself exits with 2 on wrong usage, and with 130 on Ctrl-C.
BAD_INPUT, FILE_ERROR, TOO_LARGE, NOT_INSTALLED = 1, 3, 4, 5
_EXTRAS = {"pyarrow": "parquet", "rasterio": "maps", "shapefile": "maps", "shapely": "maps"}


def print_result(text: str, facts: dict[str, Any], as_json: bool) -> None:
    """The text for a reader, or the facts for a script."""
    if as_json:
        # JSON has no NaN or infinity, so they become null on the way through.
        plain = json.loads(json.dumps(facts, default=lambda array: array.tolist()), parse_constant=lambda _: None)
        text = json.dumps(plain, indent=2)
    print(text, flush=True)


def tell(message: object) -> None:
    print(message, file=sys.stderr)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Show warnings without their source lines, and the user's errors without a traceback."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # On Windows, a pipe's own encoding has no λ or σ.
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
        except ModuleNotFoundError as error:
            extra = _EXTRAS.get(str(error.name).partition(".")[0])
            _fail(
                f"This needs {error.name}. Install Mercer with its [{extra}] extra." if extra else error, NOT_INSTALLED
            )
        except MissingBackend as error:
            _fail(re.sub(r'backend="(\w+)"', r"--backend \1", str(error)), NOT_INSTALLED)
        except (ValueError, TypeError) as error:
            _fail(error, BAD_INPUT)


def _fail(message: object, code: int) -> NoReturn:
    tell(f"Error: {message}")
    raise typer.Exit(code)
