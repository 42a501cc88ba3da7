"""Parameters as users write them: `Learn`, the check of a value, and the text that shows one."""

import zlib
from collections.abc import Sequence
from typing import Any

import numpy as np


class Learn:
    """Marks a parameter to be learned, with more to say than leaving it out does.

    Parameters
    ----------
    start : where the search begins, in the data's units. Its shape is the shape that is learned.
    bounds : `(lower, upper)`, in the data's units.
    prior : the value's log density, as a function or a SciPy distribution. The fit then finds the posterior mode.
    name : parameters of one name are one parameter.
    """

    def __init__(
        self,
        start: Any = None,
        *,
        bounds: Sequence[Any] | None = None,
        prior: Any = None,
        name: str | None = None,
    ) -> None:
        self.start, self.bounds, self.prior, self.name = start, bounds, prior, name
        if start is not None:
            check_positive(start, "The start of Learn", most_dimensions=2)
        if bounds is not None:
            pair = isinstance(bounds, Sequence | np.ndarray) and len(bounds) == 2
            if not pair or not np.all(np.less_equal(0, bounds[0]) & np.less(*bounds)):
                raise ValueError(f"The bounds of Learn must be (lower, upper) with 0 ≤ lower < upper, not {bounds}.")
            outside = start is not None and np.ndim(start) < 2 and np.any(np.clip(start, *bounds) != start)
            if outside:
                raise ValueError(f"The start of Learn, {start}, lies outside its bounds, {bounds}.")
        if prior is not None and not callable(getattr(prior, "logpdf", prior)):
            raise TypeError("The prior of Learn must be a log density, as a function or a SciPy distribution.")

    def __repr__(self) -> str:
        settings = [f"{key}={show(value)}" for key, value in vars(self).items() if value is not None]
        return f"Learn({', '.join(settings).removeprefix('start=')})"


def check_positive(value: Any, name: str, most_dimensions: int = 0) -> None:
    """Refuse anything but a positive number or, where allowed, a vector of them or a positive definite matrix."""
    shapes = (
        "a positive number",
        "positive numbers",
        "positive numbers or a symmetric positive definite matrix",
    )
    try:
        array = np.asarray(value)
    except ValueError:  # rows of unequal length
        array = np.asarray(None)
    valid = array.dtype.kind in "iuf" and array.ndim <= most_dimensions and array.size and np.isfinite(array).all()
    if valid and array.ndim == 2:
        valid = array.shape[0] == array.shape[1] and (np.diag(array) > 0).all()
        if valid:
            unit = array / np.sqrt(np.outer(np.diag(array), np.diag(array)))
            valid = np.allclose(unit, unit.T) and np.linalg.eigvalsh(unit)[0] > 0
    elif valid:
        valid = (array > 0).all()
    if not valid:
        raise ValueError(f"{name} must be {shapes[most_dimensions]}, not {value!r}.")


def show(value: Any, digits: int | None = None) -> str:
    """Python text for a value, exact unless `digits` is given. A large array shows only a fingerprint."""
    if isinstance(value, np.ndarray) and value.size > (400 if digits else 10_000):
        return f"<array of {' by '.join(map(str, value.shape))}, {zlib.crc32(np.ascontiguousarray(value).data):08x}>"
    if isinstance(value, list) and len(value) > 400 and digits:
        return f"<list of {len(value)}>"
    if getattr(value, "__qualname__", "").isidentifier():  # a name that stands for one function, unlike a lambda's
        return value.__qualname__
    if isinstance(value, np.ndarray | np.generic):
        value = value.tolist()
    if isinstance(value, list | tuple | range):
        return f"[{', '.join(show(item, digits) for item in value)}]"
    if isinstance(value, float) and digits:
        return repr(float(f"{value:.{digits}g}")).removesuffix(".0")
    return "1e999" if isinstance(value, float) and value == np.inf else repr(value)
