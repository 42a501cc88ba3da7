"""Where results go. Each file's ending chooses its kind, and all are checked before the work starts."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from importlib import import_module
from pathlib import Path
from typing import Any

import pandas as pd

import mercer
from mercer.cli.messages import tell
from mercer.cli.models import print_model, summary
from mercer.inputs import warn
from mercer.io.atomic import atomic_path
from mercer.io.sources import STREAM
from mercer.io.table_output import Style, write_table

_ENDINGS = {
    "table": (".csv", ".tsv", ".txt", ".csv.gz", ".tsv.gz", ".xlsx", ".parquet", ".jsonl", ""),
    "picture": (".png", ".pdf", ".svg", ".jpg"),
    "GeoTIFF": (".tif", ".tiff"),
    "model": (".mercer",),
    "report": (".html", ".htm"),
}
_EXTRAS = {".parquet": "pyarrow", ".tif": "rasterio", ".tiff": "rasterio"}
_PANELS_ACROSS, _MOST_PANELS = 3, 9


@dataclass(frozen=True)
class Outputs:
    paths: Sequence[Path]
    as_json: bool = False
    report: Path | None = None

    def checked(self, kinds: Sequence[str], *sources: Path | None, printing: bool = True) -> "Outputs":
        """Refuse paths of other kinds, and those that cannot be written. If `printing`, no path means `-`."""
        for path in self.paths:
            _check(path, kinds, sources)
        if self.report:
            _check(self.report, ["report"], sources)
        return replace(self, paths=self.paths or [STREAM] * printing)

    def of(self, kind: str) -> list[Path]:
        return [path for path in self.paths if _ending(path) in _ENDINGS[kind]]

    def write(self, kind: str, write: Callable[[Path], None]) -> None:
        for path in self.of(kind):
            write(path)
            if path != STREAM:
                tell(f"Wrote {path}.")

    def table(self, pieces: Iterable[pd.DataFrame], style: Style | None = None) -> None:
        self.write("table", lambda path: write_table(pieces, path, replace(style or Style(), as_json=self.as_json)))

    def picture(self, panels: Sequence[Callable[[Any], Any]], size: tuple[float, float] = (7, 4.5)) -> None:
        """A figure of the first few panels, each of which draws on the axes that it is given."""

        def draw(path: Path) -> None:
            from matplotlib.figure import Figure

            if len(shown := panels[:_MOST_PANELS]) < len(panels):
                warn(f"{path} shows the first {len(shown)} of {len(panels):,} maps. A GeoTIFF or a table holds all.")
            across = 2 if len(shown) == 4 else min(len(shown), _PANELS_ACROSS)
            down = -(-len(shown) // across)
            figure = Figure((size[0] * across, size[1] * down), layout="compressed")
            figure.get_layout_engine().set(wspace=0.08, hspace=0.08)  # type: ignore[union-attr, call-arg]
            for at, panel in enumerate(shown, 1):
                panel(figure.add_subplot(down, across, at))
            with atomic_path(path) as temporary:
                figure.savefig(temporary, dpi=150, bbox_inches="tight")

        self.write("picture", draw)

    def describe(self, model: Any) -> None:
        """The model's summary as a note, or as the result for a script that gets no table."""
        if self.as_json and STREAM not in self.paths:
            print_model(model, as_json=True)
        else:
            tell(summary(model))

    def model(self, model: Any, X: pd.DataFrame, y: pd.Series | None, **per_row: Any) -> None:
        """The model's file and its report."""
        self.write("model", lambda path: mercer.save(model, path))
        if self.report:
            from mercer import plot

            page = plot.report(model, X, y, **per_row)
            with atomic_path(self.report) as temporary:
                temporary.write_text(page, encoding="utf-8")
            tell(f"Wrote {self.report}.")


def _check(output: Path, kinds: Sequence[str], sources: Iterable[Path | None]) -> None:
    """The ending must suit, so that a slip never puts a model or a picture in the place of a table."""
    if output != STREAM:
        _require_writable(output, sources)
    endings = [ending for kind in kinds for ending in _ENDINGS[kind]]
    if _ending(output) not in endings:
        raise ValueError(f"Cannot write {output}: here the name must end in {' or '.join(filter(None, endings))}.")
    if extra := _EXTRAS.get(_ending(output)):
        import_module(extra)


def _require_writable(output: Path, sources: Iterable[Path | None]) -> None:
    """Refuse an output that would replace an input, or that would fail only after a long fit."""
    if output.is_dir():
        raise IsADirectoryError(f"The output {output} is a folder. Give a file name.")
    if not output.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {output}: there is no folder {output.parent}.")
    if not os.access(output if output.exists() else output.parent, os.W_OK):
        raise PermissionError(f"Cannot write {output}: permission denied.")
    if output.is_file() and any(os.path.samestat(output.stat(), source) for source in _statuses(sources)):
        raise FileExistsError(f"The output {output} is also an input. Give another name.")


def _statuses(sources: Iterable[Path | None]) -> list[os.stat_result]:
    """Standard input counts too, as it may come from a file."""
    return [os.fstat(0) if source == STREAM else source.stat() for source in sources if source]


def _ending(path: Path) -> str:
    return "".join(path.suffixes[-2:] if path.suffix.lower() == ".gz" else [path.suffix]).lower()
