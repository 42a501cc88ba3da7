"""From the decision values of pairs of classes to the probability of each class."""

import numpy as np
from scipy.optimize import minimize
from scipy.special import expit

from mercer.inputs import Array


def fit_sigmoid(values: Array, positive: Array, weights: Array) -> Array:
    """The slope and offset of Platt's (1999) P(positive) = 1 / (1 + exp(−slope · value − offset))."""
    if not len(values):
        return np.array([1.0, 0.0])
    # Targets just inside (0, 1) keep the slope finite when the classes are separate.
    targets = np.where(positive, 1 - 1 / (positive.sum() + 2), 1 / ((~positive).sum() + 2))
    centre, spread = values.mean(), max(values.std(), 1e-3)
    design, weights = np.column_stack([(values - centre) / spread, np.ones(len(values))]), weights / weights.sum()

    def objective(line: Array) -> tuple[float, Array]:
        logits = design @ line
        return weights @ (np.logaddexp(0, logits) - targets * logits), (weights * (expit(logits) - targets)) @ design

    # A falling sigmoid would contradict the machine, on the strength of noise.
    options = {"ftol": 1e-13, "gtol": 1e-9}
    slope, offset = minimize(objective, [1.0, 0.0], jac=True, bounds=[(0, None), (None, None)], options=options).x
    return np.array([slope / spread, offset - slope * centre / spread])


def couple(first_wins: Array, classes: int) -> Array:
    """The class probabilities that best agree with those of each pair (the second method of Wu, Lin and Weng, 2004).

    `first_wins` has a column for each pair a < b, holding P(a | a or b).
    """
    a, b = np.triu_indices(classes, 1)
    wins = np.zeros((len(first_wins), classes, classes))
    wins[:, a, b] = np.clip(first_wins, 1e-12, 1 - 1e-12)
    wins[:, b, a] = 1 - wins[:, a, b]
    # Minimise pᵀQp = Σ (r_ba p_a − r_ab p_b)² with Σp = 1. Adding 1 to every entry changes nothing but invertibility.
    matrix = 1 - wins * wins.transpose(0, 2, 1) + np.sum(wins**2, axis=1)[:, None] * np.eye(classes)
    solved = np.maximum(np.linalg.solve(matrix, np.ones((len(wins), classes, 1)))[..., 0], 1e-300)
    return solved / solved.sum(axis=1, keepdims=True)
