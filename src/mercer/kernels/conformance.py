"""The tests that every kernel must pass, and a search for proof that one is not positive semidefinite."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np

from mercer.engine.threads import own_threads
from mercer.engine.tiles import Tile
from mercer.inputs import KINDS, Array, Schema, as_seed, as_targets
from mercer.kernels.base import Kernel, read_points
from mercer.kernels.parameters import Clues

_POINTS, _MOST_POINTS, _LATTICE = 100, 400, 1024
_SCALES = 2.0 ** np.arange(-8, 15)
_ROUNDING, _DIFFERENCES, _STEP = 1e-9, 1e-4, 1e-5
_INPUT_STEPS = (1e-4, 1e-6, 1e-8)  # of a column's range, since the kernel's own scale is not known


@dataclass(frozen=True)
class Witness:
    """Proof that a kernel is not positive semidefinite: `coefficients @ kernel(points) @ coefficients` is `value`."""

    points: Any
    coefficients: Array
    value: float
    frequency: Array | None = None
    """If the coefficients are a wave: the angular frequency at which the kernel's Fourier transform is negative."""


@dataclass(frozen=True, repr=False)
class KernelCheck:
    """True if nothing failed."""

    failures: dict[str, str]
    """What went wrong, by the name of the test."""
    witness: Witness | None = None

    def __bool__(self) -> bool:
        return not self.failures

    def __repr__(self) -> str:
        return "\n".join(f"Failed {test}: {why}." for test, why in self.failures.items()) or "The kernel passed."


@own_threads()
def check_kernel(kernel: Any, X: Any = None, *, random_state: Any = 0) -> KernelCheck:
    """Test symmetry, positive semidefiniteness, the diagonal, and the gradients in parameters and inputs.

    A witness proves a kernel invalid; passing is evidence and no proof.

    Parameters
    ----------
    kernel : a kernel, or a plain function that gives the matrix between two arrays of points.
    X : points like those that it is meant for. A stationary kernel is also tried on shrunk and stretched copies.
        By default, points of many scales in one, two and three columns are tried, as far as the kernel takes them;
        a kernel on objects gets random strings or images.
    """
    if not callable(kernel):
        raise TypeError(f"check_kernel takes a kernel or a function of two arrays of points, not {kernel!r:.60}.")
    rng, failures, witness = np.random.default_rng(as_seed(random_state)), dict[str, str](), None
    for schema, layouts in _layouts(kernel, X, rng):
        matrix = _matrix_rule(kernel, schema, layouts[0])
        for points in layouts:
            values = matrix(points, points)
            if not np.isfinite(values).all():
                return KernelCheck({"values": "some are not finite"})
            if _gap(values, values.T) > _ROUNDING:
                return KernelCheck({"symmetry": f"k(x, y) and k(y, x) differ by {np.abs(values - values.T).max():.3g}"})
            witness = _stronger(witness, _negative_form(values, schema, points))
        if isinstance(kernel, Kernel):
            bound = kernel.bind(schema, layouts[0])
            if kernel.stationary and not schema.objects:
                witness = _negative_wave(bound, schema, layouts[0][0]) or witness
            failures |= _inconsistencies(bound, layouts[0][:40], rng)
    if witness:
        wave = "" if witness.frequency is None else f", a wave of angular frequency {witness.frequency.round(6)},"
        why = f"coefficients of unit norm at {len(witness.coefficients)} points{wave} give {witness.value:.3g}"
        failures = {"positive semidefiniteness": why} | failures
    return KernelCheck(failures, witness)


def _layouts(kernel: Any, X: Any, rng: np.random.Generator) -> Iterator[tuple[Schema, list[Array]]]:
    """Sets of points for each choice of columns. The first of each is the most typical."""
    if X is None and isinstance(kernel, Kernel):
        X = _objects_for(kernel, rng)
    if X is not None:
        points, schema = read_points(X, kernel)
        if len(points) < 2:
            raise ValueError("check_kernel needs at least two points in X.")
        some = points[np.sort(rng.permutation(len(points))[:_MOST_POINTS])]
        stretches = _SCALES[4:13] if getattr(kernel, "stationary", False) and not schema.objects else ()
        yield schema, [some, *(some[0] + (some[:_POINTS] - some[0]) * stretch for stretch in stretches)]
        return
    refusals = []
    for width in (1, 2, 3):
        schema, side = Schema.numeric(width), round(_POINTS ** (1 / width))
        shapes = rng.random((_POINTS, width)), np.indices((side,) * width).reshape(width, -1).T / side
        layouts = []
        for points in (scale * shape for scale in (1.0, *_SCALES) for shape in shapes):
            try:
                _matrix_rule(kernel, schema, points)(points, points[:1])
                layouts.append(points)
            except (ValueError, IndexError) as refusal:
                refusals.append(refusal)
        if layouts:
            yield schema, layouts
    if len(refusals) == 3 * 2 * (1 + len(_SCALES)):
        raise ValueError(f"The kernel refused all the default points, so pass some as X. It said: {refusals[-1]}")


def _objects_for(kernel: Kernel, rng: np.random.Generator) -> list[Any] | None:
    """Random points for a kernel that takes no numbers. A small image serves as a sample too."""
    kinds = set(KINDS).intersection(*(leaf.takes for leaf in kernel.leaves()))
    if "numbers" in kinds or not kinds:
        return None
    if "text" in kinds:
        return ["".join(rng.choice(list("ab c"), length)) for length in rng.integers(4, 30, 40)]
    return list(rng.random((40, 8, 8)) * rng.random((40, 1, 1)))


def _matrix_rule(kernel: Any, schema: Schema, typical: Array) -> Callable[[Array, Array], Array]:
    if isinstance(kernel, Kernel):
        bound = kernel.bind(schema, typical)
        return lambda X, Y: bound.gram(X, Y).dense()

    def matrix(X: Array, Y: Array) -> Array:
        if not np.ndim(values := kernel(schema.table(X), schema.table(Y))):
            raise TypeError(
                "check_kernel needs a function that gives the matrix between two arrays of points. For a k of two "
                "single points, pass lambda X, Y: scipy.spatial.distance.cdist(X, Y, k)."
            )
        return as_targets(values, len(X), "kernel(X, Y)").reshape(-1, len(Y))

    return matrix


def _gap(found: Array, expected: Array) -> float:
    return float(np.nan_to_num(np.abs(found - expected).max() / (np.abs(expected).max() or 1.0), nan=np.inf))


def _stronger(*witnesses: Witness | None) -> Witness | None:
    return min(filter(None, witnesses), key=lambda witness: witness.value, default=None)


def _negative_form(values: Array, schema: Schema, points: Array) -> Witness | None:
    eigenvalues = np.linalg.eigvalsh(values)
    if eigenvalues[0] >= -_ROUNDING * np.abs(eigenvalues).max():
        return None
    return Witness(schema.table(points), np.linalg.eigh(values)[1][:, 0], float(eigenvalues[0]))


def _negative_wave(kernel: Kernel, schema: Schema, start: Array) -> Witness | None:
    """Search along each column. Cutting a valid kernel off can itself make Fourier coefficients negative, so it is
    tapered by a triangle, which cannot."""
    steps, best = np.arange(_LATTICE), (0.0, start, 0.0)
    for step in (scale / 16 * np.eye(len(start))[column] for column in kernel.used_columns() for scale in _SCALES):
        values = kernel.gram(start + np.outer(steps, step), start[None]).dense()[:, 0]
        transform = 2 * np.fft.rfft(values * (1 - steps / _LATTICE), 2 * _LATTICE).real - values[0]
        if (least := transform.min() / (np.abs(transform).max() or 1.0)) < min(best[0], -1e3 * _ROUNDING):
            best = least, step, np.pi * np.argmin(transform) / _LATTICE
    least, step, turn = best
    if not least:
        return None
    points = start + np.outer(steps, step)
    waves = np.column_stack([np.cos(turn * steps), np.sin(turn * steps)])
    forms = np.sum(waves * (kernel.gram(points) @ waves), axis=0)
    wave = waves[:, np.argmin(forms)]
    size = np.linalg.norm(wave)
    return Witness(schema.table(points), wave / size, float(forms.min() / size**2), turn * step / (step @ step))


def _inconsistencies(kernel: Kernel, X: Array, rng: np.random.Generator) -> dict[str, str]:
    slope_gap = min(_slope_gap(kernel, X, step) for step in _INPUT_STEPS)
    gaps = {
        "the diagonal": (_gap(kernel.gram(X).diagonal(), kernel.gram(X).dense().diagonal()), _ROUNDING, "the matrix"),
        "the parameters' gradient": (_gradient_gap(kernel, X, rng), _DIFFERENCES, "differences"),
        "the inputs' gradient": (slope_gap, _DIFFERENCES, "differences"),
    }
    return {test: f"it is {gap:.2%} from {truth}" for test, (gap, most, truth) in gaps.items() if gap > most}


def _gradient_gap(kernel: Kernel, X: Array, rng: np.random.Generator) -> float:
    """For the parameters that a fit would learn, near their first guesses."""
    kernel, free = kernel.guess(Clues(X, rng.standard_normal(len(X))), 1.0)
    thetas = [rng.uniform(-0.2, 0.2, one.size) for one in free]
    weights = (half := rng.standard_normal((len(X), len(X)))) + half.T

    def moved(which: int, step: Array | float) -> Kernel:
        values = (one.value(thetas[at] + (step if at == which else 0)) for at, one in enumerate(free))
        return kernel.map_leaves(lambda leaf: leaf.having(**{name: next(values) for name in leaf.learned}))

    def difference(which: int, step: Array) -> float:
        above, below = (moved(which, sign * step).gram(X).dense() for sign in (1, -1))
        return float(np.sum(weights * (above - below)) / (2 * _STEP))

    if not free:
        return 0.0
    pulled = moved(0, 0.0).gram(X).pullback(lambda rows, columns: weights[rows, columns])
    pieces = np.split(pulled, np.cumsum([one.size for one in free])[:-1])
    found = np.concatenate(
        [one.jacobian(theta) @ piece for one, theta, piece in zip(free, thetas, pieces, strict=True)]
    )
    return _gap(found, np.array([difference(at, e) for at, one in enumerate(free) for e in _STEP * np.eye(one.size)]))


def _slope_gap(kernel: Kernel, X: Array, step: float) -> float:
    """The derivative of k(x, y) in x, in each column where the kernel says that it has one."""
    kernel, worst = kernel.guess(Clues(X, np.zeros(len(X))), 1.0)[0], 0.0
    for column in (at for at in kernel.used_columns() if kernel.smoothness(at) >= 1 and np.ptp(X[:, at])):
        along = np.broadcast_to(np.eye(X.shape[1])[column], X.shape)
        above, below = (X + sign * step * np.ptp(X[:, column]) * along for sign in (1, -1))
        change = kernel.gram(above, X).dense() - kernel.gram(below, X).dense()
        points, tangents = kernel.embed(X), kernel.tangents(X, along)
        found = kernel.input_derivative(Tile(points, points), Tile(tangents, tangents), True, False)
        size = np.abs(kernel.gram(X).diagonal()).max() / np.ptp(X[:, column])
        expected = change / (above - below)[:, [column]]
        worst = max(worst, _gap(np.append(found, size), np.append(expected, size)))
    return worst
