"""Let Ctrl-C through a long call to LAPACK."""

from collections.abc import Callable
from functools import partial
from typing import Any

from mercer.engine.threads import aside
from mercer.inputs import Array

_BRIEF = 1e9  # rows · columns², which takes a few tenths of a second


def interruptibly(decompose: Callable[..., Any], matrix: Array, **options: Any) -> Any:
    """`decompose` must release the GIL, as those of `numpy.linalg` do and SciPy's `eigh` does not."""
    work = partial(decompose, matrix, **options)
    return aside(work) if matrix.size * min(matrix.shape) > _BRIEF else work()
