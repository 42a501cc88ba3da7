"""Race Mercer against its peers. The exit status is 1 if a target is missed or a case fails."""

import argparse
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

from benchmarks import data
from benchmarks.harness import Unavailable, report
from benchmarks.harness.registry import find_cases
from benchmarks.harness.sides import SideFailed, settings


def main():
    options = parse_options()
    cases = find_cases(options.patterns)
    if not cases:
        sys.exit("No case has such a name. See them all with --list.")
    if options.list:
        print("\n".join(cases))
        return
    os.environ[data.FOLDER_VARIABLE] = str(options.data.resolve())
    settings.mercer_only, settings.keep_peers = options.mercer_only, options.keep_peers

    report.print_heading()
    records = []
    for name, rows in cases.items():
        records.extend(run_case(name, rows))
        if options.json:  # after every case, so that an interrupted run keeps what it has
            options.json.write_text(json.dumps({"machine": report.machine(), "rows": records}, indent=1))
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


def parse_options():
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    add = parser.add_argument
    add("patterns", nargs="*", help="run the cases whose names contain one of these; * is a wildcard")
    add("--list", action="store_true", help="name the cases without running them")
    add("--mercer-only", action="store_true", help="run no peer")
    add("--keep-peers", type=Path, metavar="FOLDER", help="save the peers' figures here, and reuse them")
    add("--json", type=Path, metavar="FILE", help="also write the results to this file")
    add("--data", type=Path, metavar="FOLDER", default=data.folder(), help="default: %(default)s")
    return parser.parse_args()


if __name__ == "__main__":
    main()
