"""A kernel as Markov processes along one column plus finitely many features, and how its parameters move them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from typing import TypeAlias

import numpy as np

from mercer.inputs import Array
from mercer.kernels import Cosine, Kernel
from mercer.kernels.given import Learn
from mercer.kernels.leaf import Leaf
from mercer.solvers.dynamics import Process

FeatureMap: TypeAlias = Callable[[Array], Array]


class NotMarkov(ValueError):
    """The kernel has no such form. The message says why."""


@dataclass(frozen=True)
class MarkovForm:
    processes: list[Process]
    column: int
    """Which one is time."""
    maps: list[FeatureMap]
    samples: list[Array]
    """Each map's features at some fixed points, by which it is recognised."""

    @classmethod
    def of(cls, kernel: Kernel) -> "MarkovForm":
        terms = kernel.terms()
        if terms is None:
            raise NotMarkov("it is not a sum of such terms")
        if not kernel.takes_any_row:
            raise NotMarkov("it has a feature map of your own")
        width = 1 + max(max(leaf.positions) for leaf in kernel.leaves())
        probes = np.outer([0.0, np.exp(1), -np.pi], np.sqrt(2 + np.arange(width)))
        processes, columns, maps, samples = [], [], [], []
        for term in terms:
            try:
                features = term.features(probes) if term.features else np.ones((len(probes), 1))
            except ValueError:
                raise NotMarkov("it has a term that takes only some points") from None
            if term.features and not term.radials:
                maps.append(term.features)
                samples.append(features)
                continue
            radial, *others = term.radials
            frequency = 0.0
            if term.features and (features.shape[1] > 1 or (features != features[0]).any()):
                frequency = _cosine_frequency(kernel, term.features, probes, radial.positions[0])
            if others or np.isnan(frequency):
                raise NotMarkov(f"it multiplies {type(radial).__name__} by something other than a constant or a Cosine")
            shapes = [value for name, value in radial.asked.items() if name not in ("variance", "lengthscale")]
            if not radial.markov_order or any(value is None or isinstance(value, Learn) for value in shapes):
                raise NotMarkov(f"its {type(radial).__name__} is not fixed at one of those smoothnesses")
            columns += [int(position) for position in radial.positions]
            rate = np.sqrt(2 * radial.markov_order - 1) * radial.whitening[0, 0]
            variance = radial.variance * features[0] @ features[0]
            processes.append(Process(radial.markov_order, float(rate), float(variance), frequency))
        if len(set(columns)) > 1:
            raise NotMarkov(f"its Matérn terms act on {len(set(columns))} columns")
        return cls(processes, min(columns, default=0), maps, samples)

    @property
    def width(self) -> int:
        """The number of features."""
        return sum(sample.shape[1] for sample in self.samples)

    def features(self, X: Array) -> Array:
        return np.hstack([np.empty((len(X), 0)), *(features(X) for features in self.maps)])

    def features_within(self, whole: "MarkovForm", X: Array) -> Array:
        """The features of a sum that this is a part of, with zeros for those of its other parts."""
        blocks, left = [np.zeros((len(X), sample.shape[1])) for sample in whole.samples], dict(enumerate(whole.samples))
        for features, sample in zip(self.maps, self.samples, strict=True):
            at = next(at for at, candidate in left.items() if np.array_equal(candidate, sample))
            blocks[at] = features(X)
            del left[at]
        return np.hstack([np.empty((len(X), 0)), *blocks])

    @property
    def logs(self) -> Array:
        """Each process's log variance, log rate and log frequency, or 0 if it has none."""
        return np.log([(one.variance, one.rate, one.frequency or 1.0) for one in self.processes]).ravel()


def _cosine_frequency(kernel: Kernel, features: FeatureMap, probes: Array, column: int) -> float:
    """The frequency of the kernel's `Cosine` whose cosine and sine in time these features are, or else NaN."""
    found, least = np.nan, 1e-6
    for leaf in kernel.leaves() if features(probes).shape[1] == 2 else ():
        if isinstance(leaf, Cosine) and list(leaf.positions) == [column]:
            frequency = 2 * np.pi / float(np.ravel(leaf.period)[0])
            waves = features(probes / frequency)
            expected = np.cos(probes[:, column, None] - probes[:, column]) * (size := waves[0] @ waves[0])
            if (error := np.abs(waves @ waves.T - expected).max()) < least * size:
                found, least = frequency, error / size
    return found


@dataclass(frozen=True)
class Coordinate:
    """What one coordinate of a kernel's pullback does to its form."""

    moved: Callable[[float], MarkovForm]
    """The form after a step in it."""
    slopes: Array
    """The derivatives of the form's `logs`."""
    feature_slopes: FeatureMap | None


def coordinates(kernel: Kernel, form: MarkovForm, ends: Array) -> Iterator[Coordinate]:
    """By differences, so that any sums and products work. `ends` are points that span the data."""
    for leaf in kernel.leaves():
        for name, how in leaf.learned.items():
            for direction in np.eye(np.size(getattr(leaf, name))) if how == "each" else [1.0]:
                moved = partial(_moved, kernel, leaf, name, direction)
                # Logs of variances and rates are linear in the logs of parameters, so any step is exact.
                slopes = (moved(0.25).logs - form.logs) / 0.25
                yield Coordinate(moved, slopes, _feature_slopes(form, moved, ends) if form.maps else None)


def _moved(kernel: Kernel, leaf: Leaf, name: str, direction: Array | float, step: float) -> MarkovForm:
    changed = leaf.having(**{name: getattr(leaf, name) * np.exp(step * direction)})
    return MarkovForm.of(kernel.map_leaves(lambda other: changed if other is leaf else other))


def _feature_slopes(form: MarkovForm, moved: Callable[[float], MarkovForm], ends: Array) -> FeatureMap | None:
    def difference(step: float) -> FeatureMap:
        # A series of features may gain or lose a negligible term on one side, which is then left out.
        sides = [(side, at) if (side := moved(at)).width == form.width else (form, 0.0) for at in (step, -step)]
        (above, high), (below, low) = sides
        return lambda X: (above.features(X) - below.features(X)) / (high - low)

    # A period moves the features as many times faster as there are cycles, and needs that much shorter a step.
    speed = np.abs(difference(1e-9)(ends)).max() / (np.abs(form.features(ends)).max() or 1.0)
    return difference(1e-4 / max(speed, 1.0)) if speed else None
