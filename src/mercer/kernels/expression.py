"""Read a kernel from its expression, without running any of it as code."""

import ast
import difflib
import operator
from collections.abc import Iterable
from typing import Any

from mercer.domains import Box, Circle, Interval, Polygon, Sphere, Torus
from mercer.kernels.base import Kernel
from mercer.kernels.derived import Normalized, Pullback
from mercer.kernels.features.dot_product import Constant, Linear, Polynomial
from mercer.kernels.features.maps import Feature
from mercer.kernels.features.networks import ArcCosine, ArcSine
from mercer.kernels.manifolds.spde import SPDE
from mercer.kernels.manifolds.spectral import Heat, ManifoldMatern, ReducedRank
from mercer.kernels.objects.categorical import Categorical
from mercer.kernels.objects.distributions import ChiSquared, MeanEmbedding, Patch
from mercer.kernels.objects.precomputed import Precomputed
from mercer.kernels.objects.strings import Subsequence, Substring
from mercer.kernels.parameters import Learn
from mercer.kernels.priors import RangePrior, SdPrior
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

BUILT_IN: tuple[type[Kernel], ...] = (
    ArcCosine, ArcSine, Brownian, BrownianBridge, Categorical, ChiSquared, Constant, Cosine, Feature, FourierSeries,
    Heat, Laplacian, Linear, ManifoldMatern, Matern, MeanEmbedding, Normalized, Patch, Periodic, Polynomial,
    Precomputed, Pullback, RBF, RationalQuadratic, ReducedRank, SPDE, Spherical, Subsequence, Substring, Wendland,
    PowerVariogram, ThinPlate,
    Coregional, Globe, Gneiting, Nonstationary, VaryingNoise,
)  # fmt: skip

_DOMAINS = (Box, Circle, Interval, Polygon, Sphere, Torus)
_PRIORS = (RangePrior, SdPrior)
_OPERATORS = {ast.Add: operator.add, ast.Mult: operator.mul, ast.Pow: operator.pow}
_MOST_CHARACTERS, _MOST_DEPTH = 1_000_000, 100


def parse(text: str, kernels: Iterable[Any] = ()) -> Kernel:
    """The kernel that `text` describes, such as "Matern(nu=2.5) + Periodic(period=12)".

    `kernels` lists your own classes and functions, if the text names any.
    """
    kernel = parse_value(text, kernels)
    if not isinstance(kernel, Kernel):
        raise ValueError(f"{text!r} is not a kernel. An example is Matern(nu=2.5) + Periodic(period=12).")
    return kernel


def parse_value(text: str, kernels: Iterable[Any] = ()) -> Any:
    """A kernel, a `Learn` or a literal."""
    if len(text) > _MOST_CHARACTERS:
        raise ValueError(f"A kernel's expression may have at most {_MOST_CHARACTERS:,} characters.")
    try:
        tree = ast.parse(text.strip(), mode="eval").body
    except (SyntaxError, RecursionError, MemoryError) as error:
        raise ValueError(f"The kernel {text[:200]!r} cannot be read: {getattr(error, 'msg', 'too deep')}.") from None
    known: tuple[Any, ...] = (*BUILT_IN, *_DOMAINS, *_PRIORS, SpectralMixture, Learn, *kernels)
    return _build(tree, {one.__name__: one for one in known}, 0)


def _build(node: ast.expr, names: dict[str, Any], depth: int) -> Any:
    if depth > _MOST_DEPTH:
        raise ValueError(f"A kernel's expression may nest at most {_MOST_DEPTH} deep.")
    match node:
        case ast.BinOp(left, op, right) if type(op) in _OPERATORS:
            operands = [_build(side, names, depth + 1) for side in (left, right)]
            if any(isinstance(operand, Kernel) for operand in operands):
                return _applied(node, _OPERATORS[type(op)], *operands)
        case ast.Name("inf"):
            return float("inf")
        case ast.Tuple(items) | ast.List(items):
            return [_build(one, names, depth + 1) for one in items]
        case ast.Call(ast.Name(name)) | ast.Name(name) if name not in names:
            close = difflib.get_close_matches(name.title(), names, n=1)
            hint = f"Did you mean {close[0]}?" if close else f"There are {', '.join(names)}; text goes in quotes."
            raise ValueError(f"There is no kernel named {name}. {hint}")
        case ast.Name(name) if not _makes_kernels(names[name]):
            return names[name]
        case ast.Call(ast.Name(name), arguments, keywords) if _makes_kernels(names[name]):
            given = {str(keyword.arg): _build(keyword.value, names, depth + 1) for keyword in keywords}
            return _applied(node, names[name], *(_build(one, names, depth + 1) for one in arguments), **given)
        case ast.Name(name):
            return _applied(node, names[name])
    return _applied(node, ast.literal_eval, node)


def _makes_kernels(named: Any) -> bool:
    """Other functions may be named as arguments, but are never called."""
    return isinstance(named, type) or named is SpectralMixture


def _applied(node: ast.expr, function: Any, /, *arguments: Any, **keywords: Any) -> Any:
    try:
        return function(*arguments, **keywords)
    except (TypeError, ValueError) as error:
        reason = "Only kernels, numbers, lists, quoted names, +, * and ** are allowed."
        raise ValueError(
            f"{ast.unparse(node)[:200]} is not valid in a kernel. {reason if function is ast.literal_eval else error}"
        ) from None
