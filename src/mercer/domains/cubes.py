"""Quadrature for domains that are images of the unit cube: Gauss rules on cells, halved where they fall short."""

from abc import abstractmethod
from functools import cache

import numpy as np
from scipy.special import eval_legendre, roots_jacobi, roots_legendre

from mercer.domains.base import Domain, Quadrature, Rule, tensor_points
from mercer.engine.threads import spans
from mercer.inputs import Array, warn

# By dimension: Gauss nodes along a cell's side, cells along the cube's side at first, and the relative error sought.
_SETTINGS = {1: (10, 32, 1e-11), 2: (8, 4, 1e-8), 3: (6, 2, 1e-6)}
_MOST_EXTRA_NODES = 100_000
_NODES_AT_ONCE = 1 << 15


class Cube(Domain):
    """Past three dimensions, Sobol' points take over from Gauss rules, and nothing is adapted."""

    finest = 2.0**-44
    """The narrowest cell in which rounding leaves the nodes distinct."""

    @abstractmethod
    def place(self, unit: Array) -> tuple[Array, Array]:
        """The domain's points for points of the unit cube, and its measure per unit of the cube's at each."""

    def quadrature(self, nodes: int = 1024) -> Quadrature:
        width = self.schema.width
        if width not in _SETTINGS:
            unit = _sobol(width, nodes)
            points, density = self.place(unit)
            return Quadrature(points, density / len(unit))
        along = max(round(nodes ** (1 / width)), 1)
        cells = -(-along // 32)
        return self._on_cells(*_cells(np.linspace(0, 1, cells + 1), width), _gauss(along // cells))

    def adapted(self, integrand: Rule, edges: Array | None = None) -> Quadrature:
        """`edges`, between 0 and 1, are where the first cells meet along each axis."""
        width = self.schema.width
        if width not in _SETTINGS:
            return super().adapted(integrand)
        order, first, tolerance = _SETTINGS[width]
        edges = np.linspace(0, 1, first + 1) if edges is None else np.union1d(edges, np.linspace(0, 1, first + 1))
        corners, sides = _cells(edges, width)
        errors, sizes = self._errors(integrand, corners, sides, order)
        most, halves = len(corners) + _MOST_EXTRA_NODES // order**width, tensor_points([np.array([0, 0.5])] * width)
        while True:
            relative = errors / (sizes.sum(axis=0) + 1e-300)
            worst, divisible = np.abs(relative).max(axis=1), sides.min(axis=1) > self.finest
            split = np.flatnonzero(divisible & (worst > max(tolerance / len(worst), worst[divisible].max() / 100)))
            split = split[np.argsort(-worst[split])][: (most - len(corners)) // len(halves)]
            if worst.sum() <= tolerance or not len(split):
                break
            new_corners = (corners[split, None] + sides[split, None] * halves).reshape(-1, width)
            new_sides = np.repeat(sides[split] / 2, len(halves), axis=0)
            new = new_corners, new_sides, *self._errors(integrand, new_corners, new_sides, order)
            corners, sides, errors, sizes = (
                np.concatenate([np.delete(kept, split, axis=0), added])
                for kept, added in zip((corners, sides, errors, sizes), new, strict=True)
            )
        if worst[~divisible].sum() > 1e-3:
            where = self.place(corners[None, np.argmax(worst * ~divisible)])[0][0].round(9).tolist()
            raise ValueError(f"An integral over {self!r} is infinite, or too singular to compute, near {where}.")
        if (error := np.abs(relative.sum(axis=0)).max()) > 1e-2:
            warn(f"An integral over {self!r} is only good to about {error:.0%}. Split the domain into smaller ones.")
        return self._on_cells(corners, sides, _gauss(order))

    def maximum(self, f: Rule) -> float:
        """The best of many points, refined by searching ever smaller boxes around the highest few."""
        width = self.schema.width
        unit, around = _sobol(width, 1 << 13), 2 * _sobol(width, 16 * width) - 1
        best = unit[np.argsort(f(self.place(unit)[0]))[-8:]]
        for reach in 2 * len(unit) ** (-1 / width) * 0.7 ** np.arange(60):
            tried = np.clip(best[:, None] + reach * np.vstack([np.zeros(width), around]), 0, 1)
            values = f(self.place(tried.reshape(-1, width))[0]).reshape(len(best), -1)
            best = tried[np.arange(len(best)), values.argmax(axis=1)]
        return float(values.max())

    def _errors(self, integrand: Rule, corners: Array, sides: Array, order: int) -> tuple[Array, Array]:
        """By cell and by column of the integrand: the Gauss rule's error, and its integral of the absolute value.

        The yardstick is a Lobatto rule, whose nodes at a cell's ends see jumps that no Gauss node does.
        """
        errors, sizes = [], []
        for cells in spans(len(corners), _NODES_AT_ONCE // order**self.schema.width):
            corner, side = corners[cells], sides[cells]
            inset = np.minimum(self.finest / 8, side / 8)
            gauss = self._terms(integrand, corner, side, _gauss(order))
            lobatto = self._terms(integrand, corner + inset, side - 2 * inset, _lobatto(order + 1))
            errors.append(gauss.sum(axis=1) - lobatto.sum(axis=1) / np.prod(1 - 2 * inset / side, axis=1)[:, None])
            sizes.append(np.abs(gauss).sum(axis=1))
        return np.concatenate(errors), np.concatenate(sizes)

    def _terms(self, integrand: Rule, corners: Array, sides: Array, rule: Quadrature) -> Array:
        points, weights = self._on_cells(corners, sides, rule)
        values = integrand(points).reshape(len(points), -1)
        return (weights[:, None] * values).reshape(len(corners), -1, values.shape[1])

    def _on_cells(self, corners: Array, sides: Array, rule: Quadrature) -> Quadrature:
        width = self.schema.width
        nodes, weights = (tensor_points([part] * width) for part in rule)
        points, density = self.place((corners[:, None] + sides[:, None] * nodes).reshape(-1, width))
        return Quadrature(points, density * np.outer(sides.prod(axis=1), weights.prod(axis=1)).ravel())


def _cells(edges: Array, width: int) -> tuple[Array, Array]:
    return tensor_points([edges[:-1]] * width), tensor_points([np.diff(edges)] * width)


@cache
def _gauss(count: int) -> Quadrature:
    nodes, weights = roots_legendre(count)
    return Quadrature((nodes + 1) / 2, weights / 2)


@cache
def _lobatto(count: int) -> Quadrature:
    nodes = np.concatenate([[-1], roots_jacobi(count - 2, 1, 1)[0], [1]])
    return Quadrature((nodes + 1) / 2, 1 / (count * (count - 1) * eval_legendre(count - 1, nodes) ** 2))


def _sobol(width: int, count: int) -> Array:
    from scipy.stats import qmc  # which is slow to import

    return qmc.Sobol(width, seed=0).random_base2(int(count - 1).bit_length())
