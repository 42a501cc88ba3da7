"""Probability distributions as domains, so that integrals are expectations."""

from typing import Any

import numpy as np
from scipy.special import ndtr, ndtri

from mercer.domains.base import Domain, Quadrature, Rule
from mercer.domains.cubes import Cube
from mercer.domains.discrete import Samples
from mercer.inputs import Array, Schema

_REACH = {1: 12.0, 2: 8.0, 3: 6.5}  # in standard deviations of a normal, by dimension


class Distribution(Cube):
    """Frozen continuous SciPy distributions, one for each independent column, or one multivariate normal.

    Each column is a function of a standard normal variable, in which the rules are laid out: tails then cost few
    nodes, whatever their weight.
    """

    measure = 1.0

    def __init__(self, *columns: Any) -> None:
        self.columns = columns
        self._joint = len(columns) == 1 and hasattr(columns[0], "cov_object")
        if not self._joint and not (columns and all(hasattr(one, "pdf") and hasattr(one, "isf") for one in columns)):
            raise TypeError(
                "Distribution needs frozen continuous SciPy distributions, such as scipy.stats.norm(0, 1), or one "
                "multivariate normal. For anything else, pass draws or weighted points to Samples."
            )
        self.schema = Schema.numeric(columns[0].dim if self._joint else len(columns))

    def __repr__(self) -> str:
        names = (getattr(getattr(one, "dist", one), "name", "multivariate_normal") for one in self.columns)
        return f"Distribution({', '.join(names)})"

    def quadrature(self, nodes: int = 1024) -> Quadrature:
        points, weights = super().quadrature(nodes)
        return Quadrature(points, weights / weights.sum())

    def adapted(self, integrand: Rule, edges: Array | None = None) -> Quadrature:
        """The rules stop far out in the tails, so an integrand that still counts there is refused."""
        points, weights = super().adapted(integrand, edges)
        if (width := self.schema.width) in _REACH:
            ends, density = self.place(0.5 + np.vstack([np.eye(width), -np.eye(width)]) / 2)
            if np.any(density @ np.abs(integrand(ends)) > 0.1 * (weights @ np.abs(integrand(points)))):
                raise ValueError(f"An expectation under {self!r} is infinite, or lies too far in the tails to compute.")
        return Quadrature(points, weights)

    def place(self, unit: Array) -> tuple[Array, Array]:
        if reach := _REACH.get(self.schema.width):
            normal = reach * (2 * unit - 1)
            density = np.prod(np.exp(-(normal**2) / 2) * (2 * reach / np.sqrt(2 * np.pi)), axis=1)
        else:
            normal, density = ndtri(np.clip(unit, 1e-16, 1 - 1e-16)), np.ones(len(unit))
        if self._joint:
            covariance = self.columns[0].cov
            return self.columns[0].mean + normal @ np.linalg.cholesky(covariance).T, density
        return np.column_stack([_quantiles(one, z) for one, z in zip(self.columns, normal.T, strict=True)]), density

    def density(self, X: Array) -> Array:
        if self._joint:
            return self.columns[0].pdf(X).reshape(len(X))
        return np.prod([one.pdf(x) for one, x in zip(self.columns, X.T, strict=True)], axis=0)


def _quantiles(distribution: Any, normal: Array) -> Array:
    """Each tail is measured from its own end, where probabilities keep their digits."""
    tail, low, out = ndtr(-np.abs(normal)), normal < 0, np.empty(len(normal))
    out[low], out[~low] = distribution.ppf(tail[low]), distribution.isf(tail[~low])
    return out


def as_domain(where: Any) -> Domain:
    """A domain as it is, a frozen SciPy distribution as its own, and an array or a frame as samples."""
    if isinstance(where, Domain):
        return where
    if hasattr(where, "columns") or isinstance(where, np.ndarray):
        return Samples(where)
    if hasattr(where, "pmf") and hasattr(where, "isf"):
        support = np.arange(where.ppf(1e-15), where.isf(1e-15) + 1)
        return Samples(support, where.pmf(support))
    if hasattr(where, "pdf"):
        return Distribution(where)
    raise TypeError(f"A domain is an Interval, a Box, a Grid, a SciPy distribution or Samples, not {where!r}.")
