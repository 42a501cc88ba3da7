"""Universal kriging on any solver: what a fit has to keep, and the predictions that follow from it."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Self

import numpy as np

from mercer.engine.memory import require_memory
from mercer.engine.progress import tick
from mercer.inputs import Array, warn
from mercer.kernels import Kernel
from mercer.kernels.draws import Draws, prior_draws
from mercer.solvers import auto
from mercer.solvers.base import Factor, Prediction, Solver
from mercer.solvers.checks import TOLERANCE, Check, check
from mercer.solvers.dense import Dense
from mercer.solvers.products import Expansion
from mercer.solvers.refinement import Refinement, Sums
from mercer.solvers.sites import Sites, distinct_rows, with_jitter
from mercer.solvers.trend_fit import TrendFit
from mercer.solvers.vecchia import LowRank, Vecchia
from mercer.solvers.vecchia_factor import Digest

_MOST_DENSE_DRAWS, _MOST_MEASURED_DRAWS = 4000, 1000


@dataclass(frozen=True)
class Solution:
    """The mean is F β + Σⱼ k(x, xⱼ) αⱼ. Arrays have a column, or an entry, for each target."""

    weights: Array
    coefficients: Array
    coefficient_root: Array
    """Times its transpose, the covariance of β."""
    squares: Array
    log_determinant: float
    sds: Array
    """The typical sd of a site given the others."""
    method: str = ""
    """The product that made the weights exact. With none, means come from the factor."""
    iterations: int = 0
    error: float = 0.0
    """Of the mean, in predictive sds."""
    check: Check = field(default_factory=Check)
    digest: Digest | None = None


class Posterior:
    """The process given the data. All but the solution is rebuilt on demand, so that only that need be saved."""

    solution: Solution
    _digest: Digest | None = None

    def __init__(self, sites: Sites, kernel: Kernel, noise: float, solver: Solver, seed: int) -> None:
        self.sites, self.kernel, self.noise, self.solver, self._seed = sites, kernel, noise, solver, seed
        self._expansions: dict[str, Expansion] = {}

    @classmethod
    def solve(cls, sites: Sites, kernel: Kernel, noise: float, solver: Solver | None, seed: int, sds: bool) -> Self:
        """Condition on the sites, choosing the solver if there is none. `sds` says whether variances will matter."""
        tick("factorising")
        self = cls(sites, kernel, noise, solver or auto.for_prediction(sites, kernel, noise, seed, sds), seed)
        self.solution = self._solve(sds)
        unrefined = solver is None and not self.solver.refines
        if self.solution.error > TOLERANCE and unrefined and isinstance(self.solver, LowRank):
            self.solver = replace(self.solver, exact_mean=True)
            self.solution = self._solve(sds)
        if sds or not self.solution.method:
            self.solution = replace(self.solution, digest=Digest.of(self._factor))
        if self.solution.error > TOLERANCE and (solver is None or solver.refines):
            warn(
                f"The exact mean was out of reach, and the one given is about {self.solution.error:.2g} predictive sds "
                "from it. To close the gap, pass solver=solvers.Vecchia(neighbors=60, rank=2000), allow more noise, "
                "or use fewer rows."
            )
        if self.solution.check.sd_error > TOLERANCE and solver is None:
            warn(
                f"The sds are only good to about {self.solution.check.sd_error:.0%}. To sharpen them, pass "
                "solver=solvers.Vecchia(rank=2000, prediction_neighbors=200), or solvers.Dense() if memory allows."
            )
        return self

    @classmethod
    def steadily(cls, sites: Sites, kernel: Kernel, noise: float, solver: Solver | None, seed: int) -> Self:
        """`solve`, with more jitter if need be: parameters learned from exact data lie at the edge of what works."""
        return with_jitter(
            lambda jitter: cls.solve(replace(sites, jitter=jitter), kernel, noise, solver, seed, sds=True),
            [sites.jitter * times for times in (1, 10, 1e2, 1e4, 1e6)],
        )

    def restored(self, solution: Solution) -> Self:
        self.solution, self._digest = solution, solution.digest
        return self

    def scaled(self, kernel: Kernel, noise: float, times: float) -> "Posterior":
        """For a kernel and noise that are so many times these, which leaves the mean as it is."""
        solution, freedom = self.solution, len(self.sites) - self.sites.trend.shape[1]
        solution = replace(
            solution,
            weights=solution.weights / times,
            coefficient_root=solution.coefficient_root * np.sqrt(times),
            squares=solution.squares / times,
            log_determinant=solution.log_determinant + freedom * np.log(times),
            digest=solution.digest and solution.digest.scaled(times),
        )
        return Posterior(self.sites, kernel, noise, self.solver, self._seed).restored(solution)

    def _solve(self, with_sds: bool) -> Solution:
        factor, fit = self._factor, self._fit
        spread = np.sqrt(np.mean(self.sites.targets**2, axis=0))
        # Without noise a predictive sd can be far below anything that matters, and below what products resolve.
        sds = np.sqrt(np.exp(factor.log_determinant / len(self.sites)) * fit.squares / max(fit.freedom, 1))
        sds = np.maximum(sds, 1e-3 * spread) + 1e-300
        shared = fit.root, fit.squares, fit.log_determinant, sds
        if not self.solver.refines:
            weights = factor.solve(self.sites.columns @ fit.residuals)
            checked = Check() if self.solver.exact else check(factor, fit, self._seed, True, with_sds)
            return Solution(weights, fit.coefficients, *shared, error=checked.mean_error, check=checked)
        self._sums = Sums(self.kernel, self.sites.X, sds, self._seed)
        refinement = Refinement(factor, fit, self._sums, self._seed)
        best = refinement.run()
        if not best.method or best.error > TOLERANCE:
            checked = check(factor, fit, self._seed, True, with_sds)
            if not best.method or checked.mean_error < best.error:
                return Solution(
                    refinement.start.weights, fit.coefficients, *shared, error=checked.mean_error, check=checked
                )
        checked = check(factor, fit, self._seed, False, True, form=refinement.quadratic_form) if with_sds else Check()
        squares = np.maximum(np.einsum("ij,ij->j", self.sites.targets, best.weights), 0.0)
        facts = fit.log_determinant, sds, best.method, best.iterations, best.error, checked
        return Solution(best.weights, best.coefficients, fit.root, squares, *facts)

    @cached_property
    def _factor(self) -> Factor:
        return self.solver.plan(self.sites, self.kernel, self.noise, self._seed)(self.kernel, self.noise)

    @cached_property
    def _light_factor(self) -> Factor:
        """One that need only predict."""
        return self._digest.predictor(self.sites, self.kernel, self.noise, self._seed) if self._digest else self._factor

    @cached_property
    def _fit(self) -> TrendFit:
        return TrendFit.of(self._light_factor)

    @cached_property
    def _predictor(self) -> Factor:
        return self._light_factor.richer(self.solution.check.richness)

    @cached_property
    def _sums(self) -> Sums:
        return Sums(self.kernel, self.sites.X, self.solution.sds, self._seed)

    # In what follows, `part` is the kernel or one part of it, and `trend` holds the trend's columns at X.

    def mean(self, X: Array, part: Kernel) -> Array:
        """Σⱼ k(x, xⱼ) αⱼ."""
        solution = self.solution
        if not len(X):
            return np.empty((0, self.sites.target_count))
        if isinstance(self.solver, Dense):  # its factor is costly to use, and for a loaded model to rebuild
            return part.gram(X, self.sites.X) @ solution.weights
        if not solution.method:
            return self._predictor.mean(X, part, self._fit.residuals)
        key = "" if part is self.kernel else repr(part)
        if key not in self._expansions:
            sums = Sums(part, self.sites.X, solution.sds, self._seed) if key else self._sums
            self._expansions[key] = sums.expansion(solution.weights)
        return self._expansions[key](X)

    def moments(self, X: Array, part: Kernel, trend: Array) -> tuple[Array, Array]:
        """The mean as above, and the variance, which includes that of the trend."""
        mean, prediction = self.given_trend(X, part)
        return mean, prediction.variance + np.sum(self._loadings(prediction.columns, trend) ** 2, axis=1)

    def given_trend(self, X: Array, part: Kernel) -> tuple[Array, Prediction]:
        """The mean, and the factor's prediction with its variance corrected."""
        if not len(X):
            return self.mean(X, part), Prediction(np.empty((0, self.sites.columns.shape[1])), np.empty(0))
        prediction = self._predictor.predict(X, part)
        mean = self.mean(X, part) if self.solution.method else prediction.columns @ self._fit.residuals
        return mean, replace(prediction, variance=self._corrected(prediction.variance, self._predictor, X, part))

    def _corrected(self, variance: Array, factor: Factor, X: Array, part: Kernel) -> Array:
        """An exact factor needs no prior variance to go by, which on a mesh is as dear as the posterior one."""
        if self.solver.exact:
            return np.maximum(variance, 0.0)
        return self.solution.check.corrected(variance, factor, X, part)

    def _loadings(self, columns: Array, trend: Array) -> Array:
        """How predictions move with the errors of β."""
        return (trend - columns[:, self.sites.target_count :]) @ self.solution.coefficient_root

    def covariance(self, X: Array, part: Kernel, trend: Array, variance: Array) -> Array:
        """The joint covariance, scaled to have each column of `variance` on its diagonal: (points, points, columns)."""
        size = 8 * len(X) ** 2 * (3 + 2 * variance.shape[1])
        require_memory(size, f"The covariance of {len(X):,} points", "Ask for sds or for draws instead.")
        if not len(X):
            return np.empty((0, *variance.shape))
        distinct, places = distinct_rows(X)
        loadings = self._loadings(self._predictor.predict(X[distinct], part).columns, trend[distinct])
        plain = self._predictor.covariance(X[distinct], part) + loadings @ loadings.T
        return with_variances(plain, variance[distinct])[np.ix_(places, places)]

    def deviations(
        self, X: Array, part: Kernel, trend: Array, count: int, rng: np.random.Generator, variance: Array | None = None
    ) -> Array:
        """Independent draws with mean 0 and about those covariances, as (points, count).

        Their variances are those of `moments`, or else these, of which there is one or `count` for each point.
        """
        require_memory(24 * len(X) * count, f"Making {count:,} draws at {len(X):,} points", "Ask for fewer.")
        if not len(X):
            return np.empty((0, count))
        distinct, places = distinct_rows(X)
        X, trend, factor = X[distinct], trend[distinct], self._predictor
        if isinstance(self.solver, Dense) and len(X) > _MOST_DENSE_DRAWS:
            factor = Vecchia().plan(self.sites, self.kernel, self.noise, self._seed)(self.kernel, self.noise)
        # Joint draws from neighbours have slightly other variances than single predictions, known only at a price.
        measured = not self.solver.exact and len(X) <= _MOST_MEASURED_DRAWS
        if variance is None and not (measured or self.solution.check.extrapolation):
            draws, columns = factor.joint(X, part, count, rng)
            return _with_trend(draws, self._loadings(columns, trend), rng)[places]
        prediction = factor.predict(X, part)
        loadings = self._loadings(prediction.columns, trend)
        of_trend = np.sum(loadings**2, axis=1)
        if variance is None:
            wanted = (self._corrected(prediction.variance, factor, X, part) + of_trend)[:, None]
        else:
            wanted = variance[distinct]
        draws = _with_trend(factor.deviations(X, part, count, rng), loadings, rng)
        draws *= _ratio_root(
            wanted, (factor.covariance(X, part).diagonal() if measured else prediction.variance) + of_trend
        )
        return draws[places]

    def imagined(self, count: int, rng: np.random.Generator) -> tuple[Draws, "Posterior"]:
        """Draws of the prior as functions, and the fit to readings of them at the sites. By Matheron's rule, that
        fit's errors are deviations from this one's mean."""
        sites = self.sites
        require_memory(
            80 * count * len(sites), f"Conditioning {count:,} draws on {len(sites):,} rows", "Ask for fewer."
        )
        prior = prior_draws(self.kernel, sites.X, count, rng)
        noise = np.sqrt(sites.noise(self.noise))[:, None] * rng.standard_normal((len(sites), count))
        read = replace(sites, columns=np.hstack([prior(sites.X) + noise, sites.trend]), target_count=count)
        return prior, Posterior.solve(read, self.kernel, self.noise, self.solver, self._seed, sds=False)

    def expansion(self) -> tuple[Array, Array]:
        """The points and weights of the mean as a sum of kernels."""
        solution = self.solution
        own = None if solution.method or self.solver.exact else self._light_factor.expansion(self._fit.residuals)
        return own or (self.sites.X, solution.weights)

    def leave_one_out(self) -> tuple[Array, Array]:
        """Each site's error when predicted from the others, and the function's variance there given them."""
        sites, solution = self.sites, self.solution
        noise, plain = sites.noise(self.noise), self._factor.precision_diagonal()
        on_trend = self._factor.solve(sites.trend @ solution.coefficient_root) if sites.trend.size else sites.trend
        kept = 1 - np.sum(on_trend**2, axis=1) / plain
        total = solution.check.corrected_at_sites(1 / plain - noise, self._predictor) + noise
        # A site that alone decides a coefficient of the trend cannot be predicted.
        total = np.divide(total, kept, out=np.full(len(sites), np.nan), where=kept > 1e-10)
        return solution.weights * total[:, None], np.maximum(total - noise, 0.0)


def with_variances(covariance: Array, variances: Array) -> Array:
    """The same correlations with each column of `variances` on the diagonal: (rows, rows, columns)."""
    scales = _ratio_root(variances, covariance.diagonal())
    scaled = (covariance + covariance.T)[:, :, None] / 2 * (scales[:, None] * scales)
    scaled[np.diag_indices(len(variances))] = variances
    return scaled


def _with_trend(draws: Array, loadings: Array, rng: np.random.Generator) -> Array:
    if loadings.size:
        draws += loadings @ rng.standard_normal((loadings.shape[1], draws.shape[1]))
    return draws


def _ratio_root(wanted: Array, found: Array) -> Array:
    """√(wanted / found), kept from blowing up rounding errors where both are about 0."""
    floor = 1e-12 * found.max(initial=0.0) + 1e-300
    return np.sqrt(wanted / np.maximum(found[:, None], floor))
