"""Kernels, and their algebra: `+`, `*`, `**` a positive integer, and a positive number times a kernel.

The modules of this folder are the machinery, which starts at `base.py`, `leaf.py` and `radial.py`. The kernels'
formulas are in the subfolders, by family.
"""

from mercer.kernels.algebra import Power, Product, Sum
from mercer.kernels.base import Kernel
from mercer.kernels.conformance import check_kernel
from mercer.kernels.derived import Normalized, Pullback
from mercer.kernels.expression import parse
from mercer.kernels.features.dot_product import Constant, Linear, Polynomial
from mercer.kernels.features.maps import Feature
from mercer.kernels.features.networks import ArcCosine, ArcSine
from mercer.kernels.given import Learn
from mercer.kernels.manifolds.reduced_rank import ReducedRank
from mercer.kernels.manifolds.spde import SPDE
from mercer.kernels.manifolds.spectral import Heat, ManifoldMatern
from mercer.kernels.objects.categorical import Categorical
from mercer.kernels.objects.distributions import ChiSquared, MeanEmbedding, Patch
from mercer.kernels.objects.precomputed import Precomputed
from mercer.kernels.objects.strings import Subsequence, Substring
from mercer.kernels.priors import RangePrior, SdPrior
from mercer.kernels.radial import Radial
from mercer.kernels.spatial.brownian import Brownian, BrownianBridge
from mercer.kernels.spatial.coregional import Coregional
from mercer.kernels.spatial.globe import Globe
from mercer.kernels.spatial.intrinsic import PowerVariogram, ThinPlate
from mercer.kernels.spatial.noise import VaryingNoise
from mercer.kernels.spatial.nonstationary import Nonstationary
from mercer.kernels.spatial.space_time import Gneiting
from mercer.kernels.stationary.compact import Spherical, Wendland
from mercer.kernels.stationary.fourier import Cosine, FourierSeries, SpectralMixture
from mercer.kernels.stationary.laplacian import Laplacian
from mercer.kernels.stationary.matern import Matern
from mercer.kernels.stationary.periodic import Periodic
from mercer.kernels.stationary.rbf import RBF, RationalQuadratic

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
