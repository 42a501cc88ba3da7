"""The work of `mercer simulate`."""

import re
from dataclasses import dataclass
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

import mercer
from mercer.cli.layers import write_layers
from mercer.cli.models import input_names, load_named, text_inputs
from mercer.cli.outputs import Outputs
from mercer.cli.selection import complete_rows, default_inputs, holding_text, split_names
from mercer.engine.memory import require_memory
from mercer.inputs import Array
from mercer.io.rasters import Raster, read_crs
from mercer.io.sources import Dialect
from mercer.io.table_output import Style, extended
from mercer.io.tables import read_table

_NUMBER = r"([-+]?(?:\d+\.?\d*|\.\d+)(?:[eE][-+]?\d{1,2})?)"
_AXIS = re.compile(rf"(.+)={_NUMBER}:{_NUMBER}:(\d+)")


@dataclass(frozen=True)
class Source:
    """What to draw from: a kernel's expression, or the file of a model."""

    expression: str | None
    saved: Path | None
    count: int
    seed: int
    backend: str | None

    @cached_property
    def kernel(self) -> Any:
        return self.expression and mercer.kernels.parse(self.expression)

    @cached_property
    def model(self) -> Any:
        model = self.saved and load_named(self.saved, self.backend)
        if model and not hasattr(model, "sample"):
            raise ValueError(f"{self.saved} holds a {type(model).__name__}, which has no draws. Fit --model gp.")
        return model

    def draw(self, points: pd.DataFrame, grid: Any = None) -> pd.DataFrame:
        """A column for each draw. A kernel is drawn faster on the `grid` whose points these are."""
        if self.model:
            draws = self.model.sample(points, self.count, self.seed)
        elif self.backend not in (None, "cpu"):
            raise ValueError("Draws from a --kernel run only on the CPU. Leave out --backend.")
        else:
            draws = mercer.GaussianField(self.kernel).sample(points if grid is None else grid, self.count, self.seed)
        if draws.size != self.count * len(points):
            raise ValueError(f"{self.saved} has several targets. Draw from it in Python, with its sample method.")
        names = [f"draw_{number}" for number in range(1, self.count + 1)]
        return pd.DataFrame(draws.reshape(self.count, -1).T, points.index, names)


def simulate_at(source: Source, path: Path, dialect: Dialect, inputs: str | None, outputs: Outputs) -> None:
    outputs = outputs.checked(["table"], path, source.saved)
    names = input_names(source.model) if source.model else split_names(inputs)
    table = read_table(path, names, dialect)
    names = names or default_inputs(table, [], source.kernel)
    text = text_inputs(source.model, table) if source.model else holding_text(table, names)
    outputs.table([extended(table, source.draw(complete_rows(table, names, text)))], Style.of(table))


def simulate_grid(source: Source, specifications: list[str], crs: str | None, outputs: Outputs) -> None:
    axes = _axes(specifications, source.count)
    kinds = {1: ["picture", "table"], 2: ["picture", "GeoTIFF", "table"]}.get(len(axes), ["table"])
    outputs, system = outputs.checked(kinds, source.saved), read_crs(crs) if crs else None
    grid = mercer.Grid(**axes)
    points = pd.DataFrame(grid.points, columns=list(axes))
    draws = source.draw(points, grid)

    def lines(ax: Any) -> None:
        from mercer import plot

        plot.draws(grid.points[:, 0], draws.to_numpy().T, ax=ax).set_xlabel(plot.plain(points.columns[0]))

    if len(axes) == 2:
        x, y = axes.values()
        layers = {name: values.to_numpy().reshape(grid.shape).T for name, values in draws.items()}
        write_layers(outputs, Raster(x, y, (x[1] - x[0], y[1] - y[0])), layers, list(axes), system)
    else:
        outputs.picture([lines])
    outputs.table([pd.concat([points, draws], axis=1)])


def _axes(specifications: list[str], draws: int) -> dict[str, Array]:
    ranges = {}
    for text in specifications:
        found = _AXIS.fullmatch(text.strip())
        if not found or float(found[2]) >= float(found[3]) or int(found[4]) < 2 or found[1] in ranges:
            raise ValueError(f"--grid takes a new name, two rising ends and a count, as in x=0:1:100, not {text!r}.")
        ranges[found[1]] = float(found[2]), float(found[3]), int(found[4])
    size = prod(count for _, _, count in ranges.values())
    require_memory(32 * size * (draws + len(ranges)), f"A grid of {size:,} points", "Give smaller counts.")
    return {name: np.linspace(*span) for name, span in ranges.items()}
