"""Vᵀ C⁻¹ V and log det C, which are all that generalised least squares and a Gaussian density need of a covariance."""

from dataclasses import replace

import numpy as np

from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.solvers import auto
from mercer.solvers.base import Solver
from mercer.solvers.refinement import Refinement, Sums
from mercer.solvers.sites import Sites
from mercer.solvers.trend_fit import TrendFit


def quadratic_forms(
    sites: Sites, kernel: Kernel, noise: float, solver: Solver | None, seed: int
) -> tuple[Array, float, str]:
    """The forms between all the sites' columns, the log determinant, and the method in words.

    An approximate factor only preconditions the forms, if the solver refines. The determinant stays the factor's.
    """
    solver = solver or auto.for_prediction(sites, kernel, noise, seed)
    sites = replace(sites, target_count=sites.columns.shape[1])
    factor = solver.plan(sites, kernel, noise, seed)(kernel, noise)
    if solver.refines:
        fit = TrendFit.of(factor)
        sds = np.sqrt(np.exp(factor.log_determinant / len(sites)) * fit.squares / len(sites)) + 1e-300
        refinement = Refinement(factor, fit, Sums(kernel, sites.X, sds, seed), seed)
        if (best := refinement.run()).method and best.error <= refinement.start.error:
            forms = sites.columns.T @ best.weights
            method = f"{solver.describe()}, then conjugate gradients to a residual of {best.error:.1g} sds"
            return (forms + forms.T) / 2, factor.log_determinant, method
    return factor.gram, factor.log_determinant, f"{solver.describe()}: {'exact' if solver.exact else 'approximate'}"
