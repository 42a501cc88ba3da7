"""Each operation of the CUDA back end against the CPU's, at sizes that the simulator can take."""

import sys
from importlib.util import find_spec

import numpy as np
import pytest
from numpy.testing import assert_allclose

import mercer
from mercer.engine import backend
from mercer.engine.backend import using
from mercer.engine.threads import thread_map
from mercer.inputs import Schema
from mercer.kernels import RBF, Constant, Linear, Matern, Periodic, Polynomial, RationalQuadratic, Spherical
from mercer.kernels.parameters import Clues
from mercer.solvers import Dense, LowRank, Vecchia, auto
from mercer.solvers.sites import Sites
from mercer.solvers.trend_fit import TrendFit

FORMULAS = [RBF(), Matern(nu=0.5), Matern(nu=1.5), Matern(nu=2.5), Spherical(lengthscale=3.0)]
MIXED = Periodic(columns=0) * RBF(anisotropy="full") + RationalQuadratic() + Linear() ** 2 + Polynomial() + Constant()


def factor_facts(solver, kernel, rows):
    rng = np.random.default_rng(0)
    X, y = rng.uniform(size=(rows, 2)), rng.normal(size=rows)
    bound = kernel.bind(Schema(None, (False, False)), X).guess(Clues(X, y), 1.0)[0]
    sites = Sites(X, np.column_stack([y, np.ones(rows)]), 1, np.ones(rows), np.zeros(rows))
    factor = solver.plan(sites, bound, 0.1, 0)(bound, 0.1)
    mixing, prediction = TrendFit.of(factor).mixing, factor.predict(X[:3] + 0.01, bound)
    return {
        "log determinant": factor.log_determinant,
        "solve": factor.solve(sites.columns),
        "gradient": factor.gradient(mixing),
        "information": factor.information(mixing),
        "columns": prediction.columns,
        "variance": prediction.variance,
    }


@pytest.mark.parametrize("kernel", FORMULAS, ids=repr)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-12), (np.float32, 1e-5)])
def test_fused_products(card, rng, kernel, dtype, tolerance):
    X, Y, v = 1e6 + rng.normal(size=(19, 3)), 1e6 + rng.normal(size=(18, 3)), 1e60 * rng.normal(size=18)
    found = kernel.matvec(X, Y, v, dtype=dtype, backend="cuda")
    assert_allclose(found, kernel(X, Y) @ v, atol=1e60 * tolerance, rtol=0)
    assert card.launched == {"sums"}


@pytest.mark.parametrize(("kernel", "vectors"), [(MIXED, 1), (RBF(variance=2.0) + Matern(), 2), (RBF(), 5)], ids=repr)
def test_other_products(card, rng, kernel, vectors):
    X, Y, v = rng.normal(size=(9, 2)), rng.normal(size=(11, 2)), rng.normal(size=(11, vectors))
    assert_allclose(kernel.matvec(X, Y, v, backend="cuda"), kernel(X, Y) @ v, atol=1e-10)
    assert card.launched


@pytest.mark.parametrize(
    ("solver", "kernel", "rows", "loop"),
    [
        (Dense(), Matern(), 19, "moments"),
        (Dense(), MIXED, 10, "moments"),
        (Dense(), Matern(nu=0.8), 19, None),
        (Vecchia(neighbors=3), Matern(nu=0.5, anisotropy="full"), 19, "solve"),
        (Vecchia(neighbors=3), MIXED, 17, "solve"),
        (Vecchia(neighbors=3), Matern(nu=0.8), 19, None),
        (Vecchia(neighbors=3, rank=4), Matern(), 19, "solve"),
        (LowRank(5), Matern(), 19, "moments"),
    ],
    ids=lambda value: repr(value)[:30],
)
def test_factors(card, solver, kernel, rows, loop):
    with using("cuda"):
        found = factor_facts(solver, kernel, rows)
    for name, expected in factor_facts(solver, kernel, rows).items():
        assert_allclose(found[name], expected, rtol=1e-7, atol=1e-9, err_msg=name)
    assert loop in card.launched if loop else not card.launched


@pytest.mark.parametrize("solver", [Dense(), Vecchia(neighbors=3)], ids=repr)
def test_an_indefinite_matrix_is_reported(card, rng, solver):
    X = rng.uniform(size=(17, 2))
    kernel = RBF().bind(Schema(None, (False, False)), X)
    plan = solver.plan(Sites(X, X[:, :1], 1, np.ones(17), np.zeros(17)), kernel, 0.1, 0)
    with using("cuda"), pytest.raises(np.linalg.LinAlgError):
        plan(kernel.having(variance=-1.0), 0.1)


@pytest.mark.parametrize(
    "model",
    [
        mercer.GPRegressor(RBF(lengthscale=0.3, variance=1.0), noise=0.1),
        mercer.KernelRidge(Matern(lengthscale=0.3), alpha=0.1, solver=Vecchia(neighbors=3)),
        mercer.KernelPCA(RBF(lengthscale=0.3)),
    ],
    ids=lambda model: type(model).__name__,
)
def test_a_model_answers_as_on_the_cpu_and_also_where_there_is_no_gpu(card, rng, model, tmp_path, monkeypatch):
    X, y, new = rng.uniform(size=(16, 2)), rng.normal(size=16), rng.uniform(size=(3, 2))
    method = "predict" if hasattr(model, "predict") else "transform"
    expected = getattr(model.fit(X, y), method)(new)
    assert not card.launched
    assert_allclose(getattr(model.set_params(backend="cuda").fit(X, y), method)(new), expected, atol=1e-7)
    assert "sums" in card.launched
    mercer.save(model, tmp_path / "model")
    monkeypatch.setattr(backend, "_cuda", lambda: "There is no GPU.")
    loaded = mercer.load(tmp_path / "model")
    assert_allclose(getattr(loaded, method)(new), expected, atol=1e-7)
    with pytest.raises(RuntimeError, match="no GPU"):
        loaded.fit(X, y)


def test_parameters_are_learned_as_on_the_cpu(card, rng):
    X = rng.uniform(size=(12, 1))
    y = np.sin(6 * X[:, 0]) + rng.normal(0, 0.2, 12)
    ours, theirs = (mercer.GPRegressor(Matern(), backend=name).fit(X, y) for name in ("cuda", "cpu"))
    assert_allclose(ours.kernel_.lengthscale, theirs.kernel_.lengthscale, rtol=1e-5)
    assert_allclose(ours.predict(X, return_std=True), theirs.predict(X, return_std=True), atol=1e-6)
    assert "moments" in card.launched


def test_exact_methods_reach_further_only_for_kernels_that_run_on_the_card(card, rng):
    X = rng.uniform(size=(2600, 2))
    sites = Sites(X, X[:, :1], 1, np.ones(2600), np.zeros(2600))
    portable, other = (Matern(nu=nu).bind(Schema(None, (False, False)), X) for nu in (1.5, 0.8))
    assert auto.for_polish(sites, portable) is None
    with using("cuda"):
        assert auto.for_polish(sites, portable) == Dense()
        assert auto.for_polish(sites, other) is None


def test_the_means_of_a_dense_model_need_no_factor_once_it_is_loaded(rng, tmp_path, monkeypatch):
    X, y = rng.uniform(size=(200, 2)), rng.normal(size=200)
    gp = mercer.GPRegressor(RBF(lengthscale=0.3, variance=1.0), noise=0.5).fit(X, y)
    expected = gp.predict(X[:5])
    mercer.save(gp, tmp_path / "model")
    monkeypatch.setattr("mercer.engine.memory.total_memory", lambda: 1e5)
    assert_allclose(mercer.load(tmp_path / "model").predict(X[:5]), expected, atol=1e-10)


def test_threads_use_their_callers_back_end(card):
    with using("cuda"):
        assert all(thread_map(lambda _: backend.current.get(), range(8)))
    assert not any(thread_map(lambda _: backend.current.get(), range(8)))


def test_a_missing_extra_names_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", None)
    monkeypatch.delitem(sys.modules, "mercer.engine.cuda.operations", raising=False)
    monkeypatch.setattr(backend, "_cuda", backend._cuda.__wrapped__)
    with pytest.raises(RuntimeError, match=r'pip install "mercer\[cuda\]"'):
        mercer.KernelRidge(backend="cuda").fit([[0.0], [1.0]], [0.0, 1.0])


def test_bad_settings_are_refused():
    with pytest.raises(ValueError, match='backend must be "cpu", "cuda" or "dask", not \'gpu\''):
        mercer.GPRegressor(backend="gpu").fit([[0.0], [1.0]], [0.0, 1.0])
    with pytest.raises(ValueError, match="dtype must be"):
        RBF().matvec([[0.0]], None, [1.0], dtype=int)


@pytest.mark.parametrize("kernel", [Matern(), MIXED], ids=["Matern", "mixed"])
def test_single_precision_on_the_cpu(rng, kernel):
    X, v = rng.normal(size=(320, 2)), rng.normal(size=320)
    expected = kernel(X) @ v
    assert_allclose(kernel.matvec(X, None, v, dtype=np.float32), expected, atol=1e-5 * np.abs(expected).max())


@pytest.mark.skipif(not find_spec("numba_cuda"), reason="numba-cuda is not installed")
def test_the_device_code_compiles_to_ptx(new_process, monkeypatch):
    monkeypatch.setenv("NUMBA_ENABLE_CUDASIM", "0")
    new_process("""
        from types import SimpleNamespace

        import numpy as np
        from numba import boolean, cuda, float32, float64, int32, int64

        from mercer.engine.cuda import loops
        from mercer.kernels.stationary.compact import spherical
        from mercer.kernels.stationary.matern import matern_five_halves

        # Numba asks the card what to compile a loop's helpers for.
        cuda.dispatcher.get_current_device = lambda: SimpleNamespace(compute_capability=(8, 0))

        def ptx(loop, *signature, **options):
            return cuda.compile_ptx(loop.py_func, signature, cc=(8, 0), **options)[0]

        matrix, single, indices = float64[:, ::1], float32[:, ::1], int32[:, ::1]
        pairs = matrix, matrix, indices, indices
        ptx(loops.squared_distances, *pairs, int64, matrix)
        ptx(loops.moments, *pairs, matrix, matrix, int64[:, ::1], float64[:, :, ::1])
        ptx(loops.factorise, matrix, matrix, matrix)
        ptx(loops.solve, matrix, matrix)
        ptx(loops.profiles(spherical), matrix, float64, matrix, boolean)
        fused = ptx(loops.radial_sums(matern_five_halves, 3, np.float32), single, single, matrix, fastmath=True)
        assert "ex2.approx" in fused and "mul.f64" not in fused and "fma.rn.f64" not in fused
    """)
