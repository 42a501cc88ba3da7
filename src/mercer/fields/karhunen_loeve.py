"""The Karhunen–Loève expansion, which is a field in its own right."""

from typing import Any

import numpy as np

from mercer.domains import Domain, as_domain
from mercer.fields.eigenfunctions import Eigenfunctions, MercerFeatures
from mercer.fields.eigenpairs import Eigenpairs
from mercer.fields.field import GaussianField
from mercer.fields.operator import projection
from mercer.inputs import Array, as_row_values, as_targets
from mercer.kernels import Feature
from mercer.spaces.bases import Basis
from mercer.spaces.functions import Function
from mercer.spaces.lebesgue import Lp


class KarhunenLoeve(GaussianField):
    """u = mean + Σⱼ √λⱼ ξⱼ φⱼ, for independent standard normal ξⱼ and functions φⱼ that are orthonormal on a domain.

    Attributes
    ----------
    eigenvalues : the λⱼ, largest first.
    eigenfunctions : `eigenfunctions(X)` has a column for each φⱼ, and `eigenfunctions[j]` is one of them.
    kernel : Σⱼ λⱼ φⱼ(x) φⱼ(y), which any model takes.
    share : of the whole field's variance, that these terms hold.
    error : an estimate of the largest relative error of an eigenvalue.
    """

    def __init__(self, pairs: Eigenpairs, domain: Domain, mean: Any, trace: float) -> None:
        self._pairs, self.domain, self.error = pairs, domain, pairs.error
        self.eigenvalues, self.eigenfunctions = pairs.values, pairs.functions
        self.share = min(float(pairs.values.sum() / trace), 1.0)
        super().__init__(Feature(MercerFeatures(pairs.values, pairs.functions)), mean)

    def __len__(self) -> int:
        return len(self.eigenvalues)

    def __repr__(self) -> str:
        return f"{len(self)} Karhunen–Loève terms on {self.domain!r}, with {self.share:.2%} of the variance"

    def coordinates(self, f: Any) -> Array:
        """⟨f − mean, φⱼ⟩. For a draw of the field they are independent, with variances λⱼ."""
        points, weights = self._pairs.rule
        centred = Lp(self.domain).rule(f)(points) - self.mean_on(self.domain.schema).at(points)
        return (weights * centred) @ self._pairs.at_nodes

    def reconstruct(self, coordinates: Any) -> Function:
        """mean + Σⱼ coordinateⱼ φⱼ. Rows of coordinates give a column of values each."""
        columns = as_targets(np.transpose(coordinates), len(self), "coordinates", "the expansion")
        schema = self.domain.schema
        return Function(lambda X: self.eigenfunctions.at(X) @ columns, schema) + self.mean_on(schema)

    def cameron_martin_norm(self, f: Any, domain: Any = None) -> float:
        """√Σⱼ ⟨f, φⱼ⟩² / λⱼ: the norm of f's projection on these terms, which rises with them to the whole field's."""
        if domain is not None and domain is not self.domain:
            return super().cameron_martin_norm(f, domain)
        return float(np.sqrt(projection(self._pairs, Lp(self.domain).rule(f))[0].sum()))


def from_basis(eigenvalues: Any, basis: Any, domain: Any, mean: Any) -> KarhunenLoeve:
    if domain is None and not (isinstance(basis, Basis) and isinstance(basis.space, Lp)):
        raise ValueError("A list of functions needs the domain on which they are orthonormal.")
    space = basis.space if domain is None else Lp(as_domain(domain))
    rules = [space.rule(f) for f in basis]
    values = as_row_values(eigenvalues, len(rules), "eigenvalues")
    if not values.any():
        raise ValueError("A field needs at least one positive eigenvalue.")

    def at(X: Array) -> Array:
        return np.column_stack([rule(X) for rule in rules])

    def integrand(X: Array) -> Array:
        return np.hstack([columns := at(X), columns**2])  # the squares alone would hide changes of sign

    rule = space.domain.adapted(integrand)
    at_nodes = at(rule.points)
    gram = (rule.weights * at_nodes.T) @ at_nodes
    i, j = np.unravel_index(np.argmax(misses := np.abs(gram - np.eye(len(gram)))), gram.shape)
    if misses[i, j] > 1e-2:
        raise ValueError(
            f"The basis is not orthonormal on {space.domain!r}: functions {i} and {j} have the inner product "
            f"{gram[i, j]:.3g}. Lp(domain).orthonormalize makes one that is."
        )
    pairs = Eigenpairs(values, Eigenfunctions.of(at, space.domain.schema, at_nodes), rule, at_nodes)
    order = np.argsort(-values, kind="stable")[: np.count_nonzero(values)]
    return KarhunenLoeve(pairs.subset(order), space.domain, mean, values.sum())
