"""The Gaussian field as an object: draw it, expand it, condition it, and apply it to test functions."""

from numbers import Real
from typing import TYPE_CHECKING, Any

import numpy as np

from mercer.domains import Domain
from mercer.domains.base import on_line
from mercer.engine.progress import progress
from mercer.engine.threads import own_threads
from mercer.fields.choice import choose
from mercer.fields.generalized import Pairings, as_tests
from mercer.fields.operator import CovarianceOperator
from mercer.fields.places import Places
from mercer.fields.samplers import generator
from mercer.inputs import Array, Schema, as_count, as_draw_count
from mercer.kernels import Kernel
from mercer.kernels.base import read_points
from mercer.kernels.draws import FREQUENCIES, prior_draws
from mercer.spaces.functions import Function, as_function

if TYPE_CHECKING:
    from mercer.fields.conditional import ConditionedField
    from mercer.fields.karhunen_loeve import KarhunenLoeve


class GaussianField:
    """A random function u with E u(x) = mean(x) and Cov(u(x), u(y)) = kernel(x, y).

    Parameters that the kernel leaves out are 1. The mean is a number, or a callable of a (points, columns) array,
    or of a flat one on a line.
    """

    def __init__(self, kernel: Kernel, mean: Any = 0.0) -> None:
        if not isinstance(kernel, Kernel):
            raise TypeError(f"GaussianField needs a kernel, such as mercer.kernels.Matern(), not {kernel!r}.")
        if not (callable(mean) or (isinstance(mean, Real) and np.isfinite(float(mean)))):
            raise TypeError(f"The mean of a field is a finite number or a function of points, not {mean!r}.")
        self.kernel, self.mean = kernel, mean

    def __repr__(self) -> str:
        return f"GaussianField({self.kernel.expression(4)}, mean={self.mean!r})"

    @staticmethod
    def from_eigenpairs(eigenvalues: Any, basis: Any, domain: Any = None, *, mean: Any = 0.0) -> "KarhunenLoeve":
        """The field mean + Σⱼ √eigenvalueⱼ ξⱼ basisⱼ, for independent standard normal ξⱼ.

        The basis is one from `mercer.spaces`, or a list of functions that are orthonormal on `domain`.
        """
        from mercer.fields.karhunen_loeve import from_basis

        return from_basis(eigenvalues, basis, domain, mean)

    def sample(self, where: Any, n: int | None = None, random_state: Any = None) -> Array:
        """Joint draws at points, or on a `Grid` or a mesh, in its shape. With `n`, a first axis counts the draws."""
        Places.of(where, kernel=self.kernel).count(n)
        return self.simulator(where).sample(n, random_state)

    def simulator(self, where: Any) -> "Simulator":
        """What `sample` prepares: it says which method was chosen, and draws again at no further set-up."""
        return Simulator(self, Places.of(where, kernel=self.kernel))

    def sample_functions(
        self, domain: Any, n: int | None = None, random_state: Any = None, *, waves: int = FREQUENCIES
    ) -> Function:
        """A draw that can be evaluated anywhere, or `n` of them as the columns of one function.

        `domain`, or some points, gives the columns. A stationary kernel's draws are sums of so many random `waves`.
        """
        X, schema = (
            (domain.quadrature(16).points, domain.schema)
            if isinstance(domain, Domain)
            else read_points(on_line(domain), self.kernel)
        )
        count, waves = as_draw_count(n), as_count(waves, "waves")
        rule = prior_draws(self.kernel.bind(schema, X), X, count, generator(random_state), waves)
        mean, columns = self.mean_on(schema).at, 0 if n is None else slice(None)
        return Function(lambda X: (mean(X)[:, None] + rule(X))[:, columns], schema)

    def condition(self, X: Any, y: Any, noise: Any = 0.0) -> "ConditionedField":
        """The field given y = u(X) + errors. `noise` is their variance: a number, or one for each row."""
        from mercer.fields.conditional import ConditionedField

        return ConditionedField(self, *read_points(on_line(X), self.kernel), y, noise)

    def covariance_operator(self, domain: Any) -> CovarianceOperator:
        return CovarianceOperator(self.kernel, domain)

    def karhunen_loeve(self, domain: Any, n_terms: int | None = None, *, share: float | None = None) -> "KarhunenLoeve":
        """The expansion in L² of a domain, cut at `n_terms`, or at the fewest that hold a `share` of the variance."""
        from mercer.fields.karhunen_loeve import KarhunenLoeve

        operator = self.covariance_operator(domain)
        return KarhunenLoeve(operator.leading(n_terms, share), operator.domain, self.mean, operator.trace())

    def apply(self, functions: Any, domain: Any) -> Pairings:
        """The law of ∫ u f over the domain, for a test function f or each of a list of them."""
        tests, operator = as_tests(functions), self.covariance_operator(domain)
        means = [operator.space.inner(self.mean, f) if self.mean else 0.0 for f in tests]
        return Pairings(np.array(means), operator.gram(tests))

    def cameron_martin_norm(self, f: Any, domain: Any) -> float:
        """The norm of f in the kernel's RKHS on the domain. It is finite just if a shift by f leaves the field's
        law equivalent to what it was."""
        return self.covariance_operator(domain).cameron_martin_norm(f)

    def mean_on(self, schema: Schema) -> Function:
        function = as_function(self.mean, schema, "the field")
        return Function(lambda X: function.at(X).reshape(len(X)), schema)


class Simulator:
    """A field, ready to be drawn at fixed points.

    Attributes
    ----------
    method : how it draws.
    error : the largest error in a covariance, as a share of the variance. Up to 1e-8 it is rounding.
    """

    def __init__(self, field: GaussianField, places: Places) -> None:
        places.count(None)
        self._places = places
        if not places.size:
            raise ValueError("There are no points to draw at.")
        self._mean = field.mean_on(places.schema).at(places.points) if callable(field.mean) else field.mean
        with progress("Preparing to draw"), own_threads():
            self.sampler = choose(field.kernel.bind(places.schema, places.outline), places.where, places.schema)
        self.method, self.error = self.sampler.method, self.sampler.error

    def __repr__(self) -> str:
        return f"draws at {self._places.size:,} points by {self.sampler!r}"

    def sample(self, n: int | None = None, random_state: Any = None) -> Array:
        with progress("Drawing"), own_threads():
            draws = self.sampler.draw(self._places.count(n), generator(random_state))
        draws += self._mean
        return self._places.shaped(draws, n)
