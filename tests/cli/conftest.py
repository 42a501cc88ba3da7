from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mercer


@pytest.fixture(autouse=True)
def soil(tmp_path, monkeypatch):
    """A working folder with soil.csv, grid.csv and river.csv."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    soil = pd.DataFrame(rng.uniform(0, 1000, (40, 3)), columns=["x", "y", "dist"])
    soil["zinc"] = 500 + 100 * np.sin(soil.x / 200) + soil.y / 10 + rng.normal(0, 5, 40)
    soil["use"] = np.where(soil.x > 500, "wood", "grass")
    soil.to_csv("soil.csv", index=False)
    Path("grid.csv").write_text("name,Y,X,dist\n[red]a,100,900.0,1\n007,NA,5,2\nc,500,200,3\n")
    months = pd.date_range("2020-01-01", periods=60, freq="MS")
    level = np.cos(np.arange(60) * np.pi / 6) + rng.normal(0, 0.05, 60)
    pd.DataFrame({"day": months, "level": level}).to_csv("river.csv", index=False)
    return soil


@pytest.fixture
def saved(soil):
    model = mercer.GPRegressor(mercer.kernels.RBF(lengthscale=300), noise=25).fit(soil[["x", "y"]], soil.zinc)
    mercer.save(model, "soil.mercer")
    return model
