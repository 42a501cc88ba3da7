"""Write a file so that it is either complete or untouched."""

import os
import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces `path` if the block succeeds.

    The temporary name has the same suffix, for writers that choose a format by it.
    """
    path = Path(path)
    if path.exists() and not path.is_file():
        # A device or a pipe, such as /dev/null, is written to and never replaced.
        yield path
        return
    target = path.resolve()  # A link keeps pointing at the new file.
    temporary = target.with_name(f".mercer-{secrets.token_hex(8)}{path.suffix}")
    try:
        temporary.touch(exist_ok=False)  # Unlike `tempfile`, this takes its permissions from the umask.
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    try:
        yield temporary
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
