"""Gaussian processes that observe and predict linear functionals: values, derivatives, integrals and their sums."""

from copy import copy
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from mercer.engine.progress import progress
from mercer.engine.threads import own_threads
from mercer.inference.readings import ReadingEvidence
from mercer.inputs import Array, Schema, as_seed, warn
from mercer.kernels import Constant, Kernel, Matern
from mercer.models.base import Estimator, as_kernel, derived, forget_fit, remember_columns, require_fitted
from mercer.models.gp.readings import Entry, atoms_of, learn, noises_of, require_informative, values_of, with_noises
from mercer.models.gp.regressor import GPRegressor
from mercer.models.summary import Facts, counted, kernel_lines, summarize
from mercer.models.trend import Trend
from mercer.solvers.conditioning import Conditioned
from mercer.solvers.kriging import Prior
from mercer.solvers.sites import JITTERS, with_jitter
from mercer.spaces.atoms import Atoms
from mercer.spaces.functionals import Evaluation, Functional
from mercer.spaces.functions import Expansion

_MANY_VALUES, _ATOM_BUDGET = 1500, 5000


@dataclass(frozen=True)
class Readings:
    atoms: Atoms
    values: Array
    noise: Array


class FunctionalGP(Estimator):
    """A trend and a Gaussian process, as in `GPRegressor`, that are known through readings of any functionals.

        FunctionalGP().fit([Evaluation(X), Gradient(X)], [y, slopes])

    Whatever is left out is learned by restricted likelihood, from up to 1,200 readings. More than 1,500 plain values
    are fitted first by `GPRegressor` and its solvers, and decide the kernel alone. The other readings are dense.

    Parameters
    ----------
    kernel : by default Matérn 3/2, Matérn 5/2 or RBF.
    noise : the variance of a reading, or a list with one entry for each functional. An entry may be an array. By
        default each functional learns its own, and a gradient one for each column.

    Attributes
    ----------
    kernel_, noise_, function_
    """

    def __init__(
        self, kernel: Kernel | None = None, *, noise: Any = None, trend: Any = "constant", random_state: Any = 0
    ) -> None:
        self.kernel, self.noise, self.trend, self.random_state = kernel, noise, trend, random_state

    def fit(self, functionals: Any, values: Any) -> Self:
        """`values` has the shape of the functional, or is a list to match a list of them."""
        entries, kernel = Entry.listed(functionals, values, self.noise), as_kernel(self.kernel)
        schemas, seed = [entry.functional.anchor() for entry in entries], as_seed(self.random_state)
        schema, anchor = next((one for one in schemas if one[0].names), schemas[0])
        outline = atoms_of(entries, Constant().bind(schema, anchor), schema, 0)
        plain = [entry.values.size * (type(entry.functional) is Evaluation) for entry in entries]
        forget_fit(self)
        with progress("Fitting"), own_threads():
            if max(plain) > _MANY_VALUES:
                many = entries.pop(at := int(np.argmax(plain)))
                kernel = Matern(nu=2.5) if kernel is None and outline.directions is not None else kernel
                self._extend(base := self._fit_values(many, kernel, seed), entries)
                self.noise_.insert(at, base.noise_ if many.learns else many.noise)
                return self
            self._trend = Trend.fitted(self.trend, schema, outline.points, np.zeros((len(outline.points), 1)))[0]
            self.kernel_, entries = learn(entries, kernel, self._trend, outline, seed)
            self._base: GPRegressor | None = None
            self._start(schema, outline.points)
            return self._add(entries, atoms_of(entries, self.kernel_, schema, _ATOM_BUDGET))

    def _fit_values(self, entry: Entry, kernel: Kernel | None, seed: int) -> GPRegressor:
        assert isinstance(entry.functional, Evaluation)
        X, shared = entry.functional.X, entry.learns or not np.ndim(entry.noise)
        base = GPRegressor(kernel, noise=entry.noise if shared else None, trend=self.trend, random_state=seed)
        rows = np.asarray(X)[:, None] if np.ndim(X) == 1 else X
        return base.fit(rows, entry.values.ravel(), noise=None if shared else entry.noise)

    def _start(self, schema: Schema, data: Array) -> None:
        remember_columns(self, schema)
        self.noise_: list[Any] = []
        self._readings: list[Readings] = []
        self._extent = np.array([data.min(axis=0), data.max(axis=0)])

    def _extend(self, base: GPRegressor, entries: list[Entry]) -> Self:
        if len(base.target_scale_) > 1:
            raise ValueError("Conditioning on functionals takes a model with one target. Fit one for each.")
        self._base, self._trend, self.kernel_ = _snapshot(base), base._trend, base.kernel_
        self._start(base.schema_, base._train)
        return self._observe(entries) if entries else self

    def condition(self, functionals: Any, values: Any, noise: Any = 0.0) -> Self:
        """A new model that also knows these readings, with the same kernel. `noise=None` learns theirs."""
        require_fitted(self)
        with progress("Conditioning"), own_threads():
            return _snapshot(self)._observe(Entry.listed(functionals, values, noise))

    def _observe(self, entries: list[Entry]) -> Self:
        atoms = atoms_of(entries, self._prior.kernel, self.schema_, _ATOM_BUDGET)
        require_informative(variances := atoms.variances(self._prior.kernel), self.kernel_)
        if any(entry.learns for entry in entries):
            covariance, surprise = self._covariance(atoms), values_of(entries) - atoms.apply(self.function_)
            if not np.isfinite(covariance).all():
                raise ValueError("The earlier readings leave these open, so their noise cannot be learned. Give it.")
            fixed = self._prior.kernel.map_leaves(lambda leaf: leaf.having(learned={}))
            noises, no_trend = noises_of(entries, variances), np.empty((len(atoms), 0))
            evidence = ReadingEvidence((fixed, []), lambda _: covariance, noises, no_trend, surprise)
            entries = with_noises(entries, evidence.at(evidence.learn().point.theta)[1])
        return self._add(entries, atoms)

    def _add(self, entries: list[Entry], atoms: Atoms) -> Self:
        noise = np.concatenate([entry.variances(entry.noise) for entry in entries])
        self._readings = [*self._readings, Readings(atoms, values_of(entries).copy(), noise)]
        self.noise_ = [*self.noise_, *(entry.noise for entry in entries)]
        self.schema_ = self.schema_.holding(np.vstack([self._extent, *(one.atoms.points for one in self._readings)]))
        for name in derived(self) - {"_prior"}:
            delattr(self, name)
        assert self._conditioned
        if self._conditioned.unknown.size:
            warn(
                "The readings leave part of the trend open, as slopes do a level. Whatever depends on it has an "
                "arbitrary mean and an infinite sd. Add a value, or give a known trend, such as trend=0."
            )
        if (miss := np.abs(self._conditioned.misfit).max()) > 1e-3:
            warn(f"The readings contradict each other, and are missed by up to {miss:.2g} prior sds. Allow noise.")
        return self

    @cached_property
    def _prior(self) -> Prior:
        return self._base._kriging if self._base else Prior(self.kernel_.bind(self.schema_, self._extent))

    @cached_property
    def _atoms(self) -> Atoms:
        return Atoms.joined([one.atoms for one in self._readings])

    @cached_property
    def _conditioned(self) -> Conditioned | None:
        if not self._readings:
            return None
        atoms, (values, noise) = self._atoms, np.hstack([[one.values, one.noise] for one in self._readings])
        surprise = values - atoms.apply(self._earlier_mean)
        return with_jitter(
            partial(Conditioned, self._prior, atoms, self._design(atoms), surprise, noise), list(JITTERS)
        )

    @property
    def _earlier_mean(self) -> Expansion:
        if self._base:
            return self._base.function_ if self._base.function_.weights.ndim == 1 else self._base.function_[0]
        return self._expansion(self._extent, np.zeros(2), lambda X: self._trend.at(X, 0 * self._trend.start))

    @cached_property
    def function_(self) -> Expansion:
        """The posterior mean, as a function."""
        require_fitted(self)
        if not (found := self._conditioned):
            return self._earlier_mean
        atoms, trend = self._atoms, self._trend
        change = self._expansion(atoms.points, found.atom_weights, lambda X: trend.basis(X) @ found.coefficients)
        change.directions = atoms.directions
        if self._base:
            change += self._expansion(self._base._train, found.site_weights)
        return self._earlier_mean + change

    def predict(self, X: Any, return_std: bool = False, return_cov: bool = False) -> Any:
        """The posterior mean of a functional, or of the function at X, and on request its sd or covariance.

        These are of the function itself, without noise.
        """
        require_fitted(self)
        if return_std and return_cov:
            raise ValueError("Ask for return_std or return_cov, not both.")
        with progress("Predicting"), own_threads():
            atoms = (X if isinstance(X, Functional) else Evaluation(X)).atoms(self._prior.kernel, self.schema_)
            mean = atoms.arranged(atoms.apply(self.function_))
            if return_std:
                process = self._conditioned or self._prior
                return mean, atoms.arranged(np.sqrt(process.variances(atoms, self._design(atoms))))
            return (mean, self._covariance(atoms)) if return_cov else mean

    def summary(self) -> str:
        """The kernel, and the noise of each functional's readings."""
        require_fitted(self)
        count = sum(len(one.values) for one in self._readings) + (len(self._base._rows) if self._base else 0)
        noises = ", ".join(f"{np.mean(noise):.4g}" for noise in self.noise_)
        facts: Facts = {"Kernel": kernel_lines(self.kernel_), "Noise": f"mean variance by functional: {noises}"}
        return summarize(self, "Gaussian process", counted(count, "reading"), facts)

    def _covariance(self, atoms: Atoms) -> Array:
        if self._conditioned:
            return self._conditioned.covariance(atoms, self._design(atoms))
        return self._prior.influence(atoms, self._design(atoms))[0]

    def _design(self, atoms: Atoms) -> Array:
        return atoms.apply_to_trend(self._trend.basis, self._extent)

    def _expansion(self, points: Array, weights: Array, offset: Any = None) -> Expansion:
        return Expansion(self._prior.kernel, self.schema_, points, weights, offset)


def condition(gp: GPRegressor, functionals: Any, values: Any, noise: Any) -> FunctionalGP:
    """What `GPRegressor.condition` does."""
    require_fitted(gp)
    model = FunctionalGP(gp.kernel_, noise=noise, trend=gp.trend, random_state=gp.random_state)
    with progress("Conditioning"), own_threads():
        return model._extend(gp, Entry.listed(functionals, values, noise))


def _snapshot(model: Any) -> Any:
    """A copy that later fits of the original leave alone, and that keeps its factorisations."""
    twin = copy(model)
    vars(twin).update(vars(model))
    return twin
