"""What happens inside the process of one side."""

import pickle
import resource
import sys
from pathlib import Path
from time import perf_counter

REPEAT_SECONDS = 3
MOST_REPEATS = 20


class Unavailable(Exception):
    """A side cannot run here, for want of its data or its package."""


def timed(work):
    """What `work()` returns, and its cost. Short work is repeated, and its best time counts."""
    start = perf_counter()
    outcome = work()
    times, peak = [perf_counter() - start], peak_megabytes()
    while sum(times) < REPEAT_SECONDS and len(times) < MOST_REPEATS:
        start = perf_counter()
        work()
        times.append(perf_counter() - start)
    return outcome, {"seconds": min(times), "peak_mb": peak}


def serve(mailbox):
    """Replace the call that is pickled in the file `mailbox` with its result."""
    side, args = pickle.loads(Path(mailbox).read_bytes())
    try:
        result = side(*args)
    except Unavailable as reason:
        result = reason
    except ModuleNotFoundError as error:
        if error.name.startswith("mercer"):
            raise
        result = Unavailable(f"{error.name} is not installed")
    Path(mailbox).write_bytes(pickle.dumps(result))


def peak_megabytes():
    if sys.platform == "linux":  # where getrusage would also count the parent's peak
        return int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) * 1024 / 1e6
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6
