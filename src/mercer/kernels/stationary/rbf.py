"""The Gaussian kernel, and the rational quadratic, which is a mixture of them."""

from functools import reduce

import numpy as np
from scipy.special import erf, gammainc, gammaincinv

from mercer.engine.formulas import Formula
from mercer.inputs import Array
from mercer.kernels.parameters import Clues, Free, Value
from mercer.kernels.radial import Radial, gaussian
from mercer.kernels.transforms import gamma_rule, inverted


class RBF(Radial):
    """k(x, y) = variance · exp(−r²/2): infinitely smooth. See `Radial` for the parameters."""

    derivative_order = np.inf

    @property
    def formula(self) -> Formula:
        return gaussian

    def frequency_density(self, sizes: Array, width: int) -> Array:
        return np.exp(-(sizes**2 + width * np.log(2 * np.pi)) / 2)

    def frequency_quantile(self, shares: Array, width: int) -> Array:
        return np.sqrt(2 * gammaincinv(width / 2, shares))

    def box_integrals(self, X: Array, lower: Array, upper: Array) -> Array | None:
        """∫ k(x, ·) between two corners, for each point x. There is no closed form if the kernel is rotated."""
        if np.ndim(self.lengthscale) == 2:
            return None
        points, (start, end) = self.embed(X), self.embed(np.array([lower, upper]))
        shares = (erf((end - points) / np.sqrt(2)) - erf((start - points) / np.sqrt(2))) / 2
        other_sides = np.delete(upper - lower, self.positions).prod()
        return self.variance * other_sides * np.prod(np.sqrt(2 * np.pi) * self.lengthscale * shares, axis=1)


class RationalQuadratic(Radial):
    """k(x, y) = variance · (1 + r²/(2 alpha))^−alpha: a mixture of RBF kernels of many length scales."""

    alpha: Value = None

    portable = True
    derivative_order = np.inf

    def profile(self, r: Array) -> Array:
        return self.correlation(r**2)

    def correlation(self, r2: Array) -> Array:
        return np.exp(-self.alpha * np.log1p(r2 * (0.5 / self.alpha)))

    def slope(self, r2: Array) -> Array:
        return -self.correlation(r2) / (2 + r2 / self.alpha)

    def sensitivity(self, name: str, r2: Array) -> Array:
        ratio = r2 / (2 * self.alpha)
        return self.alpha * self.correlation(r2) * (ratio / (1 + ratio) - np.log1p(ratio))

    def first_guess(self, name: str, clues: Clues) -> Free:
        return Free(1.0, 1e-5, 1e5) if name == "alpha" else super().first_guess(name, clues)

    def frequency_density(self, sizes: Array, width: int) -> Array:
        variances, weights = gamma_rule(self.alpha, width / 2)  # frequencies are normal, of a gamma variance
        logs = np.log(weights) - width / 2 * np.log(2 * np.pi * variances)
        return reduce(np.add, (np.exp(log - sizes**2 / (2 * g)) for log, g in zip(logs, variances, strict=True)))

    def frequency_quantile(self, shares: Array, width: int) -> Array:
        variances, weights = gamma_rule(self.alpha)
        return inverted(lambda at: 1 - (1 - gammainc(width / 2, np.outer(at**2, 0.5 / variances))) @ weights, shares)
