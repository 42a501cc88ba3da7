"""Readings of functionals as users give them, and the parameters that they point to."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from mercer.inference.doubts import doubt_convergence
from mercer.inference.readings import Noises, ReadingEvidence
from mercer.inputs import Array, Schema, as_row_values, as_targets
from mercer.kernels import RBF, Kernel, Learn, Matern
from mercer.kernels.parameters import Clues, Free
from mercer.models.trend import Trend
from mercer.solvers.conditioning import split_trend, typical_size
from mercer.solvers.kriging import Prior
from mercer.spaces.atoms import Atoms
from mercer.spaces.functionals import Functional

_MOST_TO_LEARN_FROM, _MOST_ATOMS, _FEW_ATOMS = 1200, 6000, 1000


@dataclass(frozen=True)
class Entry:
    """One functional that a user passed, what was read of it, and what was said of the noise."""

    functional: Functional
    values: Array
    noise: Any

    @classmethod
    def listed(cls, functionals: Any, values: Any, noise: Any) -> list[Self]:
        if isinstance(functionals, Functional):
            functionals, values, noise = [functionals], [values], [noise]
        if not isinstance(functionals, list | tuple) or not all(isinstance(one, Functional) for one in functionals):
            raise TypeError("Pass a functional from mercer.spaces, or a list of them. For values at X: Evaluation(X).")
        noise = noise if isinstance(noise, list | tuple) else [noise] * len(functionals)
        if not functionals or not hasattr(values, "__len__") or not len(functionals) == len(values) == len(noise):
            raise ValueError(
                f"There are {len(functionals)} functionals. Give a list of values, and of noises, to match."
            )
        read = (as_targets(np.ravel(one), np.size(one), "values").reshape(np.shape(one)) for one in values)
        return [cls(*parts) for parts in zip(functionals, read, noise, strict=True)]

    @property
    def learns(self) -> bool:
        return self.noise is None or isinstance(self.noise, Learn)

    @property
    def kinds(self) -> int:
        """How many noises it would learn: the columns of a gradient have units of their own."""
        return self.values.shape[1] if self.values.ndim == 2 else 1

    def atoms(self, kernel: Kernel, schema: Schema, least: int) -> Atoms:
        atoms = self.functional.atoms(kernel, schema, least)
        if not len(atoms) or np.squeeze(self.values).shape != tuple(side for side in atoms.shape if side != 1):
            raise ValueError(f"{self.functional!r} has the shape {atoms.shape}, but its values {self.values.shape}.")
        return atoms

    def variances(self, noise: Any) -> Array:
        if np.shape(noise) not in ((), self.values.shape, self.values.shape[1:]):
            raise ValueError(f"A noise of shape {np.shape(noise)} does not suit values of shape {self.values.shape}.")
        return as_row_values(np.broadcast_to(noise, self.values.shape).ravel(), self.values.size, "noise")


def atoms_of(entries: list[Entry], kernel: Kernel, schema: Schema, budget: int) -> Atoms:
    """With regions as finely resolved as a `budget` of atoms allows, and at least as the kernel needs."""
    atoms = Atoms.joined([entry.atoms(kernel, schema, 4) for entry in entries])
    regions = int(np.sum(np.diff(atoms.entries[2]) >= 16))
    if regions and (least := min(budget // (4 * regions), 256)) >= 16:
        atoms = Atoms.joined([entry.atoms(kernel, schema, 4 ** int(np.log2(least) / 2)) for entry in entries])
    return atoms


def values_of(entries: list[Entry]) -> Array:
    return np.concatenate([entry.values.ravel() for entry in entries])


def noises_of(entries: list[Entry], variances: Array) -> Noises:
    """`variances` are the readings' own without noise, which give a learned noise its start."""
    known, groups = [], []
    free: list[Free] = []
    starts = np.cumsum([entry.values.size for entry in entries])[:-1]
    for entry, own in zip(entries, np.split(variances, starts), strict=True):
        known.append(entry.variances(0.0 if entry.learns else entry.noise))
        groups.append(np.arange(len(own)) % entry.kinds + len(free) if entry.learns else np.full(len(own), -1))
        for size in own.reshape(-1, entry.kinds).mean(axis=0) if entry.learns else ():
            free.append(Free(0.01 * size, 1e-10 * size, 1e6 * size, label="a noise").told(entry.noise))
    return Noises(np.concatenate(known), np.concatenate(groups), free)


def with_noises(entries: list[Entry], learned: list[float]) -> list[Entry]:
    each, filled = iter(learned), []
    for entry in entries:
        found = [next(each) for _ in range(entry.kinds * entry.learns)]
        filled.append(replace(entry, noise=np.array(found) if len(found) > 1 else found[0]) if found else entry)
    return filled


def learn(
    entries: list[Entry], kernel: Kernel | None, trend: Trend, outline: Atoms, seed: int
) -> tuple[Kernel, list[Entry]]:
    """The bound kernel, and the entries with every noise known. `outline` resolves regions coarsely."""
    if kernel is not None:
        candidates = [kernel]
    elif len(outline.points) <= _FEW_ATOMS and len(outline) <= 300:
        candidates = [Matern(nu=1.5), Matern(nu=2.5), RBF()]
    else:
        candidates = [Matern(nu=1.5 if outline.directions is None else 2.5)]
    fits = [_learn_one(entries, one.bind(trend.schema, outline.points), trend, outline, seed) for one in candidates]
    _, converged, fitted, learned = min(fits, key=lambda fit: fit[0])
    doubt_convergence(converged)
    return fitted, with_noises(entries, learned)


def _learn_one(
    entries: list[Entry], kernel: Kernel, trend: Trend, outline: Atoms, seed: int
) -> tuple[float, bool, Kernel, list[float]]:
    known = outline.apply_to_trend(lambda X: trend.at(X, 0 * trend.start)[:, 0], outline.points)
    values, shares = values_of(entries) - known, abs(outline.matrix)
    felt = shares.T @ (1 / shares.sum(axis=1)) > 1e-4  # the far tails of a distribution say nothing of the scale
    clues = Clues(outline.points[felt], (shares.T @ values)[felt])
    resolved = kernel.guess(clues, 1.0)[0]
    atoms = atoms_of(entries, resolved, trend.schema, 0)
    variances, design = atoms.variances(resolved), atoms.apply_to_trend(trend.basis, outline.points)
    require_informative(variances, resolved)
    design = design @ split_trend(design, variances, typical_size(Prior(resolved), outline))[0]
    scaled = np.column_stack([values, design]) / np.sqrt(variances)[:, None]
    values = values - design @ np.linalg.lstsq(scaled[:, 1:], scaled[:, 0])[0]
    size = np.mean(values**2 / variances) if len(values) > design.shape[1] else 0.0
    guess = kernel.guess(clues, float(size or np.mean(scaled[:, 0] ** 2) or 1.0))
    noises = noises_of(entries, atoms.variances(guess[0]))
    # A shorter length scale than was guessed may need finer rules, and then a second round.
    for _ in range(2):
        rows = _sample(entries, atoms, seed)
        some, trend_rows = atoms.subset(rows), design[rows]
        trend_rows = trend_rows @ split_trend(trend_rows, variances[rows], typical_size(Prior(resolved), outline))[0]
        sampled = replace(noises, known=noises.known[rows], groups=noises.groups[rows])
        evidence = ReadingEvidence(guess, lambda k, s=some: s.covariances(k, s), sampled, trend_rows, values[rows])  # type: ignore[misc]
        found = evidence.learn()
        fitted, learned = evidence.at(found.point.theta)
        before, atoms = atoms, atoms_of(entries, fitted, trend.schema, 0)
        if len(atoms.points) < 2 * len(before.points):
            break
    return found.point.value, found.converged, fitted, learned


def require_informative(variances: Array, kernel: Kernel) -> None:
    if not (variances > 0).all():
        raise ValueError(
            f"Reading {np.argmin(variances > 0)} (counting from 0) does not vary under {kernel.expression(4)}, as with "
            "a derivative in a column that the kernel ignores. Leave it out, or change the kernel."
        )


def _sample(entries: list[Entry], atoms: Atoms, seed: int) -> Array:
    """The readings to learn from: all that are affordable, with a fair share for each entry."""
    rng = np.random.default_rng(seed)
    turns = np.concatenate([rng.permutation(entry.values.size) for entry in entries])
    order = np.argsort(turns, kind="stable")[:_MOST_TO_LEARN_FROM]
    affordable = np.cumsum(np.diff(atoms.entries[2])[order]) <= _MOST_ATOMS
    return np.sort(order[: max(affordable.sum(), 30)])
