"""Domains: sets of points with a measure on them, which supply the quadrature."""

from mercer.domains.base import Domain
from mercer.domains.boxes import Box, Interval
from mercer.domains.discrete import Grid, Samples
from mercer.domains.distributions import Distribution, as_domain

__all__ = ["Box", "Distribution", "Domain", "Grid", "Interval", "Samples", "as_domain"]
