"""Standard errors of learned parameters, from the information at the optimum."""

from collections import Counter
from typing import Any

import numpy as np

from mercer.inference.coordinates import Coordinates
from mercer.inputs import Array

_STEP = 1e-4
_LOOSEST = 10.0  # the sd of a logarithm beyond which the data says nothing


def standard_errors(coordinates: Coordinates, theta: Array, information: Array) -> dict[str, Any]:
    """Each parameter's standard error in the data's units, by name.

    One that the data does not determine has an infinite error. One at a bound has NaN, and is held there.
    """
    lower, upper = coordinates.bounds
    inside = (theta > lower + 1e-6) & (theta < upper - 1e-6)
    precisions, axes = np.linalg.eigh(np.nan_to_num(information)[np.ix_(inside, inside)])
    root = np.zeros((len(theta), len(precisions)))
    root[inside] = axes / np.sqrt(np.maximum(precisions, 1e-9))
    labels = [free.name or free.label.removeprefix("the ") for free, _ in coordinates.parameters]
    seen: Counter[str] = Counter()
    found = {}
    for label, (free, span) in zip(labels, coordinates.parameters, strict=True):
        at, steps = theta[span], _STEP * np.eye(free.size)
        slopes = np.array([free.value(at + step) - free.value(at - step) for step in steps]) / (2 * _STEP)
        value, error = free.value(at), np.linalg.norm(np.tensordot(root[span].T, slopes, 1), axis=0)
        size = np.sqrt(np.outer(np.diag(value), np.diag(value))) if np.ndim(value) == 2 else value
        error = np.where(error > _LOOSEST * size, np.inf, np.where(error > 0, error, np.nan))
        seen[label] += 1
        found[label + f" {seen[label]}" * (labels.count(label) > 1)] = error if error.ndim else float(error)
    return found
