"""Support vector machines."""

from mercer.models.svm.classifier import SVC
from mercer.models.svm.novelty import OneClassSVM
from mercer.models.svm.regressor import SVR

__all__ = ["SVC", "SVR", "OneClassSVM"]
