"""As much of CuPy as the back end uses, on NumPy. Like CuPy, it refuses to mix the card's arrays with the host's."""

from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np
import scipy.linalg


def on_card(function):
    def call(*arguments, **options):
        result = function(*_opened(arguments), **{name: _opened(one) for name, one in options.items()})
        return CardArray(result) if isinstance(result, np.ndarray | np.generic) else result

    return call


def _opened(value):
    if isinstance(value, np.ndarray):
        raise TypeError("An array of the host's was used on the card.")
    if isinstance(value, list | tuple):
        return type(value)(map(_opened, value))
    return value.held if isinstance(value, CardArray) else value


class CardArray(np.lib.mixins.NDArrayOperatorsMixin):
    def __init__(self, held):
        self.held = held

    def __array__(self, *_, **__):
        raise TypeError("An array of the card's was used on the host.")

    def __array_ufunc__(self, ufunc, method, *arguments, **options):
        return on_card(getattr(ufunc, method))(*arguments, **options)

    def __array_function__(self, function, _, arguments, options):
        return getattr(CuPy(), function.__name__)(*arguments, **options)

    def __getattr__(self, name):
        if name.startswith("__"):
            raise AttributeError(name)
        found = on_card(getattr)(self, name)
        return on_card(found) if callable(found) else found

    def __getitem__(self, key):
        return on_card(self.held.__getitem__)(key)

    def __setitem__(self, key, value):
        on_card(self.held.__setitem__)(key, value)

    def __len__(self):
        return len(self.held)


class CuPy:
    linalg = SimpleNamespace(cholesky=on_card(np.linalg.cholesky))
    cuda = SimpleNamespace(
        Stream=SimpleNamespace(null=nullcontext()), runtime=SimpleNamespace(memGetInfo=lambda: (10**9, 10**9))
    )

    def asarray(self, array, *arguments, **options):
        return CardArray(
            np.asarray(array.held if isinstance(array, CardArray) else array.copy(), *arguments, **options)
        )

    def asnumpy(self, array):
        return array.held.copy()

    def __getattr__(self, name):
        found = getattr(np, name)
        return on_card(found) if callable(found) else found


MODULES = {
    "cupy": CuPy(),
    "cupyx": SimpleNamespace(errstate=lambda **_: nullcontext()),
    "cupyx.scipy.linalg": SimpleNamespace(solve_triangular=on_card(scipy.linalg.solve_triangular)),
}
