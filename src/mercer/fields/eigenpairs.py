"""The leading solutions of ∫ k(x, y) φ(y) dy = λ φ(x), by Nyström's method on ever finer rules."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from mercer.domains import Box, Domain
from mercer.domains.base import Quadrature
from mercer.engine.memory import require_memory
from mercer.engine.progress import tick
from mercer.fields.choice import independent_parts
from mercer.fields.eigenfunctions import Eigenfunctions, Extension
from mercer.fields.panels import ORDER, Panels
from mercer.inputs import Array
from mercer.kernels import Kernel
from mercer.linalg.eigen import Nystrom, leading_eigenpairs, stable_signs
from mercer.solvers.inducing import Features, choose_centres
from mercer.solvers.products import accurate_product

MOST_TERMS = 1024
SMALLER_DOMAIN = "Use a domain of fewer: eigenfunctions can still be evaluated anywhere."
FLOOR = 1e-13
"""The share of the trace below which an eigenvalue is lost in rounding."""

_MOST_DENSE, _MOST_PANEL_NODES, _MOST_NODES = 1500, 3072, 16_384
# The relative change of the eigenvalues at which refinement stops. The error that is left is several times less.
_WHILE_CHEAP, _ENOUGH = 1e-8, 1e-2


@dataclass(frozen=True)
class Eigenpairs:
    values: Array
    functions: Eigenfunctions
    rule: Quadrature
    at_nodes: Array
    """The functions at the rule's points."""
    error: float = 0.0
    """The largest relative change of an eigenvalue at the last refinement."""

    def subset(self, which: Array | slice) -> "Eigenpairs":
        functions: Any = self.functions[which]
        return replace(self, values=self.values[which], functions=functions, at_nodes=self.at_nodes[:, which])


def eigenpairs(kernel: Kernel, domain: Domain, count: int) -> Eigenpairs:
    """For a bound kernel. There are fewer than `count` if the others are 0, to rounding."""
    first, *others = independent_parts(kernel)
    if not others and hasattr(first, "eigenpairs") and (own := first.eigenpairs(domain, count)):
        rule = domain.quadrature(max(16 * count, 4096))
        at_nodes = own[1](rule.points)
        return Eigenpairs(own[0], Eigenfunctions.of(own[1], domain.schema, at_nodes), rule, at_nodes)
    on_a_line = isinstance(domain, Box) and domain.schema.width == 1
    attempts = (_on_panels if on_a_line else _on_rules)(kernel, domain, count)
    best = next(attempts)
    for found in attempts:
        before, now = (np.pad(one.values, (0, count - len(one.values))) for one in (best, found))
        best = replace(found, error=float(np.max(np.abs(now - before) / (now + 1e-5 * now[0] + 1e-300))))
        if best.error <= (_WHILE_CHEAP if len(best.rule.points) < _MOST_DENSE else _ENOUGH):
            break
    return best


def _on_panels(kernel: Kernel, interval: Any, count: int) -> Iterator[Eigenpairs]:
    number = max(1 << (count // 5).bit_length(), 8)
    most = max(_MOST_PANEL_NODES // ORDER, 2 * number)
    while number <= most:
        tick(f"{ORDER * number:,} nodes")
        panels = Panels(float(interval.lower[0]), float(interval.upper[0]), number)
        rule = panels.quadrature()
        matrix = kernel.gram(rule.points).dense() + panels.corrections(kernel, rule.points)
        yield _extended(kernel, interval, rule, *_of_matrix((matrix + matrix.T) / 2, rule.weights, count), panels)
        number *= 2


def _on_rules(kernel: Kernel, domain: Domain, count: int) -> Iterator[Eigenpairs]:
    nodes = max(1024, 4 * count)
    while nodes <= _MOST_NODES:
        tick(f"{nodes:,} nodes")
        (points, weights), finer = domain.quadrature(nodes), domain.quadrature(min(16 * nodes, 4 * _MOST_NODES))
        fixed = len(finer.points) == len(points)
        rule = Quadrature(points[weights > 0], weights[weights > 0])
        values, at_nodes = _at_nodes(kernel, rule, count)
        found = _extended(kernel, domain, rule, values, at_nodes, None)
        if fixed:
            yield found
            return
        # The rule's error is mostly at the kink, and so it is about φ(x) times its error on a constant.
        missed = kernel.gram(rule.points, finer.points) @ finer.weights - kernel.gram(rule.points) @ rule.weights
        values = values + np.clip((rule.weights * missed) @ at_nodes**2, -values / 2, values / 2)
        yield replace(found, values=values).subset(np.argsort(-values, kind="stable"))
        nodes *= 4


def _at_nodes(kernel: Kernel, rule: Quadrature, count: int) -> tuple[Array, Array]:
    points, roots = rule.points, np.sqrt(rule.weights)[:, None]
    what, remedy = f"Finding {count:,} eigenpairs on {len(points):,} points", "Use fewer terms, or a coarser domain."
    if len(points) <= max(_MOST_DENSE, 8 * count):
        require_memory(32 * len(points) ** 2, what, remedy)
        return _of_matrix(kernel.gram(points).dense(), rule.weights, count)
    require_memory(8 * len(points) * (300 + 20 * count), what, remedy)
    start = Features(kernel, choose_centres(points, kernel, 2 * count + 100, 0.0, 0)[0])(points)
    start *= roots
    product, diagonal = accurate_product(kernel, points, SMALLER_DOMAIN), rule.weights * kernel.gram(points).diagonal()
    bound = Nystrom(start, lambda vectors: roots * (product @ (roots * vectors)), False, diagonal)
    bound.refine(count, 1e-9, roots, np.random.default_rng(0))
    values, axes = bound.axes(count)
    kept = values > 0
    return values[kept], bound.scores(axes[:, kept]) / np.sqrt(values[kept]) / roots


def _of_matrix(matrix: Array, weights: Array, count: int) -> tuple[Array, Array]:
    roots = np.sqrt(weights)[:, None]
    matrix *= roots * roots.T
    values, vectors = leading_eigenpairs(matrix, count, FLOOR * np.trace(matrix))
    return values[values > 0], vectors[:, values > 0] / roots


def _extended(
    kernel: Kernel, domain: Domain, rule: Quadrature, values: Array, at_nodes: Array, panels: Panels | None
) -> Eigenpairs:
    at_nodes = at_nodes * signs(at_nodes)
    weights, sizes = rule.weights[:, None] * at_nodes / values, np.full(len(values), rule.weights.sum() ** -0.5)
    extension = Extension(kernel, domain.schema, rule.points, weights, sizes, panels)
    return Eigenpairs(values, Eigenfunctions.of(extension, domain.schema, at_nodes), rule, at_nodes)


def signs(at_nodes: Array) -> Array:
    """Those that make each function's first large lobe positive."""
    large = 0.3 * np.abs(at_nodes).max(axis=0)
    return stable_signs(np.clip(at_nodes, -large, large))
