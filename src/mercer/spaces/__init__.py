"""Hilbert spaces, and the functions, functionals, bases and operators on them."""

from mercer.spaces.base import Space
from mercer.spaces.bases import Basis, Fourier, Legendre, PiecewiseLinear, Wavelets
from mercer.spaces.functionals import Average, Derivative, Evaluation, Functional, Gradient, Integral
from mercer.spaces.functions import Expansion, Function
from mercer.spaces.lebesgue import Lp
from mercer.spaces.operators import (
    Operator,
    covariance,
    cross_covariance,
    cross_moment,
    mean_embedding,
    second_moment,
    tensor_product,
)
from mercer.spaces.rkhs import RKHS
from mercer.spaces.vectors import Euclidean, Sequences

__all__ = [
    "RKHS",
    "Average",
    "Basis",
    "Derivative",
    "Euclidean",
    "Evaluation",
    "Expansion",
    "Fourier",
    "Function",
    "Functional",
    "Gradient",
    "Integral",
    "Legendre",
    "Lp",
    "Operator",
    "PiecewiseLinear",
    "Sequences",
    "Space",
    "Wavelets",
    "covariance",
    "cross_covariance",
    "cross_moment",
    "mean_embedding",
    "second_moment",
    "tensor_product",
]
