"""Every fitted model hands over its fit as a function."""

import numpy as np
import pandas as pd
import pytest

import mercer
from mercer import Interval, LinearModel, likelihoods
from mercer.domains import Box
from mercer.kernels import RBF, Linear
from mercer.models.base import Estimator
from mercer.spaces import RKHS, Gradient

rng = np.random.default_rng(0)
X, NEW = rng.random((40, 2)), rng.random((5, 2))
Y = np.sin(3 * X[:, 0]) + X[:, 1] + 0.1 * rng.standard_normal(40)
KERNEL = RBF(lengthscale=0.7)
FITS = {
    "GPRegressor": (lambda: mercer.GPRegressor(KERNEL, trend="linear").fit(X, Y), "predict"),
    "KernelRidge": (lambda: mercer.KernelRidge(KERNEL).fit(X, Y), "predict"),
    "SVR": (lambda: mercer.SVR(KERNEL, C=1.0).fit(X, Y), "predict"),
    "SVC": (lambda: mercer.SVC(KERNEL, C=1.0).fit(X, Y > 1), "decision_function"),
    "OneClassSVM": (lambda: mercer.OneClassSVM(KERNEL).fit(X), "decision_function"),
    "KernelPCA": (lambda: mercer.KernelPCA(KERNEL).fit(X), "transform"),
    "LinearModel": (lambda: LinearModel().fit(X, Y), "predict"),
    "no intercept": (lambda: LinearModel(fit_intercept=False).fit(X, Y), "predict"),
    "formula": (lambda: LinearModel("~ x0 * np.sin(x1)").fit(X, Y), "predict"),
    "errors": (lambda: mercer.MeasurementErrorModel().fit(X, Y, x_noise=0.001), "predict"),
}


def test_every_estimator_has_one():
    classes = [one for one in (getattr(mercer, name) for name in mercer.__all__) if isinstance(one, type)]
    assert not [one for one in classes if issubclass(one, Estimator) and not hasattr(one, "function_")]


@pytest.mark.parametrize("name", FITS)
def test_values_gradients_and_integrals_are_the_models(name):
    fit, method = FITS[name]
    f, answer = (model := fit()).function_, getattr(model, method)
    np.testing.assert_allclose(f(NEW), answer(NEW), atol=1e-9)
    slopes = [(answer(NEW + step) - answer(NEW - step)) / 2e-4 for step in 1e-4 * np.eye(2)]
    np.testing.assert_allclose(Gradient(NEW)(f), np.stack(slopes, axis=1), atol=1e-5)
    points, weights = (square := Box((0, 1), (0, 1))).quadrature(400)
    np.testing.assert_allclose(f.integral(square), weights @ answer(points), atol=1e-7)


def test_a_plane_lies_in_the_space_of_the_linear_kernel():
    model = LinearModel(likelihood=likelihoods.Poisson()).fit(X, np.round(5 * Y.clip(0)))
    np.testing.assert_allclose(model.function_(NEW), model.predict(NEW, latent=True))
    assert RKHS(Linear()).norm(model.function_) == pytest.approx(np.linalg.norm(model.coef_))


def test_a_formula_takes_its_own_columns():
    frame = pd.DataFrame({"y": X[:, 0] ** 2, "a": X[:, 0], "group": np.where(Y > 1, "high", "low")})
    f = LinearModel("y ~ I(a ** 2)").fit(frame).function_
    assert (f(3.0), f.integral(Interval(0, 1))) == (pytest.approx(9), pytest.approx(1 / 3))
    grouped = LinearModel("y ~ a + group").fit(frame)
    np.testing.assert_allclose(grouped.function_(frame), grouped.predict(frame))
