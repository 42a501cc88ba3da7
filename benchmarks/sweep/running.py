"""Run the sweep a library at a time: Mercer first, as its time says how long a peer is worth waiting for."""

import json
import os
import sys
from dataclasses import dataclass, field

from benchmarks.harness.sides import settings
from benchmarks.harness.standing import Standing
from benchmarks.sweep.registry import MERCER, all_jobs, job_modules, prepare

MERCER_CAP, LEAST_CAP, MOST_CAP = 100, 3, 40  # seconds


@dataclass
class Result:
    name: str
    rows: int
    ours: dict
    peers: dict[str, dict] = field(default_factory=dict)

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


def sweep(selected, patience, one_core):
    """A result for each (name, rows). A peer gets `patience` times Mercer's time, within the caps."""
    if one_core:
        limits = [f"{pool}_NUM_THREADS" for pool in ("OMP", "OPENBLAS", "MKL", "RAYON")]
        os.environ.update(dict.fromkeys([*limits, "LOKY_MAX_CPU_COUNT"], "1"))
    with Standing(job_modules(), one_core) as process:
        results = [Result(name, rows, _measure(process, name, MERCER, rows, MERCER_CAP)) for name, rows in selected]
    for library in dict.fromkeys(library for name, _ in selected for library in all_jobs()[name].sides):
        if library != MERCER:
            with Standing(job_modules(), one_core) as process:
                _race(process, library, results, patience, one_core)
    return results


def _race(process, library, results, patience, one_core):
    stopped = {}
    for result in results:
        name, rows = result.name, result.rows
        if not (side := all_jobs()[name].sides.get(library)) or not result.ran:
            continue
        cap = min(max(patience * result.ours["seconds"], LEAST_CAP), MOST_CAP)
        if result.fastest:  # there is no use in waiting for the second best
            cap = min(cap, max(result.peers[result.fastest]["seconds"], LEAST_CAP))
        if rows > side.most_rows:
            found = {"problem": f"cannot do more than {side.most_rows:,} rows"}
        elif name in stopped and rows >= 100_000:
            found = {"problem": f"was already stopped at {stopped[name]:,} rows"}
        else:
            found = _kept_or_measured(process, name, library, rows, cap, one_core)
        if "capped" in found:
            stopped[name] = rows
        result.peers[library] = found


def _kept_or_measured(process, name, library, rows, cap, one_core):
    kept = settings.keep_peers and settings.keep_peers / f"{name}@{rows}-{library}{'-one-core' * one_core}.json"
    if kept and kept.exists():
        found = json.loads(kept.read_text())
        if "capped" not in found or found["seconds"] >= 0.7 * cap or settings.mercer_only:
            return found
    if settings.mercer_only:
        return {"problem": "was left out"}
    found = _measure(process, name, library, rows, cap)
    if kept and "seconds" in found:
        kept.parent.mkdir(parents=True, exist_ok=True)
        kept.write_text(json.dumps(found))
    return found


def _measure(process, name, library, rows, cap):
    found = process.measure(prepare, name, library, rows, cap=cap)
    outcome = found.get("problem") or f"{'more than ' * ('capped' in found)}{found['seconds']:.3g} s"
    print(f"{name}@{rows}, {library}: {outcome}", file=sys.stderr, flush=True)
    return found
