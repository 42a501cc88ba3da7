"""The manual as a site: `make docs`."""

import inspect
import re
from functools import cached_property

project = html_title = "Mercer"
extensions = ["myst_parser", "sphinx.ext.autodoc"]
html_theme = "furo"
html_show_copyright = html_copy_source = False
myst_heading_anchors = 3

default_role = "literal"
autodoc_default_options = {"members": True, "undoc-members": True}
autodoc_typehints = "none"
add_module_names = False
toc_object_entries_show_parents = "hide"

FOR_USERS = {"diag", "matvec", "variogram", "spectral_density", "fourier_coefficients", "sample_frequencies"}
FOR_USERS |= {"profile", "from_range", "mesh", "precision", "correlation"}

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
        named = ENTRY.sub(lambda entry: f"- **{entry[1]}**" + ": " * (entry[0] != entry[1]), unwrapped)
        opening += f".. rubric:: {heading}\n\n{named}"
    lines[:] = [*opening.splitlines(), ""]


def is_internal(app, what, name, member, skip, options):
    """Leave out fields, which the signature shows, and the methods that only Mercer and scikit-learn call."""
    if what == "module":
        return None
    if app.env.docname in ("api/kernels", "api/solvers"):
        return name not in FOR_USERS
    shown = inspect.isroutine(member) or isinstance(member, property | cached_property)
    return skip or not shown or name.endswith(("_request", "_routing"))


def link_within_site(app, *names_and_source):
    """The benchmarks' README and the contributors' guide are outside this folder, so pages here include them."""
    source = names_and_source[-1]
    source[0] = re.sub(r"\]\((\.\./)?benchmarks/README\.md", "](/benchmarks-running.md", source[0])
    source[0] = re.sub(r"\]\((\.\./)?CONTRIBUTING\.md", "](/contributing.md", source[0])


def setup(app):
    app.connect("autodoc-skip-member", is_internal)
    app.connect("source-read", link_within_site)
    app.connect("include-read", link_within_site)
    app.connect("autodoc-process-docstring", as_restructured_text)
