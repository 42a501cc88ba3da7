import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from mercer.engine.formulas import Table, formula_values, formula_values_and_slopes
from mercer.engine.simd import aligned
from mercer.kernels import Matern
from mercer.kernels.radial import gaussian


@pytest.mark.parametrize(("dtype", "reach", "tolerance"), [(np.float64, 590, 5e-14), (np.float32, 78, 4e-6)])
def test_vector_exp(dtype, reach, tolerance):
    r2 = np.concatenate([np.linspace(0, reach, 20_001), np.logspace(-30, 0, 200)]).astype(dtype)
    assert_allclose(formula_values(gaussian, r2.copy(), 1.0), np.exp(-r2.astype(float) / 2), tolerance)


@pytest.mark.parametrize("dtype", [np.float64, np.float32])
def test_vector_exp_is_exact_at_both_ends(dtype):
    r2 = np.array([0, 2e3, 1e9, 1e30, np.inf], dtype)
    assert_array_equal(formula_values(gaussian, r2, 1.0), [1, 0, 0, 0, 0])


@pytest.mark.parametrize("nu", [0.5, 1.5, 2.5, np.inf])
def test_a_compiled_formula_equals_the_same_in_numpy(nu):
    formula, r2 = Matern(nu=nu).formula, np.append(0, np.logspace(-20, 2.5, 500))
    assert_allclose(formula_values_and_slopes(formula, r2.copy(), 3.0), 3 * np.array(formula(r2)), 1e-13)


@pytest.mark.parametrize("count", [0, 1, 15, 16, 17, 33])
def test_nothing_is_written_past_the_end(count):
    memory = np.full(64, 2.0)
    formula_values(gaussian, memory[:count], 1.0)
    assert_allclose(memory, np.where(np.arange(64) < count, np.exp(-1), 2))


def test_aligned_arrays_start_on_a_cache_line():
    assert all(aligned((count, 3)).ctypes.data % 64 == 0 for count in range(1, 20))


@pytest.mark.parametrize("power", [0.25, 0.5, 1.0])
def test_a_table_follows_a_function_that_is_singular_at_zero(power, rng):
    table = Table(np.exp(-(Table.points() ** power)), 1.0)
    r2 = np.concatenate([[0, 1e300, np.inf], 2.0 ** np.arange(-99, 40), 10 ** rng.uniform(-29, 9, 5000)])
    assert_allclose(table(r2), np.exp(-(r2**power)), 0, 2e-12)
    assert_array_equal(table(r2[:12].reshape(3, 4).T), table(r2[:12]).reshape(3, 4).T)
