import inspect

import numpy as np
import pytest
from numpy.testing import assert_allclose

from mercer import kernels
from mercer.kernels import RBF, Kernel, Learn, Linear, Matern, Periodic, Polynomial, RationalQuadratic, parse

X = np.random.default_rng(0).random((6, 2))


def random_leaf(rng):
    def value():
        number = rng.lognormal()
        choices = [None, number, np.float32(number), 2, Learn(), Learn(number, bounds=(0, np.inf), name="it's")]
        return choices[rng.integers(len(choices))]

    shared = {"variance": value(), "columns": [None, 0, (1, 0), range(2), np.array([1])][rng.integers(5)]}
    leaves = [
        RBF(lengthscale=value(), anisotropy="full", **shared),
        Matern(nu=rng.choice([0.5, 1.5, np.inf]), lengthscale=value(), **shared),
        RationalQuadratic(alpha=value(), lengthscale=np.eye(2) + rng.random()),
        Periodic(period=value(), **shared),
        Polynomial(degree=rng.integers(1, 4), offset=value(), **shared),
        Linear(**shared),
    ]
    return leaves[rng.integers(len(leaves))]


def random_kernel(rng, depth):
    """A kernel, and its matrix from its leaves' matrices."""
    if not depth or rng.random() < 0.2:
        leaf = random_leaf(rng)
        return leaf, leaf(X)
    (a, A), (b, B) = random_kernel(rng, depth - 1), random_kernel(rng, depth - 1)
    return [(a + b, A + B), (a * b, A * B), (a**2, A**2), (0.3 * a, 0.3 * A)][rng.integers(4)]


def test_random_expressions_mean_what_they_say(rng):
    for _ in range(60):
        kernel, matrix = random_kernel(rng, 3)
        assert parse(repr(kernel)) == kernel
        assert_allclose(parse(repr(kernel))(X), matrix, 1e-12)


def test_a_slip_of_the_finger_gives_a_kernel_or_a_value_error(rng):
    refused = 0
    for _ in range(40):
        text = repr(random_kernel(rng, 2)[0])
        for at in rng.integers(len(text), size=25):
            try:
                typed = text[:at] + rng.choice(["", *"()[],*+-=.'0e "]) + text[at + rng.integers(2) :]
                assert isinstance(parse(typed), Kernel)
            except ValueError:
                refused += 1
    assert 500 < refused < 1000


STRANGE = [
    "0", "-1", "2", "0.5", "inf", "1e-320", "9" * 400, "1j", "None", "True", "'a'", "b'a'", "...", "[]", "[1, 2]",
    "[[1, 2], [3]]", "[1, 'a']", "{}", "{1}", "RBF()", "[RBF()]", "Learn", "Learn(2)", "Interval(0, 1)", "Sphere()",
]  # fmt: skip


@pytest.mark.parametrize("name", sorted(set(kernels.__all__) - {"Kernel", "check_kernel", "parse"}))
def test_any_arguments_give_a_kernel_that_reads_back_or_a_value_error(name, rng):
    keywords, refused = ["", *(f"{one}=" for one in inspect.signature(getattr(kernels, name)).parameters)], 0
    for _ in range(100):
        arguments = [rng.choice(keywords) + rng.choice(STRANGE) for _ in range(rng.integers(1, 3))]
        try:
            kernel = parse(f"{name}({', '.join(arguments)})")
        except ValueError:
            refused += 1
        else:
            assert repr(parse(repr(kernel))) == repr(kernel)
    assert refused > 30


def test_random_tokens_give_a_kernel_or_a_value_error(rng):
    tokens = [*STRANGE, *"()[],*+-=.:\0\n\\é#", "**", "RBF", "Matern(", "nu=", "lambda", "if", "\ud800", "f'{1}'"]
    for _ in range(3000):
        try:
            assert isinstance(parse("".join(rng.choice(tokens, rng.integers(1, 7)))), Kernel)
        except ValueError as error:
            assert "kernel" in str(error)


@pytest.mark.parametrize(
    ("text", "kernel"),
    [
        (" Matern\n", Matern()),
        ("Matern(nu=inf)", Matern(nu=np.inf)),
        ("RBF * 2 + Linear(columns='a b') ** 2", 2 * RBF() + Linear(columns="a b") ** 2),
        ("Learn(2) * RBF()", Learn(2) * RBF()),
        ("RBF(lengthscale=Learn(bounds=(1, inf)))", RBF(lengthscale=Learn(bounds=(1, np.inf)))),
    ],
)
def test_spellings(text, kernel):
    assert parse(text) == kernel


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "cannot be read"),
        ("RBF(", "cannot be read"),
        ("matern()", "Did you mean Matern"),
        ("rbf()", "RBF"),
        ("matern", "Did you mean Matern"),
        ("3", "not a kernel"),
        ("RBF(nu=1)", "nu"),
        ("RBF(lengthscale=-1)", "lengthscale"),
        ("RBF(columns=x)", "text goes in quotes"),
        ("RBF(columns=RBF())", "columns must name"),
        ("RBF() - RBF()", "Only kernels"),
        ("RBF().variance", "Only kernels"),
        ("print(1)", "no kernel named print"),
        ("2 ** 3 * RBF()", "Only kernels"),
        pytest.param("RBF() + " * 200 + "RBF()", "deep", id="long"),
    ],
)
def test_errors(text, message):
    with pytest.raises(ValueError, match=message):
        parse(text)
