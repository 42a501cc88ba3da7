"""Meshes of triangles or segments, with piecewise linear functions on them."""

import os
import zlib
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import combinations
from math import factorial
from typing import Any, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import eigsh
from scipy.spatial import KDTree

from mercer.domains.base import Quadrature, as_columns, on_line
from mercer.domains.extras import meshes_extra
from mercer.domains.manifolds import Eigenpairs, Manifold, require_width
from mercer.engine.memory import require_memory
from mercer.engine.threads import spans, thread_map
from mercer.inputs import Array, as_count
from mercer.linalg.eigen import stable_signs
from mercer.linalg.interruptible import interruptibly

# How far a point may be from a face, in radii of that face. A curved surface bulges away from its mesh.
_FLAT_SLACK, _CURVED_SLACK = 1e-3, 0.5
_PAIRS_AT_ONCE = 1 << 15


@dataclass(eq=False, repr=False)
class Mesh(Manifold):
    """Triangles in the plane or on a surface, or segments of a line or a curve.

    `vertices` has a row of coordinates for each vertex, and `faces` a row of three (or two) vertex numbers, from 0.
    Points are coordinates too, anywhere on the faces.
    """

    vertices: Array
    faces: Array

    def __post_init__(self) -> None:
        self.vertices, self.schema = as_columns(self.vertices)
        self.faces = _checked_faces(np.asarray(self.faces), *self.vertices.shape)
        self.dimension = self.faces.shape[1] - 1
        self.sizes = np.abs(np.linalg.det(self._flat_edges)) / factorial(self.dimension)
        if (flat := self.sizes <= 1e-12 * self._radii**self.dimension).any():
            raise ValueError(
                f"Face {np.argmax(flat)} of the mesh, with vertices {self.faces[flat][0].tolist()}, is degenerate: it "
                f"has no {'area' if self.dimension == 2 else 'length'}. Remove it, or merge its vertices."
            )
        _require_manifold(self.faces)
        if len(self.vertices) == self.faces.size and len(np.unique(self.vertices, axis=0)) < len(self.vertices):
            raise ValueError(
                "No two faces of the mesh share a vertex, so nothing would link them. Mesh.of_used joins vertices "
                "that are at one place."
            )
        self.measure = float(self.sizes.sum())
        self._eigenpairs: dict[int, Eigenpairs] = {}

    @classmethod
    def read(cls, path: str | os.PathLike[str]) -> Self:
        """From any file that meshio reads, such as OBJ, PLY, STL or Gmsh's. Quadrilaterals are cut in two."""
        meshio = meshes_extra("meshio")
        os.stat(path)
        try:
            with np.errstate(over="ignore"):  # its test of whether an STL file is binary overflows on text
                found = meshio.read(path)
        except (meshio.ReadError, ValueError, SystemExit) as error:  # meshio exits if no reader understands a file
            raise ValueError(
                f"{path} cannot be read as a mesh. Export it as OBJ or PLY, with geometry alone."
            ) from error
        cuts = {"triangle": [[0, 1, 2]], "quad": [[0, 1, 2], [0, 2, 3]]}
        faces = [cells.data[:, cuts[cells.type]].reshape(-1, 3) for cells in found.cells if cells.type in cuts]
        if not faces or any(cells.type == "polygon" for cells in found.cells):
            raise ValueError(f"{path} is not a mesh of triangles or quadrilaterals. Triangulate its surface first.")
        points = found.points if found.points[:, 2:3].any() else found.points[:, :2]
        return cls.of_used(points[:, :3], np.vstack(faces))

    @classmethod
    def of_used(cls, vertices: Array, faces: Array) -> Self:
        """Without the vertices that are in no face. Those at one place, as on the seams of a texture, become one."""
        vertices, faces = np.asarray(vertices), np.asarray(faces)
        _, firsts, places = np.unique(vertices, axis=0, return_index=True, return_inverse=True)
        used, renumbered = np.unique(firsts[places][faces], return_inverse=True)
        return cls(vertices[used], renumbered.reshape(faces.shape))

    def __repr__(self) -> str:
        # Kernels are equal if they print alike, so the checksum tells meshes of one size apart.
        checksum = zlib.crc32(self.faces.tobytes(), zlib.crc32(self.vertices.tobytes()))
        return f"Mesh({len(self.vertices)} vertices, {len(self.faces)} faces, #{checksum:08x})"

    @property
    def points(self) -> Array:
        return self.vertices

    @property
    def flat(self) -> bool:
        return self.dimension == self.schema.width

    @cached_property
    def centers(self) -> Array:
        return self.vertices[self.faces].mean(axis=1)

    @cached_property
    def spacing(self) -> float:
        """The side of a typical cell."""
        return float(np.median(self.sizes) * factorial(self.dimension)) ** (1 / self.dimension)

    def quadrature(self, nodes: int = 0) -> Quadrature:
        return Quadrature(self.vertices, self.masses())

    def coordinates(self, X: Array) -> Array:
        return X

    def masses(self, density: Array | float = 1.0) -> Array:
        """The lumped mass matrix: each vertex's share of its faces, times a density on each face."""
        corners = self.dimension + 1
        return np.bincount(self.faces.ravel(), np.repeat(density * self.sizes / corners, corners))

    def stiffness(self, tensor: Array | None = None, density: Array | float = 1.0) -> sparse.csr_array:
        """∫ density ∇φᵢ · tensor ∇φⱼ for the vertices' hat functions. On a surface, only the identity has a meaning."""
        skfem, width = meshes_extra("skfem"), self.dimension
        tensor = np.eye(width) if tensor is None else tensor
        # scikit-fem knows no surfaces, so it gets each face on its own, laid flat, and the pieces are joined after.
        corners = np.pad(self._flat_edges, ((0, 0), (1, 0), (0, 0))).reshape(-1, width)
        kind = skfem.MeshTri if width == 2 else skfem.MeshLine1
        apart = kind(corners.T.copy(), np.arange(len(corners)).reshape(-1, width + 1).T.copy(), validate=False)
        centroid = np.full((width, 1), 1 / (width + 1)), np.array([1 / factorial(width)])
        basis = skfem.CellBasis(apart, kind.elem(), quadrature=centroid, disable_doflocs=True)
        form = skfem.BilinearForm(lambda u, v, _: np.sum(u.grad * np.tensordot(tensor, v.grad, 1), axis=0))
        pieces = form.elemental(basis)
        rows, columns = pieces.indices
        values = pieces.data * np.broadcast_to(density, len(self.faces))[rows // (width + 1)]
        vertex = self.faces.ravel()
        return sparse.csr_array((values, (vertex[rows], vertex[columns])), (len(self.vertices),) * 2)

    def eigenpairs(self, count: int) -> Eigenpairs:
        size, count = len(self.vertices), min(as_count(count, "The number of eigenpairs"), len(self.vertices))
        if count not in self._eigenpairs:
            require_memory(64 * size * count, f"Finding {count:,} eigenpairs of {self!r}", "Ask for fewer.")
            scaling = sparse.diags_array(self.masses() ** -0.5)
            operator = scaling @ self.stiffness() @ scaling
            if size < 8 * count or size < 500:
                values, vectors = interruptibly(np.linalg.eigh, operator.toarray())
            else:
                start = np.random.default_rng(0).standard_normal(size)
                values, vectors = eigsh(
                    operator.tocsc(), count, sigma=-(self.measure ** (-2 / self.dimension)), v0=start
                )
            order = np.argsort(values)[:count]
            vectors = scaling @ vectors[:, order]
            functions = partial(self.interpolate, vectors * stable_signs(vectors))
            self._eigenpairs[count] = Eigenpairs(np.maximum(values[order], 0.0), functions)
        return self._eigenpairs[count]

    def interpolate(self, values: Array, X: Array) -> Array:
        """Values at the vertices, carried linearly to points."""
        return self.hat_functions(*self.locate(np.asarray(on_line(X), float))) @ values

    def hat_functions(self, corners: Array, shares: Array) -> sparse.csr_array:
        """The value of each vertex's hat function at located points, as (points, vertices)."""
        starts = np.arange(0, corners.size + 1, self.dimension + 1)
        return sparse.csr_array((shares.flatten(), corners.flatten(), starts), (len(corners), len(self.vertices)))

    def locate(self, X: Array, remedy: str = "Leave it out, or use a mesh that covers it.") -> tuple[Array, Array]:
        """The vertices of the face that holds each point, and its barycentric coordinates there."""
        require_width(self, X, (self.schema.width,), f"{self.schema.width} coordinates")
        faces, shares, gaps = np.zeros(len(X), int), np.zeros((len(X), self.dimension + 1)), np.full(len(X), np.inf)
        slack, widest = _FLAT_SLACK if self.flat else _CURVED_SLACK, self._radii.max()
        low, high = self.vertices.min(axis=0) - slack * widest, self.vertices.max(axis=0) + slack * widest

        def search(rows: Array, count: int) -> Array:
            """Try the faces with the nearest centres, and give the rows for which another face might be closer."""
            distances, near = (found.reshape(len(rows), -1) for found in self._tree.query(X[rows], count))
            tried, misses = self._projected(X[rows], near)
            best = np.arange(len(rows)), misses.argmin(axis=1)
            faces[rows], shares[rows], gaps[rows] = near[best], tried[best], misses[best]
            unsure = distances[:, -1] - widest < np.minimum(gaps[rows], slack * widest)
            return rows[unsure & (gaps[rows] > 1e-7 * self._radii[faces[rows]])]

        left, count = np.flatnonzero(np.all((low <= X) & (high >= X), axis=1)), 0
        while len(left) and count < len(self.faces):
            count = min(max(4 * count, 2), len(self.faces))
            pieces = [left[span] for span in spans(len(left), _PAIRS_AT_ONCE // count + 1)]
            left = np.concatenate(thread_map(partial(search, count=count), pieces))
        if (outside := gaps > slack * self._radii[faces]).any():
            raise ValueError(
                f"The point {X[outside][0].tolist()} is outside the domain (points affected: {outside.sum():,}). "
                + remedy
            )
        return self.faces[faces], shares

    def _projected(self, X: Array, faces: Array) -> tuple[Array, Array]:
        """For each point and each of its faces: barycentric coordinates of a place on the face near it, and the gap."""
        offsets, edges = X[:, None] - self.vertices[self.faces[faces, 0]], self._edges[faces]
        along = np.einsum("pfec,pfc->pfe", self._duals[faces], offsets)
        shares = np.maximum(np.concatenate([1 - along.sum(axis=2, keepdims=True), along], axis=2), 0.0)
        shares /= shares.sum(axis=2, keepdims=True)
        return shares, np.linalg.norm(np.einsum("pfe,pfec->pfc", shares[..., 1:], edges) - offsets, axis=2)

    @cached_property
    def _edges(self) -> Array:
        """From each face's first vertex to its others: (faces, edges, coordinates)."""
        return self.vertices[self.faces[:, 1:]] - self.vertices[self.faces[:, :1]]

    @cached_property
    def _flat_edges(self) -> Array:
        """The same in axes that lie in the face."""
        return self._edges if self.flat else np.linalg.qr(self._edges.mT).R.mT

    @cached_property
    def _duals(self) -> Array:
        return np.linalg.solve(self._edges @ self._edges.mT, self._edges)

    @cached_property
    def _radii(self) -> Array:
        return np.linalg.norm(self.vertices[self.faces] - self.centers[:, None], axis=2).max(axis=1)

    @cached_property
    def _tree(self) -> KDTree:
        return KDTree(self.centers, balanced_tree=False)


def _checked_faces(faces: Array, vertices: int, width: int) -> Array:
    if (
        faces.dtype.kind not in "iu"
        or faces.ndim != 2
        or not len(faces)
        or not 2 <= faces.shape[1] <= min(width + 1, 3)
    ):
        raise ValueError(
            "faces must be integers with a row for each triangle (or each segment, as on a line), but it is "
            f"{faces.dtype} of shape {faces.shape}. Cut larger polygons into triangles."
        )
    if (wrong := ((faces < 0) | (faces >= vertices)).any(axis=1)).any():
        raise ValueError(
            f"Face {np.argmax(wrong)} of the mesh has vertices {faces[wrong][0].tolist()}, but those given are "
            f"0 to {vertices - 1}. Count from 0."
        )
    faces = np.ascontiguousarray(faces, np.int64)
    if not (uses := np.bincount(faces.ravel(), minlength=vertices)).all():
        raise ValueError(f"Vertex {np.argmin(uses)} of the mesh is in no face. Mesh.of_used drops such vertices.")
    return faces


def _require_manifold(faces: Array) -> None:
    """No face is there twice, and at most two share a side."""
    ordered, base = np.sort(faces, axis=1), int(faces.max()) + 1
    order = np.lexsort(ordered.T)
    if (twice := ~np.diff(ordered[order], axis=0).any(axis=1)).any():
        at = np.argmax(twice)
        raise ValueError(f"Faces {order[at]} and {order[at + 1]} of the mesh are the same. Remove one.")
    sides: Any = np.vstack([ordered[:, kept] for kept in combinations(range(faces.shape[1]), faces.shape[1] - 1)])
    keys = sides[:, 0] * base + sides[:, -1]
    distinct, counts = np.unique(keys, return_counts=True)
    if counts.max() > 2:
        sharing = np.flatnonzero(keys == distinct[counts.argmax()])
        raise ValueError(
            f"The mesh is non-manifold: faces {sorted((sharing % len(faces)).tolist())} all meet at vertices "
            f"{sides[sharing[0]].tolist()}, where at most two may. Remove the extra faces, or split the mesh there."
        )
