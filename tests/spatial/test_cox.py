"""The Cox process against closed forms, simulated truth and spatstat."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import brentq
from sklearn.utils.estimator_checks import check_estimator

import mercer
from mercer import Box, CoxProcess, Grid, Interval, Polygon

SQUARE = Box((0, 1), (0, 1))
TRIANGLE = Polygon([[0, 0], [1, 0], [0, 1]], holes=[[[0.1, 0.1], [0.3, 0.1], [0.3, 0.3], [0.1, 0.3]]])


def thinned(rng, intensity, most, width=2):
    """A Poisson pattern in the unit cube."""
    X = rng.random((rng.poisson(most), width))
    return X[most * rng.random(len(X)) < intensity(X)]


def east(X):
    return X[:, 0]


def hill(X):
    return 100 + 1500 * np.exp(-np.sum((X - 0.4) ** 2, axis=1) / 0.05)


@pytest.fixture(scope="module")
def on_a_hill():
    events = thinned(np.random.default_rng(0), hill, 1600)
    return CoxProcess(window=SQUARE, resolution=0.05).fit(events), events


def test_without_a_field_it_is_the_poisson_maximum_likelihood(rng):
    events = thinned(rng, lambda X: 200 * np.exp(2 * X[:, 0]), 1500)
    cox = CoxProcess(window=SQUARE, covariates={"east": east}, field=False).fit(events)
    slope = brentq(lambda b: 1 / -np.expm1(-b) - 1 / b - events[:, 0].mean(), 0.1, 9)
    information = len(events) * (1 / slope**2 - 1 / (2 * np.sinh(slope / 2)) ** 2)
    expected = [np.log(len(events) * slope / np.expm1(slope)), slope, information**-0.5]
    assert_allclose([cox.intercept_, *cox.coef_, *cox.standard_errors_[1:]], expected, 5e-3)
    assert cox.expected_count(return_std=True) == pytest.approx((len(events), len(events) ** 0.5), rel=0.1)
    assert cox.summary().startswith("Poisson process")


def test_the_intensity_and_its_intervals(on_a_hill):
    (cox, events), grid = on_a_hill, Grid(*[np.linspace(0.02, 0.98, 15)] * 2)
    truth, (lower, upper) = hill(grid.points), cox.predict_interval(grid)
    assert np.mean((lower < truth) & (truth < upper)) > 0.85
    assert np.abs(np.log(cox.predict(grid) / truth)).mean() < 0.25
    assert_allclose([cox.exceedance(grid, lower), cox.exceedance(grid, upper)], np.outer([0.975, 0.025], truth**0))
    assert_allclose(cox.function_(grid.points), np.log(lower * upper) / 2)
    draws = cox.sample(grid.points[::40], 4000, random_state=0)
    assert_allclose([draws.mean(axis=0), draws.std(axis=0)], cox.predict(grid.points[::40], return_std=True), 0.08)
    assert cox.expected_count() == pytest.approx(len(events), rel=0.02)


def test_counts_in_regions_and_simulated_patterns(on_a_hill):
    cox, _ = on_a_hill
    mean, sd = cox.expected_count(TRIANGLE, return_std=True)
    points, weights = TRIANGLE.quadrature(2000)
    assert mean == pytest.approx(weights @ cox.predict(points), rel=0.01)
    counts = [TRIANGLE.contains(pattern).sum() for pattern in cox.simulate(300, random_state=0)]
    assert np.mean(counts) == pytest.approx(mean, rel=0.03)
    assert np.var(counts) == pytest.approx(mean + sd**2, rel=0.25)
    assert TRIANGLE.contains(cox.simulate(random_state=0, region=TRIANGLE)).all()


def test_the_field_scores_better_on_a_new_pattern(on_a_hill, rng):
    (cox, events), new = on_a_hill, thinned(rng, hill, 1600)
    flat = CoxProcess(window=SQUARE, field=False, resolution=0.5).fit(events)
    assert flat.score(new) == pytest.approx(len(new) * np.log(len(events)) - len(events), rel=1e-3)
    assert cox.score(new) > flat.score(new) + 50


def test_metres_or_kilometres(rng):
    events, at = 10 * rng.random((500, 2)), np.array([[2.0, 3.0], [9.0, 5.0]])
    km = CoxProcess(window=Box((0, 10), (0, 10)), resolution=1).fit(events)
    m = CoxProcess(window=Box((7e6, 7.01e6), (7e6, 7.01e6)), resolution=1000).fit(1000 * events + 7e6)
    assert_allclose([km.expected_count(), m.expected_count()], 500, 0.01)
    assert_allclose(km.predict(at), 1e6 * m.predict(1000 * at + 7e6), 1e-3)


def test_a_polygon_counts_only_its_own_area(rng):
    events = rng.random((1000, 2))
    events = np.vstack([events[TRIANGLE.contains(events)], [[0.5, 0.5], [0.1, 0.1], [1, 0]]])
    cox = CoxProcess(window=TRIANGLE, resolution=0.1).fit(events)
    assert_allclose(cox.predict([[0.49, 0.49], [0.05, 0.2], [0.9, 0.05]]), len(events) / 0.46, 0.15)


def test_dates_on_a_line(rng):
    days = 365 * thinned(rng, lambda X: 300 + 250 * np.sin(2 * np.pi * X[:, 0]), 550, 1)[:, 0]
    events = np.datetime64("2021-01-01") + (days * 86400).astype("timedelta64[s]")
    cox = CoxProcess(window=Interval("2021-01-01", "2022-01-01")).fit(events)
    assert cox.expected_count(Interval("2021-01-01", "2021-07-02")) == pytest.approx(np.sum(days < 182), rel=0.05)
    assert cox.simulate(random_state=0).dtype.kind == "M"


def test_space_and_time_with_a_masked_raster_survive_saving(rng, tmp_path):
    events = thinned(
        rng, lambda X: 500 * np.exp(X[:, 0] + 2 * np.sin(3 * X[:, 2])) * TRIANGLE.contains(X[:, :2]), 1e4, 3
    )
    frame = pd.DataFrame({"x": events[:, 0], "y": events[:, 1], "when": pd.to_datetime(30 * events[:, 2], unit="D")})
    grid = Grid(*[np.arange(0.01, 1, 0.02)] * 2)
    raster = grid, np.where(TRIANGLE.contains(grid.points), grid.points[:, 0], np.nan)
    month = Interval("1970-01-01", "1970-01-31")
    cox = CoxProcess(window=TRIANGLE, times=month, covariates={"east": raster}, resolution=[0.2, 0.2, 3]).fit(frame)
    assert abs(cox.coef_[0] - 1) < 3 * cox.standard_errors_[1] < 1.5
    mercer.save(cox, tmp_path / "model")
    loaded, early = mercer.load(tmp_path / "model"), Interval("1970-01-01", "1970-01-07")
    assert_allclose(loaded.predict(frame[:5]), cox.predict(frame[:5]))
    assert loaded.summary() == cox.summary()
    assert loaded.expected_count(times=early) == pytest.approx(np.sum(events[:, 2] < 0.2), rel=0.15)
    assert list(loaded.simulate(random_state=0)) == ["x", "y", "when"]


def test_cells_shrink_until_tight_clusters_show(rng):
    events = np.repeat(rng.uniform(0.1, 0.9, 10), 8) + rng.normal(0, 0.0007, 80)
    assert CoxProcess(window=Interval(0, 1)).fit(events).resolution_[0] < 1 / 200
    assert CoxProcess(window=Interval(0, 1)).fit(rng.random(80).round(1)).resolution_[0] == 1 / 200
    with pytest.warns(mercer.MercerWarning, match="finer resolution"):
        CoxProcess(window=Interval(0, 1), resolution=0.02).fit(events)


def test_empty_ground_adds_nothing_to_the_count(rng):
    cox = CoxProcess(window=SQUARE).fit(rng.normal(0.5, 0.04, (200, 2)))
    assert cox.expected_count() == pytest.approx(200, rel=0.02)
    assert cox.expected_count(Box((0, 0.3), (0, 1))) < 2
    assert cox.predict([[0.5, 0.5]])[0] == pytest.approx(200 / (2 * np.pi * 0.04**2), rel=0.3)


def test_bei_as_in_spatstat(reference_data):
    trees, land = (pd.read_csv(reference_data / name) for name in ("bei_trees.csv", "bei_covariates.csv.gz"))
    cox = CoxProcess(window=Box(x=(0, 1000), y=(0, 500)), covariates=land, field=False).fit(trees)
    assert_allclose([cox.intercept_, *cox.coef_], [-8.56355, 0.021440, 5.84647], 0.03)
    assert_allclose(cox.standard_errors_[1:], [0.002288, 0.2558], 0.03)


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"window": TRIANGLE}, r"row 1, \(0.2, 0.2\), is outside"),
        ({"window": Interval(0, 1)}, "the window is expecting 1"),
        ({"window": [0, 1]}, "must be an Interval, a Box or a Polygon"),
        ({"times": (0, 1)}, "times must be an Interval"),
        ({"resolution": [1, 1, 1]}, "each of the 2 columns"),
        ({"resolution": 1e-9}, "coarser resolution"),
        ({"field": False, "kernel": mercer.kernels.RBF()}, "goes with no kernel"),
        ({"covariates": {"a": np.ones(3)}}, "must be a function"),
        ({"covariates": {"a": lambda X: 1}}, "the same all over"),
        ({"covariates": {"a": (Grid([0, 1], [0, 1, 2]), np.ones((3, 2)))}}, "transposing"),
        ({"covariates": {"a": (Grid([0, 0.1], [0, 1]), np.eye(2))}}, "has no value at"),
        ({"covariates": pd.DataFrame({"x": [0], "a": [1]})}, "must name its coordinates"),
    ],
)
def test_bad_input_is_named(settings, message):
    with pytest.raises((ValueError, TypeError, MemoryError), match=message):
        CoxProcess(**{"window": SQUARE} | settings).fit([[0.5, 0.1], [0.2, 0.2]])


def test_scikit_learns_checks():
    check_estimator(CoxProcess(field=False, resolution=1e3), on_skip=None)


def test_a_raster_may_run_from_north_to_south(rng):
    events, axis, values = rng.random((50, 2)), np.linspace(0, 1, 6), rng.random((6, 6))
    rasters = (Grid(axis, axis), values), (Grid(axis, axis[::-1]), values[:, ::-1])
    fits = [CoxProcess(window=SQUARE, field=False, covariates={"a": one}).fit(events) for one in rasters]
    assert_allclose(fits[1].coef_, fits[0].coef_)
