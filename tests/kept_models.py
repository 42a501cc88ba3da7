"""Run this to write a small file of the current format for each kind of model, and the answers that it gives."""

import json
from inspect import signature
from pathlib import Path

import numpy as np
import pandas as pd

import mercer
from mercer.io.model_file import FORMAT_VERSION
from mercer.kernels import RBF, Matern
from mercer.solvers import Vecchia
from mercer.spaces import Evaluation, Gradient

KEPT = Path(__file__).parent / "files" / "kept"
_METHODS = ("predict_proba", "decision_function", "predict", "transform")
NEW = pd.DataFrame({"x": [0.1, 0.5, 0.8], "y": [0.7, 0.4, 0.2], "use": ["wood", "grass", "wood"]})


def answers_of(model):
    """The model's finest answer at `NEW`, as a flat array."""
    method = next(filter(None, (getattr(model, name, None) for name in _METHODS)))
    settings = {"return_std": True} if "return_std" in signature(method).parameters else {}
    return np.ravel(method(NEW, **settings))


def fitted_models():
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(size=(24, 2)), columns=["x", "y"])
    z = (2 + np.sin(4 * X.x) + X.y + rng.normal(0, 0.1, 24)).rename("z")
    use = np.where(X.x + rng.normal(0, 0.2, 24) > 0.5, "wood", "grass")
    mixed, kernel = X.assign(use=use), Matern(lengthscale=0.5, variance=1)
    return {
        "gp": mercer.GPRegressor().fit(X, z),
        "gp-categories": mercer.GPRegressor().fit(mixed, z),
        "gp-vecchia": mercer.GPRegressor(kernel, solver=Vecchia(5)).fit(X, z),
        "gp-counts": mercer.GPRegressor(kernel, likelihood=mercer.likelihoods.Poisson()).fit(X, rng.poisson(z)),
        "gp-log": mercer.BoxCoxGP(mercer.GPRegressor(kernel), power=0).fit(X, z),
        "gp-classes": mercer.GPClassifier(kernel).fit(X, use),
        "gp-functionals": mercer.FunctionalGP(RBF(lengthscale=0.5, variance=1), noise=0.01).fit(
            [Evaluation(X), Gradient(X[:2])], [z, np.ones((2, 2))]
        ),
        "cox": mercer.CoxProcess(kernel, window=mercer.Polygon([[0, 0], [1, 0], [1, 1], [0, 1]]), resolution=0.2).fit(
            X
        ),
        "ridge": mercer.KernelRidge().fit(X, z),
        "svc": mercer.SVC(probability=True).fit(X, use),
        "svr": mercer.SVR().fit(X, z),
        "one-class": mercer.OneClassSVM().fit(X),
        "pca": mercer.KernelPCA().fit(X),
        "linear": mercer.LinearModel("~ x * use + poly(y, 2)").fit(mixed, z),
        "measurement-error": mercer.MeasurementErrorModel(reliability=0.9).fit(X, z),
        "bayesian": mercer.BayesianLinearModel().fit(X, z),
        "fourier-features": mercer.RandomFourierFeatures(n_components=4).fit(X),
        "nystroem-features": mercer.NystroemFeatures(n_components=4).fit(X),
    }


if __name__ == "__main__":
    models, folder = fitted_models(), KEPT / str(FORMAT_VERSION)
    folder.mkdir(parents=True, exist_ok=True)
    for name, model in models.items():
        mercer.save(model, folder / f"{name}.mercer")
    answers = {name: answers_of(model).tolist() for name, model in models.items()}
    (folder / "answers.json").write_text(json.dumps(answers, indent=1) + "\n")
