"""The scales of the data, from which length scales start."""

import numpy as np
from scipy.spatial import KDTree

from mercer.inputs import Array


def column_scales(X: Array) -> tuple[Array, Array]:
    """Each column's typical spread, which a few far rows do not inflate, and its range. Neither is ever 0."""
    X = np.asfortranarray(X)
    reach, sd, sample = np.ptp(X, axis=0), X.std(axis=0), X[:: len(X) // 4096 + 1]
    low, high = np.sort(sample, axis=0)[[len(sample) // 10, -1 - len(sample) // 10]]
    spread = np.where(high > low, np.minimum(sd, high - low), sd)
    constant = np.where(X[0] != 0, np.abs(X[0]), 1.0)
    return np.where(reach > 0, spread, constant), np.where(reach > 0, reach, constant)


def log_crowding(X: Array) -> Array:
    """For a column of far-apart clusters, the log of the share of its spread that they fill. For any other, 0."""
    ordered = np.sort(X[:: len(X) // 1024 + 1], axis=0)
    logs, cut = np.zeros(X.shape[1]), len(ordered) // 10
    for column, values in enumerate(ordered[cut : len(ordered) - cut].T):
        if len(gaps := np.diff(np.unique(values))) >= 10 and (share := np.median(gaps) / gaps.mean()) < 1 / 30:
            logs[column] = np.log(share)
    return logs


def site_spacing(points: Array) -> float:
    """The median distance from a distinct point to the next."""
    sites = np.unique(points, axis=0)
    return float(np.median(KDTree(sites).query(sites[:: len(sites) // 2000 + 1], [2])[0]))
