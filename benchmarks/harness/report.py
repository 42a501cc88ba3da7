"""Write rows as a Markdown table, a line at a time, and describe the machine."""

import os
import platform
from functools import cache
from importlib.metadata import distributions
from pathlib import Path

_COLUMNS = {"Case": 38, "Measure": 36, "Mercer": 9, "Peer": 30, "Ratio": 6, "Target": 14, "Met": 7}
_PACKAGES = "mercer numpy scipy numba scikit-learn gpboost gpytorch torch pykeops celerite2 statsmodels"


@cache
def machine():
    cpuinfo = Path("/proc/cpuinfo")
    lines = cpuinfo.read_text().splitlines() if cpuinfo.exists() else []
    models = (line.split(":")[1].strip() for line in lines if line.startswith("model name"))
    installed = {package.name: package.version for package in distributions()}
    return {
        "processor": next(models, platform.machine()),
        "cores": len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count(),
        "memory": f"{os.sysconf('SC_PHYS_PAGES') * os.sysconf('SC_PAGE_SIZE') / 1e9:.0f} GB",
        "system": platform.system(),
        "python": platform.python_version(),
    } | {name: installed[name] for name in _PACKAGES.split() if name in installed}


def print_machine(facts):
    print(", ".join(f"{key}: {value}" for key, value in facts.items()))


def print_table(heading, rows):
    """A whole table at once, with columns as wide as their cells."""
    rows = list(rows)
    widths = [max(map(len, column)) for column in zip(heading, *rows, strict=True)]
    for cells in [heading, ["-" * width for width in widths], *rows]:
        _print_line(*cells, widths=widths)


def print_heading():
    print_machine(machine())
    print("\nRatio is the peer's figure divided by Mercer's.\n")
    _print_line(*_COLUMNS)
    _print_line(*("-" * width for width in _COLUMNS.values()))


def print_row(case, row):
    peer = f"{_number(row.theirs)} ({row.peer})" if row.peer else ""
    ratio = "" if row.ratio is None else _number(row.ratio, digits=3)
    bounds = {"≥": row.at_least, "≤": row.at_most, "ratio ≥": row.ratio_at_least}
    target = ", ".join(f"{sign} {_number(bound)}" for sign, bound in bounds.items() if bound is not None)
    verdict = {True: "yes", False: "**no**", None: "no peer" if target else ""}[row.met]
    _print_line(case, row.measure, _number(row.ours), peer, ratio, target, verdict)


def print_note(case, note):
    _print_line(case, note, *[""] * (len(_COLUMNS) - 2))


def _number(value, digits=4):
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"


def _print_line(*cells, widths=None):
    padded = (cell.ljust(width) for cell, width in zip(cells, widths or _COLUMNS.values(), strict=True))
    print(f"| {' | '.join(padded)} |", flush=True)
