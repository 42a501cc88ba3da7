"""From an approximate factor to the exact weights, by conjugate gradients on the quickest product that will do."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import count

import numpy as np

from mercer.engine.backend import reach
from mercer.engine.gram import Gram
from mercer.engine.pairs import as_precision, take
from mercer.engine.progress import tick
from mercer.engine.symmetric import kept_share
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.linalg.krylov import conjugate_gradients
from mercer.linalg.products import inner_products
from mercer.solvers.base import Factor
from mercer.solvers.products import (
    FEW_SITES,
    MOST_DIRECT_SITES,
    Expansion,
    Multiplier,
    Product,
    deflated_product,
    direct_product,
    fast_products,
)
from mercer.solvers.trend_fit import TrendFit
from mercer.solvers.vecchia import MOST_RANK, LowRank

_PROBES = 256
# Root mean square errors at the sites, in predictive sds: of a product, and of the solution by the cost of a step.
_PRODUCT_ERROR = 1e-3
_FEW_SITES_ERROR, _FAST_ERROR, _DIRECT_ERROR = 1e-9, 2e-4, 4e-4
_WORST_ERROR = 5e-3
_MENDABLE_ERROR = 0.2  # of a product, if residuals come from a precise one
_TRIAL_STEPS, _PROMISING, _PROMISING_ENERGY = 20, 0.25, 1e-4  # after which a preconditioner is kept
_PATIENCE, _MOST_ITERATIONS, _MOST_PAIRS = 50, 400, 3e11


class Sums:
    """The sums Σⱼ k(x, xⱼ) vⱼ over the sites, by fast products that are checked against direct sums at some probes."""

    def __init__(self, kernel: Kernel, X: Array, sds: Array, seed: int) -> None:
        """`sds` holds each target's typical predictive sd."""
        self._kernel, self._X, self.sds = kernel, X, sds
        self.probes = np.random.default_rng(seed).choice(len(X), min(_PROBES, len(X)), replace=False)
        self._products = fast_products(kernel, X)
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

    def single_error(self, weights: Array) -> float:
        """What rounding the kernel to single precision would do to the sums."""
        points = as_precision(self._kernel.embed(self._X), np.float32)
        rounded = Gram(self._kernel, take(points, self.probes), points, compiled=True)  # as the products will be
        return self.size(rounded @ weights - self.at_probes(weights))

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


class _Preconditioner:
    """Solves with a factor, less the trend, and so keeps the weights in the null space of Fᵀ."""

    def __init__(self, factor: Factor, fit: TrendFit) -> None:
        self._factor, self._trend = factor, np.ascontiguousarray(factor.sites.trend)
        self._projector = factor.solve(self._trend @ fit.root) @ fit.root.T if self._trend.size else self._trend

    def trend_of(self, residual: Array) -> Array:
        return inner_products(self._projector, residual)

    def without_trend(self, residual: Array) -> Array:
        return residual - self._trend @ self.trend_of(residual) if self._trend.size else residual

    def __call__(self, residual: Array) -> Array:
        return self._factor.solve(self.without_trend(residual))


@dataclass(frozen=True)
class _Route:
    product: Multiplier
    tolerance: float
    limit: int = _MOST_ITERATIONS
    precise: Multiplier | None = None
    """For residuals, which restore what single precision loses unless that is nearly everything."""


class Refinement:
    """Solves C α + F β = y with Fᵀα = 0."""

    def __init__(self, factor: Factor, fit: TrendFit, sums: Sums, seed: int) -> None:
        self._factor, self._fit, self._sums, self._sites, self._seed = factor, fit, sums, factor.sites, seed
        self._noise = self._sites.noise(factor.noise)[:, None]
        self._right = self._sites.columns @ fit.residuals
        self._own = _Preconditioner(factor, fit)
        self._last: tuple[_Route, _Preconditioner] | None = None

    @cached_property
    def start(self) -> Refined:
        """The factor's own answer."""
        return self._judged(self._own(self._right), np.zeros(self._fit.coefficients.shape))

    def run(self) -> Refined:
        best = self.start
        for route in self._routes():
            if best.error <= route.tolerance:
                break
            self._last = None  # whose tiles make way for the next route's
            image = route.product @ best.weights
            slip = self._sums.size(image[self._sums.probes] - self._sums.at_probes(best.weights))
            if slip > (_MENDABLE_ERROR if route.precise else _PRODUCT_ERROR):
                continue
            tick(f"solving for the exact mean by {route.product.name}")
            best, settled = self._follow(route, best, image, route.precise if slip > _PRODUCT_ERROR else None)
            if settled:
                break
        return best

    def quadratic_form(self, vectors: Array, accuracy: float) -> float | None:
        """Σ vᵀ C⁻¹ v over columns, less the trend's part, to a relative accuracy, by the route that `run` took."""
        if self._last is None:
            return None
        route, precondition = self._last
        right = precondition.without_trend(vectors)
        goal = accuracy * np.sum(right * precondition(right), axis=0)
        multiply = partial(self._multiply, route.product, precondition)
        found = conjugate_gradients(multiply, precondition, right, lambda _, energy: energy <= goal, route.limit)
        # In this form, errors in the solution count squared.
        image = self._multiply(route.precise or route.product, precondition, found.solution)
        return float(np.sum(found.solution * (2 * right - image))) if found.converged else None

    def _routes(self) -> Iterator[_Route]:
        kernel, X = self._factor.kernel, self._sites.X
        if len(X) <= FEW_SITES:
            yield _Route(direct_product(kernel, X, np.float64, True), _FEW_SITES_ERROR)
            return
        if self.start.error <= _FAST_ERROR:
            return
        for product in self._sums.fast():
            yield _Route(product, _FAST_ERROR)
        if (size := len(X) / reach(kernel)) <= MOST_DIRECT_SITES:
            limit = min(int(2 * _MOST_PAIRS / size**2), _MOST_ITERATIONS)
            precise = direct_product(kernel, X, np.float64, False)
            yield _Route(self._in_single_precision(), _DIRECT_ERROR, limit, precise)
            yield _Route(direct_product(kernel, X, np.float64, True), _DIRECT_ERROR, limit)

    def _in_single_precision(self) -> Multiplier:
        """Deflating costs a pass in double precision, which is soon repaid if the tiles are kept."""
        kernel, X = self._factor.kernel, self._sites.X
        bearable = _PRODUCT_ERROR if kept_share(len(X), np.float32) > 0.8 else _MENDABLE_ERROR
        if self._sums.single_error(self.start.weights) <= bearable:
            return direct_product(kernel, X, np.float32, True)
        return deflated_product(kernel, X, self._seed)

    def _preconditioners(self, route: _Route) -> Iterator[tuple[_Preconditioner, float]]:
        """Each with the steps that it gets to prove itself, where steps are dear.

        Under a smooth kernel neighbours predict well but precondition badly, and a high rank alone does the opposite.
        """
        if route.tolerance == _DIRECT_ERROR and route.limit > 4 * _TRIAL_STEPS:
            yield self._own, _TRIAL_STEPS
            kernel, noise = self._factor.kernel, self._factor.noise
            solver = LowRank(min(MOST_RANK, len(self._sites) // 10))
            spare = solver.plan(self._sites, kernel, noise, self._seed)(kernel, noise)
            yield _Preconditioner(spare, TrendFit.of(spare)), 2 * _TRIAL_STEPS
        yield self._own, np.inf

    def _follow(self, route: _Route, best: Refined, image: Array, precise: Multiplier | None) -> tuple[Refined, bool]:
        """The best answer on this route, and whether no other route could do better. Residuals come from the
        route's `precise` product if that is given here, or once the weights have grown to need it."""
        weights, steps, choices = best.weights, 0, self._preconditioners(route)
        precondition, trial = next(choices)
        for _ in range(6 if route.precise else 3):
            result = conjugate_gradients(
                partial(self._multiply, route.product, precondition),
                precondition,
                precondition.without_trend(self._residual(weights, image)),
                partial(self._done, route.tolerance, steps + trial, count(steps)),
                route.limit - steps,
            )
            weights, steps = weights + result.solution, steps + result.iterations
            self._last = route, precondition
            reached, image = self._sums.size(result.residual), (precise or route.product) @ weights
            found = self._judged(weights, precondition.trend_of(self._residual(weights, image)), route.product.name)
            gaining = found.error < best.error / 3
            best = replace(found, iterations=steps) if found.error < best.error or not best.method else best
            if result.iterations == trial and reached > _PROMISING:
                precondition, trial = next(choices)
            elif found.error <= 2 * _PRODUCT_ERROR + 1.5 * reached or steps >= route.limit:
                return best, True
            elif route.precise and not precise:
                precise = route.precise
                image = precise @ weights
            elif not (precise and gaining):
                break
        return best, False

    def _multiply(self, product: Multiplier, precondition: _Preconditioner, vectors: Array) -> Array:
        """Less its trend, which would otherwise stay in the residual and swamp the last digits of the rest."""
        tick()
        return precondition.without_trend(product @ vectors + self._noise * vectors)

    def _residual(self, weights: Array, image: Array) -> Array:
        return self._right - self._noise * weights - image

    def _done(self, tolerance: float, trial_end: float, steps: Iterator[int], residual: Array, energy: Array) -> Array:
        """A residual must be small both at the sites and in the norm that weighs what gaps will amplify."""
        step = next(steps)
        # The residual at the sites leaps about under a large smooth part, while the energy falls steadily.
        slow = (energy > _PROMISING_ENERGY * self._fit.squares).any()
        if step == trial_end and slow and self._sums.size(residual) > _PROMISING:
            return np.ones(len(energy), bool)
        if tolerance >= _FAST_ERROR:  # the longer it takes, the less the last digit is worth
            tolerance = min(tolerance * max(step / _PATIENCE, 1.0) ** 2, _WORST_ERROR)
        at_sites = np.mean(residual**2, axis=0) <= (tolerance * self._sums.sds) ** 2
        return at_sites & (energy <= tolerance**2 * self._fit.squares)

    def _judged(self, weights: Array, change: Array, method: str = "") -> Refined:
        probes = self._sums.probes
        fitted = self._sums.at_probes(weights) + self._noise[probes] * weights[probes]
        error = self._sums.size(self._right[probes] - fitted - self._sites.trend[probes] @ change)
        return Refined(weights, self._fit.coefficients + change, error, method)
