"""Kernel methods on one kernel algebra and one fast engine."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mercer import domains as domains
    from mercer import fields as fields
    from mercer import kernels as kernels
    from mercer import likelihoods as likelihoods
    from mercer import plot as plot
    from mercer import scores as scores
    from mercer import solvers as solvers
    from mercer import spaces as spaces
    from mercer.domains import Box as Box
    from mercer.domains import Circle as Circle
    from mercer.domains import Grid as Grid
    from mercer.domains import Interval as Interval
    from mercer.domains import Mesh as Mesh
    from mercer.domains import Polygon as Polygon
    from mercer.domains import Sphere as Sphere
    from mercer.domains import Torus as Torus
    from mercer.fields import GaussianField as GaussianField
    from mercer.fields import WhiteNoise as WhiteNoise
    from mercer.fields import functional_pca as functional_pca
    from mercer.inputs import MercerWarning as MercerWarning
    from mercer.io.model_file import load as load
    from mercer.io.model_file import save as save
    from mercer.kernels import Learn as Learn
    from mercer.kernels import check_kernel as check_kernel
    from mercer.models.cox import CoxProcess as CoxProcess
    from mercer.models.features import NystroemFeatures as NystroemFeatures
    from mercer.models.features import RandomFourierFeatures as RandomFourierFeatures
    from mercer.models.gp import GPRegressor as GPRegressor
    from mercer.models.gp.box_cox import BoxCoxGP as BoxCoxGP
    from mercer.models.gp.classifier import GPClassifier as GPClassifier
    from mercer.models.gp.functional import FunctionalGP as FunctionalGP
    from mercer.models.linear.measurement_error import MeasurementErrorModel as MeasurementErrorModel
    from mercer.models.linear.model import LinearModel as LinearModel
    from mercer.models.pca import KernelPCA as KernelPCA
    from mercer.models.ridge import KernelRidge as KernelRidge
    from mercer.models.svm import SVC as SVC
    from mercer.models.svm import SVR as SVR
    from mercer.models.svm import OneClassSVM as OneClassSVM
    from mercer.models.weight_space import BayesianLinearModel as BayesianLinearModel
    from mercer.spaces import RKHS as RKHS
    from mercer.spaces import Lp as Lp
    from mercer.stats.folds import SpatialKFold as SpatialKFold
    from mercer.stats.hsic import hsic_test as hsic_test
    from mercer.stats.mmd import mmd_test as mmd_test
    from mercer.stats.variograms import variogram as variogram

# Names load on first use, so that `mercer --help` does not wait for SciPy.
_HOMES = {
    "SVC": "models.svm",
    "SVR": "models.svm",
    "OneClassSVM": "models.svm",
    "GaussianField": "fields",
    "WhiteNoise": "fields",
    "functional_pca": "fields",
    "FunctionalGP": "models.gp.functional",
    "GPClassifier": "models.gp.classifier",
    "GPRegressor": "models.gp",
    "BayesianLinearModel": "models.weight_space",
    "NystroemFeatures": "models.features",
    "RandomFourierFeatures": "models.features",
    "check_kernel": "kernels",
    "KernelRidge": "models.ridge",
    "Box": "domains",
    "Grid": "domains",
    "Interval": "domains",
    "Circle": "domains",
    "Mesh": "domains",
    "Polygon": "domains",
    "Sphere": "domains",
    "Torus": "domains",
    "KernelPCA": "models.pca",
    "Lp": "spaces",
    "RKHS": "spaces",
    "hsic_test": "stats.hsic",
    "mmd_test": "stats.mmd",
    "variogram": "stats.variograms",
    "SpatialKFold": "stats.folds",
    "BoxCoxGP": "models.gp.box_cox",
    "CoxProcess": "models.cox",
    "Learn": "kernels",
    "LinearModel": "models.linear.model",
    "MeasurementErrorModel": "models.linear.measurement_error",
    "MercerWarning": "inputs",
    "load": "io.model_file",
    "save": "io.model_file",
}
_PACKAGES = ("domains", "fields", "kernels", "likelihoods", "plot", "scores", "solvers", "spaces")

__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return import_module(f"mercer.{name}")
    if name in _HOMES:
        return getattr(import_module(f"mercer.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'mercer' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
