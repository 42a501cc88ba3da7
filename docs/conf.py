"""The manual as a site: `make docs`."""

import re

project = html_title = "Mercer"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_show_copyright = html_copy_source = False
myst_heading_anchors = 3

default_role = "literal"
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_member_order = "bysource"
autodoc_typehints = "none"
add_module_names = False
toc_object_entries_show_parents = "hide"

CODE = re.compile(r"(`[^`]*`)")
HEADING = re.compile(r"^(\w+)\n-{3,}\n", re.MULTILINE)
ENTRY = re.compile(r"^([\w\\]+(?:, [\w\\]+)*)(?: : |$)", re.MULTILINE)


def as_restructured_text(app, what, name, documented, options, lines):
    """Docstrings are plain text, with `code` and with lists of `name : meaning` under headings."""
    if str(getattr(documented, "__module__", "")).startswith("sklearn"):
        lines[:] = ["As in scikit-learn.", ""]
        return
    pieces = CODE.split("\n".join(lines))
    pieces[::2] = [re.sub(r"([|*]|_\b)", r"\\\1", prose) for prose in pieces[::2]]
    pieces[1::2] = [rf"\ {code}\ " for code in pieces[1::2]]
    opening, *sections = HEADING.split("".join(pieces))
    for heading, entries in zip(sections[::2], sections[1::2], strict=True):
        unwrapped = re.sub(r"\n +", " ", entries)
        named = ENTRY.sub(r"- **\1** ", unwrapped)
        opening += f".. rubric:: {heading}\n\n{named}"
    lines[:] = [*opening.splitlines(), ""]


def setup(app):
    app.connect("autodoc-process-docstring", as_restructured_text)
