"""The Whittle–Matérn field on a mesh, as a kernel."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import Any, ClassVar, Literal, Self

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, eigsh

from mercer.domains import Box, Domain, Mesh, Polygon, Sphere, Torus
from mercer.domains.base import Rule
from mercer.domains.extras import meshes_extra
from mercer.domains.meshing import box_mesh, region_mesh, sphere_mesh
from mercer.engine.gram import Gram
from mercer.engine.memory import require_memory
from mercer.engine.pairs import Diagonal, Pairs
from mercer.inputs import Array, Schema, as_count, warn
from mercer.kernels.given import check_positive, show
from mercer.kernels.manifolds.base import OnDomain
from mercer.kernels.manifolds.whittle import Elements, Elliptic, Whittle
from mercer.kernels.parameters import Clues, Free, whitening
from mercer.kernels.scales import site_spacing
from mercer.linalg.eigen import stable_signs

_CELLS_PER_LENGTH, _LENGTHS_OF_BUFFER = 10, 3
_CELLS_PER_ROW, _FEWEST_CELLS, _MOST_CELLS, _MOST_CELLS_FOR_LENGTH = 2, 3000, 150_000, 250_000
_MOST_CELLS_PER_ROW, _CELLS_PER_LEARNED_LENGTH, _LEAST_CELLS_PER_LENGTH = 150, 4, 2
_WORST_CONDITION = 1e13
_STEP = 1e-4  # of central differences


class SPDE(OnDomain):
    """The covariance of the solution of (κ² − Δ)^(α/2) u = W, by linear finite elements, with α = nu + dimensions/2.

    Away from boundaries it is `Matern` with the same `nu`, `lengthscale` = √(2 nu)/κ and `variance`. Correlation
    goes round holes and barriers, and the precision matrix is sparse (Lindgren, Rue and Lindström 2011).

    Parameters
    ----------
    domain : an `Interval` or `Box`, which gets a buffer; or a `Polygon`, `Sphere` or `Mesh`, whose edges are real
        and reflect. By default, the box around the points that the kernel first meets.
    nu : the smoothness, which is not learned. By default α = 2. A whole α costs far less than a fractional one.
    lengthscale, anisotropy : as in `Radial`, but one number is learned by default, and on a surface always.
    resolution : the side of the mesh's cells. By default it follows the length scale, if given, and the rows.
    buffer : how far the mesh reaches beyond a box or a polygon.
    barriers : polygons that are cut out of the domain and its buffer.
    stretch, amplitude : functions of an array of points, which multiply the length scale and the sd there.
    poles : the number of fields, besides one, that add up to a fractional α.
    """

    poles: int = 2
    amplitude: Rule | None = None
    stretch: Rule | None = None
    barriers: Sequence[Polygon] | None = None
    buffer: float | None = None
    resolution: float | None = None
    anisotropy: Literal["none", "axes", "full"] = "none"
    nu: float | None = None

    settings = ("nu", "anisotropy", "resolution", "buffer", "barriers", "stretch", "amplitude", "poles")
    dimensions: ClassVar = {"lengthscale": 2}

    @classmethod
    def from_range(cls, range: float, sd: float | None = None, **settings: Any) -> Self:
        """From INLA's range √(8 nu)/κ, at which the correlation is about 0.13, and the standard deviation."""
        check_positive(range, "The range of SPDE")
        check_positive(1 if sd is None else sd, "The sd of SPDE")
        return cls(lengthscale=range / 2, variance=sd and sd**2, **settings)

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("nu", "resolution", "buffer"):
            if (value := getattr(self, name)) is not None and (name, value) != ("buffer", 0):
                check_positive(value, f"The {name} of SPDE")
        if self.anisotropy not in ("none", "axes", "full"):
            raise ValueError(f'anisotropy must be "none", "axes" or "full", not {self.anisotropy!r}.')
        as_count(self.poles, "The poles of SPDE", 1, 6)
        if not isinstance(self.domain, Box | Polygon | Sphere | Mesh | None) or isinstance(self.domain, Torus):
            raise TypeError(
                f"The domain of SPDE must be an Interval, Box, Polygon, Sphere or Mesh, not {self.domain!r}. "
                "On a circle or a torus, use ManifoldMatern."
            )
        barriers = self.barriers or []
        if not isinstance(barriers, Sequence) or not all(isinstance(one, Polygon) for one in barriers):
            raise TypeError(f"The barriers of SPDE must be a list of Polygons, not {self.barriers!r}.")
        if isinstance(self.domain, Sphere | Mesh) and (barriers or self.buffer):
            raise ValueError("A Sphere or a Mesh takes no buffer and no barriers. Make them part of a Mesh.")
        if not all(callable(rule) for rule in (self.stretch, self.amplitude) if rule is not None):
            raise TypeError("The stretch and the amplitude of SPDE must be functions of an array of points.")

    def bound_to(self, schema: Schema, X: Array) -> Self:
        """With the mesh settled for good, so that a fitted kernel is the same wherever it is used."""
        self = super().bound_to(schema, X)
        domain = self.domain
        if (dimension := _dimension(domain)) > 2 or (self.barriers and dimension != 2):
            raise ValueError(
                f"SPDE acts on one or two columns (two with barriers) or on a surface, not on {dimension} columns. "
                "Choose them with columns=, give a Sphere or a Mesh as its domain, or use Matern."
            )
        if _is_curved(domain) and (np.ndim(self.lengthscale) or self.anisotropy != "none"):
            raise ValueError("On a surface, SPDE has one length scale for all directions. To vary it, use stretch.")
        self.nu = self.nu or 2 - dimension / 2
        if isinstance(domain, Mesh):
            return self
        given = _lengths(self.lengthscale) if self.is_fixed("lengthscale") else None
        if self.buffer is None and isinstance(domain, Box):
            self.buffer = float(max(domain.sides.max(), 0 if given is None else _LENGTHS_OF_BUFFER * given.max()))
        if self.resolution is None:
            self.resolution = self._usual_resolution(domain, len(X), given)
            if given is not None:
                self.doubt(X)
        return self

    def _usual_resolution(self, domain: Domain, rows: int, lengths: Array | None) -> float:
        # Smoother fields need fewer cells, and each of theirs costs far more.
        fewest = _FEWEST_CELLS // 3 if lengths is None and self._alpha > 2 else _FEWEST_CELLS
        if lengths is None and rows and isinstance(domain, Box):
            fewest = min(fewest, _MOST_CELLS_PER_ROW * rows)
        resolution = _side(domain, np.clip(_CELLS_PER_ROW * rows, fewest, _MOST_CELLS))
        if lengths is None:
            return float(max(resolution, _extent(domain) / self._most_cells_per_length))
        wanted = lengths.min() / _CELLS_PER_LENGTH / max(1 / self._nu, 1) ** 2
        resolution = max(min(resolution, wanted), _side(domain, _MOST_CELLS_FOR_LENGTH))
        return float(max(resolution, lengths.max() / self._most_cells_per_length))

    def refined(self, fitted: Self, X: Array) -> Self:
        """With smaller cells, if the usual ones hide detail that the sites show, as they do in clusters."""
        if self.resolution or not fitted.resolution or "lengthscale" not in fitted.learned:
            return self
        lengths = _lengths(fitted.lengthscale)
        resolution = max(
            lengths.min() / _CELLS_PER_LEARNED_LENGTH,
            lengths.max() / fitted._most_cells_per_length,
            fitted._finest_useful(X),
            _side(fitted.domain, min(_MOST_CELLS_PER_ROW * len(X), _MOST_CELLS)),
        )
        return replace(self, resolution=float(resolution)) if resolution < 0.7 * fitted.resolution else self

    def _finest_useful(self, X: Array) -> float:
        """The side of a cell that tells most sites apart. Evenly scattered ones then have two cells each."""
        return 1.5 * site_spacing(self._on_mesh(self.select(X)))

    @property
    def _nu(self) -> float:
        assert self.nu is not None
        return self.nu

    @property
    def _alpha(self) -> float:
        return self._nu + _dimension(self.domain) / 2

    @property
    def _most_cells_per_length(self) -> float:
        """Beyond this, the precision matrix is too ill-conditioned to factorise."""
        return _WORST_CONDITION ** (0.5 / np.ceil(self._alpha)) * np.sqrt(self._nu / (2 * _dimension(self.domain)))

    @property
    def mesh(self) -> Mesh:
        """The one in use, with its buffer."""
        return self._settled._elements.mesh

    def precision(self) -> sparse.csr_array:
        """Of the values at the mesh's vertices. For a fractional α it has a block for each field in their sum."""
        return self._settled._field.precision

    @property
    def _settled(self) -> Self:
        if hasattr(self, "asked"):
            return self
        if self.domain is None:
            raise ValueError("This SPDE has no mesh until it meets points. Give a domain, or use a fitted kernel_.")
        schema = Schema.numeric(self.domain.schema.width)
        return replace(self, columns=None).bind(schema, np.empty((0, schema.width)))

    @property
    def _elements(self) -> Elements:
        return _elements(self.domain, self.resolution, self.buffer, tuple(self.barriers or ()), self.stretch)

    @cached_property
    def _field(self) -> Whittle:
        return self.weight_prior([])

    def weight_prior(self, coordinates: list[tuple[str, str]]) -> Whittle:
        """`coordinates` names what is learned, each with its form."""
        root = self._root
        moves = [move for name, form in coordinates for move in ([None] if name == "variance" else _moves(root, form))]
        operator = Elliptic(self._elements, root @ root.T)
        return Whittle(operator, self._alpha, self.poles, self.variance, self._hats_at, moves)

    @property
    def _root(self) -> Array:
        """The upper triangular B with H = BBᵀ = L² / (2 nu)."""
        if np.ndim(self.lengthscale) == 2:
            return np.linalg.inv(whitening(self.lengthscale)) / np.sqrt(2 * self._nu)
        return np.eye(_dimension(self.domain)) * self.lengthscale / np.sqrt(2 * self._nu)

    def first_guess(self, name: str, clues: Clues) -> Free:
        """A start of some cells, so that the terms of a sum start at the scales that their meshes suit."""
        spacing, extent = self.resolution or self.mesh.spacing, _extent(self.domain)
        upper = min(spacing * self._most_cells_per_length, 100 * extent)
        start = min(_CELLS_PER_LENGTH * spacing, extent / 4, upper / 2)
        asked = np.ndim(self.given_start(name))
        dimensions = max(("none", "axes", "full").index(self.anisotropy), asked)
        starts = np.full(_dimension(self.domain), start) if dimensions else start
        form: Any = ("common", "each", "matrix")[dimensions]
        return Free(np.diag(starts) if dimensions == 2 else starts, min(spacing, start) / 4, upper, form)

    def typical_value(self, selected: Array) -> float:
        return self.variance * float(np.mean(self._amplitudes(selected[:: len(selected) // 256 + 1]) ** 2))

    def _amplitudes(self, selected: Array) -> Array:
        return _multipliers(self.amplitude, self.domain, self._on_mesh(selected))

    def mean_variance(self, X: Array) -> float:
        """The nominal one, which needs no factorisation."""
        return self.typical_value(self.select(X))

    def doubt(self, X: Array) -> str | None:
        spacing = self.resolution or self.mesh.spacing
        coarse = _lengths(self.lengthscale).min() < _LEAST_CELLS_PER_LENGTH * spacing
        if coarse and ("lengthscale" not in self.learned or self._finest_useful(X) < spacing / 2):
            warn(
                f"The cells of the SPDE's mesh, {spacing:.3g} wide, are too coarse for lengthscale="
                f"{show(self.lengthscale, 4)}, so the kernel is far from Matérn's. Give a smaller resolution or "
                "domain, or use Matern."
            )
        return None

    def locate(self, X: Array) -> Array:
        points = self._on_mesh(self.select(X))
        centred = points - self.mesh.vertices[0]
        return centred / self.lengthscale if np.ndim(self.lengthscale) < 2 else centred @ whitening(self.lengthscale).T

    def _on_mesh(self, selected: Array) -> Array:
        return self.domain.coordinates(selected) if isinstance(self.domain, Sphere) else selected

    def embed(self, X: Array) -> Array:
        """The vertices of each point's face, and then their weights."""
        selected = self.select(X)
        remedy = f"Leave it out, or give SPDE a domain that holds it: this one has {self.domain!r}."
        corners, shares = self.mesh.locate(self._on_mesh(selected), remedy)
        return np.hstack([corners, shares * self._amplitudes(selected)[:, None]])

    def _hats(self, embedded: Array) -> sparse.csr_array:
        corners, shares = np.hsplit(embedded, 2)
        return self.mesh.hat_functions(corners.astype(np.int64), shares.astype(float))

    def _hats_at(self, X: Array) -> sparse.csr_array:
        return self._hats(self.embed(X))

    def values(self, pairs: Pairs) -> Array:
        return self._values(self._field, pairs)

    def _values(self, field: Whittle, pairs: Pairs) -> Array:
        if isinstance(pairs, Diagonal):
            return field.variances(self._hats(pairs.points))[None]
        sides = [np.stack(side, axis=-1) for side in zip(*map(pairs.sides, range(pairs.width)), strict=True)]
        distinct = [np.unique(side.reshape(-1, pairs.width), axis=0, return_inverse=True) for side in sides]
        left, right = (places.reshape(side.shape[:-1]) for (_, places), side in zip(distinct, sides, strict=True))
        return field.covariances(*(self._hats(points) for points, _ in distinct))[left, right]

    def derivatives(self, pairs: Pairs) -> tuple[Array, Callable[[str, Array], Array]]:
        def derivative(name: str, weights: Array) -> Array:
            def change(step: Array) -> Array:
                return self._values(self._field.moved(step), pairs) - self._values(self._field.moved(-step), pairs)

            moves = _moves(self._root, self.learned[name])
            return np.vstack([pairs.total(weights, change(_STEP * move) / (2 * _STEP)) for move in moves])

        return self.values(pairs), derivative

    def draw(self, count: int, rng: np.random.Generator) -> Rule:
        """Exact draws from the prior, as a function that gives a column for each."""
        require_memory(
            32 * count * len(self.mesh.vertices), f"Making {count:,} draws on {self.mesh!r}", "Ask for fewer."
        )
        values = self._field.draw(count, rng)
        return lambda X: self._hats_at(X) @ values

    def eigenpairs(self, domain: Domain, count: int) -> tuple[Array, Rule] | None:
        """Of the covariance operator on any domain, by Lanczos steps that each take a few sparse solves."""
        points, weights = domain.quadrature(max(4 * len(self.mesh.vertices), 16 * count))
        if count >= min(len(points), len(self.mesh.vertices)) - 1:
            return None
        rows = sparse.diags_array(np.sqrt(weights)) @ self._hats_at(points)

        def spread(vectors: Array) -> Array:
            return self._field.vertex_product(rows.T @ vectors.reshape(len(points), -1))

        operator = LinearOperator((len(points),) * 2, lambda vector: rows @ spread(vector), dtype=float)
        values, vectors = eigsh(operator, count, v0=np.random.default_rng(0).standard_normal(len(points)), tol=1e-12)
        at_vertices = spread(vectors[:, ::-1] * stable_signs(vectors[:, ::-1])) / values[::-1]
        return values[::-1], lambda X: self._hats_at(X) @ at_vertices

    def gram(self, X: Array, Y: Array | None = None) -> Gram:
        return _MeshGram(self, self.embed(X), None if Y is None else self.embed(Y))


class _MeshGram(Gram):
    """A product takes a few sparse solves, however many points there are."""

    kernel: SPDE

    def __matmul__(self, vectors: Array) -> Array:
        loads = self.kernel._hats(self.right).T @ (vectors if vectors.ndim == 2 else vectors[:, None])
        product = self.kernel._hats(self.left) @ self.kernel._field.vertex_product(loads)
        return product.reshape(self.shape[0], *vectors.shape[1:])


@lru_cache(maxsize=4)
def _elements(
    domain: Any, resolution: float, buffer: float | None, barriers: tuple[Polygon, ...], stretch: Rule | None
) -> Elements:
    """Learning makes many copies of a kernel, which share these."""
    if isinstance(domain, Mesh):
        mesh = domain
    elif isinstance(domain, Sphere):
        mesh = sphere_mesh(domain.radius, resolution)
    elif isinstance(domain, Box) and not barriers:
        mesh = box_mesh(domain.lower, domain.upper, resolution, buffer or 0.0)
    else:
        shapely = meshes_extra("shapely")
        core = domain.shape if isinstance(domain, Polygon) else shapely.box(*domain.lower, *domain.upper)
        region = core.buffer(buffer or 0.0, join_style="mitre").difference(
            shapely.union_all([one.shape for one in barriers] or [shapely.Polygon()])
        )
        if not region.intersection(core).area:
            raise ValueError("The barriers of SPDE cover its whole domain.")
        mesh = region_mesh(region, resolution, core)
    return Elements(mesh, _multipliers(stretch, domain, mesh.centers))


def _multipliers(rule: Rule | None, domain: Domain | None, points: Array) -> Array:
    if rule is None:
        return np.ones(len(points))
    points = domain.points_at(points) if isinstance(domain, Sphere) else points
    factors, name = np.asarray(rule(points), float), getattr(rule, "__name__", "function")
    if factors.shape != (len(points),):
        raise ValueError(f"In SPDE, {name} must give one number for each of {len(points)} points, not {factors.shape}.")
    if (wrong := ~((factors > 0) & (factors < np.inf))).any():
        raise ValueError(
            f"In SPDE, {name} must be positive, in any buffer too, but it is {factors[wrong][0]:g} at "
            f"{points[wrong][0].tolist()}."
        )
    return factors


def _moves(root: Array, form: str) -> list[Array]:
    """The derivatives of H in the coordinates of `Free`."""
    if form == "common":
        return [2 * root @ root.T]
    entries = zip(*(np.triu_indices if form == "matrix" else np.diag_indices)(len(root)), strict=True)
    return [np.outer(root[:, a], root[:, b]) + np.outer(root[:, b], root[:, a]) for a, b in entries]


def _lengths(lengthscale: Any) -> Array:
    return np.linalg.eigvalsh(lengthscale) if np.ndim(lengthscale) == 2 else np.atleast_1d(lengthscale)


def _dimension(domain: Any) -> int:
    return getattr(domain, "dimension", domain.schema.width)


def _side(domain: Any, cells: float) -> float:
    widest = domain.sides.max() if isinstance(domain, Box) else 0.0
    return max((domain.measure / cells) ** (1 / _dimension(domain)), widest / cells)


def _extent(domain: Any) -> float:
    return float(domain.sides.max() if isinstance(domain, Box) else domain.measure ** (1 / _dimension(domain)))


def _is_curved(domain: Domain) -> bool:
    return isinstance(domain, Sphere) or (isinstance(domain, Mesh) and not domain.flat)
