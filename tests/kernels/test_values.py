import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from reference import Cauchy, guessed
from scipy.spatial.distance import cdist
from scipy.special import gammaln, kve
from sklearn.base import clone
from sklearn.gaussian_process import kernels as theirs

from mercer import GPRegressor
from mercer.kernels import RBF, Constant, Learn, Linear, Matern, Periodic, Polynomial, Radial, RationalQuadratic

pytestmark = pytest.mark.filterwarnings("error")


@pytest.mark.parametrize(
    ("kernel", "peer", "width"),
    [
        (RBF(lengthscale=[0.5, 2], variance=3), 3 * theirs.RBF([0.5, 2]), 2),
        *((Matern(nu=nu, lengthscale=0.7), theirs.Matern(0.7, nu=nu), 3) for nu in (0.5, 0.8, 1.5, 2.5, 4, np.inf)),
        (RationalQuadratic(lengthscale=0.7, alpha=0.4), theirs.RationalQuadratic(0.7, 0.4), 2),
        (Periodic(lengthscale=0.7, period=1.3), theirs.ExpSineSquared(0.7, 1.3), 1),
        (Linear() + Constant(variance=4), theirs.DotProduct(2), 3),
        (Polynomial(offset=4, degree=3), theirs.DotProduct(2) ** 3, 3),
        ((RBF() * 2 + Matern()) ** 2 * Linear(), (2 * theirs.RBF() + theirs.Matern()) ** 2 * theirs.DotProduct(0), 2),
    ],
    ids=str,
)
def test_against_scikit_learn(kernel, peer, width, rng):
    X, Y = rng.normal(size=(20, width)), rng.normal(size=(30, width))
    assert_allclose(kernel(X, Y), peer(X, Y), 1e-10, 1e-11)


@pytest.mark.parametrize("nu", [0.05, 0.1, 0.3, 0.5001, 1, 2, 3.5, 20])
def test_matern_against_the_bessel_function(nu):
    r = np.geomspace(1e-8, 300, 2000)
    s = np.sqrt(2 * nu) * r
    expected = np.exp((1 - nu) * np.log(2) - gammaln(nu) + nu * np.log(s) - s) * kve(nu, s)
    assert_allclose(Matern(nu=nu)(np.append(0, r)[:, None], [[0.0]])[:, 0], np.append(1, expected), 0, 2e-11)


@pytest.mark.parametrize("nu", [1e3, 1e6])
def test_a_very_smooth_matern_is_nearly_rbf(nu, rng):
    X = rng.normal(size=(30, 2))
    assert_allclose(Matern(nu=nu)(X), RBF()(X), 0, 0.5 / nu)


def test_conventions():
    assert Matern(nu=0.5)([[0.0]], [[1.0]]).item() == pytest.approx(0.3679, abs=1e-4)
    assert Matern(nu=0.5, lengthscale=1 / 3)([[0.0]], [[1.0]]).item() == pytest.approx(0.0498, abs=1e-4)
    assert Matern(nu=0.5)([[0, 0]], [[3, 4]]).item() == pytest.approx(np.exp(-5))


def test_a_matrix_length_scale(rng):
    X, L = rng.normal(size=(20, 2)), np.array([[2.0, 0.5], [0.5, 0.4]])
    assert_allclose(Matern(nu=0.5, lengthscale=L)(X), np.exp(-cdist(X, X, "mahalanobis", VI=np.linalg.inv(L @ L))))


def test_periodic_is_a_product_over_columns_and_so_valid(rng):
    X = rng.uniform(0, 3, (60, 2))
    assert_allclose(Periodic(period=1)(X), (Periodic(columns=0) * Periodic(columns=1))(X))
    assert np.linalg.eigvalsh(Periodic(period=1)(X))[0] > -1e-12


def test_your_own_radial_kernel(rng):
    X = rng.normal(size=(20, 2))
    assert_allclose(Cauchy(tail=3, lengthscale=2, variance=5)(X), 5 * (1 + cdist(X, X) ** 2 / 4) ** -3)


class Stable(Radial):
    power: float | None = None

    def profile(self, r):
        return np.exp(-(r**self.power))


class Askey(Stable):
    def profile(self, r):
        return np.maximum(1 - r, 0) ** self.power


@pytest.mark.parametrize("power", [None, Learn(1.5)])
def test_your_own_kernel_learns_only_valid_parameters(power, rng):
    X = rng.random((40, 2))
    y = rng.normal(np.sin(5 * X[:, 0]), 0.1)
    assert 1.9 < GPRegressor(Stable(power=power)).fit(X, y).kernel_.power <= 2
    (askey,) = guessed(Askey(power=power, lengthscale=1, variance=1), X)[1]
    assert 1 < askey.lower < 1.5 and askey.lower <= askey.start  # the exact limits are 1 on a line and 1.5 in a plane


def test_columns_by_name_and_dates_in_days(rng):
    days, depth = np.arange(10.0), rng.random(10)
    frame = pd.DataFrame({"depth": depth, "day": pd.date_range("2024", periods=10)})
    kernel = RBF(columns="day", lengthscale=3) * Matern(columns=["depth"])
    expected = RBF(lengthscale=3)(days[:, None]) * Matern()(depth[:, None])
    assert_allclose(kernel(frame, frame[["day", "depth"]]), expected)


def test_a_numpy_number_scales_a_kernel():
    assert np.float64(2) * RBF() == 2.0 * RBF() == RBF() * 2.0


def test_set_params_reaches_parts_and_leaves_the_original_alone():
    kernel = (RBF() + Matern()) ** 2
    changed = clone(kernel).set_params(base__k2__nu=2.5, exponent=3)
    assert changed == (RBF() + Matern(nu=2.5)) ** 3
    assert changed.get_params()["base__k2__nu"] == 2.5
    assert kernel == (RBF() + Matern()) ** 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *((f"RBF(lengthscale={bad})", "lengthscale") for bad in ("0", "-1", "np.nan", "np.inf", "'a'", "[]", "True")),
        ("RBF(lengthscale=[1, 0])", "lengthscale"),
        ("RBF(lengthscale=[1, [1, 2]])", "lengthscale"),
        ("RBF(lengthscale=[[1, 2], [2, 1]])", "positive definite"),
        ("RBF(lengthscale=[[1, 0.5], [0, 1]])", "symmetric"),
        ("RBF(lengthscale=[1, 2, 3])(X)", "3 columns"),
        ("RBF(variance=[1, 2])", "variance"),
        ("RBF(variance=Learn([1, 2]))", "variance"),
        ("RBF(anisotropy='rotated')", "anisotropy"),
        ("RBF(columns=[])", "columns"),
        ("RBF(columns=2)(X)", "no column 2"),
        ("RBF(columns=0.5)(X)", "column"),
        ("RBF(columns=[True, False])(X)", "column"),
        ("RBF(columns='x')(X)", "no names"),
        ("RBF(length_scale=1)", "length_scale"),
        ("RBF().set_params(nu=1)", "no parameter 'nu'"),
        ("RBF().set_params(variance=-1)", "variance"),
        ("Matern(nu=0)", "nu"),
        ("Periodic(period=-1)", "period"),
        ("RationalQuadratic(alpha=0)", "alpha"),
        ("Polynomial(degree=1.5)", "degree"),
        ("Polynomial(offset=-1)", "offset"),
        ("Cauchy(tail=-1)", "tail of Cauchy"),
        ("Radial()(X)", "profile"),
        ("-1 * RBF()", "positive"),
        ("RBF() ** 0.5", "positive integer"),
        ("RBF() ** 0", "positive integer"),
        ("RBF() - RBF()", "unsupported"),
        ("Learn(-1)", "start"),
        ("Learn(bounds=(2, 1))", "bounds"),
        ("Learn(bounds=3)", "bounds"),
        ("Learn(5, bounds=(1, 2))", "outside"),
        ("Learn(prior=3)", "prior"),
        ("RBF()(X[0])", "reshape"),
        ("RBF()(X, X[:, :1])", "1 features"),
        ("RBF()(X * np.nan)", "NaN"),
        ("RBF().matvec(X, X, [1])", "v must"),
    ],
)
def test_bad_arguments_are_named(text, message):
    with pytest.raises((ValueError, TypeError), match=message):
        eval(text, globals() | {"X": np.eye(2), "Learn": Learn, "Radial": Radial})


def test_a_matrix_too_large_is_refused_before_it_is_made():
    with pytest.raises(MemoryError, match=r"32,000\.0 GB.*matvec"):
        RBF()(np.zeros((2_000_000, 1)))
