"""Every Python block of the README, the contributors' guide and the manual runs, in order, a page at a time."""

import re
import textwrap
from pathlib import Path

import pandas as pd
import pytest
from command_line import run
from matplotlib import pyplot

import mercer

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
TEXTS = ROOT / "README.md", ROOT / "CONTRIBUTING.md", *sorted(ROOT.glob("docs/**/*.md"))
PAGES = [page for page in TEXTS if b"```python" in page.read_bytes()]


def executed(page):
    """The names that its blocks define."""
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python")
    for block in blocks:
        # Blank lines in front make a traceback give the page's own line numbers.
        source = "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])
        exec(compile(source, str(page), "exec"), names)
    pyplot.close("all")
    return names


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    executed(page)


def test_a_contribution_needs_only_to_be_exported(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = executed(ROOT / "CONTRIBUTING.md")
    for package, name in (mercer.kernels, "Cauchy"), (mercer.likelihoods, "Exponential"), (mercer.solvers, "Inverse"):
        monkeypatch.setattr(package, name, names[name], raising=False)
        monkeypatch.setattr(package, "__all__", [*package.__all__, name])
    pd.DataFrame({"x": names["X"][:, 0], "wait": names["waits"]}).to_csv("waits.csv", index=False)
    run("fit waits.csv --target wait --kernel Cauchy --likelihood exponential --set solver=Inverse -o waits.mercer")
    model = mercer.load("waits.mercer")
    found = model.kernel_, model.likelihood_, model.solver_
    assert [type(one).__name__ for one in found] == ["Cauchy", "Exponential", "Inverse"]
