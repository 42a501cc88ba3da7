import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize
from sklearn.utils.estimator_checks import check_estimator

from mercer import LinearModel, MeasurementErrorModel, MercerWarning

ROWS = 400
VARYING = np.random.default_rng(0).uniform(0.2, 1.8, ROWS)
UNITS = np.repeat(np.arange(ROWS // 2), np.resize([1, 2, 3, 2], ROWS // 2))
WAYS = {
    "york": ({}, {"x_noise": 1.0, "y_noise": 1.0}),
    "york by row": ({}, {"x_noise": VARYING, "y_noise": 1.0}),
    "moments": ({}, {"x_noise": 1.0}),
    "moments by row": ({}, {"x_noise": VARYING}),
    "deming": ({"noise_ratio": 1.0}, {}),
    "reliability": ({"reliability": 0.5}, {}),
    "replicates": ({}, {"groups": UNITS}),
}


def simulate(way, rng):
    """A true slope of 2, and an input whose error has as much variance as it has."""
    given = WAYS[way][1]
    truth = rng.normal(size=ROWS)[given.get("groups", slice(None))]
    x = truth + np.sqrt(given.get("x_noise", 1.0)) * rng.normal(size=ROWS)
    return x[:, None], 1 + 2 * truth + rng.normal(size=ROWS), truth


def fit(way, X, y, **changes):
    options, given = WAYS[way]
    return MeasurementErrorModel(**options).fit(X, y, **given | changes)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("options", [{"noise_ratio": 100.0}, {"reliability": 0.99}])
def test_scikit_learn_checks(options):
    refused = {"check_sample_weight_equivalence_on_dense_data": "It has more columns than rows."}
    check_estimator(MeasurementErrorModel(**options), expected_failed_checks=refused)


def test_pearson_york(reference_data):
    data = pd.read_csv(reference_data / "pearson_york.csv")
    model = MeasurementErrorModel().fit(data[["x"]], data.y, x_noise=1 / data.wx, y_noise=1 / data.wy)
    assert_allclose([model.intercept_, *model.coef_], [5.47991022403, -0.48053340745], atol=1e-10, rtol=0)
    assert_allclose(model.standard_errors_, [0.294971, 0.057985], atol=1e-6)
    assert model.goodness_of_fit_.statistic * 8 == pytest.approx(11.86635, abs=1e-5)
    assert "0.359247, 0.07062" in model.summary()


@pytest.mark.filterwarnings("ignore::mercer.MercerWarning")
@pytest.mark.parametrize("way", WAYS)
def test_the_slope_is_corrected_and_intervals_cover(way):
    rng = np.random.default_rng(1)
    models = [fit(way, *simulate(way, rng)[:2]) for _ in range(1000)]
    misses = np.array([[model.intercept_ - 1, model.coef_[0] - 2] for model in models])
    covered = np.abs(misses) < 1.97 * np.array([model.standard_errors_ for model in models])
    assert_allclose(covered.mean(axis=0), 0.95, atol=0.02)
    assert_allclose(np.median(misses, axis=0), 0, atol=0.03)
    assert_allclose(np.mean([[*model.x_noise_, model.y_noise_] for model in models], axis=0), 1, rtol=0.2)
    assert np.mean([model.naive_coef_ for model in models]) < 1.3
    if models[0].goodness_of_fit_:
        assert np.mean([model.goodness_of_fit_.pvalue < 0.05 for model in models]) < 0.065


def test_intervals_cover_when_the_true_inputs_are_skewed():
    rng, covered = np.random.default_rng(0), []
    for truth in rng.exponential(size=(600, 50)):
        X, y = truth[:, None] + rng.normal(0, 0.5, (50, 1)), 2 * truth + rng.normal(size=50)
        low, high = MeasurementErrorModel(reliability=0.8).fit(X, y).confidence_band([[4.0]])
        covered.append(low < 8 < high)
    assert 0.93 < np.mean(covered) < 0.98


@pytest.mark.parametrize("way", WAYS)
def test_true_inputs_are_nearer_the_truth_than_the_readings(way):
    X, y, truth = simulate(way, np.random.default_rng(0))
    model = fit(way, X, y)
    assert np.std(model.true_inputs_[:, 0] - truth) < 0.6 * np.std(X[:, 0] - truth)
    assert "naive" in model.summary()


@pytest.mark.parametrize("way", WAYS)
def test_units_and_origins_do_not_matter(way):
    X, y, _ = simulate(way, np.random.default_rng(0))
    noises = {name: 1e6 * value for name, value in WAYS[way][1].items() if name != "groups"}
    plain, moved = fit(way, X, y), fit(way, 1e3 * X + 1.7e9, 1e3 * y - 1e6, **noises)
    assert_allclose(moved.coefficients()[1:], plain.coefficients()[1:], rtol=1e-6)
    assert_allclose(moved.confidence_band(1e3 * X + 1.7e9), 1e3 * np.array(plain.confidence_band(X)) - 1e6)


@pytest.mark.filterwarnings("ignore::mercer.MercerWarning")
@pytest.mark.parametrize("way", WAYS)
def test_weights_equal_repeated_rows(way):
    rng = np.random.default_rng(0)
    X, y, _ = simulate(way, rng)
    counts = rng.integers(way == "replicates", 4, ROWS)
    rows = np.repeat(np.arange(ROWS), counts)
    per_row = {name: value[rows] for name, value in WAYS[way][1].items() if np.ndim(value)}
    weighted, repeated = fit(way, X, y, sample_weight=counts), fit(way, X[rows], y[rows], **per_row)
    assert_allclose(weighted.coefficients(), repeated.coefficients(), rtol=1e-7)


@pytest.mark.parametrize("intercept", [False, True])
def test_correlated_errors_in_several_inputs_match_a_search_over_the_true_inputs(intercept):
    rng = np.random.default_rng(0)
    roots = 0.2 * rng.normal(size=(25, 3, 3)) + 0.3 * np.eye(3)
    covariances, truth = roots @ roots.mT, 2 * rng.normal(size=(25, 2))
    readings = np.column_stack([truth, truth @ [2, -1]]) + (roots @ rng.normal(size=(25, 3, 1)))[..., 0]
    sds = np.sqrt(covariances.diagonal(axis1=1, axis2=2))
    model = MeasurementErrorModel(fit_intercept=intercept).fit(
        readings[:, :2],
        readings[:, 2],
        x_noise=covariances[:, :2, :2],
        y_noise=covariances[:, 2, 2],
        correlation=covariances[:, :2, 2] / sds[:, :2] / sds[:, 2:],
    )

    def whitened(point):
        inputs = point[3:].reshape(25, 2)
        errors = readings - np.column_stack([inputs, intercept * point[0] + inputs @ point[1:3]])
        return np.linalg.solve(roots, errors[..., None]).ravel()

    best = optimize.least_squares(whitened, [0, 2, -1, *truth.ravel()], "3-point", ftol=1e-15, xtol=1e-15)
    jacobian = best.jac[:, 1 - intercept :]
    errors = np.sqrt(np.linalg.inv(jacobian.T @ jacobian).diagonal()[: 2 + intercept])
    assert_allclose([*model.coef_, *model.true_inputs_.ravel()], best.x[1:], atol=1e-6)
    assert_allclose(model.york_standard_errors_, errors, rtol=1e-5)


def test_closed_forms():
    X, y, _ = simulate("deming", np.random.default_rng(0))
    (xx, xy), (_, yy) = np.cov(X[:, 0], y, bias=True)
    deming = (yy - 3 * xx + np.hypot(yy - 3 * xx, 2 * np.sqrt(3) * xy)) / (2 * xy)
    assert_allclose(MeasurementErrorModel(noise_ratio=3).fit(X, y).coef_, deming, rtol=1e-12)
    assert_allclose(MeasurementErrorModel(reliability=0.7).fit(X, y).coef_, xy / xx / 0.7, rtol=1e-12)
    assert_allclose(MeasurementErrorModel().fit(X, y, x_noise=0.8).coef_, xy / (xx - 0.8), rtol=1e-12)
    assert_allclose(MeasurementErrorModel().fit(X, y, x_noise=0.8).naive_coef_, xy / xx, rtol=1e-12)
    assert_allclose(MeasurementErrorModel(noise_ratio=1).fit(X, 3 * X[:, 0]).coef_, 3, rtol=1e-12)


def test_exact_inputs_give_least_squares_and_columns_can_be_named(frame):
    X, model = frame[["a", "b"]], MeasurementErrorModel()
    robust = LinearModel(robust="HC3").fit(X, frame.y)
    assert_allclose(model.fit(X, frame.y, x_noise=0).covariance_, robust.covariance_)
    assert_allclose(model.coef_, robust.coef_)
    weighted = LinearModel().fit(X, frame.y, relative_noise=frame.b**2)
    assert_allclose(model.fit(X, frame.y, x_noise=0, y_noise=frame.b**2).coef_, weighted.coef_)
    expected = model.fit(X, frame.y, x_noise=[0, 0.05]).coef_
    for same in [{"b": 0.05}, pd.Series({"b": 0.05, "a": 0}), np.diag([0, 0.05])]:
        assert_allclose(model.fit(X, frame.y, x_noise=same).coef_, expected)


def test_scatter_beyond_the_errors_draws_a_warning():
    X, y, _ = simulate("york", np.random.default_rng(0))
    with pytest.warns(MercerWarning, match="leave y_noise out"):
        MeasurementErrorModel().fit(X, y, x_noise=0.2, y_noise=0.2)


@pytest.mark.parametrize(
    ("options", "given", "message"),
    [
        ({}, {}, "(?s)x_noise.*noise_ratio.*reliability.*groups"),
        ({"reliability": 0.5}, {"x_noise": 1}, "not both x_noise and reliability"),
        ({"reliability": 1.5}, {}, "at most 1"),
        ({"noise_ratio": 0}, {}, "must be positive"),
        ({}, {"x_noise": [0.1, -0.1]}, "cannot be negative.*for b"),
        ({}, {"x_noise": 0.1, "y_noise": -1}, "y_noise cannot be negative"),
        ({}, {"x_noise": np.nan}, "x_noise has NaN"),
        ({}, {"x_noise": [1, 2, 3]}, "its shape is"),
        ({}, {"x_noise": 50}, "as large as the spread"),
        ({}, {"x_noise": 0, "y_noise": 0}, "infinite"),
        ({}, {"x_noise": [[0.1, 0.2], [0.2, 0.1]]}, "do not make a covariance"),
        ({}, {"x_noise": 0.1, "y_noise": 1, "correlation": 0.9}, "do not make a covariance"),
        ({}, {"x_noise": 0.1, "sample_weight": 0.01}, "Too few rows"),
        ({}, {"groups": np.arange(120)}, "no replicates"),
    ],
)
def test_bad_input_is_named(frame, options, given, message):
    with pytest.raises(ValueError, match=message):
        MeasurementErrorModel(**options).fit(frame[["a", "b"]], frame.y, **given)


def test_a_labelled_covariance_is_matched_by_name():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.normal(size=(50, 2)), columns=["a", "b"])
    y, errors = X.a + X.b + rng.normal(size=50), pd.DataFrame([[0.3, 0.05], [0.05, 0.1]], X.columns, X.columns)
    fits = (MeasurementErrorModel().fit(X, y, x_noise=one) for one in (errors.to_numpy(), errors.iloc[::-1, ::-1]))
    assert_allclose(*(fit.coef_ for fit in fits))
