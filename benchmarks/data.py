"""The reference data sets, which live outside the project."""

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from benchmarks.harness import Unavailable

FOLDER_VARIABLE = "MERCER_DATA"


class Split(NamedTuple):
    X: np.ndarray
    y: np.ndarray
    X_test: np.ndarray
    y_test: np.ndarray

    def sorted(self):
        """With the training rows in the order of a fitted model's `dual_coef_`."""
        order = np.lexsort(self.X.T[::-1])
        return self._replace(X=self.X[order], y=self.y[order])


def folder():
    return Path(os.environ.get(FOLDER_VARIABLE, Path(__file__).resolve().parents[2] / "shared" / "data"))


def path(name):
    """Where a data file is. A case that asks for a missing one is skipped."""
    if not (file := folder() / name).exists():
        raise Unavailable(f"the data folder has no {name}")
    return file


def read(name):
    return pd.read_csv(path(name), float_precision="round_trip")


def heaton(name, jitter=0.0):
    """A set of Heaton et al. (2019), with each site moved by up to `jitter` each way."""
    cells = read(f"heaton_{name}.csv.gz").dropna()
    X, y, train = cells[["lon", "lat"]].to_numpy(), cells.temp.to_numpy(), cells.train.to_numpy(bool)
    X = X + np.random.default_rng(0).uniform(-jitter, jitter, X.shape)
    return Split(X[train], y[train], X[~train], y[~train])


def table(name, rows):
    """A random subset of a table's training rows and all its test rows, standardised on that subset.

    Columns that are constant there are dropped, as they have no scale.
    """
    frame = read(f"{name}.csv.gz")
    held_out = frame.pop("test") == 1
    train, test = frame[~held_out].sample(rows, random_state=0), frame[held_out]
    varying = train.columns[train.nunique() > 1]
    train, test = train[varying], test[varying]
    centre, scale = train.mean(), train.std()
    train, test = (train - centre) / scale, (test - centre) / scale
    y, y_test = train.pop("y"), test.pop("y")
    return Split(*(np.array(part, order="C") for part in (train, y, test, y_test)))
