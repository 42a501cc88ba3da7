"""Two operations on CSR matrices that SciPy lacks, or does by way of another format."""

import numpy as np
from scipy import sparse


def ones_like(matrix: sparse.csr_array) -> sparse.csr_array:
    """A pattern that survives sums and products, in which SciPy drops zeros."""
    return sparse.csr_array((np.ones(matrix.nnz), matrix.indices, matrix.indptr), matrix.shape)


def block_diagonal(blocks: list[sparse.csr_array]) -> sparse.csr_array:
    if len(blocks) == 1:
        return blocks[0]
    starts = np.cumsum([0, *(block.shape[1] for block in blocks)])
    rows = [
        sparse.csr_array((block.data, block.indices + start, block.indptr), (block.shape[0], starts[-1]))
        for block, start in zip(blocks, starts, strict=False)
    ]
    return sparse.vstack(rows, format="csr")
