"""The work of `mercer fit`."""

from pathlib import Path

import typer

import mercer
from mercer.cli.messages import tell
from mercer.cli.models import print_model
from mercer.cli.options import Recipe
from mercer.cli.outputs import Outputs, check_output
from mercer.cli.training import prepare, read_for
from mercer.io.sources import STREAM, Dialect


def fit_table(
    path: Path, dialect: Dialect, recipe: Recipe, output: Path | None, report: Path | None, as_json: bool
) -> None:
    if STREAM in (output, report) or (report and not recipe.target):
        raise typer.BadParameter("-o and --report take the names of files, and a report needs a --target.")
    check_output(output, path)
    check_output(report, path, beside=[output])
    training = prepare(recipe, read_for(recipe, path, dialect))
    model = training.fit()
    if output:
        mercer.save(model, output)
    print_model(model, as_json)
    tell(f"Saved the model to {output}." if output else "The model was not saved. Give -o FILE to keep it.")
    Outputs([], report=report).model(model, training.X, training.y)
