import numpy as np
import pytest

from mercer.kernels import RBF, Linear, Matern
from mercer.spaces import RKHS, covariance, cross_covariance, cross_moment, mean_embedding, second_moment
from mercer.spaces import tensor_product as outer

K, L = Matern(), RBF(lengthscale=0.7)


@pytest.fixture(params=[30, 450])
def data(request):
    rng = np.random.default_rng(request.param)
    X = rng.standard_normal((request.param, 2))
    Y = np.sin(X[:, :1]) + 0.3 * rng.standard_normal((len(X), 1))
    return X, Y, RKHS(K).function(X[:4] + 1, rng.random(4)), RKHS(L).function(rng.random(5), rng.random(5))


def test_moments_are_those_of_the_values(data):
    X, Y, f, g = data
    assert f.inner(mean_embedding(K, X)) == pytest.approx(f(X).mean())
    assert f.inner(second_moment(K, X)(f)) == pytest.approx(np.mean(f(X) ** 2))
    assert f.inner(covariance(K, X)(f)) == pytest.approx(f(X).var())
    assert f.inner(cross_moment(K, X, L, Y)(g)) == pytest.approx(np.mean(f(X) * g(Y)))
    assert f.inner(cross_covariance(K, X, L, Y) @ g) == pytest.approx(np.cov(f(X), g(Y), bias=True)[0, 1])


def test_the_algebra(data):
    X, Y, f, g = data
    S, means = cross_covariance(K, X, L, Y), outer(mean_embedding(K, X), mean_embedding(L, Y))
    assert (cross_moment(K, X, L, Y) - means - S).hilbert_schmidt_norm() < 1e-7
    assert S.adjoint(f).inner(g) == pytest.approx(f.inner(S(g)))
    assert ((S @ S.adjoint)(f) - S(S.adjoint(f))).norm() < 1e-12
    assert ((2 * S + outer(f, g))(g) - 2 * S(g) - g.norm() ** 2 * f).norm() < 1e-6
    assert (S @ outer(g, f)).adjoint.trace() == pytest.approx(f.inner(S(g)))
    assert outer(f, g).hilbert_schmidt_norm() == pytest.approx(f.norm() * g.norm())
    for A in (S, cross_moment(K, X, L, Y)):
        assert (A.adjoint @ A).trace() == pytest.approx(A.hilbert_schmidt_norm() ** 2)


def test_eigenpairs_match_the_centred_matrix(data):
    X, H = data[0], np.eye(len(data[0])) - 1 / len(data[0])
    S, expected = covariance(K, X), np.linalg.eigvalsh(H @ K(X) @ H)[::-1] / len(X)
    values, functions = S.eigenpairs(4)
    np.testing.assert_allclose(values, expected[:4])
    np.testing.assert_allclose(RKHS(K).gram(functions), np.eye(4), atol=1e-9)
    np.testing.assert_allclose(S.matrix(functions), np.diag(values), atol=1e-8)
    np.testing.assert_allclose((S @ S).eigenpairs(2)[0], expected[:2] ** 2)
    assert S.trace() == pytest.approx(expected.sum())


def test_with_a_linear_kernel_it_is_the_covariance_matrix(data):
    X, Y, *_ = data
    axes = [RKHS(Linear()).section([row]) for row in np.eye(2)]
    S, C = covariance(Linear(), X), np.cov(np.hstack([X, Y]).T, bias=True)
    np.testing.assert_allclose(S.matrix(axes), C[:2, :2])
    np.testing.assert_allclose(S.eigenpairs(5)[0], np.linalg.eigvalsh(C[:2, :2])[::-1])
    across = cross_covariance(Linear(), X, Linear(), Y)
    np.testing.assert_allclose(across.matrix([RKHS(Linear()).section(1.0)], axes), C[:2, 2:])


def test_what_makes_no_sense_is_refused():
    X = np.random.default_rng(0).standard_normal((20, 1))
    S = cross_covariance(K, X, L, X)
    for mix in (lambda: S(mean_embedding(K, X)), lambda: S @ S, S.trace, lambda: S + covariance(K, X)):
        with pytest.raises(ValueError, match=r"RBF.*Matern|Matern.*RBF"):
            mix()
    with pytest.raises(ValueError, match="own adjoint"):
        cross_covariance(K, X, K, X**2).eigenpairs(1)
    with pytest.raises(ValueError, match="20 and 10 rows"):
        cross_moment(K, X, K, X[:10])
