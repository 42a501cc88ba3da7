"""What the support vector machines share: solving their duals, and keeping and evaluating the functions."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from mercer.engine.evaluator import Evaluator
from mercer.engine.memory import require_memory
from mercer.engine.progress import progress
from mercer.engine.threads import own_threads, spans
from mercer.inputs import Array, Schema, as_points, as_seed, warn
from mercer.kernels import Kernel, Linear
from mercer.kernels.base import read_points
from mercer.models.base import Estimator, as_solver, forget_fit, remember_columns, require_fitted, reusing
from mercer.models.summary import Facts, counted, fixed_values, kernel_lines, summarize
from mercer.models.svm.examples import Examples
from mercer.solvers import Dense, LowRank, Solver
from mercer.solvers.dual import Dual, Solution
from mercer.solvers.machines import Machines
from mercer.spaces.functions import Expansion

_VALUES_AT_ONCE = 1 << 22
_FEW_POINTS, _FEW_PAIRS = 300, 2_000_000  # below both, prediction compiles nothing
_FEW_ROWS = 4  # and nor does it for so few, which do not repay laying out the points for a compiled loop


@dataclass(frozen=True)
class SupportGroup:
    """Some points, and their weights in each of the machines that use them."""

    points: Array
    weights: Array
    machines: Array


class SupportVectorMachine(Estimator, ABC):
    kernel: Kernel | None
    tol: float
    cache_size: float
    solver: Any
    random_state: Any

    def _begin(self, X: Any) -> tuple[Array, Schema]:
        forget_fit(self)
        require_number("tol", self.tol)
        require_number("cache_size", self.cache_size, least=0)
        return read_points(X, self.kernel)

    @contextmanager
    def _fitting(self, X: Array, schema: Schema, labels: Array, weights: Array) -> Iterator[tuple[Examples, Machines]]:
        solver = as_solver(self.solver, schema)
        seed = int(np.random.default_rng(as_seed(self.random_state)).integers(2**31))
        budget = 2**20 * self.cache_size
        with progress(f"Fitting {type(self).__name__}"), own_threads(), reusing(schema, solver, budget):
            examples = Examples.of(X, schema, labels, weights, self.kernel, seed)
            self.kernel_ = examples.kernel
            yield examples, Machines(examples.kernel, examples.X, solver, self.tol, budget, seed)
        # Only the objects that prediction needs are kept.
        remember_columns(self, schema.holding(np.vstack([self._support_points, *(one.points for one in self.parts_)])))
        self._bound_kernel  # noqa: B018  (now, so that predicting leaves the model as it is)

    def _keep(
        self,
        examples: Examples,
        duals: Sequence[Dual],
        solutions: Sequence[Solution],
        groups: Array,
        scale: float = 1.0,
    ) -> None:
        """Record the solutions, in targets `scale` times as large. Examples of one group share their machines."""
        depth = sum(map(len, duals)) // len(examples)
        beta, slacks = np.zeros((2, depth, len(examples)))
        machines, filled = np.zeros(beta.shape, np.intp), np.zeros(len(examples), np.intp)
        for at, (dual, solution) in enumerate(zip(duals, solutions, strict=True)):
            cells = filled[dual.rows], dual.rows
            beta[cells], slacks[cells], machines[cells] = scale * solution.beta, dual.slacks(solution.errors), at
            filled[dual.rows] += 1

        projections = {at: solution.projection for at, solution in enumerate(solutions) if solution.projection}
        parts = [
            SupportGroup(one.centres, scale * one.weights[:, None], np.array([at])) for at, one in projections.items()
        ]
        exact = np.where(np.isin(machines, list(projections)), 0.0, beta)
        used = np.flatnonzero(exact.any(axis=0))
        for members in (used[groups[used] == group] for group in np.unique(groups[used])):
            parts.append(SupportGroup(examples.X[members], exact[:, members].T.copy(), machines[:, members[0]].copy()))
        self.parts_ = tuple(parts)

        support = np.flatnonzero(np.count_nonzero(beta, axis=0)[examples.places])
        support = support[np.argsort(groups[examples.places[support]], kind="stable")]
        places = examples.places[support]
        self.support_, self._support_points = examples.rows[support], examples.X[places]
        self.n_support_ = np.bincount(groups[places], minlength=groups.max() + 1)
        self.dual_coef_ = beta[:, places] * examples.shares[support]
        self.intercept_ = scale * np.array([solution.intercept for solution in solutions])
        self.slacks_ = np.zeros((depth, examples.row_count))
        self.slacks_[:, examples.rows] = scale * slacks[:, examples.places]
        self.slacks_ = self.slacks_[0] if len(duals) == 1 else self.slacks_
        self.duality_gap_ = max(solution.gap / (solution.objective or 1.0) for solution in solutions)
        self.n_iter_ = np.array([solution.steps for solution in solutions])
        self.unexplained_ = max((one.unexplained for one in projections.values()), default=0.0)
        rank = max((len(one.centres) for one in projections.values()), default=None)
        self.solver_: Solver = Dense() if rank is None else LowRank(rank=max(rank, 1))
        if not all(solution.converged for solution in solutions):
            warn(
                f"{type(self).__name__} stopped short of its tolerance, with a duality gap of {self.duality_gap_:.2g} "
                "times the objective. The problem is badly conditioned: rescale the columns, or lower C."
            )

    @property
    def support_vectors_(self) -> Any:
        require_fitted(self)
        return self.schema_.shown(self._support_points)

    @property
    def coef_(self) -> Array:
        """Under `Linear`, each machine's slope in each column."""
        if not isinstance(kernel := self._bound_kernel, Linear):
            raise AttributeError("Only the kernel Linear() has coef_. For others, use function_.gradient(points).")
        width = self.schema_.width
        values = _sums(kernel, self.parts_, len(self.intercept_), np.eye(width + 1, width))
        return (values[:-1] - values[-1]).T

    @property
    def function_(self) -> Expansion:
        """f + b. With more than two classes it has a column for each pair."""
        kernel, single = self._bound_kernel, len(self.intercept_) == 1
        points = np.concatenate([self._support_points[:0], *(part.points for part in self.parts_)])
        require_memory(8 * len(points) * len(self.intercept_), "function_", "Use decision_function, which needs less.")
        weights, start = np.zeros((len(points), len(self.intercept_))), 0
        for part in self.parts_:
            weights[start : (start := start + len(part.points)), part.machines] = part.weights
        parts, intercepts = self.parts_, self.intercept_
        return Expansion(
            kernel,
            self.schema_,
            points,
            weights[:, 0] if single else weights,
            lambda X: np.full(len(X), intercepts[0]) if single else np.tile(intercepts, (len(X), 1)),
            lambda X: _sums(kernel, parts, len(intercepts), X),
        )

    @cached_property
    def _bound_kernel(self) -> Kernel:
        require_fitted(self)
        return self.kernel_.bind(self.schema_, self._support_points)

    def _evaluate(self, X: Any, finish: Callable[[Array], Array] = lambda values: values[:, 0]) -> Array:
        """`finish` of every machine's f + b, for as many rows at a time as memory likes."""
        kernel, count = self._bound_kernel, len(self.intercept_)
        X = as_points(X, self.schema_, type(self).__name__)[0]
        with progress("Predicting") as tick, own_threads():
            results = []
            for rows in spans(len(X), min(_VALUES_AT_ONCE // count + 1, 1 << 16)) or [slice(0)]:
                results.append(finish(_sums(kernel, self.parts_, count, X[rows]) + self.intercept_))
                tick()
        return np.concatenate(results)

    def summary(self) -> str:
        """The kernel, the settings, and how well the problem was solved."""
        require_fitted(self)
        method = "the exact dual, by working sets"
        if not self.solver_.exact:
            method = (
                f"approximate, on {self.solver_.rank:,} low-rank features, "  # type: ignore[attr-defined]
                f"which leave out {100 * self.unexplained_:.2g} % of the kernel's variance"
            )
        facts: Facts = {
            "Kernel": kernel_lines(self.kernel_),
            "Fixed": ", ".join(fixed_values(self.kernel, None)),
            **self._settings(),
            "Support vectors": f"{len(self.support_):,}",
            "Solver": method,
            "Duality gap": f"{self.duality_gap_:.2g} of the objective",
        }
        return summarize(self, type(self).__name__, counted(self.slacks_.shape[-1], "row"), facts)

    @abstractmethod
    def _settings(self) -> dict[str, str]:
        """This machine's own lines of the summary."""


def _sums(kernel: Kernel, parts: Sequence[SupportGroup], count: int, X: Array) -> Array:
    """Each machine's f. A point that several machines share meets each row once."""
    size = sum(len(part.points) for part in parts)
    evaluator = Evaluator(kernel, (size <= _FEW_POINTS or len(X) <= _FEW_ROWS) and size * len(X) <= _FEW_PAIRS)
    points, sums = kernel.embed(X), np.zeros((count, len(X)))
    for part in parts:
        sums[part.machines] += evaluator.product(points, kernel.embed(part.points), part.weights).T
    return sums.T


def require_number(name: str, value: Any, least: float | None = None) -> float:
    """A finite number that is positive, or else at least `least`."""
    if not isinstance(value, Real) or not np.isfinite(number := float(value)) or number < 0 or number == 0 != least:
        raise ValueError(
            f"{name} must be a finite number {'above 0' if least is None else 'from 0 up'}, not {value!r}."
        )
    return number
