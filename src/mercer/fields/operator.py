"""The covariance operator on L² of a domain."""

from collections.abc import Iterator, Sequence
from functools import cached_property
from numbers import Integral, Real
from typing import Any

import numpy as np

from mercer.domains import as_domain
from mercer.domains.base import Quadrature, Rule
from mercer.domains.cubes import Cube
from mercer.engine.progress import progress, tick
from mercer.engine.threads import own_threads
from mercer.fields.eigenfunctions import Eigenfunctions
from mercer.fields.eigenpairs import FLOOR, MOST_TERMS, SMALLER_DOMAIN, Eigenpairs, eigenpairs
from mercer.inputs import Array, warn
from mercer.kernels import Kernel
from mercer.solvers.products import accurate_product
from mercer.spaces.functions import Expansion
from mercer.spaces.lebesgue import Lp

_ACCEPTABLE = 0.03
_SETTLED = {1: 1e-5, 2: 2e-3}  # relative changes of ⟨Kf, f⟩ at which refinement stops, by dimension
_NODES = (1024, 4096, 16_384, 65_536)
_GAUSS_NODES = {1: 10, 2: 8, 3: 6}


class CovarianceOperator:
    """(K f)(x) = ∫ k(x, y) f(y) dy. Functions are any callables, as in `Lp`."""

    def __init__(self, kernel: Kernel, domain: Any) -> None:
        self.domain = as_domain(domain)
        self.space = Lp(self.domain)
        self.kernel = kernel.bind(self.domain.schema, self.domain.quadrature().points)

    def __repr__(self) -> str:
        return f"the covariance operator of {self.kernel} on {self.space!r}"

    def __call__(self, f: Any) -> Expansion:
        """K f, which lies in the kernel's RKHS."""
        points, weights, _ = self._settled([f])
        return Expansion(self.kernel, self.domain.schema, points, weights[:, 0])

    __matmul__ = __call__

    def gram(self, functions: Sequence[Any]) -> Array:
        """The matrix of ⟨K fᵢ, fⱼ⟩."""
        return self._settled(functions)[2]

    def trace(self) -> float:
        """∫ k(x, x) dx: the total variance, and the sum of all eigenvalues."""
        return self._trace

    @cached_property
    def _trace(self) -> float:
        return float(self.domain.integrate(lambda X: self.kernel.gram(X).diagonal()))

    def eigenpairs(self, count: int) -> tuple[Array, Eigenfunctions]:
        """The largest eigenvalues, and orthonormal eigenfunctions. There are fewer if the others are 0."""
        found = self.leading(count, None)
        return found.values, found.functions

    def leading(self, count: int | None, share: float | None) -> Eigenpairs:
        """So many eigenpairs, or the fewest that hold this share of the trace."""
        require_terms_or_share(count, share)
        if count and count > MOST_TERMS:
            raise ValueError(f"An expansion may have {MOST_TERMS:,} terms, not {count:,}. Draws need none: use sample.")
        with progress("Finding eigenpairs"), own_threads():
            found = eigenpairs(self.kernel, self.domain, count) if count else self._holding(share or 1.0)
        if not len(found.values):
            raise ValueError(f"{self.kernel} is 0 throughout {self.domain!r}, and has no eigenpairs there.")
        if found.error > _ACCEPTABLE:
            warn(
                f"The eigenvalues may be off by {found.error:.0%}, as {self.domain!r} is large against the length "
                "scale. Use a fine Grid as the domain."
            )
        return found

    def _holding(self, share: float) -> Eigenpairs:
        for count in (16, 64, 256, MOST_TERMS):
            found = eigenpairs(self.kernel, self.domain, count)
            needed = terms_for(found.values, share * self._trace)
            if needed <= len(found.values) or len(found.values) < count:
                return found.subset(slice(needed))
            if found.values.sum() + (MOST_TERMS - count) * found.values[-1] < share * self._trace:
                break
        raise ValueError(
            f"A share of {share:g} of the variance needs more than {MOST_TERMS:,} terms: the first {count:,} hold "
            f"{found.values.sum() / self._trace:.4g}. Ask for less, or for a number of terms."
        )

    def cameron_martin_norm(self, f: Any) -> float:
        """‖K^(−1/2) f‖ = √Σ ⟨f, φⱼ⟩² / λⱼ, which is the norm in the RKHS, or infinity if f is not in it.

        The series is summed until it settles. Where it is slow, its tail is extrapolated from the last octaves.
        """
        rule = self.space.rule(f)
        with progress("Summing over eigenpairs"), own_threads():
            for count in (32, 256) if self.domain.schema.width == 1 else (64, 256):
                found = eigenpairs(self.kernel, self.domain, count)
                terms, left = projection(found, rule)
                if len(terms) < count:  # any other eigenvalues are below the floor
                    return float(np.sqrt(terms.sum())) if left <= 10 * FLOOR * self._trace * terms.sum() else np.inf
                earlier, last = terms[count // 4 : count // 2].sum(), terms[count // 2 :].sum()
                if last + left / found.values[-1] <= 1e-6 * terms.sum():
                    return float(np.sqrt(terms.sum()))
        if last < 0.9 * earlier:
            return float(np.sqrt(terms.sum() + last**2 / (earlier - last)))
        warn(
            f"The norm is {np.sqrt(terms.sum()):.4g} after {count} terms, and still growing, so it is taken to be "
            "infinite. The function is too rough for this kernel, or has finer detail than so many terms resolve."
        )
        return np.inf

    def _settled(self, functions: Sequence[Any]) -> tuple[Array, Array, Array]:
        """Nodes, the functions there times their weights, and ⟨K fᵢ, fⱼ⟩."""
        rules, before = [self.space.rule(f) for f in functions], None

        def values(X: Array) -> Array:
            return np.column_stack([rule(X) for rule in rules])

        with progress("Integrating"), own_threads():
            for points, weights in self._rules(values):
                tick()
                weighted = weights[:, None] * values(points)
                felt = weighted.any(axis=1) | (not weighted.any())
                points, weighted = points[felt], weighted[felt]
                gram = weighted.T @ (accurate_product(self.kernel, points, SMALLER_DOMAIN) @ weighted)
                squared_norms = np.sum(weighted**2 / weights[felt, None].clip(1e-300), axis=0)
                sizes = gram.diagonal() + 1e-9 * self._trace * squared_norms
                change = 0.0 if before is None else np.max(np.abs(gram - before).diagonal() / (sizes + 1e-300))
                if before is not None and change <= _SETTLED.get(points.shape[1], 1e-2):
                    break
                before = gram
        if change > _ACCEPTABLE:
            warn(f"Integrals of the kernel over {self.domain!r} may be off by {change:.0%}. Use a fine Grid instead.")
        return points, weighted, (gram + gram.T) / 2

    def _rules(self, integrand: Rule) -> Iterator[Quadrature]:
        """Ever finer, for the kernel's sake, and each adapted to any jumps in the functions."""
        width = self.domain.schema.width
        if len(self.domain.quadrature(_NODES[0]).points) == len(self.domain.quadrature(_NODES[1]).points):
            yield self.domain.quadrature()
            return
        for nodes in _NODES:
            if isinstance(self.domain, Cube) and width in _GAUSS_NODES:
                cells = 1 << round(np.log2(nodes ** (1 / width) / _GAUSS_NODES[width]))
                yield self.domain.adapted(integrand, np.linspace(0, 1, cells + 1))
            else:
                yield self.domain.quadrature(nodes)


def projection(pairs: Eigenpairs, f: Rule) -> tuple[Array, float]:
    """The terms ⟨f, φⱼ⟩² / λⱼ, and the squared distance from f to the span of the φⱼ."""
    points, weights = pairs.rule
    values = f(points)
    coordinates = (weights * values) @ pairs.at_nodes
    return coordinates**2 / pairs.values, float(weights @ (values - pairs.at_nodes @ coordinates) ** 2)


def terms_for(eigenvalues: Array, variance: float) -> int:
    """How many hold this much variance. That is one more than there are, if all fall short."""
    return int(np.searchsorted(np.cumsum(eigenvalues), variance * (1 - 1e-10))) + 1


def require_terms_or_share(count: Any, share: Any) -> None:
    if (count is None) == (share is None):
        raise ValueError("Give either n_terms, or a share of the variance such as share=0.95.")
    if count is not None and (not isinstance(count, Integral) or count < 1):
        raise ValueError(
            f"n_terms must be a positive whole number, not {count!r}. For a part of the variance, use share=."
        )
    if share is not None and (not isinstance(share, Real) or not 0 < float(share) <= 1):
        raise ValueError(f"share must lie between 0 and 1, not {share!r}.")
