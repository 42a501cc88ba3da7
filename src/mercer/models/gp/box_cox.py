"""A Gaussian process on the logarithm or a power of a positive target."""

from numbers import Real
from typing import Any, Self

import numpy as np
from scipy.optimize import minimize_scalar
from scipy.special import boxcox, inv_boxcox, ndtri, roots_hermitenorm
from sklearn.base import RegressorMixin, clone
from sklearn.utils import _safe_indexing
from sklearn.utils.validation import column_or_1d

from mercer.engine.progress import progress
from mercer.inputs import Array, as_targets, as_weights, quietly, target_names
from mercer.kernels.base import read_points
from mercer.models.base import Estimator, forget_fit, remember_columns, require_fitted
from mercer.models.gp.regressor import GPRegressor
from mercer.spaces.functions import Expansion
from mercer.stats.scores import require_level

_ROWS_FOR_POWER, _HIGHEST_POWER, _NODES = 600, 2.0, 48
_MOST_DIGITS_LOST = 9


class BoxCoxGP(RegressorMixin, Estimator):
    """A `GPRegressor` on z = ((y / scale)^power − 1) / power, which is log y for a power of 0.

    Predictions are the mean of y itself. The back-transformed mean of z is only its median, and too low for a total.

    Parameters
    ----------
    regressor : the model of z; `GPRegressor()` by default.
    power : 0 or more. If it is left out, it is learned by likelihood between 0 and 2, and the scale is the geometric
        mean of y. Otherwise the scale is 1, unless y^power is below 1e-9, and would be lost beside the 1.

    Attributes
    ----------
    regressor_, function_ : the fitted model of z, and its mean.
    power_, scale_
    """

    def __init__(self, regressor: GPRegressor | None = None, *, power: float | None = None) -> None:
        self.regressor = regressor
        self.power = power

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = True
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """`sample_weight` counts repeats of a row."""
        regressor = GPRegressor() if self.regressor is None else self.regressor
        if not isinstance(regressor, GPRegressor) or getattr(regressor, "likelihood", None):
            raise TypeError(f"regressor must be a GPRegressor with no likelihood, or None, not {regressor!r}.")
        if self.power is not None and not (isinstance(self.power, Real) and 0 <= self.power < np.inf):
            raise ValueError(f"power must be 0 or more, since below 0 the mean of y is infinite, not {self.power!r}.")
        rows = len(read_points(X, regressor.kernel)[0])
        weights, targets = as_weights(sample_weight, rows), _as_positive(y, rows)
        with progress("Fitting"):
            scale, power = float(np.exp(np.average(np.log(targets), weights=weights))), self.power
            if power is None:
                power = _likeliest_power(regressor, X, targets / scale, weights)
            elif power * np.log10(scale) > -_MOST_DIGITS_LOST:
                scale = 1.0
            fitted = clone(regressor).fit(X, boxcox(targets / scale, power), sample_weight)
        forget_fit(self)
        remember_columns(self, fitted.schema_)
        self.regressor_, self.power_, self.scale_, self.target_names_ = fitted, float(power), scale, target_names(y)
        return self

    @property
    def function_(self) -> Expansion:
        require_fitted(self)
        return self.regressor_.function_

    def predict(self, X: Any, return_std: bool = False, *, latent: bool = False) -> Any:
        """The mean of a new y, and on request its sd. `latent` leaves out the noise, which lowers the mean too."""
        centre, spread = self._normal(X, latent)
        if self.power_:
            nodes, weights = roots_hermitenorm(_NODES)
            shares = weights / weights.sum()
            mean, variance, median = np.zeros(len(centre)), np.zeros(len(centre)), self._back(centre)
            for node, share in zip(nodes, shares, strict=True):
                excess = self._back(centre + node * spread) - median
                mean, variance = mean + share * excess, variance + share * excess**2
            mean, sd = median + mean, np.sqrt(np.maximum(variance - mean**2, 0.0))
        else:
            mean = self._back(centre + spread**2 / 2)
            sd = mean * np.sqrt(np.expm1(spread**2))
        return (mean, sd) if return_std else mean

    def predict_quantiles(self, X: Any, levels: Any, *, latent: bool = False) -> Array:
        """The quantiles of a new y, with a column for each level if there are several. 0.5 gives the median."""
        if not np.all(np.greater(levels, 0) & np.less(levels, 1)) or np.ndim(levels) > 1:
            raise ValueError(f"levels must lie between 0 and 1, such as [0.05, 0.5, 0.95], not {levels!r}.")
        centre, spread = self._normal(X, latent)
        return self._back(centre + np.multiply.outer(ndtri(levels), spread)).T

    def predict_interval(self, X: Any, level: float = 0.95, *, latent: bool = False) -> tuple[Array, Array]:
        """The lower and upper ends of the central interval."""
        require_level(level)
        lower, upper = self.predict_quantiles(X, [(1 - level) / 2, (1 + level) / 2], latent=latent).T
        return lower, upper

    def log_density(self, X: Any, y: Any) -> Array:
        """Of each y, under the prediction for its row."""
        centre, spread = self._normal(X, False)
        ratios = _as_positive(y, len(centre)) / self.scale_
        normal = -(((boxcox(ratios, self.power_) - centre) / spread) ** 2) / 2 - np.log(spread * np.sqrt(2 * np.pi))
        return normal + (self.power_ - 1) * np.log(ratios) - np.log(self.scale_)

    def sample(self, X: Any, n: int | None = None, random_state: Any = None, *, latent: bool = True) -> Array:
        """Joint draws in the units of y, as in `GPRegressor.sample`."""
        require_fitted(self)
        return self._back(self.regressor_.sample(X, n, random_state, latent=latent))

    def summary(self) -> str:
        """The transformation, and the summary of the model of z."""
        require_fitted(self)
        name = (self.target_names_ or ["y"])[0]
        ratio = name if self.scale_ == 1 else f"({name} / {self.scale_:.4g})"
        z = f"({ratio}^{self.power_:.3g} - 1) / {self.power_:.3g}" if self.power_ else f"log {ratio}"
        origin = "learned" if self.power is None else "fixed"
        return f"{self.regressor_.summary()}\nTarget          {z}, with the power {origin}"

    def _normal(self, X: Any, latent: bool) -> tuple[Array, Array]:
        require_fitted(self)
        return self.regressor_.predict(X, return_std=True, latent=latent)

    def _back(self, z: Array) -> Array:
        """What the Gaussian puts below the least possible z counts as y = 0."""
        if not self.power_:
            return self.scale_ * np.exp(z)
        return self.scale_ * np.where(self.power_ * z > -1, inv_boxcox(z, self.power_), 0.0)


def _as_positive(y: Any, rows: int) -> Array:
    targets = column_or_1d(as_targets(y, rows), warn=True)
    if (targets <= 0).any():
        row = int(np.argmax(targets <= 0))
        raise ValueError(
            f"y must be positive to take its logarithm or a power, but it is {targets[row]:g} at row {row}. Add a "
            "constant to it or, for counts, use GPRegressor(likelihood=Poisson())."
        )
    return targets


def _likeliest_power(regressor: GPRegressor, X: Any, y: Array, weights: Array) -> float:
    """The top of the profile likelihood, on a sample of the rows."""
    if len(y) > _ROWS_FOR_POWER:
        used = np.flatnonzero(weights)
        some = np.sort(np.random.default_rng(0).permutation(used)[:_ROWS_FOR_POWER])
        X, y, weights = _safe_indexing(X, some), y[some], weights[some]
    # With a geometric mean of 1, every power has a Jacobian of 1.
    y = y / np.exp(np.average(np.log(y), weights=weights))
    if np.ptp(y[weights > 0]) == 0:
        return 1.0

    def loss(power: float) -> float:
        return -clone(regressor).fit(X, boxcox(y, power), weights).log_marginal_likelihood_

    with quietly():  # the final fit gives those that apply
        best = minimize_scalar(loss, bounds=(0, _HIGHEST_POWER), options={"xatol": 0.03}).x
    return 0.0 if best < 0.03 else round(float(best), 2)
