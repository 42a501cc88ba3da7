"""Regions of the plane with straight sides and holes."""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from mercer.domains.base import Domain, Quadrature
from mercer.domains.extras import meshes_extra
from mercer.domains.meshes import Mesh
from mercer.domains.meshing import region_mesh
from mercer.inputs import Array, as_points

_MOST_CORNERS_SHOWN = 12


@dataclass(eq=False, repr=False)
class Polygon(Domain):
    """The inside of `outline`, less that of each of `holes`. Each is a list of corners (x, y), in either direction."""

    outline: Array
    holes: Sequence[Array] = ()

    def __post_init__(self) -> None:
        self.outline, self.schema = as_points(self.outline)
        self.holes = [as_points(hole)[0] for hole in self.holes]
        if any(len(ring) < 3 or ring.shape[1] != 2 for ring in (self.outline, *self.holes)):
            raise ValueError("The outline of Polygon, and each hole, must be three or more corners (x, y).")
        if not self.shape.is_valid:
            raise ValueError(
                f"The polygon is not valid: {meshes_extra('shapely').is_valid_reason(self.shape)}. List corners in "
                "order round the edge, and keep holes apart and inside the outline."
            )
        self.measure = float(self.shape.area)

    def __repr__(self) -> str:
        corners = np.vstack([self.outline, *self.holes])
        if len(corners) > _MOST_CORNERS_SHOWN:
            return f"Polygon({len(corners)} corners, holes={len(self.holes)}, #{zlib.crc32(corners.tobytes()):08x})"
        holes = f", holes={[hole.tolist() for hole in self.holes]}" * bool(self.holes)
        return f"Polygon({self.outline.tolist()}{holes})"

    @cached_property
    def shape(self) -> Any:
        """As Shapely's."""
        return meshes_extra("shapely").Polygon(self.outline, self.holes)

    def contains(self, X: Any) -> Array:
        """Whether each point is inside or on the edge."""
        return meshes_extra("shapely").intersects_xy(self.shape, as_points(X, self.schema, "the polygon")[0])

    def density(self, X: Array) -> Array:
        return self.contains(X).astype(float)

    def mesh(self, resolution: float) -> Mesh:
        """Triangles with sides of about this length."""
        return region_mesh(self.shape, resolution)

    def quadrature(self, nodes: int = 1024) -> Quadrature:
        """Three nodes in each triangle of a mesh, which are exact for quadratics."""
        mesh = self.mesh(np.sqrt(6 * self.measure / nodes))
        points = (mesh.vertices[mesh.faces] + mesh.centers[:, None]) / 2
        return Quadrature(points.reshape(-1, 2), np.repeat(mesh.sizes / 3, 3))
