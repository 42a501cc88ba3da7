"""Every Python block of the README and the manual runs, in order, a page at a time."""

import re
import textwrap
from pathlib import Path

import pytest
from matplotlib import pyplot

ROOT = Path(__file__).parents[1]
BLOCK = re.compile(r"^ *```python\n(.*?)^ *```", re.DOTALL | re.MULTILINE)
PAGES = [page for page in (ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))) if b"```python" in page.read_bytes()]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text, names = page.read_text(encoding="utf-8"), {"__name__": "__main__"}
    blocks = list(BLOCK.finditer(text))
    assert len(blocks) == text.count("```python")
    for block in blocks:
        # Blank lines in front make a traceback give the page's own line numbers.
        source = "\n" * text.count("\n", 0, block.start(1)) + textwrap.dedent(block[1])
        exec(compile(source, str(page), "exec"), names)
    pyplot.close("all")
