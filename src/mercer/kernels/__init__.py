"""Kernels, and their algebra: `+`, `*`, `**` a positive integer, and a positive number times a kernel."""

from mercer.kernels.algebra import Power, Product, Sum
from mercer.kernels.base import Kernel
from mercer.kernels.brownian import Brownian, BrownianBridge
from mercer.kernels.categorical import Categorical
from mercer.kernels.distributions import ChiSquared, MeanEmbedding, Patch
from mercer.kernels.compact import Spherical, Wendland
from mercer.kernels.laplacian import Laplacian
from mercer.kernels.networks import ArcCosine, ArcSine
from mercer.kernels.fourier import Cosine, FourierSeries
from mercer.kernels.features import Feature
from mercer.kernels.derived import Normalized, Pullback
from mercer.kernels.precomputed import Precomputed
from mercer.kernels.fourier import SpectralMixture
from mercer.kernels.conformance import check_kernel
from mercer.kernels.dot_product import Constant, Linear, Polynomial
from mercer.kernels.expression import parse
from mercer.kernels.manifold import Heat, ManifoldMatern, ReducedRank
from mercer.kernels.spde import SPDE
from mercer.kernels.matern import Matern
from mercer.kernels.parameters import Learn
from mercer.kernels.periodic import Periodic
from mercer.kernels.radial import RBF, Radial, RationalQuadratic
from mercer.kernels.strings import Subsequence, Substring

__all__ = [
    "RBF",
    "Constant",
    "Kernel",
    "Learn",
    "Linear",
    "Matern",
    "Periodic",
    "Polynomial",
    "Power",
    "Product",
    "Radial",
    "RationalQuadratic",
    "Sum",
    "Brownian",
    "BrownianBridge",
    "Categorical",
    "ChiSquared",
    "MeanEmbedding",
    "Patch",
    "Subsequence",
    "Substring",
    "Spherical",
    "Wendland",
    "Laplacian",
    "ArcCosine",
    "ArcSine",
    "Cosine",
    "FourierSeries",
    "Feature",
    "Normalized",
    "Pullback",
    "Precomputed",
    "SpectralMixture",
    "check_kernel",
    "Heat",
    "ManifoldMatern",
    "ReducedRank",
    "SPDE",
    "parse",
]
