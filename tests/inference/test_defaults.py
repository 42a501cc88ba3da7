"""What the models choose for tables when they are given nothing."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from mercer import SVC, SVR, GPRegressor, KernelRidge
from mercer.engine.blocks import Blocks
from mercer.engine.comparisons import absolute, totals, unequal, weighted_sums
from mercer.engine.tiles import CompiledTile, Tile
from mercer.inference.spread import from_spread
from mercer.kernels import RBF, Learn, Matern
from mercer.kernels.base import read_points

pytestmark = pytest.mark.filterwarnings("error")


def with_groups(rng, rows):
    frame = pd.DataFrame({"t": rng.uniform(0, 1, rows), "group": rng.choice(["a", "b", "c"], rows)})
    return frame, (frame.group == "a").to_numpy(float)


@pytest.mark.parametrize("model", [GPRegressor, KernelRidge])
def test_smoothness_is_chosen_beside_categories(model, rng):
    frame, lift = with_groups(rng, 200)
    rough = np.linalg.cholesky(Matern(nu=0.5, lengthscale=0.3)(frame[["t"]])) @ rng.standard_normal(200)
    smooth = np.sin(9 * frame.t) + 0.01 * rng.standard_normal(200)
    leaves = [next(model().fit(frame, y + lift).kernel_.leaves()) for y in (rough, smooth)]
    assert leaves[0].nu == 0.5
    assert isinstance(leaves[1], RBF)


def test_a_given_penalty_goes_with_categories(rng):
    frame, lift = with_groups(rng, 100)
    y = np.sin(9 * frame.t) + lift
    assert KernelRidge(alpha=1e-3).fit(frame[:80], y[:80]).score(frame[80:], y[80:]) > 0.99


def test_the_default_kernel_is_scaled_up_for_its_parameters_and_keeps_its_mean(rng):
    X, new = rng.standard_normal((2, 200, 12))
    y = np.sin(2 * X[:, 0]) + X[:, 1] + 0.3 * rng.standard_normal(200)
    gp = GPRegressor().fit(X, y)
    size = Learn(1.0, name="size")
    shape = gp.kernel_.map_leaves(lambda leaf: leaf.having(variance=leaf.variance / gp.noise_))
    likeliest = GPRegressor(size * shape, noise=size).fit(X, y)
    assert_allclose(gp.predict(new), likeliest.predict(new), atol=1e-6)
    assert 1.05 < gp.noise_ / likeliest.noise_ < 1.4


def test_a_wild_target_at_a_wild_input_is_no_spike(rng):
    X = np.vstack([rng.standard_normal((99, 2)), [30, 0]])
    y = X[:, 0] + 0.1 * rng.standard_normal(100)
    assert GPRegressor().fit(X, y).predict([[15, 0]]) == pytest.approx(15, abs=1)


@pytest.mark.parametrize("model", [SVC, SVR])
def test_machines_find_the_columns_that_matter_in_any_units(model, rng):
    X, new = rng.standard_normal((2, 250, 10))

    def truth(points):
        wave = np.sin(3 * points[:, 0])
        return np.sign(wave) if model is SVC else wave

    fitted, units = model().fit(X, truth(X)), np.logspace(-4, 5, 10)
    assert fitted.score(new, truth(new)) > 0.9 > model(RBF()).fit(X, truth(X)).score(new, truth(new)) + 0.1
    assert_allclose(model().fit(X * units, truth(X)).kernel_.lengthscale, fitted.kernel_.lengthscale * units, 1e-5)


def test_a_category_counts_as_one_column_among_the_numbers(rng):
    frame = pd.DataFrame(rng.uniform(size=(50, 8)), columns=list("abcdefgh")).assign(kind=["u", "v"] * 25)
    points, schema = read_points(frame, None)
    numbers, labels = from_spread(None, schema, points).leaves()
    assert_allclose(numbers.lengthscale, 3 * points[:, :8].std(axis=0))
    assert labels.lengthscale == pytest.approx(3)


@pytest.mark.parametrize("comparison", [unequal, absolute])
@pytest.mark.parametrize("batch", [Tile, CompiledTile, Blocks])
def test_comparisons_are_summed_by_pair_and_by_lane(batch, comparison, rng):
    points, rates = rng.integers(0, 3, (30, 4)).astype(float), rng.uniform(size=4)
    pairs = batch(points, rng.integers(0, 30, (41, 5), np.int32) if batch is Blocks else points[:7])
    each, weights = np.array([comparison(*pairs.sides(at)) for at in range(4)]), rng.uniform(size=pairs.shape)
    assert_allclose(weighted_sums(comparison, pairs, rates), np.tensordot(rates, each, 1))
    assert_allclose(totals(comparison, pairs, weights), (weights * each).sum(axis=-2).reshape(4, -1))
