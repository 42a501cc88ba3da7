"""What a fit of a function to rows starts from."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from mercer.inputs import Schema
from mercer.kernels import Kernel
from mercer.models.observations import Merged
from mercer.models.trend import Trend, covariates
from mercer.solvers.base import Solver
from mercer.solvers.posterior import Posterior
from mercer.solvers.sites import Sites


@dataclass(frozen=True)
class Problem:
    merged: Merged
    schema: Schema
    trend: Any
    solver: Solver | None
    seed: int

    def sites(self) -> tuple[Trend, Sites]:
        merged = self.merged
        trend, columns = Trend.fitted(self.trend, self.schema, merged.X, merged.y)
        return trend, Sites(merged.X, columns, merged.y.shape[1], merged.share, merged.known)

    def solve(self, sites: Sites, kernel: Kernel, noise: float) -> Posterior:
        return Posterior.steadily(sites, kernel.bind(self.schema, sites.X), noise, self.solver, self.seed)

    @cached_property
    def default_columns(self) -> list[int]:
        """Those that vary, and that the trend does not name."""
        X, taken = self.merged.X, covariates(self.trend, self.schema)
        return [at for at in range(X.shape[1]) if at not in taken and (X[:, at] != X[0, at]).any()]
