"""What users pass to GPRegressor, and what they are told."""

import warnings

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import assert_close, survey
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import GridSearchCV
from sklearn.utils.estimator_checks import parametrize_with_checks

from mercer import GPRegressor, MercerWarning
from mercer.kernels import RBF, Matern
from mercer.solvers import Vecchia

pytestmark = pytest.mark.filterwarnings("error")

X, y, NEW = survey(40)
FRAME = pd.DataFrame(X, columns=["east", "north"])
DAYS = np.datetime64("2024-01-01") + np.arange(40)
WAVE = np.sin(np.arange(40) / 4) + 0.1 * y


def fixed(**settings):
    return GPRegressor(**{"kernel": Matern(lengthscale=0.4, variance=1), "noise": 0.01} | settings)


def spoilt(values, value):
    values = np.array(values, object if value is None or value is pd.NA else float)
    values[(7, 1)[: values.ndim]] = value
    return values


@parametrize_with_checks([GPRegressor()])
def test_scikit_learn_s_checks(estimator, check):
    warnings.simplefilter("ignore", MercerWarning)  # their data has no structure
    check(estimator)


def test_grid_search_reaches_the_kernel():
    search = GridSearchCV(GPRegressor(RBF(), noise=0.01), {"kernel__lengthscale": [0.03, 0.4]}, cv=2).fit(X, y)
    assert search.best_estimator_.kernel_.lengthscale == 0.4
    assert search.estimator.kernel == RBF()


@pytest.mark.parametrize("library", [pd, pl])
def test_frames_are_matched_by_name(library):
    gp = GPRegressor().fit(library.DataFrame({"a": X[:, 0], "b": X[:, 1]}), library.Series(y))
    new = library.DataFrame({"note": ["text"] * 25, "b": NEW[:, 1], "a": NEW[:, 0]})
    assert_allclose(gp.predict(new, True), GPRegressor().fit(X, y).predict(NEW, True))
    assert list(gp.feature_names_in_) == ["a", "b"]


def test_a_covariate_is_in_the_trend_and_not_in_the_default_kernel(rng):
    frame = FRAME.assign(dist=1e3 * rng.random(40))
    gp = GPRegressor(trend=["dist"]).fit(frame, y + 0.02 * frame.dist)
    assert gp.kernel_.columns == ["east", "north"]
    assert abs(gp.trend_coef_[1] - 0.02) < 3 * gp.trend_se_[1] < 1e-3


def test_a_trend_function_gets_the_frame():
    expected = fixed(trend=lambda X: X[:, 1]).fit(X, y).predict(X)
    assert_allclose(fixed(trend=lambda frame: frame.north).fit(FRAME, y).predict(FRAME), expected)


@pytest.mark.parametrize(
    "spelt",
    [
        lambda days: days,
        lambda days: days.astype("datetime64[ns]")[:, None],
        lambda days: days.tolist(),
        lambda days: days - DAYS[0],
        lambda days: pd.DatetimeIndex(days),
        lambda days: list(pd.DatetimeIndex(days).tz_localize("UTC").tz_convert("Asia/Tokyo")),
        lambda days: pd.DataFrame({"day": pd.DatetimeIndex(days).tz_localize("UTC").tz_convert("Asia/Tokyo")}),
        lambda days: pd.DatetimeIndex(days).to_period("D"),
        lambda days: pl.DataFrame({"day": days}),
        lambda days: pl.Series(days).cast(pl.Datetime).dt.replace_time_zone("UTC"),
    ],
)
def test_dates_count_in_days(spelt):
    gp, days = GPRegressor(RBF(lengthscale=5, variance=1), noise=0.01), np.arange(43.0)[:, None]
    expected = gp.fit(days[:40], WAVE).predict(days[3:], True)
    assert_close(gp.fit(spelt(DAYS), WAVE).predict(spelt(DAYS + 3), True), expected, 1e-9)


def test_the_summary_says_what_was_fitted():
    gp = GPRegressor(Matern(lengthscale=0.4), trend=["north"]).fit(FRAME, pd.Series(y, name="zinc"))
    lines = {line[:16].strip(): line[16:] for line in gp.summary().splitlines()}
    assert "for zinc, from 40 rows" in gp.summary()
    assert "lengthscale=0.4" in lines["Fixed"] and "variance" not in lines["Fixed"]
    assert f"{gp.noise_:.4g}" in lines["Noise"] and "exact" in lines["Solver"]
    assert f"{gp.trend_coef_[1]:.6g} ± {gp.trend_se_[1]:.3g}" in gp.summary()
    assert "predictive sds" in fixed(solver=Vecchia(5)).fit(X, y).summary()


@pytest.mark.parametrize(
    "settings",
    [
        {"kernel": RBF(lengthscale=1e-4)},
        {"kernel": RBF(lengthscale=1e5)},
        {"kernel": RBF(variance=1e-9)},
        {"noise": 1e4},
    ],
    ids=str,
)
def test_an_absurd_given_value_draws_a_warning_that_names_learn(settings):
    with pytest.warns(MercerWarning) as caught:
        GPRegressor(**settings).fit(X, y)
    assert any("Learn" in str(one.message) and one.filename == __file__ for one in caught)


def test_a_fit_is_its_own_and_a_failed_one_changes_nothing():
    points, values = X.copy(), y.copy()
    gp = GPRegressor().fit(points, values)
    before = gp.predict(NEW, True)
    points[:], values[:] = 0, np.nan
    for attempt in (gp.fit, gp.update):
        with pytest.raises(ValueError, match="NaN"):
            attempt(points, values)
    assert_array_equal(gp.predict(NEW, True), before)
    assert_array_equal(gp.fit(X[:20], y[:20]).predict(NEW, True), GPRegressor().fit(X[:20], y[:20]).predict(NEW, True))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("gp.fit(spoilt(X, np.nan), y)", "NaN.*row 7, column 1"),
        ("gp.fit(spoilt(X, None), y)", "NaN.*row 7, column 1"),
        ("gp.fit(pd.DataFrame(spoilt(X, pd.NA)), y)", "NaN.*row 7, column 1"),
        ("gp.fit(FRAME.mask(FRAME == X[7, 1]).convert_dtypes(), y)", "NaN.*row 7, column 'north'"),
        ("gp.fit(np.ma.masked_equal(X, X[7, 1]), y)", "row 7, column 1"),
        ("gp.fit([None, *DAYS[1:].tolist()], y)", "NaN.*row 0"),
        ("gp.predict(FRAME.assign(north='a'))", "'north' must hold numbers"),
        ("gp.fit([[1, 2], [3]], [1, 2])", "must have rows of equal length"),
        ("gp.fit(X, spoilt(y, np.inf))", "y has infinity at row 7"),
        ("gp.fit(X, y[1:])", r"40.*\(39,\)"),
        ("gp.fit(X[:, 0], y)", "reshape"),
        ("gp.fit(X[:0], y[:0])", "0 sample"),
        ("gp.fit(X, y, spoilt(y**2, -1))", "sample_weight.*row 7"),
        ("gp.fit(X, y, 0 * y)", "sample_weight"),
        ("gp.fit(X, y, noise=spoilt(y**2, -1))", "noise.*row 7"),
        ("gp.fit(X, y, noise=[1, 2])", "noise.*one per row"),
        ("fixed(noise=-1).fit(X, y)", "noise cannot be negative"),
        ("fixed(noise=y**2).fit(X, y)", "to fit instead"),
        ("fixed(trend='cubic').fit(X, y)", "trend must"),
        ("fixed(trend=['nort']).fit(FRAME, y)", "Did you mean 'north'"),
        ("fixed(trend=lambda X: X[:3, 0]).fit(X, y)", "trend"),
        ("fixed(kernel='rbf').fit(X, y)", "kernel must"),
        ("fixed(kernel=RBF(columns='z')).fit(FRAME, y)", "no column 'z'"),
        ("fixed(solver='dense').fit(X, y)", "solver must"),
        ("fixed(random_state=-1).fit(X, y)", "random_state"),
        ("gp.predict(X[0])", "reshape"),
        ("gp.predict(X[:, :1])", "expecting 2"),
        ("gp.predict(FRAME[['east']])", "no column 'north'"),
        ("gp.predict(FRAME.assign(east=DAYS))", "'east' holds dates"),
        ("gp.predict(X, True, True)", "not both"),
        ("gp.predict(X, True, noise=-1)", "noise"),
        ("gp.predict(X, part=1)", "part must"),
        ("gp.sample(X, 0)", "number of draws, must"),
        ("gp.update(X, X)", "2 targets"),
        ("gp.fit(X, y, noise=0.1).update(X, y)", "need one too"),
    ],
)
def test_bad_input_is_named(text, message):
    with pytest.raises((ValueError, TypeError), match=message):
        eval(text, globals() | {"gp": fixed().fit(FRAME, y)})


@pytest.mark.parametrize("text", ["sample(X)", "update(X, y)", "summary()", "leave_one_out()", "kernel_", "function_"])
def test_an_unfitted_model_says_so(text):
    with pytest.raises(NotFittedError):
        eval(f"GPRegressor().{text}")


def test_a_small_fit_compiles_nothing(new_process, tmp_path, monkeypatch):
    monkeypatch.setenv("NUMBA_CACHE_DIR", str(tmp_path / "cache"))
    new_process("""
        import mercer, numpy as np
        X = np.random.default_rng(0).random((155, 3))
        mercer.GPRegressor().fit(X[:, :2], np.sin(5 * X[:, 0]) + X[:, 2] / 5).predict(X[:, 1:], return_std=True)
    """)
    assert not list(tmp_path.rglob("*.nbc"))
