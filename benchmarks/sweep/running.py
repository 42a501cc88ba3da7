"""Run the sweep from the smallest size up. Mercer goes first, as its time says how long a peer is worth waiting for."""

import json
import os
import sys
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import groupby, product
from time import monotonic

from benchmarks.harness.sides import settings
from benchmarks.harness.standing import Standing
from benchmarks.sweep.registry import MERCER, all_jobs, job_modules, prepare

MERCER_CAP, LEAST_CAP, MOST_CAP = 100, 2, 30  # seconds
LARGE = 10_000  # rows


@dataclass
class Result:
    name: str
    rows: int
    ours: dict
    peers: dict[str, dict] = field(default_factory=dict)

    @classmethod
    def of(cls, record):
        return cls(record["name"], record["rows"], record["ours"], record["peers"])

    @property
    def label(self):
        return f"{self.name}@{self.rows}"

    @property
    def fastest(self):
        """The library with the least time, where that of one that was stopped is its cap."""
        timed = {library: found for library, found in self.peers.items() if "seconds" in found}
        return min(timed, key=lambda library: (timed[library]["seconds"], "capped" in timed[library]), default=None)

    @property
    def ratio(self):
        return self.peers[self.fastest]["seconds"] / self.ours["seconds"] if self.fastest and self.ran else None

    @property
    def ran(self):
        return "figure" in self.ours


class Sweep:
    """A peer gets `patience` times Mercer's time, within the caps. `results` grows as the work is done."""

    def __init__(self, patience, one_core, minutes):
        self.results, self._stopped = [], {}
        self._patience, self._one_core, self._deadline = patience, one_core, monotonic() + 60 * minutes
        if one_core:
            limits = [f"{pool}_NUM_THREADS" for pool in ("OMP", "OPENBLAS", "MKL", "RAYON")]
            os.environ.update(dict.fromkeys([*limits, "LOKY_MAX_CPU_COUNT"], "1"))

    def run(self, selected, keep):
        """Measure each (name, rows), and `keep(results)` after each side. Raises `TimeoutError` when time is up."""
        libraries = dict.fromkeys(library for name, _ in selected for library in all_jobs()[name].sides)
        with ExitStack() as stack:
            self._processes = {one: stack.enter_context(Standing(job_modules(), self._one_core)) for one in libraries}
            for _, stage in groupby(sorted(selected, key=_stage), _stage):
                first = len(self.results)
                for name, rows in stage:
                    self.results.append(Result(name, rows, self._measure(name, MERCER, rows, MERCER_CAP)))
                    keep(self.results)
                for library, result in product(libraries, self.results[first:]):
                    if library != MERCER and library in all_jobs()[result.name].sides and result.ran:
                        result.peers[library] = self._race(library, result)
                        keep(self.results)

    def _race(self, library, result):
        name, rows = result.name, result.rows
        if rows > (most := all_jobs()[name].sides[library].most_rows):
            return {"problem": f"cannot do more than {most:,} rows"}
        if rows > LARGE and (name, library) in self._stopped:
            return {"problem": f"was already stopped at {self._stopped[name, library]:,} rows"}
        cap = min(max(self._patience * result.ours["seconds"], LEAST_CAP), MOST_CAP)
        if result.fastest:  # there is no use in waiting for the second best
            cap = min(cap, max(result.peers[result.fastest]["seconds"], LEAST_CAP))
        if "capped" in (found := self._kept_or_measured(name, library, rows, cap)):
            self._stopped[name, library] = rows
        return found

    def _kept_or_measured(self, name, library, rows, cap):
        kept = (
            settings.keep_peers and settings.keep_peers / f"{name}@{rows}-{library}{'-one-core' * self._one_core}.json"
        )
        if kept and kept.exists():
            found = json.loads(kept.read_text())
            if "capped" not in found or found["seconds"] >= 0.7 * cap or settings.mercer_only:
                return found
        if settings.mercer_only:
            return {"problem": "was left out"}
        found = self._measure(name, library, rows, cap)
        if kept and "seconds" in found:
            kept.parent.mkdir(parents=True, exist_ok=True)
            kept.write_text(json.dumps(found))
        return found

    def _measure(self, name, library, rows, cap):
        found = self._processes[library].measure(prepare, name, library, rows, cap=cap, deadline=self._deadline)
        outcome = found.get("problem") or f"{'more than ' * ('capped' in found)}{found['seconds']:.3g} s"
        print(f"{name}@{rows}, {library}: {outcome}", file=sys.stderr, flush=True)
        return found


def _stage(row):
    """Rows of one stage run a library at a time. Large ones run one by one, so that a stop leaves few without peers."""
    name, rows = row
    return rows >= all_jobs()[name].slow_from, rows, name if rows > LARGE else ""
