"""What the command line costs beyond the library."""

import compileall
import resource
import subprocess
import sys
import sysconfig
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import pandas as pd

from benchmarks.data import heaton
from benchmarks.harness import case, check, in_process

MERCER = Path(sysconfig.get_path("scripts"), "mercer")
LIBRARY = """
import mercer, numpy
X, y, X_test = numpy.load("heaton.npz").values()
mercer.GPRegressor().fit(X, y).predict(X_test, return_std=True)
"""


def seconds(folder, *command):
    start = perf_counter()
    subprocess.run(command, cwd=folder, check=True, capture_output=True)
    return perf_counter() - start


def streaming(folder):
    taken = seconds(folder, MERCER, "predict", "model.mercer", "rows.csv", "-o", "predictions.csv")
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss * (1024 if sys.platform == "linux" else 1)
    with open(Path(folder, "predictions.csv")) as lines:
        return {"seconds": taken, "peak_mb": peak / 1e6, "rows": sum(1 for _ in lines) - 1}


@case("commands-heaton")
def overhead(every=1):
    """Whole processes: a script on arrays, against one command from CSV to CSV, and against two."""
    import mercer

    compileall.compile_dir(Path(mercer.__file__).parent, quiet=1)  # as installing it does
    X, y, X_test, _ = (part[::every] for part in heaton("satellite"))
    with TemporaryDirectory() as folder:
        np.savez(Path(folder, "heaton.npz"), X, y, X_test)
        pd.DataFrame(X, columns=["lon", "lat"]).assign(temp=y).to_csv(Path(folder, "sites.csv"), index=False)
        pd.DataFrame(X_test, columns=["lon", "lat"]).to_csv(Path(folder, "gaps.csv"), index=False)
        commands = [
            (sys.executable, "-c", LIBRARY),
            (MERCER, "map", "sites.csv", "--target", "temp", "--mask", "gaps.csv", "-o", "map.csv"),
            (MERCER, "fit", "sites.csv", "--target", "temp", "-o", "temp.mercer"),
            (MERCER, "predict", "temp.mercer", "gaps.csv", "-o", "predictions.csv"),
        ]
        library, mapping, fit, predict = np.min([[seconds(folder, *one) for one in commands] for _ in range(3)], axis=0)
    yield check("seconds for the library", library)
    yield check("seconds added by `mercer map`", mapping - library, at_most=2)
    yield check("seconds added by `mercer fit` and then `mercer predict`", fit + predict - library, at_most=2)


@case("commands-predict-10,000,000", 10_000_000)
def long_table(rows):
    import mercer

    rng = np.random.default_rng(0)
    with TemporaryDirectory() as folder:
        sites = pd.DataFrame(rng.uniform(0, 1000, (200, 2)), columns=["x", "y"])
        zinc = (np.sin(sites.x / 100) + sites.y / 500 + rng.normal(0, 0.1, 200)).rename("zinc")
        mercer.save(mercer.GPRegressor().fit(sites, zinc), Path(folder, "model.mercer"))
        with open(Path(folder, "rows.csv"), "w") as file:
            file.write("name,x,y\n")
            for start in range(0, rows, 100_000):
                points = enumerate(rng.uniform(0, 1000, (min(100_000, rows - start), 2)).tolist(), start)
                file.writelines(f"site {number},{x:.2f},{y:.2f}\n" for number, (x, y) in points)
        figures, _ = in_process(streaming, folder)
    yield check("rows written", figures["rows"], at_least=rows, at_most=rows)
    yield check("seconds", figures["seconds"])
    yield check("peak_mb", figures["peak_mb"], at_most=1000)
