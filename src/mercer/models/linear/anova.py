"""What each term explains beyond others, from the fit's small factor, with no pass over the data."""

import numpy as np
import pandas as pd

from mercer.inputs import Array
from mercer.linalg.least_squares import column_basis
from mercer.models.linear.design import Design
from mercer.models.linear.estimates import Estimates
from mercer.models.linear.fits import Fit


def added_directions(factor: Array, given: list[int], added: list[int]) -> Array:
    """Rows L for which ‖L β‖² is the sum of squares that the `added` columns explain beyond the `given`."""
    chosen = factor[:, given + added]
    basis = column_basis(chosen)
    known = len(given) - sum(position < len(given) for position in basis.dependent)
    # Orthonormal to rounding, which `chosen @ transform` is not when columns have large offsets.
    directions = np.linalg.qr(np.delete(chosen, basis.dependent, axis=1))[0][:, known:]
    rows = directions.T @ factor
    rows[:, given] = 0.0
    return rows


def all_effects(constant: list[int], fit: Fit, estimates: Estimates) -> Estimates:
    """What the columns explain beyond those that add up to a constant, in orthonormal directions."""
    factor = fit.solution.factor
    width = factor.shape[1]
    extended = np.column_stack([factor, factor[:, constant].sum(axis=1)])
    rows = added_directions(extended, [width], list(range(width)))[:, :width]
    if len(constant) == 1:
        rows[:, constant] = 0.0  # Its rounding error would be multiplied by the intercept, which may be huge.
    return estimates.combined(rows)


def anova_table(design: Design, fit: Fit, estimates: Estimates, sequential: bool) -> pd.DataFrame:
    table = {}
    for term in filter(None, dict.fromkeys(design.terms)):
        added = [position for position, other in enumerate(design.terms) if other == term]
        others = [position for position, other in enumerate(design.terms) if not set(term) <= set(other)]
        rows = added_directions(fit.solution.factor, list(range(added[0])) if sequential else others, added)
        effects = estimates.combined(rows)
        test = effects.joint_test()
        table[":".join(term)] = [effects.values @ effects.values, len(rows), test.statistic, test.pvalue]
    frame = pd.DataFrame.from_dict(table, orient="index", columns=["sum_of_squares", "dof", "F", "p_value"])
    if np.isinf(fit.dof):
        return frame.assign(chi_square=frame["F"] * frame["dof"])[["dof", "chi_square", "p_value"]]
    frame.loc["Residual"] = [fit.solution.residual_sum, fit.dof, np.nan, np.nan]
    return frame
