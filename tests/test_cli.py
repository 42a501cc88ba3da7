import io
import re
import shlex
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import mercer
from mercer.cli import app

MANUAL = Path(__file__).parents[1] / "docs" / "command-line.md"
FIT = "fit soil.csv --target zinc --inputs x,y"


def run(command, code=0):
    result = CliRunner().invoke(app, shlex.split(command), catch_exceptions=False)
    assert result.exit_code == code, result.output
    return result


def frame(text):
    return pd.read_csv(io.StringIO(text))


@pytest.fixture(autouse=True)
def soil(tmp_path, monkeypatch):
    """A working folder with soil.csv and grid.csv."""
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    soil = pd.DataFrame(rng.uniform(0, 1000, (40, 3)), columns=["x", "y", "dist"])
    soil["zinc"] = 500 + 100 * np.sin(soil.x / 200) + soil.y / 10 + rng.normal(0, 5, 40)
    soil.to_csv("soil.csv", index=False)
    Path("grid.csv").write_text("name,Y,X,dist\n[red]a,100,900.0,1\n007,NA,5,2\nc,500,200,3\n")
    return soil


@pytest.fixture
def saved(soil):
    model = mercer.GPRegressor(mercer.kernels.RBF(lengthscale=300), noise=25).fit(soil[["x", "y"]], soil.zinc)
    mercer.save(model, "soil.mercer")
    return model


@pytest.mark.parametrize(
    ("options", "inputs", "settings"),
    [
        ("", ["x", "y"], {}),
        ("--noise 25 --trend linear", ["x", "y"], {"noise": 25.0, "trend": "linear"}),
        ("--trend 550", ["x", "y"], {"trend": 550.0}),
        ("--trend y", ["x", "y"], {"trend": ["y"]}),
    ],
)
def test_fit_gives_the_library_s_model(soil, options, inputs, settings):
    result = run(f"{FIT} --kernel 'Matern(nu=2.5)' {options} -o soil.mercer")
    model = mercer.GPRegressor(mercer.kernels.Matern(nu=2.5), **settings).fit(soil[inputs], soil.zinc)
    assert repr(model.kernel_) == repr(mercer.load("soil.mercer").kernel_)
    assert result.stdout.splitlines()[0] == model.summary().splitlines()[0]
    np.testing.assert_allclose(mercer.load("soil.mercer").predict(soil), model.predict(soil))


@pytest.mark.parametrize(("inputs", "columns"), [("", ["x", "y"]), ("--inputs x", ["x"]), ("--inputs DIST,x", None)])
def test_covariates_stay_out_of_a_kernel_unless_they_are_listed(inputs, columns):
    run(f"fit soil.csv --target zinc {inputs} --trend dist --kernel 'RBF() + Linear(columns=\"dist\")' -o soil.mercer")
    model = mercer.load("soil.mercer")
    assert [leaf.columns for leaf in model.kernel_.leaves()] == [columns, "dist"]
    assert model.trend == ["dist"]


def test_default_inputs_and_dropped_rows_are_announced(soil):
    soil.loc[[3, 7], "zinc"] = np.nan
    extras = {"site_id": range(40), "use": "[b]grass", "ph": soil.x[:5]}
    soil.assign(day=pd.date_range("2024", periods=40), **extras).to_csv("soil.csv")
    notes = run("fit soil.csv --target zinc --kernel RBF() -o soil.mercer").stderr
    assert "'' (row labels), 'site_id' (row labels), 'use' (text), 'ph' (mostly missing)" in notes
    assert "Note: The inputs are 'x', 'y', 'dist', 'day'." in notes
    assert "Note: Dropped 2 of 40 rows for missing values (2 in 'zinc'; first on line 5).\n" in notes
    assert mercer.load("soil.mercer").schema_.dates == (False, False, False, True)


def test_categories_are_inputs_as_they_stand(soil):
    soil["use"] = ["grass", " wood "] * 20
    soil.assign(zinc=soil.zinc + 300 * (soil.use != "grass"), remark=soil.x.map("at {}".format)).to_csv("soil.csv")
    fitted = run("fit soil.csv --target zinc -o soil.mercer")
    assert "'remark' (text)" in fitted.stderr and "columns=['use']" in fitted.stdout
    Path("new.csv").write_text("x,y,dist,use\n" + "".join(f"500,500,500,{use}\n" for use in ("grass", "wood", 7, "")))
    found = frame(run("predict soil.mercer new.csv").stdout)
    assert found.zinc_mean[1] - found.zinc_mean[0] == pytest.approx(300, abs=20)
    assert found.zinc_sd[2] > 5 * found.zinc_sd[0] and np.isnan(found.zinc_mean[3])


def test_a_bad_cell_does_not_remove_a_default_input(soil):
    soil.assign(dist=["[/b]", *soil.dist[1:]]).to_csv("soil.csv", index=False)
    assert "line 2, column 'dist': '[/b]'" in run("fit soil.csv --target zinc", code=1).stderr


@pytest.mark.parametrize("latent", [False, True])
def test_predict_keeps_cells_and_order(saved, latent):
    result = run("predict soil.mercer grid.csv" + " --latent" * latent)
    kept = [line.rsplit(",", 2)[0] for line in result.stdout.splitlines()]
    assert kept == Path("grid.csv").read_text().splitlines()
    mean, sd = saved.predict(pd.DataFrame({"x": [900, 200], "y": [100, 500]}), return_std=True, latent=latent)
    expected = [[mean[0], sd[0]], [np.nan, np.nan], [mean[1], sd[1]]]
    np.testing.assert_allclose(frame(result.stdout)[["zinc_mean", "zinc_sd"]], expected)
    assert "1 of 3 rows" in result.stderr


def test_predict_writes_the_same_to_a_file(saved):
    assert run("predict soil.mercer grid.csv -o out.csv").stdout == ""
    assert Path("out.csv").read_text() == run("predict soil.mercer grid.csv").stdout


def test_predict_with_several_targets(soil):
    model = mercer.GPRegressor(mercer.kernels.RBF()).fit(soil[["x", "y"]], soil[["zinc", "dist"]])
    mercer.save(model, "two.mercer")
    written = frame(run("predict two.mercer soil.csv").stdout)
    mean, sd = model.predict(soil, return_std=True)
    np.testing.assert_allclose(written[["zinc_mean", "dist_mean"]], mean)
    np.testing.assert_allclose(written[["zinc_sd", "dist_sd"]], sd)


def test_dates_match_across_spellings():
    days = pd.date_range("2024-01-01", periods=30)
    pd.DataFrame({"day": days, "level": np.sin(np.arange(30) / 5)}).to_csv("river.csv", index=False)
    Path("later.csv").write_text("Day\n11/01/2024\n")
    run("fit river.csv --target level --kernel RBF() --noise 1e-6 -o river.mercer")
    assert "--dates" in run("predict river.mercer later.csv", code=1).stderr
    written = frame(run("predict river.mercer later.csv --dates day-first").stdout)
    assert written.level_mean.item() == pytest.approx(np.sin(2), abs=0.01)


@pytest.mark.parametrize(
    ("command", "code", "message"),
    [
        ("fit soil.csv --target zink -o new", 1, "Did you mean 'zinc'?"),
        ("fit soil.csv --target zinc --inputs x,ZINC -o new", 1, "cannot also be an input"),
        ("fit grid.csv --target name --inputs x -o new", 1, "must be numbers"),
        (f"{FIT} --noise -1 -o new", 1, "noise"),
        (f"{FIT} --kernel 'open(1)' -o new", 1, "open"),
        ("predict grid.csv grid.csv -o new", 1, "grid.csv"),
        (f"{FIT} --separator ab", 2, "one character"),
        ("fit absent.csv --target zinc -o new", 3, "absent.csv"),
        ("predict absent.mercer grid.csv -o new", 3, "absent.mercer"),
        (f"{FIT} -o absent/new", 3, "no folder"),
        (f"{FIT} -o .", 3, "is a folder"),
        (f"{FIT} -o ./soil.csv", 3, "also an input"),
        ("predict soil.mercer grid.csv -o grid.csv", 3, "also an input"),
        ("predict soil.mercer grid.csv -o soil.mercer", 3, "also an input"),
    ],
)
def test_errors_are_explained_and_change_no_file(saved, command, code, message):
    before = {path: path.read_bytes() for path in Path().iterdir()}
    result = run(command, code)
    assert message in result.stderr
    assert result.stdout == ""
    assert {path: path.read_bytes() for path in Path().iterdir()} == before


def test_work_too_large_has_its_own_exit_code(monkeypatch):
    def refuse(*_):
        raise MemoryError("This needs 80 GB.")

    monkeypatch.setattr(mercer.GPRegressor, "fit", refuse)
    assert run(FIT, code=4).stderr == "Error: This needs 80 GB.\n"


def test_version():
    assert run("--version").stdout == f"mercer {version('mercer')}\n"


def test_help_shows_examples_without_loading_numpy():
    script = "import sys; sys.modules['numpy'] = None; from mercer.cli import app; app(['--help'])"
    assert b"mercer fit soil.csv" in subprocess.check_output([sys.executable, "-c", script])


def test_the_manual_s_examples_run():
    blocks = re.findall(r"```sh\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL)
    for line in "".join(blocks).splitlines():
        run(line.removeprefix("mercer "))
    assert list(pd.read_csv("predictions.csv").columns[-2:]) == ["zinc_mean", "zinc_sd"]
