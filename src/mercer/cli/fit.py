"""The work of `mercer fit`."""

from functools import partial
from pathlib import Path

import typer

import mercer
from mercer.cli.folders import fit_folder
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
    if not path.is_dir():
        training = prepare(recipe, read_for(recipe, path, dialect))
        model = training.fit()
        outputs.model(model, training.X, training.y, **training.arguments())
    elif report:
        raise typer.BadParameter("a --report needs the rows in one file, and not in a folder.")
    else:
        model = fit_folder(path, dialect, recipe)
        outputs.write("model", partial(mercer.save, model))
    print_model(model, as_json)
    if not output:
        tell("The model was not saved. Give -o NAME.mercer to keep it.")
