"""The HTML report, and display in notebooks."""

import re
from base64 import b64decode
from html import escape
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from sklearn.neighbors import KNeighborsRegressor

import mercer
from mercer import plot
from mercer.kernels import RBF, Matern, Precomputed, Substring
from mercer.likelihoods import Poisson

ODD = "<b>$x^$</b> & 価\x01"


def score(page, name):
    return float(re.search(f"<dt>{name}</dt><dd>([-\\d.]+)", page)[1])


def texts_of_pictures(page):
    images = re.findall(r'src="data:image/svg\+xml;base64,([^"]*)"', page)
    return ["".join(ElementTree.fromstring(b64decode(image)).itertext()) for image in images]


@pytest.fixture
def wave(rng):
    X = pd.DataFrame({"x": rng.uniform(0, 6, 50)})
    return X, pd.Series(2 + np.sin(X.x) + rng.normal(0, 0.2, 50), name="height")


def test_a_process_is_scored_by_leaving_out_each_row(wave):
    (X, y), gp = wave, mercer.GPRegressor(Matern(lengthscale=1, variance=1), noise=0.04)
    errors = [gp.fit(X.drop(at), y.drop(at)).predict(X[at : at + 1])[0] - y[at] for at in range(50)]
    page = plot.report(gp.fit(X, y), X, y)
    assert score(page, "Mean absolute error") == pytest.approx(np.abs(errors).mean(), rel=0.01)
    assert len(texts_of_pictures(page)) == 4
    assert not re.search(r'<script|<link|(src|href)="(?!data:)', page)
    assert score(plot.report(gp, X[::-1], y[::-1]), "Mean absolute error") < 1.5 * np.abs(errors).mean()


def test_a_process_is_put_in_words(wave):
    X, y = wave
    page = plot.report(mercer.GPRegressor(RBF(lengthscale=1), noise=0.04).fit(X, y), X, y)
    assert "This Gaussian process learned height from x in 50 rows." in page and "sd of about 0.2." in page
    assert f"one half at about {np.sqrt(2 * np.log(2)):.2f} apart in x." in page
    days = pd.DataFrame({"day": pd.Timestamp("2024") + pd.to_timedelta(10 * X.x, "D")})
    assert "11.8 days apart" in plot.report(mercer.GPRegressor(RBF(lengthscale=10)).fit(days, y), days, y)
    level = X.assign(depth=1.0)
    assert "apart in depth" not in plot.report(mercer.GPRegressor(RBF(lengthscale=[1, 0.3])).fit(level, y), level, y)


@pytest.mark.parametrize("rows", [200, 2500])
def test_a_model_that_memorises_is_found_out(rng, rows):
    X, y = rng.random((rows, 3)), rng.standard_normal(rows)
    assert score(plot.report(KNeighborsRegressor(1).fit(X, y), X, y), "Variance explained, R²") < -0.5


def test_copies_of_a_row_stay_in_one_fold(rng):
    X, y = np.tile(rng.random((60, 3)), (3, 1)), np.tile(rng.standard_normal(60), 3)
    assert score(plot.report(KNeighborsRegressor(1).fit(X, y), X, y), "Variance explained, R²") < -0.3


@pytest.mark.filterwarnings("error")
def test_names_stay_text(rng):
    X = pd.DataFrame(rng.standard_normal((80, 2)), columns=[ODD, "b"])
    y = pd.Series(np.where(X.b > 0, ODD, "low"), name=ODD)
    y[0] = "lonely"
    page = plot.report(mercer.SVC(C=1, probability=True).fit(X, y), X, y, title=ODD)
    assert "<b>" not in page and f"<h1>{escape(ODD)}</h1>" in page
    assert ODD[:-1] in texts_of_pictures(page)[0]
    assert score(page, "Accuracy") > 85 and "of 79 rows" in page


def test_counts_are_predicted_at_their_own_exposures(wave, rng):
    X, areas = wave[0], 10 ** rng.uniform(0, 2, 50)
    y = rng.poisson(areas * (2 + np.sin(X.x)))
    gp = mercer.GPRegressor(RBF(lengthscale=1, variance=0.3), likelihood=Poisson()).fit(X, y, exposure=areas)
    page = plot.report(gp, X, y, exposure=areas)
    assert score(page, "Inside the 95 % interval") >= 90 and score(page, "Variance explained, R²") > 0.9


def test_a_formula_picks_its_columns_and_may_have_a_lone_category(wave):
    X, y = wave[0].assign(plot=[0] * 49 + [1], unused=np.nan), wave[1]
    page = plot.report(mercer.LinearModel("x + C(plot)").fit(X, y), X, y)
    assert "from x and plot in 50 rows" in page and "flatter" in page and "<h2>The fit</h2>" in page


def test_inputs_without_axes_get_checks_alone(wave):
    words, rows = ["abc", "abd", "abe", "xyz", "xyw", "xyv"], np.arange(50)[:, None]
    for model, X, y in [
        (mercer.SVC(Substring(), C=1), words, list("aaabbb")),
        (mercer.KernelRidge(Precomputed(RBF()(wave[0])), alpha=0.1), rows, wave[1]),
    ]:
        page = plot.report(model.fit(X, y), X, y)
        assert "The fit" not in page and texts_of_pictures(page)


def test_other_models_and_targets_are_refused(wave):
    with pytest.raises(TypeError, match="KernelPCA is neither"):
        plot.report(mercer.KernelPCA().fit(wave[0]), *wave)
    with pytest.raises(ValueError, match="one target for each of the 50"):
        plot.report(mercer.LinearModel().fit(*wave), wave[0], wave[1][:9])


@pytest.mark.parametrize("model", [mercer.GPRegressor(RBF(columns=ODD)), mercer.LinearModel(), mercer.SVR(C=1)])
def test_a_notebook_shows_the_summary_once_there_is_one(wave, model):
    assert not model._repr_mimebundle_()["text/html"].startswith("<pre>")
    shown = model.fit(wave[0].set_axis([ODD], axis=1), wave[1])._repr_mimebundle_()["text/html"]
    assert shown.startswith(f"<pre>{escape(model.summary())}</pre>") and "<b>$" not in shown


def test_a_notebook_shows_a_kernel_by_term():
    shown = (RBF(lengthscale=1 / 3) + Matern(columns="<b>"))._repr_html_()
    assert "RBF(lengthscale=0.3333)\n+ Matern(" in shown and "exp(−r²/2)" in shown and "<b>" not in shown
