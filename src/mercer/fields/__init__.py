"""Gaussian random fields: draws, conditioning, covariance operators and their expansions."""

from mercer.fields.conditional import ConditionedField
from mercer.fields.curves import functional_pca
from mercer.fields.field import GaussianField
from mercer.fields.generalized import WhiteNoise
from mercer.fields.karhunen_loeve import KarhunenLoeve
from mercer.fields.operator import CovarianceOperator

__all__ = ["ConditionedField", "CovarianceOperator", "GaussianField", "KarhunenLoeve", "WhiteNoise", "functional_pca"]
