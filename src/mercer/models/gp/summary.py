"""A fitted Gaussian process in words."""

from typing import TYPE_CHECKING, Any

import numpy as np

from mercer.kernels.given import show
from mercer.models.summary import counted_rows, kernel_lines, summarize
from mercer.models.whole import Census
from mercer.solvers.posterior import Posterior

if TYPE_CHECKING:
    from mercer.models.gp.regressor import GPRegressor


def describe(gp: "GPRegressor") -> str:
    posterior, fixed, trend = gp._posterior, gp._fixed, gp._trend.names
    from_inputs = np.average(gp._input_effects[:, 1], weights=gp._rows.weights)
    facts = {
        "Kernel": kernel_lines(gp.kernel_),
        "Noise": [_noise(gp, posterior)] * (not gp._link),
        "Likelihood": gp._link.describe() if gp._link else [],
        "Target scales": [show(gp.target_scale_, 4)] * (len(gp.target_scale_) > 1),
        "Fixed": [", ".join(fixed) + "; the rest is learned"] * bool(fixed),
        "Standard errors": [_errors(gp.standard_errors_)] * bool(gp.standard_errors_),
        "Trend": describe_trend(gp, trend),
        "Solver": describe_solver(posterior, sds=True),
        "Log likelihood": [f"{gp.log_marginal_likelihood_:,.2f}" + " (restricted)" * bool(trend)],
        "Errors in X": [f"add a variance of {from_inputs:.4g} to the average row"] * bool(from_inputs),
    }
    census = gp._census or Census.of(gp._rows, gp._merged)
    return summarize(gp, "Gaussian process", counted_rows(census.rows, census.sites), facts)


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
