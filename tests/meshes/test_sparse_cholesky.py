"""The sparse factorisation against dense linear algebra."""

import numpy as np
import pytest
from scipy import sparse

from mercer.domains.meshing import box_mesh
from mercer.domains.ordering import dissected
from mercer.linalg.sparse import block_diagonal, ones_like
from mercer.linalg.sparse_cholesky import Elimination, SparseCholesky


def matrices():
    mesh = box_mesh(np.zeros(2), np.ones(2), 0.04, 0.0)
    operator = mesh.stiffness() + sparse.eye_array(len(mesh.vertices))
    scattered = sparse.random_array((400, 400), density=0.004, rng=0)
    irregular = (scattered @ scattered.T + sparse.eye_array(400)).tocsr()
    return {
        "mesh": operator @ operator,
        "irregular": irregular,
        "disconnected": block_diagonal([operator, irregular]),
        "diagonal": sparse.diags_array(np.arange(1.0, 6.0), format="csr"),
    }


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("name", ["mesh", "irregular", "disconnected", "diagonal"])
def test_it_agrees_with_the_dense_inverse(name, ordered, rng):
    matrix = matrices()[name]
    size, pattern, inverse = matrix.shape[0], ones_like(matrix), np.linalg.inv(matrix.toarray())
    factor = SparseCholesky(dissected(pattern) if ordered else Elimination(pattern, rng.permutation(size)), matrix)
    assert factor.log_determinant == pytest.approx(np.linalg.slogdet(matrix.toarray())[1])
    np.testing.assert_allclose(factor.solve(np.eye(size)), inverse, atol=1e-10)
    root = factor.colour(np.eye(size))
    np.testing.assert_allclose(root @ root.T, inverse, atol=1e-10)
    np.testing.assert_allclose(factor.inverse_on(pattern).toarray(), inverse * pattern.toarray(), atol=1e-10)


def test_entries_of_the_inverse_are_right_or_missing():
    matrix = matrices()["mesh"]
    factor = SparseCholesky(dissected(ones_like(matrix)), matrix)
    rows = sparse.random_array((300, matrix.shape[0]), density=0.003, rng=1, format="csr")
    found, expected = factor.inverse_forms(rows), np.diag(rows @ np.linalg.inv(matrix.toarray()) @ rows.T)
    known = ~np.isnan(found)
    assert 50 < known.sum() < 300
    np.testing.assert_allclose(found[known], expected[known], atol=1e-12)


def test_an_indefinite_matrix_is_refused():
    matrix = matrices()["irregular"] - 1.5 * sparse.eye_array(400)
    with pytest.raises(np.linalg.LinAlgError):
        SparseCholesky(dissected(ones_like(matrix)), matrix)
