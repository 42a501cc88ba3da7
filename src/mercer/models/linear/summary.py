"""The summary of a fitted `LinearModel`."""

from typing import TYPE_CHECKING

import numpy as np

from mercer.models.linear.anova import all_effects
from mercer.models.linear.report import coefficient_text, report
from mercer.models.summary import counted, fixed_values, kernel_lines, title

if TYPE_CHECKING:
    from mercer.models.linear.model import LinearModel


def summarize(model: "LinearModel", level: float) -> str:
    table = model.coefficients(level)
    fit, exact = model._fit, np.isfinite(model._fit.dof)
    facts: dict[str, str | list[str]] = {"Formula": model.formula or "", "Degrees of freedom": f"{model.dof_:,.10g}"}
    if correlation := model._correlation:
        facts["Kernel"] = kernel_lines(correlation.kernel)
        facts["Noise"] = f"variance {correlation.noise:.4g}"
        facts["Fixed"] = ", ".join(fixed_values(model.kernel, model._noise()))
        facts["Solver"] = correlation.method
    elif exact or fit.log_sigma_error is not None:
        low, high = model.sigma_interval(level)
        unbiased = f", {model.sigma_unbiased_:.6g} from the unbiased variance" if exact else ""
        facts["Noise sd σ"] = f"{model.sigma_:.6g} by maximum likelihood{unbiased}"
        facts[f"{100 * level:g}% interval for σ"] = f"{low:.6g} to {high:.6g}"
    else:
        facts["Likelihood"] = repr(fit.likelihood)
    slopes = all_effects(model._constant, fit, model._estimates)
    if exact:
        adjusted = 1 - (1 - model.r_squared_) * (fit.dof + len(slopes.values)) / fit.dof
        facts["R²" if model._constant else "R² about zero"] = f"{model.r_squared_:.6g} (adjusted {adjusted:.6g})"
    if len(slopes.values):
        facts["Test of no effects"] = str(slopes.joint_test())
    facts["Log likelihood"] = f"{fit.log_likelihood:.7g} (AIC {model.aic_:.7g}, BIC {model.bic_:.7g})"
    robust = "HC3" if model.robust is True else model.robust
    facts["Standard errors"] = f"robust to unequal variances ({robust})" if robust else "classical"
    if correlation:
        facts["Standard errors"] = "for correlated errors" + ", allowing for a learned kernel" * bool(
            fit.extra_parameters
        )
    if (estimates := model._estimates).rivals is not None:
        facts["Degrees of freedom of t"] = ", ".join(f"{dof:.3g}" for dof in np.ravel(estimates.dofs()))
    heading = title(model, fit.method, counted(fit.count, "row"))
    notes = [dependence_note(model.dependent_)] if model.dependent_ else []
    return report(heading, coefficient_text(table, np.min(model._estimates.dofs()), level), facts, notes)


def dependence_note(names: list[str]) -> str:
    return (
        f"These columns are linear combinations of earlier ones, and were left out: {', '.join(names)}. "
        "The earlier columns' coefficients include their effects. Fitted values are not affected."
    )
