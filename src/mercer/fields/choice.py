"""The automatic choice of how to draw. The terms of a sum are independent fields, and each gets its own method."""

from collections.abc import Iterator
from math import prod

import numpy as np

from mercer.domains import Grid
from mercer.engine.lattice import Lattice
from mercer.fields.circulant import embedding
from mercer.fields.samplers import DenseRoot, Sampler, Superposition, Weights, approximate
from mercer.inputs import Array, Schema, warn
from mercer.kernels import Constant, Kernel, Product, Sum
from mercer.solvers.sites import distinct_rows

_FEW, _MOST_DENSE = 400, 4000
_NEARLY_EXACT, _ACCEPTABLE = 1e-6, 0.05


def independent_parts(kernel: Kernel, scale: float = 1.0) -> Iterator[Kernel]:
    """The terms of a bound kernel, with constant factors taken into their variances."""
    factors = kernel.parts if isinstance(kernel, Product) else (kernel,)
    varying = [one for one in factors if not isinstance(one, Constant)] or [factors[0]]
    scale *= prod(one.variance for one in factors if isinstance(one, Constant) and one is not varying[0])
    if len(varying) == 1 and isinstance(varying[0], Sum):
        for part in varying[0].parts:
            yield from independent_parts(part, scale)
    elif leaf := next((one for one in varying if hasattr(one, "variance")), None):
        scaled = [one.having(variance=scale * one.variance) if one is leaf else one for one in varying]  # type: ignore[attr-defined]
        yield scaled[0] if len(scaled) == 1 else Product(*scaled)
    else:
        schema = Schema.numeric(max(kernel.used_columns(), default=0) + 1)
        yield Product(Constant(variance=scale).bind(schema, np.empty((0, schema.width))), *varying)


def choose(kernel: Kernel, where: Grid | Array, schema: Schema) -> Sampler:
    return Superposition([_for_part(part, where, schema) for part in independent_parts(kernel)])


def _for_part(kernel: Kernel, where: Grid | Array, schema: Schema) -> Sampler:
    used, terms = sorted(kernel.used_columns()), kernel.terms()
    if hasattr(kernel, "draw") or (terms and not any(term.radials for term in terms)):
        return Weights(kernel, _listed(where))
    lattice = None
    if isinstance(where, Grid) and kernel.stationary and len(used) == schema.width and prod(where.shape) > _FEW:
        lattice = _regular(where)
        if lattice and (sampler := embedding(kernel, lattice, schema)):
            if all(order.step > 0 for order in where.rising):
                return sampler
            return Superposition([sampler], np.arange(prod(where.shape)).reshape(where.shape)[where.rising].ravel())
    distinct, places = distinct_rows(_listed(where)[:, used])
    X = _listed(where)[distinct]
    if len(X) <= _MOST_DENSE:
        return Superposition([DenseRoot(kernel, X)], places)
    if not lattice and kernel.stationary and len(used) <= 3:
        lattice = Lattice.through(X[:, used])
        if lattice and (sampler := embedding(kernel, lattice, schema)):
            return Superposition([sampler], lattice.cells(X[:, used])[places])
    sampler = approximate(kernel, X)
    if sampler.error > (_NEARLY_EXACT if lattice else _ACCEPTABLE):
        why = "has no positive embedding of an affordable size" if lattice else "is hard to draw at so many points"
        warn(
            f"{kernel.expression(4)} {why}, so these draws are approximate, by {sampler!r}. Draws are exact at up "
            f"to {_MOST_DENSE:,} points, and on a regular Grid with a Matern, RBF or RationalQuadratic kernel."
        )
    return Superposition([sampler], places)


def _listed(where: Grid | Array) -> Array:
    return where.points if isinstance(where, Grid) else where


def _regular(grid: Grid) -> Lattice | None:
    each = [Lattice.through(axis[:, None]) for axis in grid.axes]
    if any(one is None or one.shape != (size,) for one, size in zip(each, grid.shape, strict=True)):
        return None
    corner, steps = np.hstack([[one.corner, one.steps] for one in each if one])
    return Lattice(corner, steps, grid.shape, 0.0)
