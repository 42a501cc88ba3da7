"""Plain-text summaries of fitted linear models."""

import textwrap

import numpy as np
import pandas as pd

from mercer.models.summary import Facts, tabulate


def report(title: str, table: str, facts: Facts, notes: list[str]) -> str:
    return "\n\n".join([tabulate(f"{title}\n\n{table}", facts), *(textwrap.fill(note, 110) for note in notes)])


def coefficient_text(table: pd.DataFrame, dof: float, level: float) -> str:
    """A table from `coefficients` under headings for reading. Extra columns keep their own."""
    headings = {
        "std_error": "std. error",
        "statistic": "t" if np.isfinite(dof) else "z",
        "p_value": "p",
        "lower": f"{100 * level:g}% from",
        "upper": "to",
    }
    digits = {"statistic": 4, "p_value": 3}
    text = {
        headings.get(name, name): column.map(f"{{:.{digits.get(name, 6)}g}}".format, na_action="ignore")
        for name, column in table.items()
    }
    return pd.DataFrame(text).to_string(na_rep="-", col_space=11)
