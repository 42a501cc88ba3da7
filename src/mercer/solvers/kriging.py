"""The covariance of any linear functionals of a process, before or after its values at many sites are known.

Throughout, `trend` holds the functionals of the trend's columns.
"""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from mercer.engine.memory import require_memory
from mercer.engine.progress import tick
from mercer.engine.threads import spans
from mercer.inputs import Array, warn
from mercer.kernels import Kernel
from mercer.linalg.krylov import conjugate_gradients
from mercer.solvers.checks import TOLERANCE, check, probes
from mercer.solvers.posterior import Posterior
from mercer.solvers.products import accurate_product
from mercer.spaces.atoms import Atoms
from mercer.spaces.derivatives import Differentiated, derivative_gram, directed

_ENERGY_LEFT, _MOST_ITERATIONS = 1e-10, 300


class Prior:
    """A process about a known mean."""

    def __init__(self, kernel: Kernel) -> None:
        self.kernel = kernel

    def influence(self, atoms: Atoms, trend: Array) -> tuple[Array, Array, Array]:
        """The functionals' covariance; and W and B such that theirs with f(x) is k(x, ·) − k(x, sites) W + F(x) B."""
        count = len(atoms)
        require_memory(40 * count**2, f"The covariance of {count:,} functionals", "Take fewer, or ask for sds instead.")
        return atoms.covariances(self.kernel, atoms), np.empty((0, count)), np.zeros((trend.shape[1], count))

    def variances(self, atoms: Atoms, trend: Array) -> Array:
        return atoms.variances(self.kernel)

    def estimates(self, atoms: Atoms) -> bool:
        """Whether `variances` only approximates `exact_variances` for these."""
        return False

    exact_variances = variances

    def with_sites(self, atoms: Atoms, weights: Array) -> Array:
        """The functionals of k(·, sites) @ weights."""
        return np.zeros((len(atoms), weights.shape[1]))


class Kriging(Prior):
    """A process and its trend, given the sites. Each functional costs one solve with their covariance C."""

    def __init__(self, posterior: Posterior) -> None:
        self.kernel, self._posterior, self._sites = posterior.kernel, posterior, Atoms.of(posterior.sites.X)

    def influence(self, atoms: Atoms, trend: Array) -> tuple[Array, Array, Array]:
        covariance = super().influence(atoms, trend)[0]
        cross, weights, residuals, loadings = self._solved(atoms, trend)
        # This is the variance that these very weights leave, so that an error in them counts only squared.
        covariance -= weights.T @ (cross + residuals)
        solved, root = self._trend_solved
        coefficients = root @ loadings.T
        return (covariance + covariance.T) / 2 + loadings @ loadings.T, weights + solved @ coefficients, coefficients

    def variances(self, atoms: Atoms, trend: Array) -> Array:
        posterior = self._posterior
        if atoms.pointwise and atoms.directions is None:
            return posterior.moments(atoms.points, self.kernel, trend)[1]
        if atoms.pointwise and posterior.solver.refines:
            local = self._differentiated
            return local.moments(directed(atoms.points, atoms.directions), local.kernel, trend)[1]
        return self.exact_variances(atoms, trend)

    def estimates(self, atoms: Atoms) -> bool:
        return atoms.pointwise and not self._posterior.solver.exact

    def exact_variances(self, atoms: Atoms, trend: Array) -> Array:
        out = atoms.variances(self.kernel)
        for rows in spans(len(atoms), int(np.clip(2**22 // len(self._sites), 1, 4096))):
            cross, weights, residuals, loadings = self._solved(atoms.subset(rows), trend[rows])
            out[rows] += np.sum(loadings**2, axis=1) - np.sum(weights * (cross + residuals), axis=0)
        return np.maximum(out, 0.0)

    def with_sites(self, atoms: Atoms, weights: Array) -> Array:
        gram = derivative_gram(self.kernel, atoms.points, atoms.directions, self._sites.points, None)
        return atoms.matrix @ (gram @ weights)

    @cached_property
    def _differentiated(self) -> Posterior:
        """The same solver, which predicts a derivative from its neighbours as it does a value, and checks that."""
        old = self._posterior
        sites = replace(old.sites, X=directed(old.sites.X, None))
        new = Posterior(sites, Differentiated(self.kernel), old.noise, old.solver, old._seed)
        X = probes(old._light_factor, old._seed)
        axes = np.eye(X.shape[1])[[self.kernel.smoothness(column) >= 1 for column in range(X.shape[1])]]
        checked = check(new._factor, new._fit, old._seed, True, True, directed(X, np.resize(axes, X.shape)))
        if checked.sd_error > TOLERANCE:
            warn(
                f"The sds of derivatives are only good to about {checked.sd_error:.0%}. To sharpen them, pass "
                "solver=solvers.Vecchia(rank=500, prediction_neighbors=200)."
            )
        return new.restored(replace(old.solution, method="", check=checked, digest=None))

    def _solved(self, atoms: Atoms, trend: Array) -> tuple[Array, Array, Array, Array]:
        """k, the covariances with the sites; w = C⁻¹ k; k − C w; and how predictions move with the trend's errors."""
        what = f"Relating {len(atoms):,} functionals to {len(self._sites):,} rows"
        require_memory(80 * len(atoms) * len(self._sites), what, "Take fewer at a time.")
        cross = np.ascontiguousarray(atoms.covariances(self.kernel, self._sites).T)
        solved, root = self._trend_solved
        weights, residuals = self._solve(cross)
        unexplained = trend - weights.T @ self._posterior.sites.trend - residuals.T @ solved
        return cross, weights, residuals, unexplained @ root

    @cached_property
    def _trend_solved(self) -> tuple[Array, Array]:
        """C⁻¹ F, and the root of the covariance of the trend's coefficients."""
        trend = np.ascontiguousarray(self._posterior.sites.trend)
        solved = self._solve(trend)[0] if trend.size else trend
        return solved, np.linalg.inv(np.linalg.cholesky(trend.T @ solved)).T

    def _solve(self, right: Array) -> tuple[Array, Array]:
        tick()
        posterior = self._posterior
        rough = posterior._factor.solve(right)
        if posterior.solver.exact:
            return rough, np.zeros(right.shape)
        noise, goal = posterior.sites.noise(posterior.noise)[:, None], _ENERGY_LEFT * np.sum(right * rough, axis=0)

        def multiply(vectors: Array) -> Array:
            tick()
            return self._product @ vectors + noise * vectors

        found = conjugate_gradients(
            multiply, posterior._factor.solve, right, lambda _, energy: energy <= goal, _MOST_ITERATIONS
        )
        if not found.converged:
            warn("The solves for these functionals did not converge, so their sds are too wide. Allow more noise.")
        return found.solution, found.residual

    @cached_property
    def _product(self) -> Any:
        """It must be accurate, since a variance is a small difference of large terms."""
        return accurate_product(self.kernel, self._sites.points, "Fit fewer rows, or ask for the mean without its sd.")
