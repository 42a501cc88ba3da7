"""The work of `mercer pca`."""

from pathlib import Path
from typing import Any

import mercer
from mercer.cli.messages import print_result, tell
from mercer.cli.models import predictions
from mercer.cli.outputs import Outputs
from mercer.cli.selection import complete_rows, default_inputs, holding_text, split_names
from mercer.io.sources import STREAM, Dialect
from mercer.io.table_output import Style, extended
from mercer.io.tables import read_table
from mercer.models.summary import tabulate


def pca_table(
    path: Path,
    dialect: Dialect,
    inputs: str | None,
    expression: str | None,
    components: int,
    labels: str | None,
    outputs: Outputs,
) -> None:
    outputs = outputs.checked(["picture", "table", "model"], path, printing=False)
    if components < 2 and outputs.of("picture"):
        raise ValueError("A picture needs two or more --components.")
    kernel, reserved = mercer.kernels.parse(expression) if expression else None, [labels] if labels else []
    table = read_table(path, split_names(inputs) + reserved, dialect)
    names = split_names(inputs) or default_inputs(table, reserved, kernel)
    X = complete_rows(table, names, holding_text(table, names))
    colours = labels and table.values([labels], holding_text(table, [labels]))[labels].loc[X.index]
    model = mercer.KernelPCA(kernel, n_components=components).fit(X)
    scores, shares = predictions(model, X), model.explained_variance_ratio_

    facts = {"Inputs": [", ".join(names)], "Kernel": [model.kernel_.expression(4)]}
    facts["Components"] = [f"{at}: {share:.1%} of the variance" for at, share in enumerate(shares, 1)]
    text = tabulate(f"Kernel principal components of {len(X):,} rows", facts)
    if STREAM in outputs.paths:
        tell(text)
    else:
        result = {"inputs": names, "kernel": model.kernel_.expression(), "explained_variance_ratio": shares}
        print_result(text, result, outputs.as_json)

    def panel(ax: Any) -> None:
        from mercer import plot

        plot.components(scores.to_numpy(), labels=colours, ax=ax)

    outputs.picture([panel], (7, 5.5))
    outputs.table([extended(table, scores)], Style.of(table))
    outputs.model(model, X, None)
