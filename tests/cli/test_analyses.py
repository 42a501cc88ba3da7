import json
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from command_line import frame, run
from sklearn.metrics import log_loss

import mercer
from mercer.cli import app

MANUAL = Path(__file__).parents[2] / "docs" / "command-line.md"


def facts(command):
    return json.loads(run(f"{command} --json").stdout)


def test_commands_without_a_model_start_without_scikit_learn(soil):
    commands = [
        "variogram soil.csv --target zinc --inputs x,y",
        "compare soil.csv soil.csv --inputs x,y",
        "simulate --kernel Matern(lengthscale=100) --at soil.csv --inputs x,y -o draws.csv",
    ]
    script = "import sys; sys.modules['sklearn'] = None; from mercer.cli import app\n"
    script += f"for line in {commands}: assert not app(line.split(), standalone_mode=False)"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_as_many_folds_as_rows_give_the_leave_one_out_errors(soil):
    X = soil[["x", "y"]]
    model = mercer.LinearModel().fit(X, soil.zinc)
    errors = (soil.zinc - model.predict(X)) / (1 - model.leverage(X))
    found = facts("score soil.csv --target zinc --inputs x,y --model linear --folds 40")
    assert (found["rmse"], found["mae"]) == pytest.approx((np.sqrt(np.mean(errors**2)), np.mean(abs(errors))))


def test_copies_of_a_row_do_not_flatter_the_score(soil, rng):
    soil.assign(zinc=rng.normal(size=40)).loc[np.tile(soil.index, 3)].to_csv("soil.csv", index=False)
    command = "score soil.csv --target zinc --inputs x,y --model ridge --kernel 'RBF(lengthscale=9)' --set alpha=0.001"
    assert facts(command)["r_squared"] < 0.1


def test_blocks_are_harder_to_fill_than_scattered_rows():
    command = "score soil.csv --target zinc --inputs x,y --model ridge --kernel 'RBF(lengthscale=200)' --set alpha=0.01"
    assert facts(f"{command} --blocks X --block-size 200")["rmse"] > 1.2 * facts(command)["rmse"]


def test_a_saved_model_is_scored_as_it_is(soil, saved):
    found, (mean, sd) = facts("score soil.csv --saved soil.mercer"), saved.predict(soil, return_std=True)
    assert found["crps"] == pytest.approx(mercer.scores.crps(soil.zinc, mean, sd), rel=1e-3)
    for row in found["calibration"]:
        assert row["observed"] == pytest.approx(mercer.scores.coverage(soil.zinc, mean, sd, row["expected"]))


def test_the_scores_of_classes(soil):
    run("fit soil.csv --target use --inputs x,y -o use.mercer")
    found = facts("score soil.csv --saved use.mercer")
    assert found["log_loss"] == pytest.approx(log_loss(soil.use, mercer.load("use.mercer").predict_proba(soil)))
    assert sum(row["rows"] for row in found["calibration"]) == 40
    held_out = facts("score soil.csv --target use --inputs x --folds 2")
    assert held_out["accuracy"] > 0.85 > held_out["commonest_class"]


def test_components_are_the_library_s_and_extend_to_new_rows(soil):
    model = mercer.KernelPCA(n_components=3).fit(X := soil[["x", "y", "dist", "zinc"]])
    found = frame(run("pca soil.csv --labels use -n 3 -o - -o pca.mercer").stdout)
    np.testing.assert_allclose(found.filter(like="component_"), model.transform(X), atol=1e-9)
    assert frame(run("predict pca.mercer soil.csv").stdout).equals(found)
    assert "Variance shares" in run("show pca.mercer").stdout
    assert facts("pca soil.csv --labels use")["explained_variance_ratio"] == pytest.approx(
        model.explained_variance_ratio_[:2]
    )


def test_comparisons_are_the_library_s(soil):
    wood, grass = (rows for _, rows in soil.groupby("use", sort=False))
    wood.to_csv("one.csv", index=False)
    grass.iloc[:, ::-1].to_csv("other.csv", index=False)
    expected = mercer.mmd_test(wood[["y", "dist"]], grass[["y", "dist"]])
    for samples in ("one.csv other.csv", "soil.csv --by use"):
        found = facts(f"compare {samples} --inputs y,dist")
        assert (found["pvalue"], found["statistic"]) == pytest.approx((expected.pvalue, expected.statistic))
    assert "There is evidence of dependence" in run("compare soil.csv --inputs x --against zinc").stdout
    assert "There is no evidence" in run("compare soil.csv --inputs x --against dist").stdout
    assert "'x' has 40" in run("compare soil.csv --by x --inputs y", code=1).stderr


def test_the_variogram_is_the_library_s(soil):
    expected = mercer.variogram(soil[["x", "y"]], np.log(soil.zinc), bins=5, directions=[0, 90])
    found = facts("variogram soil.csv --target zinc --transform log --bins 5 --directions 0,90 --kernel RBF")
    assert [row["semivariance"] for row in found["bins"]] == pytest.approx(expected.semivariances)
    assert found["noise"] == pytest.approx(expected.fit(mercer.kernels.RBF()).noise, rel=1e-3, abs=1e-8)


def test_the_examples_in_the_manual_and_in_the_help_run():
    manual = "".join(re.findall(r"```sh\n(.*?)```", MANUAL.read_text(encoding="utf-8"), re.DOTALL))
    helps = [re.findall(r"mercer (.*)", command.callback.__doc__) for command in app.registered_commands]
    assert all(helps)
    lines = re.findall(r"^mercer (.*)", manual, re.MULTILINE) + [line for lines in helps for line in lines]
    for line in dict.fromkeys(lines):
        run(line)
        assert all(Path(name).stat().st_size for name in re.findall(r"(?:-o|--report) (\S+)", line))
