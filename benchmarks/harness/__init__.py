"""All that a file of cases needs."""

from benchmarks.harness.registry import case
from benchmarks.harness.rows import check, compare, race
from benchmarks.harness.sides import in_process, run, run_peer
from benchmarks.harness.worker import Unavailable, timed

__all__ = ["Unavailable", "case", "check", "compare", "in_process", "race", "run", "run_peer", "timed"]
