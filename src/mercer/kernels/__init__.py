"""Kernels, and their algebra: `+`, `*`, `**` a positive integer, and a positive number times a kernel."""

from mercer.kernels.algebra import Power, Product, Sum
from mercer.kernels.base import Kernel
from mercer.kernels.brownian import Brownian, BrownianBridge
from mercer.kernels.categorical import Categorical
from mercer.kernels.compact import Spherical, Wendland
from mercer.kernels.conformance import check_kernel
from mercer.kernels.coregional import Coregional
from mercer.kernels.derived import Normalized, Pullback
from mercer.kernels.distributions import ChiSquared, MeanEmbedding, Patch
from mercer.kernels.dot_product import Constant, Linear, Polynomial
from mercer.kernels.expression import parse
from mercer.kernels.features import Feature
from mercer.kernels.fourier import Cosine, FourierSeries, SpectralMixture
from mercer.kernels.globe import Globe
from mercer.kernels.intrinsic import PowerVariogram, ThinPlate
from mercer.kernels.laplacian import Laplacian
from mercer.kernels.manifold import Heat, ManifoldMatern, ReducedRank
from mercer.kernels.matern import Matern
from mercer.kernels.networks import ArcCosine, ArcSine
from mercer.kernels.noise import VaryingNoise
from mercer.kernels.nonstationary import Nonstationary
from mercer.kernels.parameters import Learn
from mercer.kernels.periodic import Periodic
from mercer.kernels.precomputed import Precomputed
from mercer.kernels.priors import RangePrior, SdPrior
from mercer.kernels.radial import RBF, Radial, RationalQuadratic
from mercer.kernels.space_time import Gneiting
from mercer.kernels.spde import SPDE
from mercer.kernels.strings import Subsequence, Substring

__all__ = [
    "RBF",
    "SPDE",
    "ArcCosine",
    "ArcSine",
    "Brownian",
    "BrownianBridge",
    "Categorical",
    "ChiSquared",
    "Constant",
    "Coregional",
    "Cosine",
    "Feature",
    "FourierSeries",
    "Globe",
    "Gneiting",
    "Heat",
    "Kernel",
    "Laplacian",
    "Learn",
    "Linear",
    "ManifoldMatern",
    "Matern",
    "MeanEmbedding",
    "Nonstationary",
    "Normalized",
    "Patch",
    "Periodic",
    "Polynomial",
    "Power",
    "PowerVariogram",
    "Precomputed",
    "Product",
    "Pullback",
    "Radial",
    "RangePrior",
    "RationalQuadratic",
    "ReducedRank",
    "SdPrior",
    "SpectralMixture",
    "Spherical",
    "Subsequence",
    "Substring",
    "Sum",
    "ThinPlate",
    "VaryingNoise",
    "Wendland",
    "check_kernel",
    "parse",
]
