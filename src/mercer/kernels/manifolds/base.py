"""What the kernels on a domain share."""

from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from mercer.domains import Box, Sphere
from mercer.inputs import Array, Schema
from mercer.kernels.leaf import Leaf
from mercer.kernels.parameters import Value


class OnDomain(Leaf):
    """If the domain is left out, it is the box around the points that the kernel first meets.

    Such a kernel is a sum over a finite basis, which has to be chosen before its length scale is learned. So a fit
    calls its method `refined(fitted, X)`, which gives the kernel with a better basis, or itself if that one will do.
    """

    domain: Any = None
    lengthscale: Value = None

    settings: ClassVar[tuple[str, ...]] = ("domain",)

    def __getstate__(self) -> dict[str, Any]:
        """Copies may have other parameters, and so leave behind what was computed from these."""
        derived = [name for name in vars(self) if isinstance(getattr(type(self), name, None), cached_property)]
        return {name: value for name, value in vars(self).items() if name not in derived}

    def usual_columns(self, schema: Schema) -> list[int]:
        names = isinstance(self.domain, Box) and schema.names and self.domain.schema.names
        return schema.positions(names) if names else super().usual_columns(schema)

    def bound_to(self, schema: Schema, X: Array) -> Self:
        self = super().bound_to(schema, X)
        self.domain = self.domain or self._box_around(self.select(X))
        widths = (2, 3) if isinstance(self.domain, Sphere) else (self.domain.schema.width,)
        if len(self.positions) not in widths:
            raise ValueError(
                f"{self.title} acts on {len(self.positions)} columns, but a point of {self.domain!r} has "
                f"{' or '.join(map(str, widths))}. Choose them with columns=."
            )
        return self

    def _box_around(self, points: Array) -> Box:
        """A column that does not vary borrows the extent of the others."""
        if not len(points):
            raise ValueError(f"{self.title} needs a domain, or points to put one around.")
        lower, upper = points.min(axis=0), points.max(axis=0)
        margin = (lower == upper) * ((upper - lower).max() or np.max(self.lengthscale)) / 2
        return Box(*zip(lower - margin, upper + margin, strict=True))
