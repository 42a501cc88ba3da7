import numpy as np
import pytest
from scipy import special, stats

from mercer.domains import Box, Interval, Samples
from mercer.kernels import RBF, Matern
from mercer.spaces import RKHS, Basis, Euclidean, Fourier, Legendre, Lp, PiecewiseLinear, Sequences, Wavelets

UNIT = Interval(0, 1)
ROOT = np.random.default_rng(0).standard_normal((5, 5, 2)) @ [1, 1j]


def complex_vector(rng):
    return rng.standard_normal((5, 2)) @ [1, 1j]


def wave(rng, phase=0.0):
    a, b = rng.uniform(0.5, 4, 2)
    return lambda x: np.sin(a * x.reshape(len(x), -1).sum(axis=1) + b) * np.exp(phase * b)


def expansion(rng):
    return RKHS(Matern()).function(rng.standard_normal((6, 2)), rng.standard_normal(6))


SPACES = {
    "dot": (Euclidean(), lambda rng: rng.standard_normal(5), 1.7),
    "matrix": (Euclidean(ROOT @ ROOT.conj().T), complex_vector, 1.7 - 2j),
    "sequences": (Sequences(lambda n: 1 / n**2), lambda rng: rng.standard_normal(rng.integers(4, 9)), -0.3),
    "weighted": (Lp(UNIT, weight=lambda x: x), wave, 1.7),
    "complex": (Lp(UNIT), lambda rng: wave(rng, 1j), 0.5 + 1j),
    "box": (Lp(Box((0, 1), (0, 1))), wave, -2.0),
    "normal": (Lp(stats.norm()), wave, 1.7),
    "samples": (Lp(Samples(np.linspace(0, 3, 30))), wave, 1.7),
    "rkhs": (RKHS(Matern()), expansion, -0.6),
}


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("name", SPACES)
def test_the_axioms_and_the_geometry(name, seed):
    (H, draw, a), rng = SPACES[name], np.random.default_rng(seed)
    f, g, h = (draw(rng) for _ in range(3))
    total, difference = H.combine([1, 1], [f, g]), H.combine([1, -1], [f, g])
    assert H.inner(f, g) == pytest.approx(np.conj(H.inner(g, f)))
    assert H.inner(H.combine([a, 1], [f, g]), h) == pytest.approx(a * H.inner(f, h) + H.inner(g, h))
    assert H.inner(f, f) == pytest.approx(H.norm(f) ** 2) and H.norm(f) > 0 and H.distance(f, f) == 0
    assert H.norm(H.combine([a], [f])) == pytest.approx(abs(a) * H.norm(f))
    assert H.norm(total) ** 2 + H.norm(difference) ** 2 == pytest.approx(2 * H.norm(f) ** 2 + 2 * H.norm(g) ** 2)
    assert H.distance(f, g) <= H.distance(f, h) + H.distance(h, g)
    assert np.cos(H.angle(f, g)) * H.norm(f) * H.norm(g) == pytest.approx(H.inner(f, g).real)

    units, nearest = H.orthonormalize([f, g]), H.project(h, [f, g, total])
    np.testing.assert_allclose(H.gram(units), np.eye(2), atol=1e-8)
    assert H.inner(f, units[0]) == pytest.approx(H.norm(f))
    assert H.distance(nearest, H.combine([H.inner(h, unit) for unit in units], units)) < 1e-6
    assert H.norm(nearest) ** 2 + H.distance(h, nearest) ** 2 == pytest.approx(H.norm(h) ** 2)
    with pytest.raises(ValueError, match="Vector 2"):
        H.orthonormalize([f, g, total])


def test_inner_products_match_their_definitions():
    u, v, M = ROOT[0], ROOT[1], ROOT @ ROOT.conj().T
    assert Euclidean(M).inner(u, v) == pytest.approx(v.conj() @ M @ u)
    assert Sequences([1, 2, 3]).inner([1, 1, 1], [5, 7]) == pytest.approx(19)
    assert Euclidean().angle([1, 0], [1, 1e-12]) == pytest.approx(1e-12, abs=0)
    hermite = Lp(stats.norm()).orthonormalize([lambda x, n=n: x**n for n in range(5)])[4]
    assert hermite(0.7) == pytest.approx(special.eval_hermitenorm(4, 0.7) / np.sqrt(24))


@pytest.mark.parametrize("p", [1, 1.5, 3, 500, np.inf])
def test_lp_has_norms_but_no_inner_product(p):
    L, rng = Lp(UNIT, p), np.random.default_rng(0)
    f, g = wave(rng), wave(rng)
    assert L.norm(lambda x: -1e6 * x**30) == pytest.approx(1e6 * (30 * p + 1) ** (-1 / p))
    assert abs(L.norm(f) - L.norm(g)) <= L.distance(f, g) <= L.norm(f) + L.norm(g)
    for method in (L.inner, L.angle):
        with pytest.raises(ValueError, match="no inner product"):
            method(f, g)


def test_powers_vanish_in_l2_but_not_at_one():
    for n in (1, 100, 10_000):
        assert Lp(UNIT).norm(lambda x, n=n: x**n) == pytest.approx((2 * n + 1) ** -0.5)
        assert Lp(UNIT, np.inf).norm(lambda x, n=n: x**n) == 1


WIDE = Interval(2, 5)


@pytest.mark.parametrize("make", [Fourier, Legendre])
@pytest.mark.parametrize("size", [1, 2, 64, 65])
def test_a_reconstruction_is_the_sum_of_its_terms(make, size, rng):
    basis, at, complex_ones = make(WIDE, size), rng.uniform(2, 5, 50), rng.standard_normal((size, 2)) @ [1, 1j]
    for coordinates in (complex_ones, complex_ones.real):
        np.testing.assert_allclose(basis.reconstruct(coordinates)(at), basis(at) @ coordinates, atol=1e-11)


@pytest.mark.parametrize(
    "make", [Fourier, Legendre, Wavelets, lambda *given: Wavelets(*given, "db3")], ids=["sin", "poly", "haar", "db3"]
)
def test_parseval(make):
    if make not in (Fourier, Legendre):
        pytest.importorskip("pywt")

    def f(x):
        return np.abs(x - 3) + (x > 4.1)

    small, large = make(WIDE, 8), make(WIDE, 64)
    np.testing.assert_allclose([small.coordinates(one) for one in small], np.eye(8), atol=1e-10)
    np.testing.assert_allclose(large.coordinates(f)[:8], small.coordinates(f), atol=1e-9)
    assert large.space.inner(f, large[5]) == pytest.approx(large.coordinates(f)[5], abs=1e-5)
    for basis in (small, large):
        assert np.sum(basis.coordinates(f) ** 2) + basis.error(f) ** 2 == pytest.approx(basis.space.norm(f) ** 2)
    assert large.error(f) < 0.5 * small.error(f)


def test_known_coordinates():
    np.testing.assert_allclose(
        Fourier(UNIT, 5).coordinates(lambda x: x), [0.5, 0, -(2**-0.5) / np.pi, 0, -(8**-0.5) / np.pi], atol=1e-12
    )
    assert Legendre(WIDE, 4).error(lambda x: x**3) < 1e-11


def test_hats_match_the_same_functions_as_a_users_basis():
    hats = PiecewiseLinear([2, 2.3, 3.7, 5])
    own = Basis(list(hats), Lp(WIDE))
    np.testing.assert_allclose(hats.coordinates(np.sin), own.coordinates(np.sin), rtol=1e-8)
    assert hats.error(np.sin) == pytest.approx(own.error(np.sin))
    np.testing.assert_allclose(hats.coordinates(lambda x: 2 * x), [4, 4.6, 7.4, 10])


def test_mixing_spaces_names_both():
    f, g = RKHS(RBF()).section(0.0), RKHS(Matern()).section(0.0)
    for mix in (lambda: f + g, lambda: f.inner(g), lambda: RKHS(RBF()).norm(g), lambda: RKHS(RBF()).inner(f, g)):
        with pytest.raises(ValueError, match=r"RBF.*Matern|Matern.*RBF"):
            mix()
    with pytest.raises(ValueError, match=r"RKHS\(RBF.*Lp\(Box"):
        Lp(Box((0, 1), (0, 1))).norm(f)
    with pytest.raises(ValueError, match=r"Euclidean.*RKHS"):
        Euclidean().norm(f)
    with pytest.raises(ValueError, match="2 and 3 entries"):
        Euclidean().inner([1, 2], [1, 2, 3])
    with pytest.raises(TypeError, match="only by its values"):
        RKHS(RBF()).norm(np.sin)
    assert Lp(UNIT).distance(f, g) > 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Euclidean([[1, 2], [2, 1]]), "positive definite"),
        (lambda: Euclidean([[2, 1], [0, 2]]), "conjugate transpose"),
        (lambda: Sequences([1, 0]).norm([1, 1]), "positive"),
        (lambda: Lp(UNIT, 0.5), "between 1 and infinity"),
        (lambda: Lp(UNIT, weight=lambda x: x - 0.5).norm(1), "negative"),
        (lambda: Fourier(UNIT, 3).reconstruct([1, 2]), "3 coordinates"),
    ],
)
def test_bad_input_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()
