"""Newton's method for the few parameters of a linear model."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from scipy.linalg import lapack

from mercer.inputs import Array, warn

# A log likelihood, and a function that goes on to its gradient and information (minus the Hessian).
Evaluation: TypeAlias = tuple[float, Callable[[], tuple[Array, Array]]]

_MOST_STEPS = 200
_MOST_HALVINGS = 60


def maximize(evaluate: Callable[[Array], Evaluation], point: Array) -> tuple[Array, Evaluation]:
    """The peak of a log likelihood, climbing from `point`, and the evaluation there."""
    here = evaluate(point)
    for _ in range(_MOST_STEPS):
        value, (gradient, information) = here[0], here[1]()
        root = inverse_root(information)
        step = root @ (gradient @ root)
        promised = gradient @ step
        for _ in range(_MOST_HALVINGS):
            with np.errstate(all="ignore"):
                there = evaluate(point + step)
            # The last step gains less than rounding can show, yet doubles the correct digits.
            if there[0] >= value - 1e-13 * abs(value):
                break
            step /= 2
        else:
            return point, here
        point, here = point + step, there
        if promised < 1e-11 or here[0] <= value:
            return point, here
    warn(f"The fit did not converge in {_MOST_STEPS} steps. Check that the model suits the data.")
    return point, here


def inverse_root(information: Array) -> Array:
    """L with L Lᵀ = information⁻¹. Flat and upturned directions are made to curve, so a step goes uphill."""
    triangle, failed = lapack.dpotrf(information)
    if not failed:
        return lapack.dtrtri(triangle)[0]
    scale = np.sqrt(np.maximum(np.abs(information.diagonal()), 1e-300))[:, None]
    curvatures, axes = np.linalg.eigh(information / scale / scale.T)
    return axes / scale / np.sqrt(np.maximum(np.abs(curvatures), 1e-15))
