"""A progress bar for work that lasts, on a terminal or in a notebook and nowhere else."""

import sys
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from mercer.engine.threads import Result, Task, spans, thread_map

_PATIENCE = 2.0  # seconds

_tick: ContextVar[Callable[[str], None] | None] = ContextVar("tick", default=None)


def tick(stage: str = "") -> None:
    """Say that a step is done, and perhaps what comes next, to whatever `progress` is open."""
    if report := _tick.get():
        report(stage)


def watched_map(work: Callable[[Task], Result], tasks: Sequence[Task], at_once: int = 16) -> Iterator[Result]:
    """`thread_map` that reports its progress, and holds only a few results `at_once`."""
    for some in spans(len(tasks), at_once):
        yield from thread_map(work, tasks[some])
        tick()


@contextmanager
def progress(what: str) -> Iterator[Callable[..., None]]:
    """Show `what` once it has lasted a while. Work inside reports through `tick`; nested bars join the outer one."""
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if _tick.get() or not watched or threading.current_thread() is not threading.main_thread():
        yield tick
        return
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

    columns = TextColumn("{task.description}", markup=False), BarColumn(), TimeElapsedColumn()
    bar = Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False)
    task, start = bar.add_task(what, total=None), time.monotonic()
    with ExitStack() as shown:

        def report(stage: str) -> None:
            if stage:
                bar.update(task, description=f"{what}: {stage}")
            if not bar.live.is_started and time.monotonic() - start > _PATIENCE:
                shown.enter_context(bar)

        shown.callback(_tick.reset, _tick.set(report))
        yield tick
