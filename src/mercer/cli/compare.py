"""The work of `mercer compare`."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import pandas as pd

import mercer
from mercer.cli.messages import print_result
from mercer.cli.selection import complete_rows, default_inputs, holding_text, split_names
from mercer.io.sources import Dialect
from mercer.io.tables import Table, read_table
from mercer.models.summary import tabulate

_SIGNIFICANCE = 0.05


@dataclass(frozen=True)
class Comparison:
    path: Path
    dialect: Dialect
    inputs: str | None
    expression: str | None
    permutations: int
    seed: int
    as_json: bool

    @cached_property
    def kernel(self) -> Any:
        return mercer.kernels.parse(self.expression) if self.expression else None

    def with_table(self, other: Path) -> None:
        table, names = self._read([])
        text = holding_text(table, names)
        samples = [complete_rows(each, names, text) for each in (table, read_table(other, names, self.dialect))]
        self._two_samples([str(self.path), str(other)], samples)

    def by(self, column: str) -> None:
        table, names = self._read([column])
        rows = complete_rows(table, [*names, column], [*holding_text(table, names), column])
        groups = {f"{column} = {label}": group[names] for label, group in rows.groupby(column, sort=False)}
        if len(groups) != 2:
            raise ValueError(f"--by needs a column with two values, but {column!r} has {len(groups):,}.")
        self._two_samples(list(groups), list(groups.values()))

    def against(self, columns: str) -> None:
        others = split_names(columns)
        table, names = self._read(others)
        rows = complete_rows(table, names + others, holding_text(table, names + others))
        title = f"Are {', '.join(names)} independent of {', '.join(others)}, in {len(rows):,} rows?"
        self._test(mercer.hsic_test, rows[names], rows[others], title, "dependence")

    def _read(self, reserved: list[str]) -> tuple[Table, list[str]]:
        kernel, names = self.kernel, split_names(self.inputs)
        table = read_table(self.path, names + reserved, self.dialect)
        return table, names or default_inputs(table, reserved, kernel)

    def _two_samples(self, labels: list[str], samples: list[pd.DataFrame]) -> None:
        sides = " and ".join(f"{label} ({len(rows):,} rows)" for label, rows in zip(labels, samples, strict=True))
        title = f"Do {sides} have one distribution of {', '.join(samples[0].columns)}?"
        self._test(mercer.mmd_test, samples[0], samples[1], title, "a difference")

    def _test(self, test: Any, X: pd.DataFrame, Y: pd.DataFrame, title: str, finding: str) -> None:
        outcome = test(X, Y, kernel=self.kernel, n_permutations=self.permutations, random_state=self.seed)
        least = " (the least that these permutations can give)" * (outcome.pvalue * (self.permutations + 1) < 1.5)
        evidence = "There is evidence" if outcome.pvalue <= _SIGNIFICANCE else "There is no evidence"
        facts = {
            "Answer": [f"{evidence} of {finding}, at the {_SIGNIFICANCE:.0%} level."],
            "p-value": [f"{outcome.pvalue:.3g}{least}"],
            "Statistic": [f"{outcome.statistic:.4g}"],
            "Method": [outcome.method],
        }
        result = {"test": test.__name__, "pvalue": outcome.pvalue, "statistic": outcome.statistic}
        print_result(tabulate(title, facts), result | {"rows": [len(X), len(Y)]}, self.as_json)
