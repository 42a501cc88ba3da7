"""Options that several commands share. Nothing heavy is imported here, so that `--help` is quick."""

import atexit
import gc
from collections.abc import Callable
from dataclasses import dataclass, fields, is_dataclass
from enum import StrEnum
from functools import cache, wraps
from importlib import import_module
from inspect import Parameter, signature
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from typer import Argument, Option

from mercer.cli.messages import plain_messages

if TYPE_CHECKING:
    from mercer.io.sources import Dialect


class Backend(StrEnum):
    CPU = "cpu"
    CUDA = "cuda"
    DASK = "dask"


class DecimalMark(StrEnum):
    POINT = "."
    COMMA = ","


class DateOrder(StrEnum):
    DAY_FIRST = "day-first"
    MONTH_FIRST = "month-first"


class Family(StrEnum):
    GP = "gp"
    RIDGE = "ridge"
    SVM = "svm"
    LINEAR = "linear"
    BAYESIAN = "bayesian"
    MEASUREMENT_ERROR = "measurement-error"
    OUTLIERS = "outliers"
    COX = "cox"


class Transform(StrEnum):
    LOG = "log"
    BOX_COX = "box-cox"


def _one_character(separator: str | None) -> str | None:
    if separator is not None:
        separator = {"tab": "\t", r"\t": "\t", "space": " "}.get(separator, separator)
        if len(separator.encode()) != 1 or separator in '"\r\n':
            raise typer.BadParameter("give one character such as ';', or the word tab or space.")
    return separator


def _share(level: float | None) -> float | None:
    if level is not None and not 0 < level < 1:
        raise typer.BadParameter("give a number between 0 and 1, such as 0.95.")
    return level


def positive(number: float | None) -> float | None:
    if number is not None and not 0 < number < float("inf"):
        raise typer.BadParameter("give a positive number.")
    return number


def _of_reading(help: str, **settings: Any) -> Any:
    return Option(help=help, rich_help_panel="Reading the table (rarely needed)", **settings)


def _of_model(help: str, *names: str, **settings: Any) -> Any:
    return Option(*names, help=help, rich_help_panel="The model", **settings)


def _of_rows(help: str, metavar: str = "COLUMN") -> Any:
    return Option(help=help, metavar=metavar, rich_help_panel="Rows that differ")


def outputs(help: str) -> Any:
    return Option("--output", "-o", metavar="FILE", help=f"{help} May be repeated.")


TablePath = Annotated[Path, Argument(metavar="TABLE", help="CSV, TSV (also .gz), Excel or Parquet, or - for a pipe.")]
ModelPath = Annotated[Path, Argument(metavar="MODEL", help="A file saved by mercer fit or mercer.save.")]
Inputs = Annotated[str | None, Option(metavar="A,B", help="The input columns. By default, all that suit.")]
KernelText = Annotated[
    str | None, Option(metavar="TEXT", help="A kernel expression. By default, chosen from the data.")
]
Json = Annotated[bool, Option("--json", help="Print the result as JSON.")]
Latent = Annotated[bool, Option("--latent", help="Predict the underlying function, not a new measurement.")]
Level = Annotated[float | None, Option(callback=_share, help="Add an interval of this probability, such as 0.95.")]
Seed = Annotated[int, Option(min=0, help="The same seed gives the same result.")]
BackendName = Annotated[
    Backend | None, Option(help="Where to compute: cpu, an NVIDIA GPU (cuda) or a Dask cluster.", show_default=False)
]
Crs = Annotated[str | None, Option(metavar="CODE", help="The coordinates' system, such as EPSG:28992.")]


@dataclass(frozen=True)
class Reading:
    separator: Annotated[str | None, _of_reading("One character, or tab or space.", callback=_one_character)] = None
    decimal: Annotated[DecimalMark | None, _of_reading("The decimal mark.")] = None
    dates: Annotated[DateOrder | None, _of_reading("How to read 01/02/2024.")] = None
    header_row: Annotated[int | None, _of_reading("The row of column names.", min=1)] = None
    encoding: Annotated[str | None, _of_reading("Such as cp1252 or cp1251.")] = None
    sheet: Annotated[str | None, _of_reading("The name of a workbook's sheet.")] = None

    @property
    def dialect(self) -> "Dialect":
        from mercer.io.sources import Dialect

        return Dialect(*vars(self).values())


@dataclass(frozen=True)
class Recipe:
    """Which model to fit to which columns."""

    target: Annotated[str | None, Option(metavar="COLUMN", help="The column to predict.")] = None
    inputs: Inputs = None
    model: Annotated[
        Family | None,
        _of_model(f"{', '.join(Family)}. By default, gp for numbers and svm for classes.", metavar="NAME"),
    ] = None
    classify: Annotated[bool, _of_model("Take the target's numbers as classes.", "--classify")] = False
    kernel: Annotated[str | None, _of_model("A kernel expression. By default, chosen from the data.")] = None
    noise: Annotated[str | None, _of_model("The noise variance, or a column of them. By default, learned.")] = None
    trend: Annotated[str | None, _of_model("constant, linear, quadratic, a known mean, or covariates A,B.")] = None
    likelihood: Annotated[str | None, _of_model("Such as poisson, negative-binomial, gamma or student-t.")] = None
    transform: Annotated[Transform | None, _of_model("Model a positive target on this scale.")] = None
    settings: Annotated[
        list[str] | None, _of_model("Any other parameter, as in C=10. May be repeated.", "--set", metavar="NAME=VALUE")
    ] = None
    backend: BackendName = None
    weights: Annotated[str | None, _of_rows("How many times each row counts.")] = None
    exposure: Annotated[str | None, _of_rows("Each row's trials, time or area, under a --likelihood.")] = None
    per_row: Annotated[
        list[str] | None, _of_rows("Any other argument of the fit, as in x_noise=var_x.", metavar="NAME=COLUMN")
    ] = None


_WITHOUT_MODELS = {"compare", "simulate", "variogram"}  # and so without scikit-learn, a third of the time to start


def with_groups(command: Callable[..., None]) -> Callable[..., None]:
    """The command with plain messages, and with each dataclass among its parameters spread into options."""
    own = signature(command).parameters
    groups: dict[str, Any] = {name: one.annotation for name, one in own.items() if is_dataclass(one.annotation)}

    @wraps(command)
    def run(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        _load_library(command.__name__ not in _WITHOUT_MODELS)
        with plain_messages():
            command(**given)

    spread = [
        each.replace(kind=Parameter.KEYWORD_ONLY)
        for name, one in own.items()
        for each in (signature(groups[name]).parameters.values() if name in groups else [one])
    ]
    run.__signature__ = signature(command).replace(parameters=spread)  # type: ignore[attr-defined]
    run.__annotations__ = {each.name: each.annotation for each in spread}
    return run


@cache
def _load_library(models: bool) -> None:
    """Import with the garbage collector off. Searching the modules for garbage takes a fifth of a short command."""
    gc.disable()
    import_module("mercer.cli.outputs")
    if models:
        import_module("mercer.models.base")
    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
