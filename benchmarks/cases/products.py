"""A kernel matrix times a vector, without storing the matrix."""

import numpy as np

from benchmarks.data import table
from benchmarks.harness import case, check, race, run, run_peer, timed

LENGTHSCALE = 2.0


def mercer_product(rows):
    from mercer.kernels import RBF

    X, v, *_ = table("kin40k", rows)
    Y = X[::-1].copy()  # another array, as symmetry would halve the work
    product, cost = timed(lambda: RBF(lengthscale=LENGTHSCALE).matvec(Y, X, v))
    return cost | {"product": product[::-1]}


def keops_product(rows):
    from pykeops.numpy import LazyTensor

    def multiply(X, v):
        scaled = X / (np.sqrt(2) * LENGTHSCALE)
        return (-LazyTensor(scaled[:, None]).sqdist(LazyTensor(scaled[None]))).exp() @ v

    X, v, *_ = table("kin40k", rows)
    multiply(X[:10], v[:10])  # compiles
    product, cost = timed(lambda: multiply(X, v))
    return cost | {"product": product.ravel()}


@case("rbf-product", rows=20_000)
def rbf_product(rows):
    ours, peer = run(mercer_product, rows), run_peer("KeOps", keops_product, rows)
    yield from race(ours, peer, speedup=8)
    if peer:
        difference = np.abs(ours["product"] - peer["product"]).max() / np.abs(peer["product"]).max()
        yield check("largest relative difference", difference, at_most=1e-10)
