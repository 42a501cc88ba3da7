"""A fitted Gaussian process in words."""

import textwrap
from typing import TYPE_CHECKING, Any

import numpy as np

from mercer.kernels import Kernel, Learn
from mercer.kernels.parameters import show
from mercer.solvers.posterior import Posterior

if TYPE_CHECKING:
    from mercer.models.gp.regressor import GPRegressor

_WIDTH, _INDENT = 110, 16


def fixed_values(kernel: Kernel | None, noise: float | Learn | None) -> list[str]:
    """The names of the parameters that were given as numbers, and so were not learned."""
    names = []
    for leaf in kernel.leaves() if kernel else ():
        given = [name for name in leaf.parameters() if not isinstance(getattr(leaf, name), Learn | None)]
        names += [f"{name}={show(getattr(leaf, name), 4)} in {type(leaf).__name__}" for name in given]
    return names + ["the noise"] * isinstance(noise, float)


def summarize(gp: "GPRegressor", posterior: Posterior, rows: int, fixed: list[str], trend: list[str]) -> str:
    schema, sites = gp.schema_, len(posterior.sites)
    counted = f"{rows:,} row{'s' * (rows != 1)}" + f" at {sites:,} distinct site{'s' * (sites != 1)}" * (sites != rows)
    of = f" for {', '.join(gp.target_names_)}" if gp.target_names_ else ""
    facts = {
        "Inputs": [", ".join(map(schema.label, range(schema.width)))],
        "Kernel": gp.kernel_.expression(4).replace(" + ", "\n+ ").splitlines(),
        "Noise": [_noise(gp, posterior)] * (not gp._link),
        "Likelihood": gp._link.describe() if gp._link else [],
        "Target scales": [show(gp.target_scale_, 4)] * (len(gp.target_scale_) > 1),
        "Fixed": [", ".join(fixed) + "; the rest is learned"] * bool(fixed),
        "Standard errors": [_errors(gp.standard_errors_)] * bool(gp.standard_errors_),
        "Trend": describe_trend(gp, trend),
        "Solver": describe_solver(posterior, sds=True),
        "Log likelihood": [f"{gp.log_marginal_likelihood_:,.2f}" + " (restricted)" * bool(trend)],
    }
    return tabulate(f"Gaussian process{of}, from {counted}", facts)


def tabulate(title: str, facts: dict[str, list[str]]) -> str:
    lines = [title, ""]
    for name, entries in facts.items():
        wrapped = [line for entry in entries for line in textwrap.wrap(entry, _WIDTH - _INDENT, subsequent_indent="  ")]
        lines += [f"{'' if at else name:<{_INDENT}}{line}" for at, line in enumerate(wrapped)]
    return "\n".join(lines)


def describe_solver(posterior: Posterior, sds: bool) -> list[str]:
    solver, solution = posterior.solver, posterior.solution
    if solver.exact:
        return [f"{solver.describe()}: exact"]
    error = f"{solution.error:.1g} predictive sds (root mean square)"
    if solution.method:
        mean = f"mean exact to {error}, after {solution.iterations} iterations with {solution.method}"
    else:
        mean = f"mean within {error} of a richer approximation"
    return [solver.describe(), mean] + [f"sds within {solution.check.sd_error:.1%} of a richer approximation"] * sds


def _noise(gp: "GPRegressor", posterior: Posterior) -> str:
    parts = [f"variance {gp.noise_:.4g} (sd {np.sqrt(gp.noise_):.4g})"]
    if gp.varying_noise_:
        parts = [gp.varying_noise_.expression(4)]
    if gp._typical_row_noise > 1e-12 * posterior.sites.known.max():
        parts = parts * bool(gp.noise_ or gp.varying_noise_) + ["given for each row"]
    return " plus ".join(parts) + f"; raised to a jitter of {gp.jitter_:.2g} for stability" * bool(gp.jitter_)


def _errors(errors: dict[str, Any]) -> str:
    def shown(error: Any) -> str:
        if np.isnan(error).all():
            return "at a bound"
        text = show(error, 2) if np.size(error) <= 9 else f"{np.nanmin(error):.2g} to {np.nanmax(error):.2g}"
        return "± " + text.replace("nan", "none") if np.isfinite(error).any() else "not determined"

    return "; ".join(f"{name} {shown(error)}" for name, error in errors.items())


def describe_trend(gp: "GPRegressor", names: list[str]) -> list[str]:
    if not names:
        return ["known"]
    values, errors = (np.reshape(one.T, (len(names), -1)) for one in (gp.trend_coef_, gp.trend_se_))
    width = max(map(len, names))
    return [
        f"{name:<{width}}  "
        + ",  ".join(f"{value:.6g} ± {error:.3g}" for value, error in zip(row, spread, strict=True))
        for name, row, spread in zip(names, values, errors, strict=True)
    ]
