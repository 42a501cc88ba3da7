"""The exact solver for series: C = R + Φ Φᵀ, where a Kalman filter handles R and Φ holds any features.

With M = I + Φᵀ R⁻¹ Φ, Woodbury's identity gives C⁻¹ = R⁻¹ − R⁻¹ Φ M⁻¹ Φᵀ R⁻¹.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import ClassVar

import numpy as np

from mercer.engine.threads import spans
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.linalg.cholesky import Cholesky
from mercer.solvers.base import Factor, Plan, Prediction, Solver
from mercer.solvers.dynamics import Dynamics
from mercer.solvers.markov_form import Coordinate, MarkovForm, NotMarkov, coordinates
from mercer.solvers.sites import Sites
from mercer.solvers.smoother import Smoothed, Smoother

_MOST_FEATURES = 200
_SITES_PER_ROW = 8  # of a budget; they cost well under what a row of a Vecchia approximation does
_INFORMATION_RUNS, _INFORMATION_SITES, _LENGTHS_IN_A_RUN = 8, 2048, 10
_STEP = 1e-3  # in a logarithm, for the information
_POINTS_AT_ONCE = 2**24  # counting each once per column


@dataclass(frozen=True)
class StateSpace(Solver):
    """Exact, in time and memory linear in the rows, for sums of Matérn kernels with nu 0.5, 1.5 or 2.5 on one column.

    The times may be uneven, unsorted or repeated. Each Matérn may be multiplied by a `Cosine`, which makes a season
    that drifts. The sum may also hold terms with up to 200 features in all, on any columns, such as `Constant`,
    `Linear`, `Polynomial` and `Periodic`.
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
            count = _SITES_PER_ROW * budget
            rows = _runs(len(sites), count, int(np.sqrt(count) / 4) + 1).ravel()
            rows = rows if isinstance(order, slice) else order[rows]
            sites, times, order = sites.subset(rows), times[rows], slice(None)
        return partial(StateSpaceFactor, Series(sites, order, sites.subset(order), _padded(times[order])))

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


def _padded(times: Array) -> Array:
    return np.concatenate([[-np.inf], times, [np.inf]])


def _runs(total: int, count: int, runs: int) -> Array:
    """About `count` rows in runs, which show the short scales, spread evenly, which shows the long ones."""
    length = count // runs
    return np.linspace(0, total - length, runs).astype(np.intp)[:, None] + np.arange(length)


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

    def restored(self, pieces: Iterable[Array]) -> Array:
        """The pieces of a backward pass, joined in the sites' order."""
        values = np.concatenate(list(pieces)[::-1])
        if isinstance(self.order, slice):
            return values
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
        mixing = np.vstack([np.eye(count), -coefficients])
        return self.series.restored(smoother.backward(lambda stretch: stretch.solved, mixing))

    def precision_diagonal(self) -> Array:
        def diagonal(stretch: Smoothed) -> Array:
            return stretch.precisions - np.einsum("ij,ij->i", stretch.solved, stretch.solved)

        return self.series.restored(self._smoother.backward(diagonal, self._spread))

    @cached_property
    def _coordinates(self) -> list[Coordinate]:
        X = self.series.ordered.X
        return list(coordinates(self.kernel, self._form, X[np.linspace(0, len(X) - 1, 16).astype(np.intp)]))

    def gradient(self, mixing: Array, signs: Array | float = 1.0) -> Array:
        """For fixed coefficients β, this is a problem in R alone, with the columns [V − Φβ, √t Φ M^(−1/2)]."""
        targets, moving = self.sites.target_count, self._coordinates
        extended = np.hstack([self._less_features(mixing), np.sqrt(targets) * self._spread])
        signs = np.append(np.full(mixing.shape[1], signs), np.ones(self._form.width))
        on_features = signs * extended[len(mixing) :]

        def share(stretch: Smoothed) -> Array:
            sites, solved = self.series.ordered.subset(stretch.rows), stretch.solved
            by_logs, slope = self._smoother.pullback(stretch, targets, signs), sites.noise_slope(self.noise)
            gradient = [coordinate.slopes @ by_logs for coordinate in moving]
            for at, coordinate in enumerate(moving):
                if coordinate.feature_slopes:
                    gradient[at] += 2 * np.vdot(coordinate.feature_slopes(sites.X).T @ solved, on_features)
            return np.append(gradient, targets * (slope @ stretch.precisions) - slope @ solved**2 @ signs)

        return np.sum(list(self._smoother.backward(share, extended)), axis=0)

    def information(self, mixing: Array) -> Array:
        """That of the innovations, from how their values and variances move, plus that of the features."""
        sites, weights = self._typical_sites(), self._less_features(mixing[:, :1])
        times, noise = _padded(sites.X[:, self._form.column]), sites.noise(self.noise)

        def residual(rows: slice) -> Array:
            return np.hstack([sites.columns[rows], self._form.features(sites.X[rows])]) @ weights

        residuals = np.concatenate([residual(rows) for rows in spans(len(sites), 2**14)])

        def innovations(form: MarkovForm, noise: Array) -> Iterator[tuple[Array, Array]]:
            smoother = Smoother(Dynamics(form.processes), times, noise, residuals.__getitem__)
            return smoother.forward(lambda stretch: (stretch.innovations[:, 0], stretch.variances))

        moving = [at for at, coordinate in enumerate(self._coordinates) if coordinate.slopes.any()]
        passes = [innovations(self._coordinates[at].moved(_STEP), noise) for at in moving]
        passes += [innovations(self._form, sites.noise(self.noise * np.exp(_STEP))), innovations(self._form, noise)]
        information, places = self._feature_information(), np.ix_(*[[*moving, len(self._coordinates)]] * 2)
        for *moved, (values, variances) in zip(*passes, strict=True):
            shifts = np.array([other - values for other, _ in moved]) / np.sqrt(variances)
            growths = np.log(np.array([other for _, other in moved]) / variances)
            total = shifts @ shifts.T + growths @ growths.T / 2
            information[places] += total * len(self.sites) / (len(sites) * _STEP**2)
        return information

    def _typical_sites(self) -> Sites:
        """Runs of sites that stand for the rest, if each far outlasts the longest length scale; or else all sites."""
        ordered, count = self.series.ordered, _INFORMATION_SITES
        while 2 * count <= len(ordered):
            runs = _runs(len(ordered), count, _INFORMATION_RUNS)
            duration = np.median(np.diff(self.series.times[1 + runs[:, [0, -1]]]))
            if all(process.rate * duration > _LENGTHS_IN_A_RUN for process in self._form.processes):
                return ordered.subset(runs.ravel())
            count *= 4
        return ordered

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
