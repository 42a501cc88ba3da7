"""The work of `mercer fit`."""

from pathlib import Path

import typer

from mercer.cli.messages import tell
from mercer.cli.models import print_model
from mercer.cli.options import Recipe
from mercer.cli.outputs import Outputs
from mercer.cli.training import prepare, read_for
from mercer.io.sources import Dialect


def fit_table(
    path: Path, dialect: Dialect, recipe: Recipe, output: Path | None, report: Path | None, as_json: bool
) -> None:
    if report and not recipe.target:
        raise typer.BadParameter("a --report needs a --target.")
    outputs = Outputs([output] if output else [], report=report).checked(["model"], path, printing=False)
    training = prepare(recipe, read_for(recipe, path, dialect))
    model = training.fit()
    outputs.model(model, training.X, training.y, **training.arguments())
    print_model(model, as_json)
    if not output:
        tell("The model was not saved. Give -o NAME.mercer to keep it.")
