import json
import tracemalloc
from fractions import Fraction

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from threadpoolctl import threadpool_limits

from mercer import LinearModel
from mercer.linalg.double_double import exact_product, precise_power, precise_sum
from mercer.linalg.least_squares import column_basis, least_squares

NIST = ["Norris", "Pontius", "NoInt1", "NoInt2", "Filip", "Longley", *(f"Wampler{k}" for k in range(1, 6))]


def rational_least_squares(design, y, weights):
    exact = np.vectorize(Fraction, otypes=[object])
    weighted = exact(design).T * exact(weights)
    system = np.column_stack([weighted @ exact(design), weighted @ exact(y)])
    for pivot in range(len(system)):
        row = system[pivot] / system[pivot, pivot]
        system = system - np.outer(system[:, pivot], row)
        system[pivot] = row
    return system[:, -1].astype(float)


@pytest.mark.parametrize("seed", range(40))
def test_basis_is_orthonormal_and_drops_later_columns_in_any_units(seed):
    rng = np.random.default_rng(seed)
    rows, width = rng.integers(0, 12), rng.integers(0, 8)
    design, dependent = rng.normal(size=(rows, width)), []
    for position in range(width):
        if rng.random() < 0.25 or position - len(dependent) >= rows:
            design[:, position] = design[:, :position] @ rng.integers(-2, 3, position)
            dependent.append(position)
    scaled = design * 10.0 ** rng.uniform(-150, 150, width)
    basis = column_basis(scaled)
    vectors = scaled @ basis.transform
    assert basis.dependent == tuple(dependent)
    assert_allclose(vectors.T @ vectors, np.eye(width - len(dependent)), atol=1e-9)
    assert_allclose(vectors, design @ column_basis(design).transform, atol=1e-9)


def test_a_small_difference_of_large_columns_is_dependent_but_a_large_offset_is_not():
    rng = np.random.default_rng(0)
    start, duration = 1.7e9 + rng.uniform(0, 100, 50), rng.uniform(0, 1, 50)
    assert column_basis(np.column_stack([np.ones(50), start, start + duration, duration])).dependent == (3,)


def test_double_double_arithmetic_matches_fractions():
    a, b = np.random.default_rng(0).normal(size=(2, 30)) * 1e3

    def exact(pair):
        return [Fraction(high) + Fraction(low) for high, low in zip(*pair, strict=True)]

    products = [Fraction(x) * Fraction(y) for x, y in zip(a, b, strict=True)]
    assert exact(exact_product(a, b)) == products
    assert abs(exact(precise_sum(*exact_product(a[None], b[None]), axis=1))[0] - sum(products)) < 1e-21
    assert abs(exact(precise_power(a, 9))[0] / Fraction(a[0]) ** 9 - 1) < 1e-29


@pytest.mark.parametrize("rows", [200, 30_000])
@pytest.mark.parametrize("intercept", [False, True])
@pytest.mark.parametrize("closeness", [1, 1e-5])
def test_every_route_matches_the_svd(rows, intercept, closeness):
    rng = np.random.default_rng(0)
    X, weights = rng.normal(size=(rows, 5)), rng.uniform(0.1, 3, rows)
    X[:, 1] = X[:, 0] + closeness * X[:, 1]
    y = X.sum(axis=1) + rng.normal(size=rows)
    design = np.column_stack([np.ones((rows, int(intercept))), X]) * np.sqrt(weights)[:, None]
    expected, residual_sum, *_ = np.linalg.lstsq(design, y * np.sqrt(weights))
    solution = least_squares(X, y, weights, intercept=intercept)
    assert_allclose(solution.coefficients, expected, rtol=1e-8)
    assert_allclose(solution.residual_sum, residual_sum, rtol=1e-10)
    assert_allclose(solution.factor.T @ solution.factor, design.T @ design, atol=1e-10 * rows)
    with threadpool_limits(1):
        alone = least_squares(X, y, weights, intercept=intercept)
    assert_allclose(alone.coefficients, solution.coefficients, rtol=1e-12)


@pytest.mark.parametrize("copies", [1, 1024])
def test_an_ill_conditioned_fit_matches_exact_arithmetic(copies):
    rng = np.random.default_rng(0)
    design = rng.uniform(3, 9, (40, 1)) ** np.arange(10)
    y, weights = rng.normal(size=40), rng.uniform(0.5, 2, 40)
    many = np.tile(design[:, 1:], (copies, 1)), np.tile(y, copies), np.tile(weights, copies)
    solution = least_squares(*many, intercept=True)
    assert_allclose(solution.coefficients, rational_least_squares(design, y, weights), rtol=1e-13)


def test_a_large_fit_neither_copies_nor_changes_its_data():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(200_000, 50)), rng.normal(size=200_000)
    first_rows = X[:100].copy()
    with threadpool_limits(2):
        LinearModel().fit(X[:5000], y[:5000])
        tracemalloc.start()
        LinearModel(robust=True).fit(X, y)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
    assert peak < X.nbytes / 4
    assert_array_equal(X[:100], first_rows)


@pytest.mark.parametrize("name", NIST)
def test_nist(name, reference_data):
    certified = json.loads((reference_data / "nist/certified.json").read_text())[name]
    data = pd.read_csv(reference_data / f"nist/{name}.csv", dtype=str).map(float)
    degree, intercept = certified["degree"], certified["intercept"]
    X, formulas = data.drop(columns="y").to_numpy(float), ["y ~ ."]
    if degree:
        powers = range(1, degree + 1)
        X = X ** np.array(powers)
        formulas = [f"y ~ poly(x, {degree}, raw=True)", "y ~ " + " + ".join(f"I(x**{k})" for k in powers)]
    fits = [(LinearModel(formula, fit_intercept=intercept).fit(data), 1e-12) for formula in formulas]
    for model, tolerance in [*fits, (LinearModel(fit_intercept=intercept).fit(X, data.y), 1e-7)]:
        assert not model.dependent_
        assert_allclose(model.coefficients().estimate, certified["coefficients"], rtol=tolerance)
        assert_allclose(model.standard_errors_, certified["coefficient_sd"], rtol=1e-6, atol=1e-13)
        assert_allclose(model.sigma_unbiased_, certified["residual_sd"], rtol=tolerance, atol=1e-13)
        assert_allclose(model.r_squared_, certified["r_squared"], rtol=1e-7)
