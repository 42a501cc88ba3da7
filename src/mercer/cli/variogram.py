"""The work of `mercer variogram`."""

from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mercer
from mercer.cli.messages import print_result
from mercer.cli.outputs import Outputs
from mercer.cli.selection import complete_rows, coordinates, east_first, in_degrees, split_names, split_numbers
from mercer.io.sources import STREAM, Dialect
from mercer.io.tables import read_table


def variogram_table(
    path: Path,
    dialect: Dialect,
    target: str,
    inputs: str | None,
    log: bool,
    binning: dict[str, Any],
    directions: str | None,
    expression: str | None,
    outputs: Outputs,
) -> None:
    outputs = outputs.checked(["picture", "table"], path, printing=False)
    kernel = mercer.kernels.parse(expression) if expression else None
    angles = split_numbers(directions, "--directions") if directions else None
    table = read_table(path, [target, *split_names(inputs)], dialect)
    names = east_first(split_names(inputs)) or coordinates(table, target)
    rows = complete_rows(table, [*names, target], [])
    y = rows[target]
    if log and (y <= 0).any():
        raise ValueError(f"{path}, line {(y <= 0).idxmax()}: {target!r} is not positive, so it has no logarithm.")
    found = mercer.variogram(
        rows[names], np.log(y) if log else y, directions=angles, lonlat=in_degrees(names), **binning
    )

    bins = pd.DataFrame({"distance": found.distances, "semivariance": found.semivariances, "pairs": found.pairs})
    if angles:
        bins.insert(0, "direction", found.directions)
    text, result, noise = repr(found), {}, 0.0
    if kernel:
        kernel, noise = found.fit(kernel)
        bins["fitted"] = found.expected(kernel, noise)
        text += f"\n\nKernel  {kernel.expression(4)}\nNugget  {noise:.4g}"
        result = {"kernel": kernel.expression(), "noise": noise}
    if STREAM not in outputs.paths:
        print_result(text, result | {"bins": bins.to_dict("records")}, outputs.as_json)

    def panel(ax: Any) -> None:
        from mercer import plot

        plot.variogram(found, kernel, noise, ax=ax)

    outputs.picture([panel])
    outputs.table([bins])
