"""Scores for predictions: plain functions of y, a mean and an sd, and scorers for scikit-learn."""

from mercer.stats.scorers import Scorer, all_scores
from mercer.stats.scores import coverage, crps, interval_score, log_score, mae, rmse

__all__ = ["Scorer", "all_scores", "coverage", "crps", "interval_score", "log_score", "mae", "rmse"]
