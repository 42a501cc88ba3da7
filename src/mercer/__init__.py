"""Kernel methods on one kernel algebra and one fast engine."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from mercer import kernels as kernels
    from mercer import likelihoods as likelihoods
    from mercer import solvers as solvers
    from mercer.inputs import MercerWarning as MercerWarning
    from mercer.io.model_file import load as load
    from mercer.io.model_file import save as save
    from mercer.kernels import Learn as Learn
    from mercer.models.gp import GPRegressor as GPRegressor
    from mercer.models.linear.measurement_error import MeasurementErrorModel as MeasurementErrorModel
    from mercer.models.linear.model import LinearModel as LinearModel
    from mercer.models.ridge import KernelRidge as KernelRidge

# Names load on first use, so that `mercer --help` does not wait for SciPy.
_HOMES = {
    "SVC": "models.svm",
    "SVR": "models.svm",
    "OneClassSVM": "models.svm",
    "FunctionalGP": "models.gp.functional",
    "GPRegressor": "models.gp",
    "KernelRidge": "models.ridge",
    "Box": "domains",
    "Grid": "domains",
    "Interval": "domains",
    "KernelPCA": "models.pca",
    "Lp": "spaces",
    "RKHS": "spaces",
    "hsic_test": "stats.hsic",
    "mmd_test": "stats.mmd",
    "Learn": "kernels",
    "LinearModel": "models.linear.model",
    "MeasurementErrorModel": "models.linear.measurement_error",
    "MercerWarning": "inputs",
    "load": "io.model_file",
    "save": "io.model_file",
}
_PACKAGES = ("domains", "kernels", "likelihoods", "solvers", "spaces")

__all__ = [*_HOMES, *_PACKAGES]


def __getattr__(name: str) -> object:
    if name in _PACKAGES:
        return import_module(f"mercer.{name}")
    if name in _HOMES:
        return getattr(import_module(f"mercer.{_HOMES[name]}"), name)
    raise AttributeError(f"module 'mercer' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
