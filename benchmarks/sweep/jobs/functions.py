"""Function spaces, domains and random fields. The rows are terms, points, vertices or curves."""

from functools import partial

import numpy as np
from scipy import fft, integrate, interpolate, stats
from scipy.linalg import cho_factor, cho_solve
from scipy.sparse.linalg import eigsh
from scipy.spatial.distance import cdist
from sklearn.decomposition import PCA
from sklearn.metrics.pairwise import rbf_kernel

import mercer
from benchmarks.sweep import data
from benchmarks.sweep.judges import rms_of_result, rmse
from benchmarks.sweep.peers import DENSE_ROWS, gstools, gstools_matern, numpy, sklearn
from benchmarks.sweep.registry import SMALL, SQUARE, Side, job
from mercer import RKHS, Box, GaussianField, Grid, Interval, Lp, kernels, spaces

RBF, UNIT = kernels.RBF(lengthscale=1.0), Interval(0, 1)
gram = partial(rbf_kernel, gamma=0.5)
PAIRS = {"sizes": SQUARE, "growth": 2}


def exact(name, source, ours, *peers, **options):
    job(name, source, rms_of_result, ours, *peers, **options)


def count(rows):
    return rows


def expansion(d):
    return RKHS(RBF).function(d.X, d.y)


def numpy_gradient(d):
    weighted = gram(d.X_test, d.X) * d.y
    return weighted @ d.X - weighted.sum(axis=1)[:, None] * d.X_test


def numpy_integral(d):
    """Each term has a closed form."""
    return 2 * np.pi * (stats.norm.cdf(1 - d.X) - stats.norm.cdf(-d.X)).prod(axis=1) @ d.y


def numpy_interpolant(d):
    return np.exp(-cdist(d.X_test, d.X)) @ cho_solve(cho_factor(np.exp(-cdist(d.X, d.X)), overwrite_a=True), d.y)


def centred(K):
    return K - K.mean(axis=0) - K.mean(axis=1)[:, None] + K.mean()


def dependence(d):
    return spaces.cross_covariance(RBF, d.X, RBF, d.y[:, None]).hilbert_schmidt_norm()


def numpy_dependence(d):
    return np.sqrt(np.vdot(centred(gram(d.X)), gram(d.y[:, None]))) / len(d.X)


dense = partial(numpy, most_rows=DENSE_ROWS)
exact(
    "rkhs-norm", data.flights, lambda d: expansion(d).norm(), dense(lambda d: (d.y @ gram(d.X) @ d.y) ** 0.5), **PAIRS
)
exact("rkhs-gradient", data.flights, lambda d: expansion(d).gradient(d.X_test), dense(numpy_gradient), **PAIRS)
exact("rkhs-integral", data.gridded, lambda d: expansion(d).integral(Box((0, 1), (0, 1))), numpy(numpy_integral))
rough = RKHS(kernels.Matern(nu=0.5, lengthscale=1.0))
job(
    "rkhs-interpolate",
    data.gridded,
    rmse,
    lambda d: rough.interpolate(d.X, d.y)(d.X_test),
    dense(numpy_interpolant),
    **PAIRS,
)
embedded = lambda d: spaces.mean_embedding(RBF, d.X)(d.X_test), dense(lambda d: gram(d.X_test, d.X).mean(axis=1))
exact("mean-embedding", data.flights, *embedded, **PAIRS)
exact("cross-covariance", data.flights, dependence, numpy(numpy_dependence, 5_000), **PAIRS)
exact(
    "covariance-eigenpairs",
    data.flights,
    lambda d: spaces.covariance(RBF, d.X).eigenpairs(3)[0],
    dense(lambda d: eigsh(centred(gram(d.X)), 3)[0] / len(d.X)),
    sizes=(100, 1_000, 3_000),
    growth=2,
)


def wavy(x):
    return np.sin(20 * x) * np.exp(x)


def scipy_norm(rows):
    return integrate.cubature(lambda x: wavy(x) ** 2, [0], [1], rtol=1e-10).estimate ** 0.5


exact("lp-norm", count, lambda rows: Lp(UNIT).norm(wavy), numpy(scipy_norm), sizes=(100,))
exact(
    "lp-samples",
    data.series,
    lambda d: Lp(d.X).norm(np.sin),
    numpy(lambda d: np.sqrt(np.mean(np.sin(d.X) ** 2))),
)


def basis(name, build, theirs):
    """Take 64 coordinates of a function, and evaluate what they stand for at every row."""

    def ours(at):
        found = build()
        return found.reconstruct(found.coordinates(wavy))(at)

    exact(f"basis-{name}", lambda rows: np.random.default_rng(0).random(rows), ours, theirs)


def numpy_fourier(at):
    terms = fft.rfft(wavy(np.arange(4096) / 4096), norm="forward")[:33]
    return 2 * np.polynomial.polynomial.polyval(np.exp(2j * np.pi * at), terms).real - terms[0].real


def numpy_legendre(at):
    nodes, weights = np.polynomial.legendre.leggauss(96)
    terms = weights * wavy((nodes + 1) / 2) @ np.polynomial.legendre.legvander(nodes, 63) * (np.arange(64) + 0.5)
    return np.polynomial.legendre.legval(2 * at - 1, terms)


def scipy_hats(at):
    fine = (np.arange(4096) + 0.5) / 4096
    return interpolate.make_lsq_spline(fine, wavy(fine), np.r_[0, np.linspace(0, 1, 64), 1], k=1)(at)


def pywavelets(at):
    import pywt

    terms = pywt.wavedec(wavy((np.arange(4096) + 0.5) / 4096), "haar")[:7]
    return pywt.waverec(terms, "haar")[(at * 64).astype(int)] / 8


basis("fourier", lambda: spaces.Fourier(UNIT, 65), numpy(numpy_fourier))
basis("legendre", lambda: spaces.Legendre(UNIT, 64), numpy(numpy_legendre))
basis("hats", lambda: spaces.PiecewiseLinear(np.linspace(0, 1, 64)), numpy(scipy_hats))
basis("wavelets", lambda: spaces.Wavelets(UNIT, 64), Side("PyWavelets", pywavelets))

CORNERS = np.exp(2j * np.pi * np.arange(40) / 40) * (1.5 + np.arange(40) % 2)
STAR = np.column_stack([CORNERS.real, CORNERS.imag])


def shapely_contains(d):
    import shapely

    return shapely.contains_xy(shapely.Polygon(STAR), *d.X.T)


exact("polygon", data.gridded, lambda d: mercer.Polygon(STAR).contains(d.X), Side("Shapely", shapely_contains))
exact("mesh", count, lambda rows: len(mercer.Polygon(STAR).mesh(4 / rows**0.5).vertices), sizes=(*SMALL, 100_000))

# Fields, whose draws should have a mean square near 1
FIELD = GaussianField(kernels.Matern(nu=1.5, lengthscale=0.2))


def gstools_field(**options):
    from gstools import SRF

    return SRF(gstools_matern(1.5, 0.2), seed=0, **options)


def axes(rows):
    return [np.linspace(-2, 2, round(rows**0.5))] * 2


def gstools_conditioned(d):
    from gstools import CondSRF, krige

    return CondSRF(krige.Simple(gstools_matern(1.5, 0.2), d.X.T, d.y, cond_err=0.01, pseudo_inv=False))(d.X_test.T, 0)


def nystroem_eigenvalues(rows):
    nodes = (np.arange(10 * rows) + 0.5) / (10 * rows)
    return np.linalg.eigvalsh(np.exp(-np.abs(nodes[:, None] - nodes)) / len(nodes))[-rows:]


def curves(rows):
    return np.random.default_rng(0).standard_normal((rows, 100)).cumsum(axis=1) / 10


def sklearn_curves(Y):
    found = PCA(5)
    found.fit_transform(Y)
    return found.explained_variance_ / 100


on_a_grid = lambda at: FIELD.sample(Grid(*at), random_state=0), gstools(lambda at: gstools_field().structured(at))
exact("field-grid", axes, *on_a_grid)
scattered = lambda d: FIELD.sample(d.X, random_state=0), gstools(lambda d: gstools_field()(d.X.T))
exact("field-scattered", data.clustered, *scattered, sizes=(100, 1_000, 10_000, 100_000))
exact(
    "field-function",
    data.gridded,
    lambda d: FIELD.sample_functions(Box((-2, 2), (-2, 2)), random_state=0)(d.X),
    scattered[1],
    sizes=(*SMALL, 100_000),
)
exact(
    "field-conditioned",
    data.gridded,
    lambda d: FIELD.condition(d.X, d.y, noise=0.01).sample(d.X_test, random_state=0),
    gstools(gstools_conditioned, 5_000),
    sizes=SQUARE,
)
exponential = GaussianField(kernels.Matern(nu=0.5, lengthscale=1.0))
exact(
    "karhunen-loeve",
    count,
    lambda rows: exponential.karhunen_loeve(UNIT, rows).eigenvalues,
    numpy(nystroem_eigenvalues),
    sizes=(10, 100),
    growth=3,
)
exact(
    "functional-pca",
    curves,
    lambda Y: mercer.functional_pca(Y, np.linspace(0.01, 1, 100), n_terms=5).eigenvalues,
    sklearn(sklearn_curves),
    sizes=(*SMALL, 200_000),
)
exact(
    "white-noise",
    count,
    lambda rows: mercer.WhiteNoise().apply([np.sin, np.cos, wavy], UNIT).sample(rows, random_state=0),
)
