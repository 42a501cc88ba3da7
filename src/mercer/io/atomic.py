"""Write a file so that it is either complete or untouched."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory


@contextmanager
def atomic_path(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path beside `path`, which replaces `path` if the block succeeds.

    It lies in a folder of its own, so that it can have the final name (which gzip records) and
    ordinary permissions.
    """
    path = Path(path)
    if path.exists() and not path.is_file():
        # A device or a pipe, such as /dev/null, is written to and never replaced.
        yield path
        return
    target = path.resolve()  # A link keeps pointing at the new file.
    try:
        folder = TemporaryDirectory(prefix=".mercer-", dir=target.parent)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(path)) from None
    with folder:
        temporary = Path(folder.name, path.name)
        yield temporary
        temporary.replace(target)
