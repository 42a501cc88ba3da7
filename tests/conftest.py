import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import numpy as np
import pytest

os.environ.setdefault("MPLBACKEND", "Agg")
# A job that a shell starts in the background ignores Ctrl-C, and the tests of it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def reference_data():
    folder = Path(os.environ.get("MERCER_DATA", Path(__file__).parents[2] / "shared" / "data"))
    if not folder.is_dir():
        pytest.skip("the reference data is absent")
    return folder


@pytest.fixture
def new_process(tmp_path):
    """Runs a script in a fresh interpreter, in the test's own folder, and gives what it printed."""

    def run(script):
        command = [sys.executable, "-c", textwrap.dedent(script)]
        environment = os.environ | {"PYTHONPATH": str(Path(__file__).parent)}  # for what the tests share
        result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True, timeout=300)
        assert result.returncode == 0, result.stderr
        return result.stdout

    return run
