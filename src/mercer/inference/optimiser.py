"""The one optimiser: Fisher scoring in a trust region, within bounds, corrected by secants."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise, starmap
from typing import Generic, Protocol, TypeVar

import numpy as np

from mercer.engine.progress import tick
from mercer.inputs import Array

_FIRST_RADIUS, _LARGEST_RADIUS, _SMALLEST_RADIUS = 1.5, 4.0, 1e-6
_SECANT_REACH = 1.0
_MOST_STEPS = 100


class Point(Protocol):
    """An objective at one place. Derivatives are asked for only where a step is accepted."""

    theta: Array
    value: float

    def derivatives(self) -> tuple[Array, Array]:
        """The gradient, and a positive semidefinite stand-in for the Hessian."""


At = TypeVar("At", bound=Point)


@dataclass(frozen=True)
class Minimum(Generic[At]):
    point: At
    curvature: Array
    converged: bool


def minimise(
    objective: Callable[[Array], At | None],
    point: At,
    bounds: tuple[Array, Array],
    tolerance: float,
    rival: float = np.inf,
    linear: Array | bool = False,
    patience: float = np.inf,
) -> Minimum[At]:
    """Descend from `point` until a step promises less than `tolerance`, or `rival` is out of reach or has held out for
    `patience` steps.

    The objective gives `None` where it cannot be computed, and the search backs away. Coordinates marked `linear` are
    logarithms of what the objective is nearly quadratic in, and steps are modelled on that.
    """
    radius = _FIRST_RADIUS
    visited: list[tuple[Array, Array]] = []
    gradient, curvature = point.derivatives()
    for attempt in range(_MOST_STEPS):
        tick()
        theta = point.theta
        model = _with_secants(curvature, [*visited[-6:], (theta, gradient)], linear)
        box = np.clip(bounds[0] - theta, -radius, 0.0), np.clip(bounds[1] - theta, 0.0, radius)
        step = _step(gradient, model, *(np.where(linear, np.expm1(side), side) for side in box))
        promise = -step @ (gradient + model @ step / 2)
        step = np.log1p(step, out=step, where=linear)
        length = np.abs(step).max(initial=0.0)
        # Far from its start a parameter barely matters, so a real wish to return promises little at first.
        returning = (step * theta < 0) & (np.abs(step) > 1) & (gradient**2 > 4 * curvature.diagonal())
        hopeless = attempt > 0 and length < 0.9 * radius and point.value - 4 * promise > rival
        if (promise < tolerance and not returning.any()) or hopeless or radius < _SMALLEST_RADIUS:
            return Minimum(point, curvature, True)
        trial = objective(theta + step)
        gain = -np.inf if trial is None else point.value - trial.value
        if attempt + 1 >= patience and point.value - 2 * max(gain, 0.0) > rival:
            return Minimum(point, curvature, True)
        if gain < 0.25 * promise:
            radius = length * (0.5 if gain > -promise else 0.25)
        elif gain > 0.6 * promise:
            radius = min(max(radius, 2 * length), _LARGEST_RADIUS)
        if trial is not None and gain > 0:
            if promise < 10 * tolerance and abs(gain - promise) < 0.2 * promise and length < 0.5:
                return Minimum(trial, curvature, True)  # the model is so good that little can be left
            visited.append((theta, gradient))
            point = trial
            gradient, curvature = point.derivatives()
    return Minimum(point, curvature, False)


def _with_secants(curvature: Array, path: list[tuple[Array, Array]], linear: Array | bool) -> Array:
    """BFGS updates from the recent steps nearby, since expected curvature is wrong for a model that is wrong."""

    def as_modelled(theta: Array, gradient: Array) -> tuple[Array, Array]:
        offset = theta - path[-1][0]
        return np.where(linear, np.expm1(offset), offset), np.where(linear, gradient / np.exp(offset), gradient)

    model = curvature
    for (start, before), (end, after) in pairwise(starmap(as_modelled, path)):
        step, change = end - start, after - before
        image = model @ step
        expected, seen = step @ image, step @ change
        # A small noise may change manyfold to no effect, so there it is the change in the objective that counts.
        distance = np.where(linear, np.minimum(np.abs(start), start**2 * curvature.diagonal() / 10), np.abs(start))
        if expected <= 0 or distance.max() > _SECANT_REACH:
            continue
        if seen < 0.2 * expected:  # Powell's damping keeps the model positive definite
            change = image + (change - image) * 0.8 * expected / (expected - seen)
        model = model + np.outer(change, change) / (step @ change) - np.outer(image, image) / expected
    return model


def _step(gradient: Array, model: Array, lower: Array, upper: Array) -> Array:
    """The least of the quadratic model over a box, by active sets."""
    # The damping picks the shortest among steps that are equally good.
    model = model + np.diag(1e-9 * np.abs(model.diagonal()) + 1e-5 * np.abs(gradient) + 1e-12)
    step, free = np.zeros(len(gradient)), np.ones(len(gradient), bool)
    for _ in range(4 * len(step)):
        move = np.zeros(len(step))
        move[free] = np.linalg.solve(model[np.ix_(free, free)], -(gradient + model @ step)[free])
        room = np.where(move > 0, upper, lower) - step
        fractions = np.divide(room, move, out=np.full(len(step), np.inf), where=move != 0)
        blocked = int(np.argmin(fractions))
        step += min(fractions[blocked], 1.0) * move
        if fractions[blocked] < 1:
            free[blocked] = False
            continue
        pull = np.where(free, 0.0, (gradient + model @ step) * np.sign(2 * step - lower - upper))
        if pull.max() <= 0:
            break
        free[np.argmax(pull)] = True
    return step
