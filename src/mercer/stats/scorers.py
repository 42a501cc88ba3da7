"""The scores as scikit-learn scorers, which judge a model by its whole predictive distribution."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy.interpolate import CubicSpline
from scipy.special import ndtr, ndtri
from sklearn.pipeline import Pipeline
from sklearn.utils.metadata_routing import MetadataRequest

from mercer.inputs import Array
from mercer.stats import scores
from mercer.stats.intervals import is_gaussian, predicts_sd

_NAMES = ("mae", "rmse", "crps", "interval_score", "coverage", "log_score")
_QUANTILES, _KNOTS = 256, 24


@dataclass(frozen=True)
class Scorer:
    """`scorer(model, X, y)` is the named score, negated so that greater is better. Coverage is left as it is."""

    name: str
    level: float = 0.95

    def __post_init__(self) -> None:
        if self.name not in _NAMES:
            raise ValueError(f"There is no score {self.name!r}. There are {', '.join(_NAMES)}.")
        scores.require_level(self.level)

    def __call__(self, model: Any, X: Any, y: Any, *, exposure: Any = None) -> float:
        return _Forecast(model, X, y, self.level, exposure=exposure).signed(self.name)

    def get_metadata_routing(self) -> MetadataRequest:
        """Asks scikit-learn for the test rows' exposure."""
        request = MetadataRequest(owner=repr(self))
        request.score.add_request(param="exposure", alias=True)
        return request


def all_scores(model: Any, X: Any, y: Any, **per_row: Any) -> dict[str, float]:
    """Every score from one prediction, signed and named as scikit-learn's are: for `cross_validate(scoring=...)`.

    `per_row` goes to the model's `predict`, as `exposure=` or `noise=`.
    """
    forecast = _Forecast(model, X, y, 0.95, **per_row)
    return {"neg_" * (name != "coverage") + name: forecast.signed(name) for name in _NAMES}


def _common_exposure(model: Any) -> float | None:
    """That of all the training rows, if the model has a likelihood. To assume 1 would score the wrong counts."""
    if (link := getattr(model, "_link", None)) is None:
        return None
    if np.ptp(link.exposure) > 1e-9 * link.exposure.max():
        raise ValueError(
            "The model was fitted with an exposure for each row, so the test rows need theirs: pass exposure=. In "
            "cross-validation, use a Scorer, sklearn.set_config(enable_metadata_routing=True), "
            "model.set_fit_request(exposure=True) and params={'exposure': ...}."
        )
    return float(link.exposure[0])


class _Forecast:
    """Gaussian with the predicted mean and sd, unless the model has intervals, quantiles and a density that are not."""

    def __init__(self, model: Any, X: Any, y: Any, level: float, exposure: Any = None, **per_row: Any) -> None:
        while hasattr(model, "best_estimator_") or isinstance(model, Pipeline):
            if isinstance(model, Pipeline):
                model, X = model[-1], model[:-1].transform(X) if len(model) > 1 else X
            else:
                model = model.best_estimator_
        self._model, self._X, self._y, self._level = model, X, np.asarray(y), level
        self._gaussian = not hasattr(model, "predict_quantiles") or is_gaussian(model)
        exposure = _common_exposure(model) if exposure is None else exposure
        self._per_row = per_row if exposure is None else per_row | {"exposure": exposure}

    def signed(self, name: str) -> float:
        return getattr(self, name)() * (1 if name == "coverage" else -1)

    @cached_property
    def _mean(self) -> Array:
        return self._model.predict(self._X, **self._per_row)

    @cached_property
    def _normal(self) -> tuple[Array, Array, Array]:
        if not predicts_sd(self._model):
            raise TypeError(f"{type(self._model).__name__} predicts no sd, so only mae and rmse can score it.")
        mean, sd = self._model.predict(self._X, return_std=True, **self._per_row)
        return self._y, mean, sd

    @cached_property
    def _interval(self) -> tuple[Array, Array, Array]:
        """y, with the mean and sd of the Gaussian that has the model's central interval."""
        if is_gaussian(self._model):
            return self._normal
        lower, upper = self._model.predict_interval(self._X, self._level, **self._per_row)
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
        misses = self._y[..., None] - self._quantiles(levels)
        return float(2 * np.mean(misses * (levels - (misses < 0))))

    def _quantiles(self, levels: Array) -> Array:
        """Each takes a search. Those of counts mostly coincide, and others are smooth in the level's normal score."""
        knots = np.linspace(ndtri(levels[0]), ndtri(levels[-1]), _KNOTS)
        some = self._model.predict_quantiles(self._X, ndtr(knots), **self._per_row)
        if (some == np.floor(some)).all() or not np.isfinite(some).all():
            return self._model.predict_quantiles(self._X, levels, **self._per_row)
        return CubicSpline(knots, some, axis=-1)(ndtri(levels))

    def log_score(self) -> float:
        if self._gaussian:
            return scores.log_score(*self._normal)
        return -float(np.mean(self._model.log_density(self._X, self._y, **self._per_row)))
