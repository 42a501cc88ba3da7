"""Intrinsic kernels against the bordered kriging system and SciPy's splines."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.interpolate import RBFInterpolator
from scipy.spatial.distance import cdist

import mercer
from mercer.kernels import Learn, Matern, PowerVariogram, ThinPlate, parse
from mercer.solvers import Dense, Vecchia
from mercer.spaces import Gradient

FAR = np.array([7.4e5, 7.2e6])


def bumps(rng, rows, noise=0.1):
    X = rng.random((rows, 2))
    return X, np.sin(5 * X[:, 0]) + 3 * X[:, 1] + noise * rng.standard_normal(rows)


@pytest.mark.parametrize("kernel", [PowerVariogram(), PowerVariogram(exponent=1.9), ThinPlate()], ids=repr)
def test_they_are_valid_kernels(kernel, rng):
    assert mercer.check_kernel(kernel, 3 * rng.standard_normal((40, 3)))


@pytest.mark.parametrize(
    ("kernel", "phi", "terms"),
    [
        (PowerVariogram(exponent=1.5, variance=2), lambda r: -2 * r**1.5, 1),
        (ThinPlate(variance=2), lambda r: 2 * r**2 * np.log(r + 1e-300), 3),
    ],
)
def test_means_and_variances_are_those_of_intrinsic_kriging(rng, kernel, phi, terms):
    (X, y), new = bumps(rng, 60), 2 * rng.random((9, 2))
    basis, wanted = (np.column_stack([np.ones(len(one)), one])[:, :terms] for one in (X, new))
    system = np.block([[phi(cdist(X, X)) + 0.01 * np.eye(60), basis], [basis.T, np.zeros((terms, terms))]])
    sides = np.vstack([phi(cdist(X, new)), wanted.T])
    weights = np.linalg.solve(system, sides)
    mean, sd = mercer.GPRegressor(kernel, noise=0.01).fit(X + FAR, y).predict(new + FAR, return_std=True, latent=True)
    assert_allclose([mean, sd**2], [y @ weights[:60], -np.sum(weights * sides, axis=0)], 1e-6)


@pytest.mark.parametrize("alpha", [0, 5e3])
def test_thin_plate_ridge_is_scipys_spline(rng, alpha, tmp_path):
    (X, y), new = bumps(rng, 80), 1500 * rng.random((9, 2)) + FAR
    X = 1000 * X + FAR
    ridge = mercer.KernelRidge(ThinPlate(), alpha=alpha).fit(X, y)
    mercer.save(ridge, tmp_path / "model")
    expected = RBFInterpolator(X - FAR, y, smoothing=alpha)(new - FAR)
    assert_allclose([mercer.load(tmp_path / "model").predict(new), ridge.function_(new)], [expected, expected], 1e-6)


def test_a_tuned_spline_is_scipys_at_the_best_penalty(rng):
    X, y = bumps(rng, 40)
    ridge = mercer.KernelRidge(ThinPlate()).fit(X, y)
    assert_allclose(ridge.predict(X), RBFInterpolator(X, y, smoothing=ridge.alpha_)(X), 1e-8)
    left_out = [RBFInterpolator(X[keep], y[keep], smoothing=ridge.alpha_)(X[~keep]) for keep in ~np.eye(40, dtype=bool)]
    assert ridge.path([ridge.alpha_]).errors[0] == pytest.approx(np.mean((np.ravel(left_out) - y) ** 2))


def test_a_plane_costs_nothing_and_covariates_stay(rng):
    frame = pd.DataFrame(rng.random((40, 3)), columns=["x", "y", "depth"])
    ridge = mercer.KernelRidge(ThinPlate(), alpha=1e6).fit(frame, 5 + 2 * frame.x)
    assert_allclose(ridge.predict(frame + 9), 23 + 2 * frame.x)
    assert (ridge.intercept_, ridge.function_.norm()) == pytest.approx((5, 0))
    gp = mercer.GPRegressor(ThinPlate(columns=["x", "y"]), trend=["depth"])
    assert gp.fit(frame, np.sin(4 * frame.x) + 3 * frame.depth).trend_coef_[1] == pytest.approx(3, abs=0.05)


def test_the_exponent_is_learned_in_any_units(rng):
    X = rng.random((300, 2))
    y = mercer.GaussianField(PowerVariogram(exponent=1.4)).sample(X, random_state=0)
    near, far = (mercer.GPRegressor(PowerVariogram()).fit(one, y) for one in (X, 1e5 * X + FAR))
    assert near.kernel_.exponent == pytest.approx(1.4, abs=0.2)
    assert far.kernel_.exponent == pytest.approx(near.kernel_.exponent, abs=0.02)
    assert parse(repr(far.kernel_)) == far.kernel_
    smooth = mercer.GPRegressor(PowerVariogram(exponent=Learn(1.5))).fit(X, X[:, 0] ** 2)
    assert 1.8 < smooth.kernel_.exponent < 2


@pytest.mark.parametrize("kernel", [PowerVariogram(exponent=1), ThinPlate(), ThinPlate() + Matern()], ids=repr)
def test_neighbours_agree_with_the_dense_solver(rng, kernel):
    (X, y), new = bumps(rng, 500, 0.01), rng.random((50, 2))
    dense = mercer.GPRegressor(kernel, solver=Dense()).fit(X, y)
    quick = mercer.GPRegressor(dense.kernel_, noise=dense.noise_, solver=Vecchia()).fit(X, y)
    (mean, sd), (found, spread) = (one.predict(new, return_std=True) for one in (dense, quick))
    assert np.abs((found - mean) / sd).max() < 0.1
    assert_allclose(spread, sd, 0.1)


def test_bad_parameters_are_named():
    with pytest.raises(ValueError, match="must be below 2"):
        PowerVariogram(exponent=2)
    with pytest.raises(ValueError, match="center of ThinPlate"):
        ThinPlate(center="middle")


@pytest.mark.parametrize("model", [mercer.GPRegressor, mercer.KernelRidge])
@pytest.mark.parametrize(
    "kernel",
    [ThinPlate(), PowerVariogram(exponent=Learn(1.7, bounds=(1.6, 1.8))), 2 * ThinPlate() + Matern()],
    ids=repr,
)
def test_fits_have_a_gradient_at_the_sites_and_between_them(model, kernel, rng):
    X, y = bumps(rng, 60)
    f, new = model(kernel).fit(1e3 * X + FAR, y).function_, 1e3 * np.vstack([X[:5], rng.random((5, 2))]) + FAR
    expected = np.column_stack([(f(new + step) - f(new - step)) / 2e-2 for step in 1e-2 * np.eye(2)])
    assert_allclose(f.gradient(new), expected, atol=1e-8)


def test_slopes_that_do_not_exist_are_refused(rng):
    X, y = bumps(rng, 30)
    with pytest.raises(ValueError, match=r"unbounded.*function_\.gradient"):
        mercer.GPRegressor(ThinPlate()).fit(X, y).predict(Gradient(X), return_std=True)
    with pytest.raises(ValueError, match="difference between two points"):
        mercer.GPRegressor(PowerVariogram(exponent=1)).fit(X, y).function_.gradient(X)
