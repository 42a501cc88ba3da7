"""The interface of an inner product space."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.linalg import qr, solve_triangular

from mercer.inputs import Array


class Space(ABC):
    """A space with an inner product, which is linear in its first argument and conjugate linear in its second.

    A space says how to combine its vectors, and how to picture a few of them in ℂⁿ. The geometry follows.
    """

    @abstractmethod
    def images(self, vectors: Sequence[Any]) -> Array:
        """Columns whose dot products are the inner products of these vectors."""

    @abstractmethod
    def combine(self, scales: Any, vectors: Sequence[Any]) -> Any:
        """Σ scaleᵢ vectorᵢ."""

    def inner(self, f: Any, g: Any) -> Any:
        left, right = self.images([f, g]).T
        return np.vdot(right, left)

    def norm(self, f: Any) -> float:
        return float(np.linalg.norm(self.images([f])))

    def distance(self, f: Any, g: Any) -> float:
        return self.norm(self.combine([1.0, -1.0], [f, g]))

    def angle(self, f: Any, g: Any) -> float:
        """In radians. It comes from the diagonals of a rhombus, since a cosine would lose small angles."""
        sizes = np.linalg.norm(self.images([f, g]), axis=0)
        if not sizes.all():
            raise ValueError("A vector of norm 0 makes no angle with any other.")
        apart, together = (self.norm(self.combine([1 / sizes[0], sign / sizes[1]], [f, g])) for sign in (-1, 1))
        return 2 * float(np.arctan2(apart, together))

    def gram(self, vectors: Sequence[Any]) -> Array:
        """The matrix of ⟨vectorᵢ, vectorⱼ⟩."""
        images = self.images(list(vectors))
        return images.T @ images.conj()

    def coordinates(self, targets: Sequence[Any], vectors: Sequence[Any]) -> Array:
        """A column for each target, with the scales of the combination of `vectors` that is nearest to it."""
        spanning, wanted = np.hsplit(self.images([*vectors, *targets]), [len(vectors)])
        sizes = np.linalg.norm(spanning, axis=0)
        sizes[sizes == 0] = 1.0
        return np.linalg.lstsq(spanning / sizes, wanted, rcond=1e-12)[0] / sizes[:, None]

    def project(self, f: Any, onto: Sequence[Any]) -> Any:
        """The nearest vector to f in the span of others, which need be neither orthogonal nor independent."""
        if not (onto := list(onto)):
            return self.combine([0.0], [f])
        return self.combine(self.coordinates([f], onto)[:, 0], onto)

    def orthonormalize(self, vectors: Sequence[Any]) -> list[Any]:
        """What Gram–Schmidt makes of the vectors, in their order."""
        images = self.images(vectors := list(vectors))
        triangle = qr(np.pad(images, ((0, len(vectors)), (0, 0))), mode="r")[0][: len(vectors)]
        new = triangle.diagonal()
        if (dependent := np.abs(new) <= 1e-12 * np.linalg.norm(images, axis=0)).any():
            raise ValueError(
                f"Vector {np.argmax(dependent)} (counting from 0) is a combination of those before it, to rounding, "
                f"in {self!r}. Leave it out."
            )
        scales = solve_triangular(triangle, np.diag(new / np.abs(new)))
        return [self.combine(scales[:count, count - 1], vectors[:count]) for count in range(1, len(vectors) + 1)]
