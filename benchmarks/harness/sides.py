"""Run each side in a process of its own, as thread pools that share one spoil each other's timings.

A side is a module-level function that returns a dict of figures. It imports its library itself, so that no
other side pays for it in memory.
"""

import pickle
import subprocess
import sys
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace

from benchmarks.harness.worker import Unavailable

ROOT = Path(__file__).parents[2]
settings = SimpleNamespace(mercer_only=False, keep_peers=None)


class SideFailed(Exception):
    """The process of a side raised an error or crashed."""


def run(side, *args):
    """The figures of Mercer's `side(*args)`, with a warm compile cache."""
    figures, messages = in_process(side, *args)
    if "compiling" in messages.lower():
        figures, messages = in_process(side, *args)
    sys.stderr.write(messages)
    return figures


@cache
def run_peer(name, side, *args):
    """The figures of a peer's `side(*args)`, measured once per run, or None if the peer is left out."""
    kept = settings.keep_peers and settings.keep_peers / f"{_label(side, args)}.pickle"
    if kept and kept.exists():
        return pickle.loads(kept.read_bytes()) | {"name": f"{name}, earlier run"}
    if settings.mercer_only:
        return None
    try:
        figures, _ = in_process(side, *args)
    except Unavailable as reason:
        print(f"{name} is left out: {reason}.", file=sys.stderr)
        return None
    if kept:
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_bytes(pickle.dumps(figures))
    return figures | {"name": name}


def in_process(side, *args, env=None):
    """The figures of `side(*args)` in a fresh process, and what that wrote to stderr."""
    program = "import sys; from benchmarks.harness.worker import serve; serve(sys.argv[1])"
    with TemporaryDirectory() as folder:
        mailbox = Path(folder, "mailbox")
        mailbox.write_bytes(pickle.dumps((side, args)))
        command = [sys.executable, "-c", program, mailbox]
        process = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
        if process.returncode:
            sys.stderr.write(process.stderr)
            raise SideFailed(f"{_label(side, args)} ended with status {process.returncode}")
        result = pickle.loads(mailbox.read_bytes())
    if isinstance(result, Unavailable):
        raise result
    return result, process.stderr


def _label(side, args):
    return "-".join(getattr(part, "__name__", str(part)) for part in (side, *args))
