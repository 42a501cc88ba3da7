"""Products with a stationary kernel by FFT, for points on a regular grid that may have gaps."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import fft

from mercer.engine.convolution import Convolution
from mercer.inputs import Array

_MOST_CELLS_PER_POINT = 12
_MOST_ROUNDING = 2e-3  # of a step: coordinates written with few digits still count as a grid


@dataclass(frozen=True)
class Lattice:
    corner: Array
    steps: Array
    shape: tuple[int, ...]
    rounding: float

    @classmethod
    def through(cls, points: Array) -> Self | None:
        """The grid that holds all the points, if one does without being mostly empty."""
        steps, shape, rounding = [], [], 1e-9
        for column in points.T:
            levels = np.unique(column)
            gaps = np.diff(levels)
            index = np.append(0, np.cumsum(np.rint(gaps / gaps.min(initial=np.inf))))
            steps.append((levels[-1] - levels[0]) / index[-1] if len(gaps) else 1.0)
            shape.append(index[-1] + 1)
            rounding = max(rounding, np.abs((levels - levels[0]) / steps[-1] - index).max())
            if rounding > _MOST_ROUNDING or np.prod(shape) > _MOST_CELLS_PER_POINT * len(points):
                return None
        return cls(points.min(axis=0), np.array(steps), tuple(map(int, shape)), 2 * rounding)

    def cells(self, points: Array) -> Array:
        """Each point's place in the flattened grid, or -1 if it is not on a node."""
        position = (points - self.corner) / self.steps
        nearest = np.rint(position)
        on_node = ((np.abs(position - nearest) <= self.rounding) & (nearest >= 0) & (nearest < self.shape)).all(axis=1)
        index = np.where(on_node[:, None], nearest, 0).astype(np.intp)
        return np.where(on_node, np.ravel_multi_index(tuple(index.T), self.shape), -1)

    def convolution(self, kernel: Callable[[Array], Array]) -> Convolution:
        """The product with a kernel, given as a function of differences."""
        periods = tuple(fft.next_fast_len(2 * size - 1, real=True) for size in self.shape)
        axes = [np.fft.fftfreq(period, 1 / period) * step for period, step in zip(periods, self.steps, strict=True)]
        differences = np.stack(np.meshgrid(*axes, indexing="ij", copy=False), axis=-1)
        values = kernel(differences.reshape(-1, len(periods))).reshape(periods)
        return Convolution(fft.rfftn(values).real.copy(), periods)
