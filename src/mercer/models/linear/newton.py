"""Newton's method for the few parameters of a linear model."""

from collections.abc import Callable

import numpy as np

from mercer.inputs import Array, warn

_MOST_STEPS = 200
_MOST_HALVINGS = 60


def maximize(
    objective: Callable[[Array], float], derivatives: Callable[[Array], tuple[Array, Array]], start: Array
) -> Array:
    """The peak of a log likelihood. `derivatives` gives its gradient and its information (minus the Hessian)."""
    point, value = start, objective(start)
    for _ in range(_MOST_STEPS):
        gradient, information = derivatives(point)
        root = inverse_root(information)
        step = root @ (gradient @ root)
        promised = gradient @ step
        for _ in range(_MOST_HALVINGS):
            with np.errstate(all="ignore"):
                reached = objective(point + step)
            # The last step gains less than rounding can show, yet doubles the correct digits.
            if reached >= value - 1e-13 * abs(value):
                break
            step /= 2
        else:
            return point
        if promised < 1e-13 or reached <= value:
            return point + step
        point, value = point + step, reached
    warn(f"The fit did not converge in {_MOST_STEPS} steps. Check that the model suits the data.")
    return point


def inverse_root(information: Array) -> Array:
    """L with L Lᵀ = information⁻¹. Flat and upturned directions are made to curve, so a step goes uphill."""
    scale = np.sqrt(np.maximum(np.abs(information.diagonal()), 1e-300))[:, None]
    curvatures, axes = np.linalg.eigh(information / scale / scale.T)
    return axes / scale / np.sqrt(np.maximum(np.abs(curvatures), 1e-15))
