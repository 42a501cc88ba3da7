"""A fitted model in words, for a reader who does not know its class or its kernel."""

from typing import Any

import numpy as np

from mercer.models.gp.regressor import GPRegressor
from mercer.plot.sections import Section, read

_FAMILIES = {
    "BayesianLinearModel": "Bayesian linear model",
    "BoxCoxGP": "Gaussian process, on a transformed scale,",
    "GPClassifier": "Gaussian process classifier",
    "GPRegressor": "Gaussian process",
    "KernelRidge": "kernel ridge regression",
    "LinearModel": "linear model",
    "MeasurementErrorModel": "linear model, which allows for errors in its inputs,",
    "SVC": "support vector machine",
    "SVR": "support vector machine",
}
_MOST_NAMES, _MOST_REACHES = 8, 3
_STEPS = 2000


def describe(model: Any, X: Any, target: str) -> list[str]:
    points, schema = read(model, X)
    family = _FAMILIES.get(type(model).__name__, type(model).__name__)
    inputs = [schema.label(at) for at in range(schema.width)]
    sentences = [f"This {family} learned {target} from {_listed(inputs)} in {len(points):,} rows."]
    process = getattr(model, "regressor_", model)
    if not isinstance(process, GPRegressor):
        return sentences
    axes = schema.of_kind("numbers", "dates")
    measurable = process.kernel_.stationary and len(axes) == schema.width <= _MOST_REACHES
    varying = [at for at in axes if measurable and np.ptp(points[:, at])]
    if reaches := [reach for at in varying if (reach := _reach(process, X, at))]:
        sentences.append(f"The correlation between two places falls to one half at about {_listed(reaches)}.")
    if process.likelihood is None and np.ndim(process.noise_) == 0 and process.noise_:
        scale = " on that scale" * (process is not model)
        sentences.append(f"Each measurement has noise with an sd of about {number(process.noise_**0.5)}{scale}.")
    return sentences


def number(value: float) -> str:
    return f"{value:,.0f}" if 100 <= value < 1e12 else f"{value:.3g}"


def _reach(process: GPRegressor, X: Any, column: int) -> str | None:
    """How far along one input the correlation stays above one half, if that is within the data."""
    line = Section(process, X, column, 1, _STEPS)
    covariances, (places,) = process.kernel_(line.rows[:1], line.rows)[0], line.axes
    if (first := int(np.argmax(covariances < covariances[0] / 2))) < 2:
        return None
    lag = places[first] - places[0]
    distance = f"{number(lag / np.timedelta64(1, 'D'))} days" if places.dtype.kind == "M" else number(lag)
    return f"{distance} apart in {line.names[0]}"


def _listed(names: list[str]) -> str:
    if len(names) > _MOST_NAMES:
        names = [*names[: _MOST_NAMES - 2], f"{len(names) - _MOST_NAMES + 2} other inputs"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
