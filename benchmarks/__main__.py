"""Race Mercer against its peers. The exit status is 1 if a target is missed or a case fails."""

import argparse
import json
import os
import sys
from contextlib import suppress
from dataclasses import asdict
from math import inf
from pathlib import Path

from benchmarks import data
from benchmarks.harness import Unavailable, report
from benchmarks.harness.registry import find_cases
from benchmarks.harness.sides import SideFailed, settings


def main():
    options = parse_options()
    settings.mercer_only, settings.keep_peers = options.mercer_only, options.keep_peers
    (run_sweep if options.patterns[:1] == ["sweep"] else run_cases)(options)


def run_sweep(options):
    from benchmarks.sweep import ranking, registry, running

    selected = registry.find_rows(options.patterns[1:])
    if not selected:
        sys.exit("No job has such a name and size. See them all with sweep --list.")
    if options.list:
        print("\n".join(f"{name}@{rows}" for name, rows in selected))
        return

    def keep(results):
        write_json(options.json, [asdict(result) | {"ratio": result.ratio} for result in results])

    if options.show:
        runs = [json.loads(path.read_text()) for path in options.show]
        latest = {(record["name"], record["rows"]): record for run in runs for record in run["rows"]}
        results = [running.Result.of(latest[row]) for row in selected if row in latest]
        report.print_machine(runs[0]["machine"])
    else:
        report.print_machine(report.machine())
        sweep = running.Sweep(options.patience, options.one_core, options.minutes)
        with suppress(KeyboardInterrupt, TimeoutError):
            sweep.run(selected, keep)
        results = sweep.results
    faults, done = ranking.print_ranking(results), {(result.name, result.rows) for result in results}
    if missing := [f"{name}@{rows}" for name, rows in selected if (name, rows) not in done]:
        print(f"Not reached: {' '.join(missing)}")
    sys.exit(int(bool(faults or missing)))


def run_cases(options):
    cases = find_cases(options.patterns)
    if not cases:
        sys.exit("No case has such a name. See them all with --list.")
    if options.list:
        print("\n".join(cases))
        return
    os.environ[data.FOLDER_VARIABLE] = str(options.data.resolve())

    report.print_heading()
    records = []
    for name, rows in cases.items():
        records.extend(run_case(name, rows))
        write_json(options.json, records)  # after every case, so that an interrupted run keeps what it has
    verdicts = [record["met"] for record in records]
    print(f"\n{verdicts.count(True)} met, {verdicts.count(False)} missed or failed.")
    sys.exit(int(False in verdicts))


def run_case(name, rows):
    """Print a case's rows as they come, and yield them as records."""
    try:
        for row in rows():
            report.print_row(name, row)
            yield {"case": name, **asdict(row), "ratio": row.ratio, "met": row.met}
    except Unavailable as reason:
        report.print_note(name, f"skipped: {reason}")
        yield {"case": name, "skipped": str(reason), "met": None}
    except SideFailed as reason:
        report.print_note(name, f"**failed**: {reason}")
        yield {"case": name, "failed": str(reason), "met": False}


def write_json(path, records):
    if path:
        draft = path.with_suffix(".part")  # so that an interruption never leaves half a file
        draft.write_text(json.dumps({"machine": report.machine(), "rows": records}, indent=1))
        draft.replace(path)


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", help="run the cases whose names contain one of these; * is a wildcard")
    add("--list", action="store_true", help="name the cases without running them")
    add("--mercer-only", action="store_true", help="run no peer")
    add("--keep-peers", type=Path, metavar="FOLDER", help="save the peers' figures here, and reuse them")
    add("--json", type=Path, metavar="FILE", help="also write the results to this file")
    add("--data", type=Path, metavar="FOLDER", default=data.folder(), help="default: %(default)s")
    add = parser.add_argument_group(
        "sweep [JOB@ROWS ...]", "time every feature at several sizes, and rank them"
    ).add_argument
    add("--patience", type=float, default=2.2, help="stop a peer at this many times Mercer's time (%(default)s)")
    add("--minutes", type=float, default=inf, help="stop after this long, and rank the rows that are done")
    add("--show", type=Path, action="append", metavar="FILE", help="rank the results of --json again; later files win")
    add("--one-core", action="store_true", help="one thread a side, by processor time: for a busy machine")
    return parser.parse_intermixed_args()


if __name__ == "__main__":
    main()
