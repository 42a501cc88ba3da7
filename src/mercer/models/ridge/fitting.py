"""From rows and settings to a kernel, and from that to the fit for a penalty or a norm."""

from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from mercer.engine.threads import own_threads
from mercer.inference import penalty, shape
from mercer.inference.learning import Learner
from mercer.inference.spread import doubt_kernel, from_spread
from mercer.inputs import Array, warn
from mercer.kernels import Kernel, Matern
from mercer.kernels.defaults import plain_kernel
from mercer.kernels.parameters import Clues
from mercer.models.partitions import Partitions
from mercer.models.problem import Problem
from mercer.models.whole import Census, Whole
from mercer.solvers import Dense, auto
from mercer.solvers.posterior import Posterior
from mercer.solvers.ridge_path import DualSpectrum, PathFit, Spectrum, decompose, feature_map
from mercer.solvers.ridge_solves import Validation, norms, one_target, solve
from mercer.solvers.sites import JITTERS, Sites, with_jitter

_PILOT_SITES = 1000


class Path(NamedTuple):
    """For each penalty, the fit's RKHS norm and its leave-one-out mean square error."""

    alphas: Array
    norms: Array
    errors: Array


@dataclass(frozen=True)
class Fitted:
    kernel: Kernel
    alphas: Array
    """One for each target."""
    reason: str
    """Where the penalty came from."""
    fit: PathFit | list[Posterior]
    """One posterior serves all targets, unless their penalties differ."""
    census: Census | None = None


class Fitting:
    def __init__(self, problem: Problem) -> None:
        self._problem = problem
        self.trend, self.sites = problem.sites()

    @cached_property
    def _importance(self) -> Array:
        """One over each target's variance, so that targets in different units count alike. A flat one has 0."""
        variances = np.mean(self.sites.targets**2, axis=0)
        return np.divide(1, variances, out=np.zeros(len(variances)), where=variances > 0)

    def run(
        self, kernel: Kernel | None, alphas: Array | None, bound: float | None, partitions: Partitions | None
    ) -> Fitted:
        """With `partitions`, these sites are only a sample of the rows."""
        kernel, likely = self._learned(kernel, None if alphas is None else float(np.median(alphas)))
        spectrum = decompose(self.sites, kernel, self._problem.solver, self._wants_dual(kernel, alphas, bound))
        interpolates, reason = alphas is not None and not alphas.any(), "given"
        if bound is not None:
            reason = f"the least that keeps the norm within {bound:.4g}"
            if spectrum is None:
                posteriors = [self._bounded(one, kernel, bound) for one in self._by_target()]
                return Fitted(kernel, np.array([one.noise for one in posteriors]), reason, posteriors)
            alphas = penalty.bounded_on_path(spectrum, bound)
        elif alphas is None:
            count = self.sites.target_count
            alphas = penalty.best_on_path(spectrum) if spectrum else np.full(count, self._validated(kernel, likely))
            reason = "by exact leave-one-out" if spectrum else "by likelihood and approximate leave-one-out"
        if partitions:
            return self._on_all_rows(partitions, kernel, alphas, reason)
        if spectrum and self._may_fit_by_path:
            return Fitted(kernel, alphas, reason, self._by_path(spectrum, kernel, alphas, interpolates))
        return Fitted(kernel, alphas, reason, self._by_solves(kernel, alphas))

    @property
    def _may_fit_by_path(self) -> bool:
        """Any other solver that is named must give the fit itself, though a decomposition may tune its penalty."""
        return isinstance(self._problem.solver, Dense | None)

    def _wants_dual(self, kernel: Kernel, alphas: Array | None, bound: float | None) -> bool:
        """Whether to decompose the kernel matrix. One penalty that can be factorised is quicker to solve for."""
        if alphas is None:
            return bound is None or self._may_fit_by_path
        singular = alphas.min() * self.sites.share.min() < self._jitters(kernel)[1]
        return self._may_fit_by_path and bool(singular or np.ptp(alphas) > 0)

    def _by_path(self, spectrum: Spectrum, kernel: Kernel, alphas: Array, interpolates: bool) -> PathFit:
        sites, fit = self.sites, spectrum.fit(alphas)
        if interpolates and not feature_map(kernel):
            fitted = fit.sums(kernel, sites.X, sites.X) + sites.trend @ fit.coefficients
            self._doubt_interpolation(sites.targets - fitted)
        return fit

    def _by_solves(self, kernel: Kernel, alphas: Array) -> list[Posterior]:
        groups = self._by_target() if np.ptp(alphas) else [self.sites]
        posteriors = [self._solve(group, kernel, float(alpha)) for group, alpha in zip(groups, alphas, strict=False)]
        if not alphas.any():
            self._doubt_interpolation(posteriors[0].sites.jitter * posteriors[0].solution.weights)
        return posteriors

    @own_threads()
    def _on_all_rows(self, partitions: Partitions, kernel: Kernel, alphas: Array, reason: str) -> Fitted:
        problem = self._problem
        sample, least = replace(self.sites, jitter=self._jitters(kernel)[1]), float(alphas.min())
        solver = problem.solver or auto.for_prediction(sample, kernel, least, problem.seed)
        pilot = Posterior(sample, kernel, least, solver, problem.seed)
        whole = Whole(partitions, self.trend, 1.0, problem.solver, pilot, problem.seed)
        if np.ptp(alphas):
            each = enumerate(alphas.tolist())
            posteriors = [whole.posterior(one_target(sample, at), kernel, alpha, [at]) for at, alpha in each]
        else:
            posteriors = [whole.posterior(sample, kernel, least)]
        return Fitted(kernel, alphas, reason, posteriors, whole.census(posteriors[0], np.ones(len(alphas))))

    def path(self, kernel: Kernel, alphas: Array | None, near: float) -> Path:
        """By default the whole path or, where each penalty takes a solve, a few around `near`."""
        sites, solver, seed = self.sites, self._problem.solver, self._problem.seed
        if spectrum := decompose(sites, kernel, solver, dual_wanted=True):
            alphas = penalty.whole_path(spectrum) if alphas is None else alphas
            sizes = [spectrum.norms(np.array([alpha])) for alpha in alphas]
            return Path(alphas, np.array(sizes), spectrum.leave_one_out(alphas))
        jitter = self._jitters(kernel)[1]
        alphas = max(near, 1e3 * jitter) * np.logspace(-1, 3, 9) if alphas is None else alphas
        validation = Validation(replace(sites, jitter=jitter), kernel, float(np.median(alphas)), solver, seed)
        sizes = [norms(self._solve(sites, kernel, float(alpha))) for alpha in alphas]
        return Path(alphas, np.array(sizes), np.array([validation.squares(alpha).sum(axis=0) for alpha in alphas]))

    @own_threads()
    def _learned(self, kernel: Kernel | None, alpha: float | None) -> tuple[Kernel, float | None]:
        """The bound kernel with nothing left out, and the likeliest penalty if that was learned on the way."""
        X, schema = self.sites.X, self._problem.schema
        if kernel is not None:
            bound, free = kernel.bind(schema, X).guess(Clues(X, self.sites.targets[:, 0]), None)
            if not free:
                doubt_kernel(bound, X)
                return bound, None
        if len(X) < 3 or not self._importance.any():
            return from_spread(kernel or plain_kernel(schema, Matern()), schema, X), None
        varying = self._problem.default_columns

        def learn(jitter: float) -> tuple[Kernel, float]:
            learner = self._learner(jitter)
            return shape.learn_shape(learner, kernel, alpha) if kernel else shape.grow_shape(learner, varying, alpha)

        learned, likely = with_jitter(learn, list(JITTERS))
        doubt_kernel(learned, X)
        return learned.bind(schema, X), likely

    def _learner(self, jitter: float) -> Learner:
        """For the targets that vary, each brought to variance 1."""
        problem, sites, varies = self._problem, self.sites, np.flatnonzero(self._importance)
        ratios, scatter = self._importance[varies], problem.merged.scatter()
        columns = np.hstack([sites.targets[:, varies] * np.sqrt(ratios), sites.trend])
        sites = replace(sites, columns=columns, target_count=len(varies), jitter=jitter)
        scatter = replace(scatter, squares=scatter.squares[:, varies] * ratios)
        return Learner(sites, scatter, problem.schema, 1.0, None, problem.solver, problem.seed, cautious=True)

    @own_threads()
    def _validated(self, kernel: Kernel, likely: float | None) -> float:
        if not self._importance.any():
            return 1.0
        start = likely or with_jitter(lambda jitter: shape.likely_penalty(self._learner(jitter), kernel), list(JITTERS))

        def validate(jitter: float) -> float:
            sites, problem = replace(self.sites, jitter=jitter), self._problem
            validation = Validation(sites, kernel, start, problem.solver, problem.seed)
            return penalty.best_near(start, validation, self._importance)

        return with_jitter(validate, self._jitters(kernel))

    def _bounded(self, sites: Sites, kernel: Kernel, bound: float) -> Posterior:
        solved = lru_cache(1)(lambda alpha: self._solve(sites, kernel, alpha))
        # A sample that carries the weight of all the sites has much the same path, except at its rough end.
        sample = sites.sample(_PILOT_SITES, self._problem.seed)
        pilot: Spectrum = DualSpectrum(replace(sample, share=sample.share * len(sample) / len(sites)), kernel)
        start = max(penalty.bounded_on_path(pilot, bound)[0], 1e-10 * pilot.most)
        least = self._jitters(kernel)[0] / sites.share.max()
        return solved(penalty.bounded_by_solves(lambda alpha: norms(solved(alpha))[0], bound, start, least))

    def _by_target(self) -> list[Sites]:
        return [one_target(self.sites, target) for target in range(self.sites.target_count)]

    def _jitters(self, kernel: Kernel) -> list[float]:
        size = kernel.mean_variance(self.sites.X) or 1.0
        return [share * size for share in (1e-12, *JITTERS)]

    @own_threads()
    def _solve(self, sites: Sites, kernel: Kernel, alpha: float) -> Posterior:
        solver, seed = self._problem.solver, self._problem.seed
        return with_jitter(
            lambda jitter: solve(replace(sites, jitter=jitter), kernel, alpha, solver, seed),
            self._jitters(kernel),
        )

    def _doubt_interpolation(self, residuals: Array) -> None:
        miss = float(np.sqrt(np.max(np.mean(residuals**2, axis=0) * self._importance)))
        if miss > 3e-3:
            warn(
                f"With this kernel the data cannot be interpolated to machine precision: the fit misses it by "
                f"{miss:.2g} of its sd, and may swing widely. Leave alpha out, so that it is tuned, or use a rougher "
                "kernel."
            )
