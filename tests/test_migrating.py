"""The manual's conversions, against the libraries themselves. Those that are not installed are skipped."""

import shutil
import subprocess

import numpy as np
import pytest
from scipy.linalg import fractional_matrix_power
from sklearn.gaussian_process import kernels as theirs
from sklearn.metrics import pairwise

from mercer import GPRegressor
from mercer import kernels as ours

X, NEW = np.split(np.random.default_rng(0).random((25, 2)), [20])
Y = np.sin(5 * X[:, 0]) + X[:, 1]
LINE = X[:, :1]


def stretched(length, along, ratio):
    across = [-along[1], along[0]]
    return length * (np.outer(along, along) + ratio * np.outer(across, across))


def kriged(kernel):
    mean, sd = GPRegressor(kernel, noise=0.1).fit(X, Y).predict(NEW, return_std=True)
    return np.array([mean, sd**2])


def test_scikit_learn():
    pairs = [
        (3 * theirs.RBF([0.3, 0.5]), ours.RBF(lengthscale=[0.3, 0.5], variance=3), X),
        (theirs.Matern(0.3, nu=0.8), ours.Matern(nu=0.8, lengthscale=0.3), X),
        (theirs.RationalQuadratic(0.3, 2), ours.RationalQuadratic(lengthscale=0.3, alpha=2), X),
        (theirs.ExpSineSquared(0.7, 0.4), ours.Periodic(lengthscale=0.7, period=0.4), LINE),
        (theirs.DotProduct(3), ours.Linear(variance=1) + ours.Constant(variance=9), X),
        (lambda X: pairwise.rbf_kernel(X, gamma=3), ours.RBF(lengthscale=6**-0.5), X),
        (lambda X: pairwise.laplacian_kernel(X, gamma=3), ours.Laplacian(lengthscale=1 / 3), X),
        (lambda X: pairwise.polynomial_kernel(X, None, 3, 2, 5), ours.Polynomial(degree=3, offset=2.5, variance=8), X),
    ]
    for there, here, points in pairs:
        np.testing.assert_allclose(here(points), there(points), rtol=1e-7, err_msg=repr(here))


def test_a_quadratic_form():
    form, d = np.array([[2.0, 0.5], [0.5, 1.0]]), np.array([0.3, -0.4])
    kernel = ours.RBF(lengthscale=fractional_matrix_power(2 * form, -0.5))
    assert kernel([d], [[0, 0]])[0, 0] == pytest.approx(np.exp(-d @ form @ d))


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_gpytorch():
    peer, torch = pytest.importorskip("gpytorch").kernels, pytest.importorskip("torch")
    mixture = {"mixture_weights": 1.0, "mixture_means": 2.0, "mixture_scales": 0.5}
    pairs = [
        (peer.RBFKernel(), {"lengthscale": 0.3}, ours.RBF(lengthscale=0.3), X),
        (peer.MaternKernel(), {"lengthscale": 0.3}, ours.Matern(nu=2.5, lengthscale=0.3), X),
        (peer.RQKernel(), {"lengthscale": 0.3, "alpha": 2.0}, ours.RationalQuadratic(lengthscale=0.3, alpha=2), X),
        (peer.PeriodicKernel(), {"lengthscale": 4, "period_length": 0.4}, ours.Periodic(lengthscale=2, period=0.4), X),
        (peer.CosineKernel(), {"period_length": 0.4}, ours.Cosine(period=0.8), LINE),
        (peer.SpectralMixtureKernel(1), mixture, ours.RBF(lengthscale=1 / np.pi) * ours.Cosine(period=0.5), LINE),
    ]
    for there, parameters, here, points in pairs:
        matrix = there.double().initialize(**parameters)(torch.tensor(points)).to_dense().detach()
        np.testing.assert_allclose(here(points), matrix, atol=1e-5, err_msg=repr(here))


def test_gstools():
    peer, lags = pytest.importorskip("gstools"), np.linspace(0, 3, 9)
    pairs = [
        (peer.Gaussian(len_scale=2), ours.RBF(lengthscale=2 * np.sqrt(2 / np.pi))),
        (peer.Matern(len_scale=2, nu=1.5), ours.Matern(lengthscale=2 * np.sqrt(2))),
        (peer.Exponential(len_scale=2), ours.Matern(nu=0.5, lengthscale=2)),
        (peer.Spherical(len_scale=2), ours.Spherical(lengthscale=2)),
    ]
    for there, here in pairs:
        np.testing.assert_allclose(here.variogram(lags), there.variogram(lags), atol=1e-9, err_msg=repr(here))


def test_pykrige():
    peer, turn = pytest.importorskip("pykrige").OrdinaryKriging, np.radians(30)
    usual, rotation = [2.1, 0.6, 0.1], {"anisotropy_angle": 30, "anisotropy_scaling": 4}
    rotated = stretched(0.6, [np.cos(turn), np.sin(turn)], 1 / 4)
    cases = [
        ("spherical", usual, {}, ours.Spherical(lengthscale=0.6, variance=2)),
        ("spherical", usual, rotation, ours.Spherical(lengthscale=rotated, variance=2)),
        ("exponential", usual, {}, ours.Matern(nu=0.5, lengthscale=0.2, variance=2)),
        ("gaussian", usual, {}, ours.RBF(lengthscale=4 * 0.6 / (7 * np.sqrt(2)), variance=2)),
        ("power", [2, 1.3, 0.1], {}, ours.PowerVariogram(exponent=1.3, variance=2)),
    ]
    for name, parameters, more, kernel in cases:
        expected = peer(*X.T, Y, name, parameters, **more).execute("points", *NEW.T)
        np.testing.assert_allclose(kriged(kernel), expected, atol=1e-6, err_msg=repr(kernel))


def test_gstat(tmp_path):
    if not shutil.which("Rscript") or subprocess.run(["Rscript", "-e", "find.package('gstat')"]).returncode:
        pytest.skip("R's gstat is not installed")
    rotated = stretched(0.6, [np.sin(np.radians(30)), np.cos(np.radians(30))], 0.25)
    cases = {
        "'Sph', 0.6": ours.Spherical(lengthscale=0.6, variance=2),
        "'Sph', 0.6, anis = c(30, 0.25)": ours.Spherical(lengthscale=rotated, variance=2),
        "'Exp', 0.6": ours.Matern(nu=0.5, lengthscale=0.6, variance=2),
        "'Gau', 0.6": ours.RBF(lengthscale=0.6 / np.sqrt(2), variance=2),
        "'Mat', 0.6, kappa = 1.5": ours.Matern(lengthscale=0.6 * np.sqrt(3), variance=2),
        "'Ste', 0.6, kappa = 1.5": ours.Matern(lengthscale=0.6 / np.sqrt(2), variance=2),
        "'Pow', 1.3": ours.PowerVariogram(exponent=1.3, variance=2),
    }
    np.savetxt(tmp_path / "old", np.column_stack([X, Y]), header="x y z", comments="")
    np.savetxt(tmp_path / "new", NEW, header="x y", comments="")
    script = ["library(gstat); old <- read.table('old', header = TRUE); new <- read.table('new', header = TRUE)"] + [
        f"k <- krige(z ~ 1, ~ x + y, old, new, vgm(2, {model}, nugget = 0.1), debug.level = 0); "
        "cat(k$var1.pred, k$var1.var, '')"
        for model in cases
    ]
    printed = subprocess.check_output(["Rscript", "-e", "; ".join(script)], cwd=tmp_path, text=True)
    for kernel, expected in zip(cases.values(), np.array(printed.split(), float).reshape(-1, 2, 5), strict=True):
        np.testing.assert_allclose(kriged(kernel), expected, atol=1e-5, err_msg=repr(kernel))
