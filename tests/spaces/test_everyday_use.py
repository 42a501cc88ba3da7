"""What people try first, in raw units."""

import math
import pickle

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from mercer import RKHS, SVR, Box, Interval, KernelPCA, KernelRidge, LinearModel, Lp, MeasurementErrorModel
from mercer.kernels import RBF
from mercer.spaces import Average, Derivative, Gradient, Legendre


@pytest.mark.parametrize("unit", [1e-9, 1e-3, 1, 1e7])
def test_slopes_of_plain_functions_do_not_depend_on_units(unit):
    t = np.array([0, 0.1, np.pi / 6, 0.9])  # with the origin and a peak
    assert_allclose(unit * Derivative(unit * t)(lambda x: np.sin(3 * x / unit)), 3 * np.cos(3 * t), atol=1e-6)
    fit = Legendre(Interval(0, unit), 16).project(lambda x: np.sin(3 * x / unit))
    assert_allclose(unit * fit.gradient(unit * t)[:, 0], 3 * np.cos(3 * t), atol=1e-5)
    assert_allclose(unit * Derivative(unit)(np.log), 1, rtol=1e-7)


def test_slopes_survive_offsets_narrow_features_and_flat_stretches():
    assert_allclose(Derivative(7e6 + 1)(lambda x: np.sin(x - 7e6)), np.cos(1), rtol=1e-6)
    assert_allclose(Derivative(1e-4)(lambda x: x + np.exp(-((x / 1e-4) ** 2))), 1 - 2e4 / np.e, rtol=1e-6)
    assert_allclose(Derivative([-1e-3, 1e-3])(lambda x: np.maximum(x, 0)), [0, 1], atol=1e-9)


def test_functions_of_numbers_are_called_point_by_point():
    line = Lp(Interval(0, 1))
    assert_allclose(line.norm(math.exp), np.sqrt((np.e**2 - 1) / 2))
    assert_allclose(line.norm(lambda x: 1 if x > 0.36 else 0), 0.8)
    assert_allclose(Lp(Box((0, 1), (0, 3))).norm(lambda x, y: x * y), np.sqrt(3))


def test_products_and_powers_are_pointwise():
    f, x = RKHS(RBF(lengthscale=0.3)).function([0.1, 0.5], [1, 2]), np.linspace(0, 1, 5)
    assert_allclose([(f * f)(x), (f**2)(x), (f * np.sin)(x)], [f(x) ** 2, f(x) ** 2, f(x) * np.sin(x)])


def test_a_slice_of_a_basis_is_a_list():
    basis = Legendre(Interval(0, 1), 5)
    assert_allclose([f(0.3) for f in basis[1:3]], basis([0.3])[0, 1:3])


def test_an_infinite_moment_is_refused():
    for law in (stats.cauchy(), stats.t(2)):
        with pytest.raises(ValueError, match="infinite"):
            Lp(law).norm(lambda x: x)
    assert_allclose(Lp(stats.t(3)).norm(lambda x: x), np.sqrt(3))


def test_regressors_predict_functionals_and_others_say_how():
    rng = np.random.default_rng(0)
    X, box = rng.random((40, 2)), Box((0, 1), (0, 2))
    y = X @ [1, 2] + rng.normal(0, 0.1, 40)
    for model in (KernelRidge(RBF()).fit(X, y), SVR(C=1).fit(X, y)):
        points, weights = box.quadrature()
        assert_allclose(model.predict(Average(box)), weights @ model.predict(points) / 2, rtol=1e-6)
    line, noisy = LinearModel().fit(X, y), MeasurementErrorModel().fit(X, y, x_noise=1e-3)
    assert_allclose(line.predict(Average(box), True), np.ravel(line.predict([[0.5, 1]], True, latent=True)))
    assert_allclose(noisy.predict(Gradient(X[:1]), True), [[noisy.coef_], [noisy.standard_errors_[1:]]], rtol=1e-6)
    with pytest.raises(TypeError, match=r"L\(model.function_\)"):
        KernelPCA().fit(X).transform(Average(box))


def test_a_formula_has_slopes_with_errors_in_any_units():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"c": rng.uniform(1e-6, 1e-5, 30), "day": pd.date_range("2020", periods=30)})
    model = LinearModel("y ~ log(c) + day").fit(data.assign(y=np.log(data.c) + rng.normal(size=30)))
    scales = np.column_stack([1 / data.c[:2], [1, 1]])
    expected = [scales * model.coef_, scales * model.standard_errors_[1:]]
    assert_allclose(model.predict(Gradient(data[:2]), return_std=True), expected, rtol=1e-6)
    for fit in (model, LinearModel().fit(data, np.log(data.c))):
        assert_allclose(pickle.loads(pickle.dumps(fit.function_))(data), fit.predict(data))
