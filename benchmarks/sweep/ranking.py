"""The sweep's two tables: ratios, worst first, and the growth of Mercer's time."""

from itertools import groupby, pairwise
from math import inf, log10

from benchmarks.harness.report import print_table
from benchmarks.sweep.registry import all_jobs

TARGET = 2
SLACK = 1.5  # for each ten-times step: logarithms, and caches that the data outgrows


def print_ranking(results):
    """Returns how many rows failed, fell short of the target, or grew too fast."""
    print("\nRatio is the fastest peer's time divided by Mercer's.\n")
    ranked = sorted(results, key=lambda result: (result.ran, result.ratio or inf))
    print_table(["Job", "Ratio", "Mercer", "Peer", "Measure", "Mercer's", "Peer's"], map(_cells, ranked))

    print("\nGrowth of Mercer's time. Steps in bold grow faster than the job needs.\n")
    by_job = sorted((result for result in results if result.ran), key=lambda result: (result.name, result.rows))
    steps = {name: list(pairwise(group)) for name, group in groupby(by_job, lambda result: result.name)}
    print_table(
        ["Job", "Needs", "Steps"],
        (
            [name, f"rows^{all_jobs()[name].growth:g}", "; ".join(_step(*pair) for pair in pairs)]
            for name, pairs in sorted(steps.items(), key=lambda item: -max((_excess(*p) for p in item[1]), default=0))
            if pairs
        ),
    )
    raced = [result for result in results if result.ratio]
    short = [result for result in raced if result.ratio < TARGET]
    slow = sum("capped" not in result.peers[result.fastest] for result in short)
    failed = sum(not result.ran for result in results)
    steep = sum(_excess(*pair) > 1 for pairs in steps.values() for pair in pairs)
    print(
        f"\nOf {len(results)} rows, {len(raced) - len(short)} are at least {TARGET}x their peer, {slow} are not, "
        f"{len(short) - slow} are undecided, {len(results) - len(raced) - failed} have no peer and {failed} failed. "
        f"{steep} steps grow too fast."
    )
    return failed + slow + steep


def _cells(result):
    measure, ours = all_jobs()[result.name].judge.__name__.replace("_", " "), result.ours
    if not result.ran:
        return [result.label, "**failed**", ours.get("problem") or _time(ours), "", "", "", ""]
    if not result.fastest:
        reasons = "; ".join(f"{library} {found['problem']}" for library, found in result.peers.items())
        absent = "not reached" if len(all_jobs()[result.name].sides) > 1 else "none does this"
        return [result.label, "", _time(ours), reasons or absent, measure, f"{ours['figure']:.4g}", ""]
    peer = result.peers[result.fastest]
    ratio = f"{'> ' * ('capped' in peer)}{result.ratio:,.{2 if result.ratio < 10 else 0}f}"
    figures = [f"{side['figure']:.4g}" if "figure" in side else "" for side in (ours, peer)]
    return [result.label, ratio, _time(ours), f"{result.fastest}: {_time(peer)}", measure, *figures]


def _time(found):
    scale, unit = next(pair for pair in [(1, "s"), (1e-3, "ms"), (1e-6, "µs")] if found["seconds"] >= pair[0])
    return f"{'more than ' * ('capped' in found)}{found['seconds'] / scale:.3g} {unit}"


def _excess(small, large):
    """The growth of the time, over the most that is allowed."""
    step = large.rows / small.rows
    allowed = step ** all_jobs()[small.name].growth * SLACK ** log10(step)
    return large.ours["seconds"] / small.ours["seconds"] / allowed


def _step(small, large):
    text = f"{small.rows:,} to {large.rows:,}: {large.ours['seconds'] / small.ours['seconds']:,.1f}x"
    return f"**{text}**" if _excess(small, large) > 1 else text
