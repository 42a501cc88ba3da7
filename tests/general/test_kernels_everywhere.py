"""The rules that hold for every exported kernel: on every domain, in any units, with every solver, in a file."""

import pickle
from functools import cache

import numpy as np
import pytest
from every_model import SOLVERS, exported, takes
from reference import assert_close
from scipy import stats
from test_every_kernel import CASES, SEEN, Y, each_case

import mercer
from mercer import GPRegressor, Learn, domains, kernels
from mercer.solvers import Dense

pytestmark = pytest.mark.filterwarnings("ignore::mercer.MercerWarning")

CORNERS = [[0, 0, 0], [1, 0, 0], [0, 1, 0], [0, 0, 1]]
DOMAINS = [
    domains.Interval(0, 3),
    domains.Box((0, 1), (0, 1)),
    domains.Box(*[(0, 1)] * 3),
    domains.Grid(*[np.linspace(0, 1, 8)] * 2),
    domains.Grid(*[np.array([0.0, 1.0])] * 6),
    domains.Circle(),
    domains.Torus(1, 2),
    domains.Sphere(),
    domains.Sphere(lonlat=True),
    domains.Polygon([[0, 0], [2, 0], [1, 0.3], [0, 2]]),
    domains.Mesh(CORNERS, [[0, 2, 1], [0, 1, 3], [0, 3, 2], [1, 2, 3]]),
    domains.Samples(np.random.default_rng(0).random((64, 5))),
    domains.as_domain(stats.norm()),
]
# Their formulas, or the values that their cases give them, have units.
WITH_UNITS = (
    "BrownianBridge", "Cosine", "Feature", "FourierSeries", "Globe", "Heat", "ManifoldMatern", "Periodic",
    "PowerVariogram", "Precomputed", "Pullback", "ReducedRank", "SPDE",
)  # fmt: skip
WITH_AN_ORIGIN = ("Brownian", "ChiSquared", "Linear", "Polynomial")


def assert_semidefinite(matrix):
    assert_close(matrix, matrix.T, 1e-12)
    values = np.linalg.eigvalsh(matrix)
    assert values[0] >= -1e-10 * values[-1]


def test_every_exported_domain_is_tried():
    assert {type(domain) for domain in DOMAINS} == set(exported(domains, domains.Domain))


@each_case
def test_the_smallest_eigenvalue_on_every_domain_that_it_accepts(kernel, X):
    assert_semidefinite(kernel(X))
    for domain in DOMAINS if isinstance(X, np.ndarray) and X.ndim == 2 else ():
        points = domain.quadrature(64).points[:100]
        for stretch in (0.1, 3):
            try:
                matrix = kernel(stretch * points)
            except ValueError:
                continue
            assert_semidefinite(matrix)


@pytest.mark.parametrize("kind", [one for one in exported(kernels, kernels.Kernel) if takes(one, "domain")])
def test_the_smallest_eigenvalue_of_a_kernel_that_is_built_on_a_domain(kind):
    accepted, size = 0, {"n_terms": 4} if takes(kind, "n_terms") else {}
    for domain in DOMAINS:
        points = domain.quadrature(64).points[:64]
        if takes(kind, "resolution") and not isinstance(domain, domains.Mesh):
            size = {"resolution": 0.5}
        try:
            matrix = kind(domain=domain, lengthscale=1, **size)(points)
        except (TypeError, ValueError) as refusal:
            assert kind.__name__ in str(refusal)
        else:
            assert_semidefinite(matrix)
            accepted += 1
    assert accepted >= 2


@pytest.mark.parametrize(
    "kernel", [kernels.RBF(), kernels.Matern(), kernels.Matern(nu=1.2), kernels.Wendland()], ids=repr
)
def test_a_smooth_kernel_is_flat_at_and_beside_its_centre(kernel):
    centre = np.full((1, 3), 40.0)
    bump = mercer.KernelRidge(kernel.set_params(lengthscale=1), alpha=0, fit_intercept=False).fit(centre, [1.0])
    assert np.abs(bump.function_.gradient(centre + np.array([[0.0], [1e-8]]))).max() < 1e-6


@cache
def learned(case):
    kernel, X = CASES[case]
    return GPRegressor(kernel, noise=Learn()).fit(X[:SEEN], Y)


def cases(suits=lambda kernel, X: True):
    found = {at: type(kernel).__name__ for at, (kernel, X) in enumerate(CASES) if suits(kernel, X)}
    return pytest.mark.parametrize("case", found, ids=found.values())


def names_any(kernel, names):
    return any(f"{name}(" in repr(kernel) for name in names)


@cases(lambda kernel, X: isinstance(X, np.ndarray) and X.ndim == 2 and not names_any(kernel, WITH_UNITS))
def test_units_and_origins_do_not_matter(case):
    kernel, X = CASES[case]
    moved = 1000 * X + 7.2e6 * (not names_any(kernel, WITH_AN_ORIGIN))
    mean, sd = GPRegressor(kernel, noise=Learn()).fit(moved[:SEEN], 5000 * Y + 1e6).predict(moved[SEEN:], True)
    assert_close(np.array([mean - 1e6, sd]) / 5000, np.array(learned(case).predict(X[SEEN:], True)), 1e-4)


@cases()
def test_every_solver_gives_the_dense_answer_and_takes_weights_for_repeats(case):
    kernel, X, counts = learned(case).kernel_, CASES[case][1], np.arange(SEEN) % 2 + 1
    rows, solved = np.repeat(np.arange(SEEN), counts), 0
    repeated = [X[at] for at in rows] if isinstance(X, list) else X.take(rows, axis=0)
    dense = GPRegressor(kernel, noise=0.1, solver=Dense()).fit(repeated, Y[rows])
    for solver, _ in SOLVERS:
        try:
            gp = GPRegressor(kernel, noise=0.1, solver=solver).fit(X[:SEEN], Y, counts)
        except ValueError as refusal:
            assert solver.exact and "solver" in str(refusal)
            continue
        assert_close(np.array(gp.predict(X[:SEEN], True)), np.array(dense.predict(X[:SEEN], True)), 1e-6)
        solved += 1
    assert solved >= 3


def test_a_new_process_gives_the_same_answers(tmp_path, new_process):
    for case in range(len(CASES)):
        mercer.save(learned(case), tmp_path / f"{case}.mercer")
    new_process("""
        import mercer, pathlib, pickle
        from test_every_kernel import CASES, letter_counts, waves
        models = [mercer.load(f"{case}.mercer", [letter_counts, waves]) for case in range(len(CASES))]
        answers = [gp.predict(X, return_std=True) for gp, (_, X) in zip(models, CASES)]
        pathlib.Path("answers").write_bytes(pickle.dumps(answers))
    """)
    for case, found in enumerate(pickle.loads((tmp_path / "answers").read_bytes())):
        assert_close(np.array(found), np.array(learned(case).predict(CASES[case][1], return_std=True)), 1e-13)
