"""Domains: sets of points with a measure on them, which supply the quadrature."""

from mercer.domains.base import Domain
from mercer.domains.boxes import Box, Interval
from mercer.domains.discrete import Grid, Samples
from mercer.domains.distributions import Distribution, as_domain
from mercer.domains.manifolds import Circle, Sphere, Torus
from mercer.domains.meshes import Mesh
from mercer.domains.polygons import Polygon

__all__ = [
    "Box",
    "Circle",
    "Distribution",
    "Domain",
    "Grid",
    "Interval",
    "Mesh",
    "Polygon",
    "Samples",
    "Sphere",
    "Torus",
    "as_domain",
]
