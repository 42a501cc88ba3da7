"""The order in which to eliminate the unknowns of a mesh."""

import hashlib

import numpy as np
from scipy import sparse

from mercer.domains.extras import meshes_extra
from mercer.inputs import Array
from mercer.linalg.sparse_cholesky import Elimination

_PLANS_KEPT = 8
_plans: dict[bytes, Elimination] = {}


def dissected(pattern: sparse.csr_array) -> Elimination:
    """The plan for a symmetric pattern with a full diagonal. Recent ones are kept, as fits meet them again."""
    pattern = pattern.sorted_indices()
    key = hashlib.sha256(pattern.indptr.tobytes() + pattern.indices.tobytes()).digest()
    _plans[key] = plan = _plans.pop(key, None) or Elimination(pattern, _nested_dissection(pattern))
    for old in list(_plans)[:-_PLANS_KEPT]:
        _plans.pop(old, None)
    return plan


def _nested_dissection(pattern: sparse.csr_array) -> Array:
    metis, graph = meshes_extra("pymetis"), (sparse.triu(pattern, 1) + sparse.tril(pattern, -1)).tocsr()
    return np.asarray(metis.nested_dissection(metis.CSRAdjacency(graph.indptr, graph.indices))[0], np.int64)
