"""The machine's peak arithmetic rate in double precision, and the share of it that the two hot loops reach.

Floating-point operations are counted from the formulas below, with a fused multiply-add as two and a square root as
one. Comparisons, integer work and moving data count for nothing, though they take the same slots.
"""

import numpy as np

from benchmarks.harness import case, check, run, timed

EXP = 27
"""Two fused operations and a subtraction to reduce the range, and eleven fused ones for the polynomial."""
MATERN = EXP + 5
"""For nu = 3/2: 3r², its root, a sum, and products with the exponential and the variance."""


def product_flops(columns):
    """For a pair: ‖x‖² + ‖y‖² − 2 x·y, the factor −½, the exponential, and the weighted sum."""
    return 1 + 2 * columns + 1 + EXP + 2


def likelihood_flops(columns, size):
    """For a block: each pair's distance and covariance, the Cholesky factor, and one triangular solve."""
    return size * (size + 1) // 2 * (3 * columns + MATERN) + size**3 // 3 + size**2


def gradient_flops(columns, size):
    """The same again; two more solves; and for each pair a slope, a weight, and the sums for each parameter."""
    return likelihood_flops(columns, size) + 2 * size**2 + size * (size + 1) // 2 * (2 + 3 + 2 + 1 + 4 * columns)


def matrix_product(size):
    matrix, out = np.random.default_rng(0).random((size, size)), np.empty((size, size))
    return timed(lambda: np.matmul(matrix, matrix[::-1].copy(), out=out))[1] | {"flops": 2 * size**3}


def fused_loop(steps, tasks):
    """Nothing but fused multiply-adds in registers, in enough independent chains to hide their latency."""
    from mercer.engine.compiler import compiled
    from mercer.engine.simd import LANES, load, store
    from mercer.engine.threads import thread_map

    @compiled
    def chains(values, steps):
        x = load(values, (0,))
        a, b, c, d, e, f = x + 1.0, x + 2.0, x + 3.0, x + 4.0, x + 5.0, x + 6.0
        for _ in range(steps):
            a, b, c, d, e, f = a * x + x, b * x + x, c * x + x, d * x + x, e * x + x, f * x + x
        store(values, (0,), a + b + c + d + e + f)

    cost = timed(lambda: thread_map(lambda _: chains(np.full(LANES, 0.5), steps), range(tasks)))[1]
    return cost | {"flops": 2 * 6 * LANES * steps * tasks}


def kernel_product(rows, columns):
    from mercer.kernels import RBF

    rng = np.random.default_rng(0)
    (X, Y), v = rng.standard_normal((2, rows, columns)), rng.standard_normal(rows)
    return timed(lambda: RBF(lengthscale=2.0).matvec(X, Y, v))[1] | {"flops": rows**2 * product_flops(columns)}


def vecchia_pass(rows, columns, neighbors):
    """The likelihood and its gradient, once the neighbours are known."""
    from mercer.inputs import as_points
    from mercer.kernels import Matern
    from mercer.kernels.parameters import Clues
    from mercer.solvers import Vecchia
    from mercer.solvers.sites import Sites

    rng = np.random.default_rng(0)
    X, y = rng.random((rows, columns)), rng.standard_normal((rows, 1))
    X = X[np.argsort(X[:, 0])]  # as a fit sorts its sites
    kernel = Matern(nu=1.5).bind(as_points(X)[1], X).guess(Clues(X, y[:, 0]), 1.0)[0]
    plan = Vecchia(neighbors).plan(Sites(X, y, 1, np.ones(rows), np.zeros(rows)), kernel, 0.1, 0)
    flops = rows * (likelihood_flops(columns, neighbors + 1) + gradient_flops(columns, neighbors + 1))
    return timed(lambda: plan(kernel, 0.1).gradient(np.ones((1, 1))))[1] | {"flops": flops}


@case("peak")
def peak():
    def rate(side, *args):
        figures = run(side, *args)
        return figures["flops"] / figures["seconds"] / 1e9

    peaks = {"fused multiply-adds": rate(fused_loop, 1_000_000, 64), "matrix product": rate(matrix_product, 3000)}
    for name, reached in peaks.items():
        yield check(f"{name}, Gflop/s", reached)
    loops = {
        "RBF product, 8 columns": rate(kernel_product, 20_000, 8),
        "Vecchia pass, 2 columns": rate(vecchia_pass, 100_000, 2, 30),
        "Vecchia pass, 9 columns": rate(vecchia_pass, 100_000, 9, 30),
    }
    for name, reached in loops.items():
        yield check(f"{name}, Gflop/s", reached)
        yield check(f"{name}, % of peak", 100 * reached / max(peaks.values()))
