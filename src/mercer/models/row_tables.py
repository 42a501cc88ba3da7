"""A partition's rows as one array, which a cluster can shuffle, and the sites that they make."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mercer.inputs import Array, as_points, as_row_values, as_targets
from mercer.kernels import Kernel
from mercer.models.observations import Merged, Observations
from mercer.models.trend import Trend
from mercer.solvers.sites import Sites


@dataclass(frozen=True)
class Reader:
    """Does on a worker what was done for the sample."""

    trend: Trend
    kernel: Kernel
    merging: float | None
    jitter: float
    targets: list[int] | None = None
    """Those that sites get. By default, all."""

    def table(self, X: Any, y: Any, sample_weight: Any = None, noise: Any = None, exposure: None = None) -> Array:
        """Each row is a weight, a noise, the point, and the targets."""
        points = as_points(X, self.trend.schema)[0]
        self.kernel.check_rows(points, self.trend.schema)
        weights = as_row_values(1.0 if sample_weight is None else sample_weight, len(points), "sample_weight")
        known = as_row_values(0.0 if noise is None else noise, len(points), "noise")
        return np.column_stack([weights, known, points, as_targets(y, len(points))])

    def points(self, table: Array) -> Array:
        return table[:, 2 : 2 + self.trend.schema.width]

    def merged(self, table: Array) -> Merged:
        targets = table[:, 2 + self.trend.schema.width :]
        return Merged(Observations(self.points(table), targets, table[:, 0], table[:, 1]), self.merging)

    def sites(self, merged: Merged) -> Sites:
        residuals = merged.y - self.trend.at(merged.X, np.zeros(self.trend.start.shape))
        residuals = residuals[:, self.targets or slice(None)]
        columns = np.hstack([residuals, self.trend.basis(merged.X)])
        return Sites(merged.X, columns, residuals.shape[1], merged.share, merged.known, self.jitter)
