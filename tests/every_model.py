"""Every exported estimator and solver, and one way to fit and to question them all."""

import inspect

import numpy as np
from reference import survey
from sklearn.base import is_classifier

import mercer
from mercer import kernels, solvers
from mercer.models.base import Estimator
from mercer.spaces import Evaluation


def exported(module, base):
    found = (getattr(module, name) for name in module.__all__)
    return [one for one in found if inspect.isclass(one) and issubclass(one, base) and one is not base]


ESTIMATORS = exported(mercer, Estimator)
X, y, NEW = survey(40)
NEW = 0.2 + 0.6 * NEW[:9]

# What an estimator cannot do without, or would be slow without. Any other is taken as it comes.
_SETTINGS = {
    mercer.BoxCoxGP: {"power": 0.5},
    mercer.CoxProcess: {"resolution": 0.15},
    mercer.MeasurementErrorModel: {"reliability": 0.9},
    mercer.NystroemFeatures: {"n_components": 12},
    mercer.SVC: {"probability": True},
}
# Settings under which a solver is exact for up to 60 rows, and a kernel that it takes.
_EXACT = {solvers.Vecchia: {"neighbors": 60}, solvers.LowRank: {"rank": 60}}
_KERNELS = {
    solvers.StateSpace: kernels.Matern(columns=0),
    solvers.WeightSpace: kernels.ReducedRank(n_terms=12, columns=0),
    solvers.SparsePrecision: kernels.SPDE(columns=0),
}
SOLVERS = [
    (kind(**_EXACT.get(kind, {})), _KERNELS.get(kind, kernels.Matern())) for kind in exported(solvers, solvers.Solver)
]
_METHODS = ("predict", "predict_proba", "decision_function", "transform", "predict_interval", "sample")


def takes(function, name):
    return name in inspect.signature(function).parameters


def made(kind, **settings):
    return kind(**_SETTINGS.get(kind, {}) | settings)


def fitted(model, X=X, y=y, **more):
    """Classifiers learn whether y is high, and a model of positive values y + 3."""
    if isinstance(model, mercer.FunctionalGP):
        return model.fit(Evaluation(X), y, **more)
    if isinstance(model, mercer.CoxProcess):
        return model.fit(X, **more)
    if is_classifier(model):
        y = np.where(np.isnan(y), y, y > 0.5)
    return model.fit(X, y + 3 if isinstance(model, mercer.BoxCoxGP) else y, **more)


def answers(model, new=NEW, draws=True):
    """What each method says of the points, by its name."""
    found = {}
    for name in filter(lambda name: hasattr(model, name), _METHODS[: None if draws else -1]):
        method = getattr(model, name)
        options = {key: value for key, value in (("return_std", True), ("random_state", 0)) if takes(method, key)}
        found[name] = np.array(method(new, **options), float)
    return found


def assert_alike(found, expected, tolerance=0.0):
    assert found.keys() == expected.keys() and expected
    for name, values in expected.items():
        size = np.abs(values).max()
        np.testing.assert_allclose(found[name], values, 0, tolerance * size, equal_nan=False, err_msg=name)


def usual_answers(kind):
    return answers(fitted(made(kind)))


def large_answers():
    """From fits that are large enough for the pool of threads and the compiled loops."""
    X, y, _ = survey(1200)
    gp = mercer.GPRegressor(kernels.Matern(lengthscale=0.3), solver=solvers.Vecchia(10, rank=16)).fit(X, y)
    return answers(gp) | {"svc": mercer.SVC(C=1).fit(X, y > 0.5).decision_function(NEW)}
