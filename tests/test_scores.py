import numpy as np
import pytest
from scipy.integrate import quad
from scipy.stats import norm

from mercer.stats.scores import coverage, crps, interval_score, mae, rmse, scores


def test_errors_by_hand():
    assert mae([1, 2], [4, -2]) == 3.5
    assert rmse([1, 2], [4, -2]) == pytest.approx(np.sqrt(12.5))


@pytest.mark.parametrize(("y", "mean", "sd"), [(0, 0, 1), (2.5, 1, 0.3), (-40, 3, 20)])
def test_crps_is_the_integral_that_defines_it(y, mean, sd):
    below = quad(lambda x: norm.cdf(x, mean, sd) ** 2, -np.inf, y)[0]
    above = quad(lambda x: norm.sf(x, mean, sd) ** 2, y, np.inf)[0]
    assert crps([y], [mean], [sd]) == pytest.approx(below + above)


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_interval_score_is_the_quantile_loss_of_both_ends(level):
    y, tail = np.linspace(-6, 9, 31), (1 - level) / 2
    losses = [(y - norm.ppf(q, 1, 2)) * (q - (y < norm.ppf(q, 1, 2))) for q in (tail, 1 - tail)]
    assert interval_score(y, 1, 2, level) == pytest.approx(np.mean(sum(losses)) / tail)


@pytest.mark.parametrize("level", [0.5, 0.95])
def test_calibrated_predictions_cover_at_their_level(level):
    y = norm.ppf(np.arange(0.0005, 1, 0.001), 1, 2)
    assert coverage(y, 1, 2, level) == pytest.approx(level)


def test_scores_of_certain_predictions():
    expected = {"mae": 1, "rmse": np.sqrt(2), "crps": 1, "interval_score": 40, "coverage": 0.5}
    assert scores([1, 3], [1, 1], [0, 0]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("y", "mean", "sd", "message"),
    [
        ([1, 2], [[1], [2]], 1, "mean must have the shape of y"),
        ([1, 2], 0, [1, 1, 1], "sd must have the shape of y"),
        ([1, np.nan], 0, 1, "y has NaN .* at row 1"),
        ([1, 2], 0, [1, -1], "sd cannot be negative"),
        ([], [], [], "y is empty"),
    ],
)
def test_bad_input_is_named(y, mean, sd, message):
    with pytest.raises(ValueError, match=message):
        scores(y, mean, sd)


def test_a_level_in_percent_is_refused():
    with pytest.raises(ValueError, match="level must lie between 0 and 1"):
        coverage([1], 0, 1, level=95)
