"""Grow the default kernel, a sum of Matérn kernels, for as long as penalised likelihood improves."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import reduce
from operator import add
from typing import Any, Literal

import numpy as np

from mercer.engine.progress import tick
from mercer.engine.threads import own_threads
from mercer.inference.evidence import Evaluation
from mercer.inference.learning import ROUGH, Learner, Stage, best_of
from mercer.inference.optimiser import Minimum
from mercer.inference.spikes import without_spikes
from mercer.inputs import Array, Column
from mercer.kernels import RBF, Kernel, Learn, Matern
from mercer.kernels.scales import column_scales, log_crowding

_SMOOTHNESS = (0.5, 1.5, 2.5, np.inf)
_MOST_SCALES = 3
_MOST_ROTATED_COLUMNS = 3
_ROWS_PER_PARAMETER = 8
_MOST_UNBOUNDED_SITES, _LARGEST_VARIANCE = 1000, 1e3  # in variances of the target
_PRICE, _MARGIN = 1.5, 0.3  # in log likelihood: of a parameter, and of any change


@dataclass(frozen=True)
class _Scale:
    """One Matérn term, at the values from which its next fit starts."""

    nu: float
    anisotropy: Literal["none", "axes", "full"]
    lengthscale: Array
    variance: float

    def kernel(self, columns: Sequence[Column] | None, bounds: tuple[float, float] | None) -> Kernel:
        variance = Learn(float(np.clip(self.variance, *bounds)) if bounds else self.variance, bounds=bounds)
        shared: dict[str, Any] = {"lengthscale": Learn(self.lengthscale), "variance": variance}
        shared |= {"anisotropy": self.anisotropy, "columns": columns}
        return RBF(**shared) if self.nu == np.inf else Matern(nu=self.nu, **shared)


class _Search:
    def __init__(self, learner: Learner, positions: list[int], most_scales: int = _MOST_SCALES) -> None:
        self._most_scales = most_scales
        self._learner, self._width, schema = learner, len(positions), learner.schema
        named: list[Any] = [schema.names[at] for at in positions] if schema.names else positions
        self._columns = None if len(positions) == schema.width else named
        # A kernel can pose as a polynomial by a huge variance, which only exact solvers have the digits for.
        roomy = len(learner.sites) <= _MOST_UNBOUNDED_SITES
        largest = learner.largest_variance or (None if roomy else _LARGEST_VARIANCE * learner.variance)
        self._bounds = (1e-10 * learner.variance, largest) if largest else None
        spread = column_scales(learner.sites.X[:, positions])[0]
        # The length scales start in proportion to the columns' spreads, so that units do not matter.
        clustered = log_crowding(learner.sites.X[:, positions]).any()
        first = _Scale(1.5, "axes" if clustered else "none", spread * np.sqrt(self._width), learner.variance)
        coordinates = learner.coordinates(first.kernel(self._columns, self._bounds))
        self._first = first
        self._accept([first], *learner.first_fit(coordinates))

    def _accept(self, scales: list[_Scale], found: Minimum[Evaluation], stage: Stage) -> None:
        self._found, self._stage = found, stage
        self._scales = [
            replace(scale, lengthscale=vars(leaf)["lengthscale"], variance=leaf.variance)
            for scale, leaf in zip(scales, found.point.kernel.leaves(), strict=True)
        ]

    def _coordinates(self, scales: list[_Scale], noise: float | None = None) -> Any:
        kernel = reduce(add, (scale.kernel(self._columns, self._bounds) for scale in scales))
        return self._learner.coordinates(kernel, noise or self._found.point.noise)

    def _try(self, *starts: list[_Scale]) -> bool:
        """Fit one structure from the best of some starts, and keep it if it pays for its parameters."""
        learner, stage, incumbent = self._learner, self._stage, self._found.point
        evidences = [learner.evidence(self._coordinates(scales), stage) for scales in starts]
        origin = np.zeros(evidences[0].coordinates.size)
        if not stage.solver.suits(evidences[0].coordinates.at(origin)[0]):
            return False
        if (start := best_of(evidence(origin) for evidence in evidences)) is None:
            return False
        extra = len(origin) - len(incumbent.theta)
        rival = incumbent.value - (_PRICE * extra + _MARGIN) * stage.coarseness(incumbent)
        found = learner.descend(start.evidence.coordinates, stage, start, ROUGH, rival)
        if found.point.value >= rival:
            return False
        self._accept(starts[[*map(id, evidences)].index(id(start.evidence))], found, stage)
        return True

    def _changed(self, at: int, **changes: Any) -> list[_Scale]:
        return [replace(scale, **changes) if place == at else scale for place, scale in enumerate(self._scales)]

    def _affords(self, extra: int) -> bool:
        return len(self._learner.sites) >= _ROWS_PER_PARAMETER * (len(self._found.point.theta) + extra) / 2

    def free_axes(self) -> None:
        if self._width == 1 or not self._affords(min(self._width - 1, 2 + self._width // 6)):
            return
        tick("learning a length scale per column")
        scales = self._changed(0, anisotropy="axes")
        if self._stage.solver.exact:
            self._try(scales)
        else:  # with this many rows the parameters are cheap, and the neighbours must follow them
            coordinates = self._coordinates(scales)
            self._accept(scales, *self._learner.settle(coordinates, self._stage, np.zeros(coordinates.size)))

    def choose_smoothness(self) -> None:
        tick("choosing the smoothness")
        for at in range(len(self._scales)):
            if not self._climb(at, 1):
                self._climb(at, -1)

    def _climb(self, at: int, direction: int) -> bool:
        scale = self._scales[at]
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
        if not 1 < self._width <= _MOST_ROTATED_COLUMNS or not self._affords(self._width**2):
            return
        tick("trying a rotation")
        if any(scale.anisotropy != "full" for scale in self._scales):
            matrices = [np.diag(s.lengthscale) if s.lengthscale.ndim == 1 else s.lengthscale for s in self._scales]
            pairs = zip(self._scales, matrices, strict=True)
            self._try([replace(scale, anisotropy="full", lengthscale=matrix) for scale, matrix in pairs])

    def add_scales(self) -> None:
        while len(self._scales) < self._most_scales and self._affords(4 * (self._width + 1)):
            tick("trying another scale")
            if not self._try(*self._with_another_scale()):
                return
            self.choose_smoothness()

    def drop_scales(self) -> None:
        while len(scales := self._scales) > 1:
            weakest = min(scales, key=lambda scale: scale.variance)
            if not self._try([scale for scale in scales if scale is not weakest]):
                return

    def _with_another_scale(self) -> Iterator[list[_Scale]]:
        for at, scale in enumerate(self._scales):
            # A rough kernel is often two smoother ones in disguise.
            smooth = replace(scale, nu=max(scale.nu, 1.5))
            for stretch, share in ((8.0, 1.0), (1 / 4, 0.1), (1 / 16, 0.03)):
                kept = self._changed(at, nu=smooth.nu, lengthscale=scale.lengthscale / (3 if scale.nu < 1 else 1))
                new = replace(smooth, nu=1.5, lengthscale=stretch * kept[at].lengthscale)
                yield [*kept, replace(new, variance=share * scale.variance)]

    def _sharpen(self) -> bool:
        """Change to a better approximation of the likelihood, if there is need."""
        found, stage = self._learner.sharpen(self._found, self._stage)
        changed = stage is not self._stage
        self._accept(self._scales, found, stage)
        return changed

    def run(self) -> Minimum[Evaluation]:
        self.free_axes()
        # A sharper stage takes fewer rows. On a map that would hide the finest scale, so there it comes last.
        is_map = self._width <= _MOST_ROTATED_COLUMNS
        if not is_map:
            self._sharpen()
        self.choose_smoothness()
        self.rotate()
        self.add_scales()
        if is_map and self._sharpen():
            self.drop_scales()
            self.choose_smoothness()
        return self._learner.polish(self._found, self._stage)


@own_threads()
def grow_kernel(learner: Learner, positions: list[int]) -> Minimum[Evaluation]:
    """The best default kernel on the columns at `positions`."""
    learner = replace(learner, cautious=True)
    absorbs = learner.gaussian and learner.noise is None
    if not absorbs or (cleaned := without_spikes(learner.sites, positions, learner.schema)) is None:
        return _Search(learner, positions).run()
    # A lone wild value would choose the length scales by chance. It only gets a say in the variance and the noise.
    shape = _Search(replace(learner, sites=cleaned, variance=float(cleaned.targets.var())), positions, 1).run()
    return learner.learn(shape.point.kernel.map_leaves(lambda leaf: replace(leaf, variance=Learn(leaf.variance))))
