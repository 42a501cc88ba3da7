"""Each command, from file to file, beside a script that does the same with pandas and a peer.

All but `command-start` run inside a process that has imported its libraries.
"""

import json
import subprocess
import sys
import sysconfig
from functools import cache, partial
from pathlib import Path
from shlex import split
from tempfile import TemporaryDirectory

import joblib
import numpy as np
import pandas as pd
from sklearn.decomposition import KernelPCA
from sklearn.gaussian_process import GaussianProcessRegressor
from sklearn.gaussian_process.kernels import Matern, WhiteKernel
from sklearn.model_selection import cross_val_predict
from typer.testing import CliRunner

from benchmarks.data import Split
from benchmarks.sweep import data, peers
from benchmarks.sweep.jobs.processes import damped_tone
from benchmarks.sweep.jobs.statistics import numpy_mmd
from benchmarks.sweep.judges import p_value, rms_of_result
from benchmarks.sweep.peers import DENSE_ROWS, gstools, numpy, sklearn
from benchmarks.sweep.registry import SMALL, Side, job
from mercer.cli import app

SCRIPT = """
import joblib, pandas
from sklearn.gaussian_process import GaussianProcessRegressor, kernels
table = pandas.read_csv("in.csv")
model = GaussianProcessRegressor(1.0 * kernels.Matern([1, 1]) + kernels.WhiteKernel(0.1), normalize_y=True)
joblib.dump(model.fit(table[["x", "y"]], table.z), "model.joblib")
"""


@cache
def scratch():
    return TemporaryDirectory()


def file(name):
    return Path(scratch().name, name)


def written(source):
    """in.csv gets the inputs as x and y, and the target as z. few.csv gets its first hundred rows."""

    def write(rows):
        d = source(rows)
        table = pd.DataFrame(dict(zip("xy", d.X.T, strict=False))).assign(z=d.y).round(5)
        table.to_csv(file("in.csv"), index=False)
        table[:100].to_csv(file("few.csv"), index=False)

    return write


def read(name="in.csv"):
    table = pd.read_csv(file(name), engine="pyarrow")
    return table.drop(columns="z").to_numpy(), table.z.to_numpy()


def write(**columns):
    pd.DataFrame(columns).to_csv(file("out.csv"), index=False)


def command(line, after=None):
    """`after` is another command that must run first, and is not timed."""

    def run(words):
        words = [str(file(word)) if word.endswith((".csv", ".mercer")) else word for word in split(words)]
        result = CliRunner().invoke(app, words, catch_exceptions=False)
        if result.exit_code:
            raise RuntimeError(result.stderr)
        return result.stdout

    def prepare(_):
        if after:
            run(after)
        return partial(run, line)

    return prepare


def column(name):
    def rms_of_output(d, result):
        table = pd.read_csv(file("out.csv"))
        return rms_of_result(d, table.filter(like=name).iloc[:, 0])

    return rms_of_output


def reported(judge, key):
    """A command prints JSON, and a peer returns the number itself."""

    def figure(d, result):
        return judge(d, json.loads(result)[key] if isinstance(result, str) else result)

    figure.__name__ = key
    return figure


def finished(d, result):
    return 1


def sklearn_gp():
    return GaussianProcessRegressor(1.0 * Matern([1, 1]) + WhiteKernel(0.1), normalize_y=True)


def gpboost_fit():
    return peers.gpboost_fit(*read(), cov_function="matern_ard")


def sklearn_predict(_):
    def predict():
        X, z = read()
        model = joblib.load(file("model.joblib"))
        mean, sd = np.hstack([model.predict(part, return_std=True) for part in np.array_split(X, len(X) // 5000 + 1)])
        write(x=X[:, 0], y=X[:, 1], z=z, mean=mean, sd=sd)

    joblib.dump(sklearn_gp().fit(*read("few.csv")), file("model.joblib"))
    return partial(predict)


def sklearn_score(_):
    X, z = read()
    return np.sqrt(np.mean((cross_val_predict(sklearn_gp(), X, z) - z) ** 2))


def mapping(predict):
    def run(_):
        cells = np.mgrid[-2:2:100j, -2:2:100j].reshape(2, -1)
        mean, sd = predict(cells.T)
        write(x=cells[0], y=cells[1], mean=mean, sd=sd)

    return run


def celerite_forecast(_):
    """It is told the kernel and the period, and gives no sds."""
    X, z = read()
    ahead = X[-1] + np.linspace(0, np.ptp(X) / 5, len(X) // 5)[:, None]
    write(x=ahead[:, 0], mean=peers.celerite(damped_tone, [1, 20, 0.2, 0.01]).run(Split(X, z, ahead, None)))


def gstools_simulate(_):
    from gstools import SRF

    X, z = read()
    write(x=X[:, 0], y=X[:, 1], z=z, draw=SRF(peers.gstools_matern(1.5, 0.2), seed=0)(X.T))


def sklearn_pca(_):
    X, z = read()
    first, second = KernelPCA(2, kernel="rbf", gamma=0.5).fit_transform(X).T
    write(x=X[:, 0], y=X[:, 1], z=z, component_1=first, component_2=second)


def numpy_compare(_):
    X = np.vstack([read()[0], read()[0]])
    return numpy_mmd(Split(X, None, None, None))


def gstools_variogram(_):
    from gstools import vario_estimate

    X, z = read()
    write(semivariance=vario_estimate(X.T, z, np.linspace(0, 1.5, 16))[1])


def process(*words):
    return lambda _: subprocess.run(words, cwd=file(""), check=True, capture_output=True)


sites, FIT_FEW = written(data.gridded), "fit few.csv --target z -o few.mercer"
first_fit = process(Path(sysconfig.get_path("scripts"), "mercer"), *FIT_FEW.split())
job("command-start", sites, finished, first_fit, sklearn(process(sys.executable, "-c", SCRIPT)), sizes=(100,))
job(
    "command-fit",
    sites,
    finished,
    command("fit in.csv --target z -o model.mercer"),
    sklearn(lambda _: joblib.dump(sklearn_gp().fit(*read()), file("model.joblib")), 2_000),
    Side("GPBoost", lambda _: gpboost_fit().save_model(str(file("model.json")))),
    sizes=SMALL,
)
predict = command("predict few.mercer in.csv -o out.csv", after=FIT_FEW)
job("command-predict", sites, column("mean"), predict, sklearn(sklearn_predict))
job("command-show", sites, finished, command("show few.mercer", after=FIT_FEW), sizes=(100,))
score = command("score in.csv --target z --json")
job("command-score", sites, reported(rms_of_result, "rmse"), score, sklearn(sklearn_score), sizes=(100, 500), growth=3)
job(
    "command-map",
    sites,
    column("mean"),
    command("map in.csv --target z --bounds=-2,-2,2,2 --cell 0.04 -o out.csv"),
    sklearn(mapping(lambda cells: sklearn_gp().fit(*read()).predict(cells, return_std=True)), 2_000),
    Side("GPBoost", mapping(lambda cells: peers.gpboost_predict(gpboost_fit(), cells))),
    sizes=SMALL,
)
series, FORECAST = written(data.series), "forecast in.csv --target z --inputs x -o out.csv"
told = command(f"{FORECAST} --kernel Matern()+Matern(nu=0.5)*Cosine(period=12)")
job("command-forecast", series, column("mean"), told, Side("celerite2", celerite_forecast), sizes=SMALL)
job("command-forecast-any-season", series, column("mean"), command(FORECAST), sizes=SMALL)
simulate = command("simulate --kernel Matern(lengthscale=0.2) --at in.csv --inputs x,y -o out.csv")
job("command-simulate", sites, column("draw"), simulate, gstools(gstools_simulate), sizes=SMALL)
pca = command("pca in.csv --inputs x,y --kernel RBF(lengthscale=1) -o out.csv"), sklearn(sklearn_pca, DENSE_ROWS)
job("command-pca", sites, column("component"), *pca)
compare = command("compare in.csv in.csv --inputs x,y --kernel RBF(lengthscale=2) --permutations 200 --json")
job("command-compare", sites, reported(p_value, "pvalue"), compare, numpy(numpy_compare), sizes=(100, 5_000), growth=2)
variogram = command("variogram in.csv --target z --max-distance 1.5 -o out.csv"), gstools(gstools_variogram)
job("command-variogram", sites, column("semivariance"), *variogram, sizes=SMALL, growth=2)
