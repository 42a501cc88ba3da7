"""The spaces Lᵖ of a domain."""

from collections.abc import Sequence
from numbers import Real
from typing import Any

import numpy as np

from mercer.domains import Domain, as_domain
from mercer.domains.base import Rule
from mercer.inputs import Array
from mercer.spaces.base import Space
from mercer.spaces.functionals import Functional
from mercer.spaces.functions import Function, as_function, sum_of_rules

_MOST_PLAIN_POWER = 8  # past which a function is measured against its largest value, to keep its power in range


class Lp(Space):
    """Functions with ‖f‖ = (∫ |f|ᵖ w)^(1/p), or the largest |f| for p = ∞. Only p = 2 has an inner product.

    Its members are any callables, real or complex, of a (points, columns) array, or of a flat one on a line.

    Parameters
    ----------
    domain : a domain, a frozen SciPy distribution, or samples.
    weight : a function w ≥ 0, by default 1.
    """

    def __init__(self, domain: Any, p: Any = 2, *, weight: Any = None) -> None:
        if not isinstance(p, Real) or not 1 <= float(p) <= np.inf:
            raise ValueError(f"p must lie between 1 and infinity, not {p!r}: below 1 the triangle inequality fails.")
        self.domain, self.p, self.weight = as_domain(domain), float(p), weight

    def __repr__(self) -> str:
        return f"Lp({self.domain!r}, {self.p:g}{'' if self.weight is None else ', weighted'})"

    def rule(self, f: Any) -> Rule:
        """A member's values at the domain's points."""
        function = as_function(f, self.domain.schema, repr(self))

        def values(X: Array) -> Array:
            if (out := function.at(X)).size != len(X):
                raise ValueError(f"{self!r} takes one function at a time, not {out.shape[1]}. Pick one: f[0].")
            return out.reshape(len(X))

        return values

    def combine(self, scales: Any, vectors: Sequence[Any]) -> Function:
        return Function(sum_of_rules(scales, [self.rule(f) for f in vectors]), self.domain.schema)

    def norm(self, f: Any) -> float:
        return self._norm(self.rule(f), 0.0)

    def distance(self, f: Any, g: Any) -> float:
        return self._norm(self.combine([1.0, -1.0], [f, g]).at, 1e-8 * self._rough_size(self.rule(f)))

    def _norm(self, rule: Rule, floor: float) -> float:
        """Detail far below `floor` is rounding error, which no quadrature should chase."""
        if self.p > _MOST_PLAIN_POWER:
            size, floor = self.domain.maximum(lambda X: np.abs(rule(X)) * (self._weights(X) > 0)), 0.0
        else:
            size = max(self._rough_size(rule), floor) or 1.0
        if self.p == np.inf or not size:
            return size

        def power(X: Array, least: float = 0.0) -> Array:
            return ((np.abs(rule(X)) + least) / size) ** self.p * self._weights(X)

        points, weights = self.domain.adapted(lambda X: power(X, floor))
        return float(size * (weights @ power(points)) ** (1 / self.p))

    def _rough_size(self, rule: Rule) -> float:
        points, weights = self.domain.quadrature()
        return float(np.average(np.abs(rule(points)), weights=weights))

    def images(self, vectors: Sequence[Any]) -> Array:
        if self.p != 2:
            raise ValueError(
                f"{self!r} has norms and distances but no inner product, since the parallelogram law fails in it. "
                "Use p=2 for inner products, angles and projections."
            )
        rules = [self.rule(f) for f in vectors]

        def integrand(X: Array) -> Array:
            values = np.column_stack([rule(X) for rule in rules])  # whose changes of sign the squares would hide
            return np.hstack([values, np.abs(values) ** 2]) * self._weights(X)[:, None]

        points, weights = self.domain.adapted(integrand)
        return np.sqrt(weights * self._weights(points))[:, None] * np.column_stack([rule(points) for rule in rules])

    def representer(self, functional: Functional) -> Function:
        """The function r with L(f) = ∫ f r w for every f."""
        scales, regions = zip(*functional.regions(repr(self)), strict=True)
        total = sum_of_rules(scales, [self._relative_density(region) for region in regions])
        return Function(lambda X: _ratio(total(X), self._weights(X)), self.domain.schema)

    def _relative_density(self, region: Domain) -> Rule:
        if region is self.domain:
            return lambda X: np.ones(len(X))
        own = as_function(Function(region.density, region.schema), self.domain.schema, repr(self)).at
        nodes = region.quadrature().points
        covered = as_function(Function(self.domain.density, self.domain.schema), region.schema, repr(region)).at
        if not covered(nodes).all():
            raise ValueError(
                f"The integral over {region!r} is unbounded in {self!r}, as it reaches outside that domain."
            )
        return lambda X: _ratio(own(X), self.domain.density(X))

    def _weights(self, X: Array) -> Array:
        weights = self.rule(1.0 if self.weight is None else self.weight)(X)
        if np.iscomplexobj(weights) or (weights < 0).any():
            raise ValueError(f"The weight of {self!r} must be real and nowhere negative.")
        return weights


def _ratio(above: Array, below: Array) -> Array:
    return np.divide(above, below, out=np.zeros(len(above)), where=below > 0)
