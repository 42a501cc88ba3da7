import json
import os
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from command_line import frame, run

import mercer
from mercer.io import sources

FIT = "fit soil.csv --target zinc --inputs x,y"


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
    assert "'' (row labels), 'use' (text), 'site_id' (row labels), 'ph' (mostly missing)" in notes
    assert "Note: The inputs are 'x', 'y', 'dist', 'day'." in notes
    assert "Note: Dropped 2 of 40 rows for missing values (2 in 'zinc'; first on line 5).\n" in notes
    assert mercer.load("soil.mercer").schema_.dates == (False, False, False, True)


def test_categories_are_inputs_as_they_stand(soil):
    soil["use"] = ["grass", " wood "] * 20
    soil.assign(zinc=soil.zinc + 300 * (soil.use != "grass"), remark=soil.x.map("at {}".format)).to_csv("soil.csv")
    fitted = run("fit soil.csv --target zinc -o soil.mercer")
    assert "'remark' (text)" in fitted.stderr and "columns=['use']" in fitted.stdout
    Path("new.csv").write_text("x,y,dist,use\n" + "".join(f"500,500,500,{use}\n" for use in ("grass", "wood", 7, "")))
    result = run("predict soil.mercer new.csv")
    found = frame(result.stdout)
    assert "not seen every 'use', such as '7' on line 4" in result.stderr
    assert found.zinc_mean[1] - found.zinc_mean[0] == pytest.approx(300, abs=20)
    assert found.zinc_sd[2] > 5 * found.zinc_sd[0] and np.isnan(found.zinc_mean[3])


def test_categories_may_be_none_and_their_spellings_are_checked(soil):
    soil.assign(use=soil.use.replace("grass", "None"), kind=["a", "b"] * 19 + ["A", "c"]).to_csv("soil.csv")
    result = run("fit soil.csv --target use --inputs x,kind -o use.mercer")
    assert list(mercer.load("use.mercer").classes_) == ["None", "wood"]
    assert "'a' and 'A' in 'kind'" in result.stderr and "Dropped" not in result.stderr
    assert run("predict use.mercer soil.csv").stderr == ""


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
        ("fit soil.csv --target zink -o new.mercer", 1, "Did you mean 'zinc'?"),
        ("fit soil.csv --target zinc --inputs x,ZINC -o new.mercer", 1, "cannot also be an input"),
        ("fit grid.csv --target name --inputs x -o new.mercer", 1, "must be numbers, or classes that repeat"),
        ("fit soil.csv --target use --inputs x --model ridge -o new.mercer", 1, "Use svm or gp"),
        ("fit soil.csv -o new.mercer", 2, "--target"),
        (f"{FIT} --model svm --noise 1 -o new.mercer", 1, "takes no noise"),
        (f"{FIT} --likelihood poison -o new.mercer", 1, "Did you mean poisson?"),
        (f"{FIT} --model svm --exposure dist -o new.mercer", 1, "SVR.fit takes no exposure"),
        (f"{FIT} --noise dust -o new.mercer", 1, "Did you mean 'dist'?"),
        (f"{FIT} --per-row dist -o new.mercer", 1, "NAME=COLUMN"),
        (f"{FIT} --model bayesian --backend dask -o new.mercer", 1, "runs only on the CPU"),
        (f"{FIT} --set C -o new.mercer", 1, "NAME=VALUE"),
        (f"{FIT} --kernel '{'Normalized(' * 150}RBF(){')' * 150}' -o new.mercer", 1, "nest at most 100"),
        (f"{FIT} -o grid.csv", 1, "must end in .mercer"),
        (f"{FIT} -o -", 1, "must end in .mercer"),
        (f"{FIT} --report grid.csv", 1, "must end in .html"),
        ("map soil.csv --target zinc --report grid.csv", 1, "must end in .html"),
        (f"{FIT} --report soil.csv", 3, "also an input"),
        ("predict soil.mercer grid.csv -o new.xlsx.gz", 1, ".csv.gz"),
        ("predict soil.mercer grid.csv -o new.png", 1, ".xlsx"),
        ("predict soil.mercer grid.csv --level 95", 2, "between 0 and 1"),
        (f"{FIT} --noise -1 -o new.mercer", 1, "noise"),
        (f"{FIT} --kernel 'open(1)' -o new.mercer", 1, "open"),
        ("predict grid.csv grid.csv -o new", 1, "grid.csv"),
        (f"{FIT} --separator ab", 2, "one character"),
        ("fit absent.csv --target zinc -o new.mercer", 3, "absent.csv"),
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


def test_real_pipes_give_utf_8():
    script = f"from mercer.cli import app; app({FIT.replace('soil.csv', '-').split()} + ['--model', 'linear'])"
    table, narrow = Path("soil.csv").read_bytes(), os.environ | {"PYTHONIOENCODING": "cp1252"}
    assert "σ" in subprocess.check_output([sys.executable, "-c", script], input=table, env=narrow).decode()


def test_help_shows_examples_without_loading_numpy():
    script = "import sys; sys.modules['numpy'] = None; from mercer.cli import app; app(['--help'])"
    assert b"mercer fit soil.csv" in subprocess.check_output([sys.executable, "-c", script])


@pytest.mark.parametrize(
    ("options", "model", "columns"),
    [
        ("--model ridge --set alpha=0.1", mercer.KernelRidge(alpha=0.1), ["zinc_mean"]),
        ("--model svm --set C=100", mercer.SVR(C=100), ["zinc_mean"]),
        ("--model linear --set robust=true", mercer.LinearModel(robust=True), ["zinc_mean", "zinc_sd"]),
        ("--model bayesian", mercer.BayesianLinearModel(), ["zinc_mean", "zinc_sd"]),
        (
            "--model measurement-error --set reliability=0.9",
            mercer.MeasurementErrorModel(reliability=0.9),
            ["zinc_mean"],
        ),
        (
            "--transform log --kernel RBF",
            mercer.BoxCoxGP(mercer.GPRegressor(mercer.kernels.RBF()), power=0),
            ["zinc_mean", "zinc_sd"],
        ),
        (
            "--likelihood gamma --kernel RBF",
            mercer.GPRegressor(mercer.kernels.RBF(), likelihood=mercer.likelihoods.Gamma()),
            ["zinc_mean", "zinc_sd"],
        ),
    ],
    ids=lambda value: value.split()[1] if isinstance(value, str) else "",
)
def test_each_model_is_the_library_s(soil, options, model, columns):
    printed = run(f"{FIT} {options} -o soil.mercer").stdout
    assert run("show soil.mercer").stdout == printed
    facts = json.loads(run("show soil.mercer --json").stdout)
    assert (facts["model"], facts["inputs"], facts["targets"]) == (type(model).__name__, ["x", "y"], ["zinc"])
    found = frame(run("predict soil.mercer soil.csv").stdout)
    assert list(found) == [*soil, *columns]
    np.testing.assert_allclose(found.zinc_mean, model.fit(soil[["x", "y"]], soil.zinc).predict(soil[["x", "y"]]))


@pytest.mark.parametrize("options", ["", "--model gp --kernel RBF"])
def test_a_target_of_text_is_classified(soil, options):
    run(f"fit soil.csv --target use --inputs x {options} -o use.mercer")
    found = frame(run("predict use.mercer soil.csv").stdout)
    assert (found.use_predicted == soil.use).mean() > 0.9
    assert ((found.use_p_wood > 0.5) == (found.use_predicted == "wood")).all()
    np.testing.assert_allclose(found.use_p_grass + found.use_p_wood, 1)


@pytest.mark.parametrize(
    ("options", "model", "argument"),
    [
        ("--kernel RBF --weights w", mercer.GPRegressor(mercer.kernels.RBF()), "sample_weight"),
        ("--kernel RBF --noise w", mercer.GPRegressor(mercer.kernels.RBF()), "noise"),
        ("--model linear --per-row relative_noise=w", mercer.LinearModel(), "relative_noise"),
        ("--model measurement-error --per-row x_noise=w", mercer.MeasurementErrorModel(), "x_noise"),
    ],
)
def test_columns_give_the_fit_a_value_for_each_row(soil, rng, options, model, argument):
    soil[["x", "zinc"]].assign(w=(w := rng.uniform(1, 900, 40))).to_csv("soil.csv", index=False)
    run(f"fit soil.csv --target zinc {options} -o soil.mercer")
    expected = model.fit(soil[["x"]], soil.zinc, **{argument: w}).predict(soil)
    np.testing.assert_allclose(mercer.load("soil.mercer").predict(soil), expected, rtol=1e-6)


def test_counts_are_fitted_predicted_and_scored_at_their_exposures(soil, rng):
    soil = soil.assign(birds=rng.poisson(soil.dist * np.exp(soil.x / 500)))
    soil.to_csv("soil.csv", index=False)
    options = "soil.csv --target birds --inputs x --model linear --likelihood poisson --exposure dist"
    run(f"fit {options} -o birds.mercer")
    np.testing.assert_allclose(
        frame(run("predict birds.mercer soil.csv").stdout).birds_mean, np.exp(soil.x / 500), 0.05
    )
    found = frame(run("predict birds.mercer soil.csv --exposure dist --level 0.99").stdout)
    assert found.birds.between(found.birds_lower, found.birds_upper).mean() > 0.9
    for command in (f"score {options}", "score soil.csv --saved birds.mercer --exposure dist"):
        assert json.loads(run(f"{command} --json").stdout)["r_squared"] > 0.99


def test_the_back_end_reaches_the_model_or_says_what_it_lacks(saved, monkeypatch):
    assert run("predict soil.mercer grid.csv --backend cpu").stdout == run("predict soil.mercer grid.csv").stdout
    run(f"{FIT} --model svm --backend cpu")
    monkeypatch.setattr("mercer.engine.backend._cuda", lambda: 'backend="cuda" found no NVIDIA GPU.')
    for command in (FIT, "predict soil.mercer grid.csv", "pca soil.csv", "simulate --saved soil.mercer --at grid.csv"):
        assert "Error: --backend cuda found no NVIDIA GPU." in run(f"{command} --backend cuda", code=5).stderr


def test_numbers_are_classes_on_request(soil):
    soil.assign(wet=1 * (soil.x > 500)).to_csv("soil.csv", index=False)
    assert "--classify" in run("fit soil.csv --target wet --inputs x --model linear").stderr
    run("fit soil.csv --target wet --inputs x --classify -o wet.mercer")
    assert [line.split(",")[4] for line in run("predict wet.mercer grid.csv").stdout.splitlines()[1:]] == list("100")


def test_outliers_need_no_target():
    run("fit soil.csv --inputs x,y --model outliers -o odd.mercer")
    assert frame(run("predict odd.mercer soil.csv").stdout).outlier.mean() <= 0.2
    found = run("predict odd.mercer -", stdin="x,y\n9000,0\n,1\n").stdout.splitlines()
    assert [line.split(",")[2] for line in found] == ["outlier", "1", ""]


def test_a_linear_model_takes_categories(soil):
    run("fit soil.csv --target zinc --inputs y,use --model linear -o soil.mercer")
    expected = mercer.LinearModel("zinc ~ y + use").fit(soil).predict_interval(soil, 0.8)
    found = frame(run("predict soil.mercer soil.csv --level 0.8").stdout)
    np.testing.assert_allclose([found.zinc_lower, found.zinc_upper], expected)


def test_pipes_and_json(saved):
    lines = run("predict soil.mercer - --json --level 0.95", stdin=Path("grid.csv").read_text()).stdout.splitlines()
    first, second, _ = map(json.loads, lines)
    assert first["zinc_upper"] - first["zinc_mean"] == pytest.approx(1.959964 * first["zinc_sd"])
    assert (second["name"], second["zinc_mean"]) == ("007", None)


def test_predicting_in_pieces_changes_nothing(saved, rng, monkeypatch):
    rows = pd.DataFrame(rng.uniform(0, 1000, (900, 2)), columns=["x", "y"])
    rows.loc[[*range(250), *range(400, 650)], "y"] = np.nan
    rows.to_csv("long.csv", index=False)
    whole = run("predict soil.mercer long.csv")
    monkeypatch.setattr(sources, "PIECE_BYTES", 1)
    pieces = run("predict soil.mercer long.csv")
    pd.testing.assert_frame_equal(frame(pieces.stdout), frame(whole.stdout))
    assert pieces.stderr == whole.stderr and "500 of 900 rows" in whole.stderr
    run("predict soil.mercer long.csv -o long.parquet")
    pd.testing.assert_frame_equal(
        pd.read_parquet("long.parquet").drop(columns="y"), frame(whole.stdout).drop(columns="y")
    )

    Path("long.csv").write_text(Path("long.csv").read_text() + "1,bad\n")
    assert "line 902" in run("predict soil.mercer long.csv -o out.csv", code=1).stderr
    assert not Path("out.csv").exists()


def test_a_missing_extra_is_named_before_the_work(saved, monkeypatch):
    monkeypatch.setitem(sys.modules, "rasterio", None)
    assert "[maps] extra" in run("map soil.csv --target zinc -o zinc.tif", code=5).stderr
