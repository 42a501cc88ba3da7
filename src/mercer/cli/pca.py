"""The work of `mercer pca`."""

from pathlib import Path
from typing import Any

import mercer
from mercer.cli.messages import tell
from mercer.cli.models import predictions, print_model, use_backend
from mercer.cli.outputs import Outputs
from mercer.cli.selection import complete_rows, default_inputs, holding_text, split_names
from mercer.io.sources import STREAM, Dialect
from mercer.io.table_output import Style, extended
from mercer.io.tables import read_table


def pca_table(
    path: Path,
    dialect: Dialect,
    inputs: str | None,
    expression: str | None,
    components: int,
    labels: str | None,
    backend: str | None,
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
    model = mercer.KernelPCA(kernel, n_components=components)
    use_backend(model, backend)
    scores = predictions(model.fit(X), X)
    if STREAM in outputs.paths:
        tell(model.summary())
    else:
        print_model(model, outputs.as_json)

    def panel(ax: Any) -> None:
        from mercer import plot

        plot.components(scores.to_numpy(), labels=colours, ax=ax)

    outputs.picture([panel], (7, 5.5))
    outputs.table([extended(table, scores)], Style.of(table))
    outputs.model(model, X, None)
