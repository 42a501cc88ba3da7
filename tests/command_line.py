"""Run the `mercer` command inside the tests' process."""

import io
import shlex

import pandas as pd
from typer.testing import CliRunner

from mercer.cli import app


def run(command, code=0, stdin=None):
    result = CliRunner().invoke(app, shlex.split(command), stdin, catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def frame(text):
    return pd.read_csv(io.StringIO(text))
