"""The exact solver for series: C = R + Φ Φᵀ, where a Kalman filter handles R and Φ holds any features.

With M = I + Φᵀ R⁻¹ Φ, Woodbury's identity gives C⁻¹ = R⁻¹ − R⁻¹ Φ M⁻¹ Φᵀ R⁻¹.
"""

from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from mercer.engine.memory import require_memory
from mercer.engine.threads import spans, thread_map
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.linalg.cholesky import Cholesky
from mercer.solvers.base import Factor, Plan, Prediction, Solver
from mercer.solvers.dynamics import Dynamics
from mercer.solvers.markov_form import Coordinate, MarkovForm, NotMarkov, coordinates
from mercer.solvers.sites import Sites
from mercer.solvers.smoother import Smoother

_MOST_FEATURES = 200
_SITES_PER_ROW = 16  # that cost what one row of a Vecchia approximation does
_STEP = 1e-3  # in a logarithm, for the information
_POINTS_AT_ONCE = 2**24  # counting each once per column


@dataclass(frozen=True)
class StateSpace(Solver):
    """Exact, in time and memory linear in the rows, for sums of Matérn kernels with nu 0.5, 1.5 or 2.5 on one column.

    The times may be uneven, unsorted or repeated. The sum may also hold terms with up to 200 features in all, on any
    columns, such as `Constant`, `Linear`, `Polynomial` and `Periodic`.
    """

    exact: ClassVar[bool] = True

    @staticmethod
    def suits(kernel: Kernel) -> bool:
        """Whether this solver can take a bound kernel."""
        try:
            return _form(kernel).width <= _MOST_FEATURES
        except ValueError:
            return False

    def plan(self, sites: Sites, kernel: Kernel, noise: float, seed: int, budget: int | None = None) -> Plan:
        times = sites.X[:, _form(kernel).column]
        order: Array | slice = slice(None) if (times[1:] >= times[:-1]).all() else np.argsort(times, kind="stable")
        if budget is not None and len(sites) > 2 * _SITES_PER_ROW * budget:
            rows = _stretches(len(sites), _SITES_PER_ROW * budget)
            rows = rows if isinstance(order, slice) else order[rows]
            sites, times, order = sites.subset(rows), times[rows], slice(None)
        padded = np.concatenate([[-np.inf], times[order], [np.inf]])
        return partial(StateSpaceFactor, Series(sites, order, sites.subset(order), padded))

    def describe(self) -> str:
        return "state space (Kalman smoother)"


def _form(kernel: Kernel) -> MarkovForm:
    try:
        form = MarkovForm.of(kernel)
        if not form.processes:
            raise NotMarkov("it has no Matérn term")
    except NotMarkov as reason:
        raise ValueError(
            "The state-space solver needs a sum of Matérn kernels with nu 0.5, 1.5 or 2.5 on one column, perhaps plus "
            f'Constant, Linear, Polynomial or Periodic terms. This kernel does not suit: {reason}. Use solver="auto".'
        ) from None
    return form


def _stretches(total: int, count: int) -> Array:
    """About `count` rows in runs, which show the short scales, spread evenly, which shows the long ones."""
    runs = max(int(np.sqrt(count) / 4), 1)
    length = count // runs
    return (np.linspace(0, total - length, runs).astype(np.intp)[:, None] + np.arange(length)).ravel()


@dataclass(frozen=True)
class Series:
    """What a plan fixes: the sites, and their order in time."""

    sites: Sites
    order: Array | slice
    ordered: Sites
    times: Array
    """Sorted, between −∞ and ∞."""

    def columns(self, form: MarkovForm, rows: slice) -> Array:
        """The sites' columns, then the features."""
        columns = self.ordered.columns[rows]
        return np.hstack([columns, form.features(self.ordered.X[rows])]) if form.maps else columns

    def restored(self, values: Array) -> Array:
        """Values in order of time, put back in the sites' order."""
        restored = np.empty(values.shape)
        restored[self.order] = values
        return restored


class StateSpaceFactor(Factor):
    def __init__(self, series: Series, kernel: Kernel, noise: float) -> None:
        self.series, self.sites, self.kernel, self.noise = series, series.sites, kernel, noise
        self._form = form = _form(kernel)
        columns = partial(series.columns, form)
        self._smoother = Smoother(Dynamics(form.processes), series.times, series.ordered.noise(noise), columns)
        self.log_determinant, gram = self._smoother.summary()
        own = self.sites.columns.shape[1]
        inner = Cholesky(gram[own:, own:] + np.eye(form.width))
        self._root = inner.inverse_root
        """Times its transpose, M⁻¹."""
        self._coefficients = inner.solve(gram[own:, :own])
        """The posterior mean of the features' coefficients, for each of the sites' columns."""
        self.log_determinant += inner.log_determinant
        self.gram = gram[:own, :own] - gram[:own, own:] @ self._coefficients

    def _features(self, rows: slice) -> Array:
        return self._form.features(self.series.ordered.X[rows])

    def _less_features(self, mixing: Array) -> Array:
        """Mixes the smoother's columns into V − Φ β, for the coefficients β, so that R⁻¹ times it is C⁻¹ V."""
        return np.vstack([mixing, -self._coefficients @ mixing])

    @property
    def _spread(self) -> Array:
        """Mixes the smoother's columns into Φ M^(−1/2)."""
        return np.vstack([np.zeros((self.sites.columns.shape[1], self._form.width)), self._root])

    def solve(self, vectors: Array) -> Array:
        ordered, count = vectors[self.series.order], vectors.shape[1]
        smoother = self._smoother.of(lambda rows: np.hstack([ordered[rows], self._features(rows)]))
        coefficients = self._root @ (self._root.T @ smoother.summary()[1][count:, :count])
        solved = np.empty(vectors.shape)
        for stretch in smoother.backward(np.vstack([np.eye(count), -coefficients])):
            solved[stretch.rows] = stretch.solved
        return self.series.restored(solved)

    def precision_diagonal(self) -> Array:
        diagonal = np.empty(len(self.sites))
        for stretch in self._smoother.backward(self._spread):
            diagonal[stretch.rows] = stretch.precisions - np.einsum("ij,ij->i", stretch.solved, stretch.solved)
        return self.series.restored(diagonal)

    @cached_property
    def _coordinates(self) -> list[Coordinate]:
        X = self.series.ordered.X
        return list(coordinates(self.kernel, self._form, X[np.linspace(0, len(X) - 1, 16).astype(np.intp)]))

    def gradient(self, mixing: Array) -> Array:
        """For fixed coefficients β, this is a problem in R alone, with the columns [V − Φβ, √t Φ M^(−1/2)]."""
        targets, gradient = self.sites.target_count, np.zeros(len(self._coordinates) + 1)
        extended = np.hstack([self._less_features(mixing), np.sqrt(targets) * self._spread])
        by_logs = np.zeros(len(self._form.logs))
        for stretch in self._smoother.backward(extended):
            sites, solved = self.series.ordered.subset(stretch.rows), stretch.solved
            by_logs += self._smoother.pullback(stretch, targets)
            slope = sites.noise_slope(self.noise)
            gradient[-1] += targets * slope @ stretch.precisions - np.sum(slope @ solved**2)
            for at, coordinate in enumerate(self._coordinates):
                if coordinate.feature_slopes:
                    moments = coordinate.feature_slopes(sites.X).T @ solved
                    gradient[at] += 2 * np.vdot(moments, extended[len(mixing) :])
        gradient[:-1] += [coordinate.slopes @ by_logs for coordinate in self._coordinates]
        return gradient

    def information(self, mixing: Array) -> Array:
        """That of the innovations, from how their values and variances move, plus that of the features."""
        ordered, count = self.series.ordered, len(self._coordinates)
        require_memory(40 * (count + 2) * len(ordered), f"Learning {count + 1} parameters", "Fix some of them.")
        weights, residual = self._less_features(mixing[:, :1]), np.empty((len(ordered), 1))
        for rows in spans(len(ordered), 2**14):
            residual[rows] = self._smoother.columns(rows) @ weights
        moving = [at for at, coordinate in enumerate(self._coordinates) if coordinate.slopes.any()]
        models = [(self._coordinates[at].moved(_STEP), self._smoother.noise) for at in moving]
        models += [(self._form, ordered.noise(self.noise * np.exp(_STEP))), (self._form, self._smoother.noise)]
        innovations, variances = np.empty((2, len(models), len(ordered)))

        def run(at: int) -> None:
            form, noise = models[at]
            for stretch in Smoother(Dynamics(form.processes), self.series.times, noise, residual.__getitem__).forward():
                innovations[at, stretch.rows] = stretch.innovations[:, 0]
                variances[at, stretch.rows] = stretch.variances

        thread_map(run, range(len(models)))
        information = self._feature_information()
        for rows in spans(len(ordered), 2**14):
            shifts = (innovations[:-1, rows] - innovations[-1, rows]) / np.sqrt(variances[-1, rows])
            growths = np.log(variances[:-1, rows] / variances[-1, rows])
            information[np.ix_(*[[*moving, count]] * 2)] += (shifts @ shifts.T + growths @ growths.T / 2) / _STEP**2
        return information

    def _feature_information(self) -> Array:
        """½ trace(C⁻¹ ∂C C⁻¹ ∂C), where ∂C = ∂Φ Φᵀ + Φ ∂Φᵀ."""
        information, width = np.zeros((len(self._coordinates) + 1,) * 2), self._form.width
        slopes = {at: one.feature_slopes for at, one in enumerate(self._coordinates) if one.feature_slopes}
        if slopes:
            X, maps = self.series.ordered.X, [self._form.features, *slopes.values()]
            gram = self._smoother.of(lambda rows: np.hstack([features(X[rows]) for features in maps])).summary()[1]
            whitened = self._root.T @ gram[:width]
            # Φᵀ C⁻¹ = M⁻¹ Φᵀ R⁻¹ spares these blocks a subtraction.
            own, *mixed = np.hsplit(self._root @ whitened, len(maps))
            among = (gram - whitened.T @ whitened)[width:, width:].reshape(len(slopes), width, len(slopes), width)
            traces = np.einsum("aij,bji->ab", np.array(mixed), np.array(mixed)) + np.einsum("aibj,ji->ab", among, own)
            information[np.ix_(list(slopes), list(slopes))] = (traces + traces.T) / 2
        return information

    def _part(self, part: Kernel) -> MarkovForm:
        return self._form if part is self.kernel else MarkovForm.of(part)

    def _krige(self, X: Array, part: MarkovForm) -> tuple[Prediction, Array]:
        """The prediction, with the variance under R alone, and a root of the covariance that the features add."""
        kriged, own = self._smoother.predict(X[:, self._form.column], part.processes), self.sites.columns.shape[1]
        missed = part.features_within(self._form, X) - kriged.columns[:, own:]
        return Prediction(kriged.columns[:, :own] + missed @ self._coefficients, kriged.variance), missed @ self._root

    def predict(self, X: Array, part: Kernel) -> Prediction:
        form, columns, variance = self._part(part), np.empty((len(X), self.sites.columns.shape[1])), np.empty(len(X))
        for rows in spans(len(X), _POINTS_AT_ONCE // (columns.shape[1] + self._form.width)):
            kriged, root = self._krige(X[rows], form)
            columns[rows], variance[rows] = kriged.columns, kriged.variance + np.einsum("ij,ij->i", root, root)
        return Prediction(columns, variance)

    def covariance(self, X: Array, part: Kernel) -> Array:
        form = self._part(part)
        root = self._krige(X, form)[1]
        return self._smoother.covariance(X[:, self._form.column], form.processes) + root @ root.T

    def deviations(self, X: Array, part: Kernel, count: int, rng: np.random.Generator) -> Array:
        form = self._part(part)
        deviations = self._smoother.deviations(X[:, self._form.column], form.processes, count, rng)
        if self._form.maps:
            deviations += self._krige(X, form)[1] @ rng.standard_normal((self._form.width, count))
        return deviations
