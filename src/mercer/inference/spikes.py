"""Find lone wild values of the target, such as a slip of the decimal point."""

import numpy as np

from mercer.inputs import Schema, warn
from mercer.kernels.defaults import ColumnKinds
from mercer.kernels.scales import column_scales
from mercer.solvers.sites import Sites

_LEAST_SITES, _MOST_SPIKES = 30, 10
_SDS, _NEIGHBORS, _FAR = 6, 4, 4
_ECHO = 0.25  # the share of a peak's height that some neighbour has, if the peak is real
_SWAY = 0.1  # the share of the target's variance from which spikes can sway a fit


def without_spikes(sites: Sites, kinds: ColumnKinds, schema: Schema) -> Sites | None:
    """The other sites, if some stand far out from all the rest, near ones too, and hold much of the variance."""
    if len(sites) < _LEAST_SITES:
        return None
    heights = sites.targets - np.median(sites.targets, axis=0)
    sizes, most = np.abs(heights).max(axis=1), min(len(sites) // _LEAST_SITES, _MOST_SPIKES)
    order = np.argpartition(-sizes, most)
    usual = np.sqrt(np.mean(sizes[order[most:]] ** 2))
    suspects = [row for row in order[:most] if sizes[row] > _SDS * usual > 0]
    if np.sum(sizes[suspects] ** 2) < _SWAY * np.sum(sizes**2):
        return None
    numbers, labels = sites.X[:, kinds.numbers], sites.X[:, kinds.labels]
    points = (numbers - np.median(numbers, axis=0)) / column_scales(numbers)[0]

    def echo(row: int) -> float:
        distances = np.sum((points - points[row]) ** 2, axis=1) + 2 * np.sum(labels != labels[row], axis=1)
        distances[row] = np.inf
        return np.max(heights[np.argpartition(distances, _NEIGHBORS)[:_NEIGHBORS]] @ heights[row]) / sizes[row] ** 2

    # A row whose inputs are as wild as its target has no near rows to speak against it.
    spikes = [row for row in suspects if echo(row) < _ECHO and np.abs(points[row]).max() < _FAR]
    if np.sum(sizes[spikes] ** 2) < _SWAY * np.sum(sizes**2):
        return None
    worst = max(spikes, key=lambda row: sizes[row])
    place = ", ".join(f"{schema.label(at)} = {sites.X[worst, at]:.6g}" for at in kinds.numbers[:4])
    warn(
        f"The target at {place} is {sizes[worst] / usual:.0f} sds out, and near rows show nothing of it. It is taken "
        "for noise, which blurs the whole fit. If it is an error, remove it. If such values are real, transform the "
        "target, or give GPRegressor a likelihood=StudentT()."
    )
    return sites.subset(np.delete(np.arange(len(sites)), spikes))
