"""The commands and their options. Each imports its work when it runs, so that `--help` is quick."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Option

from mercer.cli.messages import plain_messages

app = typer.Typer(
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


class DecimalMark(StrEnum):
    POINT = "."
    COMMA = ","


class DateOrder(StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


def _one_character(separator: str | None) -> str | None:
    if separator is not None:
        separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(separator, separator)
        if len(separator.encode()) != 1 or separator in '"\r\n':
            raise typer.BadParameter("give one character such as ';', or the word tab or space.")
    return separator


def _print_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"mercer {version('mercer')}")
        raise typer.Exit


READING = "Reading the table (rarely needed)"
TablePath = Annotated[Path, Argument(metavar="TABLE", help="A CSV or TSV file, which may be gzipped.")]
Separator = Annotated[
    str | None,
    Option(help="One character, or tab or space.", callback=_one_character, rich_help_panel=READING),
]
Decimal = Annotated[DecimalMark | None, Option(help="The decimal mark.", rich_help_panel=READING)]
Dates = Annotated[DateOrder | None, Option(help="How to read 01/02/2024.", rich_help_panel=READING)]
HeaderRow = Annotated[int | None, Option(min=1, help="The row of column names.", rich_help_panel=READING)]
Encoding = Annotated[str, Option(help="Such as cp1252 or utf-16.", rich_help_panel=READING)]


@app.callback()
def main(
    version: Annotated[
        bool, Option("--version", help="Print the version.", callback=_print_version, is_eager=True)
    ] = False,
) -> None:
    """Fit a Gaussian process to a table, and predict with uncertainty.

    \b
    Examples:
      mercer fit soil.csv --target zinc --inputs x,y -o soil.mercer
      mercer predict soil.mercer grid.csv -o predictions.csv
    """


@app.command()
def fit(
    table: TablePath,
    target: Annotated[str, Option(metavar="COLUMN", help="The column to predict.")],
    inputs: Annotated[
        str | None,
        Option(
            metavar="A,B", help="The columns to predict it from. By default, all other numbers, dates and categories."
        ),
    ] = None,
    output: Annotated[Path | None, Option("--output", "-o", help="Where to save the model.")] = None,
    kernel: Annotated[str | None, Option(help="A kernel expression. By default, chosen from the data.")] = None,
    noise: Annotated[float | None, Option(help="The noise variance. By default, learned.")] = None,
    trend: Annotated[
        str, Option(help="constant, linear, quadratic, a known mean, or covariate columns A,B.")
    ] = "constant",
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
    header_row: HeaderRow = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Fit a model to a table and print its summary.

    \b
    Examples:
      mercer fit soil.csv --target zinc --inputs x,y -o soil.mercer
      mercer fit soil.csv --target zinc --kernel "Matern(nu=2.5)" --trend linear
    """
    with plain_messages():
        from mercer.cli.fit import fit_table
        from mercer.io.tables import Dialect

        dialect = Dialect(separator, decimal, dates, header_row, encoding)
        fit_table(table, dialect, output, target=target, inputs=inputs, kernel=kernel, noise=noise, trend=trend)


@app.command()
def predict(
    model: Annotated[Path, Argument(metavar="MODEL", help="A file saved by mercer fit.")],
    table: TablePath,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Where to write. By default, standard output.")
    ] = None,
    latent: Annotated[bool, Option("--latent", help="Give the sd of the function, not of a new measurement.")] = False,
    keep_formulas: Annotated[
        bool, Option("--keep-formulas", help="Copy cells such as =A1 without a ' before them.")
    ] = False,
    separator: Separator = None,
    decimal: Decimal = None,
    dates: Dates = None,
    header_row: HeaderRow = None,
    encoding: Encoding = "utf-8",
) -> None:
    """Add a predicted mean and sd to each row of a table.

    \b
    Example:
      mercer predict soil.mercer grid.csv -o predictions.csv
    """
    with plain_messages():
        from mercer.cli.predict import predict_table
        from mercer.io.tables import Dialect

        dialect = Dialect(separator, decimal, dates, header_row, encoding)
        predict_table(model, table, dialect, output, latent=latent, keep_formulas=keep_formulas)
