"""What every kernel must do."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import Cauchy, assert_close, bound, differences, guessed
from sklearn.base import clone

from mercer import kernels
from mercer.engine.blocks import Blocks
from mercer.kernels import (
    RBF,
    ArcCosine,
    ArcSine,
    Brownian,
    BrownianBridge,
    Constant,
    Cosine,
    Feature,
    FourierSeries,
    Laplacian,
    Learn,
    Linear,
    Matern,
    Normalized,
    Periodic,
    Polynomial,
    Pullback,
    RationalQuadratic,
    SpectralMixture,
    Spherical,
    Wendland,
    check_kernel,
)
from mercer.spaces.derivatives import derivative_gram


def bent(X):
    return np.column_stack([np.sin(X), np.sqrt(1 + X[:, 0] ** 2)])


ROTATED = [[1.0, 0.3, 0.0], [0.3, 0.5, -0.1], [0.0, -0.1, 2.0]]
KERNELS = [
    RBF(),
    RBF(anisotropy="none", columns=[2, 0]),
    RBF(lengthscale=[0.3, 1, 2], variance=4),
    Matern(nu=0.5, anisotropy="full"),
    Matern(lengthscale=Learn(ROTATED)),
    Matern(nu=2.5, lengthscale=Learn([1, 2, 3]), anisotropy="none"),
    Matern(nu=np.inf, columns=1),
    Matern(nu=Learn(0.3)),
    Matern(nu=None, lengthscale=ROTATED),
    Matern(nu=7.3),
    RationalQuadratic(),
    Periodic(columns=0),
    Periodic(period=Learn([1.3, 2]), lengthscale=Learn(1.5), columns=[0, 2]),
    Periodic(period=Learn(1.7), columns=[0, 1]),
    Linear(),
    Linear(center=[1, -2], scale=[0.5, 3], columns=[0, 1]),
    Polynomial(degree=3),
    Polynomial(offset=0, columns=[0, 1]),
    Constant(),
    Cauchy(),
    Matern() + RBF(columns=0) + Constant(),
    Matern(nu=0.5, columns=[0, 1]) * Periodic(period=2, columns=2),
    2.5 * (RBF() + Linear()) * Cauchy(tail=2),
    Learn(0.5) * RBF() * RBF(columns=0),
    (Matern() + Linear(columns=1)) ** 2,
    (RationalQuadratic(alpha=2) ** 2) ** 3 + Linear() ** 1,
    Brownian(columns=0),
    Brownian(start=[1, 2], columns=[0, 1]),
    BrownianBridge(start=-1, end=1e10, columns=[1, 2]),
    Spherical(),
    Wendland(order=0, anisotropy="full"),
    Wendland(lengthscale=2),
    Wendland(order=3, dimension=5),
    Laplacian(),
    Laplacian(lengthscale=Learn(2), variance=3, columns=[0, 2]),
    ArcCosine(),
    ArcCosine(depth=3, bias=Learn(), anisotropy="none", center=1),
    ArcSine(),
    ArcSine(depth=3, lengthscale=Learn([1, 2, 3])),
    FourierSeries([0, 1, 2.5], columns=1),
    FourierSeries([[1, 0, 2], [0.5, 1, 1]], weights=Learn(2)),
    Cosine(period=Learn(1.5), variance=2, columns=[0, 1]),
    SpectralMixture(2),
    Feature(bent),
    Feature(columns=[0, 1], whiten=[[1, 0], [2, 3]]),
    Pullback(Matern(nu=2.5) + Linear(columns=0), bent, columns=[2, 0]),
    Pullback(Polynomial(), bent) * RBF(columns=1),
    Normalized(Polynomial(degree=3)),
    Normalized(Linear() + RBF(), variance=Learn(2)) * Matern(columns=0),
]
OWN = [Cauchy, bent]

pytestmark = [pytest.mark.parametrize("kernel", KERNELS, ids=repr), pytest.mark.filterwarnings("error")]


@pytest.fixture
def X(rng):
    points = rng.uniform(0, 3, (40, 3))
    points[1] = points[0]
    return points


def test_it_passes_check_kernel(kernel, X):
    assert check_kernel(kernel, X).failures == {}


def test_diagonal_cross_and_product_agree_with_the_matrix(kernel, X):
    matrix = kernel(X)
    assert_close(kernel.diag(X), matrix.diagonal(), 1e-13)
    assert_close(kernel(X[:7], X[20:]), matrix[:7, 20:], 1e-12)
    assert_close(kernel.matvec(X[:7], X, X), matrix[:7] @ X, 1e-12)


def test_compiled_tiles_agree_with_small_ones(kernel, rng):
    X = rng.uniform(0, 3, (330, 3))
    assert_close(kernel(X)[::9, ::9], kernel(X[::9]), 1e-12)


def test_compiled_pullbacks_agree_with_small_ones(kernel, rng):
    X, weights = rng.uniform(0, 3, (310, 3)), np.zeros((310, 310))
    X[9], weights[::9, ::9] = X[0], (half := rng.standard_normal((35, 35))) + half.T
    kernel = guessed(kernel, X)[0]
    expected = kernel.gram(X[::9]).pullback(lambda *_: weights[::9, ::9])
    assert_close(kernel.gram(X).pullback(lambda rows, columns: weights[rows, columns]), expected, 1e-7)


def test_mixed_input_derivatives_match_differences(kernel, X, rng):
    kernel, (X, Y) = guessed(kernel, X)[0], (X[:20], X[20:])
    smooth = np.array([kernel.smoothness(column) >= 1 for column in range(3)])
    u, v = smooth * rng.standard_normal((2, 20, 3))
    expected = differences(lambda step: derivative_gram(kernel, X, u, Y + step * v, None).dense(), 1)[0]
    assert_close(derivative_gram(kernel, X, u, Y, v).dense() * smooth.any(), expected * smooth.any(), 1e-3)


def test_blocks_agree_with_tiles(kernel, X, rng):
    kernel, members = guessed(kernel, X)[0], np.array([range(6), range(10, 16)], np.int32)
    blocks, (i, j) = Blocks(kernel.embed(X), members), np.tril_indices(6)
    values, pullback = kernel.linearize(blocks)
    expected = kernel.gram(X).dense()[members[:, i], members[:, j]]
    assert_close(blocks.from_lanes(values), expected, 1e-12)
    assert_close(blocks.from_lanes(kernel.values(blocks)), expected, 1e-12)
    weights, spread = rng.standard_normal(expected.shape), np.zeros((len(X), len(X)))
    spread[members[:, i], members[:, j]] = weights
    found = [row[:2].sum() for rows in pullback(blocks.to_lanes(weights)) for row in rows]
    assert_close(found, kernel.gram(X, X).pullback(lambda rows, columns: spread[rows, columns]), 1e-9)


def test_its_terms_add_up_to_it(kernel, X):
    def matrix(term):
        features = term.features(X) if term.features else np.ones((len(X), 1))
        return np.prod([features @ features.T, *(radial(X) for radial in term.radials)], axis=0)

    if terms := bound(kernel, X).terms():
        assert_close(sum(map(matrix, terms)), kernel(X), 1e-11)
    else:
        assert repr(kernel).startswith(("Brownian", "Arc", "Pullback"))


def test_it_is_stationary_if_it_says_so(kernel, X):
    X = np.round(X * 1024) / 1024  # so that shifting loses no digits
    assert np.allclose(kernel(X + np.array([7.4e5, 7.2e6, 1.7e9])), kernel(X), 0, 1e-12) == kernel.stationary


def test_its_spectrum_averages_to_it(kernel, X):
    spectrum = bound(kernel, X).spectrum()
    assert bool(spectrum) == kernel.stationary
    if spectrum:
        lags, expected = X - X[0], kernel(X, X[:1])[:, 0]
        assert_close(spectrum.variance * np.cos(lags @ spectrum.draw(8192, 3).T).mean(axis=1), expected, 0.03)
        frequencies, masses = spectrum.draw_with_tails(8192, 3, 0)
        assert_close(np.cos(lags @ frequencies.T) @ masses, expected, 0.04)


def test_equal_and_nearly_equal_rows_far_from_the_origin(kernel):
    X = 40 + np.array([[0, 0, 0], [0, 0, 0], [1e-8, 0, 0], [1, 2, 3]])
    matrix = kernel(X)
    assert_allclose(matrix[0, :2], matrix[0, 0], 1e-14)
    assert_allclose(matrix[0, 2], matrix[0, 0], 1e-4 if "nu=Learn(0.3)" in repr(kernel) else 1e-7)
    assert np.isfinite(guessed(kernel, X)[0].gram(X).pullback(lambda *_: np.ones((4, 4)))).all()


def test_copies_are_the_same_kernel(kernel, X):
    copies = [
        eval(repr(kernel), vars(kernels) | {one.__name__: one for one in OWN}),
        kernels.parse(repr(kernel), OWN),
        pickle.loads(pickle.dumps(kernel)),
        clone(kernel),
    ]
    for copy in copies:
        assert copy == kernel
        assert_array_equal(copy(X), kernel(X))


def test_a_fitted_kernel_s_repr_is_exact(kernel, X):
    fitted = guessed(kernel, X)[0]
    assert_close(kernels.parse(repr(fitted), OWN)(X), fitted.gram(X).dense(), 1e-14)
