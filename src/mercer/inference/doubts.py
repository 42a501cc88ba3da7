"""Signs that a fit is not what its user meant."""

import numpy as np

from mercer.inference.evidence import Scatter
from mercer.inference.spread import KEPT, doubt_kernel
from mercer.inputs import warn
from mercer.kernels import Kernel
from mercer.solvers.posterior import Posterior
from mercer.solvers.sites import Sites
from mercer.solvers.trend_fit import TrendFit


def structure_gain(posterior: Posterior, scatter: Scatter) -> float:
    """How much higher the log likelihood is than with the trend and independent noise alone."""
    sites, solution = posterior.sites, posterior.solution
    noise = sites.noise(posterior.noise)
    plain = TrendFit((sites.columns.T / noise) @ sites.columns, np.log(noise).sum(), len(sites), sites.target_count)
    without, within = (scatter.best_scales(posterior.noise, one.squares, plain.freedom) for one in (plain, solution))
    ratios = np.log(without[within > 0] / within[within > 0])
    gains = plain.log_determinant - solution.log_determinant + (plain.freedom + scatter.freedom.sum()) * ratios
    return float(gains.sum()) / 2


def doubt_convergence(converged: bool) -> None:
    if not converged:
        warn("The search for the parameters did not converge. Give starts with Learn(), or a simpler kernel.")


def doubt_given_values(kernel: Kernel, noise: float, sites: Sites, variance: float, scalable: bool) -> None:
    doubt_kernel(kernel, sites.X)
    if scalable or len(sites) < 10:
        return
    signal, least = kernel.mean_variance(sites.X), float(sites.noise(noise).min())
    fixed = not any("variance" in leaf.learned for leaf in kernel.leaves())
    if fixed and signal < 1e-4 * variance:
        warn(f"The kernel's variance, {signal:.3g}, is tiny beside that of the target, {variance:.3g}. {KEPT}")
    elif least > 100 * variance:
        warn(f"The noise, {least:.3g}, is huge beside the variance of the target, {variance:.3g}. {KEPT}")


def doubt_interpolation(posterior: Posterior, variance: float) -> None:
    """Say so if sites that were to have no noise are not reproduced."""
    sites = posterior.sites
    exact = np.flatnonzero(sites.noise(posterior.noise) <= sites.jitter)
    if len(exact):
        probes = sites.subset(exact[:: len(exact) // 256 + 1])
        fitted = posterior.mean(probes.X, posterior.kernel) + probes.trend @ posterior.solution.coefficients
        miss = np.sqrt(np.mean((probes.targets - fitted) ** 2))
        if miss > 3e-3 * np.sqrt(variance):
            warn(
                f"The data cannot be interpolated with this kernel and no noise: the fit misses it by {miss:.2g}, "
                "and its sds are far too small. Leave noise out, so that it is learned, or use a rougher kernel."
            )
