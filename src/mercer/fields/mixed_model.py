"""Curves that are seen at a few times each, as cubic splines with normal coefficients, plus noise."""

import numpy as np
from scipy.interpolate import BSpline

from mercer.engine.progress import tick
from mercer.inputs import Array

_MOST_STEPS, _SETTLED = 200, 1e-4  # of EM, and its gain in log likelihood per value


class MixedModel:
    """The maximum likelihood mean and covariance of the splines' coefficients, and the noise, by EM.

    Each step also regresses the values on the effects (parameter expansion), which finds a low rank far sooner.
    """

    def __init__(self, knots: Array, times: list[Array], values: list[Array]) -> None:
        self.knots, size, pooled = knots, len(knots) - 4, np.concatenate(values)
        level, spread, total = pooled.mean(), pooled.std() or 1.0, len(pooled)
        design = BSpline.design_matrix(np.concatenate(times), knots, 3).toarray()
        ends = np.cumsum([len(one) for one in times])[:-1]
        curves = list(zip(np.split(design, ends), np.split((pooled - level) / spread, ends), strict=True))
        grams, loads = np.array([B.T @ B for B, _ in curves]), np.array([y @ B for B, y in curves])
        mean, root, noise, before = np.zeros(size), np.eye(size), 0.5, -np.inf
        for _ in range(_MOST_STEPS):
            tick()
            # The coefficients are mean + root @ z, for a standard normal z.
            pulls = (loads - grams @ mean) @ root / noise
            precisions = np.eye(size) + root.T @ grams @ root / noise
            covariances = np.linalg.inv(precisions)
            z = np.einsum("cij,cj->ci", covariances, pulls)
            squares = total - 2 * loads.sum(axis=0) @ mean + mean @ grams.sum(axis=0) @ mean
            determinant = total * np.log(noise) + np.linalg.slogdet(precisions)[1].sum()
            likelihood = (np.vdot(pulls, z) - determinant - squares / noise) / 2
            self.mean, self.effects = level + spread * mean, spread * z @ root.T
            self.covariance, self.noise = spread**2 * root @ root.T, float(spread**2 * noise)
            if likelihood - before < _SETTLED * total:
                break
            extended = np.column_stack([z, np.ones(len(z))])
            moments = extended[:, :, None] * extended[:, None] + np.pad(covariances, ((0, 0), (0, 1), (0, 1)))
            normal = np.tensordot(grams, moments, (0, 0)).transpose(0, 2, 1, 3).reshape(size * (size + 1), -1)
            right = (loads.T @ extended).ravel()
            solved = np.linalg.solve(normal + 1e-11 * len(z) * np.eye(len(normal)), right)
            noise, before = max((total - solved @ right) / total, 1e-9), likelihood
            root, mean = solved.reshape(size, -1)[:, :-1], solved.reshape(size, -1)[:, -1]
            root = root @ np.linalg.cholesky(moments[:, :-1, :-1].mean(axis=0))
        self.criterion = size * (size + 3) / 2 - likelihood
