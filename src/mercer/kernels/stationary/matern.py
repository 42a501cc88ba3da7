"""The Matérn kernel, at any smoothness."""

from functools import lru_cache
from typing import Any, ClassVar

import numpy as np
from scipy.special import betaincinv, gammaln

from mercer.engine.formulas import Formula, Table
from mercer.engine.simd import exp, sqrt
from mercer.inputs import Array
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.radial import Radial, gaussian
from mercer.kernels.stationary.rbf import RBF


def exponential(r2: Any) -> tuple[Any, Any]:
    r = sqrt(r2)
    value = exp(-r)
    # The slope is infinite at 0, where pullbacks multiply it by 0.
    return value, value / (-2.0 * r - 1e-100)


def matern_three_halves(r2: Any) -> tuple[Any, Any]:
    s = sqrt(3.0 * r2)
    decay = exp(-s)
    return (1.0 + s) * decay, -1.5 * decay


def matern_five_halves(r2: Any) -> tuple[Any, Any]:
    s = sqrt(5.0 * r2)
    decay = exp(-s)
    return (1.0 + s + (5.0 / 3.0) * r2) * decay, (-5.0 / 6.0) * (1.0 + s) * decay


_CLOSED_FORMS = {0.5: exponential, 1.5: matern_three_halves, 2.5: matern_five_halves, np.inf: gaussian}


class Matern(Radial):
    """k(x, y) = variance · 2^(1−ν)/Γ(ν) · s^ν K_ν(s), with s = √(2ν) r (Rasmussen and Williams, 4.14).

    Draws have derivatives of every order below `nu`: 0.5 gives exp(−r), and infinity the RBF kernel. `nu=None`
    or `nu=Learn()` learns it. See `Radial` for the other parameters.
    """

    nu: Value = 1.5

    extremes: ClassVar = {"nu": np.inf}

    def first_guess(self, name: str, clues: Clues) -> Free:
        return Free(1.0, 0.1, 20.0) if name == "nu" else super().first_guess(name, clues)

    @property
    def formula(self) -> Formula | None:
        return _CLOSED_FORMS.get(self.nu)

    @property
    def markov_order(self) -> int | None:
        return {0.5: 1, 1.5: 2, 2.5: 3}.get(self.nu)

    @property
    def derivative_order(self) -> float:
        return np.ceil(self.nu) - 1

    def profile(self, r: Array) -> Array:
        return self.correlation(r**2)

    def correlation(self, r2: Array) -> Array:
        return self.formula(r2)[0] if self.formula else _tables(self.nu)[0](r2)

    def slope(self, r2: Array) -> Array:
        return _tables(self.nu)[1](r2)

    def sensitivity(self, name: str, r2: Array) -> Array:
        return _tables(self.nu)[2](r2)

    def frequency_density(self, sizes: Array, width: int) -> Array:
        """Student's t, with 2ν degrees of freedom."""
        if (nu := self.nu) == np.inf:
            return RBF().frequency_density(sizes, width)
        level = gammaln(nu + width / 2) - gammaln(nu) - width / 2 * np.log(2 * np.pi * nu)
        return np.exp(level - (nu + width / 2) * np.log1p(sizes**2 / (2 * nu)))

    def frequency_quantile(self, shares: Array, width: int) -> Array:
        if (nu := self.nu) == np.inf:
            return RBF().frequency_quantile(shares, width)
        return np.sqrt(2 * nu * betaincinv(width / 2, nu, shares) / betaincinv(nu, width / 2, 1 - shares))


@lru_cache(maxsize=16)
def _tables(nu: float) -> tuple[Table, Table, Table]:
    """The correlation and its derivatives in r² and log ν.

    It is the mean of exp(−r²/2g) over g ~ Gamma(ν, rate ν). The trapezoid rule in log g converges to rounding
    error, for all three at once, and unlike the Bessel function it overflows at no smoothness.
    """
    reach = 9 / np.sqrt(nu)
    log_g = np.arange(-reach - 40 / nu, np.log1p(reach + 45 / nu), 0.28 / np.sqrt(1 + nu / 2))
    log_density = nu * (log_g - np.expm1(log_g))
    weights = np.exp(log_density) / np.exp(log_density).sum()
    scores = log_density - weights @ log_density
    r2 = Table.points()
    felt = log_g > np.log(r2[0] / 100)
    rates, weights, scores = 0.5 * np.exp(-log_g[felt]), weights[felt], scores[felt]
    gaussians = np.exp(np.maximum(np.multiply.outer(r2, -rates), -300.0))
    value, slope, sensitivity = np.array([weights, -weights * rates, weights * scores]) @ gaussians.T
    return Table(value, 1.0), Table(slope, slope[0]), Table(sensitivity, 0.0)
