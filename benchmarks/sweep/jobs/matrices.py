"""Each kernel on its own: its matrix between all the rows and the test rows, and some products with a vector.

Where no library has the kernel, the peer is its formula in NumPy.
"""

import numpy as np
from scipy.spatial.distance import cdist
from sklearn.gaussian_process import kernels as skk
from sklearn.metrics import pairwise

import mercer
from benchmarks.data import Split
from benchmarks.sweep import data
from benchmarks.sweep.judges import rms_of_result
from benchmarks.sweep.peers import numpy, sklearn
from benchmarks.sweep.registry import SMALL, Side, job
from mercer import kernels as k


def mapped(source, change):
    def changed(rows):
        d = source(rows)
        return d._replace(X=change(d.X), X_test=change(d.X_test))

    return changed


def matrix(name, source, ours, library=None, theirs=None, sizes=SMALL):
    """At 10,000 rows there are 1,000 test rows."""
    peers = [library(lambda d: theirs(d.X, d.X_test))] if library else []
    job(f"kernel-{name}", source, rms_of_result, lambda d: ours(d.X, d.X_test), *peers, sizes=sizes, growth=1.5)


def radial(profile, metric="euclidean"):
    return lambda X, Y: profile(cdist(X, Y, metric))


def with_gamma(function, gamma):
    return lambda X, Y: function(X, Y, gamma=gamma)


def directions(lonlat):
    lon, lat = np.radians(np.asarray(lonlat).T)
    return np.column_stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)])


def arc_cosine(X, Y):
    norms = np.sqrt(np.outer(1 + (X**2).sum(axis=1), 1 + (Y**2).sum(axis=1)))
    cosines = ((1 + X @ Y.T) / norms).clip(-1, 1)
    return norms * (np.sqrt(1 - cosines**2) + (np.pi - np.arccos(cosines)) * cosines) / np.pi


def arc_sine(X, Y):
    norms = np.sqrt(np.outer(3 + 2 * (X**2).sum(axis=1), 3 + 2 * (Y**2).sum(axis=1)))
    return 2 / np.pi * np.arcsin(2 * (1 + X @ Y.T) / norms)


def waves(times):
    return np.hstack([np.cos(times * FREQUENCIES), np.sin(times * FREQUENCIES)])


def spectral_mixture(X, Y):
    squares = cdist(X, Y, "sqeuclidean")
    turns = ((np.exp(2j * np.pi / period * X), np.exp(2j * np.pi / period * Y)) for _, period in COMPONENTS)
    cosines = (left.view(float) @ right.view(float).T for left, right in turns)
    return sum(np.exp(squares * (-0.5 / length**2)) * one for (length, _), one in zip(COMPONENTS, cosines, strict=True))


def gneiting(X, Y):
    spread = 1 + np.abs(X[:, 2:] - Y[:, 2])
    return np.exp(-cdist(X[:, :2], Y[:, :2]) / spread**0.25) / spread**1.5


def geometric_sphere(nu):
    def values(X, Y):
        np.trapz = np.trapezoid  # noqa: NPY201  (its dependency geomstats imports this name, which NumPy 2.4 dropped)
        from geometric_kernels.kernels import MaternGeometricKernel
        from geometric_kernels.spaces import Hypersphere

        kernel = MaternGeometricKernel(Hypersphere(2), 10)
        return kernel.K({"nu": np.array([nu]), "lengthscale": np.array([0.5])}, directions(X), directions(Y))

    return lambda run: Side("GeometricKernels", run), values


def objects(shape):
    """Arrays of one shape: images, or samples."""

    def source(rows):
        arrays = np.random.default_rng(0).random((rows + 100, *shape))
        return Split(arrays[:rows], None, arrays[rows:], None)

    return source


def mean_of_rbf(X, Y):
    pooled = Y.reshape(-1, Y.shape[-1])
    return [pairwise.rbf_kernel(bag, pooled, gamma=0.5).mean(axis=0).reshape(len(Y), -1).mean(axis=1) for bag in X]


def patches(images):
    return np.lib.stride_tricks.sliding_window_view(images, (5, 5), (1, 2)).reshape(len(images), -1, 25)


def letter_counts(X, Y):
    from sklearn.feature_extraction.text import CountVectorizer

    counts = CountVectorizer(analyzer="char", ngram_range=(1, 4), lowercase=False, dtype=float).fit_transform(X + Y)
    return pairwise.linear_kernel(counts[: len(X)], counts[len(X) :])


FREQUENCIES = np.arange(1, 11) / 7
COMPONENTS = (3000.0, 12.0), (1000.0, 44.0), (500.0, 180.0)  # of a spectral mixture: a length scale and a period
table, plane, line = data.flights, data.clustered, data.series
unit, levels = mapped(line, lambda X: X % 1), mapped(table, lambda X: (X[:, :3] > 0) * 1.0 + (X[:, :3] > 1))
outputs, mixing = mapped(levels, lambda X: X[:, :1]), np.eye(3) + 0.5
entry = lambda X, Y: mixing[X.astype(int), Y.astype(int).T]  # noqa: E731

matrix("rbf", table, k.RBF(lengthscale=2.0), sklearn, with_gamma(pairwise.rbf_kernel, 1 / 8))
matrix("rbf-wide", data.wide, k.RBF(lengthscale=10.0), sklearn, with_gamma(pairwise.rbf_kernel, 1 / 200))
matrix("matern", table, k.Matern(lengthscale=2.0), sklearn, skk.Matern(2.0))
matrix("matern-1.2", plane, k.Matern(nu=1.2, lengthscale=2.0), sklearn, skk.Matern(2.0, nu=1.2))
matrix("rational", table, k.RationalQuadratic(lengthscale=2.0, alpha=0.7), sklearn, skk.RationalQuadratic(2.0, 0.7))
matrix("laplacian", table, k.Laplacian(lengthscale=2.0), sklearn, with_gamma(pairwise.laplacian_kernel, 0.5))
matrix("periodic", line, k.Periodic(period=12), sklearn, skk.ExpSineSquared(1, 12))
matrix("linear", table, k.Linear() + k.Constant(), sklearn, skk.DotProduct())
matrix("polynomial", table, k.Polynomial(offset=1.0, degree=3), sklearn, skk.DotProduct() ** 3)
matrix("normalized", table, k.Normalized(k.Linear()), sklearn, pairwise.cosine_similarity)
matrix(
    "composite", table, k.RBF() * k.Matern() + 2 * k.RBF() ** 2, sklearn, skk.RBF() * skk.Matern() + 2 * skk.RBF() ** 2
)
matrix(
    "chi-squared", mapped(table, np.abs), k.ChiSquared(normalize=False), sklearn, with_gamma(pairwise.chi2_kernel, 0.5)
)
matrix("spherical", plane, k.Spherical(), numpy, radial(lambda r: np.where(r < 1, 1 - r * (1.5 - 0.5 * r * r), 0)))
matrix("wendland", plane, k.Wendland(), numpy, radial(lambda r: ((1 - r).clip(0) ** 2) ** 2 * (4 * r + 1)))
matrix("categorical", levels, k.Categorical(), numpy, radial(lambda share: np.exp(-3 * share), "hamming"))
matrix("cosine", line, k.Cosine(period=12), numpy, lambda X, Y: np.cos((X - Y.T) * (np.pi / 6)))
matrix("fourier-series", line, k.FourierSeries(FREQUENCIES), numpy, lambda X, Y: waves(X) @ waves(Y).T)
mixture = k.Sum(*(k.RBF(lengthscale=length) * k.Cosine(period=period) for length, period in COMPONENTS))
matrix("spectral-mixture", line, mixture, numpy, spectral_mixture)
matrix("brownian", unit, k.Brownian(), numpy, lambda X, Y: np.minimum(X, Y.T))
matrix("brownian-bridge", unit, k.BrownianBridge(), numpy, lambda X, Y: np.minimum(X, Y.T) - X * Y.T)
matrix("arc-cosine", table, k.ArcCosine(), numpy, arc_cosine)
matrix("arc-sine", table, k.ArcSine(), numpy, arc_sine)
matrix("feature", table, k.Feature(np.tanh), numpy, lambda X, Y: np.tanh(X) @ np.tanh(Y).T)
matrix("pullback", table, k.Pullback(k.RBF(), np.tanh), sklearn, lambda X, Y: skk.RBF()(np.tanh(X), np.tanh(Y)))
matrix("coregional", outputs, k.Coregional(outputs=[0, 1, 2], covariance=mixing), numpy, entry)
matrix("precomputed", outputs, k.Precomputed(mixing), numpy, entry)
chords = lambda X, Y: skk.Matern(500 / 6371.0088)(directions(X), directions(Y))  # noqa: E731
matrix("globe", data.storms, k.Globe(k.Matern(lengthscale=500.0)), sklearn, chords)
in_time = k.Gneiting(k.Matern(nu=0.5, columns=[0, 1]), time=2, timescale=1.0, interaction=0.5, power=1.0)
matrix("gneiting", data.repeated, in_time, numpy, gneiting)
on_sphere = {"domain": mercer.Sphere(lonlat=True), "lengthscale": 0.5, "n_terms": 100}
matrix("manifold-matern", data.storms, k.ManifoldMatern(**on_sphere), *geometric_sphere(1.5))
matrix("heat", data.storms, k.Heat(**on_sphere), *geometric_sphere(np.inf))
matrix("thin-plate", plane, k.ThinPlate())
matrix("power-variogram", plane, k.PowerVariogram(exponent=1.5))
FEW = (100, 1_000)
matrix("substring", data.titles, k.Substring(normalize=False), sklearn, letter_counts)
matrix("subsequence", data.titles, k.Subsequence(), sizes=FEW)
matrix("mean-embedding", objects((30, 2)), k.MeanEmbedding(), sklearn, mean_of_rbf, FEW)
by_patches = lambda X, Y: mean_of_rbf(patches(X), patches(Y))  # noqa: E731
matrix("patch", objects((8, 8)), k.Patch(normalize=False), sklearn, by_patches, FEW)


def product(name, source, ours, formula):
    """Between all the rows and 1,000 others at most. KeOps applies `formula` to squared distances."""

    def keops(d):
        from pykeops.numpy import LazyTensor

        return formula(LazyTensor(d.X_test[:1000, None]).sqdist(LazyTensor(d.X[None]))) @ d.y

    job(name, source, rms_of_result, lambda d: ours.matvec(d.X_test[:1000], d.X, d.y), Side("KeOps", keops))


product("product-rbf", table, k.RBF(), lambda squares: (-squares / 2).exp())
product(
    "product-sum", plane, k.RBF() + k.Matern(nu=0.5), lambda squares: (-squares / 2).exp() + (-squares.sqrt()).exp()
)


def passed(d, result):
    return bool(result)


job("check-kernel", table, passed, lambda d: k.check_kernel(k.Matern(), d.X), sizes=SMALL)
job("parse", table, passed, lambda d: k.parse(" + ".join(["Matern(nu=2.5)"] * len(d.X))), sizes=(10, 100))
