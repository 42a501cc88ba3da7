"""From an approximate factor to the exact weights, by conjugate gradients on the quickest product that will do."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache, cached_property, partial
from itertools import count

import numpy as np

from mercer.engine.progress import tick
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.linalg.krylov import conjugate_gradients
from mercer.linalg.products import inner_products
from mercer.solvers.base import Factor
from mercer.solvers.products import FEW_SITES, MOST_DIRECT_SITES, Expansion, Product, direct_product, fast_products
from mercer.solvers.trend_fit import TrendFit

_PROBES = 256
# Root mean square errors at the sites, in predictive sds: of a product, and of the solution by the cost of a step.
_PRODUCT_ERROR = 1e-3
_FEW_SITES_ERROR, _FAST_ERROR, _DIRECT_ERROR = 1e-9, 2e-4, 1e-3
_WORST_ERROR = 5e-3
_PATIENCE, _MOST_ITERATIONS, _MOST_PAIRS = 50, 400, 3e11


class Sums:
    """The sums Σⱼ k(x, xⱼ) vⱼ over the sites, by fast products that are checked against direct sums at some probes."""

    def __init__(self, kernel: Kernel, X: Array, sds: Array, seed: int) -> None:
        """`sds` holds each target's typical predictive sd."""
        self._kernel, self._X, self.sds = kernel, X, sds
        self.probes = np.random.default_rng(seed).choice(len(X), min(_PROBES, len(X)), replace=False)
        self._products = fast_products(kernel, X, negligible=0.0)
        self._built: list[Product] = []

    def fast(self) -> Iterator[Product]:
        for at in count():
            if at == len(self._built):
                if (product := next(self._products, None)) is None:
                    return
                self._built.append(product)
            yield self._built[at]

    def direct(self, weights: Array, X: Array) -> Array:
        return self._kernel.gram(X, self._X) @ weights

    def at_probes(self, weights: Array) -> Array:
        return self.direct(weights, self._X[self.probes])

    def size(self, errors: Array) -> float:
        return float(np.max(np.sqrt(np.mean(errors**2, axis=0)) / self.sds))

    def expansion(self, weights: Array) -> Expansion:
        """The quickest accurate route to the sums at any points."""
        products, exact = self.fast(), cache(partial(self.at_probes, weights))

        def following() -> Expansion:
            for product in products:
                rest = cache(following)
                expansion = product.expansion(weights, lambda X, rest=rest: rest()(X))  # type: ignore[misc]
                if self.size(expansion(self._X[self.probes]) - exact()) <= 2 * _PRODUCT_ERROR:
                    return expansion
            return partial(self.direct, weights)

        return following()


@dataclass(frozen=True)
class Refined:
    weights: Array
    coefficients: Array
    error: float
    """The residual at the probes, in predictive sds."""
    method: str = ""
    iterations: int = 0


class Refinement:
    """Solves C α + F β = y with Fᵀα = 0. The preconditioner keeps α in that null space, so one run gives both."""

    def __init__(self, factor: Factor, fit: TrendFit, sums: Sums) -> None:
        self._factor, self._fit, self._sums, self._sites = factor, fit, sums, factor.sites
        self._noise = self._sites.noise(factor.noise)[:, None]
        self._right = self._sites.columns @ fit.residuals
        self._trend = np.ascontiguousarray(self._sites.trend)
        self._projector = factor.solve(self._trend @ fit.root) @ fit.root.T if self._trend.size else self._trend

    @cached_property
    def start(self) -> Refined:
        """The factor's own answer."""
        weights = self._precondition(self._right)
        return self._judged(weights, np.zeros(self._fit.coefficients.shape))

    def run(self) -> Refined:
        best = self.start
        for product, precise, tolerance, limit in self._routes():
            if best.error <= tolerance:
                break
            weights, iterations = best.weights, 0
            image = product @ weights
            slip = self._sums.size(image[self._sums.probes] - self._sums.at_probes(weights))
            rough = slip > _PRODUCT_ERROR
            # Residuals in double precision restore what single precision loses, unless that is nearly everything.
            if rough and (precise is None or slip > 0.2):
                continue
            tick(f"solving for the exact mean by {product.name}")
            multiply = partial(self._multiply, product)
            for _ in range(4 if rough else 1):
                right = self._without_trend(self._residual(weights, precise @ weights if rough else image))
                done = partial(self._done, tolerance, count(iterations))
                result = conjugate_gradients(multiply, self._precondition, right, done, limit - iterations)
                weights, iterations = weights + result.solution, iterations + result.iterations
                found = self._judged(weights, self._trend_change(product, weights), product.name, iterations)
                best = found if found.error < best.error or not best.method else best
                if found.error <= 2 * _PRODUCT_ERROR + 1.5 * self._sums.size(result.residual) or iterations >= limit:
                    return best
        return best

    def _routes(self) -> Iterator[tuple[Product, Product | None, float, int]]:
        """Products, each with a more precise one for residuals, the error to aim for, and the iterations allowed."""
        kernel, X = self._factor.kernel, self._sites.X
        if len(X) <= FEW_SITES:
            yield direct_product(kernel, X, np.float64, True), None, _FEW_SITES_ERROR, _MOST_ITERATIONS
            return
        if self.start.error <= _FAST_ERROR:
            return
        for product in self._sums.fast():
            yield product, None, _FAST_ERROR, _MOST_ITERATIONS
        if len(X) <= MOST_DIRECT_SITES:
            limit = min(int(2 * _MOST_PAIRS / len(X) ** 2), _MOST_ITERATIONS)
            precise = direct_product(kernel, X, np.float64, False)
            yield direct_product(kernel, X, np.float32, True), precise, _DIRECT_ERROR, limit
            yield direct_product(kernel, X, np.float64, True), None, _DIRECT_ERROR, limit

    def _multiply(self, product: Product, vectors: Array) -> Array:
        """Less its trend, which would otherwise stay in the residual and swamp the last digits of the rest."""
        tick()
        return self._without_trend(product @ vectors + self._noise * vectors)

    def _residual(self, weights: Array, image: Array) -> Array:
        return self._right - self._noise * weights - image

    def _trend_change(self, product: Product, weights: Array) -> Array:
        return self._trend_of(self._residual(weights, product @ weights if self._trend.size else self._right))

    def _trend_of(self, residual: Array) -> Array:
        return inner_products(self._projector, residual)

    def _without_trend(self, residual: Array) -> Array:
        return residual - self._trend @ self._trend_of(residual) if self._trend.size else residual

    def _precondition(self, residual: Array) -> Array:
        return self._factor.solve(self._without_trend(residual))

    def _done(self, tolerance: float, steps: Iterator[int], residual: Array, energy: Array) -> Array:
        """A residual must be small both at the sites and in the norm that weighs what gaps will amplify."""
        if tolerance >= _FAST_ERROR:  # the longer it takes, the less the last digit is worth
            tolerance = min(tolerance * max(next(steps) / _PATIENCE, 1.0) ** 2, _WORST_ERROR)
        at_sites = np.mean(residual**2, axis=0) <= (tolerance * self._sums.sds) ** 2
        return at_sites & (energy <= tolerance**2 * self._fit.squares)

    def _judged(self, weights: Array, change: Array, method: str = "", iterations: int = 0) -> Refined:
        probes = self._sums.probes
        fitted = self._sums.at_probes(weights) + (self._noise[probes] * weights[probes]) + self._trend[probes] @ change
        error = self._sums.size(self._right[probes] - fitted)
        return Refined(weights, self._fit.coefficients + change, error, method, iterations)
