"""The scores as scikit-learn scorers, which judge a model by its whole predictive distribution."""

from dataclasses import dataclass
from functools import cached_property
from inspect import signature
from typing import Any

import numpy as np
from scipy.special import ndtri
from sklearn.pipeline import Pipeline

from mercer.inputs import Array
from mercer.stats import scores

_NAMES = ("mae", "rmse", "crps", "interval_score", "coverage", "log_score")
_QUANTILES = 256


@dataclass(frozen=True)
class Scorer:
    """`scorer(model, X, y)` is the named score, negated so that greater is better. Coverage is left as it is."""

    name: str
    level: float = 0.95

    def __post_init__(self) -> None:
        if self.name not in _NAMES:
            raise ValueError(f"There is no score {self.name!r}. There are {', '.join(_NAMES)}.")
        scores.require_level(self.level)

    def __call__(self, model: Any, X: Any, y: Any) -> float:
        return _Forecast(model, X, y, self.level).signed(self.name)


def all_scores(model: Any, X: Any, y: Any) -> dict[str, float]:
    """Every score from one prediction, signed and named as scikit-learn's are: for `cross_validate(scoring=...)`."""
    forecast = _Forecast(model, X, y, 0.95)
    return {"neg_" * (name != "coverage") + name: forecast.signed(name) for name in _NAMES}


class _Forecast:
    """Gaussian with the predicted mean and sd, unless the model has intervals, quantiles and a density that are not."""

    def __init__(self, model: Any, X: Any, y: Any, level: float) -> None:
        while hasattr(model, "best_estimator_") or isinstance(model, Pipeline):
            if isinstance(model, Pipeline):
                model, X = model[-1], model[:-1].transform(X) if len(model) > 1 else X
            else:
                model = model.best_estimator_
        self._model, self._X, self._y, self._level = model, X, np.asarray(y), level
        self._gaussian = not hasattr(model, "predict_quantiles") or getattr(model, "likelihood_", True) is None

    def signed(self, name: str) -> float:
        return getattr(self, name)() * (1 if name == "coverage" else -1)

    @cached_property
    def _mean(self) -> Array:
        return self._model.predict(self._X)

    @cached_property
    def _normal(self) -> tuple[Array, Array, Array]:
        if "return_std" not in signature(self._model.predict).parameters:
            raise TypeError(f"{type(self._model).__name__} predicts no sd, so only mae and rmse can score it.")
        mean, sd = self._model.predict(self._X, return_std=True)
        return self._y, mean, sd

    @cached_property
    def _interval(self) -> tuple[Array, Array, Array]:
        """y, with the mean and sd of the Gaussian that has the model's central interval."""
        if self._gaussian:
            return self._normal
        lower, upper = self._model.predict_interval(self._X, self._level)
        return self._y, (lower + upper) / 2, (upper - lower) / 2 / ndtri((1 + self._level) / 2) * (1 + 1e-12)

    def mae(self) -> float:
        return scores.mae(self._y, self._mean)

    def rmse(self) -> float:
        return scores.rmse(self._y, self._mean)

    def interval_score(self) -> float:
        return scores.interval_score(*self._interval, self._level)

    def coverage(self) -> float:
        return scores.coverage(*self._interval, self._level)

    def crps(self) -> float:
        """Twice the quantile loss, averaged over the levels."""
        if self._gaussian:
            return scores.crps(*self._normal)
        levels = (np.arange(_QUANTILES) + 0.5) / _QUANTILES
        misses = self._y[..., None] - self._model.predict_quantiles(self._X, levels)
        return float(2 * np.mean(misses * (levels - (misses < 0))))

    def log_score(self) -> float:
        if self._gaussian:
            return scores.log_score(*self._normal)
        return -float(np.mean(self._model.log_density(self._X, self._y)))
