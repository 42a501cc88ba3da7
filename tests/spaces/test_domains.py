import numpy as np
import pandas as pd
import pytest
from scipy import stats

from mercer.domains import Box, Distribution, Grid, Interval, Samples
from mercer.spaces import Average, Integral

CORRELATED = stats.multivariate_normal([1, 0], [[2, 0.6], [0.6, 1]])


@pytest.mark.parametrize(
    ("domain", "f", "expected", "tolerance"),
    [
        (Interval(0, np.pi), np.sin, 2, 1e-12),
        (Interval(0, 1), lambda x: x < 1 / 3, 1 / 3, 1e-10),
        (Interval(0, 1), lambda x: x < 0.50001, 0.50001, 1e-10),
        (Interval(0, 1), lambda x: x**100_000, 1 / 100_001, 1e-9),
        (Interval(-1, 1), lambda x: (1 - x**2) ** -0.5, np.pi, 1e-6),
        (Interval(0, 1), lambda x: np.cos(2000 * x) + 1, np.sin(2000) / 2000 + 1, 1e-10),
        (Interval(7.2e6, 7.2e6 + 1), lambda x: (x - 7.2e6) ** 2, 1 / 3, 1e-8),
        (Box((0, 1), (0, 2)), lambda X: X[:, 0] * X[:, 1] ** 2, 4 / 3, 1e-12),
        (Box((-1, 1), (-1, 1)), lambda X: np.hypot(*X.T) < 1, np.pi, 1e-4),
        (Box(*[(0, 1)] * 3), lambda X: np.exp(X.sum(axis=1)), (np.e - 1) ** 3, 1e-10),
        (Box(*[(0, 1)] * 6), lambda X: np.exp(X.sum(axis=1)), (np.e - 1) ** 6, 1e-4),
        (stats.norm(3, 2), lambda x: (x - 3) ** 8, 105 * 2**8, 1e-10),
        (stats.expon(), lambda x: x**5, 120, 1e-10),
        (stats.cauchy(), lambda x: x > 1, 0.25, 1e-10),
        (stats.poisson(4), lambda x: x**2, 20, 1e-10),
        (CORRELATED, lambda X: X[:, 0] * X[:, 1], 0.6, 1e-8),
        (Distribution(stats.uniform(), stats.gamma(3)), lambda X: X.prod(axis=1), 1.5, 1e-8),
        (Distribution(*[stats.norm()] * 5), lambda X: np.sum(X**2, axis=1), 5, 1e-3),
        (Grid([0, 1, 3], [0, 2]), lambda X: X.prod(axis=1), 9, 1e-14),
        (Samples([1, 2, 6], weights=[2, 1, 1]), lambda x: x, 2.5, 1e-14),
    ],
)
def test_integrals_match_closed_forms(domain, f, expected, tolerance):
    assert Integral(domain)(f) == pytest.approx(expected, rel=tolerance)


@pytest.mark.parametrize(
    "domain", [Interval(2, 5), Box((0, 1), (1, 4)), Grid([0, 1, 3], [4]), Distribution(CORRELATED)]
)
def test_weights_add_up_to_the_measure(domain):
    assert domain.quadrature(100).weights.sum() == pytest.approx(domain.measure)
    assert Average(domain)(7) == pytest.approx(7)


def test_dates_count_in_days():
    january = Interval(pd.Timestamp("2020-01-01"), pd.Timestamp("2020-02-01"))
    assert january.measure == 31 and january.schema.dates == (True,)


def test_a_grid_lists_its_points_row_by_row():
    grid = Grid(x=[0, 1], y=[5, 6, 8])
    assert grid.schema.names == ("x", "y")
    np.testing.assert_array_equal(grid.points[:, 1].reshape(grid.shape), [[5, 6, 8], [5, 6, 8]])


@pytest.mark.parametrize(
    ("call", "error", "message"),
    [
        (lambda: Interval(1, 1), ValueError, "lower < upper"),
        (lambda: Interval(0, np.inf), ValueError, "use a Distribution"),
        (lambda: Grid([0, 2, 1]), ValueError, "increasing"),
        (lambda: Grid(*[np.arange(1e4)] * 3).points, MemoryError, "coarser"),
        (lambda: Integral((0, 1)), TypeError, "Interval"),
        (lambda: Integral(Interval(0, 1))(lambda x: 1 / x), ValueError, r"infinite.*near \[0.0\]"),
        (lambda: Integral(Interval(0, 1))(lambda x: np.where(x > 0.5, np.nan, 0)), ValueError, "nan at"),
    ],
)
def test_bad_input_is_named(call, error, message):
    with pytest.raises(error, match=message):
        call()


def test_dates_may_be_written_as_text():
    assert Interval("2020-01-01", "2020-02-01T12").measure == 31.5
