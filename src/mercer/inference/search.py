"""Grow the default kernel, a sum of Matérn kernels and perhaps a polynomial, while penalised likelihood improves."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Literal, Self

import numpy as np

from mercer.engine.progress import tick
from mercer.engine.threads import own_threads
from mercer.inference.coordinates import Coordinates
from mercer.inference.evidence import Evaluation
from mercer.inference.learning import ROUGH, Learner, Stage, best_of, relearning
from mercer.inference.optimiser import Minimum
from mercer.inference.spikes import without_spikes
from mercer.inference.tails import plane_for_tails
from mercer.inputs import Array
from mercer.kernels import RBF, Categorical, Constant, Kernel, Learn, Matern, Sum
from mercer.kernels.defaults import ColumnKinds, named, plain_kernel
from mercer.kernels.scales import column_scales, log_crowding
from mercer.solvers.dense import Dense

_SMOOTHNESS = (0.5, 1.5, 2.5, np.inf)
_MOST_SCALES = 3
_MOST_ROTATED_COLUMNS = 3
_ROWS_PER_PARAMETER = 8
_MOST_UNBOUNDED_SITES, _LARGEST_VARIANCE = 1000, 1e3  # in variances of the target
_PRICE, _MARGIN = 1.5, 0.3  # in log likelihood: of a parameter, and of any change
_TRIFLE = 3e-3  # in log likelihood for each row, which is about that share of the error of prediction
_AMPLE_SITES = 25_000
_PATIENCE_IN_TAILS = 2
_DECISIVE = 5.0  # a gain in log likelihood: odds of 150 to 1 (Kass and Raftery, 1995)
_PATIENCE = 1, 8  # the steps that a change gets to prove itself, without and with new parameters


@dataclass(frozen=True)
class _Scale:
    """One Matérn term, at the values from which its next fit starts."""

    nu: float
    anisotropy: Literal["none", "axes", "full"]
    lengthscale: Array
    variance: float
    label_scale: Any
    """The length scale of the categories that multiply it, if there are any."""

    def stretched(self, by: float, **changes: Any) -> Self:
        return replace(self, lengthscale=by * self.lengthscale, label_scale=by * self.label_scale, **changes)

    def fitted(self, term: Kernel) -> Self:
        radial, *labels = map(vars, term.leaves())
        label_scale = labels[0]["lengthscale"] if labels else self.label_scale
        return replace(self, lengthscale=radial["lengthscale"], variance=radial["variance"], label_scale=label_scale)


class _Search:
    def __init__(self, learner: Learner, kinds: ColumnKinds, most_scales: int = _MOST_SCALES, nu: float = 1.5) -> None:
        self._learner, self._kinds, self._most_scales = learner, kinds, most_scales
        self._width, numbers = len(kinds.numbers) + len(kinds.labels), learner.sites.X[:, kinds.numbers]
        self._is_map = self._width <= _MOST_ROTATED_COLUMNS
        # A kernel can pose as a polynomial by a huge variance, which only exact solvers have the digits for.
        roomy = len(learner.sites) <= _MOST_UNBOUNDED_SITES
        largest = learner.largest_variance or (None if roomy else _LARGEST_VARIANCE * learner.variance)
        self._bounds = (1e-10 * learner.variance, largest) if largest else None
        # The length scales start in proportion to the columns' spreads, so that units do not matter.
        anisotropy: Any = "axes" if log_crowding(numbers).any() else "none"
        lengths = column_scales(numbers)[0] * np.sqrt(len(kinds.numbers))
        self._first = _Scale(nu, anisotropy, lengths, learner.variance, np.sqrt(self._width))
        self._accept([self._first], *learner.first_fit(learner.coordinates(self._term(self._first))))

    def _term(self, scale: _Scale) -> Kernel:
        schema, (numbers, labels, _), bounds = self._learner.schema, self._kinds, self._bounds
        variance = Learn(float(np.clip(scale.variance, *bounds)) if bounds else scale.variance, bounds=bounds)
        shared: dict[str, Any] = {"lengthscale": Learn(scale.lengthscale), "variance": variance}
        shared |= {"anisotropy": scale.anisotropy, "columns": named(schema, numbers)}
        radial = RBF(**shared) if scale.nu == np.inf else Matern(nu=scale.nu, **shared)
        if not labels:
            return radial
        each = scale.anisotropy != "none" and len(labels) > 1
        start = scale.label_scale * np.ones(len(labels)) if each else float(np.exp(np.log(scale.label_scale).mean()))
        return radial * Categorical(lengthscale=Learn(start), columns=named(schema, labels))

    def _accept(self, scales: list[_Scale], found: Minimum[Evaluation], stage: Stage) -> None:
        self.found, self._stage, kernel = found, stage, found.point.kernel
        terms = kernel.parts if isinstance(kernel, Sum) else [kernel]
        self.scales = [scale.fitted(term) for scale, term in zip(scales, terms, strict=True)]

    def _coordinates(self, scales: list[_Scale], *others: Kernel) -> Coordinates:
        return self._learner.coordinates(reduce(add, [*map(self._term, scales), *others]), self.found.point.noise)

    def _try(self, *starts: list[_Scale]) -> bool:
        """Fit one structure from the best of some starts, and keep it if it pays for its parameters."""
        learner, stage, incumbent = self._learner, self._stage, self.found.point
        evidences = [learner.evidence(self._coordinates(scales), stage) for scales in starts]
        origin = np.zeros(evidences[0].coordinates.size)
        if not stage.solver.suits(evidences[0].coordinates.at(origin)[0]):
            return False
        if (start := best_of(evidence(origin) for evidence in evidences)) is None:
            return False
        extra = len(origin) - len(incumbent.theta)
        worth, tolerance, patience = _MARGIN * stage.coarseness(incumbent), ROUGH, np.inf
        # A map is used far from its sites, where a gain that is a trifle in likelihood can be large in accuracy.
        if not self._is_map:
            worth, patience = max(worth, _TRIFLE * incumbent.size), _PATIENCE[extra > 0]
            tolerance = max(ROUGH, worth / (2 * len(origin) * stage.coarseness(incumbent)))
        rival = incumbent.value - worth - _PRICE * extra * stage.coarseness(incumbent)
        found = learner.descend(start.evidence.coordinates, stage, start, tolerance, rival, patience)
        if found.point.value >= rival:
            return False
        self._accept(starts[[*map(id, evidences)].index(id(start.evidence))], found, stage)
        return True

    def _changed(self, at: int, **changes: Any) -> list[_Scale]:
        return [replace(scale, **changes) if place == at else scale for place, scale in enumerate(self.scales)]

    def _affords(self, extra: int) -> bool:
        return len(self._learner.sites) >= _ROWS_PER_PARAMETER * (len(self.found.point.theta) + extra) / 2

    def free_axes(self) -> None:
        if self._width == 1 or not self._affords(min(self._width - 1, 2 + self._width // 6)):
            return
        tick("learning a length scale per column")
        scales = self._changed(0, anisotropy="axes")
        if self._stage.solver.exact:
            self._try(scales, *self._lone_columns(scales[0]))
        else:  # with this many rows the parameters are cheap, and the neighbours must follow them
            coordinates = self._coordinates(scales)
            self._accept(scales, *self._learner.settle(coordinates, self._stage, np.zeros(coordinates.size)))

    def _lone_columns(self, common: _Scale) -> Iterator[list[_Scale]]:
        """Where one length scale finds little but noise, idle columns may be hiding the one that matters."""
        first = self._first
        noisy = self.found.point.noise > self._learner.variance / 2
        if not self._is_map and (noisy or common.lengthscale[0] < first.lengthscale[0] / 3):
            for stretches in np.where(np.eye(len(first.lengthscale)), 0.5 / np.sqrt(self._width), 4.0):
                yield [replace(first.stretched(4.0), anisotropy="axes", lengthscale=stretches * first.lengthscale)]

    def choose_smoothness(self) -> None:
        tick("choosing the smoothness")
        for at in range(len(self.scales)):
            if not self._climb(at, 1):
                self._climb(at, -1)

    def _climb(self, at: int, direction: int) -> bool:
        scale = self.scales[at]
        place = _SMOOTHNESS.index(scale.nu) + direction
        if not 0 <= place < len(_SMOOTHNESS):
            return False
        # A smoother kernel needs a shorter length scale to bend as much.
        stretches = (1.0, 0.5, 0.2) if direction > 0 else (1.0, 3.0)
        starts = [self._changed(at, nu=_SMOOTHNESS[place], lengthscale=by * scale.lengthscale) for by in stretches]
        if direction > 0 and (excess := scale.variance / self._first.variance) > 10:
            # A rough kernel that poses as a smooth one by huge scales is a poor start for the real thing.
            shrunk = scale.lengthscale / excess ** (1 / (2 * min(scale.nu, 2.5)))
            starts.append(self._changed(at, nu=_SMOOTHNESS[place], lengthscale=shrunk, variance=self._first.variance))
        return self._try(*starts) and (self._climb(at, direction) or True)

    def rotate(self) -> None:
        if len(self._kinds.numbers) == 1 or not self._affords(self._width**2):
            return
        tick("trying a rotation")
        if any(scale.anisotropy != "full" for scale in self.scales):
            matrices = [np.diag(s.lengthscale) if s.lengthscale.ndim == 1 else s.lengthscale for s in self.scales]
            pairs = zip(self.scales, matrices, strict=True)
            self._try([replace(scale, anisotropy="full", lengthscale=matrix) for scale, matrix in pairs])

    def add_scales(self) -> None:
        while len(self.scales) < self._most_scales and self._affords(4 * (self._width + 1)):
            tick("trying another scale")
            if not self._try(*self._with_another_scale()):
                return
            if self._is_map:
                self.choose_smoothness()

    def drop_scales(self) -> None:
        while len(scales := self.scales) > 1:
            weakest = min(scales, key=lambda scale: scale.variance)
            if not self._try([scale for scale in scales if scale is not weakest]):
                return

    def _with_another_scale(self) -> Iterator[list[_Scale]]:
        for at, scale in enumerate(self.scales):
            # A rough kernel is often two smoother ones in disguise.
            smooth = replace(scale, nu=max(scale.nu, 1.5))
            for stretch, share in ((8.0, 1.0), (1 / 4, 0.1), (1 / 16, 0.03)):
                kept = self._changed(at, nu=smooth.nu, lengthscale=scale.lengthscale / (3 if scale.nu < 1 else 1))
                yield [*kept, kept[at].stretched(stretch, nu=1.5, variance=share * scale.variance)]

    def follow_tails(self) -> bool:
        """Add a plane, and perhaps its square. Only the few farthest rows bear on them, so the likelihood says little.

        A plane is safer than none, and in a table it stays unless the likelihood is against it. A square is riskier.
        """
        learner, main = self._learner, max(self.scales, key=lambda scale: scale.variance)
        if not (learner.gaussian and isinstance(self._stage.solver, Dense)) or learner.sites.trend.shape[1] > 1:
            return False
        if (plane := plane_for_tails(learner.schema, learner.sites.X, self._kinds.numbers, main.lengthscale)) is None:
            return False
        tick("trying a linear term")
        slopes = replace(plane, variance=Learn(learner.variance))
        square = Constant(variance=Learn(learner.variance / 30)) * plane**2
        kept = self._try_with(self.scales, slopes, _PRICE if self._is_map else -_PRICE)
        # Matérn terms that pose as a polynomial would not give way to one by small steps.
        faint = [replace(scale, variance=scale.variance / 100) for scale in self.scales]
        return self._try_with(faint, slopes + square, _DECISIVE) or kept

    def _try_with(self, scales: list[_Scale], terms: Kernel, price: float) -> bool:
        """Keep these terms beside the Matérn ones, if that gains so much."""
        coordinates, rival = self._coordinates(scales, terms), self.found.point.value - price
        if (start := self._learner.evidence(coordinates, self._stage)(np.zeros(coordinates.size))) is None:
            return False
        found = self._learner.descend(coordinates, self._stage, start, ROUGH, rival, _PATIENCE_IN_TAILS)
        if kept := found.point.value < rival:
            self.found = found
        return kept

    def _sharpen(self) -> bool:
        """Change to a better approximation of the likelihood, if there is need."""
        found, stage = self._learner.sharpen(self.found, self._stage)
        changed = stage is not self._stage
        self._accept(self.scales, found, stage)
        return changed

    def run(self) -> Minimum[Evaluation]:
        self.free_axes()
        if self._is_map:
            self.choose_smoothness()
            self.rotate()
            self.add_scales()
            # A sharper stage takes fewer rows, which would hide the finest scale, so it comes last.
            if self._sharpen():
                self.drop_scales()
                self.choose_smoothness()
        else:
            self._sharpen()
            self.choose_smoothness()
            leaning = int(np.sign(self.scales[0].nu - self._first.nu))
            self.add_scales()
            # New terms start from Matérn 3/2, and follow the way that the single one went.
            for at in range(len(self.scales) if leaning and len(self.scales) > 1 else 0):
                self._climb(at, leaning)
        if self.follow_tails():
            return self.found
        negligible = 0.0 if self._is_map else _TRIFLE / 4 * min(len(self._learner.sites), _AMPLE_SITES)
        return replace(self._learner, negligible=negligible).polish(self.found, self._stage)


def kernel_by_column(learner: Learner, kinds: ColumnKinds) -> Kernel | None:
    """An RBF kernel with a length scale for each column, if those pay for themselves."""
    search = _Search(replace(learner, cautious=True), kinds, nu=np.inf)
    search.free_axes()
    return search.found.point.kernel if search.scales[0].anisotropy == "axes" else None


@own_threads()
def grow_kernel(learner: Learner, positions: list[int]) -> Minimum[Evaluation]:
    """The best default kernel on the columns at `positions`."""
    learner, kinds = replace(learner, cautious=True), ColumnKinds.of(learner.schema, positions)
    if kinds.texts or not kinds.numbers:
        return learner.learn(plain_kernel(learner.schema, Matern(nu=2.5), positions))
    absorbs = learner.gaussian and learner.noise is None
    if not absorbs or (cleaned := without_spikes(learner.sites, kinds, learner.schema)) is None:
        return _Search(learner, kinds).run()
    # A lone wild value would choose the length scales by chance. It only gets a say in the variance and the noise.
    shape = _Search(replace(learner, sites=cleaned, variance=float(cleaned.targets.var())), kinds, 1).run().point.kernel
    return learner.learn(relearning(shape, lambda name: name == "variance"))
