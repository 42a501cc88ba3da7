import numpy as np
import pandas as pd
import pytest
from scipy import special, stats

from mercer.domains import Box, Interval
from mercer.inputs import as_points
from mercer.kernels import RBF, Constant, Linear, Matern, Periodic, Polynomial, Radial, RationalQuadratic
from mercer.spaces import RKHS, Average, Derivative, Evaluation, Expansion, Gradient, Integral, Lp
from mercer.spaces.derivatives import derivative_gram


class ThreeHalves(Radial):
    def profile(self, r):
        return (1 + np.sqrt(3) * r) * np.exp(-np.sqrt(3) * r)


class Stable(Radial):
    power: float | None = None

    def profile(self, r):
        return np.exp(-(r**self.power))


SMOOTH = [
    RBF(lengthscale=[0.7, 2.0], variance=3.0),
    Matern(nu=1.5, lengthscale=[[1.0, 0.3], [0.3, 0.8]]),
    Matern(nu=2.5, columns=1),
    Matern(nu=1.8),
    RationalQuadratic(alpha=0.7),
    Periodic(period=[2.0, 3.0], lengthscale=1.3),
    Polynomial(degree=3, offset=0.5, variance=0.2),
    Linear() + Constant() + RBF(columns=0),
    2.0 * RBF() * Periodic(columns=0) * (Linear() + Matern()),
    (Matern(nu=2.5) + Linear()) ** 3,
    ThreeHalves(lengthscale=0.8),
    Stable(power=2.0),
]


def normal(*shape, seed=0):
    return np.random.default_rng(seed).standard_normal(shape)


@pytest.mark.parametrize("kernel", SMOOTH, ids=repr)
def test_input_derivatives_match_differences(kernel):
    X, Y, U, V = normal(4, 7, 2)
    bound, h = kernel.bind(as_points(X)[1], X), 1e-4
    signs = [(a, b) for a in (1, -1) for b in (1, -1)]
    expected = [
        (U, None, (kernel(X + h * U, Y) - kernel(X - h * U, Y)) / (2 * h)),
        (None, V, (kernel(X, Y + h * V) - kernel(X, Y - h * V)) / (2 * h)),
        (U, V, sum(a * b * kernel(X + a * h * U, Y + b * h * V) for a, b in signs) / (2 * h) ** 2),
    ]
    for left, right, differences in expected:
        found = derivative_gram(bound, X, left, Y, right).dense()
        np.testing.assert_allclose(found, differences, atol=1e-5 * np.abs(differences).max())
    # Values and derivatives together, at shared and nearly shared points.
    points, along = np.vstack([X, X, X + 1e-8]), np.vstack([0 * U, U, V])
    eigenvalues = np.linalg.eigvalsh(derivative_gram(bound, points, along, points, along).dense())
    assert eigenvalues[0] > -1e-8 * eigenvalues[-1]


@pytest.mark.parametrize(("kernel", "factor"), [(RBF, 1), (Matern, 3), (ThreeHalves, 3)])
def test_the_variance_of_a_slope(kernel, factor):
    H = RKHS(kernel(lengthscale=0.5, variance=2.0))
    assert H.representer(Derivative(40.0)).norm() ** 2 == pytest.approx(factor * 2.0 / 0.25, rel=1e-7)
    np.testing.assert_allclose(H.section(40.0).gradient([40.0, 40.0 + 1e-8]), 0, atol=1e-6)


def test_compiled_tiles_agree_with_plain_ones():
    X, weights = normal(400, 2), normal(400, seed=1)
    f = RKHS(Matern() * Periodic()).function(X, weights)
    np.testing.assert_allclose(f.gradient(X)[:5], f.gradient(X[:5]), atol=1e-10)


FUNCTIONALS = [
    Evaluation(normal(3, 2)),
    Derivative(normal(3, 2), 1),
    Integral(Box((0, 1), (-1, 2))),
    Average([Box((0, 1), (0, 1)), Box((1, 2), (0, 3))]),
    Integral(stats.multivariate_normal([0, 1])),
    2 * Evaluation(normal(3, 2)) - Derivative(normal(3, 2, seed=1), 0) / 4 + Average(Box((0, 1), (0, 1))),
]


@pytest.mark.parametrize("functional", FUNCTIONALS, ids=repr)
def test_representers_represent(functional):
    H = RKHS(Matern(nu=2.5, lengthscale=2.0))
    f = H.function(normal(9, 2, seed=2), normal(9, seed=3)) + H.representer(Derivative([[0.3, 0.2]], 0))
    np.testing.assert_allclose(H.inner(f, H.representer(functional)), functional(f), rtol=2e-4)


def test_a_gaussian_has_known_integrals():
    H = RKHS(RBF())
    assert H.section(0.0).integral(Interval(0, 1)) == pytest.approx(np.sqrt(np.pi / 2) * special.erf(2**-0.5))
    assert H.representer(Integral(stats.norm())).norm() ** 2 == pytest.approx(3**-0.5)


@pytest.mark.parametrize(
    "kernel",
    [RBF(lengthscale=[0.5, 2.0], variance=3.0), RBF(lengthscale=0.7, columns="b"), RBF(lengthscale=np.eye(2) + 0.3)],
    ids=str,
)
def test_a_gaussians_integral_over_a_box_is_what_quadrature_gives(kernel):
    f = RKHS(kernel).function(pd.DataFrame(5 + normal(9, 2), columns=["a", "b"]), normal(9, 2, seed=1))
    by_quadrature = Box((4, 5.5), (3, 6)).integrate(f.at)
    np.testing.assert_allclose(f.integral(Box(b=(3, 6), a=(4, 5.5))), by_quadrature, rtol=1e-8)


def test_functions_add_and_scale_and_an_offset_stays_out_of_norms():
    X, new = normal(2, 8, 2)
    plain = RKHS(RBF()).function(X, normal(8, 2, seed=1))
    f = Expansion(plain.kernel, plain.schema, X, plain.weights, offset=lambda X: X**2)
    g = 3 - np.float64(2) * f[0] + f[1] / 2
    np.testing.assert_allclose(g(new), 3 + f(new) @ [-2, 0.5])
    np.testing.assert_allclose(f.gradient(new) - plain.gradient(new), 2 * new[:, None] * np.eye(2), atol=1e-9)
    np.testing.assert_allclose((f - plain).integral(Box((0, 1), (0, 2))), [2 / 3, 8 / 3])
    np.testing.assert_array_equal(f.norm(), plain.norm())
    np.testing.assert_allclose((f[0] + (lambda X: X[:, 1]))(new), f(new)[:, 0] + new[:, 1])
    assert (f[0] * (1 + 1e-12) - f[0]).norm() == pytest.approx(1e-12 * f[0].norm(), rel=1e-3, abs=0)


def test_columns_go_by_name():
    frame = pd.DataFrame(normal(6, 2), columns=["a", "b"])
    f = RKHS(RBF(lengthscale=[1.0, 3.0])).function(frame, np.ones(6))
    assert f.integral(Box(b=(0, 2), a=(0, 1))) == pytest.approx(f.integral(Box((0, 1), (0, 2))))
    np.testing.assert_allclose(Derivative(frame[["b", "a"]], "b")(f), Gradient(frame)(f)[:, 1])
    with pytest.raises(ValueError, match=r"\(a, b\).*\(a, c\)"):
        f.integral(Box(a=(0, 1), c=(0, 1)))


@pytest.mark.parametrize("kernel", [RBF(lengthscale=0.3), Matern(nu=0.5)], ids=repr)
def test_the_power_function_bounds_the_error_and_is_attained(kernel):
    H, nodes, x = RKHS(kernel), np.linspace(0, 1, 5), np.linspace(-0.2, 1.2, 101)
    f, P = H.function(normal(12), normal(12, seed=1)), H.power_function(nodes)
    s = H.interpolate(nodes, f(nodes))
    assert np.all(np.abs(f(x) - s(x)) <= f.norm() * P(x) + 1e-12) and s.norm() <= f.norm()
    np.testing.assert_allclose(P(nodes), 0, atol=1e-7)
    worst = H.section(0.4) - H.project(H.section(0.4), [H.section(node) for node in nodes])
    assert worst(0.4) == pytest.approx(worst.norm() * P(0.4))


def test_interpolation_copes_with_ill_conditioning_or_says_so():
    H, x = RKHS(RBF(lengthscale=0.5)), np.linspace(0, 1, 200)
    np.testing.assert_allclose(H.interpolate(x, np.sin(3 * x))(x), np.sin(3 * x), atol=1e-6)
    with pytest.raises(ValueError, match="noisy"):
        H.interpolate(x, normal(200))


def test_l2_represents_integrals():
    L = Lp(Interval(0, 2), weight=lambda x: 1 + x)
    functional = Average(Interval(0.3, 1)) - 2 * Integral(L.domain)
    assert L.inner(np.exp, L.representer(functional)) == pytest.approx(functional(np.exp))


def test_unbounded_functionals_are_refused():
    for rough in (Matern(nu=0.5), Matern(nu=1.0), Stable(power=1.9), RBF() + Matern(nu=0.5)):
        with pytest.raises(ValueError, match=r"unbounded.*rough"):
            RKHS(rough).representer(Derivative(0.5))
    for functional in (Evaluation(0.5), Derivative(0.5), Integral(Interval(0, 2))):
        with pytest.raises(ValueError, match="unbounded in Lp"):
            Lp(Interval(0, 1)).representer(functional)
    H = RKHS(Matern(nu=0.5, columns=0) * RBF(columns=1))
    assert H.representer(Derivative([[0, 0]], 1)).norm() == pytest.approx(1)
    with pytest.raises(ValueError, match="'x0' is unbounded"):
        H.section([[0, 0]]).gradient([[1, 1]])


@pytest.mark.parametrize("targets", [(), (2,)])
def test_all_columns_of_a_gradient_at_once_are_those_one_at_a_time(targets, rng):
    kernel = Matern(lengthscale=[[1.0, 0.3], [0.3, 0.5]], columns=[2, 0], variance=2) + RBF(lengthscale=[1, 2, 3])
    X = 7e6 + rng.random((30, 3))
    f, new = RKHS(kernel).function(X, rng.standard_normal((30, *targets))), np.vstack([X[:2], X[:3] + 0.1])
    expected = np.stack([f.slope_at(new, column) for column in range(3)], axis=1)
    np.testing.assert_allclose(f.gradient(new), expected, atol=1e-12)
