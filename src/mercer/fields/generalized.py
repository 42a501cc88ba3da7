"""Generalised fields, which are known through their integrals against test functions."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np

from mercer.fields.samplers import generator
from mercer.inputs import Array, as_draw_count, as_row_values
from mercer.linalg.cholesky import semidefinite_root
from mercer.spaces.lebesgue import Lp


@dataclass(frozen=True)
class Pairings:
    """The joint normal law of the numbers ⟨u, fᵢ⟩, for a field u and test functions fᵢ."""

    mean: Array
    covariance: Array

    def sample(self, n: int | None = None, random_state: Any = None) -> Array:
        """A value for each test function, in each of `n` rows."""
        sds = np.sqrt(np.maximum(self.covariance.diagonal(), 0.0))
        unit = np.where(sds > 0, sds, 1.0)
        root = semidefinite_root(self.covariance / np.outer(unit, unit))[0]
        draws = self.mean + generator(random_state).standard_normal((as_draw_count(n), root.shape[1])) @ root.T * sds
        return draws[0] if n is None else draws


def as_tests(functions: Any) -> list[Any]:
    tests = list(functions) if isinstance(functions, Iterable) else [functions]
    if not tests:
        raise ValueError("apply needs at least one test function.")
    return tests


class WhiteNoise:
    """The generalised field W with Cov(⟨W, f⟩, ⟨W, g⟩) = variance · ⟨f, g⟩. It has no values at points."""

    def __init__(self, variance: float = 1.0) -> None:
        self.variance = float(as_row_values(variance, 1, "variance")[0])

    def __repr__(self) -> str:
        return f"WhiteNoise(variance={self.variance:g})"

    def apply(self, functions: Any, domain: Any) -> Pairings:
        """The law of its integrals against a test function, or each of a list of them."""
        tests = as_tests(functions)
        return Pairings(np.zeros(len(tests)), self.variance * Lp(domain).gram(tests))

    def cameron_martin_norm(self, f: Any, domain: Any) -> float:
        """Its Cameron–Martin space is L² itself."""
        norm = Lp(domain).norm(f)
        return norm and (norm / self.variance**0.5 if self.variance else np.inf)

    def sample(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "White noise has no point values: its average over a cell has variance 1 / volume, which grows without "
            "bound as the cell shrinks. Use apply(test_functions, domain).sample()."
        )

    sample_functions = simulator = condition = __call__ = sample

    def karhunen_loeve(self, *arguments: Any, **options: Any) -> NoReturn:
        raise TypeError(
            "White noise has no leading terms: its covariance operator is a multiple of the identity, of infinite "
            "trace. Its coordinates in any orthonormal basis are independent: use apply(basis, domain)."
        )
