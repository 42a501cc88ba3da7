"""The form that every summary takes: a title, and facts under short headings."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from mercer.kernels import Kernel, Learn
from mercer.kernels.given import show

Facts: TypeAlias = Mapping[str, str | list[str]]
"""One line or several under each heading. A heading with none is left out."""

_WIDTH, _LEAST_INDENT, _MOST_LISTED = 110, 16, 30


def summarize(model: Any, kind: str, source: str, facts: Facts) -> str:
    """The `facts`, below what the model was fitted to: its target, `source`, inputs and any classes."""
    inputs = [model.schema_.label(at) for at in range(model.schema_.width)]
    shared = {"Inputs": listed(inputs), "Classes": listed(getattr(model, "classes_", []))}
    return tabulate(title(model, kind, source), {**shared, **facts})


def title(model: Any, kind: str, source: str) -> str:
    targets = getattr(model, "target_names_", None)
    return kind + (f" for {listed(targets)}" if targets else "") + (f", from {source}" if source else "")


def tabulate(title: str, facts: Facts) -> str:
    longest, lines = max(map(len, facts)), [title, ""]
    indent = _LEAST_INDENT if longest < _LEAST_INDENT else longest + 2
    for name, fact in facts.items():
        entries = [fact] if isinstance(fact, str) else fact
        wrapped = [
            line for one in entries for line in textwrap.wrap(one, _WIDTH - _LEAST_INDENT, subsequent_indent="  ")
        ]
        lines += [f"{'' if at else name:<{indent}}{line}" for at, line in enumerate(wrapped)]
    return "\n".join(lines)


def counted(count: float, noun: str) -> str:
    return f"{count:,.10g} {noun}{'' if count == 1 else 's'}"


def counted_rows(rows: int, sites: int) -> str:
    return counted(rows, "row") + (f" at {counted(sites, 'distinct site')}" if sites != rows else "")


def listed(names: Sequence[Any]) -> str:
    rest = f" and {len(names) - _MOST_LISTED:,} more" if len(names) > _MOST_LISTED else ""
    return ", ".join(map(str, names[:_MOST_LISTED])) + rest


def kernel_lines(kernel: Kernel) -> list[str]:
    """A line for each term of a sum."""
    return kernel.expression(4).replace(" + ", "\n+ ").splitlines()


def fixed_values(kernel: Kernel | None, noise: float | Learn | None) -> list[str]:
    """The names of the parameters that were given as numbers, and so were not learned."""
    names = []
    for leaf in kernel.leaves() if kernel else ():
        given = [name for name in leaf.parameters() if not isinstance(getattr(leaf, name), Learn | None)]
        names += [f"{name}={show(getattr(leaf, name), 4)} in {type(leaf).__name__}" for name in given]
    return names + ["the noise"] * isinstance(noise, float)
