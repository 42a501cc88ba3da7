"""The commands and their options. Each imports its work when it runs, so that `--help` is quick."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from mercer.cli.options import (
    BackendName,
    Crs,
    Inputs,
    Json,
    KernelText,
    Latent,
    Level,
    ModelPath,
    Reading,
    Recipe,
    Seed,
    TablePath,
    outputs,
    positive,
    with_groups,
)

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

Report = Annotated[Path | None, Option(metavar="FILE", help="A web page (.html) that describes and checks the fit.")]


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"mercer {version('mercer')}")
        raise typer.Exit


@app.callback()
def main(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Kernel methods on tables: predictions with uncertainty, maps, forecasts, classes and tests.

    \b
    Examples:
      mercer fit soil.csv --target zinc --inputs x,y -o soil.mercer
      mercer predict soil.mercer grid.csv -o predictions.csv
      mercer map soil.csv --target zinc -o zinc.png
    """


@app.command()
@with_groups
def fit(
    table: TablePath,
    recipe: Recipe,
    reading: Reading,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Save the model (.mercer).")] = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Fit a model to a table and print its summary.

    \b
    Examples:
      mercer fit soil.csv --target zinc --inputs x,y -o soil.mercer
      mercer fit soil.csv --target zinc --kernel "Matern(nu=2.5)" --trend linear
      mercer fit soil.csv --target use --inputs x,y --report fit.html
    """
    from mercer.cli.fit import fit_table

    fit_table(table, reading.dialect, recipe, output, report, json)


@app.command()
@with_groups
def predict(
    model: ModelPath,
    table: TablePath,
    reading: Reading,
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help=".csv, .tsv, .xlsx, .parquet or .jsonl.")
    ] = Path("-"),
    latent: Latent = False,
    level: Level = None,
    keep_formulas: Annotated[
        bool, Option("--keep-formulas", help="Copy cells such as =A1 without a ' before them.")
    ] = False,
    exposure: Annotated[
        str | None, Option(metavar="COLUMN", help="Each row's trials, time or area. By default, 1.")
    ] = None,
    noise: Annotated[str | None, Option(metavar="COLUMN", help="Each new measurement's noise variance.")] = None,
    backend: BackendName = None,
    json: Json = False,
) -> None:
    """Add predictions to each row of a table of any length.

    \b
    Examples:
      mercer predict soil.mercer grid.csv -o predictions.csv
      mercer predict soil.mercer grid.csv --level 0.9 -o predictions.xlsx
    """
    from mercer.cli.models import load_named
    from mercer.cli.outputs import Outputs
    from mercer.cli.predict import predict_table

    wanted = Outputs([output], json).checked(["table"], model, table)
    per_row = {name: column for name, column in {"exposure": exposure, "noise": noise}.items() if column}
    predict_table(load_named(model, backend), table, reading.dialect, wanted, latent, level, per_row, keep_formulas)


@app.command()
@with_groups
def score(
    table: TablePath,
    recipe: Recipe,
    reading: Reading,
    folds: Annotated[int, Option(min=2, help="The number of parts that are held out in turn.")] = 5,
    blocks: Annotated[
        str | None, Option(metavar="X,Y", help="Hold out whole blocks of space or time in these inputs.")
    ] = None,
    block_size: Annotated[float | None, Option(callback=positive, help="The side of a block.")] = None,
    saved: Annotated[Path | None, Option(metavar="MODEL", help="Score this model as it is, on new rows.")] = None,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Cross-validate a model: how accurate is it, and is its uncertainty honest?

    \b
    Examples:
      mercer score soil.csv --target zinc --inputs x,y --model ridge
      mercer score soil.csv --target zinc --inputs x,y --blocks x,y
    """
    from mercer.cli.score import Folds, score_saved, score_table

    if saved:
        score_saved(saved, table, reading.dialect, recipe, json)
    else:
        score_table(table, reading.dialect, recipe, Folds(folds, blocks, block_size, seed), json)


@app.command()
@with_groups
def show(model: ModelPath, json: Json = False) -> None:
    """Print a saved model's summary.

    \b
    Example:
      mercer show soil.mercer
    """
    import mercer
    from mercer.cli.models import print_model

    print_model(mercer.load(model), json)


@app.command("map")
@with_groups
def map_(
    table: TablePath,
    recipe: Recipe,
    reading: Reading,
    output: Annotated[list[Path] | None, outputs("A picture (.png), a GeoTIFF (.tif), a table or a .mercer.")] = None,
    crs: Crs = None,
    mask: Annotated[
        str | None,
        Option(
            metavar="FILE", help="Where to map: polygons (.geojson, .shp), a table of grid cells, or the word hull."
        ),
    ] = None,
    cell: Annotated[
        float | None, Option(callback=positive, help="A cell's side. By default, 200 span the map.")
    ] = None,
    bounds: Annotated[str | None, Option(metavar="W,S,E,N", help="The map's edges.")] = None,
    latent: Latent = False,
    level: Level = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Map the predicted mean and sd from measurements at sites.

    \b
    Examples:
      mercer map soil.csv --target zinc -o zinc.png
      mercer map soil.csv --target zinc --mask hull --crs EPSG:28992 -o zinc.tif
    """
    from mercer.cli.maps import Frame, map_table
    from mercer.cli.outputs import Outputs

    wanted = Outputs(output or [], json, report)
    map_table(table, reading.dialect, recipe, Frame(crs, mask, cell, bounds), wanted, latent, level)


@app.command()
@with_groups
def forecast(
    table: TablePath,
    recipe: Recipe,
    reading: Reading,
    output: Annotated[list[Path] | None, outputs("A picture (.png), a table or a .mercer.")] = None,
    until: Annotated[
        str | None, Option(metavar="TIME", help="A number, or a date as 2040-12-31. By default, a fifth further.")
    ] = None,
    step: Annotated[
        float | None, Option(callback=positive, help="In days, for dates. By default, the rows' usual gap.")
    ] = None,
    latent: Latent = False,
    level: Level = None,
    report: Report = None,
    json: Json = False,
) -> None:
    """Continue a series in time, with its uncertainty.

    \b
    Example:
      mercer forecast river.csv --target level --inputs day -o level.png
    """
    from mercer.cli.forecast import forecast_table
    from mercer.cli.outputs import Outputs

    forecast_table(table, reading.dialect, recipe, Outputs(output or [], json, report), until, step, latent, level)


@app.command()
@with_groups
def simulate(
    reading: Reading,
    kernel: Annotated[str | None, Option(metavar="TEXT", help="The covariance. What it leaves out is 1.")] = None,
    saved: Annotated[Path | None, Option(metavar="MODEL", help="Draw from this fitted Gaussian process.")] = None,
    grid: Annotated[
        list[str] | None, Option(metavar="NAME=FROM:TO:COUNT", help="An axis of the grid. Repeat it for more.")
    ] = None,
    at: Annotated[Path | None, Option(metavar="TABLE", help="Draw at this table's rows, not on a grid.")] = None,
    inputs: Inputs = None,
    draws: Annotated[int, Option("--draws", "-n", min=1, help="How many.")] = 1,
    seed: Seed = 0,
    output: Annotated[list[Path] | None, outputs("A picture (.png), a GeoTIFF (.tif) or a table.")] = None,
    crs: Crs = None,
    backend: BackendName = None,
    json: Json = False,
) -> None:
    """Draw random fields from a kernel or from a fitted model.

    \b
    Examples:
      mercer simulate --kernel "Matern(lengthscale=0.1)" --grid x=0:1:500 -n 3
      mercer simulate --saved soil.mercer --at grid.csv -n 100 -o draws.csv
    """
    if (kernel is None) == (saved is None) or bool(grid) == bool(at):
        raise typer.BadParameter("give one of --kernel and --saved, and one of --grid and --at.")
    from mercer.cli.outputs import Outputs
    from mercer.cli.simulate import Source, simulate_at, simulate_grid

    source, wanted = Source(kernel, saved, draws, seed, backend), Outputs(output or [], json)
    if at:
        simulate_at(source, at, reading.dialect, inputs, wanted)
    else:
        simulate_grid(source, grid or [], crs, wanted)


@app.command()
@with_groups
def pca(
    table: TablePath,
    reading: Reading,
    inputs: Inputs = None,
    components: Annotated[int, Option("--components", "-n", min=1, help="How many.")] = 2,
    kernel: KernelText = None,
    labels: Annotated[
        str | None, Option(metavar="COLUMN", help="Colour the picture by this, which is no input.")
    ] = None,
    output: Annotated[list[Path] | None, outputs("A picture (.png), a table (- prints it) or a .mercer.")] = None,
    backend: BackendName = None,
    json: Json = False,
) -> None:
    """Find kernel principal components.

    \b
    Example:
      mercer pca soil.csv --labels use -o components.png -o components.csv
    """
    from mercer.cli.outputs import Outputs
    from mercer.cli.pca import pca_table

    pca_table(table, reading.dialect, inputs, kernel, components, labels, backend, Outputs(output or [], json))


@app.command()
@with_groups
def compare(
    table: TablePath,
    reading: Reading,
    other: Annotated[Path | None, Argument(metavar="[OTHER]", help="A second sample.")] = None,
    by: Annotated[str | None, Option(metavar="COLUMN", help="A column that splits TABLE in two samples.")] = None,
    against: Annotated[
        str | None, Option(metavar="C,D", help="Test whether the inputs are independent of these.")
    ] = None,
    inputs: Inputs = None,
    kernel: KernelText = None,
    permutations: Annotated[int, Option(min=1, help="The least p-value is 1 / (this + 1).")] = 999,
    seed: Seed = 0,
    json: Json = False,
) -> None:
    """Test whether two samples differ, or whether columns are independent.

    \b
    Examples:
      mercer compare soil.csv grid.csv --inputs x,y
      mercer compare soil.csv --by use --inputs zinc,dist
      mercer compare soil.csv --inputs x,y --against zinc
    """
    if sum(choice is not None for choice in (other, by, against)) != 1:
        raise typer.BadParameter("give one of a second table, --by and --against.")
    from mercer.cli.compare import Comparison

    comparison = Comparison(table, reading.dialect, inputs, kernel, permutations, seed, json)
    if other:
        comparison.with_table(other)
    elif by:
        comparison.by(by)
    else:
        comparison.against(against or "")


@app.command()
@with_groups
def variogram(
    table: TablePath,
    target: Annotated[str, Option(metavar="COLUMN", help="The measurements.")],
    reading: Reading,
    inputs: Annotated[str | None, Option(metavar="X,Y", help="The coordinates. By default, found by name.")] = None,
    transform: Annotated[Literal["log"] | None, Option(help="Use the target's logarithm.")] = None,
    bins: Annotated[int, Option(min=1, max=10_000, help="The number of bins.")] = 15,
    max_distance: Annotated[float | None, Option(help="By default, a third of the sites' span.")] = None,
    robust: Annotated[bool, Option("--robust", help="Use Cressie and Hawkins's estimate.")] = False,
    directions: Annotated[str | None, Option(metavar="0,90", help="Degrees clockwise from north.")] = None,
    kernel: Annotated[str | None, Option(metavar="TEXT", help="A kernel to fit, such as Spherical.")] = None,
    output: Annotated[list[Path] | None, outputs("A picture (.png) or a table.")] = None,
    json: Json = False,
) -> None:
    """Show how differences grow with distance, and fit a kernel to that.

    \b
    Example:
      mercer variogram soil.csv --target zinc --kernel Spherical -o bins.png
    """
    from mercer.cli.outputs import Outputs
    from mercer.cli.variogram import variogram_table

    binning = {"bins": bins, "max_distance": max_distance, "robust": robust}
    wanted = Outputs(output or [], json)
    variogram_table(table, reading.dialect, target, inputs, bool(transform), binning, directions, kernel, wanted)
